"""What every file format is read into: a header, then blocks of rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from adclick.ingest.cells import Cells
from adclick.scoring import Bools

Lines = NDArray[np.int64]

_TOTAL = re.compile(
    r"(grand )?(totals?|totale|totaal|sum|summe|gesamt(ergebnis|summe)?|average)\s*(:.*|\(.*\))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Block:
    lines: Lines
    columns: dict[int, Cells]
    share_read: float
    # By line: why the row's cells cannot be trusted to stand under their headers.
    misshapen: dict[int, str] = field(default_factory=dict)
    # The lines of the total rows that close the table.
    totals: tuple[int, ...] = ()

    def where(self, keep: Bools) -> "Block":
        columns = {index: cells.where(keep) for index, cells in self.columns.items()}
        return replace(self, lines=self.lines[keep], columns=columns)


class Source(Protocol):
    """An opened file. It can be read more than once."""

    header: list[str]
    description: str
    # What a message calls a position in this format.
    line_word: str
    comma_separated: bool

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """The rows below the header. A block holds at least the `needed` columns."""


def tidied(blocks: Iterable[Block]) -> Iterator[Block]:
    """Drop a spreadsheet's empty rows, and mark its closing totals."""
    last = None
    for block in map(_without_empty_rows, blocks):
        if len(block.lines):
            if last:
                yield last
            last = block
    if last:
        yield replace(last, totals=tuple(_closing_totals(last)))


def _without_empty_rows(block: Block) -> Block:
    empty = ~np.isin(block.lines, list(block.misshapen))
    for cells in block.columns.values():
        empty &= np.asarray(pc.equal(pc.utf8_trim_whitespace(cells.text), ""))
        if not empty.any():
            return block
    return block.where(~empty)


def _closing_totals(block: Block) -> Iterator[int]:
    for row in reversed(range(len(block.lines))):
        texts = (cells.text for cells in block.columns.values())
        column = next((text for text in texts if text[row].as_py().strip()), None)
        if column is None or not _TOTAL.fullmatch(column[row].as_py().strip()):
            return
        if pc.index(column, column[row]).as_py() < row:
            return  # it is one of the column's values, like the brand Total
        yield int(block.lines[row])
