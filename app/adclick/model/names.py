"""The one spelling of a feature's name, of a header and of a category's level."""

import re
import string
import unicodedata
from functools import partial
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


def column_key(column: str) -> str:
    """What stays of a header when its case and spacing are set aside."""
    return re.sub(r"[\s_.\ufeff-]+", "", unicodedata.normalize("NFKC", column)).casefold()


def level_of(value: Value) -> str | None:
    """A category's one spelling, whether it came from a CSV file, a workbook or JSON."""
    if isinstance(value, str) and len(value) > len("false") and value.isascii() and value.isalnum():
        return value  # as most ids are, which spares them the steps below
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    if value is None or text.lower() in EMPTY_WORDS:
        return None
    if text.lower() in ("true", "false"):
        return text.lower()
    return _PADDING.sub(r"\1", text)


def are_plain_ids(values: list[Any]) -> bool:
    """Whether each is its own one spelling, in lower case: `level_of`'s first test, for many."""
    if set(map(type, values)) != {str} or min(map(len, values)) <= len("false"):
        return False
    joined = "".join(values)
    return joined.isascii() and joined.isalnum() and joined == joined.lower()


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
        if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", key):
            aliases[_PADDING.sub(r"\1", str(float(key)))] = key
    return aliases
