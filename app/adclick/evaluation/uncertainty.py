"""95% intervals, and the test that decides whether one model beats another."""

import math
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from adclick.evaluation.scores import Scores
from adclick.features import Record
from adclick.scoring import Bools, Floats

Interval = tuple[float, float]
_Z = 1.959963984540054


class Comparison(Record):
    """A model's gain in log loss over a rival on the same rows."""

    result: Literal["better", "not_shown", "worse"]
    gain: float | None
    interval: Interval | None


def compare(model: Scores, rival: Scores) -> Comparison:
    gains = rival.losses - model.losses
    # Rows of one class only would favour whichever model leans that way.
    interval = mean_interval(model, gains) if model.clicks and model.non_clicks else None
    low, high = interval or (0, 0)
    result: Literal["better", "not_shown", "worse"] = (
        "better" if low > 0 else "worse" if high < 0 else "not_shown"
    )
    return Comparison(result=result, gain=model.mean(gains), interval=interval)


def mean_interval(scores: Scores, values: Floats) -> Interval | None:
    """The normal interval of a weighted mean; Student's wider one where the rows are few."""
    rows, mean = len(values), scores.mean(values)
    if mean is None or rows < 2:
        return None
    spread = np.linalg.norm(scores.weights * (values - mean)) / scores.total_weight
    errors = stdtrit(rows - 1, 0.975) if rows < 30 else _Z
    margin = float(errors * spread * math.sqrt(rows / (rows - 1)))
    return mean - margin, mean + margin


def share_interval(hits: Bools, weights: Floats) -> Interval | None:
    """Wilson's interval. Unequal weights count as fewer rows, by Kish's formula."""
    if not len(hits):
        return None
    share = float(weights @ hits / weights.sum())
    pull = _Z**2 / float(weights.sum() ** 2 / (weights @ weights))
    center = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, center - margin), min(1.0, center + margin)


def auc_interval(auc: float | None, scores: Scores) -> Interval | None:
    """Hanley and McNeil's interval, which says nothing of a perfect ranking."""
    if auc is None or not 0 < auc < 1:
        return None
    variance = (
        auc * (1 - auc)
        + (scores.clicks - 1) * (auc / (2 - auc) - auc**2)
        + (scores.non_clicks - 1) * (2 * auc**2 / (1 + auc) - auc**2)
    ) / (scores.clicks * scores.non_clicks)
    margin = _Z * math.sqrt(max(variance, 0))
    return max(0.0, auc - margin), min(1.0, auc + margin)
