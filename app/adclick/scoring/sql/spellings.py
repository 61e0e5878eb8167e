"""Matching a cell to a category's level in SQL, as `level_of` does in Python.

Only functions that all dialects share are used, and only those that a category's levels call for,
since they run for every row. The rest is done by listing more spellings.
"""

import re

import numpy as np

from adclick.model.inputs import Categorical
from adclick.model.names import EMPTY_WORDS, places_by_spelling
from adclick.scoring.sql.writer import Writer

# What counts as a space, besides the space itself.
_SPACES = "\t\n\r\xa0\u3000"
_WHOLE = re.compile(r"-?[0-9]+")


def spellings_of(category: Categorical, dialect: str) -> dict[str, int]:
    """Returns each text that `matching_key` may give, before lower-casing, with its code."""
    spellings = dict.fromkeys(sorted(EMPTY_WORDS), len(category.levels))
    for level, code in places_by_spelling(category.levels).items():
        if not isinstance(level, str) or "\0" in level:  # Some engines cannot hold that character.
            continue
        # Some engines change the case of ASCII letters alone.
        cases = [level.lower()]
        if not level.isascii():
            cases += [level, level.title(), level.capitalize(), level.upper()]
        for spelling in (case for case in cases if case.casefold() == level.casefold()):
            spellings.setdefault(spelling, code)
            if spelling[0] in "-+=@":  # A CSV file guards it from running as a formula.
                spellings.setdefault(f"'{spelling}", code)
        # Java writes the float 12000000 as 1.2E7, and Trino writes every float that way.
        shortest = {"spark": 8, "trino": 1}.get(dialect, 99)
        if _WHOLE.fullmatch(level) and shortest <= len(level.lstrip("-")) <= 15:
            power = np.format_float_scientific(float(level), trim="0", exp_digits=1)
            spellings.setdefault(power.replace("+", ""), code)
    return spellings


def matching_key(category: Categorical, cell: str, writer: Writer) -> str:
    """Returns the SQL that spells a cell as `spellings_of` does."""
    text = f"COALESCE(CAST({cell} AS TEXT), '')"
    if any(" " in level for level in category.levels):
        for space in map(writer.text, _SPACES):
            text = f"REPLACE({text}, {space}, ' ')"
        for _ in range(3):
            text = f"REPLACE({text}, '  ', ' ')"
    text = f"LOWER(TRIM({text}, {writer.text(' ' + _SPACES)}))"
    if not any(_WHOLE.fullmatch(str(level)) for level in places_by_spelling(category.levels)):
        return text
    # A code that is stored as a float or a decimal ends in zeros.
    ending = f"LTRIM({text}, '-0123456789')"
    is_padded = f"RTRIM({ending}, '0') = '.' AND {ending} <> '.' OR {ending} IN (',0', ',00')"
    whole = f"SUBSTRING({text}, 1, LENGTH({text}) - LENGTH({ending}))"
    # The first test is cheap, and spares most cells the others.
    has_zeros = f"CAST({cell} AS TEXT) LIKE '%.0%' OR CAST({cell} AS TEXT) LIKE '%,0%'"
    unpadded = f"CASE WHEN {is_padded} THEN {whole} ELSE {text} END"
    return f"CASE WHEN {has_zeros} THEN {unpadded} ELSE {text} END"
