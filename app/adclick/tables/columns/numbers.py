"""Numbers as spreadsheets write them: grouped, in a currency, as a percentage or a duration.

The decimal sign is decided once for a whole table.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError, option
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import LARGEST_NUMBER, FeatureSpec, Numeric
from adclick.model.names import EMPTY_WORDS
from adclick.tables.blocks import Block, Cells, Complain, Source, matching
from adclick.tables.columns.outliers import why_absurd
from adclick.text import quoted

_SIGNS = ".,"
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
_CLOCK = r"(\d+):([0-5]\d):([0-5]\d)(?:[.,](\d+))?$"
_MINUTES_OR_MILLIONS = r"^-?[\d.,]+ ?[mM]$"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|Rp\.?|Rs\.?|kr\.?|zł|Kč)"
# What `_bare` replaces, in this order. U+2212 is the typographic minus.
_REWRITES = {
    rf"^([-\x{{2212}}(]?) *{_CURRENCY} *| *(?:{_CURRENCY}|%)(\)?)$": r"\1\2",  # $5, 5 € and 5%
    r"^(?:\((\d.*)\)|\x{2212}(.*))$": r"-\1\2",  # An accountant's (5) is -5.
    r"(\d) ?[kK]$": r"\1e3",
    "^(?i:true)$": "1",
    "^(?i:false)$": "0",
}
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "Rs": "₹"}


class _Parsed(NamedTuple):
    """A block's cells as numbers. Each array has an entry for each row."""

    values: Floats
    unreadable: Bools
    in_other_currency: Bools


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
        parsed = self._parse(text)
        values = np.where(np.isnan(stored), parsed.values, stored)
        unreadable = parsed.unreadable | (np.abs(values) > LARGEST_NUMBER)
        negative = (values < 0) & ~unreadable & self._never_negative

        def why(row: int) -> str:
            cell = cells.text[row].as_py().strip()
            if parsed.in_other_currency[row]:
                cause = f"is not in the column's currency, {self._currency.sign}; convert it"
            elif negative[row]:
                cause = "is below zero"
            else:
                cause = _why_unreadable(cell, self.decimal)
            return f"{quoted(cell)} in {quoted(self.column)} {cause}"

        bad = unreadable | negative | parsed.in_other_currency
        if complain:
            complain(bad, why)
        return np.where(bad, np.nan, values)

    @property
    def unit(self) -> str | None:
        return "minutes" if self.has_durations else self._currency.sign or None

    def take(self) -> Floats:
        """Returns the numbers of the blocks that were added since the last call."""
        numbers = np.concatenate(self._blocks)
        self._blocks = []
        return numbers

    def _parse(self, text: Any) -> _Parsed:
        values = _plain_numbers(text, self.decimal)
        if values is not None:
            no_row = np.zeros(len(text), bool)
            return _Parsed(values, unreadable=no_row, in_other_currency=no_row)

        bare = _bare(text)
        is_number = pc.match_substring_regex(bare, _pattern(self.decimal))
        ungrouped = pc.replace_substring_regex(bare, _group_signs(self.decimal), "")
        with_dots = pc.replace_substring(ungrouped, ",", ".")
        values = _as_floats(with_dots, is_number)
        # 12% is 0.12, as the workbook behind it would hold it.
        is_percentage = pc.match_substring(text, "%")
        values = np.where(is_percentage, values / 100, values)

        # A cell that is neither a number nor empty may be a duration.
        is_empty = pc.is_in(pc.utf8_lower(bare), _EMPTY)
        is_other = ~np.asarray(pc.or_(is_number, is_empty))
        if is_other.any():
            others = _normalized(text.filter(is_other))
            minutes = _read_minutes(others, self.decimal, self.has_durations)
            values[is_other] = minutes
            self.has_durations |= not np.isnan(minutes).all()
        amounts = pc.if_else(is_number, text, None)
        return _Parsed(
            values,
            unreadable=is_other & np.isnan(values),
            in_other_currency=self._currency.differs_in(amounts),
        )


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


def _group_signs(decimal: str) -> str:
    """Returns a pattern for the signs that may stand between thousands."""
    return f"[{_OTHER_SIGN[decimal]} '\u2019]"


def _pattern(decimal: str) -> str:
    """Returns a pattern for a whole cell that is a number with this decimal sign."""
    group = _group_signs(decimal)
    # Thousands are grouped in threes, or in India by twos and a last three.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    # A number with an exponent has no groups, so 5.000E+03 shows its decimal sign. The e3 after
    # groups is what `_bare` makes of 1,200k.
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?(?:e3)?|{plain})$"


class _Doubt(NamedTuple):
    """A cell such as 1,320, which reads with either decimal sign."""

    cell: str
    column: str
    block: Block


def decide_decimal(source: Source, places: Sequence[int], counts: Sequence[int] = ()) -> str:
    """Returns the table's decimal sign, by a vote of the cells that read in only one style.

    The first block with such cells decides, and a cell that later contradicts it is unreadable.
    Those of the `places` that hold `counts` are whole, so 1,320 there shows a sign for thousands.
    """
    if not places:
        return "."
    doubt: _Doubt | None = None
    signs_by_counts: set[str] = set()
    for block in source.blocks(places):
        if all(block.columns[place].are_numbers for place in places):
            break
        votes: Counter[str] = Counter()
        for place in places:
            is_settled = votes.total() > _ENOUGH_VOTES and min(votes.values()) == 0
            if is_settled:
                break
            text = _with_signs(block.columns[place])
            fits = _fits(text)
            for sign, other in _OTHER_SIGN.items():
                fits_only_this = fits[sign] & ~fits[other]
                votes[sign] += int(fits_only_this.sum())
            if place in counts:
                signs_by_counts |= _signs_of_whole_numbers(text)
            fits_both = fits["."] & fits[","]
            if doubt is None and fits_both.any():
                cell = text[fits_both.argmax()].as_py()
                doubt = _Doubt(cell, source.header[place], block)
        if votes.total():
            return max(votes, key=votes.__getitem__)

    # No cell voted, so weaker evidence must do.
    signs_by_other_columns = _signs_of_number_columns(doubt.block) if doubt else set()
    for signs in (signs_by_other_columns, signs_by_counts):
        if len(signs) == 1:
            return signs.pop()
    if doubt and not source.comma_separated:
        raise DataError(
            f"{quoted(doubt.cell)} in {quoted(doubt.column)} may hold decimals or thousands, and "
            "nothing in the table settles which. "
            f'Name the decimal sign, "." or ",", with {option("decimal")}.'
        )
    return "."


def _signs_of_whole_numbers(text: Any) -> set[str]:
    """Returns the decimal signs that would make these counts whole: "." for 1,320."""
    # 1.000 is whole in either style.
    grouped = text.filter(pc.invert(pc.ends_with(text, "000")))
    return {_OTHER_SIGN[sign] for sign in _SIGNS if _any_holds(grouped, sign)}


def _why_unreadable(text: str, decimal: str) -> str:
    other = _OTHER_SIGN[decimal]
    fits = _fits(_bare(pa.array([text])))
    if other in text and fits[other][0]:
        return f'is not written with "{decimal}" as its decimal sign (see {option("decimal")})'
    if _BOUND.fullmatch(text):
        return (
            "is a bound, not a number; write one number for all such cells, or use "
            f"{option('categorical')}. {WOULD_BIAS}"
        )
    for pattern, cause in _CAUSES.items():
        if pattern.fullmatch(text):
            return cause
    return "is not a usable number"


def _plain_numbers(text: Any, decimal: str) -> Floats | None:
    """Returns the numbers if each cell is plain or empty. Most blocks are, and need no pattern."""
    if decimal == ",":
        if _any_holds(text, "."):
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        return _as_floats(text, pc.not_equal(text, ""))
    except pa.ArrowInvalid:
        return None


def _any_holds(text: Any, sign: str) -> bool:
    return bool(pc.any(pc.match_substring(text, sign)).as_py())


def _normalized(text: Any) -> Any:
    """Returns the cells without padding, and with plain forms of wide digits and odd spaces."""
    return pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))


def _as_floats(text: Any, keep: Any) -> Floats:
    """Returns the cells to `keep` as numbers, and NaN for the others."""
    kept = text if keep.false_count == 0 else pc.if_else(keep, text, None)
    return np.asarray(kept.cast(pa.float64()), dtype=float)


def _bare(text: Any) -> Any:
    """Strips padding, currency and percent signs, and rewrites 61k, true and (5) as numbers."""
    text = _normalized(text)
    for pattern, replacement in _REWRITES.items():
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
    """Returns, for each decimal sign, which cells are numbers with it."""
    if not len(text):  # Compiling a pattern takes longer than matching a short column.
        return dict.fromkeys(_SIGNS, np.zeros(0, bool))
    return {sign: matching(text, _pattern(sign)) for sign in _SIGNS}


def _signs_of_number_columns(block: Block) -> set[str]:
    """Returns the decimal signs of all the columns, used or not, that read in only one style."""
    signs = set()
    for cells in block.columns.values():
        fits = _fits(_with_signs(cells))
        fitting = [sign for sign in _SIGNS if fits[sign].all()]
        if len(fitting) == 1:
            signs.add(fitting[0])
    return signs


def _read_minutes(text: Any, decimal: str, among_durations: bool) -> Floats:
    """Returns each duration in minutes, or NaN. `5m` may be millions, unless `among_durations`."""
    # 1:02:03 becomes 1h 02m 03s, so that one pattern reads both styles.
    text = pc.replace_substring_regex(text, _CLOCK, rf"\1h \2m \3{decimal}\4s")
    parts = pc.extract_regex(pc.utf8_lower(text), _duration_pattern(decimal))
    minus, *amounts = (part.fill_null("") for part in parts.flatten())

    seconds = np.zeros(len(text))
    is_duration = np.zeros(len(text), dtype=bool)
    for length, amount in zip(_UNITS, amounts, strict=True):
        is_duration |= np.asarray(pc.not_equal(amount, ""))
        seconds += length * _amounts_or_zero(amount)

    may_be_millions = matching(text, _MINUTES_OR_MILLIONS)
    if not among_durations and may_be_millions[is_duration].all():
        return np.full(len(text), np.nan)
    is_negative = pc.equal(minus, "-")
    seconds = np.where(is_negative, -seconds, seconds)
    return np.where(is_duration, seconds / 60, np.nan)


def _duration_pattern(decimal: str) -> str:
    """Returns a pattern for "-1h 30m", with a group for the minus and then one for each unit."""
    pattern = "^(?P<minus>-?)(?:pt)?"  # ISO 8601 writes PT1H2M3S.
    amount = rf"\d+(?:[{decimal}]\d*)?"
    for length, spellings in _UNITS.items():
        pattern += f"(?:(?P<of{length}>{amount}) ?(?:{spellings}),? ?)?"
    return f"{pattern}$"


def _amounts_or_zero(text: Any) -> Floats:
    """Returns the amounts of one unit. A unit that is left out counts 0."""
    digits = pc.replace_substring(text, ",", ".")
    digits = pc.utf8_lpad(digits, 1, "0")
    return np.asarray(digits.cast(pa.float64()))


class _ColumnCurrency:
    """A column's currency, which is the commonest one in the first block that shows any."""

    def __init__(self) -> None:
        self.sign: str | None = None

    def differs_in(self, text: Any) -> Bools:
        """Returns which cells show another currency."""
        signs = _currency_signs(text)
        if self.sign is None:
            self.sign = _commonest(signs)
        differs = pc.not_equal(signs, self.sign or "")
        return np.asarray(differs.fill_null(False))


def _currency_signs(text: Any) -> Any:
    """Returns each cell's currency, or null. USD and $ are one."""
    text = pc.utf8_normalize(text, "NFKC")
    found = pc.extract_regex(text, f"(?P<sign>{_CURRENCY})")
    signs = pc.utf8_rtrim(pc.struct_field(found, "sign"), ".")
    for spelling, symbol in _SYMBOLS.items():
        signs = pc.if_else(pc.equal(signs, spelling), symbol, signs)
    return signs


def _commonest(text: Any) -> str | None:
    counts = text.drop_null().value_counts().tolist()
    if not counts:
        return None
    commonest = max(counts, key=lambda entry: entry["counts"])
    return str(commonest["values"])
