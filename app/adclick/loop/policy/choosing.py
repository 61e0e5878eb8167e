"""How `/rank` turns the saved model's scores, and what it has learned, into a row of ads."""

from typing import NamedTuple

import numpy as np

from adclick.loop.policy.estimates import Belief, Estimates, Request
from adclick.loop.policy.exploration import Lottery, Luck, Slot, even_share, optimistic_orders
from adclick.loop.policy.placements import Learned
from adclick.model.arrays import Codes, Floats
from adclick.model.scorer import probabilities_of


class Wishes(NamedTuple):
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


def rank(request: Request, wishes: Wishes, learned: Learned | None, explore: float) -> Ranked:
    offer = request.offer
    luck = Luck(wishes.request_id) if wishes.person is None else Luck(wishes.person, offer.ads)

    if learned is None:
        # With nothing learned there is no deviation to go by, so this is epsilon-greedy.
        return _greedy(request.log_odds, wishes.values, wishes.slots, explore, luck)

    estimates = learned.clicks.estimate(request)
    values = wishes.values
    if values is None and learned.worth:
        worths = learned.worth.of(offer)
        values = worths.means
        estimates = _widened(estimates, worths.deviations)
    if not explore:
        return _greedy(estimates.best.log_odds, values, wishes.slots, explore, luck)

    probabilities = probabilities_of(estimates.best.log_odds)
    orders = optimistic_orders(estimates, values, wishes.slots, luck)
    lottery = Lottery(orders, offer.count, even_share(explore, learned.weekly_impressions))
    return Ranked(probabilities, _best_first(probabilities, values), lottery, lottery.row(luck))


def _greedy(log_odds: Floats, values: Floats | None, slots: int, even: float, luck: Luck) -> Ranked:
    """Shows the best candidates, except in the share `even` of choices that is wholly random."""
    probabilities = probabilities_of(log_odds)
    order = _best_first(probabilities, values)
    lottery = Lottery(order[None, :slots], len(order), even)
    return Ranked(probabilities, order, lottery, lottery.row(luck))


def _best_first(probabilities: Floats, values: Floats | None) -> Codes:
    worth = probabilities if values is None else probabilities * values
    return (-worth).argsort(kind="stable")


def _widened(estimates: Estimates, deviations: Floats) -> Estimates:
    """Adds the doubt about a click's worth to that about its chance, so that both are explored."""

    def widened(belief: Belief) -> Belief:
        return Belief(belief.log_odds, np.hypot(belief.deviations, deviations))

    best, free = estimates
    return Estimates(widened(best), widened(free) if free else None)
