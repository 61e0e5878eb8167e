"""Reading an export so that each impression counts once.

Total rows are marked, to be left out; `sums.py` and `labels.py` find them. Several tables in one
file may count the same impressions, so such a file is refused.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.inputs import Categorical
from adclick.registry.card import Coverage
from adclick.tables.blocks import Block, Cells, Faults, Lines, Source, matching
from adclick.tables.coded import CLICKS, IMPRESSIONS, CodedColumn, CountedTable
from adclick.tables.columns.outcome import read_counts
from adclick.tables.labels import sparing_known_levels
from adclick.tables.sums import TOLERANCE, find_totals

# A longer table is searched whole only if these first rows, or a very large row, give cause.
_FIRST_ROWS = 5_000
_LINES_SHOWN = 10
_STARTS_WITH_A_LETTER = r"^\pL"
# Among more tables than this, two may have the same sums by chance.
_MOST_BREAKDOWNS = 30
# Sums whose impressions times clicks are no more than this are often equal by chance.
_SMALL_SUMS = 10_000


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
    coverage: Coverage | None
    # A pivot's outer columns by their places, with each name filled down into the gaps below it.
    filled: dict[int, Cells]

    @property
    def is_plain(self) -> bool:
        return not (self.is_total.any() or self.is_doubtful.any() or self.further_tables)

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
        self.coverage = layout.coverage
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
        for place in _outer_columns(columns, found.totals, min(self._count_places)):
            named_rows = _rows_that_name(columns[place])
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


def _outer_columns(columns: dict[int, CodedColumn], totals: Bools, first_count: int) -> list[int]:
    """Returns the places of a pivot's outer columns, which name only a group's first row."""
    if totals.sum() < 2:
        return []
    parts = ~totals
    follows_a_part = np.append(False, parts[:-1])
    continues_group = parts & follows_a_part
    first_part = parts.argmax()

    # The innermost column is the last before the counts that names every part.
    innermost = 0
    for place, column in columns.items():
        if place < first_count and not column.gaps[parts].any():
            innermost = max(innermost, place)

    places = []
    for place, column in columns.items():
        gaps = column.gaps
        names_only_first_rows = gaps[parts].any() and gaps[continues_group].all()
        names_first_group = not gaps[: first_part + 1].all()
        if place < innermost and names_only_first_rows and names_first_group:
            places.append(place)
    return places


def _rows_that_name(column: CodedColumn) -> Lines:
    """Returns for each row the nearest row at or above it that has no gap."""
    rows = np.arange(len(column.codes))
    return np.maximum.accumulate(np.where(column.gaps, 0, rows))


# Several tables in one file


def header_lines(block: Block, header: Sequence[str], outcome_places: Sequence[int]) -> Lines:
    """Returns the lines that hold two or more of the header's names, or words for every count.

    An exact copy of the header is gone by now, so such a line starts a table of another kind.
    """
    names = pa.array({name.strip() for name in header} - {""}, pa.string())
    holds_counts = len(outcome_places) > 1
    # The outcome's cells rule out nearly every row, which spares a look at the other columns.
    is_candidate = block.is_misshapen
    for place in outcome_places:
        cells = block.columns[place]
        if cells.are_numbers:
            continue
        text = pc.utf8_trim_whitespace(cells.text)
        if holds_counts:
            is_candidate |= matching(text, _STARTS_WITH_A_LETTER)
        else:
            is_candidate |= np.asarray(pc.is_in(text, names))
    if not is_candidate.any():
        return block.lines[:0]

    candidates = block.where(is_candidate)
    names_held = _cells_among(names, candidates)
    is_header = names_held >= 2
    if holds_counts:
        # A table of other figures shares no name with the first, but an empty line sets it off.
        follows_empty_line = _follows_missing_line(block.lines)[is_candidate]
        has_another_sign = follows_empty_line | (names_held > 0)
        is_header |= _has_words_at(outcome_places, candidates) & has_another_sign
    return candidates.lines[is_header]


def _cells_among(names: pa.Array, block: Block) -> Codes:
    """Returns for each row how many of its cells are among the names."""
    found = np.zeros(len(block.lines), dtype=int)
    for cells in block.columns.values():
        text = pc.utf8_trim_whitespace(cells.text)
        found += np.asarray(pc.is_in(text, names))
    return found


def _has_words_at(places: Sequence[int], block: Block) -> Bools:
    """Returns which rows have a word in each of these columns."""
    has_words = np.ones(len(block.lines), dtype=bool)
    for place in places:
        column = CodedColumn.of(block.columns[place].encoded)
        has_words &= column.is_word
    return has_words


def breakdown_lines(table: CountedTable, lines: Lines, totals: Bools) -> Lines:
    """Returns where each further table starts, if two split the same counts by other names.

    Such tables can have the very same header, like files that were joined end to end. The header
    and the empty lines are gone by now, so a table starts wherever a line's number is missing.
    """
    section = np.cumsum(_follows_missing_line(lines), dtype=np.intp)
    is_part = ~totals & (table.cells[:, IMPRESSIONS] > 0)
    for one, other in _sections_with_equal_sums(table.cells[is_part], section[is_part]):
        rows = is_part & (section == one)
        other_rows = is_part & (section == other)
        if _are_named_otherwise(table, rows, other_rows):
            _, first_rows = np.unique(section[is_part], return_index=True)
            starts = lines[is_part][first_rows]
            return starts[1:]
    return lines[:0]


def _sections_with_equal_sums(counts: Floats, section: Codes) -> Iterator[tuple[int, int]]:
    """Yields the pairs of sections whose counts have equal sums, beyond what chance would give."""
    by_section = pd.DataFrame(counts).groupby(section)
    has_several_rows = by_section.size() > 1
    sums = by_section.sum()[has_several_rows]
    if len(sums) > _MOST_BREAKDOWNS:
        return
    is_large = sums[IMPRESSIONS] * sums[CLICKS] > _SMALL_SUMS
    for one, other in combinations(sums.index[is_large], 2):
        if sums.loc[one].equals(sums.loc[other]):
            yield one, other


def _follows_missing_line(lines: Lines) -> Bools:
    return np.diff(lines, prepend=lines[0]) > 1


def _are_named_otherwise(table: CountedTable, rows: Bools, other_rows: Bools) -> bool:
    """Tells whether a column that tells the `rows` apart has mostly new names in the others."""
    for column in table.columns:
        if not column.holds_names or not column.varies_in(rows):
            continue
        has_new_name = column.is_word & column.foreign_to(rows)
        if has_new_name[other_rows].mean() > 0.5:
            return True
    return False


def refuse_stacked(source: Source, starts: Sequence[int]) -> None:
    """Refuses the table if further ones start on these lines."""
    if not starts:
        return
    places = ", ".join(map(source.locate, starts[:_LINES_SHOWN]))
    raise DataError(
        f"The file holds {len(starts) + 1:,} tables, one below another. A new one starts at: "
        f"{places}.\nThey may count the same impressions, so they cannot be added up. Save each "
        "table as a file of its own, and use one at a time."
    )
