"""A sparse design matrix X, with a row for each example and a column for each slot in use.

The service does without SciPy. The last axis of each vector runs over the filters, so one product
serves them all.
"""

from typing import Any, NamedTuple

import numpy as np

from adclick.loop.policy.hashing import Crossed, Singles
from adclick.model.arrays import Floats

# No row's log-odds move further in one of Newton's steps.
_LARGEST_STEP = 1.5
_MOST_STEPS = 6
# Log-odds beyond this make no difference to a probability.
CERTAIN = 30
_ITERATIONS = 5
# This keeps a filter that has nothing left to solve from dividing by 0.
_TINY = 1e-20


class Outcomes(NamedTuple):
    """What some rows teach. Each array has an entry for each row."""

    # The log-odds to which the weights add.
    offsets: Floats
    impressions: Floats
    clicks: Floats
    stragglers: Floats

    def log_loss(self, log_odds: Any) -> Any:
        """Returns the sum over the rows of impressions * log(1 + odds) - clicks * log(odds)."""
        return self.impressions @ np.logaddexp(0, log_odds) - self.clicks @ log_odds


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


def newton(
    design: Design, outcomes: Outcomes, log_odds: Singles, precisions: Singles
) -> tuple[Singles, Singles]:
    """Returns how far each weight moves to its likeliest value, and each row's curvature there.

    The moves m minimise: log loss + precisions * m² / 2 + stragglers * (X m)² / 2.

    The last term is for clicks whose impressions have been learned already, so that nothing else
    would hold them back. With it, one more click after n raises the odds by about 1 / n.
    """
    impressions = outcomes.impressions[:, None].astype(np.float32)
    clicks = outcomes.clicks[:, None].astype(np.float32)
    stragglers = outcomes.stragglers[:, None].astype(np.float32)
    moves = np.zeros_like(precisions)
    row_moves = np.zeros_like(log_odds)

    def curvatures(chances: Singles) -> Any:
        return impressions * chances * (1 - chances) + stragglers

    for _ in range(_MOST_STEPS):
        chances = _expit(log_odds + row_moves)
        surprises = clicks - impressions * chances - stragglers * row_moves
        gradient = design.transposed_times(surprises) - precisions * moves
        step = design.solve(curvatures(chances), precisions, gradient)
        row_step = design.times(step)
        # Far from the truth, as on the first day, a whole step would overshoot.
        sizes = np.abs(row_step).max(axis=0)
        share = _LARGEST_STEP / sizes.clip(_LARGEST_STEP)
        moves += share * step
        row_moves += share * row_step
        if sizes.max() < _LARGEST_STEP / 2:
            break
    return moves, curvatures(_expit(log_odds + row_moves))


def _expit(log_odds: Singles) -> Any:
    return 1 / (1 + np.exp(-log_odds.clip(-CERTAIN, CERTAIN)))
