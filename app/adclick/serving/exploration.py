"""Exploration: the random choice of which candidate to show, and of who sees an unlikely ad."""

import hashlib
import random
from typing import Literal

import numpy as np

from adclick.model.arrays import Floats
from adclick.model.scorer import probabilities_of

# The mean and the spread of a candidate's draws, in standard deviations of its estimate.
# Plain Thompson sampling has 0 and 1, and loses more clicks to its low draws.
_OPTIMISM, _SCATTER = 1.0, 0.3
_DRAWS = 64
# Each request takes a slice of these draws, since looking them up is quicker than making them.
_NOISE = np.random.default_rng(0).normal(_OPTIMISM, _SCATTER, 2**17)


def draw(request_id: str | None, purpose: Literal[b"show", b"trial"]) -> float:
    """Returns a uniform number in [0, 1). One id gives the same on every worker, at any time."""
    if request_id is None:
        return random.random()
    digest = hashlib.blake2b(request_id.encode(), digest_size=6, person=purpose).digest()
    return int.from_bytes(digest) / 2**48


def thompson(log_odds: Floats, deviations: Floats, values: Floats | None, explore: float) -> Floats:
    """Returns each candidate's chance to be shown, by optimistic Thompson sampling.

    The method is that of May et al. (2012). A chance is the share of the sampled log-odds in which
    the candidate is worth most. The choice is then made by these chances, so they are exact
    propensities. A small uniform part keeps each candidate in view.
    """
    count = len(log_odds)
    start = random.randrange(len(_NOISE) - _DRAWS * count)
    worth = log_odds + deviations * _NOISE[start : start + _DRAWS * count].reshape(_DRAWS, count)
    if values is not None:
        worth = values * probabilities_of(worth)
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
