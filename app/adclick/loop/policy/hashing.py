"""Feature hashing: which learned weights add up for a visitor and a candidate.

There is an overall weight, one for each of the visitor's values, one for each of the candidate's,
and one for each pair of a visitor's value with a candidate's. With "no feature" as a value on both
sides, each of them is a pair:

                  no feature    device=phone
    no feature    OVERALL       VISITOR
    ad=A          CANDIDATE     PAIR

A weight's *slot* is its index in one large table, and is a hash of its values (Weinberger et al.,
"Feature Hashing for Large Scale Multitask Learning", 2009). So the table has one size whatever
callers send, and it holds none of their levels. A slot of the page is a *position* here.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from adclick.model.arrays import Codes
from adclick.model.inputs import Kind, rounded
from adclick.model.names import Value, level_of
from adclick.registry.card import Definition

Hashes = NDArray[np.uint64]
Singles = NDArray[np.float32]
# A `Cell`, in an array.
CELL = np.dtype([("hash", np.uint64), ("value", np.float32)])

# The kinds of weight. OVERALL is 0, and PAIR is VISITOR + CANDIDATE, so the sides' kinds add up.
OVERALL, VISITOR, CANDIDATE, PAIR = range(4)
# Each kind has a part of the table, whose size is 2 to the power of its bits.
_BITS = np.array([0, 16, 18, 18])
_STARTS = np.cumsum([0, *2**_BITS])
# After those parts comes a weight for each position in a row of ads. The last ones share a weight.
_POSITIONS = 32
SLOTS = int(_STARTS[-1]) + _POSITIONS
# The weights of one input, or of one pair of inputs, are a group. A group shares a prior.
GROUPS_OF_A_KIND = 512
GROUPS = 4 * GROUPS_OF_A_KIND

MOST_VISITOR_FEATURES = 40
MOST_CANDIDATE_FEATURES = 8
# A number's ranges are set by this many of its first values.
FIRST_VALUES = 200
_RANGES = 5
# The outer quintiles of a normal distribution lie this many standard deviations apart.
_DEVIATIONS_BETWEEN_QUINTILES = 1.68
# A standardised number is cut off here, so that no absurd one can swing a slope.
_FARTHEST = 2.5


class Feature(NamedTuple):
    name: str
    kind: Kind


Features = tuple[Feature, ...]


class Input(NamedTuple):
    """One way in which a feature counts. A category has a level, and a number a range and slope."""

    name: str
    form: Literal["level", "range", "slope"]
    is_candidates: bool

    @property
    def feature(self) -> Feature:
        return Feature(self.name, "categorical" if self.form == "level" else "numeric")


class Cell(NamedTuple):
    """An input in one row: the hash that picks its weight, and what multiplies that."""

    hash: int
    value: float


# This cell stands for no feature, so its pairs are the other side's own weights.
NO_FEATURE = Cell(1, 1.0)


@dataclass(frozen=True)
class Ranges:
    """The quintiles of a number. They are set once, and then stay."""

    edges: list[float]
    # Ads that were shown before this time were learned without the number.
    since: float

    @classmethod
    def of(cls, numbers: Sequence[float], since: float) -> Self:
        cuts = np.quantile(numbers, np.arange(1, _RANGES) / _RANGES)
        # They are rounded, since they outlast `prune` and a cut may be one visitor's value.
        edges = {rounded(cut, span=np.ptp(cuts)) for cut in cuts}
        return cls(sorted(edges), since)

    def standardised(self, number: float) -> float:
        """Returns (number - center) / deviation, where the outer quintiles give both."""
        low = self.edges[0]
        high = self.edges[-1]
        if low == high:
            return 0.0
        deviation = (high - low) / _DEVIATIONS_BETWEEN_QUINTILES
        center = (low + high) / 2
        distance = (number - center) / deviation
        return round(max(-_FARTHEST, min(distance, _FARTHEST)), 1)


def features_of(model: Definition) -> Features:
    return tuple(Feature(feature.name, feature.kind) for feature in model.features)


def inputs_of(features: Sequence[Feature], candidate_names: Collection[str]) -> list[Input]:
    """Returns the inputs of the features that are learned from, the visitor's first."""
    of_visitor = [feature for feature in features if feature.name not in candidate_names]
    of_candidate = [feature for feature in features if feature.name in candidate_names]
    learned_from = of_visitor[:MOST_VISITOR_FEATURES] + of_candidate[:MOST_CANDIDATE_FEATURES]
    inputs = []
    for name, kind in learned_from:
        is_candidates = name in candidate_names
        if kind == "categorical":
            inputs.append(Input(name, "level", is_candidates))
        else:
            inputs.append(Input(name, "range", is_candidates))
            inputs.append(Input(name, "slope", is_candidates))
    return inputs


def encoded(input_: Input, cell: Value, ranges: Ranges | None) -> Cell:
    """Returns an input's cell. A number that has no ranges yet counts as empty."""
    name, form, _ = input_
    if form == "level":
        return _level(name, cell)
    if ranges is None or not isinstance(cell, int | float):
        return _level(name, None) if form == "range" else Cell(_hash(name, "slope"), 0.0)
    if form == "range":
        return _level(name, bisect_left(ranges.edges, cell))
    return Cell(_hash(name, "slope"), ranges.standardised(cell))


def encoded_column(
    input_: Input, column: Sequence[Value], ranges: Ranges | None
) -> NDArray[np.void]:
    """Returns an input's cell in each row. Each distinct value is encoded once."""
    places = {cell: place for place, cell in enumerate(set(column))}
    distinct = np.array([encoded(input_, cell, ranges) for cell in places], CELL)
    return distinct.take([places[cell] for cell in column])


class Side(NamedTuple):
    """The inputs of visitors, or of candidates. Both arrays have the shape (rows, 1 + inputs).

    The first column holds `NO_FEATURE`.
    """

    hashes: Hashes
    values: Singles

    @classmethod
    def of(cls, columns: Sequence[Sequence[Cell]]) -> Self:
        """Returns the side with these columns of cells, of which the first is `NO_FEATURE`'s."""
        hashes = [[cell.hash for cell in column] for column in columns]
        values = [[cell.value for cell in column] for column in columns]
        return cls(np.array(hashes, np.uint64).T, np.array(values, np.float32).T)

    @classmethod
    def of_one_row(cls, cells: Sequence[Cell]) -> Self:
        hashes, values = zip(*cells, strict=True)
        return cls(np.array([hashes], np.uint64), np.array([values], np.float32))


class Crossed(NamedTuple):
    """The weights that add up in each row. A row has one for each pair of its sides' columns."""

    slots: Codes  # (rows, weights)
    values: Singles  # (rows, weights)
    groups: Codes  # (weights,)

    def with_positions(self, positions: Codes) -> Self:
        """Adds a weight for how much less an ad is seen there than in the first position, 0.

        Like the overall weight, it is the same for all ads, and is free to be large.
        """
        slots = _STARTS[-1] + positions.clip(max=_POSITIONS - 1)
        return type(self)(
            np.column_stack([self.slots, slots]),
            np.column_stack([self.values, positions > 0]),
            np.append(self.groups, OVERALL * GROUPS_OF_A_KIND),
        )


class Layout:
    """Where the weights of some inputs lie in the table."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.visitor_inputs = [input_ for input_ in inputs if not input_.is_candidates]
        self.candidate_inputs = [input_ for input_ in inputs if input_.is_candidates]

        # The arrays below have an entry for each weight of a row. They go through the table of the
        # candidate's columns by the visitor's, line by line.
        visitor_kinds = [OVERALL] + [VISITOR] * len(self.visitor_inputs)
        candidate_kinds = [OVERALL] + [CANDIDATE] * len(self.candidate_inputs)
        kinds = np.add.outer(candidate_kinds, visitor_kinds).ravel()
        # A shift keeps as many of a hash's bits as its part of the table has. The overall weight's
        # hash is 1, which any shift makes 0.
        self._shifts = (64 - _BITS.clip(min=1)[kinds]).astype(np.uint64)
        self._starts = _STARTS[kinds]

        # A weight's group is hashed from its two inputs, as its slot is from their values.
        candidate_hashes = _hashes_of_inputs(self.candidate_inputs)
        visitor_hashes = _hashes_of_inputs(self.visitor_inputs)
        hashes = np.multiply.outer(candidate_hashes, visitor_hashes).ravel()
        high_bits = (hashes >> np.uint64(32)).astype(np.intp)
        self._groups = kinds * GROUPS_OF_A_KIND + high_bits % GROUPS_OF_A_KIND

    def crossed(self, visitors: Side, candidates: Side) -> Crossed:
        """Returns a row for each candidate. `visitors` has a row for each, or one for all.

        This is multiply-shift hashing, since the highest bits of a product are the best mixed:

            slot = the start of its kind's part + the highest bits of (one hash * the other)
        """
        # These have the shape (rows, the candidate's columns, the visitor's columns).
        hashes = candidates.hashes[:, :, None] * visitors.hashes[:, None, :]
        values = candidates.values[:, :, None] * visitors.values[:, None, :]

        shape = (len(candidates.hashes), len(self._starts))  # (rows, weights)
        high_bits = hashes.reshape(shape) >> self._shifts
        slots = self._starts + high_bits.view(np.intp)
        return Crossed(slots, values.reshape(shape), self._groups)


def kinds_of_slots(slots: Codes) -> Codes:
    return _STARTS.searchsorted(slots, "right") - 1


def _hashes_of_inputs(inputs: Sequence[Input]) -> Hashes:
    hashes = [_hash(input_.name, input_.form) for input_ in inputs]
    return np.array([NO_FEATURE.hash, *hashes], np.uint64)


@lru_cache(20_000)
def _level(name: str, cell: Value) -> Cell:
    return Cell(_hash(name, cell), 1.0)


@lru_cache(1_000)
def _hash(name: str, cell: Value) -> int:
    """Returns an odd number of 64 bits. Stored weights are found by it, so it must not change."""
    level = level_of(cell) or ""
    key = f"{name}={level.casefold()}".encode(errors="replace")
    digest = hashlib.blake2b(key, digest_size=8).digest()
    # A product of odd numbers is odd, so the hash of a pair never collapses to 0.
    return int.from_bytes(digest) | 1
