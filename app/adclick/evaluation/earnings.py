"""What the service's choices earned: against choosing at random, and between a trial's arms."""

import math
from dataclasses import dataclass

from pydantic import Field

from adclick.evaluation.uncertainty import Interval, Z, wilson_interval
from adclick.model.record import Record

# With fewer, a rare candidate's click or its absence would sway the estimate too far.
_FEWEST_EFFECTIVE_CLICKS = 20


@dataclass(frozen=True)
class Weighed:
    """Rows that `/rank` chose. Each weighs its chance under random choice, over the one it had."""

    rows: int
    weights: float
    squared_weights: float
    heaviest: float


class Earned(Record):
    impressions: int
    click_rate: float
    random_click_rate: float = Field(description="Estimated, had each ad been chosen at random.")
    random_interval: Interval
    lift: float = Field(description="click_rate over random_click_rate. Above 1 is a gain.")
    interval: Interval = Field(description="Of the lift, at 95%.")


class Arm(Record):
    version: str
    impressions: int
    clicks: int
    click_rate: float | None


class Arms(Record):
    arms: tuple[Arm, Arm] = Field(description="The current version, then the one on trial.")
    difference: float | None = Field(description="The second click rate less the first.")
    interval: Interval | None = Field(description="Of the difference, at 95%.")


def earned(clicks: Weighed, others: Weighed) -> Earned | None:
    """By self-normalised inverse propensities, with intervals on the scale of logarithms."""
    rows, weights = clicks.rows + others.rows, clicks.weights + others.weights
    rate, at_random = clicks.rows / rows, clicks.weights / weights
    effective_rows = weights**2 / (clicks.squared_weights + others.squared_weights)
    if effective_rows * min(rate, 1 - rate) < _FEWEST_EFFECTIVE_CLICKS:
        return None
    # A row's part in the relative error of the rate, and for each unit of weight in the estimate's.
    parts = [
        (side, (outcome - rate) / clicks.rows, (outcome - at_random) / clicks.weights)
        for side, outcome in ((clicks, 1), (others, 0))
    ]
    of_estimate = sum(side.squared_weights * b * b for side, _, b in parts)
    # The rare, heavy click that has not come yet leaves no trace in that sum. So add half of one.
    of_estimate += (max(clicks.heaviest, others.heaviest) / clicks.weights) ** 2 / 2
    of_lift = of_estimate + sum(
        side.rows * a * a - 2 * side.weights * a * b for side, a, b in parts
    )
    return Earned(
        impressions=rows,
        click_rate=rate,
        random_click_rate=at_random,
        random_interval=_around(at_random, of_estimate),
        lift=rate / at_random,
        interval=_around(rate / at_random, of_lift),
    )


def compare_arms(counts: dict[str, tuple[int, int]]) -> Arms:
    """From each version's impressions and clicks, with Newcombe's interval."""
    old, new = (
        Arm(version=name, impressions=rows, clicks=hits, click_rate=hits / rows if rows else None)
        for name, (rows, hits) in counts.items()
    )
    if old.click_rate is None or new.click_rate is None:
        return Arms(arms=(old, new), difference=None, interval=None)
    old_low, old_high = wilson_interval(old.click_rate, old.impressions)
    new_low, new_high = wilson_interval(new.click_rate, new.impressions)
    difference = new.click_rate - old.click_rate
    below = math.hypot(new.click_rate - new_low, old_high - old.click_rate)
    above = math.hypot(new_high - new.click_rate, old.click_rate - old_low)
    interval = difference - below, difference + above
    return Arms(arms=(old, new), difference=difference, interval=interval)


def _around(estimate: float, variance_of_logarithm: float) -> Interval:
    factor = math.exp(Z * math.sqrt(max(variance_of_logarithm, 0)))
    return estimate / factor, estimate * factor
