"""What a column holds: numbers, a category, or something that no model can use.

`judge` goes by the column's name and a sample of its cells. `kind_of_numbers` then looks at numbers
beside the outcome, and `repeats` compares the columns with each other.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import LARGEST_NUMBER, Kind
from adclick.model.names import column_key
from adclick.model.terms.term import FEWEST_LEVEL_ROWS
from adclick.tables.blocks import Cells
from adclick.tables.columns import known_names
from adclick.tables.columns.categories import LevelReader, holds_emails
from adclick.tables.columns.dates import read_times
from adclick.tables.columns.numbers import NumberColumn
from adclick.training.columns.leaks import rises_with

# The years 2010 to 2040 as Excel's serial days, as numbers like 20241231, and as Unix times.
_DATES = (40_179, 51_136), (20100101, 20400101), (1.26e9, 2.21e9)
# Whole numbers that are all about this long are ids of ads or campaigns.
_LONGEST_QUANTITY = 1e10
# This matches shares and amounts, even those that cannot be read as numbers, such as "< 10%".
_MEASURE = r"\W{0,3}\d[\d.,\s]*(%|[.,]\d+\D{0,5})"
_RANGE_SIGN = r" (?:-|to) |\s*[\u2013\u2014~]\s*"
# Months, weeks and days that `read_times` cannot put in order: 2026-W07, 2026年3月, 1 mars 2026.
_OTHER_DATE = (
    r"20\d\d(-W?\d\d|[年년][\d\s月日월일]+)|\d\d?\.? (de )?[^\W\d]+\.? (de )?20\d\d( \w\.)?"
)
# With so many impressions, a single row tells its level's rate.
_TELLING_IMPRESSIONS = 1000
_MOST_UNIQUE_CODES = 100
# A column with so few distinct values may be a category, whatever they look like.
_FEW_VALUES = 20
_NEARLY_ALL_ROWS = 0.9
_JUMPS_BEYOND_CHANCE = 2.33  # This is a one-sided test at 99%.
_ID = r"\w{0,3}:?\d+|[0-9a-fA-F-]{16,}"
_LINK = r"(https?://|www\.|fb\.me/)\S+"
_PREVIEW_LINK = r"(https?://)?(fb\.me/|\S*preview)\S*"
MEASURES = "numbers, which may follow from the outcome"


@dataclass(frozen=True)
class Usable:
    """A column that can be a feature, with its sampled values."""

    kind: Kind
    values: pd.Series
    # The same cells as a category, which whole numbers may turn out to be.
    levels: pd.Series


def judge(column: str, blocks: Sequence[Cells], impressions: Floats | None) -> Usable | str:
    """Returns the column as a feature, or else a phrase for the unusable thing that it holds."""
    if any(cells.first_without_reading() for cells in blocks):
        return "lists or records"
    quantities = _plain_quantities(column, blocks)
    if quantities is not None:
        reason = _why_no_quantity(column, quantities.dropna().to_numpy())
        return reason or Usable("numeric", quantities, quantities)

    reader = LevelReader(column)
    for cells in blocks:
        reader.add(cells)
    levels = pd.Series(reader.levels())
    if levels.nunique(dropna=False) < 2:
        return "constant"
    if holds_emails(levels.value_counts()):
        return "e-mail addresses"
    if known_names.is_id(column) and len(levels.cat.categories) > 10:
        return "ids"
    return _judge_by_values(column, blocks, levels, impressions)


def _judge_by_values(
    column: str, blocks: Sequence[Cells], levels: pd.Series, impressions: Floats | None
) -> Usable | str:
    """Tells numbers from a category. `levels` holds the same cells as `blocks`, read as text."""
    distinct = _distinct_texts(levels)
    counts_impressions = impressions is not None
    numbers = _if_mostly_numbers(column, blocks, distinct, levels.count(), counts_impressions)
    if numbers is None:
        reason = _why_no_category(column, distinct, counts_impressions)
        return reason or _as_category(column, levels, impressions, holds_codes=False)

    reason = _why_no_quantity(column, numbers[~np.isnan(numbers)])
    # In a table of counts, a row may well be all there is of an ad or an hour.
    if reason and not (reason == "ids" and counts_impressions):
        return reason
    are_codes = _are_codes(numbers, counts_impressions)
    if are_codes or known_names.is_code(column) or _have_leading_zeros(distinct):
        return _as_category(column, levels, impressions, holds_codes=True)
    return Usable("numeric", pd.Series(numbers), levels)


def _distinct_texts(levels: pd.Series) -> pd.Index:
    return levels.cat.categories.astype(str)


def _if_mostly_numbers(
    column: str, blocks: Sequence[Cells], distinct: pd.Index, filled: int, counts_impressions: bool
) -> Floats | None:
    """Returns the cells as numbers, or None where too few of the `filled` ones are."""
    # A first look spares a column of text the slow search for numbers in every style.
    first_few = _numbers(column, [Cells(distinct[:100].tolist())])
    if np.isfinite(first_few).mean() <= 0.5 or "true" in distinct:
        return None
    # Among many numbers, a few words are faults to mend. Among few, they are levels too.
    if len(distinct) <= _FEW_VALUES:
        share_needed = 1.0
    elif counts_impressions:
        share_needed = 0.5
    else:
        share_needed = 0.9
    numbers = _numbers(column, blocks)
    share = np.count_nonzero(~np.isnan(numbers)) / filled
    return numbers if share >= share_needed else None


def _have_leading_zeros(texts: pd.Index) -> bool:
    return bool(texts.str.fullmatch(r"0\d+").any())


def _why_no_category(column: str, distinct: pd.Index, counts_impressions: bool) -> str | None:
    names_an_ad = counts_impressions and column_key(column) == "name"
    if known_names.is_personal(column) and not names_an_ad:
        return "names or addresses"
    if _are_dates(distinct):
        return "dates"
    if counts_impressions and distinct.str.fullmatch(_MEASURE).mean() > 0.5:
        return MEASURES
    return None


def _as_category(
    column: str, levels: pd.Series, impressions: Floats | None, holds_codes: bool
) -> Usable | str:
    """Returns the column as a category, unless its levels are too rare to learn from."""
    distinct = _distinct_texts(levels)
    filled = levels.count()
    is_wordy = np.median(distinct.str.count(" ")) >= 4
    rows_for_a_level = 5 if is_wordy else 2
    are_rare = len(distinct) > max(10, filled / rows_for_a_level) or len(distinct) == filled
    # Hundreds of bare ids tell a reader nothing, and would hide what the other columns do.
    are_bare_ids = holds_codes and len(distinct) > _MOST_UNIQUE_CODES
    if are_rare and impressions is not None and not are_bare_ids:
        are_rare = not _can_be_compared(column, levels, impressions)
    if are_rare:
        return "free text" if is_wordy else "ids"
    return Usable("categorical", levels, levels)


def _can_be_compared(column: str, levels: pd.Series, impressions: Floats) -> bool:
    """Tells whether values with about a row each are of use, since those rows count impressions.

    An export's own dimension, such as a page or a search term, names nearly every row in words. It
    is what the user came to compare, so it needs only some levels that the model will not pool.
    Ids, and notes on some rows, must tell their own rates.
    """
    shown = pd.Series(impressions).groupby(levels, observed=True).sum()
    is_readable = known_names.is_dimension(column) or not _mostly(_ID, levels)
    if is_readable and levels.notna().mean() >= _NEARLY_ALL_ROWS:
        unpooled_levels = (shown >= FEWEST_LEVEL_ROWS).sum()
        return bool(unpooled_levels >= 2 and shown.mean() >= 2)
    in_telling_levels = shown[shown >= _TELLING_IMPRESSIONS].sum()
    return bool(in_telling_levels >= shown.sum() / 2)


def _mostly(pattern: str, levels: pd.Series) -> bool:
    first_few = levels.cat.categories[:100].astype(str)
    return bool(first_few.str.fullmatch(pattern).mean() > 0.5)


def _plain_quantities(column: str, blocks: Sequence[Cells]) -> pd.Series | None:
    """Returns the cells if they are plain numbers with fractions, or None.

    This is a short cut. Such a column has a level for nearly every row, which is slow to read.
    """
    if known_names.is_id(column) or known_names.is_code(column):
        return None
    chunks = []
    for cells in blocks:
        with_nulls = pc.if_else(pc.equal(cells.text, ""), None, cells.text)
        try:
            chunks.append(with_nulls.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None
    numbers = pa.chunked_array(chunks).to_pandas()
    is_plain = (numbers.abs().max() <= LARGEST_NUMBER) and (numbers % 1 > 0).any()
    return numbers if is_plain and numbers.nunique() > _FEW_VALUES else None


def _numbers(column: str, blocks: Sequence[Cells]) -> Floats:
    """Returns the cells as numbers, with the decimal sign that reads more of them."""
    readings = []
    for decimal in ".,":
        reader = NumberColumn(column, decimal)
        for cells in blocks:
            reader.add(cells)
        readings.append(reader.take())
        if np.isfinite(readings[0]).all():
            break
    return min(readings, key=lambda numbers: np.isnan(numbers).sum())


def _why_no_quantity(column: str, numbers: Floats) -> str | None:
    if _are_serial_dates(column, numbers):
        return "dates"
    if _are_ids(numbers):
        return "ids"
    return None


def _are_serial_dates(column: str, numbers: Floats) -> bool:
    """Tells whether numbers are large and close together. With no name to go by, closer still."""
    low = numbers.min()
    high = numbers.max()
    if known_names.is_date(column) and 25_000 < low < high < 1.5 * low:
        return True
    return high < 1.05 * low and any(start < low < high < end for start, end in _DATES)


def _are_ids(numbers: Floats) -> bool:
    """Tells whether distinct whole numbers count up, or are all long and of about one length."""
    if len(numbers) < 20 or not _are_whole(numbers) or len(np.unique(numbers)) < len(numbers):
        return False
    low = numbers.min()
    high = numbers.max()
    count_up = high - low < 2 * len(numbers) or (np.diff(numbers) > 0).all()
    are_long_alike = 1e6 <= low < high < 10 * low
    return bool(count_up or are_long_alike)


def _are_whole(numbers: Floats | pd.Series) -> bool:
    return not (numbers % 1).any()


def _are_codes(numbers: Floats, counts_impressions: bool) -> bool:
    """Tells whether the numbers are codes: very long, or far commoner than their neighbours.

    A visitor's income or hours heap on round values too. So where such values are many, the
    outcome decides, in `_rates_jump`.
    """
    values, rows = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if not _are_whole(values):
        return False
    if np.abs(values).max() >= _LONGEST_QUANTITY:
        return bool(values.min() > values.max() / 1000)
    may_be_heaped = len(values) > _FEW_VALUES and not counts_impressions
    return len(values) >= 4 and not may_be_heaped and _have_spikes(values, rows)


def _have_spikes(values: Floats, rows: Codes) -> bool:
    """Tells whether many of the ascending `values` have far more `rows` than their neighbours."""
    is_common = rows >= 10
    is_spike = is_common & (rows > 2 * _rows_of_neighbours(values, rows))
    spikes = is_spike[1:-1].sum()  # A quantity too may pile up at either end.
    are_mostly_common = rows[is_common].sum() > rows.sum() / 2
    spikes_allowed = max(1, is_common.sum() / 4)
    return bool(are_mostly_common and spikes > spikes_allowed)


def _rows_of_neighbours(values: Floats, rows: Codes) -> Codes:
    """Returns the rows one step below and above each value. For 10, 20 and 50, a step is 10."""
    gaps = np.diff(values).astype(np.int64)
    step = np.gcd.reduce(gaps)
    rows_by_value = pd.Series(rows, values)
    below = rows_by_value.reindex(values - step, fill_value=0)
    above = rows_by_value.reindex(values + step, fill_value=0)
    return np.asarray(below.to_numpy() + above.to_numpy())


def _are_dates(texts: pd.Index) -> bool:
    """Tells whether most of the texts are dates, or ranges of dates."""
    ends = pd.Series(texts[:200]).str.split(_RANGE_SIGN, regex=True).explode(ignore_index=True)
    with suppress(DataError):  # Only dates raise it, where their order is in doubt.
        times, how = read_times(ends, "")
        is_date = np.isfinite(times) | ends.str.fullmatch(_OTHER_DATE)
        return how != "as numbers" and bool(is_date.mean() > 0.5)
    return True


def kind_of_numbers(
    column: str, numbers: pd.Series, clicks: Floats, impressions: Floats | None
) -> Kind | None:
    """Returns the kind to take a column of numbers as, or None where it may measure the result.

    In a table that counts impressions most numbers do, so there a column must show that it is a
    setting.
    """
    is_whole = _are_whole(numbers)
    if impressions is None:
        return "categorical" if is_whole and _rates_jump(numbers, clicks) else "numeric"
    if known_names.is_position(column) and numbers.max() > 1:
        return "numeric"
    if is_whole and known_names.is_hour(column) and numbers.nunique() <= 24:
        return "categorical"
    if is_whole and _has_no_tail(numbers) and not rises_with(numbers, [clicks, impressions], 0.8):
        return "categorical"
    return None


def _rates_jump(numbers: pd.Series, clicks: Floats) -> bool:
    """Tells whether adjacent values' click rates differ like distant ones', unlike a quantity's."""
    by_value = pd.Series(clicks).groupby(numbers.to_numpy()).agg(["mean", "size"])
    common = by_value[by_value["size"] >= 10]
    rows = common["size"]
    # A quantity may pile up on one value, such as 0, which says nothing of the others.
    pile = rows.max()
    if len(common) < 8 or rows.sum() - pile < (numbers.count() - pile) / 2:
        return False
    rates = common["mean"]
    squared_jumps = rates.diff().dropna() ** 2
    # This is von Neumann's ratio, which is near 0 for a smooth series and near 2 for a random one.
    if squared_jumps.mean() <= rates.var():
        return False

    # By chance, the difference of two rates has the variance var(clicks) (1 / n1 + 1 / n2).
    variances = clicks.var() * (1 / rows).rolling(2).sum().dropna()
    chi_squares = squared_jumps / variances
    clear_jumps = (chi_squares > 9).sum()  # They exceed three standard errors.
    if clear_jumps >= max(3, len(common) / 10):
        return True
    # Small jumps will do for values that already look like codes. By chance, the mean of n such
    # chi-squares is 1, and its variance 3 / n, since each shares a rate with the next.
    z = (chi_squares.mean() - 1) / np.sqrt(3 / len(chi_squares))
    values = by_value.index.to_numpy()
    return bool(z > _JUMPS_BEYOND_CHANCE and _have_spikes(values, by_value["size"].to_numpy()))


def _has_no_tail(numbers: pd.Series) -> bool:
    """Tells whether values spread evenly, as codes and hours do. A measure crowds or thins out."""
    rows = numbers.value_counts().sort_index()
    is_spread = rows.max() <= rows.sum() / 3 and rows.median() >= 4
    rows_at_the_top = rows.iloc[-2:].min()
    return bool(is_spread and rows_at_the_top >= max(3, rows.median() / 6))


class _Categories:
    """A table's categorical columns, and which of them a person can read."""

    def __init__(self, columns: Mapping[str, Usable]) -> None:
        self.levels: dict[str, pd.Series] = {}
        self.codes: dict[str, Codes] = {}
        self.links: set[str] = set()
        self.ad_names: list[str] = []
        # These are the links and the ids.
        self.opaque: set[str] = set()
        for name, column in columns.items():
            if column.kind == "categorical":
                self._add(name, column.levels)

    def _add(self, name: str, levels: pd.Series) -> None:
        self.levels[name] = levels
        self.codes[name], _ = pd.factorize(levels, use_na_sentinel=False)
        if _mostly(_LINK, levels):
            self.links.add(name)
            self.opaque.add(name)
        elif known_names.is_ad_name(name):  # An ad's name may look like an id, as "V2" does.
            self.ad_names.append(name)
        elif _mostly(_ID, levels):
            self.opaque.add(name)

    def hardness_to_read(self, name: str) -> tuple[bool, ...]:
        """Sorts links last, and ids before them. Of the rest, those called a name come first."""
        return name in self.links, name in self.opaque, "name" not in name.lower()

    def previews(self) -> Iterator[str]:
        """Yields the links that only show the ad."""
        for name in self.links:
            if known_names.is_preview(name) or _mostly(_PREVIEW_LINK, self.levels[name]):
                yield name

    def in_words(self, name: str, others: Iterable[str]) -> str | None:
        """Returns the first of the others that has a name for each value of an opaque column."""
        if name not in self.opaque:
            return None
        for other in others:
            is_readable = other in self.codes and other not in self.opaque
            if is_readable and _are_names_of(self.codes[other], self.codes[name]):
                return other
        return None


def repeats(columns: Mapping[str, Usable]) -> dict[str, str]:
    """Maps each column that repeats a more readable one to the name of that one."""
    categories = _Categories(columns)
    original_of = {}
    if categories.ad_names:
        # The ad's name goes before its preview, however many ads share a name.
        original_of = dict.fromkeys(categories.previews(), categories.ad_names[0])

    kept_by_content: dict[bytes, str] = {}
    remaining = [name for name in columns if name not in original_of]
    for name in sorted(remaining, key=categories.hardness_to_read):
        values = categories.codes.get(name, columns[name].values)
        content = np.asarray(values).tobytes()
        in_words = categories.in_words(name, kept_by_content.values())
        original = in_words or kept_by_content.get(content)
        if original:
            original_of[name] = original
        else:
            kept_by_content[content] = name
    return original_of


def _are_names_of(names: Codes, ids: Codes) -> bool:
    """Tells whether each id has one name, and nearly each name one id. A few ads may share one."""
    id_count = ids.max() + 1
    name_count = names.max() + 1
    if not 0.8 * id_count <= name_count <= id_count:
        return False
    combinations = pd.unique(ids * name_count + names)
    return bool(len(combinations) == id_count)
