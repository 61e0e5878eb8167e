"""Formats whose values have types, and whose columns have names: Parquet and JSON Lines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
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

# A block of JSON Lines has about this many characters, and one of Parquet this many cells.
_BLOCK_LENGTH = 2**21
_BLOCK_CELLS = 500_000


@dataclass
class _Chunk:
    """Some parsed rows of JSON Lines, with the number of each one's line."""

    lines: list[int] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    # About how many characters the rows take.
    length: int = 0


class JsonLinesFile(Source):
    """A text file with one object on each line. Its header is all the objects' keys."""

    locate = "line {}".format
    description = "JSON Lines"

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self.header: list[str] = []
        # Exports leave out a key that is null, so any line may be the first to have one.
        keys: dict[str, Any] = {}
        for chunk in self._chunks():
            keys |= dict.fromkeys(chain.from_iterable(chunk.rows))
            limits.check_columns(len(keys))
        self.header = list(keys)

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        for chunk in self._chunks():
            columns = {}
            for place in needed:
                key = self.header[place]
                columns[place] = Cells([row.get(key) for row in chunk.rows])
            yield Block(np.array(chunk.lines), columns, self._file.share_read())

    def _chunks(self) -> Iterator[_Chunk]:
        with self._file.open() as text:
            chunk = _Chunk()
            for number, line in enumerate(lines_of(text), 1):
                if line.isspace():
                    continue
                chunk.lines.append(number)
                chunk.rows.append(self._parsed(line, number))
                # A block has a cell for every key, also where its rows have few.
                chunk.length += max(len(line), len(self.header))
                if chunk.length > _BLOCK_LENGTH:
                    self._file.share_read()  # This refuses a file that unpacks past the limit.
                    yield chunk
                    chunk = _Chunk()
            if chunk.rows:
                yield chunk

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


class ParquetFile(Source):
    """A Parquet file, of which only the needed columns are read."""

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
        batch_rows = _BLOCK_CELLS // len(names)
        rows_read = 0
        with self._open() as parquet:
            batches = parquet.iter_batches(
                batch_rows, columns=list(names.values()), use_threads=False
            )
            for batch in filter(len, batches):
                lines = rows_read + 1 + np.arange(len(batch))
                columns = {place: Cells(batch[name]) for place, name in names.items()}
                rows_read += len(batch)
                share_read = rows_read / parquet.metadata.num_rows
                yield Block(lines, columns, share_read)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self._file.seekable() as stream:
            try:
                # A small buffer keeps a huge row group from being read whole.
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self._file.name} is a damaged Parquet file: {error}") from error
