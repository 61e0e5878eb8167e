"""What the choices of `/rank` earned, against choosing among the same candidates at random.

Random choice was never run, so its result is estimated by self-normalised inverse propensity
scoring. Each choice gets a weight: its chance under random choice, over the chance that it had.

    w = (1 / candidates) / propensity
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from adclick.evaluation.uncertainty import Interval, Z
from adclick.model.arrays import Floats
from adclick.model.names import Value
from adclick.model.record import Record

# With fewer clicks, a rare candidate's click or its absence would sway the estimate too far.
_FEWEST_EFFECTIVE_CLICKS = 20
# Below this, an average of values could round to 0.
_SMALLEST_VALUE = 1e-100


@dataclass(frozen=True)
class Unclicked:
    """Sums over the choices that got no click, which are too many to read one by one."""

    rows: int
    # The sum of their weights, the sum of the squares, and the largest weight.
    weights: float
    squared_weights: float
    heaviest: float


class Ad(Record):
    candidate: dict[str, Value]
    impressions: int = Field(description="Its choices that have feedback, settled or not.")
    clicks: int
    click_rate: float | None
    interval: Interval | None = Field(description="Of the click rate, at 95%.")
    share: float = Field(description="Its part of the latest choices.")


class Earned(Record):
    impressions: int
    click_rate: float
    random_click_rate: float = Field(description="Estimated, had each ad been chosen at random.")
    random_interval: Interval
    value_per_impression: float | None = Field(description="Only where /rank was given values.")
    random_value_per_impression: float | None
    lift: float = Field(
        description="Value won, or else clicks, over random choice's. Above 1 is a gain."
    )
    interval: Interval = Field(description="Of the lift, at 95%.")


class _Estimate(NamedTuple):
    """What an impression won on average, both as it was chosen and under random choice."""

    as_chosen: float
    at_random: float
    random_interval: Interval
    lift_interval: Interval


def earned(weights: Floats, values: Floats | None, unclicked: Unclicked) -> Earned | None:
    """Returns the earnings, or None with too few clicks.

    `weights` and `values` have the shape (clicks,).
    """
    # Values skew the estimate further, so its interval needs more clicks to hold.
    needed = _FEWEST_EFFECTIVE_CLICKS if values is None else 2 * _FEWEST_EFFECTIVE_CLICKS
    if _effective_clicks(weights, unclicked) < needed:
        return None
    if values is not None and values.max() < _SMALLEST_VALUE:
        return None

    in_clicks = _estimate(weights, np.ones(len(weights)), unclicked)
    in_value = None if values is None else _estimate(weights, values, unclicked)
    deciding = in_value or in_clicks
    return Earned(
        impressions=len(weights) + unclicked.rows,
        click_rate=in_clicks.as_chosen,
        random_click_rate=in_clicks.at_random,
        random_interval=in_clicks.random_interval,
        value_per_impression=in_value.as_chosen if in_value else None,
        random_value_per_impression=in_value.at_random if in_value else None,
        lift=deciding.as_chosen / deciding.at_random,
        interval=deciding.lift_interval,
    )


def _effective_clicks(weights: Floats, unclicked: Unclicked) -> float:
    """Returns the rarer outcome's part of Kish's effective sample size, (Σ w)² / Σ w²."""
    total_weight = weights.sum() + unclicked.weights
    squared_weights = weights @ weights + unclicked.squared_weights
    effective_rows = total_weight**2 / squared_weights
    clicks = len(weights)
    click_rate = clicks / (clicks + unclicked.rows)
    return float(effective_rows * min(click_rate, 1 - click_rate))


def _estimate(weights: Floats, rewards: Floats, unclicked: Unclicked) -> _Estimate:
    """Estimates the mean reward y of n choices, as they were made and under random choice.

        as chosen = Σ y / n                at random = Σ w y / Σ w

    The intervals come from the delta method, on a log scale. A row's influence on each logarithm is

        a = (y - as chosen) / Σ y          b = w (y - at random) / Σ w y

    so the variances are Σ a² and Σ b², and the covariance is Σ a b. The arrays hold only the
    clicks. Any other row has y = 0, and so a = -1 / n and b = -w / Σ w.
    """
    rows = len(weights) + unclicked.rows
    total_weight = weights.sum() + unclicked.weights
    total_reward = rewards.sum()
    weighted_reward = weights @ rewards
    as_chosen = total_reward / rows
    at_random = weighted_reward / total_weight

    chosen_influence = (rewards - as_chosen) / total_reward
    random_influence = weights * (rewards - at_random) / weighted_reward

    # Each sum takes the clicks first, and then the other rows.
    chosen_variance = chosen_influence @ chosen_influence
    chosen_variance += unclicked.rows / rows**2
    random_variance = random_influence @ random_influence
    random_variance += unclicked.squared_weights / total_weight**2
    covariance = chosen_influence @ random_influence
    covariance += unclicked.weights / total_weight / rows

    # A rare, heavy click that is yet to come leaves no trace in those sums, so we add half of one.
    heaviest_seen = (weights * rewards).max() / weighted_reward
    heaviest_possible = unclicked.heaviest / weights.sum()
    random_variance += max(heaviest_seen, heaviest_possible) ** 2 / 2

    lift_variance = chosen_variance + random_variance - 2 * covariance
    return _Estimate(
        as_chosen=as_chosen,
        at_random=at_random,
        random_interval=_log_normal_interval(at_random, random_variance),
        lift_interval=_log_normal_interval(as_chosen / at_random, lift_variance),
    )


def _log_normal_interval(estimate: float, variance_of_logarithm: float) -> Interval:
    standard_error = math.sqrt(max(variance_of_logarithm, 0))
    factor = math.exp(Z * standard_error)
    return estimate / factor, estimate * factor
