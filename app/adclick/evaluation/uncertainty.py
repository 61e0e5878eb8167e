"""95% intervals, and the test that decides whether one model beats another.

The rows of a group count as one: their errors are added up before they are squared.
"""

import math
from typing import Any, Literal

import numpy as np

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.record import Record

Interval = tuple[float, float]
Z = 1.959963984540054
# A gain below this share of the log loss is ignored. Rounding and a solver's last step move the
# loss less, yet can move every row the same way, which no interval would take for chance.
NEGLIGIBLE_GAIN = 1e-6
_FALSE_ALARMS = 0.05
# A confidence sequence is at its narrowest, in standard errors, at eight times so many events.
_MIXTURE_EVENTS = 25


class Comparison(Record):
    """A model's gain in log loss over a rival on the same rows."""

    result: Literal["better", "not_shown", "worse", "suspect"]
    gain: float | None
    interval: Interval | None
    # How each leaking column gives the outcome away. With any, the result is "suspect".
    suspects: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)


def compare(model: Scores, rival: Scores) -> Comparison:
    gains = rival.losses - model.losses
    # Rows of one class only would favour whichever model leans that way.
    interval = mean_interval(model, gains) if model.clicks and model.non_clicks else None
    low, high = interval or (0, 0)
    negligible = NEGLIGIBLE_GAIN * (rival.mean(rival.losses) or 0)
    result: Literal["better", "not_shown", "worse"] = (
        "better" if low > negligible else "worse" if high < -negligible else "not_shown"
    )
    return Comparison(result=result, gain=model.mean(gains), interval=interval)


def mean_interval(scores: Scores, values: Floats) -> Interval | None:
    if (mean := scores.mean(values)) is None:
        return None
    errors = scores.weights * (values - mean) / scores.total_weight
    return interval_around(mean, _by_group(errors, scores.groups))


def interval_around(estimate: float, errors: Floats) -> Interval | None:
    """Returns an interval from independent units' parts in the error, by Student's t if few."""
    if (units := len(errors)) < 2:
        return None
    factor = Z
    if units < 30:
        from scipy.special import stdtrit  # It takes 20 MB, and a service seldom needs it.

        factor = stdtrit(units - 1, 0.975)
    margin = float(factor * np.linalg.norm(errors) * math.sqrt(units / (units - 1)))
    return estimate - margin, estimate + margin


def anytime_margin(standard_error: float, events: float) -> float:
    """Returns half the width of a 95% confidence sequence, which holds at all looks together.

    This is Robbins' normal mixture (1970), with an estimated variance. With r = events / 25, the
    margin is sqrt((1 + 1/r) log((1 + r) / 0.05²)) standard errors: 4.8 at 10 events, 3.0 at 200 and
    3.8 at 100,000, where a single look would take 1.96. `events` counts what the variance comes
    from, such as clicks.
    """
    ratio = events / _MIXTURE_EVENTS
    return standard_error * math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / _FALSE_ALARMS**2))


def share_interval(scores: Scores, hits: Bools, among: Bools | slice) -> Interval | None:
    """Returns Wilson's interval for the share of `hits`, at the rows' effective sample size."""
    hits, weights = hits[among], scores.weights[among]
    if not len(hits):
        return None
    groups = None if scores.groups is None else scores.groups[among]
    parts = weights / weights.sum()
    share = float(weights @ hits / weights.sum())
    rows = 1 / np.square(_by_group(parts, groups)).sum()  # This is Kish's formula.
    if groups is not None and rows > 1.5 and 0 < share < 1:
        variance = np.square(_by_group(parts * (hits - share), groups)).sum()
        rows = share * (1 - share) / max(variance, share * (1 - share) / weights.sum())
    return wilson_interval(share, rows)


def wilson_interval(share: float, rows: float) -> Interval:
    low, high = wilson_ends(share, rows, Z)
    return max(0.0, low), min(1.0, high)


def wilson_ends(share: Any, rows: Any, z: float) -> tuple[Any, Any]:
    """Returns the unclipped ends of Wilson's interval, for one share or for an array of them."""
    pull = z**2 / rows
    center = (share + pull / 2) / (1 + pull)
    margin = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
    return center - margin, center + margin


def auc_interval(auc: float | None, scores: Scores) -> Interval | None:
    """Returns Hanley and McNeil's interval, or DeLong's for groups. An AUC of 0 or 1 has none."""
    if auc is None or not 0 < auc < 1:
        return None
    if scores.groups is not None:
        return _as_shares(interval_around(auc, _by_group(_auc_errors(auc, scores), scores.groups)))
    clicks, non_clicks = int(scores.clicked.sum()), int((~scores.clicked).sum())
    variance = (
        auc * (1 - auc)
        + (clicks - 1) * (auc / (2 - auc) - auc**2)
        + (non_clicks - 1) * (2 * auc**2 / (1 + auc) - auc**2)
    ) / (clicks * non_clicks)
    margin = Z * math.sqrt(max(variance, 0))
    return _as_shares((auc - margin, auc + margin))


def _auc_errors(auc: float, scores: Scores) -> Floats:
    """Returns each row's part in the AUC's error, from DeLong's placement values.

    A row's placement value is the share of the other outcome that it is ranked rightly against.
    """
    ranking = scores.ranking
    place = np.searchsorted(-ranking.thresholds, -scores.probabilities)
    clicks_above, others_above = (
        (counts[place] + counts[place - 1]) / 2 / counts[-1]
        for counts in (ranking.clicks, ranking.non_clicks)
    )
    of_clicks = (1 - others_above - auc) / scores.clicks
    of_others = (clicks_above - auc) / scores.non_clicks
    return np.asarray(scores.weights * np.where(scores.clicked, of_clicks, of_others))


def _by_group(values: Floats, groups: Codes | None) -> Floats:
    if groups is None:
        return values
    return np.bincount(groups, values).astype(float)[np.bincount(groups) > 0]


def _as_shares(interval: Interval | None) -> Interval | None:
    return interval and (max(0.0, interval[0]), min(1.0, interval[1]))
