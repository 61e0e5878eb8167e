"""Impressions and clicks, encoded for learning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from adclick.loop.policy.encoding import CELL, Hashes, Input, Side
from adclick.model.arrays import Floats

REPORT = np.dtype(
    [
        # When the impression was reported. A late click has the time of its impression here.
        ("shown_at", np.float64),
        ("ad", np.uint64),
        # Where it stood in a row of ads, from 0.
        ("position", np.int16),
        # How many impressions the row stands for. For a late click that is none.
        ("impressions", np.float64),
        # Whether their exposure up to some time has been learned for good, and that time.
        ("is_partly_settled", np.bool_),
        ("settled_at", np.float64),
        ("clicks", np.float64),
        # How many of the clicks came after their impression had settled as not clicked.
        ("stragglers", np.float64),
        # A random number from 0 to 1, by which rows are shuffled the same way each time.
        ("lot", np.float64),
    ]
)
# The golden ratio in 64 bits, which mixes a hash well.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Rows:
    """Each array has an entry for each row. An impression and its late click are two rows."""

    reports: NDArray[np.void]
    # An input counts for nothing in a row where its value is 0.
    cells: dict[Input, NDArray[np.void]]
    # By fingerprint, a saved model's log-odds. They are NaN in rows from before the model came.
    offsets: dict[str, Floats]

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, REPORT), {}, {})

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        full = [part for part in parts if len(part)]
        if not full:
            return cls.none()
        inputs = dict.fromkeys(input_ for part in full for input_ in part.cells)
        models = dict.fromkeys(model for part in full for model in part.offsets)
        return cls(
            np.concatenate([part.reports for part in full]),
            {one: np.concatenate([part.cells_of(one) for part in full]) for one in inputs},
            {one: np.concatenate([part.offsets_of(one) for part in full]) for one in models},
        )

    def __len__(self) -> int:
        return len(self.reports)

    def __getitem__(self, chosen: Any) -> Self:
        """Returns a copy of the rows that a mask or an array of indices chooses."""
        # On records, `take` is many times as fast as an index in brackets.
        places = np.arange(len(self))[chosen]
        return type(self)(
            self.reports.take(places),
            {input_: cells.take(places) for input_, cells in self.cells.items()},
            {model: offsets.take(places) for model, offsets in self.offsets.items()},
        )

    def cells_of(self, input_: Input) -> NDArray[np.void]:
        return self.cells[input_] if input_ in self.cells else np.zeros(len(self), CELL)

    def offsets_of(self, model: str) -> Floats:
        return self.offsets[model] if model in self.offsets else np.full(len(self), np.nan)

    def side(self, inputs: Sequence[Input]) -> Side:
        cells = np.ones((len(self), 1 + len(inputs)), CELL)
        for place, input_ in enumerate(inputs, start=1):
            cells[:, place] = self.cells_of(input_)
        return Side(cells["hash"], cells["value"])

    def weights_in_a_row(self) -> int:
        candidate_inputs = sum(input_.is_candidates for input_ in self.cells)
        visitor_inputs = len(self.cells) - candidate_inputs
        return (1 + candidate_inputs) * (1 + visitor_inputs)

    def by_era(self) -> Iterator[Self]:
        """Yields the rows in order of time, split wherever a saved model came."""
        known_models = np.zeros(len(self), int)
        for offsets in self.offsets.values():
            known_models += ~np.isnan(offsets)
        for count in np.unique(known_models):
            yield self[known_models == count]

    def shuffled(self, parts: int) -> Iterator[Self]:
        """Yields the rows in random parts, each with an even share of the clicks.

        The overall weight follows the last part, so one that had more clicks by chance would raise
        every probability. The ads are left to chance: parts that were alike in those too would
        foretell one another, and win undue trust for the filters that follow the latest rows most.
        """
        reports = self.reports
        order = np.lexsort([reports["lot"], reports["clicks"] > 0])
        for part in range(parts):
            yield self[order[part::parts]]

    def merged(self) -> Self:
        """Returns rows that teach the same, where those that look alike are added up into one."""
        _, firsts, places = np.unique(self._looks(), return_index=True, return_inverse=True)
        merged = self[firsts]
        for count in ("impressions", "clicks", "stragglers"):
            merged.reports[count] = np.bincount(places, self.reports[count])
        return merged

    def _looks(self) -> Hashes:
        """Returns a hash of each row's position, offsets and cells."""
        columns = [self.reports["position"].astype(np.uint64)]
        columns += [offsets.view(np.uint64) for offsets in self.offsets.values()]
        for cells in self.cells.values():
            columns.append(cells["hash"])
            columns.append(cells["value"].view(np.uint32))
        looks = np.zeros(len(self), np.uint64)
        for column in columns:
            looks = (looks ^ column) * _MIXER
            looks ^= looks >> np.uint64(32)
        return looks
