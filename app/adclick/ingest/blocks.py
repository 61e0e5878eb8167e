"""What every file format is read into: a header, then blocks of rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from adclick.ingest.cells import Cells
from adclick.ingest.total_words import leading_totals
from adclick.model.arrays import Bools

Lines = NDArray[np.int64]


@dataclass(frozen=True)
class Block:
    lines: Lines
    columns: dict[int, Cells]
    share_read: float
    # By line: why the row's cells cannot be trusted to stand under their headers.
    misshapen: dict[int, str] = field(default_factory=dict)
    # The lines of the total rows.
    totals: tuple[int, ...] = ()

    def where(self, keep: Bools) -> "Block":
        columns = {index: cells.where(keep) for index, cells in self.columns.items()}
        return replace(self, lines=self.lines[keep], columns=columns)


class Source(Protocol):
    """An opened table. It can be read more than once."""

    header: list[str]
    description: str
    comma_separated: bool

    def locate(self, line: int, /) -> str:
        """What a message calls a row, so that the user finds it."""

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """The rows below the header. A block holds at least the `needed` columns."""


def tidied(blocks: Iterable[Block], header: Sequence[str]) -> Iterator[Block]:
    """Drop a spreadsheet's empty rows and repeated headers, and mark the totals at either end."""
    # Files that were joined end to end bring their byte order marks along.
    names = [[name, f"\ufeff{name}", f'\ufeff"{name}"'] for name in map(str.strip, header)]
    return totals_marked(_without_filler(block, names) for block in blocks)


def totals_marked(blocks: Iterable[Block]) -> Iterator[Block]:
    # Two blocks are held back, for the last may be too short to tell what a usual row is.
    held: list[Block] = []
    for block in blocks:
        if len(block.lines):
            held += [block] if held else _with_totals([block], step=1)
            if len(held) > 2:
                yield held.pop(0)
    if held:
        yield from _with_totals(held, step=-1)


def _without_filler(block: Block, names: Sequence[Sequence[str]]) -> Block:
    """Drop the rows in which each cell is empty, or each is one of its column's `names`."""
    is_empty = is_header = ~np.isin(block.lines, list(block.misshapen))
    for place, cells in reversed(block.columns.items()):  # the first is often a long id
        text = pc.utf8_trim_whitespace(cells.text)
        is_empty = is_empty & np.asarray(pc.equal(text, ""))
        is_header = is_header & np.asarray(pc.is_in(text, pa.array(names[place])))
        if not (is_empty.any() or is_header.any()):
            return block
    return block.where(~(is_empty | is_header))


def _with_totals(blocks: Sequence[Block], step: int) -> list[Block]:
    columns = [
        pa.concat_arrays([block.columns[place].text for block in blocks])[::step]
        for place in blocks[0].columns
    ]
    lines = np.concatenate([block.lines for block in blocks])[::step][: leading_totals(columns)]
    return [
        replace(block, totals=(*block.totals, *np.intersect1d(lines, block.lines).tolist()))
        for block in blocks
    ]
