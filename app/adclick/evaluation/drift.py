"""The population stability index (PSI): how far recent values have moved from training's.

With `before` and `now` as each bin's share of training's rows and of the recent ones:

    PSI = sum((now - before) * log(now / before))

Where nothing has changed, PSI / (1 / training rows + 1 / recent rows) is about chi-square, with a
degree of freedom less than there are bins. That tells a shift from chance.
"""

import math
from collections import Counter
from typing import Literal, Self

import numpy as np
from pydantic import Field

from adclick.model.arrays import Column, Floats
from adclick.model.inputs import rounded
from adclick.model.names import EMPTY_LEVEL, Value, level_of, places_by_spelling
from adclick.model.record import Record

Status = Literal["stable", "shifted", "drifted", "insufficient_data"]

FEWEST_ROWS = 100
# These are the customary limits of the PSI.
SHIFTED = 0.1
DRIFTED = 0.25
# So many of a category's commonest levels get a bin each.
_LEVEL_BINS = 9
# A PSI that chance alone reaches more often than this is not reported as a shift.
_FALSE_ALARMS = 0.001


def chi_square_tail(value: float, degrees: int) -> float:
    """Returns the chance of a larger value, by an exact sum that spares the service SciPy.

    With h = value / 2, it is the sum of exp(-h) * h^p / Gamma(p + 1) for p below degrees / 2.
    For even degrees, p is 0, 1, 2 and so on. For odd ones it starts at 1/2, and erfc(sqrt(h)) is
    added.
    """
    half = value / 2
    is_odd = degrees % 2 == 1
    powers = np.arange(0.5 if is_odd else 0.0, degrees / 2)
    log_terms = [power * math.log(half) - half - math.lgamma(power + 1) for power in powers]
    tail = sum(map(math.exp, log_terms))
    if is_odd:
        tail += math.erfc(math.sqrt(half))
    return tail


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
        """Returns the histogram of a number, with its deciles as edges."""
        present = column[~np.isnan(column)]
        if not len(present):  # A sample of a nearly empty column may hold none.
            return cls(edges=[])._filled(column)
        deciles = np.quantile(present, np.arange(1, 10) / 10, method="lower")
        # A value that spans deciles gets a bin to itself, or a fall from it would not show.
        ties = deciles[1:][np.diff(deciles) == 0]
        just_below_ties = np.nextafter(ties, -np.inf)
        edges = np.union1d(deciles, just_below_ties)
        return cls(edges=edges.tolist())._filled(column)

    @classmethod
    def of_levels(cls, column: Column, commonest_first: list[str]) -> Self:
        levels = [*commonest_first[:_LEVEL_BINS], EMPTY_LEVEL]
        return cls(levels=levels)._filled(column)

    def rounded(self) -> Self:
        """Returns the histogram with no visitor's exact value as an edge."""
        if self.edges is None:
            return self
        edges = [rounded(edge) for edge in self.edges]
        return self.model_copy(update={"edges": edges})

    def drift(self, column: Column) -> Drift:
        """Compares recent values with training's."""
        trained = np.array(self.counts)
        recent = np.array(self._count(column))
        if recent.sum() < FEWEST_ROWS:
            return Drift(psi=None, status="insufficient_data")
        is_used = (trained + recent) > 0
        psi = _psi(trained[is_used], recent[is_used])
        if psi < SHIFTED:
            return Drift(psi=psi, status="stable")
        chi_square = psi / (1 / trained.sum() + 1 / recent.sum())
        degrees = int(is_used.sum()) - 1
        if chi_square_tail(chi_square, degrees) > _FALSE_ALARMS:
            return Drift(psi=psi, status="insufficient_data")
        return Drift(psi=psi, status="shifted" if psi <= DRIFTED else "drifted")

    def _filled(self, column: Column) -> Self:
        return self.model_copy(update={"counts": self._count(column)})

    def _count(self, column: Column) -> list[int]:
        if self.edges is None:
            return _count_levels(column, self.levels)
        return _count_numbers(column, self.edges)


def _count_levels(column: Column, levels: list[str]) -> list[int]:
    bins_by_spelling = places_by_spelling(levels)
    bin_of_the_rest = len(levels)
    counts = [0] * (len(levels) + 1)
    for spelling, rows in Counter[Value](column).items():
        level = level_of(spelling) or EMPTY_LEVEL
        place = bins_by_spelling.get(level.casefold(), bin_of_the_rest)
        counts[place] += rows
    return counts


def _count_numbers(column: Column, edges: list[float]) -> list[int]:
    values = np.asarray(column, dtype=np.float64)
    empty_bin = len(edges) + 1
    bins = np.where(np.isnan(values), empty_bin, np.searchsorted(edges, values))
    counts = np.bincount(bins, minlength=empty_bin + 1)
    return [int(count) for count in counts]


def _psi(trained_counts: Floats, recent_counts: Floats) -> float:
    before = _smoothed_shares(trained_counts)
    now = _smoothed_shares(recent_counts)
    return float((now - before) @ np.log(now / before))


def _smoothed_shares(counts: Floats) -> Floats:
    """Returns each bin's share. Half a row more in each keeps the logarithm finite."""
    smoothed = counts + 0.5
    shares: Floats = smoothed / smoothed.sum()
    return shares
