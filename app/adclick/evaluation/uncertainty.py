"""95% intervals, and the test that decides whether one model beats another.

An estimate's error is written as a sum of parts, one for each row, so that its variance is the sum
of their squares. The rows of a group count as one: their parts are added up before they are
squared. That is the cluster-robust, or sandwich, estimate.
"""

import math
from typing import Any, Literal

import numpy as np

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.record import Record

Interval = tuple[float, float]
# 95% of a normal distribution lies within so many standard deviations.
Z = 1.959963984540054
# With fewer independent units, an interval takes Student's t in place of Z.
_FEWEST_NORMAL_UNITS = 30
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
    """Compares two models by a paired test on each row's difference in log loss."""
    gains = rival.losses - model.losses
    gain = model.mean(gains)
    # Rows of one class only would favour whichever model leans that way.
    has_both_outcomes = model.clicks and model.non_clicks
    interval = mean_interval(model, gains) if has_both_outcomes else None
    if interval is not None:
        low, high = interval
        rival_loss = rival.mean(rival.losses) or 0
        negligible = NEGLIGIBLE_GAIN * rival_loss
        if low > negligible:
            return Comparison(result="better", gain=gain, interval=interval)
        if high < -negligible:
            return Comparison(result="worse", gain=gain, interval=interval)
    return Comparison(result="not_shown", gain=gain, interval=interval)


def mean_interval(scores: Scores, values: Floats) -> Interval | None:
    """Returns an interval for the weighted mean of a value for each row."""
    mean = scores.mean(values)
    if mean is None:
        return None
    errors = scores.weights * (values - mean) / scores.total_weight
    return interval_around(mean, _by_group(errors, scores.groups))


def interval_around(estimate: float, errors: Floats) -> Interval | None:
    """Returns an interval from independent units' parts in the error, by Student's t if few.

    With n units, the variance is sum(errors²) * n / (n - 1).
    """
    units = len(errors)
    if units < 2:
        return None
    factor = Z
    if units < _FEWEST_NORMAL_UNITS:
        from scipy.special import stdtrit  # It takes 20 MB, and a service seldom needs it.

        factor = stdtrit(units - 1, 0.975)
    bessel_correction = math.sqrt(units / (units - 1))
    margin = float(factor * np.linalg.norm(errors) * bessel_correction)
    return estimate - margin, estimate + margin


def anytime_margin(standard_error: float, events: float) -> float:
    """Returns half the width of a 95% confidence sequence, which holds at all looks together.

    This is Robbins' normal mixture (1970), with an estimated variance. With r = events / 25, the
    margin is sqrt((1 + 1/r) log((1 + r) / 0.05²)) standard errors: 4.8 at 10 events, 3.0 at 200 and
    3.8 at 100,000, where a single look would take 1.96. `events` counts what the variance comes
    from, such as clicks.
    """
    ratio = events / _MIXTURE_EVENTS
    log_term = math.log((1 + ratio) / _FALSE_ALARMS**2)
    return standard_error * math.sqrt((1 + 1 / ratio) * log_term)


def share_interval(scores: Scores, hits: Bools, among: Bools | slice) -> Interval | None:
    """Returns Wilson's interval for the share of `hits`, at the rows' effective sample size.

    That size is Kish's, 1 / sum(share of the weight²). With groups, it is the number of independent
    rows that would give the variance found: share * (1 - share) / variance.
    """
    hits = hits[among]
    if not len(hits):
        return None
    weights = scores.weights[among]
    groups = None if scores.groups is None else scores.groups[among]
    total_weight = weights.sum()
    share = float(weights @ hits / total_weight)
    weight_shares = weights / total_weight
    effective_rows = 1 / _sum_of_squares(weight_shares, groups)
    # One group alone, or one outcome alone, shows no variance.
    if groups is not None and effective_rows > 1.5 and 0 < share < 1:
        variance = _sum_of_squares(weight_shares * (hits - share), groups)
        variance_of_a_row = share * (1 - share)
        variance_if_independent = variance_of_a_row / total_weight
        effective_rows = variance_of_a_row / max(variance, variance_if_independent)
    return wilson_interval(share, effective_rows)


def wilson_interval(share: float, rows: float) -> Interval:
    return _clipped(wilson_ends(share, rows, Z))


def wilson_ends(share: Any, rows: Any, z: float) -> tuple[Any, Any]:
    """Returns the unclipped ends of Wilson's interval, for one share or for an array of them.

    With p as the share and k = z² / rows, they are (p + k/2 ± sqrt(k p (1 - p) + k²/4)) / (1 + k).
    """
    pull = z**2 / rows
    center = (share + pull / 2) / (1 + pull)
    margin = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
    return center - margin, center + margin


def auc_interval(auc: float | None, scores: Scores) -> Interval | None:
    """Returns Hanley and McNeil's interval, or DeLong's for groups. An AUC of 0 or 1 has none."""
    if auc is None or not 0 < auc < 1:
        return None
    if scores.groups is not None:
        errors = _by_group(_delong_errors(auc, scores), scores.groups)
        interval = interval_around(auc, errors)
        return _clipped(interval) if interval else None
    variance = _hanley_mcneil_variance(auc, scores)
    margin = Z * math.sqrt(max(variance, 0))
    return _clipped((auc - margin, auc + margin))


def _hanley_mcneil_variance(auc: float, scores: Scores) -> float:
    """Returns (A (1 - A) + (m - 1)(Q1 - A²) + (n - 1)(Q2 - A²)) / (m n).

    A is the AUC of m clicks and n non-clicks. Q1 is the chance that two clicks both outrank one
    non-click, and Q2 that one click outranks two non-clicks.
    """
    clicks = int(scores.clicked.sum())
    non_clicks = len(scores.clicked) - clicks
    q1 = auc / (2 - auc)
    q2 = 2 * auc**2 / (1 + auc)
    from_clicks = (clicks - 1) * (q1 - auc**2)
    from_non_clicks = (non_clicks - 1) * (q2 - auc**2)
    return (auc * (1 - auc) + from_clicks + from_non_clicks) / (clicks * non_clicks)


def _delong_errors(auc: float, scores: Scores) -> Floats:
    """Returns each row's part in the AUC's error, from DeLong's placement values.

    A row's placement value is the share of the other outcome that it is ranked rightly against.
    """
    ranking = scores.ranking
    places = np.searchsorted(-ranking.thresholds, -scores.probabilities)

    def share_above(counts: Floats) -> Floats:
        """Returns the share of these counts that outranks each row. A tie counts half."""
        midranks = (counts[places] + counts[places - 1]) / 2
        return np.asarray(midranks / counts[-1])

    click_placements = 1 - share_above(ranking.non_clicks)
    non_click_placements = share_above(ranking.clicks)
    if_clicked = (click_placements - auc) / scores.clicks
    if_not_clicked = (non_click_placements - auc) / scores.non_clicks
    return np.asarray(scores.weights * np.where(scores.clicked, if_clicked, if_not_clicked))


def _by_group(values: Floats, groups: Codes | None) -> Floats:
    """Returns the sum in each group that has rows. With no groups, each row is its own."""
    if groups is None:
        return values
    sums = np.bincount(groups, values).astype(float)
    has_rows = np.bincount(groups) > 0
    return sums[has_rows]


def _sum_of_squares(values: Floats, groups: Codes | None) -> float:
    return float(np.square(_by_group(values, groups)).sum())


def _clipped(interval: Interval) -> Interval:
    """Returns the part of an interval that a share can lie in."""
    low, high = interval
    return max(0.0, low), min(1.0, high)
