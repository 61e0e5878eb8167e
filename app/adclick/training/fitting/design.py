"""The design of a fit: the terms that can be made of a dataset, and their matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Feature, Numeric
from adclick.model.terms import AnyTerm, Curve, Levels, Line, Pair
from adclick.model.terms.line import Scaler
from adclick.model.terms.pair import RANGES, Side
from adclick.model.terms.term import Entry, Values
from adclick.tables.dataset import Dataset

_MOST_PAIRED = 40
_MOST_SCREENED_LEVELS = 300
# Up to this many products, a dense step of the solver is quicker than a sparse one.
_DENSE_PRODUCTS = 20_000_000
# So many rows are filled at a time, which then stay in the processor's cache.
_ROWS_AT_ONCE = 16_384

# Pairs of features, by their names.
Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Shape:
    """A model's hyperparameters: its choice of terms, and each kind's penalty.

    A C is an inverse penalty, as in scikit-learn. `c` is that of lines and levels.
    """

    c: float = 1
    curves: tuple[str, ...] = ()
    curve_c: float = 1 / 9
    pairs: Pairs = ()
    pair_c: float = 1 / 9
    # A number takes part in a pair as up to so many ranges.
    ranges: int = RANGES
    # By a term's inputs, a C of its own, which stands in place of its kind's.
    own_cs: tuple[tuple[tuple[str, ...], float], ...] = ()

    @property
    def unpaired(self) -> "Shape":
        """Returns the shape that pairs are screened against."""
        return Shape(self.c, self.curves, self.curve_c)

    @cached_property
    def _own_cs(self) -> dict[tuple[str, ...], float]:
        return dict(self.own_cs)

    def c_of(self, term: AnyTerm) -> float:
        if term.inputs in self._own_cs:
            return self._own_cs[term.inputs]
        if term.kind == "curve":
            return self.curve_c
        if term.kind == "pair":
            return self.pair_c
        return self.c


class Design:
    """Each input's values in a dataset, from which the terms of any shape are made."""

    def __init__(self, features: Sequence[Feature], data: Dataset, scaler: Scaler) -> None:
        self.data = data
        self.scaler = scaler
        self.features = {feature.name: feature for feature in features}
        self.values: Values = {feature.name: _values(feature, data) for feature in features}
        # Each term is made once, so that its identity can name its part of a matrix.
        self._main_term = cache(self._new_main_term)
        self._pair = cache(self._new_pair)
        self.side = cache(self._new_side)
        self._parts: dict[int, Part] = {}
        # Folds with the same terms share a matrix, which is freed when the last of them moves on.
        self._matrices: WeakValueDictionary[tuple[int, ...], Matrix] = WeakValueDictionary()

    def on(self, data: Dataset) -> "Design":
        """Returns a design of the same inputs on other rows."""
        if data is self.data:
            return self
        return Design(list(self.features.values()), data, self.scaler)

    @cached_property
    def places_to_screen(self) -> dict[str, Codes]:
        """Returns each row's level or range in the most varied inputs, where pairs are sought."""
        places = {}
        variety = {}
        for name in self.features:
            uncapped = self.side(name, RANGES).places(self.values)
            places[name] = np.minimum(uncapped, _MOST_SCREENED_LEVELS)
            variety[name] = np.count_nonzero(np.bincount(places[name]))
        varied = [name for name in places if variety[name] > 1]
        most_varied = sorted(varied, key=lambda name: -variety[name])[:_MOST_PAIRED]
        return {name: places[name] for name in varied if name in most_varied}

    def terms(self, shape: Shape) -> list[AnyTerm]:
        """Returns a term for each feature, and then the pairs."""
        curves = set(shape.curves)
        main = [self._main_term(name, name in curves) for name in self.features]
        pairs = [self._pair(first, second, shape.ranges) for first, second in shape.pairs]
        return [*main, *pairs]

    def matrix(self, terms: Sequence[AnyTerm]) -> "Matrix":
        """Returns the matrix of some of this design's own terms, each at a C of 1."""
        identities = tuple(map(id, terms))
        matrix = self._matrices.get(identities)
        if matrix is None:
            matrix = Matrix([self._part(term) for term in terms], len(self.data))
            self._matrices[identities] = matrix
        return matrix

    def cells(self, shape: Shape) -> int:
        """Returns how many cells of the shape's matrix are filled."""
        in_a_row = sum(len(self._part(term).entries) for term in self.terms(shape))
        return in_a_row * len(self.data)

    def _part(self, term: AnyTerm) -> "Part":
        if id(term) not in self._parts:
            self._parts[id(term)] = Part.of(term, self.values)
        return self._parts[id(term)]

    def _new_main_term(self, name: str, curved: bool) -> AnyTerm:
        feature = self.features[name]
        values = self.values[name]
        weights = self.data.weights
        if not isinstance(feature, Numeric):
            return Levels.of(feature, values, weights)
        if curved:
            curve = Curve.of(feature, values, weights)
            if len(curve.knots) > 2:  # Two knots would be a straight line.
                return curve
        return Line.of(feature, values, weights, self.scaler)

    def _new_side(self, name: str, ranges: int) -> Side:
        return Side.of(self.features[name], self.values[name], self.data.weights, ranges)

    def _new_pair(self, first: str, second: str, ranges: int) -> Pair:
        sides = self.side(first, ranges), self.side(second, ranges)
        return Pair.of(sides, self.values, self.data.weights)


def _values(feature: Feature, data: Dataset) -> Any:
    """Returns a feature's values, with codes in the smallest type, since a long table has many."""
    values, _ = feature.read_all(data.features[feature.name])
    if isinstance(feature, Numeric):
        return values
    highest_code = len(feature.levels) + 1
    return values.astype(np.min_scalar_type(highest_code))


class Nonzeros(NamedTuple):
    """A sparse matrix in coordinate form. The three arrays have a value for each cell."""

    rows: Codes
    columns: Codes
    values: Floats


class Part(NamedTuple):
    """One term's columns of the design matrix, and its block of the penalty."""

    width: int
    entries: list[Entry]
    penalty: Nonzeros

    @classmethod
    def of(cls, term: AnyTerm, values: Values, penalty: Any = None) -> "Part":
        """Makes a term's part. `penalty` is a diagonal (width,) or a matrix (width, width)."""
        if penalty is None:
            penalty = term.penalty()
        if penalty.ndim == 1:
            diagonal = np.arange(term.width)
            cells = Nonzeros(diagonal, diagonal, penalty)
        else:
            cells = Nonzeros(*sparse.find(penalty))
        return cls(term.width, term.design(values), cells)


# The intercept is a column of ones, with no penalty.
_INTERCEPT = Part(
    width=1,
    entries=[Entry(column=0, value=1)],
    penalty=Nonzeros(np.zeros(1, np.intp), np.zeros(1, np.intp), np.zeros(1)),
)


class Matrix:
    """The design matrix and the penalty of some parts, after a column for the intercept.

    `columns` has the shape (rows, width), and the penalty (width, width).
    """

    def __init__(self, parts: Sequence[Part], rows: int) -> None:
        parts = [_INTERCEPT, *parts]
        self.widths = [part.width for part in parts]
        is_small = rows * sum(self.widths) ** 2 <= _DENSE_PRODUCTS
        self.columns = side_by_side(parts, rows, dense=is_small)
        # The cells are counted with the zeros among them, as in a row that a pair has no cell for.
        self.cells: int = self.columns.size
        if sparse.issparse(self.columns):
            self.columns.eliminate_zeros()  # They can be a third of each product's work.
        penalty = _block_diagonal(parts)
        self._penalty = penalty.toarray() if is_small else penalty

    def penalty(self, cs: Sequence[float] = ()) -> Any:
        """Returns the penalty matrix, with each term's block divided by its C if `cs` is given."""
        if not cs:
            return self._penalty
        factors = 1 / np.array([1, *cs])  # The first is the intercept's.
        by_column = np.repeat(factors, self.widths)
        if not sparse.issparse(self._penalty):
            return self._penalty * by_column
        scaled = self._penalty.copy()
        scaled.data *= by_column[scaled.indices]
        return scaled


def _block_diagonal(parts: Sequence[Part]) -> Any:
    """Returns the parts' penalties as one sparse matrix."""
    rows = []
    columns = []
    values = []
    width = 0
    for part in parts:
        # Each block starts on the diagonal, where the one before it ends.
        rows.append(part.penalty.rows + width)
        columns.append(part.penalty.columns + width)
        values.append(part.penalty.values)
        width += part.width
    cells = np.concatenate(rows), np.concatenate(columns)
    return sparse.csr_array((np.concatenate(values), cells), shape=(width, width))


class _PlacedEntry(NamedTuple):
    """One cell in each row of a matrix. `column` and `value` are scalars, or of shape (rows,)."""

    # The first column of the entry's term, from which `column` counts.
    start: int
    column: Any
    value: Any

    def columns_in(self, rows: slice) -> Any:
        """Returns the matrix's column that holds the cell, for each of these rows."""
        return self.start + _in_rows(self.column, rows)

    def values_in(self, rows: slice) -> Any:
        return _in_rows(self.value, rows)


def side_by_side(parts: Sequence[Part], rows: int, dense: bool = False) -> Any:
    """Returns the parts' columns as one matrix, which is sparse unless `dense` or all are lines."""
    widths = [part.width for part in parts]
    starts = np.cumsum([0, *widths], dtype=np.int32)
    entries = []
    for start, part in zip(starts[:-1], parts, strict=True):
        for entry in part.entries:
            entries.append(_PlacedEntry(start, entry.column, entry.value))
    width = sum(widths)
    all_are_lines = all(np.isscalar(entry.column) for entry in entries)
    if dense or all_are_lines:
        return _dense(entries, rows, width)
    return _sparse(entries, rows, width)


def _dense(entries: Sequence[_PlacedEntry], rows: int, width: int) -> Floats:
    transposed = np.zeros((width, rows))  # It is quicker to fill column by column.
    for entry in entries:
        every_row = slice(None) if np.isscalar(entry.column) else np.arange(rows)
        transposed[entry.start + entry.column, every_row] += entry.value
    return transposed.T


def _sparse(entries: Sequence[_PlacedEntry], rows: int, width: int) -> Any:
    """Returns a CSR matrix. Each row has as many cells, so they are written with no sorting."""
    cells_in_a_row = len(entries)
    shape = rows, cells_in_a_row
    columns = np.empty(shape, np.int32)  # SGDClassifier takes no wider indices.
    values = np.empty(shape)
    for first in range(0, rows, _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        for place, entry in enumerate(entries):
            columns[some, place] = entry.columns_in(some)
            values[some, place] = entry.values_in(some)

    index_type = sparse.get_index_dtype(maxval=columns.size)
    row_starts = np.arange(0, columns.size + 1, cells_in_a_row, dtype=index_type)
    compressed_rows = values.ravel(), columns.ravel(), row_starts
    return sparse.csr_array(compressed_rows, shape=(rows, width))


def _in_rows(scalar_or_array: Any, rows: slice) -> Any:
    return scalar_or_array if np.isscalar(scalar_or_array) else scalar_or_array[rows]
