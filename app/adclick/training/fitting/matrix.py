"""The matrices of a fit: the terms' columns side by side, and the penalty on them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from adclick.model.terms import AnyTerm
from adclick.model.terms.term import Entry, Values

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
