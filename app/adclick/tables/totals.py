"""Reading an export so that each impression counts once.

Total rows are marked, to be left out; `sums.py` and `labels.py` find them. A file whose other rows
still count some impressions twice is refused; `overlaps.py` tells.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from adclick.errors import DataError
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import Categorical
from adclick.registry.card import Coverage
from adclick.tables.blocks import Block, Cells, Faults, Lines, Source
from adclick.tables.coded import CLICKS, IMPRESSIONS, CodedColumn, CountedTable
from adclick.tables.columns.outcome import read_counts
from adclick.tables.labels import sparing_known_levels
from adclick.tables.overlaps import (
    breakdown_lines,
    header_lines,
    refuse_overlap,
    refuse_stacked,
    why_counted_twice,
)
from adclick.tables.pivots import outer_columns, rows_that_name
from adclick.tables.sums import TOLERANCE, find_totals

# A longer table is searched whole only if these first rows, or a very large row, give cause.
_FIRST_ROWS = 5_000
_LINES_SHOWN = 10


def without_double_counts(
    source: Source,
    counts: Sequence[int],
    decimal: str,
    categories: Mapping[int, Categorical] | None = None,
    refuses_doubt: bool = True,
) -> Source:
    """Returns the table with each block's `totals` marked, and a pivot's names filled down.

    `counts` has the places of the clicks and the impressions, and is empty for other tables.
    `categories` has a trained model's, by place. Scoring adds nothing up, so it refuses no doubt.
    """
    if categories:
        source = _KnownLevelsSpared(source, categories)
    return CountedOnce(source, counts, decimal, refuses_doubt) if counts else source


class _Wrapper(Source):
    """A source that hands on another one's blocks."""

    def __init__(self, source: Source) -> None:
        self.header = source.header
        self.description = source.description
        self.locate = source.locate
        self.comma_separated = source.comma_separated
        self._source = source


class _KnownLevelsSpared(_Wrapper):
    def __init__(self, source: Source, categories: Mapping[int, Categorical]) -> None:
        super().__init__(source)
        self._categories = categories

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        for block in self._source.blocks(needed):
            yield sparing_known_levels(block, self._categories)


class _HeldRows(NamedTuple):
    """The rows of a search, held in memory as counts and dictionary-encoded text."""

    lines: Lines
    # Shape (rows, 2): the impressions and the clicks.
    counts: Floats
    unreadable_counts: Faults
    # The other columns, by their places.
    texts: dict[int, pa.DictionaryArray]
    # The rows that say that they are totals.
    is_labelled: Bools
    header_lines: list[int]


@dataclass(frozen=True)
class _Layout:
    """What the search for totals found in the rows on these `lines`."""

    lines: Lines
    is_total: Bools
    is_doubtful: Bools
    unreadable_counts: Faults
    # The lines on which further tables start.
    further_tables: list[int]
    # A sentence that says why the rows that are no totals still count some impressions twice.
    overlap: str | None
    coverage: Coverage | None
    # A pivot's outer columns by their places, with each name filled down into the gaps below it.
    filled: dict[int, Cells]

    @property
    def is_plain(self) -> bool:
        has_totals = self.is_total.any() or self.is_doubtful.any()
        return not (has_totals or self.further_tables or self.overlap or self.filled)

    def applied_to(self, block: Block) -> Block:
        rows = np.searchsorted(self.lines, block.lines)
        filled = {place: cells.take(rows) for place, cells in self.filled.items()}
        totals = tuple(block.lines[self.is_total[rows]].tolist())
        return replace(block, columns=block.columns | filled, totals=totals)


class CountedOnce(_Wrapper):
    """A source that searches another one for totals before it hands on that one's blocks."""

    def __init__(
        self, source: Source, counts: Sequence[int], decimal: str, refuses_doubt: bool
    ) -> None:
        super().__init__(source)
        self._decimal = decimal
        self._refuses_doubt = refuses_doubt
        clicks, self._impressions = counts
        self._count_places = [self._impressions, clicks]
        # Reading the blocks sets this, if the rows fall short of the table's own total.
        self.coverage: Coverage | None = None
        # It also sets this, to the columns whose names it fills down.
        self.filled_columns: list[str] = []

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields the blocks with their totals marked.

        A long table whose first rows are plain is passed on as it is read. Only if a later block
        hints at a total is the whole table searched, and then read on from that block.
        """
        # A file allows one reading at a time, so each loop ends before the next starts.
        needed = list(dict.fromkeys([*needed, *self._count_places]))
        first_blocks = self._first_blocks()
        if not first_blocks:
            return
        layout = self._layout(first_blocks)
        is_long = len(layout.lines) > _FIRST_ROWS
        last_line_passed = -1
        if is_long and layout.is_plain:
            in_block_before = 0.0
            for block in self._source.blocks(needed):
                impressions = np.nan_to_num(self._counts(block, self._impressions))
                in_block = impressions.sum()
                # A total that the first rows did not show adds up thousands of others.
                has_huge_row = 4 * impressions.max() > in_block_before + in_block
                if has_huge_row or block.totals or len(self._header_lines(block)):
                    break
                in_block_before = in_block
                last_line_passed = int(block.lines[-1])
                yield block
            else:
                return  # Every block was plain.
        if is_long:
            layout = self._layout(self._whole_blocks())
        if self._refuses_doubt:
            refuse_stacked(self, layout.further_tables)
            self._refuse_doubt(layout)
            refuse_overlap(layout.overlap)
        self.coverage = layout.coverage
        self.filled_columns = [self.header[place].strip() for place in layout.filled]
        for block in self._source.blocks(needed):
            if block.lines[0] > last_line_passed:
                yield layout.applied_to(block)

    def _whole_blocks(self) -> Iterator[Block]:
        """Returns the blocks with every column whose name is its own."""
        unique = [place for place, name in enumerate(self.header) if self.header.count(name) == 1]
        return self._source.blocks(unique)

    def _first_blocks(self) -> list[Block]:
        """Returns the blocks of the first rows, with one more row if the table goes on."""
        blocks = []
        room = _FIRST_ROWS + 1
        for block in self._whole_blocks():
            blocks.append(block.where(np.arange(len(block.lines)) < room))
            room -= len(block.lines)
            if room <= 0:
                break
        return blocks

    def _held(self, blocks: Iterable[Block]) -> _HeldRows:
        faults = Faults(self.locate)
        lines_by_block = []
        counts_by_block = []
        texts_by_place: dict[int, list[pa.Array]] = defaultdict(list)
        labelled: list[int] = []
        headers: list[int] = []
        for block in blocks:
            lines_by_block.append(block.lines)
            counts = [self._counts(block, place, faults) for place in self._count_places]
            counts_by_block.append(counts)
            labelled += block.totals
            headers += self._header_lines(block).tolist()
            for place in sorted(block.columns.keys() - set(self._count_places)):
                texts_by_place[place].append(block.columns[place].encoded)

        lines = np.concatenate(lines_by_block)
        texts = {}
        for place, chunks in texts_by_place.items():
            texts[place] = pa.chunked_array(chunks).combine_chunks()
        return _HeldRows(
            lines=lines,
            counts=np.hstack(counts_by_block).T,
            unreadable_counts=faults,
            texts=texts,
            is_labelled=np.isin(lines, labelled),
            header_lines=headers,
        )

    def _layout(self, blocks: Iterable[Block]) -> _Layout:
        """Searches the blocks for totals, for a pivot's outer columns and for further tables."""
        rows = self._held(blocks)
        # Any notes below the table have no impressions.
        has_impressions = ~np.isnan(rows.counts[:, IMPRESSIONS])
        last_row = int(np.flatnonzero(has_impressions).max(initial=-1))
        columns = {place: CodedColumn.of(text, last_row) for place, text in rows.texts.items()}
        table = CountedTable(
            cells=rows.counts,
            columns=list(columns.values()),
            unreadable=rows.unreadable_counts.among(rows.lines) & ~rows.is_labelled,
        )
        found = find_totals(table, rows.is_labelled)

        filled = {}
        parts = has_impressions & ~found.totals
        for place in outer_columns(columns, parts, found.totals, min(self._count_places)):
            named_rows = rows_that_name(columns[place])
            filled[place] = Cells(rows.texts[place].take(named_rows))
        further_tables = rows.header_lines
        if not further_tables:
            further_tables = breakdown_lines(table, rows.lines, found.totals).tolist()
        return _Layout(
            lines=rows.lines,
            is_total=found.totals,
            is_doubtful=found.doubtful,
            unreadable_counts=rows.unreadable_counts,
            further_tables=further_tables,
            overlap=why_counted_twice(table, found.totals, rows.lines, self.locate),
            coverage=_coverage(np.nan_to_num(rows.counts), found.totals),
            filled=filled,
        )

    def _counts(self, block: Block, place: int, faults: Faults | None = None) -> Floats:
        return read_counts(block, place, self.header[place].strip(), self._decimal, faults)

    def _header_lines(self, block: Block) -> Lines:
        return header_lines(block, self.header, self._count_places)

    def _refuse_doubt(self, layout: _Layout) -> None:
        doubtful = layout.lines[layout.is_doubtful].tolist()
        if not doubtful:
            return
        rows = ", ".join(map(self.locate, doubtful[:_LINES_SHOWN]))
        if len(doubtful) > _LINES_SHOWN:
            rows += f" and {len(doubtful) - _LINES_SHOWN:,} more"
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


def _coverage(counts: Floats, totals: Bools) -> Coverage | None:
    """Returns how far the rows fall short of the largest total, or None if they do not."""
    if not totals.any():
        return None
    of_rows = counts[~totals].sum(axis=0)
    of_totals = counts[totals]
    largest = of_totals[of_totals[:, IMPRESSIONS].argmax()]
    # A spreadsheet's sum of the whole column counts the other totals too.
    is_sum_of_column = 2 * largest[IMPRESSIONS] == counts[:, IMPRESSIONS].sum()
    rows_reach_total = of_rows[IMPRESSIONS] >= (1 - TOLERANCE) * largest[IMPRESSIONS]
    if is_sum_of_column or rows_reach_total:
        return None
    return Coverage(
        impressions=of_rows[IMPRESSIONS],
        clicks=of_rows[CLICKS],
        total_impressions=largest[IMPRESSIONS],
        total_clicks=largest[CLICKS],
    )
