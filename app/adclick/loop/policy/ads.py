"""What makes two candidates the same ad."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from adclick.loop.policy.encoding import Feature
from adclick.model.inputs import FeatureSpec
from adclick.model.names import Value, level_of

# An ad is known by a hash, so that nothing that is stored holds its levels.
Ad = int


def ads_of(
    features: Iterable[Feature | FeatureSpec], candidates: Mapping[str, Sequence[Value]], count: int
) -> list[Ad]:
    """Returns each candidate's ad, which follows from its levels, in any spelling.

    Its numbers play no part, since a price or a bid may change while the ad stays the same.
    """
    ads = [0] * count
    for feature in features:
        if feature.kind == "categorical" and feature.name in candidates:
            for place, cell in enumerate(candidates[feature.name]):
                ads[place] ^= _part(feature.name, cell)
    return ads


def hashed(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest)


@lru_cache(20_000, typed=True)
def _part(name: str, cell: Value) -> int:
    """An empty cell adds nothing, so an ad stays the same when a feature is declared."""
    level = level_of(cell)
    return 0 if level is None else hashed(f"{name}={level.casefold()}")
