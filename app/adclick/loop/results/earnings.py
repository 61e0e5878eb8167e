"""What the choices of `/rank` earned, against choosing among the same candidates at random."""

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
    """Sums over the choices that got no click, which are too many to read one by one.

    A choice's weight is its chance under random choice, over the chance that it had.
    """

    rows: int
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


class _Winnings(NamedTuple):
    """What an impression won on average, both as it was chosen and under random choice."""

    as_chosen: float
    at_random: float
    random_interval: Interval
    lift_interval: Interval


def earned(weights: Floats, values: Floats | None, others: Unclicked) -> Earned | None:
    """Returns the earnings from each click's weight and value, or None with too few clicks."""
    rows = len(weights) + others.rows
    rate = len(weights) / rows
    squared_weights = weights @ weights + others.squared_weights
    effective_rows = (weights.sum() + others.weights) ** 2 / squared_weights
    # Values skew the estimate further, so its interval needs more clicks to hold.
    needed = _FEWEST_EFFECTIVE_CLICKS * (1 if values is None else 2)
    if effective_rows * min(rate, 1 - rate) < needed:
        return None
    if values is not None and values.max() < _SMALLEST_VALUE:
        return None
    clicks = _winnings(weights, np.ones(len(weights)), others)
    value = None if values is None else _winnings(weights, values, others)
    counted = value or clicks
    return Earned(
        impressions=rows,
        click_rate=clicks.as_chosen,
        random_click_rate=clicks.at_random,
        random_interval=clicks.random_interval,
        value_per_impression=value.as_chosen if value else None,
        random_value_per_impression=value.at_random if value else None,
        lift=counted.as_chosen / counted.at_random,
        interval=counted.lift_interval,
    )


def _winnings(weights: Floats, won: Floats, others: Unclicked) -> _Winnings:
    """Estimates by self-normalised inverse propensity scoring, with intervals on a log scale."""
    rows, all_weights = len(weights) + others.rows, weights.sum() + others.weights
    total, weighted_total = won.sum(), weights @ won
    as_chosen, at_random = total / rows, weighted_total / all_weights
    # These are each click's parts in the relative errors of the two averages. Any other row's
    # parts are -1 / rows and -weight / all_weights.
    chosen_errors = (won - as_chosen) / total
    random_errors = weights * (won - at_random) / weighted_total
    of_chosen = chosen_errors @ chosen_errors + others.rows / rows**2
    of_random = random_errors @ random_errors + others.squared_weights / all_weights**2
    covariance = chosen_errors @ random_errors + others.weights / all_weights / rows
    # A rare, heavy click that is yet to come leaves no trace in those sums, so we add half of one.
    heaviest = max((weights * won).max() / weighted_total, others.heaviest / weights.sum())
    of_random += heaviest**2 / 2
    return _Winnings(
        as_chosen,
        at_random,
        _around(at_random, of_random),
        _around(as_chosen / at_random, of_chosen + of_random - 2 * covariance),
    )


def _around(estimate: float, variance_of_logarithm: float) -> Interval:
    factor = math.exp(Z * math.sqrt(max(variance_of_logarithm, 0)))
    return estimate / factor, estimate * factor
