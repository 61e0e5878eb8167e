"""What the choices of `/rank` earned, against choosing among the same candidates at random.

Random choice was never run, so its result is estimated by self-normalised inverse propensity
scoring. `store/totals.py` has the weights w, and the groups of people that the intervals rest on.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from adclick.evaluation.uncertainty import Interval
from adclick.loop.results.figures import Earned
from adclick.loop.store.totals import GROUPS, Sums
from adclick.model.arrays import Floats

# What a click wins: 1, its value from /feedback, or the value that /rank was given for it.
Reward = Literal["click", "revenue", "worth"]

# Student's t at 97.5%, for the 60 degrees of freedom that the groups have.
T = 2.0
# With fewer clicks, a rare candidate's click or its absence would sway the estimate too far.
FEWEST_EFFECTIVE_CLICKS = 20
# With fewer groups, their spread says too little.
FEWEST_GROUPS = 10


class Won(NamedTuple):
    """The rewards y of the choices in each record of some sums. Each shape is (records,)."""

    total: Floats  # Σ y
    squared: Floats  # Σ y²
    weighted: Floats  # Σ w y
    largest: Floats  # The largest w y.


class _Estimate(NamedTuple):
    """What an impression won on average, both as it was chosen and under random choice."""

    as_chosen: float
    at_random: float
    random_interval: Interval
    lift_interval: Interval


def reward_of(sums: Sums) -> Reward:
    """Returns what these clicks are measured in. What they earned beats what was expected."""
    if sums["revenue_count"].any():
        return "revenue"
    return "worth" if sums["worth_count"].any() else "click"


def won(sums: Sums, reward: Reward) -> Won:
    if reward == "click":
        clicked = sums["clicked"]
        clicks = clicked * sums["choices"]
        return Won(
            total=clicks,
            squared=clicks,
            weighted=clicked * sums["weight"],
            largest=clicked * sums["largest_weight"],
        )
    return Won(
        total=sums[f"{reward}_chosen"],
        squared=sums[f"{reward}_squared"],
        weighted=sums[f"{reward}_weighted"],
        largest=sums[f"{reward}_largest"],
    )


def by_group(sums: Sums, figures: Floats) -> Floats:
    """Adds up a figure of each record within each group. The shape is (groups,)."""
    return np.bincount(sums["group"].astype(np.intp), figures, minlength=GROUPS).astype(float)


def variance_of_sum(residuals: Floats) -> float:
    """Returns the variance of a sum over the groups, from residuals that add up to 0."""
    return float(residuals @ residuals) * GROUPS / (GROUPS - 1)


def effective_groups(sums: Sums) -> float:
    """Returns Kish's count of the groups, (Σ w)² / Σ w², with each group's total weight as w."""
    weights = by_group(sums, sums["weight"])
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def effective_rows(sums: Sums) -> float:
    """Returns Kish's effective sample size of the choices, (Σ w)² / Σ w²."""
    return float(sums["weight"].sum() ** 2 / sums["squared_weight"].sum())


def effective_clicks(sums: Sums, reward: Reward) -> float:
    """Returns how many clicks of equal value, under random choice, would tell as much.

    That is the effective sample size, times the part of the rows that win. Where values differ,
    the winning rows count by Kish's formula too, as (Σ y)² / Σ y².
    """
    rewards = won(sums, reward)
    if not rewards.total.any():
        return 0.0
    winning_rows = rewards.total.sum() ** 2 / rewards.squared.sum()
    return float(effective_rows(sums) * winning_rows / sums["choices"].sum())


def earned(sums: Sums, reward: Reward) -> Earned | None:
    """Returns the earnings, or None with too few clicks or too few people."""
    if effective_clicks(sums, reward) < FEWEST_EFFECTIVE_CLICKS:
        return None
    if effective_groups(sums) < FEWEST_GROUPS:
        return None
    in_clicks = _estimate(sums, "click")
    in_value = None if reward == "click" else _estimate(sums, reward)
    deciding = in_value or in_clicks
    return Earned(
        impressions=int(sums["choices"].sum()),
        click_rate=in_clicks.as_chosen,
        random_click_rate=in_clicks.at_random,
        random_interval=in_clicks.random_interval,
        value_per_impression=in_value.as_chosen if in_value else None,
        random_value_per_impression=in_value.at_random if in_value else None,
        lift=deciding.as_chosen / deciding.at_random,
        interval=deciding.lift_interval,
    )


def _estimate(sums: Sums, reward: Reward) -> _Estimate:
    """Estimates the mean reward y of n choices, as they were made and under random choice.

        as chosen = Σ y / n                at random = Σ w y / Σ w

    The intervals come from the delta method, on a log scale. A group's influence on each logarithm
    is its part of the numerator, less its part of the denominator.
    """
    rewards = won(sums, reward)
    as_chosen = rewards.total.sum() / sums["choices"].sum()
    at_random = rewards.weighted.sum() / sums["weight"].sum()

    def parts(figures: Floats) -> Floats:
        return by_group(sums, figures / figures.sum())

    chosen_influence = parts(rewards.total) - parts(sums["choices"])
    random_influence = parts(rewards.weighted) - parts(sums["weight"])

    # A rare, heavy click that is yet to come leaves no trace in the groups, so we add half of one.
    heaviest_seen = rewards.largest.max() / rewards.weighted.sum()
    heaviest_possible = sums["largest_weight"].max() / won(sums, "click").weighted.sum()
    unseen = max(heaviest_seen, heaviest_possible) ** 2 / 2

    random_variance = variance_of_sum(random_influence) + unseen
    lift_variance = variance_of_sum(chosen_influence - random_influence) + unseen
    return _Estimate(
        as_chosen=as_chosen,
        at_random=at_random,
        random_interval=_log_normal_interval(at_random, random_variance),
        lift_interval=_log_normal_interval(as_chosen / at_random, lift_variance),
    )


def _log_normal_interval(estimate: float, variance_of_logarithm: float) -> Interval:
    # A standard error of 10 already spans every ratio that means anything.
    factor = math.exp(T * min(math.sqrt(variance_of_logarithm), 10))
    return estimate / factor, estimate * factor
