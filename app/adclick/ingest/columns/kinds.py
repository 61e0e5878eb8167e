"""What a column holds, judged from its name and a sample of its cells."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adclick.errors import DataError
from adclick.ingest.cells import Cells
from adclick.ingest.columns.categories import LevelReader, holds_emails
from adclick.ingest.columns.dates import read_times
from adclick.ingest.columns.ids import is_id_name
from adclick.ingest.columns.numbers import NumberColumn
from adclick.model.arrays import Floats
from adclick.model.inputs import FeatureSpec, Kind
from adclick.model.names import column_key, snake_case

_CODE_NAME = re.compile(r"(.*_)?(id|code|zip|postcode|type|category|sku|key|no)")
_DATE_NAME = re.compile(r"date|time|hour|day|week|month|(^|_)(at|on|ts)$")
_PERSONAL_NAME = re.compile(
    r"(first|last|middle|full|sur|fore|given|family|nick|customer|contact|client|person)?names?"
    r"|(tele)?phone(no|number)?|(street|home|postal|ip)?address|ip"
)
# From 2010 to 2040: Excel's serial days, 20241231, and Unix times.
_DATES = (40_179, 51_136), (20100101, 20400101), (1.26e9, 2.21e9)
# Whole numbers that are all about this long are ids of ads or campaigns.
_LONGEST_QUANTITY = 1e10
# Shares and amounts, also where they cannot be read as numbers, such as "< 10%".
_MEASURE = r"\W{0,3}\d[\d.,\s]*(%|[.,]\d+\D{0,5})"
_RANGE_SIGN = r" (?:-|to) |\s*[\u2013\u2014~]\s*"
# Months, weeks and days that `read_times` cannot put in order: 2026-W07, 2026年3月, 1 mars 2026.
_OTHER_DATE = (
    r"20\d\d(-W?\d\d|[年년][\d\s月日월일]+)|\d\d?\.? (de )?[^\W\d]+\.? (de )?20\d\d( \w\.)?"
)
# With so many impressions, a single row tells its level's rate.
_TELLING_IMPRESSIONS = 1000
_MOST_UNIQUE_CODES = 100
MEASURES = "numbers, which may follow from the clicks"


@dataclass(frozen=True)
class Usable:
    kind: Kind
    values: pd.Series
    # The same cells as a category, which whole numbers may turn out to be.
    levels: pd.Series


def judge(column: str, blocks: Sequence[Cells], impressions: Floats | None) -> Usable | str:
    """The column as a feature; or else what it holds, which no model can use."""
    if any(cells.first_without_reading() for cells in blocks):
        return "lists or records"
    reader = LevelReader(column)
    for cells in blocks:
        reader.add(cells)
    levels = pd.Series(reader.levels())
    distinct, filled = levels.cat.categories.astype(str), levels.count()
    if levels.nunique(dropna=False) < 2:
        return "constant"
    if holds_emails(levels.value_counts()):
        return "e-mail addresses"
    if is_id_name(column) and len(distinct) > 10:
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
        named_so = _CODE_NAME.fullmatch(snake_case(column))
        is_code = bool(named_so or distinct.str.fullmatch(r"0\d+").any() or _are_codes(numbers))
        if not is_code:
            return Usable("numeric", pd.Series(numbers), levels)
    elif _PERSONAL_NAME.fullmatch(key := column_key(column)) and not (is_counted and key == "name"):
        return "names or addresses"
    elif _are_dates(distinct):
        return "dates"
    elif is_counted and distinct.str.fullmatch(_MEASURE).mean() > 0.5:
        return MEASURES
    wordy = np.median(distinct.str.count(" ")) >= 4
    are_rare = len(distinct) > max(10, filled / (5 if wordy else 2)) or len(distinct) == filled
    # Hundreds of bare ids tell a reader nothing, and would hide what the other columns do.
    if (
        are_rare
        and impressions is not None
        and not (is_code and len(distinct) > _MOST_UNIQUE_CODES)
    ):
        shown = pd.Series(impressions).groupby(levels, observed=True).sum()
        are_rare = shown[shown >= _TELLING_IMPRESSIONS].sum() < shown.sum() / 2
    if are_rare:
        return "free text" if wordy else "ids"
    return Usable("categorical", levels, levels)


def _numbers(column: str, blocks: Sequence[Cells]) -> Floats:
    """With the decimal sign that reads more of them."""
    readings = []
    for decimal in ".,":
        reader = NumberColumn(FeatureSpec(name=column, column=column, kind="numeric"), decimal)
        for cells in blocks:
            reader.add(cells, lambda at_fault, why: None)
        readings.append(reader.take())
        if np.isfinite(readings[0]).all():
            break
    return min(readings, key=lambda numbers: np.isnan(numbers).sum())


def _why_no_quantity(column: str, numbers: Floats) -> str | None:
    low, high = numbers.min(), numbers.max()
    # Such dates are large and close together. With no name to go by, they must be closer still.
    named = _DATE_NAME.search(snake_case(column)) and 25_000 < low < high < 1.5 * low
    if named or any(start < low < high < end and high < 1.05 * low for start, end in _DATES):
        return "dates"
    if len(numbers) < 20 or (numbers % 1).any() or len(np.unique(numbers)) < len(numbers):
        return None
    counts_up = high - low < 2 * len(numbers) or (np.diff(numbers) > 0).all()
    return "ids" if counts_up or 1e6 <= low < high < 10 * low else None


def _are_codes(numbers: Floats) -> bool:
    """A quantity's neighbouring values are about equally common. Those of codes are not."""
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
    """A range of dates counts too."""
    ends = pd.Series(texts[:200]).str.split(_RANGE_SIGN, regex=True).explode(ignore_index=True)
    with suppress(DataError):  # raised for dates alone, where their order is in doubt
        times, how = read_times(ends, "")
        is_date = np.isfinite(times) | ends.str.fullmatch(_OTHER_DATE)
        return how != "as numbers" and bool(is_date.mean() > 0.5)
    return True
