"""Predicted probabilities beside the real outcomes: the input of every metric and curve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.record import Record

# Probabilities are kept so far from 0 and 1 wherever their odds are needed.
_MARGIN = 1e-15
_MOST_RESCALINGS = 200
# With fewer rows of feedback to expect, a shortfall may be chance.
_FEWEST_EXPECTED = 100


class ConfusionMatrix(Record):
    tn: int
    fp: int
    fn: int
    tp: int

    @property
    def total(self) -> int:
        return self.tn + self.fp + self.fn + self.tp


@dataclass(frozen=True)
class Ranking:
    """The clicks and non-clicks at or above each distinct probability, the highest first.

    Each array has the shape (distinct probabilities + 1,). The first threshold is infinite.
    """

    thresholds: Floats
    clicks: Floats
    non_clicks: Floats

    @property
    def selected(self) -> Floats:
        """Returns the impressions at or above each threshold, whatever their outcome."""
        return self.clicks + self.non_clicks


class Scores:
    """Scored rows, each worth `weights` impressions. Rows of one group are not independent.

    Each array has the shape (rows,). A table's row that counts impressions is two rows here, one
    for each outcome, so `table_rows` may be fewer.
    """

    def __init__(
        self,
        probabilities: Floats,
        clicked: Bools,
        weights: Floats | None = None,
        groups: Codes | None = None,
        table_rows: int | None = None,
    ) -> None:
        self.table_rows = len(clicked) if table_rows is None else table_rows
        self.probabilities = probabilities
        self.clicked = clicked
        self.groups = groups
        self.weights = np.ones(len(clicked)) if weights is None else weights
        self.clicks = float(self.weights @ clicked)
        self.non_clicks = float(self.weights @ ~clicked)
        self.total_weight = self.clicks + self.non_clicks

    @cached_property
    def losses(self) -> Floats:
        """Returns each row's log loss."""
        given_to_outcome = np.where(self.clicked, self.probabilities, 1 - self.probabilities)
        smallest = np.finfo(np.float64).eps
        losses: Floats = -np.log(given_to_outcome.clip(smallest))
        return losses

    @property
    def log_odds(self) -> Floats:
        probabilities = self.probabilities.clip(_MARGIN, 1 - _MARGIN)
        return np.asarray(np.log(probabilities / (1 - probabilities)))

    @cached_property
    def ranking(self) -> Ranking:
        """Returns the counts at each threshold, starting with one that selects nobody."""
        thresholds = np.r_[np.unique(self.probabilities), np.inf]
        clicks = self._weight_at_or_above(thresholds, self.clicked)
        non_clicks = self._weight_at_or_above(thresholds, ~self.clicked)
        return Ranking(thresholds[::-1], clicks[::-1], non_clicks[::-1])

    def mean(self, values: Floats | Bools) -> float | None:
        """Returns the weighted mean of a value for each row, or None where there are no rows."""
        if not len(values):
            return None
        return float(self.weights @ values / self.total_weight)

    def answering(self, probabilities: float | Floats) -> "Scores":
        """Returns the same rows with another model's probabilities, or with a constant."""
        answers = np.broadcast_to(probabilities, len(self.clicked))
        return Scores(answers, self.clicked, self.weights, self.groups, self.table_rows)

    def at_the_true_rate(self) -> "Scores":
        """Returns these scores with all odds scaled alike, to expect as many clicks as came.

        Two models then differ in how they rank the rows, and not in their overall rates. This is
        iterative scaling: each round multiplies all odds by real odds / expected odds, overall.
        """
        probabilities = self.probabilities.clip(_MARGIN, 1 - _MARGIN)
        if not (self.clicks and self.non_clicks):
            return self.answering(probabilities)
        for _ in range(_MOST_RESCALINGS):
            expected_clicks = float(self.weights @ probabilities)
            expected_non_clicks = self.total_weight - expected_clicks
            factor = self.clicks * expected_non_clicks / (expected_clicks * self.non_clicks)
            if abs(factor - 1) < 1e-9:
                break
            probabilities = factor * probabilities / (1 + (factor - 1) * probabilities)
        return self.answering(probabilities)

    def confusion_matrix(self, threshold: float) -> ConfusionMatrix:
        """Returns the counts where each probability at or above `threshold` predicts a click."""
        ranking = self.ranking
        # A search needs the ascending order.
        place = ranking.thresholds[::-1].searchsorted(threshold)
        true_positives = float(ranking.clicks[::-1][place])
        false_positives = float(ranking.non_clicks[::-1][place])
        return ConfusionMatrix(
            tn=round(self.non_clicks - false_positives),
            fp=round(false_positives),
            fn=round(self.clicks - true_positives),
            tp=round(true_positives),
        )

    def selected_shares(self) -> Floats:
        """Returns the share of the impressions at or above each threshold of the ranking."""
        return self.ranking.selected / self.total_weight

    def gains(self, shares: Floats) -> Floats:
        """Returns the cumulative gains: the share of all clicks in each top share of visitors."""
        shares_of_clicks = self.ranking.clicks / self.clicks
        return np.interp(shares, self.selected_shares(), shares_of_clicks)

    def _weight_at_or_above(self, thresholds: Floats, rows: Bools) -> Floats:
        """Returns, for each threshold, the weight of those of `rows` that reach it."""
        probabilities = self.probabilities[rows]
        weights = self.weights[rows]
        if np.any(weights != weights[:1]):  # Equal weights need no argsort, which is slow.
            weights = weights[np.argsort(probabilities)]
        # In ascending order of probability, this is the weight of each row and of all after it.
        tail_sums = np.r_[weights[::-1].cumsum()[::-1], 0.0]
        first_to_reach = np.searchsorted(np.sort(probabilities), thresholds)
        reached: Floats = tail_sums[first_to_reach]
        return reached


def chances_of_feedback(predictions: Floats, labelled: Floats) -> Floats:
    """Returns the relative chances of feedback where the prediction was 0, and where it was 1.

    Both arguments count rows in that order. A caller who acts on the answers shows the ad to all
    who are predicted 1, and to few of the others. With no sign of that, both chances are 1.
    """
    share_at_0, share_at_1 = labelled / np.maximum(predictions, 1)
    expected_at_0 = predictions[0] * share_at_1
    if share_at_0 < share_at_1 / 2 and expected_at_0 >= _FEWEST_EXPECTED:
        return np.array([share_at_0 / share_at_1, 1])
    return np.ones(2)
