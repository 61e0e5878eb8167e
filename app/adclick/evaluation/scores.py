"""Predicted probabilities beside the real outcomes: the input of every metric and curve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.record import Record

_MOST_RESCALINGS = 200
# With fewer rows of feedback to expect, a shortfall may be chance.
_FEWEST_EXPECTED = 100


class ConfusionMatrix(Record):
    tn: int
    fp: int
    fn: int
    tp: int


@dataclass(frozen=True)
class Ranking:
    """The clicks and non-clicks at or above each distinct probability, the highest first."""

    thresholds: Floats
    clicks: Floats
    non_clicks: Floats


class Scores:
    """Scored rows, each worth `weights` impressions. Rows of one group are not independent."""

    def __init__(
        self,
        probabilities: Floats,
        clicked: Bools,
        weights: Floats | None = None,
        groups: Codes | None = None,
        table_rows: int | None = None,
    ) -> None:
        self.table_rows = len(clicked) if table_rows is None else table_rows
        self.probabilities, self.clicked, self.groups = probabilities, clicked, groups
        self.weights = np.ones(len(clicked)) if weights is None else weights
        self.clicks = float(self.weights @ clicked)
        self.non_clicks = float(self.weights @ ~clicked)
        self.total_weight = self.clicks + self.non_clicks

    @cached_property
    def losses(self) -> Floats:
        """Returns each row's log loss."""
        given_to_outcome = np.where(self.clicked, self.probabilities, 1 - self.probabilities)
        losses: Floats = -np.log(given_to_outcome.clip(np.finfo(np.float64).eps))
        return losses

    @property
    def log_odds(self) -> Floats:
        probabilities = self.probabilities.clip(1e-15, 1 - 1e-15)
        return np.asarray(np.log(probabilities / (1 - probabilities)))

    @cached_property
    def ranking(self) -> Ranking:
        """Returns the counts at each threshold, starting with one that selects nobody."""
        thresholds = np.r_[np.unique(self.probabilities), np.inf]
        clicks, others = (self._reaching(thresholds, r) for r in (self.clicked, ~self.clicked))
        return Ranking(thresholds[::-1], clicks[::-1], others[::-1])

    def mean(self, values: Floats | Bools) -> float | None:
        return float(self.weights @ values / self.total_weight) if len(values) else None

    def answering(self, probabilities: float | Floats) -> "Scores":
        """Returns the same rows with another model's probabilities, or with a constant."""
        answers = np.broadcast_to(probabilities, len(self.clicked))
        return Scores(answers, self.clicked, self.weights, self.groups, self.table_rows)

    def at_the_true_rate(self) -> "Scores":
        """Returns these scores with all odds scaled alike, to expect as many clicks as came.

        Two models then differ in how they rank the rows, and not in their overall rates.
        """
        probabilities = self.probabilities.clip(1e-15, 1 - 1e-15)
        for _ in range(_MOST_RESCALINGS if self.clicks and self.non_clicks else 0):
            expected = float(self.weights @ probabilities)
            factor = self.clicks * (self.total_weight - expected) / (expected * self.non_clicks)
            if abs(factor - 1) < 1e-9:
                break
            probabilities = factor * probabilities / (1 + (factor - 1) * probabilities)
        return self.answering(probabilities)

    def confusion_matrix(self, threshold: float) -> ConfusionMatrix:
        ranking = self.ranking
        place = len(ranking.thresholds) - 1 - ranking.thresholds[::-1].searchsorted(threshold)
        tp, fp = float(ranking.clicks[place]), float(ranking.non_clicks[place])
        return ConfusionMatrix(
            tn=round(self.non_clicks - fp), fp=round(fp), fn=round(self.clicks - tp), tp=round(tp)
        )

    def gains(self, shares: Floats) -> Floats:
        """Returns the cumulative gains: the share of all clicks in each top share of visitors."""
        ranking = self.ranking
        targeted = (ranking.clicks + ranking.non_clicks) / self.total_weight
        return np.interp(shares, targeted, ranking.clicks / self.clicks)

    def _reaching(self, thresholds: Floats, rows: Bools) -> Floats:
        probabilities, weights = self.probabilities[rows], self.weights[rows]
        if np.any(weights != weights[:1]):  # Equal weights need no argsort, which is slow.
            weights = weights[np.argsort(probabilities)]
        from_the_top = np.r_[weights[::-1].cumsum()[::-1], 0.0]
        reached: Floats = from_the_top[np.searchsorted(np.sort(probabilities), thresholds)]
        return reached


def chances_of_feedback(predictions: Floats, labelled: Floats) -> Floats:
    """Returns the relative chances of feedback where the prediction was 0, and where it was 1.

    Both arguments count rows in that order. A caller who acts on the answers shows the ad to all
    who are predicted 1, and to few of the others. With no sign of that, both chances are 1.
    """
    shares = labelled / np.maximum(predictions, 1)
    if shares[0] < shares[1] / 2 and predictions[0] * shares[1] >= _FEWEST_EXPECTED:
        return np.array([shares[0] / shares[1], 1])
    return np.ones(2)
