"""The population stability index (PSI): how far recent values have moved from training's."""

import math
from collections import Counter
from typing import Literal, Self

import numpy as np
from pydantic import Field

from adclick.model.arrays import Column
from adclick.model.inputs import rounded
from adclick.model.names import EMPTY_LEVEL, Value, level_of, places_by_spelling
from adclick.model.record import Record

Status = Literal["stable", "shifted", "drifted", "insufficient_data"]

FEWEST_ROWS = 100
SHIFTED, DRIFTED = 0.1, 0.25
# A PSI that chance alone reaches more often than this is not reported as a shift.
_FALSE_ALARMS = 0.001


def chi_square_tail(value: float, degrees: int) -> float:
    """Returns the chance of a larger value, by an exact sum that spares the service SciPy."""
    half = value / 2
    powers = np.arange(degrees % 2 / 2, degrees / 2)
    tail = sum(math.exp(p * math.log(half) - half - math.lgamma(p + 1)) for p in powers)
    return tail + (math.erfc(math.sqrt(half)) if degrees % 2 else 0)


class Drift(Record):
    psi: float | None
    status: Status


class Histogram(Record):
    """Training's rows in bins: between `edges` and then empty, or by `levels` and then the rest."""

    edges: list[float] | None = None
    levels: list[str] = Field(default_factory=list)
    counts: list[int] = Field(default_factory=list)

    @classmethod
    def of_numbers(cls, column: Column) -> Self:
        present = column[~np.isnan(column)]  # A sample of a nearly empty column may hold none.
        shares = np.arange(1, 10) / 10
        deciles = np.quantile(present, shares, method="lower") if len(present) else np.empty(0)
        # A value that spans deciles gets a bin to itself, or a fall from it would not show.
        below_ties = np.nextafter(deciles[1:][np.diff(deciles) == 0], -np.inf)
        return cls(edges=np.union1d(deciles, below_ties).tolist())._filled(column)

    @classmethod
    def of_levels(cls, column: Column, commonest_first: list[str]) -> Self:
        return cls(levels=[*commonest_first[:9], EMPTY_LEVEL])._filled(column)

    def rounded(self) -> Self:
        return self.model_copy(update={"edges": self.edges and list(map(rounded, self.edges))})

    def drift(self, column: Column) -> Drift:
        trained, recent = np.array(self.counts), np.array(self._count(column))
        if recent.sum() < FEWEST_ROWS:
            return Drift(psi=None, status="insufficient_data")
        used = (trained + recent) > 0
        # Half a row in each bin keeps the logarithm finite.
        before, now = ((c[used] + 0.5) / (c[used] + 0.5).sum() for c in (trained, recent))
        psi = float((now - before) @ np.log(now / before))
        if psi < SHIFTED:
            return Drift(psi=psi, status="stable")
        chi_square = psi / (1 / trained.sum() + 1 / recent.sum())
        if chi_square_tail(chi_square, int(used.sum()) - 1) > _FALSE_ALARMS:
            return Drift(psi=psi, status="insufficient_data")
        return Drift(psi=psi, status="shifted" if psi <= DRIFTED else "drifted")

    def _filled(self, column: Column) -> Self:
        return self.model_copy(update={"counts": self._count(column)})

    def _count(self, column: Column) -> list[int]:
        if self.edges is None:
            places, counts = places_by_spelling(self.levels), [0] * (len(self.levels) + 1)
            for spelling, rows in Counter[Value](column).items():
                counts[places.get((level_of(spelling) or EMPTY_LEVEL).casefold(), -1)] += rows
            return counts
        values = np.asarray(column, dtype=np.float64)
        bins = np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))
        return [int(count) for count in np.bincount(bins, minlength=len(self.edges) + 2)]
