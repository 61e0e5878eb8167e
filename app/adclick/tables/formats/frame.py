"""A pandas DataFrame, read as the same table in a file would be."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.tables.blocks import Block, Cells, Source, without_filler
from adclick.tables.header import Wanted
from adclick.tables.labels import with_labelled_totals
from adclick.text import shortened

_BLOCK_ROWS = 100_000


@dataclass(frozen=True)
class TableFrame:
    """A DataFrame, with the options for reading it."""

    frame: pd.DataFrame
    decimal: str | None = None
    renamed: Sequence[str] = ()
    # Whether to keep the empty rows and repeated headers, which a file's reader passes over.
    every_row: bool = False
    name = "DataFrame"

    def checksum(self) -> None:
        return None

    def open(self, wanted: Sequence[Wanted]) -> Source:
        return _OpenFrame(self.frame, self.every_row)


def column_name(label: object) -> str:
    """Returns a column's label as text. A label may be anything, such as a number or a tuple."""
    return " ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label)


class _OpenFrame(Source):
    """A DataFrame as a source, whose lines are the rows' positions from 0."""

    description = "a DataFrame"

    def __init__(self, frame: pd.DataFrame, every_row: bool) -> None:
        self._index = frame.index
        self._every_row = every_row
        self.header = [column_name(label) for label in frame.columns]
        self._columns = [column for _, column in frame.items()]
        # A named index is a column too: it often holds the visitor's id, or the time.
        for level, label in enumerate(frame.index.names):
            if label is not None and column_name(label) not in self.header:
                self.header.append(column_name(label))
                self._columns.append(pd.Series(frame.index.get_level_values(level)))

    def locate(self, line: int) -> str:
        # A slice's `tolist` gives Python's own types, whose repr is the plainest.
        (label,) = self._index[line : line + 1].tolist()
        place = f"index {shortened(repr(label))}"
        return place if self._index.is_unique else f"{place} (position {line})"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        blocks = self._blocks()
        if not self._every_row:
            blocks = without_filler(blocks, self.header)
        return with_labelled_totals(blocks)

    def _blocks(self) -> Iterator[Block]:
        rows = len(self._index)
        for start in range(0, rows, _BLOCK_ROWS):
            end = min(start + _BLOCK_ROWS, rows)
            cells = (_cells(column.iloc[start:end]) for column in self._columns)
            yield Block(np.arange(start, end), dict(enumerate(cells)), end / rows)


def _cells(column: pd.Series) -> Cells:
    """Returns the column as an Arrow array where it has one type, and otherwise as a list."""
    # These kinds are booleans, integers, floats, durations and times.
    has_one_type = column.dtype.kind in "biufmM" or isinstance(column.dtype, pd.StringDtype)
    if not has_one_type or isinstance(column.dtype, pd.SparseDtype):
        column = column.astype(object).where(column.notna(), None)
    # Arrow would refuse mixed values, or make them one type.
    may_be_mixed = column.dtype == object and pd.api.types.infer_dtype(column) != "string"
    if not may_be_mixed:
        with suppress(UnicodeEncodeError):
            values = pa.array(column)
            if isinstance(values, pa.ChunkedArray):
                values = values.combine_chunks()
            return Cells(values)
    return Cells([_plain(value) for value in column])


def _plain(value: Any) -> Any:
    """Returns a value of pandas or NumPy as one of Python's own."""
    if isinstance(value, str):  # It may hold half of an emoji, which Arrow refuses.
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, pd.Timedelta | np.timedelta64):
        return pd.Timedelta(value).to_pytimedelta()
    if isinstance(value, np.floating):
        return float(str(value))  # A direct cast makes 0.1 into 0.10000000149.
    return value.tolist() if isinstance(value, np.ndarray) else value
