"""The outcome of rows that count impressions: so many clicks in so many impressions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from adclick.ingest.blocks import Block, Faults, Lines
from adclick.ingest.columns.known_names import counts_conversions
from adclick.ingest.columns.numbers import NumberColumn
from adclick.ingest.columns.outcome import Outcomes
from adclick.model.arrays import Floats
from adclick.text import counted, quoted

# Up to here, a float holds every whole number.
_LARGEST_COUNT = 2**53
# The share of rows that may have more clicks than impressions.
_FEW_ROWS = 0.1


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
        self._names, self._places, self._decimal, self._faults = names, places, decimal, faults
        self._blocks: list[list[Floats]] = []

    def add(self, block: Block) -> None:
        self._blocks.append(
            [
                read_counts(block, place, name, self._decimal, self._faults)
                for place, name in zip(self._places, self._names, strict=True)
            ]
        )

    def read(self, lines: Lines, notes: list[str]) -> Outcomes:
        """Returns the outcomes of all the rows that were added, which stand on these `lines`."""
        clicks, shown = np.hstack(self._blocks)
        self._blocks.clear()
        clicks_name, shown_name = map(quoted, self._names)
        # Google shares the credit for one conversion among several ads, so those may be fractions.
        self._check(
            lines, clicks, clicks_name, must_be_whole=not counts_conversions(self._names[0])
        )
        self._check(lines, shown, shown_name, must_be_whole=True)
        shown = self._with_room_for(clicks, shown, lines, notes)
        good = ~self._faults.among(lines)
        if unseen := int((good & (shown == 0)).sum()):
            notes.append(f"Skipped {counted(unseen, 'row')} with no impression.")
        # Meta leaves a count of 0 blank.
        blank = good & (shown > 0) & np.isnan(clicks)
        if blank.any() and (clicks > 0).any() and not (clicks[shown > 0] == 0).any():
            clicks[blank] = 0
            notes.append(f"{clicks_name} holds no 0: read {counted(blank.sum(), 'blank')} as 0.")
        was_shown, is_blank = shown > 0, np.isnan(clicks)
        return Outcomes(
            clicks > 0, was_shown & ~is_blank, was_shown & is_blank, counts=(clicks, shown)
        )

    def _check(self, lines: Lines, counts: Floats, name: str, must_be_whole: bool) -> None:
        no_count = ((counts % 1 > 0) & must_be_whole) | (counts > _LARGEST_COUNT)
        cause = "is not a count: it must be a whole number, not a rate"
        self._faults.add(lines, no_count, lambda row: f"{counts[row]:.15g} in {name} {cause}")

    def _with_room_for(
        self, clicks: Floats, shown: Floats, lines: Lines, notes: list[str]
    ) -> Floats:
        """Returns the impressions, raised to the clicks in the few rows that have slightly more.

        An ad may be clicked twice, or a day after it was shown. Any other excess is a fault.
        """
        slightly_over = (clicks > shown) & (clicks <= 2 * shown + 3)
        shown = np.nan_to_num(shown)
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
