"""The outcome of rows that count impressions: so many clicks in so many impressions."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools, Floats
from adclick.model.names import EMPTY_LEVEL
from adclick.tables.blocks import Block, Faults, Lines
from adclick.tables.columns.known_names import counts_conversions
from adclick.tables.columns.numbers import NumberColumn
from adclick.tables.columns.outcome import Outcomes
from adclick.text import counted, listed, quoted

# Up to here, a float holds every whole number.
_LARGEST_COUNT = 2**53
# The share of rows that may have more clicks than impressions.
_FEW_ROWS = 0.1
# So many clicks may come a day after their impressions, and thus stand in a row with none.
_LATE_CLICKS = 3


def read_counts(
    block: Block, place: int, name: str, decimal: str, faults: Faults | None = None
) -> Floats:
    """Returns a block's counts in one column, with NaN for an empty or a bad cell."""
    column = NumberColumn(name, decimal, never_negative=True)
    column.add(block.columns[place], partial(faults.add, block.lines) if faults else None)
    return column.take()


class CountColumns:
    """Reads and checks two columns: the clicks, and then the impressions."""

    def __init__(
        self, names: Sequence[str], places: Sequence[int], decimal: str, faults: Faults
    ) -> None:
        self._names = names
        self._places = places
        self._decimal = decimal
        self._faults = faults
        self._blocks: list[list[Floats]] = []
        # `read` sets this: the rows of each channel that counts no impressions, by their reason.
        self.unmeasured: dict[str, Bools] = {}

    def add(self, block: Block) -> None:
        self._blocks.append(
            [
                read_counts(block, place, name, self._decimal, self._faults)
                for place, name in zip(self._places, self._names, strict=True)
            ]
        )

    def read(self, lines: Lines, notes: list[str], categories: Mapping[str, pd.Series]) -> Outcomes:
        """Returns the outcomes of all the rows that were added, which stand on these `lines`.

        `categories` has the rows' levels, by their column.
        """
        clicks, shown = np.hstack(self._blocks)
        self._blocks.clear()
        clicks_name, shown_name = map(quoted, self._names)
        # Google shares the credit for one conversion among several ads, so those may be fractions.
        self._check(
            lines, clicks, clicks_name, must_be_whole=not counts_conversions(self._names[0])
        )
        self._check(lines, shown, shown_name, must_be_whole=True)
        shown = np.nan_to_num(shown)
        self._leave_out_unmeasured(clicks, shown, self._faults.among(lines), categories)
        shown = self._with_room_for(clicks, shown, lines, notes)
        was_shown = shown > 0
        # Meta leaves a count of 0 blank.
        blank = was_shown & np.isnan(clicks) & ~self._faults.among(lines)
        if blank.any() and (clicks > 0).any() and not (clicks[was_shown] == 0).any():
            clicks[blank] = 0
            notes.append(f"{clicks_name} holds no 0: read {counted(blank.sum(), 'blank')} as 0.")
        is_blank = np.isnan(clicks)
        return Outcomes(
            clicks > 0, was_shown & ~is_blank, was_shown & is_blank, counts=(clicks, shown)
        )

    def _check(self, lines: Lines, counts: Floats, name: str, must_be_whole: bool) -> None:
        no_count = ((counts % 1 > 0) & must_be_whole) | (counts > _LARGEST_COUNT)
        cause = "is not a count: it must be a whole number, not a rate"
        self._faults.add(lines, no_count, lambda row: f"{counts[row]:.15g} in {name} {cause}")

    def _leave_out_unmeasured(
        self, clicks: Floats, shown: Floats, is_bad: Bools, categories: Mapping[str, pd.Series]
    ) -> None:
        """Finds the levels that have clicks but no impression at all, and sets their clicks to 0.

        Such a channel has no click rate, and to raise its impressions would make one up.
        """
        if not clicks[shown == 0].any():
            return
        # A bad cell may hide impressions.
        may_be_shown = pd.Series((shown > 0) | is_bad)
        for column, levels in categories.items():
            level_is_shown = may_be_shown.groupby(levels.cat.codes).transform("any")
            clicks_of_level = pd.Series(clicks).groupby(levels.cat.codes).transform("sum")
            rows = (~level_is_shown & (clicks_of_level > _LATE_CLICKS)).to_numpy()
            if not rows.any():
                continue
            names = listed(levels[rows].astype(object).fillna(EMPTY_LEVEL).unique().tolist(), 5)
            clicks_name, shown_name = map(quoted, self._names)
            reason = (
                f"whose {quoted(column)} is {names}, with {np.nansum(clicks[rows]):,.0f} in "
                f"{clicks_name} but no {shown_name}"
            )
            self.unmeasured[reason] = rows
            clicks[rows] = 0

    def _with_room_for(
        self, clicks: Floats, shown: Floats, lines: Lines, notes: list[str]
    ) -> Floats:
        """Returns the impressions, raised to the clicks in the few rows that have slightly more.

        An ad may be clicked twice, or a day after it was shown. Any other excess is a fault.
        """
        slightly_over = (clicks > shown) & (clicks <= 2 * shown + _LATE_CLICKS)
        # More clicks suggest a channel with no impressions, named in a column that is not read.
        if (clicks[shown == 0] > _LATE_CLICKS).any():
            slightly_over &= shown > 0
        many = (clicks > shown).sum() > _FEW_ROWS * (np.fmax(clicks, shown) > 0).sum()
        if slightly_over.any() and not many:
            shown = np.where(slightly_over, clicks, shown)
            notes.append(
                f"Raised the impressions to the clicks in {counted(slightly_over.sum(), 'row')} "
                f"with more clicks, from {self._faults.locate(lines[slightly_over.argmax()])} on."
            )
        clicks_name, shown_name = map(quoted, self._names)
        self._faults.add(
            lines,
            clicks > shown,
            lambda row: (
                f"{clicks[row]:,.0f} in {clicks_name} is more than the {shown[row]:,.0f} in "
                f"{shown_name}{'; the columns may be swapped' if many else ''}"
            ),
        )
        return shown
