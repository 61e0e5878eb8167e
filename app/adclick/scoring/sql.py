"""A model as one SELECT, which scores a table inside its database."""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Self

import numpy as np

from adclick.errors import AdclickError
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.model.names import EMPTY_WORDS, places_by_spelling
from adclick.model.terms import AnyTerm
from adclick.model.terms.term import Key, double
from adclick.registry.card import Definition
from adclick.scoring.sql_writer import Writer

# Matching a cell to a category's level in SQL, as `level_of` does in Python.
#
# Only functions that all dialects share are used, and only those that a category's levels call for,
# since they run for every row. The rest is done by listing more spellings.
#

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


# A row of the user's table, as the terms see it.
#
# Its weights come from small tables that are joined to it, so it costs the same in any size of model.
#

Weights = Mapping[tuple[int, ...], float]


class Lookup:
    """Columns of weights, which a row finds by the values of some `keys`."""

    def __init__(self, alias: str, keys: Sequence[str]) -> None:
        self.alias, self.keys = alias, tuple(keys)
        self._columns: list[Weights] = []
        # The entry whose weights a row gets when the join finds no match for it.
        self._otherwise: tuple[int, ...] = ()

    def add(self, weights: Weights) -> str:
        """Adds a column of weights, and returns the SQL for the row's weight in it."""
        self._columns.append(weights)
        unmatched = double(weights.get(self._otherwise, 0))
        return f"COALESCE({self.alias}.w{len(self._columns)}, {unmatched})"

    def join(self, writer: Writer) -> str:
        entries = sorted({entry for weights in self._columns for entry in weights})
        rows = writer.rows([(*entry, *self._weights_at(entry)) for entry in entries])
        keys = {f"column{number}": key for number, key in enumerate(self.keys, 1)}
        selected = [*keys, *(f"{weight} AS {name}" for name, weight in self._after(len(keys)))]
        equal = " AND ".join(f"{self.alias}.{name} = {key}" for name, key in keys.items())
        return f"LEFT JOIN (SELECT {', '.join(selected)} FROM {rows}) AS {self.alias} ON {equal}"

    def _weights_at(self, entry: tuple[int, ...]) -> list[float]:
        return [float(weights.get(entry, 0)) for weights in self._columns]

    def _after(self, others: int) -> list[tuple[str, str]]:
        """Returns the name and the SQL of each column of weights, after `others` other columns."""
        numbers = range(1, len(self._columns) + 1)
        return [(f"w{n}", f"CAST(column{others + n} AS DOUBLE)") for n in numbers]


class LevelLookup(Lookup):
    """A category's weights. A row finds them by its cell's spelling, and with them its code."""

    def __init__(self, alias: str, category: Categorical, cell: str) -> None:
        unseen = len(category.levels) + 1
        super().__init__(alias, [f"COALESCE({alias}.code, {unseen})"])
        self._category, self._cell, self._otherwise = category, cell, (unseen,)

    def join(self, writer: Writer) -> str:
        spellings = spellings_of(self._category, writer.dialect).items()
        rows = writer.rows([(text, code, *self._weights_at((code,))) for text, code in spellings])
        # The engine's own LOWER may merge two spellings, and a row must match only once.
        selected = ["LOWER(column1) AS spelling", "MIN(column2) AS code"]
        selected += [f"MIN({weight}) AS {name}" for name, weight in self._after(2)]
        return (
            f"LEFT JOIN (SELECT {', '.join(selected)} FROM {rows} GROUP BY 1) AS {self.alias} "
            f"ON {self.alias}.spelling = {matching_key(self._category, self._cell, writer)}"
        )


class Row:
    """A row in SQL, with the lookups that its terms ask for. Those with equal keys share a join."""

    def __init__(self, features: Sequence[Feature], columns: Mapping[str, str], writer: Writer):
        # A feature that was only declared adds nothing, so the table need not have it.
        self._features = {feature.name: feature for feature in features if not feature.untrained}
        self._codes: dict[str, Key] = {f.name: 0 for f in features if f.untrained}
        self._cells = {name: writer.column(columns[name]) for name in self._features}
        self._writer = writer
        self._lookups: dict[tuple[str, ...], Lookup] = {}
        for name, feature in self._features.items():
            if isinstance(feature, Categorical):
                levels = LevelLookup(f"l{len(self._lookups)}", feature, self._cells[name])
                self._codes[name], self._lookups[levels.keys] = levels.keys[0], levels

    def having(self, category: Categorical, code: int) -> Self:
        """Returns a copy of the row that has this level in place of the category's cell."""
        row = copy(self)
        row._codes = self._codes | {category.name: code}
        return row

    def number(self, name: str) -> str:
        return f"CAST({self._cells.get(name, 'NULL')} AS DOUBLE)"

    def has_number(self, name: str) -> str:
        feature = self._features.get(name)
        if not isinstance(feature, Numeric):
            return "FALSE"
        number = self.number(name)
        lowest = max(feature.lowest, feature.plausible.low)
        # The range leaves out NaN too, which some engines hold to be equal to itself.
        in_range = f"{number} BETWEEN {double(lowest)} AND {double(feature.plausible.high)}"
        if feature.unknown_codes:
            in_range += f" AND NOT {self._has_unknown_code(feature)}"
        if self._writer.dialect == "sqlite":  # SQLite casts any text to a number.
            return f"{in_range} AND {number} = {self._cells[name]}"
        return in_range

    def _has_unknown_code(self, feature: Numeric) -> str:
        codes = ", ".join(map(double, feature.unknown_codes))
        return f"({self.number(feature.name)} IN ({codes}))"

    def code(self, name: str) -> Key:
        return self._codes[name]

    def look_up(self, table: Weights, *keys: Key) -> str:
        for at, key in reversed(list(enumerate(keys))):
            if isinstance(key, int):
                table = {k[:at] + k[at + 1 :]: w for k, w in table.items() if k[at] == key}
        if not (table and (by_row := tuple(key for key in keys if isinstance(key, str)))):
            return double(table.get((), 0))
        return self._lookups.setdefault(by_row, Lookup(f"l{len(self._lookups)}", by_row)).add(table)

    def checks(self) -> Iterator[str]:
        """Yields the SQL conditions under which `predict` would score the row."""
        for name, feature in self._features.items():
            if isinstance(feature, Categorical):
                if not feature.accepts_null:
                    yield f"{self.code(name)} <> {len(feature.levels)}"
            elif feature.accepts_null:
                text = f"COALESCE(LOWER(CAST({self._cells[name]} AS TEXT)), '')"
                ways = [self.has_number(name), f"{text} IN ('', 'nan')"]
                if feature.unknown_codes:
                    ways.append(self._has_unknown_code(feature))
                yield f"({' OR '.join(ways)})"
            else:
                yield self.has_number(name)

    def joins(self) -> list[str]:
        return [lookup.join(self._writer) for lookup in self._lookups.values()]


# Each level to choose among is an expression of its own.
_MOST_CHOICES = 100
# SQLite refuses a sum of over 1,000 terms, unless they are in brackets.
_TERMS_IN_A_BRACKET = 100


def scoring_query(
    model: Definition,
    dialect: str,
    table: str,
    columns: Mapping[str, str],
    threshold: float,
    chosen: Categorical | None = None,
) -> str:
    """Returns a SELECT of the table with `probability`, `prediction` and any best `chosen` level.

    `columns` has the table's column for each feature's name.
    """
    writer = Writer(dialect)
    row = Row([feature for feature in model.features if feature is not chosen], columns, writer)
    terms = model.parameters.terms
    varying = [term for term in terms if chosen and chosen.name in term.inputs]
    addends = [double(model.parameters.intercept)]
    addends += [term.sql(row) for term in terms if term not in varying]
    choice = {}
    if chosen:
        best, choice[f"best_{chosen.name}"] = _best_level(row, chosen, varying, writer)
        addends.append(best)
    # PostgreSQL fails where EXP overflows or underflows.
    probability = f"1e0 / (1e0 + EXP(-LEAST(GREATEST({_chain(addends, '+')}, -7e2), 7e2)))"
    # The expression is repeated, since its name could be that of one of the table's columns.
    prediction = f"CASE WHEN {probability} >= {double(threshold)} THEN 1 ELSE 0 END"
    added = {"probability": probability, "prediction": prediction} | choice
    if checks := list(row.checks()):
        can_score = _chain(checks, "AND")
        added = {name: f"CASE WHEN {can_score} THEN {sql} END" for name, sql in added.items()}
    return writer.select(added, table, row.joins())


def _best_level(
    row: Row, category: Categorical, terms: Sequence[AnyTerm], writer: Writer
) -> tuple[str, str]:
    """Returns SQL for what the best level adds to the log-odds, and for its name.

    Of levels that tie, the first is the best.
    """
    if len(category.levels) > _MOST_CHOICES:
        raise AdclickError(
            f"{category.name} has {len(category.levels):,} levels, and SQL chooses among at most "
            f"{_MOST_CHOICES}. `adclick predict` has no such limit."
        )
    scores = [
        " + ".join(term.sql(row.having(category, code)) for term in terms)
        for code in range(len(category.levels))
    ]
    best = f"GREATEST({', '.join(scores)})" if len(scores) > 1 else f"({scores[0]})"
    names = map(writer.text, category.levels)
    cases = " ".join(f"WHEN {s} THEN {name}" for s, name in zip(scores, names, strict=True))
    return best, f"CASE {best} {cases} END"


def _chain(parts: Sequence[str], operator: str) -> str:
    starts = range(0, len(parts), _TERMS_IN_A_BRACKET)
    groups = [f" {operator} ".join(parts[at : at + _TERMS_IN_A_BRACKET]) for at in starts]
    return groups[0] if len(groups) == 1 else f" {operator} ".join(f"({g})" for g in groups)
