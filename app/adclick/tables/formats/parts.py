"""The files of a folder, such as one split by day=2026-03-01, read in turn as one table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from adclick.errors import DataError
from adclick.tables.blocks import Block, Cells, Source
from adclick.text import counted

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class _Part(NamedTuple):
    source: Source
    # The cells that the part's folders give to each of its rows, by the column's name.
    partition: dict[str, str]


class PartFiles(Source):
    """A folder's files as one table. As in Hive and Spark, a subfolder key=value adds a column."""

    def __init__(self, folder: Path, parts: Mapping[Path, Source]) -> None:
        first_file, first = next(iter(parts.items()))
        self._parts = []
        self._file_width = len(first.header)
        self.header = list(first.header)
        for file, source in parts.items():
            if source.header != first.header:
                raise DataError(
                    f"{first_file.relative_to(folder)} and {file.relative_to(folder)} have "
                    "different headers, so the folder is not one table. Name one file, or give "
                    "every part the same header."
                )
            partition = _partition(file.relative_to(folder))
            self._parts.append(_Part(source, partition))
            self.header += [key for key in partition if key not in self.header]
        self.locate = first.locate
        self.comma_separated = all(source.comma_separated for source in parts.values())
        self.description = f"{counted(len(parts), 'part')}, {first.description}"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields the blocks of all parts, with line numbers that run on from part to part."""
        # Some column must be read, to know how many rows there are.
        in_the_files = [place for place in needed if place < self._file_width] or [0]
        last_line = 0
        for parts_done, part in enumerate(self._parts):
            offset = last_line
            for block in part.source.blocks(in_the_files):
                last_line = offset + int(block.lines[-1])
                yield replace(
                    block,
                    lines=offset + block.lines,
                    columns=block.columns | self._partition_columns(part, len(block.lines)),
                    share_read=(parts_done + block.share_read) / len(self._parts),
                    misshapen={offset + line: why for line, why in block.misshapen.items()},
                    totals=tuple(offset + line for line in block.totals),
                )

    def _partition_columns(self, part: _Part, rows: int) -> dict[int, Cells]:
        columns = {}
        for place in range(self._file_width, len(self.header)):
            cell = part.partition.get(self.header[place], "")
            columns[place] = Cells(pa.repeat(cell, rows))
        return columns


def _partition(file: Path) -> dict[str, str]:
    """Returns {"day": "2026-03-01"} for day=2026-03-01/part-0.csv."""
    partition = {}
    for folder in file.parts[:-1]:
        if "=" in folder[1:]:
            key, value = folder.split("=", 1)
            partition[unquote(key)] = "" if value == _HIVE_NULL else unquote(value)
    return partition
