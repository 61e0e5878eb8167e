"""A pivot's outer columns, which name only a group's first row, as merged cells do too."""

from collections.abc import Mapping

import numpy as np

from adclick.model.arrays import Bools, Codes
from adclick.tables.coded import CodedColumn


def outer_columns(
    columns: Mapping[int, CodedColumn], parts: Bools, totals: Bools, first_count: int
) -> list[int]:
    """Returns the outer columns' places. `first_count` is that of the first column of counts.

    The `parts` are the rows that have counts and are no totals.
    """
    # The innermost column is the last before the counts that names every part.
    full = [place for place, column in columns.items() if not column.gaps[parts].any()]
    innermost = max((place for place in full if place < first_count), default=0)
    # An empty column is a margin.
    outside = {
        place: column
        for place, column in columns.items()
        if place < innermost and not column.gaps.all()
    }
    if not parts.any() or not outside:
        return []
    by_subtotals = _named_after_subtotals(outside, parts) if totals.sum() > 1 else []
    if by_subtotals:
        return by_subtotals
    places = _nested_from_the_left(outside, parts, totals)
    if not places:
        return []
    # A pivot has one row for each inner name of a group, where a list may have several.
    groups = rows_that_name(columns[places[-1]])
    inner = columns[min(place for place in full if place > places[-1])]
    return places if _names_each_once(inner, groups, parts) else []


def rows_that_name(column: CodedColumn) -> Codes:
    """Returns for each row the nearest row at or above it that has no gap."""
    rows = np.arange(len(column.codes))
    return np.maximum.accumulate(np.where(column.gaps, 0, rows))


def _named_after_subtotals(columns: Mapping[int, CodedColumn], parts: Bools) -> list[int]:
    """Returns the places of the columns that have no name within a run of parts."""
    follows_a_part = np.append(False, parts[:-1])
    continues_group = parts & follows_a_part
    places = []
    for place, column in columns.items():
        if _starts_named_and_has_gaps(column, parts) and column.gaps[continues_group].all():
            places.append(place)
    return places


def _nested_from_the_left(
    columns: Mapping[int, CodedColumn], parts: Bools, totals: Bools
) -> list[int]:
    """Returns the places of the first columns, as far as each splits the groups of the one before.

    Without subtotals, only the names show the groups. A pivot names a group once within the next
    outer one, where a column that is merely sparse repeats its values.
    """
    places = []
    # Each row's group in the columns so far, and the rows that start one.
    group = np.zeros(len(parts), np.intp)
    starts = np.zeros_like(parts)
    for place, column in columns.items():
        is_named = ~column.gaps & ~totals
        splits_outer_groups = is_named[starts & parts].all()
        is_outer = (
            splits_outer_groups
            and _names_each_once(column, group, is_named)
            and _has_groups(column, parts)
        )
        if not (is_outer and _starts_named_and_has_gaps(column, parts)):
            break
        places.append(place)
        starts = is_named
        group = np.cumsum(starts)
    return places


def _names_each_once(column: CodedColumn, group: Codes, rows: Bools) -> bool:
    """Tells whether no two of the `rows` have the same name and the same group."""
    pairs = np.column_stack([group, column.codes])[rows]
    return len(np.unique(pairs, axis=0)) == len(pairs)


def _has_groups(column: CodedColumn, parts: Bools) -> bool:
    """Tells whether at least half of the names, and two or more, stand for several parts each.

    A column with a few empty cells has no such groups, and neither has one with a few notes on top.
    """
    _, sizes = np.unique(rows_that_name(column)[parts], return_counts=True)
    long_groups = (sizes > 1).sum()
    return bool(long_groups >= max(2, len(sizes) / 2))


def _starts_named_and_has_gaps(column: CodedColumn, parts: Bools) -> bool:
    down_to_first_part = column.gaps[: parts.argmax() + 1]
    return bool(column.gaps[parts].any() and not down_to_first_part.all())
