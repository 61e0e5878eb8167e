"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from adclick.errors import DataError
from adclick.ingest import limits
from adclick.ingest.blocks import Block
from adclick.ingest.cells import Cells
from adclick.ingest.formats.text import TextFile, lines_of

_BLOCK_CELLS = 200_000


class JsonLinesFile:
    locate = "line {}".format
    comma_separated = False
    description = "JSON Lines"

    def __init__(self, file: TextFile) -> None:
        self._file = file
        # Exports leave out a key that is null, so any line may be the first to have one.
        keys: dict[str, Any] = {}
        for _, row, _ in self._rows():
            keys |= row
            limits.check_columns(len(keys))
        self.header = list(keys)

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        rest = self._rows()
        while chunk := list(islice(rest, _BLOCK_CELLS // len(self.header))):
            lines, rows, shares = zip(*chunk, strict=True)
            columns = {at: Cells([row.get(self.header[at]) for row in rows]) for at in needed}
            yield Block(np.array(lines), columns, shares[-1])

    def _rows(self) -> Iterator[tuple[int, dict[str, Any], float]]:
        with self._file.open() as text:
            for number, line in enumerate(lines_of(text), 1):
                share_read = self._file.share_read()
                try:
                    if line.strip():
                        yield number, {**json.loads(line.removeprefix("\ufeff"))}, share_read
                except (ValueError, TypeError, RecursionError):
                    raise DataError(
                        f"Line {number:,} of {self._file.name} is not one whole JSON object. "
                        "JSON is read as JSON Lines: an object on each line, and no list around."
                    ) from None
