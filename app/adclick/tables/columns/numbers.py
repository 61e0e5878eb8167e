"""Numbers as spreadsheets write them: grouped, in a currency, as a percentage or a duration.

The decimal sign is decided once for a whole table.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError, option
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import LARGEST_NUMBER, FeatureSpec, Numeric
from adclick.model.names import EMPTY_WORDS
from adclick.tables.blocks import Block, Cells, Complain, Source
from adclick.tables.columns.outliers import why_absurd
from adclick.text import quoted

_OTHER_SIGN = {".": ",", ",": "."}
_EMPTY = pa.array([*EMPTY_WORDS, "na", "n.a.", "none", "?"])
# After this many votes for one decimal sign, and none for the other, no more columns are read.
_ENOUGH_VOTES = 1_000
WOULD_BIAS = "Leaving these rows out would bias the model"
_BOUND = re.compile(r"([<>≤≥]=?|[oO]ver|[uU]nder) ?\D{0,3}\d.*|.*\d[kK]? ?\+")
# The reason that a cell is unreadable, by the pattern that it matches.
_CAUSES = {
    re.compile(r"\d+:\d\d([.,]\d+)?"): (
        "reads two ways, as hours and minutes or as minutes and seconds; write it as h:mm:ss"
    ),
    re.compile(r"[\d.,]+ ?[mM]"): "reads two ways, as minutes or millions; write min, or digits",
    re.compile("#.*"): "is a spreadsheet error",
}
# Each unit's length in seconds, and its spellings.
_UNITS = {86400: "d|days?", 3600: "h|hrs?|hours?", 60: "m|mins?|minutes?", 1: "s|secs?|seconds?"}
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|Rp\.?|Rs\.?|kr\.?|zł|Kč)"
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "Rs": "₹"}


class NumberColumn:
    """Reads a column's numbers block by block. An empty or a bad cell becomes NaN."""

    def __init__(self, column: str, decimal: str, never_negative: bool = False) -> None:
        self.column = column
        self.decimal = decimal
        self._never_negative = never_negative
        self.has_durations = False
        # Whether any cell held a dot or a comma, so that the decimal sign mattered.
        self.has_signs = False
        self._currency = _ColumnCurrency()
        self._blocks: list[Floats] = []

    def add(self, cells: Cells, complain: Complain | None = None) -> None:
        self._blocks.append(self._read(cells, complain))

    def _read(self, cells: Cells, complain: Complain | None) -> Floats:
        stored, text = cells.numbers_and_text()
        self.has_signs = self.has_signs or bool(_has_sign(text).true_count)
        values, unreadable, foreign = self._parse(text)
        values = np.where(np.isnan(stored), values, stored)
        unreadable = unreadable | (np.abs(values) > LARGEST_NUMBER)
        negative = (values < 0) & ~unreadable & self._never_negative

        def why(row: int) -> str:
            cell = cells.text[row].as_py().strip()
            if foreign[row]:
                cause = f"is not in the column's currency, {self._currency.sign}; convert it"
            else:
                cause = "is below zero" if negative[row] else _why_unreadable(cell, self.decimal)
            return f"{quoted(cell)} in {quoted(self.column)} {cause}"

        bad = unreadable | negative | foreign
        if complain:
            complain(bad, why)
        return np.where(bad, np.nan, values)

    @property
    def unit(self) -> str | None:
        return "minutes" if self.has_durations else self._currency.sign or None

    def take(self) -> Floats:
        """Returns the numbers of the blocks that were added since the last call."""
        blocks, self._blocks = self._blocks, []
        return np.concatenate(blocks)

    def _parse(self, text: Any) -> tuple[Floats, Bools, Bools]:
        """Returns the values, which cells are unreadable, and which are in another currency."""
        decimal = self.decimal
        with suppress(pa.ArrowInvalid):  # Most blocks hold plain numbers, and need no pattern.
            if decimal == "." or not pc.any(pc.match_substring(text, ".")).as_py():
                plain = text if decimal == "." else pc.replace_substring(text, ",", ".")
                none = np.zeros(len(text), bool)
                return _as_floats(plain, pc.not_equal(plain, "")), none, none
        bare = _bare(text)
        readable = pc.match_substring_regex(bare, _pattern(decimal))
        digits = pc.replace_substring_regex(bare, f"[{_OTHER_SIGN[decimal]} '\u2019]", "")
        values = _as_floats(pc.replace_substring(digits, ",", "."), readable)
        # 12% is 0.12, as the workbook behind it would hold it.
        values = np.where(pc.match_substring(text, "%"), values / 100, values)
        unreadable = ~np.asarray(pc.or_(readable, pc.is_in(pc.utf8_lower(bare), _EMPTY)))
        if unreadable.any():
            rest = pc.utf8_trim_whitespace(pc.utf8_normalize(text.filter(unreadable), "NFKC"))
            values[unreadable] = minutes = _read_minutes(rest, decimal, self.has_durations)
            self.has_durations |= not np.isnan(minutes).all()
        foreign = self._currency.foreign(pc.if_else(readable, text, None))
        return values, unreadable & np.isnan(values), foreign


class _TrainedColumn(NumberColumn):
    """Reads a trained model's number as its training did: codes are empty, and absurd cells bad."""

    def __init__(self, number: Numeric, decimal: str) -> None:
        super().__init__(number.column, decimal)
        self._number = number

    def _read(self, cells: Cells, complain: Complain | None) -> Floats:
        values = self._number.without_codes(super()._read(cells, complain))
        negative = values < self._number.lowest
        absurd = self._number.plausible.exclude(values) & ~negative
        if complain:
            usual = self._number.shown(self._number.median)
            complain(negative, partial(why_negative, self.column, values))
            complain(absurd, lambda row: why_absurd(self.column, values[row], usual))
        return np.where(negative | absurd, np.nan, values)


def number_column(feature: FeatureSpec, decimal: str) -> NumberColumn:
    """Returns a feature's reader. A new feature's negatives pass, as they may prove to be codes."""
    if isinstance(feature, Numeric):
        return _TrainedColumn(feature, decimal)
    return NumberColumn(feature.column, decimal)


def why_negative(column: str, values: Floats, row: int) -> str:
    return f"{quoted(f'{values[row]:.15g}')} in {quoted(column)} is below zero"


def on_decimal_sign(
    decided: str, features: Iterable[NumberColumn], spend: NumberColumn | None
) -> str:
    """Returns a phrase for the sign that was used. The spend's is decided apart from the rest."""
    if spend is None or not spend.has_signs or spend.decimal == decided:
        return f'decimal sign "{decided}"'
    if not any(column.has_signs for column in features):
        return f'decimal sign "{spend.decimal}"'
    return f'decimal sign "{decided}" but "{spend.decimal}" in {quoted(spend.column)}'


def _pattern(decimal: str) -> str:
    group = f"[{_OTHER_SIGN[decimal]} '\u2019]"
    # Thousands are grouped in threes, or in India by twos and a last three.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    # A number with an exponent has no groups, so 5.000E+03 shows its decimal sign. The e3 after
    # groups is what `_bare` makes of 1,200k.
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?(?:e3)?|{plain})$"


def decide_decimal(source: Source, places: Sequence[int], counts: Sequence[int] = ()) -> str:
    """Returns the table's decimal sign, by a vote of the cells that read in only one style.

    The first block with such cells decides, and a cell that later contradicts it is unreadable.
    Those of the `places` that hold `counts` are whole, so 1,320 there shows a sign for thousands.
    """
    doubt: str | None = None
    doubtful: Block | None = None
    of_counts: set[str] = set()
    if not places:
        return "."
    for block in source.blocks(places):
        if all(block.columns[place].are_numbers for place in places):
            break
        votes: Counter[str] = Counter()
        for place in places:
            if votes.total() > _ENOUGH_VOTES and min(votes.values()) == 0:
                break
            text = _with_signs(block.columns[place])
            fits = _fits(text)
            votes.update({s: int((fits[s] & ~fits[_OTHER_SIGN[s]]).sum()) for s in fits})
            if place in counts:
                grouped = text.filter(pc.invert(pc.ends_with(text, "000")))
                of_counts |= {
                    _OTHER_SIGN[s] for s in fits if pc.any(pc.match_substring(grouped, s)).as_py()
                }
            if not doubt and (either := np.flatnonzero(fits["."] & fits[","])).size:
                doubt = f"{quoted(text[either[0]].as_py())} in {quoted(source.header[place])}"
                doubtful = block
        if votes.total():
            return votes.most_common(1)[0][0]
    for signs in (_signs_of_number_columns(doubtful) if doubtful else set(), of_counts):
        if len(signs) == 1:
            return signs.pop()
    if doubt and not source.comma_separated:
        raise DataError(
            f"{doubt} may hold decimals or thousands, and nothing in the table settles which. "
            f'Name the decimal sign, "." or ",", with {option("decimal")}.'
        )
    return "."


def _why_unreadable(text: str, decimal: str) -> str:
    if _fits(_bare(pa.array([text])))[_OTHER_SIGN[decimal]][0] and _OTHER_SIGN[decimal] in text:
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
    """Strips padding, currency and percent signs, and rewrites 61k, true and (5) as numbers."""
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))
    for pattern, replacement in (
        (rf"^([-\x{{2212}}(]?) *{_CURRENCY} *| *(?:{_CURRENCY}|%)(\)?)$", r"\1\2"),
        (r"^(?:\((\d.*)\)|\x{2212}(.*))$", r"-\1\2"),
        (r"(\d) ?[kK]$", r"\1e3"),
        ("^(?i:true)$", "1"),
        ("^(?i:false)$", "0"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _has_sign(text: Any) -> Any:
    return pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ","))


def _with_signs(cells: Cells) -> Any:
    """Returns the cells that hold a dot or a comma, since no other shows the decimal sign."""
    _, text = cells.numbers_and_text()
    signed = _has_sign(text)
    if not signed.true_count:
        return text[:0]
    bare = _bare(text.filter(signed))
    return bare.filter(pc.match_substring_regex(bare, r"\d.*[.,]|[.,]\d"))


def _fits(text: Any) -> dict[str, Bools]:
    if not len(text):  # Compiling a pattern takes longer than matching a short column.
        return dict.fromkeys(".,", np.zeros(0, bool))
    return {sign: np.asarray(pc.match_substring_regex(text, _pattern(sign))) for sign in ".,"}


def _signs_of_number_columns(block: Block) -> set[str]:
    """Returns the decimal signs of all the columns, used or not, that read in only one style."""
    signs = set()
    for cells in block.columns.values():
        fitting = [sign for sign, fits in _fits(_with_signs(cells)).items() if fits.all()]
        if len(fitting) == 1:
            signs.add(fitting[0])
    return signs


def _read_minutes(text: Any, decimal: str, among_durations: bool) -> Floats:
    """Returns each duration in minutes, or NaN. `5m` may be millions, unless `among_durations`."""
    text = pc.replace_substring_regex(
        text, r"(\d+):([0-5]\d):([0-5]\d)(?:[.,](\d+))?$", rf"\1h \2m \3{decimal}\4s"
    )
    units = "".join(
        rf"(?:(?P<of{length}>\d+(?:[{decimal}]\d*)?) ?(?:{names}),? ?)?"
        for length, names in _UNITS.items()
    )
    parts = pc.extract_regex(pc.utf8_lower(text), f"^(?P<minus>-?)(?:pt)?{units}$")
    minus, *counts = (part.fill_null("") for part in parts.flatten())
    seconds, found = np.zeros(len(text)), np.zeros(len(text), dtype=bool)
    for length, count in zip(_UNITS, counts, strict=True):
        found |= np.asarray(pc.not_equal(count, ""))
        digits = pc.utf8_lpad(pc.replace_substring(count, ",", "."), 1, "0")
        seconds += length * np.asarray(digits.cast(pa.float64()))
    maybe_millions = np.asarray(pc.match_substring_regex(text, r"^-?[\d.,]+ ?[mM]$"))
    if not among_durations and maybe_millions[found].all():
        found[:] = False
    return np.where(found, np.where(pc.equal(minus, "-"), -seconds, seconds) / 60, np.nan)


class _ColumnCurrency:
    """A column's currency, which is the commonest one in the first block that shows any."""

    def __init__(self) -> None:
        self.sign: str | None = None

    def foreign(self, text: Any) -> Bools:
        """Returns which cells show another currency."""
        found = pc.extract_regex(pc.utf8_normalize(text, "NFKC"), f"(?P<sign>{_CURRENCY})")
        signs = pc.utf8_rtrim(pc.struct_field(found, "sign"), ".")
        for spelling, symbol in _SYMBOLS.items():
            signs = pc.if_else(pc.equal(signs, spelling), symbol, signs)
        if self.sign is None and (counts := signs.drop_null().value_counts().tolist()):
            self.sign = max(counts, key=lambda row: row["counts"])["values"]
        return np.asarray(pc.not_equal(signs, self.sign or "").fill_null(False))
