"""What every file format is read into: blocks of numbered rows, and their faults by line."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from adclick.model.arrays import Bools
from adclick.tables.cells import Cells
from adclick.text import counted

Lines = NDArray[np.int64]
# A function that says what is wrong with a row, given the row's position.
Why = Callable[[int], str]
# A function that a column's reader calls with the rows that are at fault, and with why they are.
Complain = Callable[[Bools, Why], None]

_SHOWN = 10


@dataclass(frozen=True)
class Block:
    """Some rows of a table: the line of each, and their cells by the column's place."""

    lines: Lines
    columns: dict[int, Cells]
    share_read: float
    # The lines whose cells may not stand under their headers, each with the reason.
    misshapen: dict[int, str] = field(default_factory=dict)
    # The lines of the total rows.
    totals: tuple[int, ...] = ()

    def where(self, keep: Bools) -> "Block":
        columns = {index: cells.where(keep) for index, cells in self.columns.items()}
        return replace(self, lines=self.lines[keep], columns=columns)


class Source(ABC):
    """An opened table. It can be read more than once."""

    header: list[str]
    description: str
    comma_separated = False
    # A function that names a row in a message, so that the user can find it.
    locate: Callable[[int], str] = "row {}".format

    @abstractmethod
    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields the rows below the header. A block holds at least the `needed` columns."""


def without_filler(blocks: Iterable[Block], header: Sequence[str]) -> Iterator[Block]:
    """Yields the blocks without a spreadsheet's empty rows and repeated headers."""
    # Files that were joined end to end bring their byte order marks along.
    names = [[name, f"\ufeff{name}", f'\ufeff"{name}"'] for name in map(str.strip, header)]
    return (_without_filler(block, names) for block in blocks)


def _without_filler(block: Block, names: Sequence[Sequence[str]]) -> Block:
    """Drops the rows in which each cell is empty, or each is one of its column's `names`."""
    is_empty = is_header = ~np.isin(block.lines, list(block.misshapen))
    # The first column is often a long id, so the search starts at the last.
    for place, cells in reversed(block.columns.items()):
        text = pc.utf8_trim_whitespace(cells.text)
        is_empty = is_empty & np.asarray(pc.equal(text, ""))
        is_header = is_header & np.asarray(pc.is_in(text, pa.array(names[place])))
        if not (is_empty.any() or is_header.any()):
            return block
    return block.where(~(is_empty | is_header))


class Faults:
    """The bad rows of a table. It keeps every line, but words only the first few reasons."""

    def __init__(self, locate: Callable[[int], str]) -> None:
        self.locate = locate
        self._lines: list[Lines] = [np.empty(0, dtype=np.int64)]
        self._reasons: dict[int, str] = {}

    def add(self, lines: Lines, at_fault: Bools, why: Why) -> None:
        rows = np.flatnonzero(at_fault)
        self._lines.append(lines[rows])
        for row in rows[:_SHOWN].tolist():
            self._reasons.setdefault(int(lines[row]), why(row))

    def among(self, lines: Lines) -> Bools:
        return np.isin(lines, np.concatenate(self._lines))

    def describe(self) -> str:
        count = len(np.unique(np.concatenate(self._lines)))
        shown = [
            f"  {self.locate(line)}: {reason}"
            for line, reason in sorted(self._reasons.items())[:_SHOWN]
        ]
        more = [f"  and {counted(count - _SHOWN, 'more row')}"] if count > _SHOWN else []
        return "\n".join([f"{counted(count, 'bad row')}:", *shown, *more])
