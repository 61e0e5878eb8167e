"""Chance in the service's answers: which candidate to show, and who sees an unlikely ad."""

import hashlib
import random
from typing import Literal

import numpy as np

from adclick.model.arrays import Bools, Floats

# New candidates together get at most this many times the share that explores.
_MOST_FOR_NEW = 5


def draw(request_id: str | None, purpose: Literal[b"show", b"trial"]) -> float:
    """From 0 to below 1. One id gives the same number on every worker, at any time."""
    if request_id is None:
        return random.random()
    digest = hashlib.blake2b(request_id.encode(), digest_size=6, person=purpose).digest()
    return int.from_bytes(digest) / 2**48


def propensities(probabilities: Floats, values: Floats, is_new: Bools, explore: float) -> Floats:
    """Each candidate's chance to be shown: the further behind the best, the smaller.

    One level with the best gets an even share, and one that is half as good `explore` times that.
    So each costs about the same, and all together about half of `explore` of the best's worth.
    """
    worth = probabilities * values
    best = worth.argmax()
    if not worth[best]:
        return np.full(len(worth), 1 / len(worth))
    any_new = is_new.any()
    if any_new:  # the model knows nothing of it, so it may be as likely as any
        worth = np.where(is_new, np.minimum(probabilities.max() * values, worth[best]), worth)
    behind = 1 - worth / worth[best]
    chances: Floats = explore / len(worth) / (explore + (1 - explore) * 2 * behind)
    chances[best] = 0
    if any_new and (excess := chances[is_new].sum() / (_MOST_FOR_NEW * explore)) > 1:
        chances[is_new] /= excess
    chances[best] = 1 - chances.sum()
    return chances


def choose(chances: Floats, request_id: str | None) -> int:
    place = chances.cumsum().searchsorted(draw(request_id, b"show"), "right")
    return min(int(place), len(chances) - 1)  # the sum may round to just below 1
