"""A request's candidates: which ad each one is, and the list of them, which is an *offer*.

A site sends the same few offers again and again. So what follows from the candidates alone is
worked out once for each offer.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

from adclick.loop.policy.hashing import Feature
from adclick.model.inputs import FeatureSpec
from adclick.model.names import Value, level_of
from adclick.model.scorer import Candidates, Scorer
from adclick.registry.card import Definition

# An ad is known by a hash, so that nothing that is stored holds its levels.
Ad = int
Columns = Mapping[str, Sequence[Value]]

# These bound the memory: so many offers are kept, whose cells take up to so many characters.
_MOST_OFFERS = 256
_MOST_CHARACTERS = 4_000


def ads_of(features: Iterable[Feature | FeatureSpec], candidates: Columns, count: int) -> list[Ad]:
    """Returns each candidate's ad, which follows from its levels, in any spelling.

    Its numbers play no part, since a price or a bid may change while the ad stays the same.
    The levels' hashes are joined by XOR, so the order of the features plays none either.
    """
    ads = [0] * count
    for feature in features:
        if feature.kind == "categorical" and feature.name in candidates:
            for place, cell in enumerate(candidates[feature.name]):
                ads[place] ^= _hash_of_level(feature.name, cell)
    return ads


class Offer:
    """The candidates by feature, and what one saved model makes of them. It never changes."""

    def __init__(self, model: Definition, scorer: Scorer, columns: Columns, count: int) -> None:
        self.columns = columns
        self.count = count
        self._model = model
        self._scorer = scorer

    @cached_property
    def candidates(self) -> Candidates:
        return self._scorer.read_candidates(self.columns, self.count)

    @cached_property
    def ads(self) -> tuple[Ad, ...]:
        return tuple(ads_of(self._model.features, self.columns, self.count))


class Offers:
    """The latest offers that were made to one saved model."""

    def __init__(self, model: Definition, scorer: Scorer) -> None:
        self._model = model
        self._scorer = scorer
        self._by_text: dict[str, Offer] = {}

    def of(self, columns: Columns, count: int) -> Offer:
        # As text, 1 and 1.0 differ, and a lookup takes one hash.
        text = f"{count} {columns}"
        offer = self._by_text.get(text)
        if offer is None:
            offer = Offer(self._model, self._scorer, columns, count)
            self._keep(text, offer)
        return offer

    def _keep(self, text: str, offer: Offer) -> None:
        if len(text) > _MOST_CHARACTERS:
            return
        if len(self._by_text) == _MOST_OFFERS:
            self._by_text.clear()
        self._by_text[text] = offer


def hashed(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest)


@lru_cache(20_000, typed=True)
def _hash_of_level(name: str, cell: Value) -> int:
    """An empty cell adds nothing, so an ad stays the same when a feature is declared."""
    level = level_of(cell)
    return 0 if level is None else hashed(f"{name}={level.casefold()}")
