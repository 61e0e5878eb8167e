"""Exploration: the random choice of which candidate to show, and of who sees an unlikely ad."""

import hashlib
import random
from typing import Literal

import numpy as np

from adclick.loop.policy.estimates import Estimates
from adclick.model.arrays import Floats
from adclick.model.scorer import probabilities_of

# The mean and the spread of a candidate's draws, in standard deviations of its estimate.
# Plain Thompson sampling has 0 and 1, and loses more clicks to its low draws.
_OPTIMISM = 1.0
_SCATTER = 0.3
_DRAWS = 64
# These draws ignore the saved model, so that an ad which it wrongly writes off is still tried.
_FREE_DRAWS = 6
# Each request takes a slice of these draws, since looking them up is quicker than making them.
_NOISE = np.random.default_rng(0).normal(_OPTIMISM, _SCATTER, 2**17)


def draw(request_id: str | None, purpose: Literal[b"show", b"trial"]) -> float:
    """Returns a uniform number in [0, 1). One id gives the same on every worker, at any time."""
    if request_id is None:
        return random.random()
    digest = hashlib.blake2b(request_id.encode(), digest_size=6, person=purpose).digest()
    return int.from_bytes(digest) / 2**48


def optimistic_chances(estimates: Estimates, values: Floats | None, explore: float) -> Floats:
    """Returns each candidate's chance to be shown, by a randomised upper confidence bound.

    The method is RandUCB (Vaswani et al., 2020), with a draw of its own for each candidate:

        bound = log-odds + z * deviation,  where z is normal with mean 1 and deviation 0.3

    A chance is the share of the draws in which the candidate is worth most. The choice is then made
    by these chances, so they are exact propensities. A small even part keeps each one in view.
    """
    best, free = estimates
    count = len(best.log_odds)
    start = random.randrange(len(_NOISE) - _DRAWS * count)
    noise = _NOISE[start : start + _DRAWS * count].reshape(_DRAWS, count)
    bounds = best.log_odds + best.deviations * noise
    if free:
        bounds[:_FREE_DRAWS] = free.log_odds + free.deviations * noise[:_FREE_DRAWS]
    worth = bounds if values is None else values * probabilities_of(bounds)
    wins = np.bincount(worth.argmax(axis=1), minlength=count)
    even = explore * (0.2 + 0.8 * explore)
    return wins * ((1 - even) / _DRAWS) + even / count


def epsilon_greedy(best: int, count: int, explore: float) -> Floats:
    """Returns each candidate's chance to be shown, with the share `explore` spread evenly."""
    chances = np.full(count, explore / count)
    chances[best] += 1 - explore
    return chances


def choose(chances: Floats, request_id: str | None) -> int:
    place = chances.cumsum().searchsorted(draw(request_id, b"show"), "right")
    return min(int(place), len(chances) - 1)  # The sum may round to just below 1.
