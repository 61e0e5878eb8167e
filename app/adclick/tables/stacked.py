"""Several tables in one file. Each may count the same impressions, so they are never added up."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError
from adclick.model.arrays import Bools
from adclick.tables.blocks import Block, Lines, Source
from adclick.tables.coded import CodedColumn
from adclick.tables.sums import CLICKS, IMPRESSIONS, CountedTable

_LINES_SHOWN = 10
# Among more tables than this, two may have the same sums by chance.
_MOST_BREAKDOWNS = 30


def header_lines(block: Block, header: Sequence[str], outcome_places: Sequence[int]) -> Lines:
    """Returns the lines that hold two or more of the header's names, or words for every count.

    An exact copy of the header is gone by now, so such a line starts a table of another kind.
    """
    names = pa.array({name.strip() for name in header} - {""}, pa.string())
    holds_counts = len(outcome_places) > 1
    # The outcome's cells rule out nearly every row, which spares a look at the other columns.
    is_candidate = np.isin(block.lines, list(block.misshapen))
    for cells in (block.columns[place] for place in outcome_places):
        if cells.are_numbers:
            continue
        text = pc.utf8_trim_whitespace(cells.text)
        is_odd = pc.match_substring_regex(text, r"^\pL") if holds_counts else pc.is_in(text, names)
        is_candidate |= np.asarray(is_odd)
    if not is_candidate.any():
        return block.lines[:0]

    candidates = block.where(is_candidate)
    names_held = np.zeros(len(candidates.lines), dtype=int)
    for cells in candidates.columns.values():
        names_held += np.asarray(pc.is_in(pc.utf8_trim_whitespace(cells.text), names))
    is_header = names_held >= 2
    if holds_counts:
        # A table of other figures shares no name with the first, but an empty line sets it off.
        follows_empty_line = np.diff(block.lines, prepend=block.lines[0]) > 1
        counts = [CodedColumn.of(candidates.columns[place].encoded) for place in outcome_places]
        are_words = np.all([column.is_word for column in counts], axis=0)
        is_header |= are_words & (follows_empty_line[is_candidate] | (names_held > 0))
    return candidates.lines[is_header]


def breakdown_lines(table: CountedTable, lines: Lines, totals: Bools) -> Lines:
    """Returns where each further table starts, if two split the same counts by other names.

    Such tables can have the very same header, like files that were joined end to end. The header
    and the empty lines are gone by now, so a table starts wherever a line's number is missing.
    """
    section = np.cumsum(np.diff(lines, prepend=lines[0]) > 1)
    is_part = ~totals & (table.cells[:, IMPRESSIONS] > 0)
    by_section = pd.DataFrame(table.cells[is_part]).groupby(section[is_part])
    sums = by_section.sum()[by_section.size() > 1]
    if len(sums) > _MOST_BREAKDOWNS:
        return lines[:0]
    # Small sums are often equal by chance.
    sums = sums[(sums[IMPRESSIONS] * sums[CLICKS]) > 10_000]
    columns = [column for column in table.columns if column.holds_names]
    for one, other in combinations(sums.index, 2):
        if not sums.loc[one].equals(sums.loc[other]):
            continue
        rows = is_part & (section == one)
        other_rows = is_part & (section == other)
        for column in columns:
            has_new_name = column.is_word & column.foreign_to(rows)
            if column.varies_in(rows) and has_new_name[other_rows].mean() > 0.5:
                _, first_rows = np.unique(section[is_part], return_index=True)
                return lines[is_part][first_rows[1:]]
    return lines[:0]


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
