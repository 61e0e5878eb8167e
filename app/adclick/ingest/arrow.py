"""Typed tables: anything that Arrow can hand over in batches, such as Parquet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from adclick.errors import DataError
from adclick.ingest import limits
from adclick.ingest.blocks import Block
from adclick.ingest.cells import Cells
from adclick.ingest.stored import StoredFile

_BLOCK_CELLS = 500_000


@dataclass
class ArrowTable:
    description: str
    header: list[str]
    rows: int
    # Gives the named columns, in batches of at most so many rows.
    batches: Callable[[list[str], int], Iterable[pa.RecordBatch]]
    line_word: str = "row"
    comma_separated: bool = False

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        names = {place: self.header[place] for place in needed}
        if len(set(names.values())) < len(names):
            raise DataError("The table has two columns of one name. Rename one.")
        line = 1
        for batch in filter(len, self.batches(list(names.values()), _BLOCK_CELLS // len(names))):
            end = line + len(batch)
            columns = {place: Cells(batch[name]) for place, name in names.items()}
            yield Block(np.arange(line, end), columns, (end - 1) / self.rows)
            line = end


def read_parquet(file: StoredFile) -> ArrowTable:
    def batches(names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        with _parquet(file) as parquet:
            yield from parquet.iter_batches(rows, columns=names, use_threads=False)

    with _parquet(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        unpacked = sum(group.total_byte_size for group in groups)
        limits.check_size(f"Unpacked, {file.name}", unpacked, limits.FILE_BYTES)
        return ArrowTable("Parquet", parquet.schema_arrow.names, parquet.metadata.num_rows, batches)


@contextmanager
def _parquet(file: StoredFile) -> Iterator[Any]:
    with file.seekable() as stream:
        try:
            # A small buffer keeps a huge row group from being read whole.
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{file.name} is a damaged Parquet file: {error}") from error
