"""The time column. Only the order of its rows matters, and it is never guessed."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError
from adclick.model.arrays import Floats
from adclick.tables.blocks import Block, Complain
from adclick.text import quoted

_TWO_SMALL_NUMBERS = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d\d)\b"
# Anything looser would let the parser fill in today's date for "10:30" or "Monday".
_WHOLE_DATE = (
    r"^\d{1,2}/\d{1,2}/\d\d|^\d{4}[./-]\d{1,2}[./-]\d"
    r"|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\D*\d.*\d"
)
_ISO_ADVICE = "Write the column as 2024-12-31, which has one reading."


class TimeColumn:
    """Gathers the time column's text, since only all of it shows whether the day comes first."""

    def __init__(self, column: str, place: int) -> None:
        self._column, self._place = column, place
        self._text: list[pa.Array] = []

    def add(self, block: Block) -> None:
        self._text.append(block.columns[self._place].text)

    def read(self, complain: Complain, notes: list[str]) -> Floats:
        text, column = pa.chunked_array(self._text), quoted(self._column)
        times, how = read_times(text, self._column)
        notes.append(f"Read {column} {how}.")
        complain(
            np.isnan(times), lambda row: f"{quoted(text[row].as_py())} in {column} is not a date"
        )
        return times


def read_times(text: Any, column: str) -> tuple[Floats, str]:
    """Returns a number for each row that sorts as its time does, or NaN, and how they were read."""
    cells = pd.Series(text, dtype="str").str.strip()
    # Microsoft Advertising writes the hour after a bar.
    cells = cells.str.replace(r"\|(\d\d?)$", r" \1:00", regex=True)
    numbers = cells.str.fullmatch(r"\d+([.,]\d+)?(e\+\d\d?)?")
    if numbers.mean() > 0.5:  # They may be Excel's serial days, Unix times, or like 20241231.
        return cells.where(numbers).str.replace(",", ".").astype(float).to_numpy(), "as numbers"
    short = cells.str.match(_TWO_SMALL_NUMBERS)
    if not short.any():
        return _parse(cells), "as dates"

    day_first, month_first = (
        cells.str.replace(_TWO_SMALL_NUMBERS, order, regex=True)
        for order in (r"\2/\1/\3", r"\1/\2/\3")
    )
    proves_day, proves_month = (
        cells[short & reading.str.match(r"(1[3-9]|[23]\d)/")]
        for reading in (month_first, day_first)
    )
    if len(proves_day) and len(proves_month):
        raise DataError(
            f"{quoted(column)} puts the day first in {quoted(proves_day.iloc[0])}, but the month "
            f"first in {quoted(proves_month.iloc[0])}. {_ISO_ADVICE}"
        )
    converted = cells[cells.str.match(r"\d{4}-\d\d-\d\d")]
    if len(converted) and converted.str.match(r"\d{4}-\d\d-(0\d|1[012])").all():
        raise DataError(
            f"{quoted(column)} mixes {quoted(converted.iloc[0])} with "
            f"{quoted(cells[short].iloc[0])}. A spreadsheet may have swapped day and month in "
            f"the dates that it converted. {_ISO_ADVICE}"
        )
    if len(proves_day):
        return _parse(day_first), "as day/month/year"
    if len(proves_month):
        return _parse(month_first), "as month/day/year"
    one, other = _parse(day_first), _parse(month_first)
    if not np.array_equal(np.argsort(one, kind="stable"), np.argsort(other, kind="stable")):
        raise DataError(
            f"In {quoted(column)}, {quoted(cells[short].iloc[0])} may put the day or the month "
            f"first, and the order of the rows depends on which. {_ISO_ADVICE}"
        )
    return one, "as dates, in the same order whether the day or the month comes first"


def _parse(cells: pd.Series) -> Floats:
    whole = cells.where(cells.str.contains(_WHOLE_DATE))
    times = _seconds(whole, "ISO8601")
    slow = np.isnan(times) & whole.notna().to_numpy()
    codes, distinct = pd.factorize(whole[slow])
    times[slow] = _seconds(pd.Series(distinct), "mixed")[codes]
    return times


def _seconds(cells: pd.Series, style: str) -> Floats:
    moments = pd.to_datetime(cells, format=style, utc=True, errors="coerce")
    return np.array((moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds(), dtype=float)
