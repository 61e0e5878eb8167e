"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from adclick.errors import DataError
from adclick.tables import limits
from adclick.tables.blocks import Block, Cells, Source
from adclick.tables.formats.archives import StoredFile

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
