"""How `/rank` turns the saved model's scores, and what it has learned, into a row of ads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adclick.loop.policy.ads import ads_of
from adclick.loop.policy.estimates import Belief, Estimates, Request
from adclick.loop.policy.exploration import Lottery, Luck, Slot, even_share, optimistic_orders
from adclick.loop.policy.placements import Learned
from adclick.model.arrays import Codes, Floats
from adclick.model.scorer import probabilities_of
from adclick.registry.card import Definition


@dataclass(frozen=True)
class Wishes:
    """What a request says beside its visitor and candidates."""

    slots: int = 1
    # What a click on each candidate is worth. Where given, it overrules what was learned of that.
    values: Floats | None = None
    request_id: str | None = None
    # What stays the same between one person's visits to one placement.
    person: str | None = None


class Ranked(NamedTuple):
    # For each candidate: its chance of a click in the first slot.
    probabilities: Floats
    # All candidates, the best first.
    order: Codes
    lottery: Lottery
    row: list[Slot]


def rank(
    model: Definition, request: Request, wishes: Wishes, learned: Learned | None, explore: float
) -> Ranked:
    count = len(request.log_odds)
    learns_worth = bool(learned and learned.worth and wishes.values is None)
    needs_ads = learns_worth or wishes.person is not None
    ads = ads_of(model.features, request.candidates, count) if needs_ads else []
    luck = Luck(wishes.request_id) if wishes.person is None else Luck(wishes.person, ads)

    values = wishes.values
    estimates = learned.clicks.estimate(request) if learned else None
    if learned and learned.worth and estimates and learns_worth:
        worths = learned.worth.estimate(ads)
        values = worths.means
        estimates = _widened(estimates, worths.deviations)

    probabilities = probabilities_of(estimates.best.log_odds if estimates else request.log_odds)
    worth = probabilities if values is None else probabilities * values
    order = (-worth).argsort(kind="stable")
    if learned and estimates and explore:
        orders = optimistic_orders(estimates, values, wishes.slots, luck)
        lottery = Lottery(orders, count, even_share(explore, learned.weekly_impressions))
    else:
        # With nothing learned there is no deviation to go by, so this is epsilon-greedy.
        lottery = Lottery(order[None, : wishes.slots], count, even=explore)
    return Ranked(probabilities, order, lottery, lottery.row(luck))


def _widened(estimates: Estimates, deviations: Floats) -> Estimates:
    """Adds the doubt about a click's worth to that about its chance, so that both are explored."""

    def widened(belief: Belief) -> Belief:
        return Belief(belief.log_odds, np.hypot(belief.deviations, deviations))

    best, free = estimates
    return Estimates(widened(best), widened(free) if free else None)
