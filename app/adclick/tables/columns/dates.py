"""The time column. Only the order of its rows matters, and it is never guessed."""

from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError
from adclick.model.arrays import Floats
from adclick.tables.blocks import Block, Complain
from adclick.text import quoted

_NUMBER = r"\d+([.,]\d+)?(e\+\d\d?)?"
# A date such as 3/4/2024, in which either number may be the day.
_TWO_SMALL_NUMBERS = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d\d)\b"
# Anything looser would let the parser fill in today's date for "10:30" or "Monday".
_WHOLE_DATE = (
    r"^\d{1,2}/\d{1,2}/\d\d|^\d{4}[./-]\d{1,2}[./-]\d"
    r"|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\D*\d.*\d"
)
_STARTS_ABOVE_12 = r"(1[3-9]|[23]\d)/"
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_DATE_UP_TO_THE_12TH = r"\d{4}-\d\d-(0\d|1[012])"
_ISO_ADVICE = "Write the column as 2024-12-31, which has one reading."


class Reading(StrEnum):
    """How a column of times was read, in the words of the note that says so."""

    NUMBERS = "as numbers"
    DATES = "as dates"
    DAY_FIRST = "as day/month/year"
    MONTH_FIRST = "as month/day/year"
    EITHER_FIRST = "as dates, in the same order whether the day or the month comes first"

    @property
    def gives_dates(self) -> bool:
        """Tells whether the values are surely Unix times. The others only sort as the times do."""
        return self not in (Reading.NUMBERS, Reading.EITHER_FIRST)


class Times(NamedTuple):
    # A number for each row that sorts as its time does, or NaN.
    values: Floats
    reading: Reading


class TimeColumn:
    """Gathers the time column's text, since only all of it shows whether the day comes first."""

    def __init__(self, column: str, place: int) -> None:
        self._column = column
        self._place = place
        self._text: list[pa.Array] = []

    def add(self, block: Block) -> None:
        self._text.append(block.columns[self._place].text)

    def read(self, complain: Complain, notes: list[str]) -> Floats:
        text = pa.chunked_array(self._text)
        column = quoted(self._column)
        times = read_times(text, self._column)
        notes.append(f"Read {column} {times.reading}.")

        def why(row: int) -> str:
            return f"{quoted(text[row].as_py())} in {column} is not a date"

        complain(np.isnan(times.values), why)
        return times.values


def read_times(text: Any, column: str) -> Times:
    """Reads a whole column of times, and refuses one whose order is in doubt."""
    cells = pd.Series(text, dtype="str").str.strip()
    # Microsoft Advertising writes the hour after a bar.
    cells = cells.str.replace(r"\|(\d\d?)$", r" \1:00", regex=True)
    is_number = cells.str.fullmatch(_NUMBER)
    if is_number.mean() > 0.5:  # They may be Excel's serial days, Unix times, or like 20241231.
        numbers = cells.where(is_number).str.replace(",", ".").astype(float)
        return Times(numbers.to_numpy(), Reading.NUMBERS)
    is_short = cells.str.match(_TWO_SMALL_NUMBERS)
    if is_short.any():
        return _read_short_dates(cells, is_short, column)
    return Times(_parse(cells), Reading.DATES)


def _read_short_dates(cells: pd.Series, is_short: pd.Series, column: str) -> Times:
    """Reads a column with dates such as 3/4/2024. A number above 12 shows which is the day."""
    example = cells[is_short].iloc[0]
    # The parser takes the month first, so the other reading needs the two numbers swapped.
    as_written = cells.str.replace(_TWO_SMALL_NUMBERS, r"\1/\2/\3", regex=True)
    swapped = cells.str.replace(_TWO_SMALL_NUMBERS, r"\2/\1/\3", regex=True)
    surely_day_first = cells[is_short & as_written.str.match(_STARTS_ABOVE_12)]
    surely_month_first = cells[is_short & swapped.str.match(_STARTS_ABOVE_12)]
    if len(surely_day_first) and len(surely_month_first):
        raise DataError(
            f"{quoted(column)} puts the day first in {quoted(surely_day_first.iloc[0])}, but the "
            f"month first in {quoted(surely_month_first.iloc[0])}. {_ISO_ADVICE}"
        )
    _refuse_half_converted(cells, example, column)
    if len(surely_day_first):
        return Times(_parse(swapped), Reading.DAY_FIRST)
    if len(surely_month_first):
        return Times(_parse(as_written), Reading.MONTH_FIRST)

    # Nothing shows which comes first, which does no harm if the rows sort alike either way.
    day_first = _parse(swapped)
    month_first = _parse(as_written)
    order_if_day_first = np.argsort(day_first, kind="stable")
    order_if_month_first = np.argsort(month_first, kind="stable")
    if not np.array_equal(order_if_day_first, order_if_month_first):
        raise DataError(
            f"In {quoted(column)}, {quoted(example)} may put the day or the month "
            f"first, and the order of the rows depends on which. {_ISO_ADVICE}"
        )
    return Times(day_first, Reading.EITHER_FIRST)


def _refuse_half_converted(cells: pd.Series, short_date: str, column: str) -> None:
    """Refuses short dates beside ISO dates, if the latter are just those that read two ways."""
    converted = cells[cells.str.match(_ISO_DATE)]
    if len(converted) and converted.str.match(_ISO_DATE_UP_TO_THE_12TH).all():
        raise DataError(
            f"{quoted(column)} mixes {quoted(converted.iloc[0])} with {quoted(short_date)}. "
            "A spreadsheet may have swapped day and month in the dates that it converted. "
            f"{_ISO_ADVICE}"
        )


def _parse(cells: pd.Series) -> Floats:
    """Returns Unix times. Styles other than ISO parse slowly, so each such text is parsed once."""
    dates = cells.where(cells.str.contains(_WHOLE_DATE))
    times = _unix_times(dates, "ISO8601")
    in_other_style = np.isnan(times) & dates.notna().to_numpy()
    codes, distinct = pd.factorize(dates[in_other_style])
    times[in_other_style] = _unix_times(pd.Series(distinct), "mixed")[codes]
    return times


def _unix_times(cells: pd.Series, style: str) -> Floats:
    moments = pd.to_datetime(cells, format=style, utc=True, errors="coerce")
    since_epoch = moments - pd.Timestamp(0, unit="s", tz="UTC")
    return np.array(since_epoch.dt.total_seconds(), dtype=float)
