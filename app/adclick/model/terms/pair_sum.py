"""The sum of many pairs, scored at once.

A model may have hundreds of pairs, but they share a few sides. So a row's place on each side is
found once, and the pairs' tables lie end to end, zeros and all, in one array:

    added = Σ table[the pair's start + first place · places on the second side + second place]
"""

from collections.abc import Mapping, Sequence

import numpy as np

from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Feature
from adclick.model.terms import AnyTerm, Pair
from adclick.model.terms.pair import Side
from adclick.model.terms.term import Values

# A pair with a larger table is mostly zeros, and searches its own cells instead.
_LARGEST_TABLE = 4_096
# Fewer pairs are quicker one by one.
_FEWEST_PAIRS = 6
# So many weights are looked up at a time, which then stay in the processor's cache.
_WEIGHTS_AT_ONCE = 16_384


class PairSum:
    """Scores as the sum of its pairs does."""

    def __init__(self, pairs: Sequence[Pair], features: Mapping[str, Feature]) -> None:
        # An input has several sides where a retraining cut it at other edges.
        sides: dict[Side, int] = {}
        for pair in pairs:
            for side in pair.sides:
                sides.setdefault(side, len(sides))
        self.inputs = tuple(side.input for side in sides)
        self._place_finders = [side.place for side in sides]
        self._places_finders = [side.places for side in sides]

        tables = [_table_of(pair, features) for pair in pairs]
        self._table = np.concatenate(tables, axis=None)
        # All the rest have the shape (pairs,).
        self._firsts = np.array([sides[pair.sides[0]] for pair in pairs])
        self._seconds = np.array([sides[pair.sides[1]] for pair in pairs])
        self._strides = np.array([table.shape[1] for table in tables])
        sizes = np.array([table.size for table in tables])
        self._starts = np.cumsum(sizes) - sizes

    def one(self, row: Values) -> float:
        places = np.array([find(row) for find in self._place_finders])
        cells = self._starts + places[self._firsts] * self._strides + places[self._seconds]
        return float(self._table[cells].sum())

    def many(self, columns: Values) -> Floats:
        """Does as `one` does, for each row. A column may be one value that holds for all rows."""
        by_side = [find(columns) for find in self._places_finders]
        rows = max((len(places) for places in by_side if places.ndim), default=1)
        places = np.empty((len(by_side), rows), np.intp)
        for side, places_on_side in enumerate(by_side):
            places[side] = places_on_side

        added = np.empty(rows)
        rows_at_once = _WEIGHTS_AT_ONCE // len(self._starts) + 1
        for first_row in range(0, rows, rows_at_once):
            some = slice(first_row, first_row + rows_at_once)
            added[some] = self._added_at(places[:, some])
        return added

    def _added_at(self, places: Codes) -> Floats:
        """Returns the sum for each row, from places of the shape (sides, rows)."""
        cells = places[self._firsts]  # (pairs, rows)
        cells *= self._strides[:, np.newaxis]
        cells += places[self._seconds]
        cells += self._starts[:, np.newaxis]
        added: Floats = self._table.take(cells).sum(axis=0)
        return added


def with_pairs_summed(
    terms: Sequence[AnyTerm], features: Mapping[str, Feature]
) -> Sequence[AnyTerm | PairSum]:
    """Returns terms that add up to the same, with the small pairs as one where they are many."""
    small_pairs = []
    others = []
    for term in terms:
        if isinstance(term, Pair) and np.prod(_shape_of(term, features)) <= _LARGEST_TABLE:
            small_pairs.append(term)
        else:
            others.append(term)
    if len(small_pairs) < _FEWEST_PAIRS:
        return terms
    return [*others, PairSum(small_pairs, features)]


def _shape_of(pair: Pair, features: Mapping[str, Feature]) -> list[int]:
    """Returns how many places each side has."""
    return [side.size(features[side.input]) for side in pair.sides]


def _table_of(pair: Pair, features: Mapping[str, Feature]) -> Floats:
    """Returns the weight at any two places, with the shape (first places, second places)."""
    table = np.zeros(_shape_of(pair, features))
    first_places, second_places = zip(*pair.cells, strict=True)
    table[first_places, second_places] = pair.weights
    return table
