"""The files of a folder, such as one split by day=2026-03-01, read in turn as one table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from adclick.errors import DataError
from adclick.tables.blocks import Block, Cells, Source
from adclick.text import counted

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class PartFiles(Source):
    """A folder's files as one table. As in Hive and Spark, a subfolder key=value adds a column."""

    def __init__(self, folder: Path, parts: Mapping[Path, Source]) -> None:
        first_file, first = next(iter(parts.items()))
        if other := next((file for file in parts if parts[file].header != first.header), None):
            raise DataError(
                f"{first_file.relative_to(folder)} and {other.relative_to(folder)} have different "
                "headers, so the folder is not one table. Name one file, or give every part the "
                "same header."
            )
        self._parts = [(part, _partition(file.relative_to(folder))) for file, part in parts.items()]
        keys = dict.fromkeys(key for _, partition in self._parts for key in partition)
        self._width = len(first.header)
        self.header = first.header + [key for key in keys if key not in first.header]
        self.locate = first.locate
        self.comma_separated = all(part.comma_separated for part in parts.values())
        self.description = f"{counted(len(parts), 'part')}, {first.description}"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields the blocks of all parts, with line numbers that run on from part to part."""
        in_the_files, last = [place for place in needed if place < self._width] or [0], 0
        for done, (part, partition) in enumerate(self._parts):
            before = last
            for block in part.blocks(in_the_files):
                last = before + int(block.lines[-1])
                added = {
                    place: Cells(pa.repeat(partition.get(key, ""), len(block.lines)))
                    for place, key in enumerate(self.header[self._width :], self._width)
                }
                yield replace(
                    block,
                    lines=before + block.lines,
                    columns=block.columns | added,
                    share_read=(done + block.share_read) / len(self._parts),
                    misshapen={before + line: why for line, why in block.misshapen.items()},
                    totals=tuple(before + line for line in block.totals),
                )


def _partition(file: Path) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in file.parts[:-1] if "=" in folder[1:])
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}
