"""What a column holds, judged from its name and a sample of its cells."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adclick.errors import DataError
from adclick.ingest.categories import LevelReader, holds_emails
from adclick.ingest.cells import Cells
from adclick.ingest.dates import read_times
from adclick.ingest.groups import is_id_name
from adclick.ingest.numbers import NumberColumn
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


@dataclass(frozen=True)
class Usable:
    kind: Kind
    values: pd.Series


def judge(column: str, blocks: Sequence[Cells]) -> Usable | str:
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
    # Among many numbers, a few words are faults to mend. Among few, they are levels too.
    if readable >= (0.9 if len(distinct) > 20 else 1) and not distinct.isin(["true"]).any():
        if why := _why_no_quantity(column, numbers[~np.isnan(numbers)]):
            return why
        named_so = _CODE_NAME.fullmatch(snake_case(column))
        if not (named_so or distinct.str.fullmatch(r"0\d+").any() or _are_codes(numbers)):
            return Usable("numeric", pd.Series(numbers))
    elif _PERSONAL_NAME.fullmatch(column_key(column)):
        return "names or addresses"
    elif _are_dates(distinct):
        return "dates"
    wordy = np.median(distinct.str.count(" ")) >= 4
    if len(distinct) > max(10, filled / (5 if wordy else 2)) or len(distinct) == filled:
        return "free text" if wordy else "ids"
    return Usable("categorical", levels)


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
    with suppress(DataError):  # raised for dates alone, where their order is in doubt
        times, how = read_times(texts[:200], "")
        return how != "as numbers" and bool(np.isfinite(times).mean() > 0.5)
    return True
