"""How `/rank` turns the saved model's scores, and what it has learned, into a row of ads.

It explores by lottery. Each of a few dozen *draws* puts the candidates in an order. A request gets
one of those orders or, now and then, a wholly random one. So each candidate's chance of each slot,
its *propensity*, is known exactly.
"""

import hashlib
import random
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from adclick.loop.policy.estimates import Belief, Estimates, Request
from adclick.loop.policy.offers import Ad
from adclick.loop.policy.placements import Learned
from adclick.model.arrays import Codes, Floats
from adclick.model.scorer import probabilities_of

# The mean and the spread of a candidate's draws, in standard deviations of its estimate.
# Plain Thompson sampling has 0 and 1, and loses more clicks to its low draws.
_OPTIMISM = 1.0
_SCATTER = 0.3
_DRAWS = 64
# These draws ignore the saved model, so that an ad which it wrongly writes off is still tried.
_FREE_DRAWS = 6
# Each request takes a slice of these numbers, since looking them up is quicker than making them.
_NOISE = np.random.default_rng(0).normal(_OPTIMISM, _SCATTER, 2**17)
# At a click rate of 4%, this many random choices a week tell the lift to about 20% either way.
_RANDOM_CHOICES_A_WEEK = 1400
# No more is spread evenly for their sake than this part of `--explore`.
_MOST_FOR_THE_LIFT = 0.8


class Slot(NamedTuple):
    chosen: int
    # The chance that this candidate had to get this slot.
    propensity: float


class Luck(NamedTuple):
    """What is random about one request."""

    # The same key has the same luck. With None, the luck is new each time.
    key: str | None
    # Where given, each candidate's luck follows its ad, whichever others come with it.
    ads: tuple[Ad, ...] | None = None

    def noise(self, count: int) -> Floats:
        """Returns the z of each draw and candidate, with the shape (draws, candidates)."""
        if self.ads is None:
            start = random.randrange(len(_NOISE) - _DRAWS * count)
            return _NOISE[start : start + _DRAWS * count].reshape(_DRAWS, count)
        return _noise_of(self.ads)

    def random_order(self, count: int) -> list[int]:
        """Sorts the candidates by a hash of each with the key. This is rendezvous hashing."""
        if self.key is None:
            return random.sample(range(count), count)
        names = _made_distinct(self.ads or [0] * count)
        hashes = [draw(self.key + name, b"order") for name in names]
        return sorted(range(count), key=hashes.__getitem__)


class Lottery(NamedTuple):
    # For each draw, the candidates that get the slots. The shape is (draws, slots).
    orders: Codes
    candidates: int
    # The chance of a wholly random order.
    even: float

    def chances(self, slot: int = 0) -> Floats:
        """Returns each candidate's chance to get a slot."""
        wins = np.bincount(self.orders[:, slot], minlength=self.candidates)
        return np.asarray(self._chance(wins))

    def row(self, luck: Luck) -> list[Slot]:
        """Returns the candidate that this request shows in each slot."""
        draws, slots = self.orders.shape
        if draw(luck.key, b"show") < self.even:
            order = luck.random_order(self.candidates)[:slots]
        else:
            drawn = int(draws * draw(luck.key, b"order"))
            order = self.orders[drawn].tolist()
        row = []
        winners_by_slot = self.orders.T.tolist()
        for chosen, winners in zip(order, winners_by_slot, strict=True):
            row.append(Slot(chosen, self._chance(wins=winners.count(chosen))))
        return row

    def _chance(self, wins: Any) -> Any:
        """Returns a candidate's chance to get a slot.

        If it has the slot in `wins` of the draws:

            chance = (1 - even) * wins / draws + even / candidates
        """
        return wins * ((1 - self.even) / len(self.orders)) + self.even / self.candidates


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
    even = even_share(explore, learned.weekly_impressions)
    lottery = Lottery(orders, offer.count, even)
    return Ranked(probabilities, _best_first(probabilities, values), lottery, lottery.row(luck))


def draw(key: str | None, purpose: Literal[b"show", b"trial", b"order"]) -> float:
    """Returns a uniform number in [0, 1). One key gives the same on every worker, at any time."""
    if key is None:
        return random.random()
    digest = hashlib.blake2b(key.encode(errors="replace"), digest_size=6, person=purpose).digest()
    return int.from_bytes(digest) / 2**48


def even_share(explore: float, weekly_impressions: int) -> float:
    """Returns the share of the choices that is made wholly at random. It falls as traffic grows."""
    # The least is a fifth of a small `explore`, and all of an `explore` of 1.
    least = explore * (0.2 + 0.8 * explore)
    needed_for_the_lift = _RANDOM_CHOICES_A_WEEK / max(weekly_impressions, 1)
    for_the_lift = min(needed_for_the_lift, _MOST_FOR_THE_LIFT * explore)
    return max(least, for_the_lift)


def optimistic_orders(estimates: Estimates, values: Floats | None, slots: int, luck: Luck) -> Codes:
    """Returns each draw's order, by a randomised upper confidence bound.

    The method is RandUCB (Vaswani et al., 2020), with a z of its own for each candidate:

        bound = log-odds + z * deviation,  where z is normal with mean 1 and deviation 0.3
    """
    best, free = estimates
    noise = luck.noise(len(best.log_odds))
    bounds = best.log_odds + best.deviations * noise  # (draws, candidates)
    if free:
        bounds[:_FREE_DRAWS] = free.log_odds + free.deviations * noise[:_FREE_DRAWS]
    # With no values, the log-odds give the same order as the probabilities.
    worth = bounds if values is None else values * probabilities_of(bounds)
    if slots == 1:
        return np.asarray(worth.argmax(axis=1, keepdims=True))
    return (-worth).argsort(axis=1, kind="stable")[:, :slots]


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
    """Adds the doubt about a click's worth to that about its chance, so that both are explored.

    The logarithms of the two add up, and so do their variances. For a small chance, the log-odds
    are close to its logarithm.
    """

    def widened(belief: Belief) -> Belief:
        return Belief(belief.log_odds, np.hypot(belief.deviations, deviations))

    best, free = estimates
    return Estimates(widened(best), widened(free) if free else None)


def _made_distinct(ads: Sequence[Ad]) -> list[str]:
    """Returns a name for each candidate. Several candidates of one ad are numbered."""
    seen: Counter[Ad] = Counter()
    names = []
    for ad in ads:
        seen[ad] += 1
        names.append(f"#{ad}#{seen[ad]}")
    return names


@lru_cache(32)
def _noise_of(ads: tuple[Ad, ...]) -> Floats:
    """Gives each ad its own stretch of the noise, as one column of (draws, candidates)."""
    starts = [_start_of_noise(ad) for ad in _made_distinct(ads)]
    return _NOISE[np.add.outer(np.arange(_DRAWS), starts)]


@lru_cache(10_000)
def _start_of_noise(ad: str) -> int:
    return int(draw(ad, b"order") * (len(_NOISE) - _DRAWS))
