"""A sparse design matrix X, with a row for each example and a column for each slot in use.

The service does without SciPy. The last axis of each vector runs over the filters, so one product
serves them all.
"""

import numpy as np

from adclick.loop.policy.encoding import Crossed, Singles

_ITERATIONS = 5
# This keeps a filter that has nothing left to solve from dividing by 0.
_TINY = 1e-20


class Design:
    def __init__(self, crossed: Crossed) -> None:
        width = crossed.slots.shape[1]
        self.slots, firsts, columns, counts = np.unique(
            crossed.slots.ravel(), return_index=True, return_inverse=True, return_counts=True
        )
        self.groups = crossed.groups[firsts % width]

        # The entries by row, with the shapes (rows, width) and (rows, 1, width).
        self._columns = columns.reshape(crossed.slots.shape)
        self._values = crossed.values[:, None, :]

        # The same entries in the order of their columns.
        order = columns.argsort(kind="stable")
        self._rows_by_column = order // width
        self._values_by_column = crossed.values.ravel()[order, None]
        self._column_starts = counts.cumsum() - counts

    def times(self, by_column: Singles) -> Singles:
        """Returns X v."""
        by_row: Singles = (self._values @ by_column.take(self._columns, axis=0))[:, 0]
        return by_row

    def transposed_times(self, by_row: Singles) -> Singles:
        """Returns X' v."""
        return self._column_sums(by_row, self._values_by_column)

    def diagonal(self, curvatures: Singles) -> Singles:
        """Returns the diagonal of X' C X, where C holds the rows' curvatures."""
        return self._column_sums(curvatures, self._values_by_column**2)

    def solve(self, curvatures: Singles, precisions: Singles, gradient: Singles) -> Singles:
        """Returns Newton's step: the s for which (X' C X + precisions) s = gradient.

        The method is conjugate gradients, with the diagonal as its (Jacobi) preconditioner.
        """
        scaling = 1 / (precisions + self.diagonal(curvatures))
        step = np.zeros_like(gradient)
        residual = gradient.copy()
        direction = scaling * residual
        size = (residual * direction).sum(axis=0) + _TINY
        for _ in range(_ITERATIONS):
            image = self.transposed_times(curvatures * self.times(direction))
            image += precisions * direction
            length = size / ((direction * image).sum(axis=0) + _TINY)
            step += length * direction
            residual -= length * image
            size_before = size
            size = (scaling * residual**2).sum(axis=0) + _TINY
            direction = scaling * residual + size / size_before * direction
        return step

    def _column_sums(self, by_row: Singles, factors: Singles) -> Singles:
        entries = by_row.take(self._rows_by_column, axis=0)
        entries *= factors
        sums: Singles = np.add.reduceat(entries, self._column_starts)
        return sums
