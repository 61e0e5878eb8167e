"""The canonical spelling of a feature's name, of a header and of a category's level."""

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
# This matches the zeros of 3.0, and the apostrophe that keeps a formula from running in a CSV file.
_PADDING = re.compile(r"^(-?\d+)(?:\.0+|,00?)$|^'(?=[-+=@])")


def snake_case(column: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", column))
    return re.sub(r"[\W_]+", "_", words).strip("_").lower()


@lru_cache(20_000)
def column_key(column: str) -> str:
    """Returns the key by which headers are matched, which ignores case and separators."""
    return re.sub(r"[\s_.\ufeff-]+", "", unicodedata.normalize("NFKC", column)).casefold()


def names_clicks(column: str) -> bool:
    pattern = r"clic|klic|klik|cliq|tıkla|клик|クリック|点击|點擊|클릭"  # noqa: RUF001
    return bool(re.search(pattern, column.casefold()))


def level_of(value: Value) -> str | None:
    """Returns a level's canonical spelling, from CSV, a workbook or JSON alike; None if empty."""
    if value is None:
        return None
    text = str(value)
    is_plain = text.isascii() and text.isalnum()  # Most ids are, and so skip two steps.
    if not is_plain:
        text = " ".join(unicodedata.normalize("NFKC", text).split())
    if (lower := text.lower()) in EMPTY_WORDS:
        return None
    if lower in ("true", "false"):
        return lower
    return text if is_plain else _PADDING.sub(r"\1", text)


def are_plain_ids(values: list[Any]) -> bool:
    """Tells whether `places_by_spelling` would hold each value just as it is, were it a level."""
    try:
        joined = "".join(values)
    except TypeError:
        return set(map(type, values)) == {int}
    is_plain = joined.isascii() and joined.isalnum() and joined == joined.lower()
    return is_plain and EMPTY_WORDS.isdisjoint(values)


def places_by_spelling(levels: list[str]) -> dict[Value, int]:
    """Maps each level to its index: as it is, in folded case, and as a number (007 as 7)."""
    places: dict[Value, int] = {level: place for place, level in enumerate(levels)}
    for place, level in enumerate(levels):
        places.setdefault(level.casefold(), place)
        number = _as_a_number(level) or level
        found = places.setdefault(number, place)
        if re.fullmatch(r"0|-?[1-9][0-9]{0,999}", number):
            places.setdefault(int(number), found)
    return places


def level_steps(levels: list[str], had_gaps: bool) -> list[Step]:
    """Returns steps that do as `level_of` does, with library functions alone, and then encode."""
    keys: dict[str, None] = {}
    for level in [*levels, EMPTY_LEVEL]:
        key = string.capwords(level)
        # Two levels can share a key, as with a dotless i.
        keys[f"{key} {len(keys)}" if key in keys else key] = None
    aliases = {string.capwords(word): EMPTY_LEVEL for word in sorted(EMPTY_WORDS)}
    aliases |= _as_pandas_reads(list(keys)[:-1], had_gaps)
    encoding = {"handle_unknown": "use_encoded_value", "unknown_value": len(keys)}
    return [
        applying("pandas.DataFrame.astype", dtype=object),
        applying("pandas.DataFrame.fillna", value=""),
        applying("pandas.DataFrame.map", func=str),
        applying("pandas.DataFrame.map", func=partial(unicodedata.normalize, "NFKC")),
        applying("pandas.DataFrame.map", func=string.capwords),  # This evens out case and spacing.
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
    """Returns aliases for what `read_csv` alters: 007 becomes 7, and NA (North America) empty."""
    aliases = {}
    for key in reversed(keys):
        if key in ("Na", "None") and not had_gaps:
            aliases[""] = key
        if number := _as_a_number(key):
            aliases[number] = key
    return aliases


def _as_a_number(level: str) -> str | None:
    """Returns a level's spelling once it is read as a number, or None if no float can hold it."""
    if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", level):
        return _PADDING.sub(r"\1", str(float(level)))
    return None
