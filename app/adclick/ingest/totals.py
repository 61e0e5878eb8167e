"""Marking a table's total rows, so that nothing is counted twice.

In an export that counts impressions, a total is known by its counts: `sums.py` has the method. A
list of visitors has no counts, so there only a label such as "Total" at either end can tell.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError
from adclick.ingest.blocks import Block, Faults, Lines, Source
from adclick.ingest.cells import Cells
from adclick.ingest.columns.counts import read_counts
from adclick.ingest.sums import CodedColumn, CountedTable
from adclick.model.arrays import Bools, Floats

# A longer table is searched whole only if these first rows, or a very large row, give cause.
_FIRST_ROWS = 5_000
# Google Analytics puts the word beyond the last column, where it joins the last cell.
_LABEL = re.compile(
    r"(.*[,;\t|])?(grand )?(totals?|totale|totaal|sum|summe|gesamt(ergebnis|summe)?|average)"
    r"\s*(?P<of>:.*|\(.*\))?",
    re.IGNORECASE,
)


def without_double_counts(source: Source, counts: Sequence[int], decimal: str) -> Source:
    """Returns the table with each block's `totals` marked, and a pivot's names filled down.

    `counts` has the places of the clicks and the impressions, and is empty for other tables.
    """
    return _CountedOnce(source, counts, decimal) if counts else source


@dataclass(frozen=True)
class _Layout:
    """What the search for totals found in the rows on these `lines`."""

    lines: Lines
    is_total: Bools
    is_unsure: Bools
    unreadable_counts: Faults
    # A pivot's outer columns by their places, with each name filled down into the gaps below it.
    filled: dict[int, Cells]

    def applied_to(self, block: Block) -> Block:
        rows = np.searchsorted(self.lines, block.lines)
        filled = {place: cells.take(rows) for place, cells in self.filled.items()}
        totals = tuple(block.lines[self.is_total[rows]].tolist())
        return replace(block, columns=block.columns | filled, totals=totals)


class _CountedOnce(Source):
    """A source that searches another one for totals before it hands on that one's blocks."""

    def __init__(self, source: Source, counts: Sequence[int], decimal: str) -> None:
        self.header, self.description = source.header, source.description
        self.locate, self.comma_separated = source.locate, source.comma_separated
        self._source, self._decimal = source, decimal
        self._clicks, self._impressions = counts

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        # A file allows one reading at a time, so each loop ends before the next starts.
        needed, passed = list(dict.fromkeys([*needed, self._impressions])), -1
        if not (first := self._first_blocks()):
            return
        layout = self._layout(first)
        is_long = len(layout.lines) > _FIRST_ROWS
        if is_long and not (layout.is_total | layout.is_unsure).any():
            before = 0.0
            for block in self._source.blocks(needed):
                shown = np.nan_to_num(self._counts(block, self._impressions))
                # A total that the first rows did not show adds up thousands of others.
                if 4 * shown.max() > before + shown.sum():
                    break
                before, passed = shown.sum(), int(block.lines[-1])
                yield block
            else:
                return
        if is_long:
            layout = self._layout(self._whole_blocks())
        self._refuse_doubt(layout)
        for block in self._source.blocks(needed):
            if block.lines[0] > passed:
                yield layout.applied_to(block)

    def _whole_blocks(self) -> Iterator[Block]:
        unique = [place for place, name in enumerate(self.header) if self.header.count(name) == 1]
        return self._source.blocks(unique)

    def _first_blocks(self) -> list[Block]:
        """Returns the blocks of the first rows, with one more row if the table goes on."""
        first, room = [], _FIRST_ROWS + 1
        for block in self._whole_blocks():
            first.append(block.where(np.arange(len(block.lines)) < room))
            if (room := room - len(block.lines)) <= 0:
                break
        return first

    def _layout(self, blocks: Iterable[Block]) -> _Layout:
        lines, counts, known = [], [], []
        count_places, faults = (self._impressions, self._clicks), Faults(self.locate)
        texts: dict[int, list[pa.Array]] = {}
        for block in blocks:
            lines.append(block.lines)
            known.append(np.isin(block.lines, block.totals))
            counts.append([self._counts(block, place, faults) for place in count_places])
            for place in sorted(block.columns.keys() - set(count_places)):
                texts.setdefault(place, []).append(block.columns[place].encoded)
        encoded = {at: pa.chunked_array(parts).combine_chunks() for at, parts in texts.items()}
        columns = {place: CodedColumn.of(cells) for place, cells in encoded.items()}
        all_lines, is_known = np.concatenate(lines), np.concatenate(known)
        is_unreadable = faults.among(all_lines) & ~is_known
        table = CountedTable(np.hstack(counts).T, list(columns.values()), is_unreadable)
        found = table.find_totals(is_known)
        filled = {
            place: Cells(encoded[place].take(_rows_that_name(columns[place])))
            for place in _outline(columns, found.totals, min(count_places))
        }
        return _Layout(all_lines, found.totals, found.unsure, faults, filled)

    def _counts(self, block: Block, place: int, faults: Faults | None = None) -> Floats:
        return read_counts(block, place, self.header[place].strip(), self._decimal, faults)

    def _refuse_doubt(self, layout: _Layout) -> None:
        if not (unsure := layout.lines[layout.is_unsure].tolist()):
            return
        rows = ", ".join(map(self.locate, unsure[:10]))
        rows += f" and {len(unsure) - 10:,} more" if len(unsure) > 10 else ""
        # A sum that lacks a term misses its total, so the bad cell is the likely cause.
        if layout.unreadable_counts.among(layout.lines[~layout.is_total]).any():
            raise DataError(
                f"The table has {layout.unreadable_counts.describe()}\nMend them. They cannot be "
                f"skipped, since their counts are needed to tell whether these are totals: {rows}."
            )
        raise DataError(
            f"These rows may be totals, which would count other rows twice: {rows}.\n"
            "Delete those that are. Fill the empty cells of any other, and move it among the rows "
            "like it."
        )


def _outline(columns: dict[int, CodedColumn], totals: Bools, first_count: int) -> list[int]:
    """Returns the places of a pivot's outer columns, which name only a group's first row."""
    parts = ~totals
    continues_block = parts & np.append(False, parts[:-1])
    if totals.sum() < 2:
        return []
    complete = [at for at in columns if at < first_count and not columns[at].gaps[parts].any()]
    return [
        place
        for place, column in columns.items()
        if place < max(complete, default=0)
        and column.gaps[parts].any()
        and column.gaps[continues_block].all()
    ]


def _rows_that_name(column: CodedColumn) -> Lines:
    """Returns for each row the nearest row at or above it that has no gap."""
    return np.maximum.accumulate(np.where(column.gaps, 0, np.arange(len(column.codes))))


def is_total_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(cell.strip()))


def with_labelled_totals(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yields the blocks, and marks the rows at either end that are labelled as totals."""
    # Two blocks are held back, for the last may be too short to tell what a usual row is.
    held: list[Block] = []
    for block in blocks:
        if len(block.lines):
            held += [block] if held else _marked_at_end([block], step=1)
            if len(held) > 2:
                yield held.pop(0)
    if held:
        yield from _marked_at_end(held, step=-1)


def _marked_at_end(blocks: Sequence[Block], step: int) -> list[Block]:
    """Returns the blocks with their opening totals marked, or the closing ones if `step` is -1."""
    outermost = np.array([0 if step > 0 else len(blocks[-1].lines) - 1])
    cells = (column.take(outermost).text[0].as_py() for column in blocks[-1].columns.values())
    if not any(map(is_total_label, cells)):
        return list(blocks)
    columns = [
        pa.concat_arrays([block.columns[place].text for block in blocks])[::step]
        for place in blocks[0].columns
    ]
    lines = np.concatenate([block.lines for block in blocks])[::step][: _leading_totals(columns)]
    return [
        replace(block, totals=(*block.totals, *np.intersect1d(lines, block.lines).tolist()))
        for block in blocks
    ]


def _leading_totals(columns: Sequence[pa.Array]) -> int:
    """Returns how many rows, from the first on, are labelled as totals. The columns hold text."""

    def label(row: int) -> tuple[int, re.Match[str]] | None:
        words = (_LABEL.fullmatch(column[row].as_py().strip()) for column in columns)
        return next(((place, word) for place, word in enumerate(words) if word), None)

    labels = [found for found in takewhile(bool, map(label, range(len(columns[0])))) if found]
    if len(labels) in (0, len(columns[0])):
        return 0
    lengths = [pc.min_max(pc.utf8_length(column[len(labels) :])).as_py() for column in columns]
    for row, (at, word) in enumerate(labels):
        # A brand called Total comes again, or stands in a row like any other. A total has a
        # gap where the others have none, or a sum that is longer than any of its terms.
        again = not word["of"] and pc.sum(pc.equal(columns[at], columns[at][row])).as_py() > 1
        unlike = any(
            not usual["min"] <= len(column[row].as_py()) <= usual["max"]
            for place, (column, usual) in enumerate(zip(columns, lengths, strict=True))
            if place != at
        )
        if again or not unlike:
            return row
    return len(labels)
