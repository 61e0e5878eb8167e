"""Numbers as spreadsheets write them. The decimal sign is decided once for a whole table."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError, option
from adclick.ingest.blocks import Block, Source
from adclick.ingest.cells import Cells
from adclick.ingest.columns.units import CURRENCY, ColumnCurrency, read_minutes
from adclick.ingest.faults import Complain
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import LARGEST_NUMBER, FeatureSpec
from adclick.model.names import EMPTY_WORDS
from adclick.text import quoted

OTHER_SIGN = {".": ",", ",": "."}
_EMPTY = pa.array([*EMPTY_WORDS, "na", "n.a.", "none", "?"])
WOULD_BIAS = "Leaving these rows out would bias the model"
_BOUND = re.compile(r"([<>≤≥]=?|[oO]ver|[uU]nder) ?\D{0,3}\d.*|.*\d[kK]? ?\+")
# Why a cell is unreadable, by its look.
_CAUSES = {
    re.compile(r"\d+:\d\d([.,]\d+)?"): (
        "reads two ways, as hours and minutes or as minutes and seconds; write it as h:mm:ss"
    ),
    re.compile(r"[\d.,]+ ?[mM]"): "reads two ways, as minutes or millions; write min, or digits",
    re.compile("#.*"): "is a spreadsheet error",
}


class NumberColumn:
    """A feature's numbers, block by block."""

    def __init__(self, feature: FeatureSpec, decimal: str) -> None:
        self.feature, self._decimal = feature, decimal
        self.has_durations = False
        self._currency = ColumnCurrency()
        self._blocks: list[Floats] = []

    def add(self, cells: Cells, complain: Complain) -> None:
        stored, text = cells.numbers_and_text()
        values, unreadable, foreign = self._parse(text)
        values = np.where(np.isnan(stored), values, stored)
        unreadable = unreadable | (np.abs(values) > LARGEST_NUMBER)
        negative = (values < 0) & ~unreadable & self.feature.never_negative

        def why(row: int) -> str:
            cell = cells.text[row].as_py().strip()
            if foreign[row]:
                cause = f"is not in the column's currency, {self._currency.sign}; convert it"
            else:
                cause = "is below zero" if negative[row] else _why_unreadable(cell, self._decimal)
            return f"{quoted(cell)} in {quoted(self.feature.column)} {cause}"

        complain(bad := unreadable | negative | foreign, why)
        self._blocks.append(np.where(bad, np.nan, values))

    @property
    def unit(self) -> str | None:
        return "minutes" if self.has_durations else self._currency.sign or None

    def take(self) -> Floats:
        blocks, self._blocks = self._blocks, []
        return np.concatenate(blocks)

    def _parse(self, text: Any) -> tuple[Floats, Bools, Bools]:
        """The values, which cells are unreadable, and which are in another currency."""
        decimal = self._decimal
        with suppress(pa.ArrowInvalid):  # most blocks hold plain numbers, and need no pattern
            if decimal == "." or not pc.any(pc.match_substring(text, ".")).as_py():
                plain = text if decimal == "." else pc.replace_substring(text, ",", ".")
                none = np.zeros(len(text), bool)
                return _as_floats(plain, pc.not_equal(plain, "")), none, none
        bare = _bare(text)
        readable = pc.match_substring_regex(bare, _pattern(decimal))
        digits = pc.replace_substring_regex(bare, f"[{OTHER_SIGN[decimal]} '\u2019]", "")
        values = _as_floats(pc.replace_substring(digits, ",", "."), readable)
        # 12% is 0.12, as the workbook behind it would hold it.
        values = np.where(pc.match_substring(text, "%"), values / 100, values)
        unreadable = ~np.asarray(pc.or_(readable, pc.is_in(pc.utf8_lower(bare), _EMPTY)))
        if unreadable.any():
            rest = pc.utf8_trim_whitespace(pc.utf8_normalize(text.filter(unreadable), "NFKC"))
            values[unreadable] = minutes = read_minutes(rest, decimal, self.has_durations)
            self.has_durations |= not np.isnan(minutes).all()
        foreign = self._currency.foreign(pc.if_else(readable, text, None))
        return values, unreadable & np.isnan(values), foreign


def _pattern(decimal: str) -> str:
    group = f"[{OTHER_SIGN[decimal]} '\u2019]"
    # Thousands are grouped in threes, or in India by twos and a last three.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    # A number with an exponent has no groups, so 5.000E+03 shows its decimal sign. The e3 after
    # groups is what `_bare` makes of 1,200k.
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?(?:e3)?|{plain})$"


def decide_decimal(source: Source, places: Sequence[int], counts: Sequence[int] = ()) -> str:
    """The first block with evidence decides; a cell that later contradicts it is unreadable.

    Those of the `places` that hold `counts` are whole, so 1,320 there shows a sign for thousands.
    """
    doubt: str | None = None
    bystanders: set[str] = set()
    of_counts: set[str] = set()
    if not places:
        return "."
    for block in source.blocks(places):
        votes: Counter[str] = Counter()
        for place in places:
            text = _with_signs(block.columns[place])
            fits = _fits(text)
            votes.update({s: int((fits[s] & ~fits[OTHER_SIGN[s]]).sum()) for s in fits})
            if place in counts:
                grouped = text.filter(pc.invert(pc.ends_with(text, "000")))
                of_counts |= {
                    OTHER_SIGN[s] for s in fits if pc.any(pc.match_substring(grouped, s)).as_py()
                }
            if not doubt and (either := np.flatnonzero(fits["."] & fits[","])).size:
                doubt = f"{quoted(text[either[0]].as_py())} in {quoted(source.header[place])}"
                bystanders = _signs_of_number_columns(block)
        if votes.total():
            return votes.most_common(1)[0][0]
    for signs in (bystanders, of_counts):
        if len(signs) == 1:
            return signs.pop()
    if doubt and not source.comma_separated:
        raise DataError(
            f"{doubt} may hold decimals or thousands, and nothing in the table settles which. "
            f'Name the decimal sign, "." or ",", with {option("decimal")}.'
        )
    return "."


def _why_unreadable(text: str, decimal: str) -> str:
    if _fits(_bare(pa.array([text])))[OTHER_SIGN[decimal]][0] and OTHER_SIGN[decimal] in text:
        return f'is not written with "{decimal}" as its decimal sign (see {option("decimal")})'
    if _BOUND.fullmatch(text):
        return (
            "is a bound, not a number; write one number for all such cells, or use "
            f"{option('categorical')}. {WOULD_BIAS}"
        )
    causes = (cause for look, cause in _CAUSES.items() if look.fullmatch(text))
    return next(causes, "is not a usable number")


def _as_floats(text: Any, keep: Any) -> Floats:
    kept = text if keep.false_count == 0 else pc.if_else(keep, text, None)
    return np.asarray(kept.cast(pa.float64()), dtype=float)


def _bare(text: Any) -> Any:
    """Without padding, currency or percent sign, and with 61k, true and a minus made plain."""
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))
    for pattern, replacement in (
        (rf"^([-\x{{2212}}(]?) *{CURRENCY} *| *(?:{CURRENCY}|%)(\)?)$", r"\1\2"),
        (r"^(?:\((\d.*)\)|\x{2212}(.*))$", r"-\1\2"),
        (r"(\d) ?[kK]$", r"\1e3"),
        ("^(?i:true)$", "1"),
        ("^(?i:false)$", "0"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _with_signs(cells: Cells) -> Any:
    """The cells that hold a dot or a comma: no other says anything of the style."""
    _, text = cells.numbers_and_text()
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
