"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from adclick.errors import DataError
from adclick.ingest import limits
from adclick.ingest.blocks import Block
from adclick.ingest.cells import Cells

_BLOCK_CELLS = 500_000


class ParquetFile:
    line_word = "row"
    comma_separated = False
    description = "Parquet"

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            self.header: list[str] = file.schema_arrow.names
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
        limits.check_size(f"Unpacked, {path.name}", unpacked, limits.FILE_BYTES)

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        names = {place: self.header[place] for place in needed}
        if len(set(names.values())) < len(names):
            raise DataError(f"{self._path.name} has two columns of one name. Rename one.")
        with self._open() as file:
            line = 1
            for batch in file.iter_batches(
                _BLOCK_CELLS // len(names), columns=list(names.values()), use_threads=False
            ):
                end = line + len(batch)
                columns = {place: Cells(batch[name]) for place, name in names.items()}
                yield Block(np.arange(line, end), columns, (end - 1) / file.metadata.num_rows)
                line = end

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            # A small buffer keeps a huge row group from being read whole.
            with pyarrow.parquet.ParquetFile(
                self._path, buffer_size=2**16, pre_buffer=False
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self._path.name} is a damaged Parquet file: {error}") from error
