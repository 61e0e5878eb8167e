"""A dataset's values, and the terms that can be made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from adclick.model.arrays import Codes
from adclick.model.inputs import Feature, Numeric
from adclick.model.terms import AnyTerm, Curve, Levels, Line, Pair
from adclick.model.terms.line import Scaler
from adclick.model.terms.pair import Side
from adclick.model.terms.term import Entry, Values
from adclick.tables.dataset import Dataset

# The matrices of a fit: the terms' columns side by side, and the penalty on them.

# Up to this many products, a dense step of the solver is quicker than a sparse one.
_DENSE_PRODUCTS = 20_000_000
# So many rows are filled at a time, which then stay in the processor's cache.
_ROWS_AT_ONCE = 16_384


class Part(NamedTuple):
    """One term's columns, and the nonzero cells of its penalty."""

    width: int
    entries: list[Entry]
    penalty: tuple[Any, Any, Any]

    @classmethod
    def of(cls, term: AnyTerm, values: Values, penalty: Any = None) -> "Part":
        penalty = term.penalty() if penalty is None else penalty
        if penalty.ndim == 1:
            cells = np.arange(term.width), np.arange(term.width), penalty
        else:
            cells = sparse.find(penalty)
        return cls(term.width, term.design(values), cells)


_INTERCEPT = Part(1, [(0, 1)], (np.zeros(1, np.intp), np.zeros(1, np.intp), np.zeros(1)))


class Matrix:
    """The design matrix and the penalty of some parts, after a column for the intercept."""

    def __init__(self, parts: Sequence[Part], rows: int) -> None:
        parts = [_INTERCEPT, *parts]
        self.widths = [part.width for part in parts]
        width, starts = sum(self.widths), np.cumsum([0, *self.widths])
        is_small = rows * width**2 <= _DENSE_PRODUCTS
        self.columns = side_by_side(parts, rows, dense=is_small)
        down, across, values = map(np.concatenate, zip(*(p.penalty for p in parts), strict=True))
        corners = np.repeat(starts[:-1], [len(part.penalty[0]) for part in parts])
        penalty = sparse.csr_array((values, (corners + down, corners + across)), (width, width))
        self._penalty = penalty.toarray() if is_small else penalty

    def penalty(self, cs: Sequence[float] = ()) -> Any:
        """Returns the penalty matrix, with each term's part divided by its C if `cs` is given."""
        if not cs:
            return self._penalty
        scaled = self._penalty * np.repeat(1 / np.array([1, *cs]), self.widths)
        return scaled.tocsr() if sparse.issparse(scaled) else scaled


def side_by_side(parts: Sequence[Part], rows: int, dense: bool = False) -> Any:
    """Returns the parts' columns as one matrix, which is sparse unless `dense` or all are lines."""
    starts = np.cumsum([0, *(part.width for part in parts)], dtype=np.int32)
    entries = [(starts[n], *entry) for n, part in enumerate(parts) for entry in part.entries]
    if dense or all(np.isscalar(column) for _, column, _ in entries):
        matrix = np.zeros((starts[-1], rows))  # It is quicker to fill column by column.
        for start, column, value in entries:
            where = slice(None) if np.isscalar(column) else np.arange(rows)
            matrix[start + column, where] += value
        return matrix.T
    # Every row has the same number of cells, so they can be written in place, with no sorting.
    columns = np.empty((rows, len(entries)), np.int32)  # SGDClassifier takes no wider indices.
    values = np.empty(columns.shape)
    for first in range(0, rows, _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        for place, (start, column, value) in enumerate(entries):
            columns[some, place] = start + (column if np.isscalar(column) else column[some])
            values[some, place] = value if np.isscalar(value) else value[some]
    kind = sparse.get_index_dtype(maxval=columns.size)
    ends = np.arange(0, columns.size + 1, len(entries), dtype=kind)
    return sparse.csr_array((values.ravel(), columns.ravel(), ends), (rows, starts[-1]))


_MOST_PAIRED, _MOST_SCREENED_LEVELS = 40, 300


@dataclass(frozen=True)
class Shape:
    """A model's choice of terms, with each kind's inverse penalty, which is scikit-learn's C."""

    c: float = 1
    curves: tuple[str, ...] = ()
    curve_c: float = 1 / 9
    pairs: tuple[tuple[str, str], ...] = ()
    pair_c: float = 1 / 9

    def c_of(self, term: AnyTerm) -> float:
        return {"curve": self.curve_c, "pair": self.pair_c}.get(term.kind, self.c)


class Design:
    """Each input's values in a dataset, from which the terms of any shape are made."""

    def __init__(self, features: Sequence[Feature], data: Dataset, scaler: Scaler) -> None:
        self.data, self.scaler = data, scaler
        self.features = {feature.name: feature for feature in features}
        self.values: Values = {f.name: _values(f, data) for f in features}
        # Each term is made once, so that its identity can name its part of a matrix.
        self._main_term, self._pair = cache(self._new_main_term), cache(self._new_pair)
        self.side = cache(
            lambda name: Side.of(self.features[name], self.values[name], data.weights)
        )

    def on(self, data: Dataset) -> "Design":
        """Returns a design of the same inputs on other rows."""
        return self if data is self.data else Design([*self.features.values()], data, self.scaler)

    @cached_property
    def places_to_screen(self) -> dict[str, Codes]:
        """Returns each row's level or range in the most varied inputs, where pairs are sought."""
        places = {
            name: np.minimum(self.side(name).places(self.values), _MOST_SCREENED_LEVELS)
            for name in self.features
        }
        counts = {name: np.count_nonzero(np.bincount(places[name])) for name in places}
        varied = [name for name in sorted(counts, key=lambda n: -counts[n]) if counts[name] > 1]
        return {name: places[name] for name in places if name in varied[:_MOST_PAIRED]}

    def terms(self, shape: Shape) -> list[AnyTerm]:
        curves = set(shape.curves)
        main = [self._main_term(name, name in curves) for name in self.features]
        return [*main, *(self._pair(*pair) for pair in shape.pairs)]

    def _new_main_term(self, name: str, curved: bool) -> AnyTerm:
        feature, values, weights = self.features[name], self.values[name], self.data.weights
        if not isinstance(feature, Numeric):
            return Levels.of(feature, values, weights)
        if curved and len((curve := Curve.of(feature, values, weights)).knots) > 2:
            return curve
        return Line.of(feature, values, weights, self.scaler)

    def _new_pair(self, first: str, second: str) -> Pair:
        sides = self.side(first), self.side(second)
        return Pair.of(sides, self.values, self.data.weights)


def _values(feature: Feature, data: Dataset) -> Any:
    """Returns a feature's values, with codes in the smallest type, since a long table has many."""
    values = feature.read_all(data.features[feature.name])[0]
    if isinstance(feature, Numeric):
        return values
    return values.astype(np.min_scalar_type(len(feature.levels) + 1))
