"""Numbers as spreadsheets write them. The decimal sign is decided once for a whole file."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError
from adclick.features import EMPTY_WORDS, LARGEST_NUMBER
from adclick.ingest.blocks import Block, Source
from adclick.ingest.cells import Cells
from adclick.ingest.currency import CURRENCY, signs_in
from adclick.scoring import Bools, Floats
from adclick.text import quoted

OTHER_SIGN = {".": ",", ",": "."}
_EMPTY = pa.array([*EMPTY_WORDS, "na", "n.a.", "none", r"\n"])
_NUMBER_TYPES = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal


class Numbers(NamedTuple):
    """`values` is NaN where a cell is empty or `unreadable`."""

    values: Floats
    unreadable: Bools
    currency_signs: Any


def _pattern(decimal: str) -> str:
    group = f"[{OTHER_SIGN[decimal]} '\u2019]"
    # Thousands are grouped in threes, or in India by twos and a last three.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"


def decide_decimal(source: Source, places: Sequence[int]) -> str:
    """The first block with evidence decides; a cell that later contradicts it is unreadable."""
    doubt: str | None = None
    bystanders: set[str] = set()
    if not places:
        return "."
    for block in source.blocks(places):
        votes: Counter[str] = Counter()
        for place in places:
            text = _with_signs(block.columns[place])
            fits = _fits(text)
            votes.update({s: int((fits[s] & ~fits[OTHER_SIGN[s]]).sum()) for s in fits})
            if not doubt and (either := np.flatnonzero(fits["."] & fits[","])).size:
                doubt = f"{quoted(text[either[0]].as_py())} in {quoted(source.header[place])}"
                bystanders = _signs_of_number_columns(block)
        if votes.total():
            return votes.most_common(1)[0][0]
    if len(bystanders) == 1:
        return bystanders.pop()
    if doubt and not source.comma_separated:
        raise DataError(
            f"{doubt} may hold decimals or thousands, and nothing in the file settles which. "
            'Name the decimal sign: --decimal "." or --decimal ",".'
        )
    return "."


def read_numbers(cells: Cells, decimal: str) -> Numbers:
    stored, text = _stored_and_typed(cells)
    parsed, unreadable, signs = _parse(text, decimal)
    values = np.where(np.isnan(stored), parsed, stored)
    unreadable |= np.abs(values) > LARGEST_NUMBER
    return Numbers(np.where(unreadable, np.nan, values), unreadable, signs)


def why_unreadable(text: str, decimal: str) -> str:
    if _fits(_bare(pa.array([text])))[OTHER_SIGN[decimal]][0] and OTHER_SIGN[decimal] in text:
        return f'is not written with "{decimal}" as its decimal sign (see --decimal)'
    return "is a spreadsheet error" if text.startswith("#") else "is not a usable number"


def _stored_and_typed(cells: Cells) -> tuple[Floats, Any]:
    """What a workbook or Parquet stores as numbers, in no style; and the other cells' text."""
    values = cells.values
    if isinstance(values, list):
        stored = [value if type(value) in (int, float) else np.nan for value in values]
        typed = [None if type(value) in (int, float) else value for value in values]
        return np.array(stored, dtype=float), Cells(typed).text
    if any(is_kind(values.type) for is_kind in _NUMBER_TYPES):
        return np.asarray(values.cast(pa.float64(), safe=False)), pa.repeat("", len(values))
    return np.full(len(values), np.nan), cells.text


def _parse(text: Any, decimal: str) -> Numbers:
    with suppress(pa.ArrowInvalid):  # most blocks hold plain numbers, and need no pattern
        if decimal == "." or not pc.any(pc.match_substring(text, ".")).as_py():
            plain = text if decimal == "." else pc.replace_substring(text, ",", ".")
            values = _as_floats(plain, pc.not_equal(plain, ""))
            return Numbers(values, np.zeros(len(text), bool), pa.nulls(len(text), pa.string()))
    bare = _bare(text)
    readable = pc.match_substring_regex(bare, _pattern(decimal))
    digits = pc.replace_substring_regex(bare, f"[{OTHER_SIGN[decimal]} '\u2019]", "")
    values = _as_floats(pc.replace_substring(digits, ",", "."), readable)
    # 12% is 0.12, as the workbook behind it would hold it.
    values = np.where(pc.match_substring(text, "%"), values / 100, values)
    unreadable = ~np.asarray(pc.or_(readable, pc.is_in(pc.utf8_lower(bare), _EMPTY)))
    return Numbers(values, unreadable, signs_in(pc.if_else(readable, text, None)))


def _as_floats(text: Any, keep: Any) -> Floats:
    kept = text if keep.false_count == 0 else pc.if_else(keep, text, None)
    return np.asarray(kept.cast(pa.float64()), dtype=float)


def _bare(text: Any) -> Any:
    """Without padding, currency or percent sign, and with a plain minus."""
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))
    for pattern, replacement in (
        (rf"^([-\x{{2212}}(]?) *{CURRENCY} *| *(?:{CURRENCY}|%)(\)?)$", r"\1\2"),
        (r"^(?:\((\d.*)\)|\x{2212}(.*))$", r"-\1\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _with_signs(cells: Cells) -> Any:
    """The cells that hold a dot or a comma: no other says anything of the style."""
    _, text = _stored_and_typed(cells)
    signed = pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ","))
    bare = _bare(text.filter(signed))
    return bare.filter(pc.match_substring_regex(bare, r"\d.*[.,]|[.,]\d"))


def _fits(text: Any) -> dict[str, Bools]:
    return {sign: np.asarray(pc.match_substring_regex(text, _pattern(sign))) for sign in ".,"}


def _signs_of_number_columns(block: Block) -> set[str]:
    """The decimal signs shown by any column, used or not, that reads in one style alone."""
    signs = set()
    for cells in block.columns.values():
        fitting = [sign for sign, fits in _fits(_with_signs(cells)).items() if fits.all()]
        if len(fitting) == 1:
            signs.add(fitting[0])
    return signs
