"""The canonical spelling of a feature's name, of a header and of a category's level."""

import re
import string
import unicodedata
from functools import lru_cache, partial
from typing import Any

from adclick.model.steps import Step, applying

# A cell as a caller sends it. None is an empty one.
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
    """Returns a header as a feature's name: "Time on Site" and "timeOnSite" give time_on_site."""
    text = unicodedata.normalize("NFKC", column)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)
    return re.sub(r"[\W_]+", "_", words).strip("_").lower()


@lru_cache(20_000)
def column_key(column: str) -> str:
    """Returns the key by which headers are matched, which ignores case and separators."""
    text = unicodedata.normalize("NFKC", column)
    return re.sub(r"[\s_.\ufeff-]+", "", text).casefold()


def names_clicks(column: str) -> bool:
    """Tells whether a header has the word for a click, in one of several languages."""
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
    lower = text.lower()
    if lower in EMPTY_WORDS:
        return None
    if lower in ("true", "false"):
        return lower
    return text if is_plain else _PADDING.sub(r"\1", text)


def are_plain_ids(values: list[Any]) -> bool:
    """Tells whether `places_by_spelling` would hold each value just as it is, were it a level."""
    try:
        joined = "".join(values)
    except TypeError:  # Some are not text.
        return set(map(type, values)) == {int}
    is_plain = joined.isascii() and joined.isalnum() and joined == joined.lower()
    return is_plain and EMPTY_WORDS.isdisjoint(values)


def places_by_spelling(levels: list[str]) -> dict[Value, int]:
    """Maps each level to its index: as it is, in folded case, and as a number (007 as 7).

    Where two levels share a spelling, it goes to the one that is spelled so, or else to the first.
    """
    places: dict[Value, int] = {level: place for place, level in enumerate(levels)}
    for place, level in enumerate(levels):
        places.setdefault(level.casefold(), place)
        number = _as_a_number(level) or level
        places.setdefault(number, place)
        is_integer = re.fullmatch(r"0|-?[1-9][0-9]{0,999}", number)
        if is_integer:
            places.setdefault(int(number), places[number])
    return places


def level_steps(levels: list[str], had_gaps: bool) -> list[Step]:
    """Returns steps that do as `level_of` does, with library functions alone, and then encode.

    They bring each cell to a key, replace other spellings by their key, and give its index.
    """
    keys = _distinct_keys([*levels, EMPTY_LEVEL])
    encoder = Step(
        "preprocessing.OrdinalEncoder",
        options={
            "categories": [keys],
            "handle_unknown": "use_encoded_value",
            "unknown_value": len(keys),
        },
        learned={"categories_": [list(keys)]},
    )
    return [
        applying("pandas.DataFrame.astype", dtype=object),
        applying("pandas.DataFrame.fillna", value=""),
        applying("pandas.DataFrame.map", func=str),
        applying("pandas.DataFrame.map", func=partial(unicodedata.normalize, "NFKC")),
        applying("pandas.DataFrame.map", func=string.capwords),  # This evens out case and spacing.
        applying("pandas.DataFrame.replace", regex={_PADDING.pattern: r"\1"}),
        applying("pandas.DataFrame.replace", to_replace=_aliases(keys, had_gaps)),
        encoder,
    ]


def _distinct_keys(levels: list[str]) -> list[str]:
    """Returns each level as the pipeline spells it."""
    keys: dict[str, None] = {}  # This is an ordered set.
    for level in levels:
        key = string.capwords(level)
        if key in keys:  # Two levels can share a key, as with a dotless i.
            key = f"{key} {len(keys)}"
        keys[key] = None
    return list(keys)


def _aliases(keys: list[str], had_gaps: bool) -> dict[str, str]:
    """Returns the key for each other spelling of a level. The last of `keys` is an empty cell's."""
    aliases = {string.capwords(word): EMPTY_LEVEL for word in sorted(EMPTY_WORDS)}
    # `read_csv` makes NA (North America) empty, and 007 a 7. The commonest level is written last.
    for key in reversed(keys[:-1]):
        if key in ("Na", "None") and not had_gaps:
            aliases[""] = key
        number = _as_a_number(key)
        if number:
            aliases[number] = key
    taken = set(keys)
    return {alias: key for alias, key in aliases.items() if alias not in taken}


def _as_a_number(level: str) -> str | None:
    """Returns a level's spelling once it is read as a number, or None if no float can hold it."""
    if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", level):
        return _PADDING.sub(r"\1", str(float(level)))
    return None
