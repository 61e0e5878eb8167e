"""The comparison of an A/B trial's two arms: what each won per visitor, and whether they differ."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from adclick.evaluation.metrics import Costs
from adclick.evaluation.uncertainty import Interval, anytime_margin
from adclick.loop.results.duel import Duel
from adclick.model.arrays import Floats
from adclick.model.record import Record

Measure = Literal["clicks", "value", "profit"]


class Requests(NamedTuple):
    """An arm's requests. Those with equal counts share an entry, and a batch is one request."""

    repeats: Floats
    visitors: Floats
    shown: Floats
    clicks: Floats
    # The total value of the request's clicks.
    value: Floats


class Arm(Record):
    version: str
    visitors: int = Field(description="The recorded predictions whose click window has passed.")
    impressions: int = Field(description="Those of them with feedback: the ads shown.")
    clicks: int
    click_rate: float | None = Field(description="For each ad shown, so it decides nothing.")
    shown_per_visitor: float | None
    clicks_per_visitor: float | None
    won_per_visitor: float | None = Field(description="In the trial's measure.")


class Arms(Record):
    arms: tuple[Arm, Arm] = Field(description="The current version, then the one on trial.")
    measure: Measure = Field(description="Profit where costs are known, or value where given.")
    difference: float | None = Field(description="The second won_per_visitor less the first.")
    interval: Interval | None = Field(description="Of the difference, at 95% over all looks.")
    models: Duel | None = Field(None, description="The two saved models on the same rows.")


def compare_arms(requests: Mapping[str, Requests], costs: Costs | None, has_values: bool) -> Arms:
    """Compares the current version with the second."""
    cost = costs.impression_cost if costs else 0
    won = [arm.value - cost * arm.shown for arm in requests.values()]
    old, new = map(_arm, requests, requests.values(), won)
    difference = interval = None
    if old.won_per_visitor is not None and new.won_per_visitor is not None:
        difference = new.won_per_visitor - old.won_per_visitor
        margin = _margin(list(requests.values()), won)
        if margin:
            interval = difference - margin, difference + margin
    measure: Measure = "profit" if costs else "value" if has_values else "clicks"
    return Arms(arms=(old, new), measure=measure, difference=difference, interval=interval)


def _arm(version: str, requests: Requests, won: Floats) -> Arm:
    visitors, shown, clicks = (
        int(requests.repeats @ counts)
        for counts in (requests.visitors, requests.shown, requests.clicks)
    )
    return Arm(
        version=version,
        visitors=visitors,
        impressions=shown,
        clicks=clicks,
        click_rate=clicks / shown if shown else None,
        shown_per_visitor=shown / visitors if visitors else None,
        clicks_per_visitor=clicks / visitors if visitors else None,
        won_per_visitor=requests.repeats @ won / visitors if visitors else None,
    )


def _margin(arms: list[Requests], won: list[Floats]) -> float | None:
    """Returns half the interval's width, or None before a click and two requests in each arm.

    It takes the larger of two cluster-robust variances. The pooled one is right for equal arms,
    however few requests one has had. The arms' own is right where one varies more than the other.
    """
    both = Requests(*map(np.concatenate, zip(*arms, strict=True)))
    if min(arm.repeats.sum() for arm in arms) < 2 or not both.repeats @ both.value:
        return None
    squares = _surplus(both, np.concatenate(won)) ** 2
    if not squares.any():
        return None
    pooled_per_visitor = float(both.repeats @ squares / (both.repeats @ both.visitors))
    usual_click = float(both.repeats @ both.value / (both.repeats @ both.clicks))
    pooled_variance = own_variance = 0.0
    for arm, arm_won in zip(arms, won, strict=True):
        visitors = float(arm.repeats @ arm.visitors)
        pooled_variance += pooled_per_visitor / visitors
        # One more click is added, since an arm that has had none would otherwise look certain.
        own_squares = float(arm.repeats @ _surplus(arm, arm_won) ** 2) + usual_click**2
        own_variance += own_squares / visitors**2
    # Kish's formula counts the requests that the variance comes from: about the clicks of single
    # visitors, or else the largest batches.
    parts = squares / squares.max()
    events = (both.repeats @ parts) ** 2 / (both.repeats @ parts**2)
    return anytime_margin(math.sqrt(max(pooled_variance, own_variance)), float(events))


def _surplus(requests: Requests, won: Floats) -> Floats:
    """Returns what each request won beyond the average for as many visitors."""
    average = requests.repeats @ won / (requests.repeats @ requests.visitors)
    return np.asarray(won - average * requests.visitors)
