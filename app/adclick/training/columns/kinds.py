"""What a column holds: numbers, a category, or something that no model can use.

`judge` goes by the column's name and a sample of its cells. `kind_of_numbers` then looks at numbers
beside the outcome, and `repeats` compares the columns with each other.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError
from adclick.model.arrays import Floats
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
_NEARLY_ALL_ROWS = 0.9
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
    if (quantities := _plain_quantities(column, blocks)) is not None:
        return _why_no_quantity(column, quantities.dropna().to_numpy()) or Usable(
            "numeric", quantities, quantities
        )
    reader = LevelReader(column)
    for cells in blocks:
        reader.add(cells)
    levels = pd.Series(reader.levels())
    distinct, filled = levels.cat.categories.astype(str), levels.count()
    if levels.nunique(dropna=False) < 2:
        return "constant"
    if holds_emails(levels.value_counts()):
        return "e-mail addresses"
    if known_names.is_id(column) and len(distinct) > 10:
        return "ids"
    # A first look spares a column of text the slow search for numbers in every style.
    numbers = _numbers(column, [Cells(distinct[:100].tolist())])
    numbers = _numbers(column, blocks) if np.isfinite(numbers).mean() > 0.5 else np.empty(0)
    readable = np.count_nonzero(~np.isnan(numbers)) / filled
    is_counted, is_code = impressions is not None, False
    # Among many numbers, a few words are faults to mend. Among few, they are levels too.
    enough = 1 if len(distinct) <= 20 else 0.5 if is_counted else 0.9
    if readable >= enough and not distinct.isin(["true"]).any():
        why = _why_no_quantity(column, numbers[~np.isnan(numbers)])
        # In a table of counts, a row may well be all there is of an ad or an hour.
        if why and not (why == "ids" and is_counted):
            return why
        named_so = known_names.is_code(column)
        is_code = bool(named_so or distinct.str.fullmatch(r"0\d+").any() or _are_codes(numbers))
        if not is_code:
            return Usable("numeric", pd.Series(numbers), levels)
    elif known_names.is_personal(column) and not (is_counted and column_key(column) == "name"):
        return "names or addresses"
    elif _are_dates(distinct):
        return "dates"
    elif is_counted and distinct.str.fullmatch(_MEASURE).mean() > 0.5:
        return MEASURES
    wordy = np.median(distinct.str.count(" ")) >= 4
    are_rare = len(distinct) > max(10, filled / (5 if wordy else 2)) or len(distinct) == filled
    # Hundreds of bare ids tell a reader nothing, and would hide what the other columns do.
    are_bare_ids = is_code and len(distinct) > _MOST_UNIQUE_CODES
    if are_rare and impressions is not None and not are_bare_ids:
        are_rare = not _can_be_compared(column, levels, impressions)
    if are_rare:
        return "free text" if wordy else "ids"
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
        return bool((shown >= FEWEST_LEVEL_ROWS).sum() >= 2 and shown.mean() >= 2)
    return bool(shown[shown >= _TELLING_IMPRESSIONS].sum() >= shown.sum() / 2)


def _mostly(pattern: str, levels: pd.Series) -> bool:
    return bool(levels.cat.categories[:100].astype(str).str.fullmatch(pattern).mean() > 0.5)


def _plain_quantities(column: str, blocks: Sequence[Cells]) -> pd.Series | None:
    """Returns the cells if they are plain numbers with fractions, which need no levels, or None."""
    if known_names.is_id(column) or known_names.is_code(column):
        return None
    try:
        texts = (pc.if_else(pc.equal(cells.text, ""), None, cells.text) for cells in blocks)
        numbers = pa.chunked_array(text.cast(pa.float64()) for text in texts).to_pandas()
    except pa.ArrowInvalid:
        return None
    is_plain = (numbers.abs().max() <= LARGEST_NUMBER) and (numbers % 1 > 0).any()
    return numbers if is_plain and numbers.nunique() > 20 else None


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
    low, high = numbers.min(), numbers.max()
    # Dates as numbers are large and close together. With no name to go by, they must be closer.
    named = known_names.is_date(column) and 25_000 < low < high < 1.5 * low
    if named or any(start < low < high < end and high < 1.05 * low for start, end in _DATES):
        return "dates"
    if len(numbers) < 20 or (numbers % 1).any() or len(np.unique(numbers)) < len(numbers):
        return None
    counts_up = high - low < 2 * len(numbers) or (np.diff(numbers) > 0).all()
    return "ids" if counts_up or 1e6 <= low < high < 10 * low else None


def _are_codes(numbers: Floats) -> bool:
    """Tells whether the numbers are codes: very long, or far commoner than their neighbours."""
    values, rows = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if (values % 1).any():
        return False
    if np.abs(values).max() >= _LONGEST_QUANTITY:
        return bool(values.min() > values.max() / 1000)
    if len(values) < 4:
        return False
    step, rows_at = np.gcd.reduce(np.diff(values).astype(np.int64)), pd.Series(rows, values)
    beside = sum(rows_at.reindex(values + by, fill_value=0).to_numpy() for by in (-step, step))
    common = rows >= 10
    lonely = (common & (rows > 2 * beside))[1:-1]
    return bool(rows[common].sum() > rows.sum() / 2 and lonely.sum() > max(1, common.sum() / 4))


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
    is_whole = not (numbers % 1).any()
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
    if len(common) < 8 or common["size"].sum() < numbers.count() / 2:
        return False
    jumps, rates = common["mean"].diff() ** 2, common["mean"]
    by_chance = clicks.var() * (1 / common["size"]).rolling(2).sum()
    beyond_chance = (jumps > 9 * by_chance).sum()
    return bool(beyond_chance >= max(3, len(common) / 10) and jumps.mean() > rates.var())


def _has_no_tail(numbers: pd.Series) -> bool:
    """Tells whether values spread evenly, as codes and hours do. A measure crowds or thins out."""
    rows = numbers.value_counts().sort_index()
    is_spread = rows.max() <= rows.sum() / 3 and rows.median() >= 4
    return bool(is_spread and rows.iloc[-2:].min() >= max(3, rows.median() / 6))


def repeats(columns: Mapping[str, Usable]) -> dict[str, str]:
    """Maps each column that repeats a more readable one to the name of that one."""
    categories = {name: c.levels for name, c in columns.items() if c.kind == "categorical"}
    codes = {name: pd.factorize(c, use_na_sentinel=False)[0] for name, c in categories.items()}
    links = {name for name, levels in categories.items() if _mostly(_LINK, levels)}
    ids = {name for name, levels in categories.items() if _mostly(_ID, levels)}
    # An ad's name may look like an id, as "V2" does.
    ad_names = [name for name in categories if known_names.is_ad_name(name) and name not in links]
    opaque = links | ids.difference(ad_names)

    def names_it(name: str, other: str) -> bool:
        """Tells whether `other` names the ids or links in `name`. A few ads may share a name."""
        things = codes[name].max() + 1
        names = codes[other].max() + 1
        is_near = 0.8 * things <= names <= things
        return bool(is_near and len(pd.unique(codes[name] * names + codes[other])) == things)

    def is_preview(name: str) -> bool:
        return known_names.is_preview(name) or _mostly(_PREVIEW_LINK, categories[name])

    def hardness_to_read(name: str) -> tuple[bool, ...]:
        return name in links, name in opaque, "name" not in name.lower()

    # The columns that are kept, by their content.
    kept: dict[bytes, str] = {}
    # A preview only shows the ad, so the ad's name goes before it, however many ads share a name.
    found = {name: ad_names[0] for name in links if ad_names and is_preview(name)}
    for name in sorted((name for name in columns if name not in found), key=hardness_to_read):
        content = np.asarray(codes.get(name, columns[name].values)).tobytes()
        readable = (other for other in kept.values() if other in codes and other not in opaque)
        same = kept.get(content)
        if name in opaque:
            same = next((other for other in readable if names_it(name, other)), same)
        if same:
            found[name] = same
        else:
            kept[content] = name
    return found
