"""Files that count the same impressions twice, though not as totals. They are refused.

Such a file holds several tables, one below another, or mixes rows of several levels or breakdowns.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError
from adclick.model.arrays import Bools, Codes, Floats
from adclick.tables.blocks import Block, Lines, Source, matching
from adclick.tables.coded import CLICKS, IMPRESSIONS, CodedColumn, CountedTable
from adclick.tables.sums import TOLERANCE

_LINES_SHOWN = 10
_STARTS_WITH_A_LETTER = r"^\pL"
_COMMENT = r"^# "
_COUNT = r"^\s*\d"
# Among more tables than this, two may have the same sums by chance.
_MOST_BREAKDOWNS = 30
# Sums whose impressions times clicks are no more than this are often equal by chance.
_SMALL_SUMS = 10_000
# This lies halfway between counting impressions once and counting them twice.
_CLEARLY_MORE = 1.5


# Several tables in one file


def header_lines(block: Block, header: Sequence[str], outcome_places: Sequence[int]) -> Lines:
    """Returns the lines on which further tables start."""
    other_headers = _other_headers(block, header, outcome_places)
    if len(outcome_places) == 1:
        return other_headers
    return np.union1d(other_headers, _headers_below_comments(block, outcome_places))


def _headers_below_comments(block: Block, count_places: Sequence[int]) -> Lines:
    """Returns the lines on which the header stood again, right below a comment.

    Google Analytics so writes each segment of a comparison, and "All Users" holds the others.
    A copy of the header is gone by now, so its line's number is missing.
    """
    before_missing_line = np.flatnonzero(np.diff(block.lines) > 1)
    if 0 not in block.columns or not len(before_missing_line):
        return block.lines[:0]
    is_comment = matching(block.columns[0].take(before_missing_line).text, _COMMENT)
    for place in count_places:
        cells = block.columns[place]
        is_comment &= ~matching(cells.take(before_missing_line).text, _COUNT)
        is_comment &= matching(cells.take(before_missing_line + 1).text, _COUNT)
    return block.lines[before_missing_line[is_comment]] + 1


def _other_headers(block: Block, header: Sequence[str], outcome_places: Sequence[int]) -> Lines:
    """Returns the lines that hold two or more of the header's names, or words in place of counts.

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
        counts = [CodedColumn.of(candidates.columns[place].encoded) for place in outcome_places]
        # Shape (2, rows).
        is_word = np.array([column.is_word for column in counts])
        is_number = np.array([column.is_number for column in counts])
        # A narrower table may end before one of the two columns.
        is_header |= (names_held > 0) & is_word.any(axis=0) & ~is_number.any(axis=0)
        # A table of other figures shares no name with the first, but an empty line sets it off.
        follows_empty_line = _follows_missing_line(block.lines)[is_candidate]
        is_header |= follows_empty_line & is_word.all(axis=0)
    return candidates.lines[is_header]


def _cells_among(names: pa.Array, block: Block) -> Codes:
    """Returns for each row how many of its cells are among the names."""
    found = np.zeros(len(block.lines), dtype=int)
    for cells in block.columns.values():
        text = pc.utf8_trim_whitespace(cells.text)
        found += np.asarray(pc.is_in(text, names))
    return found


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


# Several levels or breakdowns in one table


def why_counted_twice(
    table: CountedTable, totals: Bools, lines: Lines, locate: Callable[[int], str]
) -> str | None:
    """Returns the sign that the rows besides the `totals` still overlap, if there is one."""
    counts = np.nan_to_num(table.cells)
    of_parts = counts[~totals].sum(axis=0)
    times = _times_the_total(of_parts, counts[totals])
    if times:
        largest = np.where(totals, counts[:, IMPRESSIONS], 0).argmax()
        return f"The rows add up to {times} times the total on {locate(lines[largest])}."

    for rows, other_rows in _kinds_with_equal_sums(table, counts):
        # A pivot may have subtotals by age and by gender, and its parts then add up to either.
        shared = counts[rows, IMPRESSIONS].sum()
        if of_parts[IMPRESSIONS] > _CLEARLY_MORE * shared:
            one = locate(lines[rows][0])
            other = locate(lines[other_rows][0])
            return (
                f"Rows like {one} and rows like {other} fill different columns, and each add up "
                f"to the same {shared:,.0f} impressions."
            )
    return None


def refuse_overlap(sign: str | None) -> None:
    """Refuses the table if `why_counted_twice` gave a sign."""
    if sign:
        raise DataError(
            f"{sign}\nSo the file counts the same impressions more than once. Keep the rows of one "
            "level or breakdown, such as keywords, and delete the others."
        )


def _times_the_total(of_parts: Floats, of_totals: Floats) -> int | None:
    """Returns how often the parts hold the largest total, if that is a whole number above 1.

    `of_parts` has the shape (2,), and `of_totals` the shape (totals, 2).
    """
    if not of_totals[:, IMPRESSIONS].any():
        return None
    largest = of_totals[of_totals[:, IMPRESSIONS].argmax()]
    times = round(of_parts[IMPRESSIONS] / largest[IMPRESSIONS])
    is_multiple = np.allclose(of_parts, times * largest, rtol=TOLERANCE)
    # Without a grand total, the largest is one subtotal of several, which then hold all the parts.
    totals_hold_parts = of_totals[:, IMPRESSIONS].sum() >= (1 - TOLERANCE) * of_parts[IMPRESSIONS]
    return times if times > 1 and is_multiple and not totals_hold_parts else None


def _kinds_with_equal_sums(table: CountedTable, counts: Floats) -> Iterator[tuple[Bools, Bools]]:
    """Yields two kinds of row at a time that have equal sums, and each a column of their own.

    Rows are of one kind if they fill the same columns of names, as Amazon's campaigns do, or its
    keywords.
    """
    was_shown = counts[:, IMPRESSIONS] > 0
    gaps = [column.gaps for column in table.name_columns]
    varying = [column for column in gaps if 0 < column[was_shown].sum() < was_shown.sum()]
    if len(varying) < 2:
        return
    # Shape (rows, columns).
    is_filled = ~np.column_stack(varying)
    kind = pd.DataFrame(is_filled).groupby(list(range(len(varying)))).ngroup().to_numpy()
    for one, other in _sections_with_equal_sums(counts[was_shown], kind[was_shown]):
        rows = was_shown & (kind == one)
        other_rows = was_shown & (kind == other)
        filled = is_filled[rows.argmax()]
        other_filled = is_filled[other_rows.argmax()]
        if (filled & ~other_filled).any() and (other_filled & ~filled).any():
            yield rows, other_rows
