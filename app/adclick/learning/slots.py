"""Feature hashing: which learned weights add up for a visitor and a candidate.

There is an overall weight, one for each of the visitor's values, one for each of the candidate's,
and one for each pair of a visitor's value with a candidate's. A weight's slot in the table is a
hash of its values (Weinberger et al., "Feature Hashing for Large Scale Multitask Learning", 2009).
So the table has one size whatever callers send, and it holds none of their levels.
"""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import FeatureSpec, rounded
from adclick.model.names import Value, level_of

Hashes = NDArray[np.uint64]
Columns = Mapping[str, Sequence[Any]]

# The kinds of weight, and for each the bits of its slots.
OVERALL, VISITOR, CANDIDATE, PAIR = range(4)
_BITS = np.array([0, 16, 18, 18])
_STARTS = np.cumsum([0, *2**_BITS])
SLOTS = int(_STARTS[-1])
MOST_VISITOR_FEATURES, MOST_CANDIDATE_FEATURES = 40, 8
# A number is binned by the quintiles of this many of its first values.
_RANGES, _FIRST_VALUES = 5, 200


class Encoder:
    """Hashes features' values. It learns each number's ranges once, and then keeps them."""

    def __init__(self, edges: dict[str, list[float]], ranged_since: dict[str, float]) -> None:
        self.edges, self.ranged_since = edges, ranged_since
        self._first_values: dict[str, list[float]] = {}

    def watch(self, features: Sequence[FeatureSpec], columns: Columns, since: float) -> None:
        """Notes the numbers of rows from that time on, until there are enough to set ranges by."""
        for name in (f.name for f in features if f.kind == "numeric" and f.name not in self.edges):
            values = self._first_values.setdefault(name, [])
            values += (value for value in columns[name] if value is not None)
            if len(values) >= _FIRST_VALUES:
                cuts = np.quantile(self._first_values.pop(name), np.arange(1, _RANGES) / _RANGES)
                # They are rounded, since they outlast `prune` and a cut may be one visitor's value.
                self.edges[name] = sorted({rounded(cut, span=np.ptp(cuts)) for cut in cuts})
                self.ranged_since[name] = since

    def as_when_shown(self, columns: Columns, shown_at: Floats) -> Columns:
        """Returns the rows without the numbers that had no ranges yet when they were shown.

        A late click must add to the same weights as its impression did.
        """
        columns = dict(columns)
        for name, since in self.ranged_since.items():
            if name in columns and (is_early := shown_at < since).any():
                cells = zip(columns[name], is_early, strict=True)
                columns[name] = [None if early else cell for cell, early in cells]
        return columns

    def hashes(self, feature: FeatureSpec, cells: Sequence[Value]) -> list[int]:
        name = feature.name
        if feature.kind == "numeric":
            edges = self.edges.get(name)
            cells = [_range_of(cell, edges) if edges else None for cell in cells]
        return [_hash(name, cell) for cell in cells]

    def slots(
        self, features: Sequence[FeatureSpec], visitors: Columns, candidates: Columns
    ) -> Codes:
        """Returns a row of slots for each candidate. `visitors` has one each, or one for all."""
        theirs = self._side(features, visitors, MOST_VISITOR_FEATURES)
        own = self._side(features, candidates, MOST_CANDIDATE_FEATURES)
        shifts, starts = _layout(len(own), len(theirs))
        # The product of two odd hashes is a hash of both, and its highest bits are the best.
        products = (own.T[:, :, None] * theirs.T[:, None, :]).reshape(-1, len(starts))
        return np.asarray((products >> shifts).view(np.intp) + starts)

    def _side(self, features: Sequence[FeatureSpec], columns: Columns, most: int) -> Hashes:
        """Returns a row of ones, which stands for no feature, then one of hashes per feature."""
        rows = [self.hashes(f, columns[f.name]) for f in features if f.name in columns][:most]
        return np.array([[1] * (len(rows[0]) if rows else 1), *rows], np.uint64)


def kinds_of(slots: Codes) -> Codes:
    return _STARTS.searchsorted(slots, "right") - 1


@cache
def _layout(candidate_rows: int, visitor_rows: int) -> tuple[Hashes, Codes]:
    """Returns, for each slot of a row, the shift down to its kind's bits, and the kind's start."""
    has_candidate, has_visitor = np.arange(candidate_rows) > 0, np.arange(visitor_rows) > 0
    kinds = (CANDIDATE * has_candidate[:, None] + VISITOR * has_visitor).ravel()
    # The overall weight's product is 1, which any shift makes 0.
    return (64 - _BITS.clip(1)[kinds]).astype(np.uint64), _STARTS[kinds]


def _range_of(number: Any, edges: list[float]) -> int | None:
    return None if number is None or math.isnan(number) else bisect_left(edges, number)


@lru_cache(20_000)
def _hash(name: str, cell: Value) -> int:
    key = f"{name}={(level_of(cell) or '').casefold()}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) | 1
