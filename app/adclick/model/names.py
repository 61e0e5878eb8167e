"""The one spelling of a feature's name, of a header and of a category's level."""

import re
import string
import unicodedata
from functools import lru_cache, partial
from typing import Any

from adclick.model.steps import Step, applying

Value = float | str | None

EMPTY_LEVEL = "(empty)"
POOLED_LEVEL = "(other)"
# "NA" and "None" are absent: as categories they are North America, and an answer.
EMPTY_WORDS = frozenset(
    {"", "-", "--", "\u2013", "—", "n/a", "#n/a", "null", "nan", r"\n", EMPTY_LEVEL}
)
# The zeros of 3.0, and the apostrophe that keeps a formula from running in a CSV file.
_PADDING = re.compile(r"^(-?\d+)(?:\.0+|,00?)$|^'(?=[-+=@])")


def snake_case(column: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", column))
    return re.sub(r"[\W_]+", "_", words).strip("_").lower()


@lru_cache(20_000)
def column_key(column: str) -> str:
    """What stays of a header when its case and spacing are set aside."""
    return re.sub(r"[\s_.\ufeff-]+", "", unicodedata.normalize("NFKC", column)).casefold()


def level_of(value: Value) -> str | None:
    """A category's one spelling, whether it came from a CSV file, a workbook or JSON."""
    if value is None:
        return None
    text = str(value)
    is_plain = text.isascii() and text.isalnum()  # as most ids are, which spares them two steps
    if not is_plain:
        text = " ".join(unicodedata.normalize("NFKC", text).split())
    if (lower := text.lower()) in EMPTY_WORDS:
        return None
    if lower in ("true", "false"):
        return lower
    return text if is_plain else _PADDING.sub(r"\1", text)


def are_plain_ids(values: list[Any]) -> bool:
    """Whether `places_by_spelling` would hold each just as it is, were it a level."""
    try:
        joined = "".join(values)
    except TypeError:
        return set(map(type, values)) == {int}
    is_plain = joined.isascii() and joined.isalnum() and joined == joined.lower()
    return is_plain and EMPTY_WORDS.isdisjoint(values)


def places_by_spelling(levels: list[str]) -> dict[Value, int]:
    """Each level's place: by itself, in folded case, and as a number, where 007 has become 7."""
    places: dict[Value, int] = {level: place for place, level in enumerate(levels)}
    for place, level in enumerate(levels):
        places.setdefault(level.casefold(), place)
        number = _as_a_number(level) or level
        found = places.setdefault(number, place)
        if re.fullmatch(r"0|-?[1-9][0-9]{0,999}", number):
            places.setdefault(int(number), found)
    return places


def level_steps(levels: list[str], had_gaps: bool) -> list[Step]:
    """`level_of` for a pipeline, from libraries' functions alone; then each level's number."""
    keys: dict[str, None] = {}
    for level in [*levels, EMPTY_LEVEL]:
        key = string.capwords(level)
        keys[f"{key} {len(keys)}" if key in keys else key] = None  # as with a dotless i
    aliases = {string.capwords(word): EMPTY_LEVEL for word in sorted(EMPTY_WORDS)}
    aliases |= _as_pandas_reads(list(keys)[:-1], had_gaps)
    encoding = {"handle_unknown": "use_encoded_value", "unknown_value": len(keys)}
    return [
        applying("pandas.DataFrame.astype", dtype=object),
        applying("pandas.DataFrame.fillna", value=""),
        applying("pandas.DataFrame.map", func=str),
        applying("pandas.DataFrame.map", func=partial(unicodedata.normalize, "NFKC")),
        applying("pandas.DataFrame.map", func=string.capwords),  # one case, and one spacing
        applying("pandas.DataFrame.replace", regex={_PADDING.pattern: r"\1"}),
        applying(
            "pandas.DataFrame.replace",
            to_replace={alias: key for alias, key in aliases.items() if alias not in keys},
        ),
        Step(
            "preprocessing.OrdinalEncoder",
            {"categories": [list(keys)], **encoding},
            {"categories_": [list(keys)]},
        ),
    ]


def _as_pandas_reads(keys: list[str], had_gaps: bool) -> dict[str, str]:
    """`read_csv` makes 007 into 7, and North America into an empty cell."""
    aliases = {}
    for key in reversed(keys):
        if key in ("Na", "None") and not had_gaps:
            aliases[""] = key
        if number := _as_a_number(key):
            aliases[number] = key
    return aliases


def _as_a_number(level: str) -> str | None:
    """Its spelling once a program has read it as one, where a float can hold it."""
    if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", level):
        return _PADDING.sub(r"\1", str(float(level)))
    return None
