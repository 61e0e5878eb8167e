"""Probabilities beside what really happened: the input of every figure and curve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adclick.features import Record
from adclick.scoring import Bools, Floats


class ConfusionMatrix(Record):
    tn: int
    fp: int
    fn: int
    tp: int


@dataclass(frozen=True)
class Ranking:
    """For each distinct probability, highest first: the clicks and non-clicks at or above it."""

    thresholds: Floats
    clicks: Floats
    non_clicks: Floats


@dataclass(frozen=True)
class Scores:
    probabilities: Floats
    clicked: Bools
    # Where a file kept only a share of its non-clicks, each stands for this many.
    non_click_weight: float = 1.0

    @cached_property
    def weights(self) -> Floats:
        return np.where(self.clicked, 1.0, self.non_click_weight)

    @cached_property
    def clicks(self) -> int:
        return int(np.count_nonzero(self.clicked))

    @property
    def non_clicks(self) -> int:
        return len(self.clicked) - self.clicks

    @property
    def total_weight(self) -> float:
        return self.clicks + self.non_clicks * self.non_click_weight

    @cached_property
    def losses(self) -> Floats:
        """Each row's log loss."""
        given_to_outcome = np.where(self.clicked, self.probabilities, 1 - self.probabilities)
        losses: Floats = -np.log(given_to_outcome.clip(np.finfo(np.float64).eps))
        return losses

    @cached_property
    def ranking(self) -> Ranking:
        """Starts at a threshold that selects nobody."""
        thresholds, rows = np.unique(self.probabilities, return_counts=True)
        of_clicks = np.sort(self.probabilities[self.clicked])
        clicks = (self.clicks - np.searchsorted(of_clicks, thresholds))[::-1]
        non_clicks = (rows[::-1].cumsum() - clicks) * self.non_click_weight
        return Ranking(np.r_[np.inf, thresholds[::-1]], np.r_[0.0, clicks], np.r_[0.0, non_clicks])

    def mean(self, values: Floats | Bools) -> float | None:
        return float(self.weights @ values / self.total_weight) if len(values) else None

    def answering(self, probability: float) -> "Scores":
        """The same rows, scored by a model that always gives one answer."""
        return Scores(np.full(len(self.clicked), probability), self.clicked, self.non_click_weight)

    def confusion_matrix(self, threshold: float) -> ConfusionMatrix:
        selected = self.probabilities >= threshold
        tp = int(np.count_nonzero(selected & self.clicked))
        fp = int(np.count_nonzero(selected)) - tp
        return ConfusionMatrix(
            tn=round((self.non_clicks - fp) * self.non_click_weight),
            fp=round(fp * self.non_click_weight),
            fn=self.clicks - tp,
            tp=tp,
        )

    def gains(self, shares: Floats) -> Floats:
        """The share of all clicks found within each top share of the visitors."""
        ranking = self.ranking
        targeted = (ranking.clicks + ranking.non_clicks) / self.total_weight
        return np.interp(shares, targeted, ranking.clicks / self.clicks)
