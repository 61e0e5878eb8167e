"""The comparison of an A/B trial's two arms: what each won per visitor, and whether they differ."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from adclick.evaluation.metrics import Costs
from adclick.evaluation.uncertainty import Interval, Z
from adclick.model.arrays import Floats
from adclick.model.record import Record

Measure = Literal["clicks", "value", "profit"]

_REDRAWS = 4_000
# So many kinds of request are redrawn. The rest matter so little that their sum is taken as normal.
_KINDS_REDRAWN = 200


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
    interval: Interval | None = Field(description="Of the difference, at 95%.")


def compare_arms(
    requests: Mapping[str, Requests], share: float, costs: Costs | None, has_values: bool
) -> Arms:
    """Compares the current version with the second, which got each request with chance `share`."""
    cost = costs.impression_cost if costs else 0
    won = [arm.value - cost * arm.shown for arm in requests.values()]
    old, new = map(_arm, requests, requests.values(), won)
    difference = interval = None
    if old.won_per_visitor is not None and new.won_per_visitor is not None:
        difference = new.won_per_visitor - old.won_per_visitor
        if margin := _margin(list(requests.values()), won, share):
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


def _margin(arms: list[Requests], won: list[Floats], share: float) -> float | None:
    """Returns half the interval's width, or None before a click and two requests in each arm.

    It takes the wider of two margins. That of a randomisation test is right for equal arms, however
    few and unlike the batches are. That of the arms' own standard errors is right where one arm
    varies more than the other.
    """
    both = Requests(*map(np.concatenate, zip(*arms, strict=True)))
    if min(arm.repeats.sum() for arm in arms) < 2 or not both.repeats @ both.value:
        return None
    usual_click = float(both.repeats @ both.value / (both.repeats @ both.clicks))
    variance = scale = 0.0
    for arm, arm_won in zip(arms, won, strict=True):
        visitors = float(arm.repeats @ arm.visitors)
        # One more click is added, since an arm that has had none would otherwise look certain.
        squares = float(arm.repeats @ _surplus(arm, arm_won) ** 2) + usual_click**2
        variance += squares / visitors**2
        scale += 1 / visitors
    by_chance = _reached_by_chance(both, _surplus(both, np.concatenate(won)), share)
    return max(by_chance * math.sqrt(scale), Z * math.sqrt(variance))


def _surplus(requests: Requests, won: Floats) -> Floats:
    """Returns what each request won beyond the average for as many visitors."""
    average = requests.repeats @ won / (requests.repeats @ requests.visitors)
    return np.asarray(won - average * requests.visitors)


def _reached_by_chance(requests: Requests, surplus: Floats, share: float) -> float:
    """Returns the difference that 5% of trials exceed when the requests are dealt out anew.

    Each difference is divided by the root of 1/m + 1/n, for arms of m and n visitors.
    """
    generator = np.random.default_rng(0)  # The seed gives every reader the same interval.
    repeats, visitors = requests.repeats, requests.visitors
    largest_first = np.lexsort((repeats, surplus, visitors, -np.abs(surplus)))
    large, rest = largest_first[:_KINDS_REDRAWN], largest_first[_KINDS_REDRAWN:]
    dealt = generator.binomial(repeats[large].astype(int), share, (_REDRAWS, len(large)))
    rest_deviation = math.sqrt(share * (1 - share) * (repeats[rest] @ surplus[rest] ** 2))
    of_rest = generator.normal(share * (repeats[rest] @ surplus[rest]), rest_deviation, _REDRAWS)
    tried_surplus = dealt @ surplus[large] + of_rest
    tried = dealt @ visitors[large] + share * (repeats[rest] @ visitors[rest])
    others = repeats @ visitors - tried
    split = (tried > 0) & (others > 0)
    if not split.any():
        return 0.0
    differences = np.abs(tried_surplus[split]) * np.sqrt(1 / tried[split] + 1 / others[split])
    # With few requests, the real split can be this very quantile. Rounding must not put it beyond.
    return float(np.quantile(differences, 0.95, method="higher")) * (1 + 1e-9)
