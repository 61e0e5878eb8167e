"""Formats whose values have types, and whose columns have names: Parquet and JSON Lines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from pydantic_core import from_json

from adclick.errors import DataError
from adclick.tables import limits
from adclick.tables.blocks import Block, Cells, Source
from adclick.tables.formats.stored import StoredFile, TextFile, lines_of

# JSON Lines: one object on each line.

_BLOCK_LENGTH = 2**21


class JsonLinesFile(Source):
    locate = "line {}".format
    description = "JSON Lines"

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self.header: list[str] = []
        # Exports leave out a key that is null, so any line may be the first to have one.
        keys: dict[str, Any] = {}
        for _, rows in self._chunks():
            keys |= dict.fromkeys(chain.from_iterable(rows))
            limits.check_columns(len(keys))
        self.header = list(keys)

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        for lines, rows in self._chunks():
            names = {place: self.header[place] for place in needed}
            columns = {at: Cells([row.get(name) for row in rows]) for at, name in names.items()}
            yield Block(np.array(lines), columns, self._file.share_read())

    def _chunks(self) -> Iterator[tuple[list[int], list[dict[str, Any]]]]:
        """Yields the file in chunks, each as its line numbers and its parsed rows."""
        with self._file.open() as text:
            numbers, rows, length = [], [], 0
            for number, line in enumerate(lines_of(text), 1):
                if not line.isspace():
                    numbers.append(number)
                    rows.append(self._parsed(line, number))
                    # A block has a cell for every key, also where its rows have few.
                    length += max(len(line), len(self.header))
                if length > _BLOCK_LENGTH:
                    self._file.share_read()  # This refuses a file that unpacks past the limit.
                    yield numbers, rows
                    numbers, rows, length = [], [], 0
            if rows:
                yield numbers, rows

    def _parsed(self, line: str, number: int) -> dict[str, Any]:
        try:
            row = from_json(line.removeprefix("\ufeff"))
        except ValueError:
            row = None
        if isinstance(row, dict):
            return row
        raise DataError(
            f"Line {number:,} of {self._file.name} is not one whole JSON object. "
            "JSON is read as JSON Lines: an object on each line, and no list around."
        )


_BLOCK_CELLS = 500_000


class ParquetFile(Source):
    description = "Parquet"

    def __init__(self, file: StoredFile) -> None:
        self._file = file
        with self._open() as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            limits.check_size(f"Unpacked, {file.name}", unpacked, limits.FILE_BYTES)
            self.header: list[str] = parquet.schema_arrow.names

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        names = {place: self.header[place] for place in needed}
        if len(set(names.values())) < len(names):
            raise DataError("The table has two columns of one name. Rename one.")
        line, rows = 1, _BLOCK_CELLS // len(names)
        with self._open() as parquet:
            batches = parquet.iter_batches(rows, columns=list(names.values()), use_threads=False)
            for batch in filter(len, batches):
                end = line + len(batch)
                columns = {place: Cells(batch[name]) for place, name in names.items()}
                yield Block(np.arange(line, end), columns, (end - 1) / parquet.metadata.num_rows)
                line = end

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self._file.seekable() as stream:
            try:
                # A small buffer keeps a huge row group from being read whole.
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self._file.name} is a damaged Parquet file: {error}") from error
