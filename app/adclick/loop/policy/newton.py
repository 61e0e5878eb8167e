"""Newton's method for many penalised logistic regressions at once, on one sparse design matrix.

The service does without SciPy. Each regression is a filter of `filters.py`. The last axis of each
array runs over the filters, so one product serves them all.
"""

from typing import Any, NamedTuple

import numpy as np

from adclick.loop.policy.hashing import Crossed, Singles
from adclick.model.arrays import Floats

# No row's log-odds move further in one of Newton's steps.
_LARGEST_STEP = 1.5
_MOST_NEWTON_STEPS = 6
_CONJUGATE_GRADIENT_STEPS = 5
# Log-odds beyond this make no difference to a probability.
LARGEST_LOG_ODDS = 30
# This keeps a filter that has nothing left to solve from dividing by 0.
_TINY = 1e-20


class Outcomes(NamedTuple):
    """What some rows teach. Each array has an entry for each row."""

    # The log-odds to which the weights add.
    offsets: Floats
    impressions: Floats
    clicks: Floats
    # The clicks that came after their impressions had been learned for good, as not clicked.
    stragglers: Floats

    def log_loss(self, log_odds: Any) -> Any:
        """Returns the sum over the rows of impressions * log(1 + odds) - clicks * log(odds)."""
        return self.impressions @ np.logaddexp(0, log_odds) - self.clicks @ log_odds


class Design:
    """The matrix X, with a row for each example and a column for each slot in use.

    Every row has the same number of entries, its width. A vector by row has the shape (rows,
    filters), and one by column has (columns, filters).
    """

    def __init__(self, crossed: Crossed) -> None:
        width = crossed.slots.shape[1]
        slots, first_entries, column_of_entry, entries_in_column = np.unique(
            crossed.slots.ravel(), return_index=True, return_inverse=True, return_counts=True
        )
        # Each column's slot, and the group of its weight.
        self.slots = slots
        self.groups = crossed.groups[first_entries % width]

        # The entries by row, for X v.
        self._columns = column_of_entry.reshape(crossed.slots.shape)  # (rows, width)
        self._values = crossed.values[:, None, :]  # (rows, 1, width)

        # The same entries as compressed sparse columns, for X' v.
        order = column_of_entry.argsort(kind="stable")
        self._rows_by_column = order // width  # (entries,)
        self._values_by_column = crossed.values.ravel()[order, None]  # (entries, 1)
        self._column_starts = entries_in_column.cumsum() - entries_in_column  # (columns,)

    def times(self, by_column: Singles) -> Singles:
        """Returns X v."""
        by_entry = by_column.take(self._columns, axis=0)  # (rows, width, filters)
        by_row: Singles = (self._values @ by_entry)[:, 0]
        return by_row

    def transposed_times(self, by_row: Singles) -> Singles:
        """Returns X' v."""
        return self._column_sums(by_row, self._values_by_column)

    def diagonal(self, curvatures: Singles) -> Singles:
        """Returns the diagonal of X' C X, where C holds the rows' curvatures."""
        return self._column_sums(curvatures, self._values_by_column**2)

    def _column_sums(self, by_row: Singles, factors: Singles) -> Singles:
        entries = by_row.take(self._rows_by_column, axis=0)
        entries *= factors
        sums: Singles = np.add.reduceat(entries, self._column_starts)
        return sums


class Mode(NamedTuple):
    """The likeliest weights, given their priors and some rows."""

    # How far each weight lies from its prior's mean.
    moves: Singles  # (columns, filters)
    # The second derivative of each row's loss there.
    curvatures: Singles  # (rows, filters)


def find_mode(design: Design, outcomes: Outcomes, log_odds: Singles, precisions: Singles) -> Mode:
    """Returns the mode of the posterior. `log_odds` are the rows' at the priors' means.

    The moves m minimise

        log loss + precisions * m² / 2 + stragglers * (X m)² / 2

    The last term is for clicks whose impressions have been learned already, so that nothing else
    would hold them back. With it, one more click after n raises the odds by about 1 / n.
    """
    # These have the shape (rows, 1).
    impressions = outcomes.impressions[:, None].astype(np.float32)
    clicks = outcomes.clicks[:, None].astype(np.float32)
    stragglers = outcomes.stragglers[:, None].astype(np.float32)

    def curvatures(chances: Singles) -> Any:
        return impressions * chances * (1 - chances) + stragglers

    moves = np.zeros_like(precisions)  # m
    row_moves = np.zeros_like(log_odds)  # X m
    for _ in range(_MOST_NEWTON_STEPS):
        chances = _expit(log_odds + row_moves)
        residuals = clicks - impressions * chances - stragglers * row_moves
        # This is the gradient of the log-posterior, so it points to a lower loss.
        gradient = design.transposed_times(residuals) - precisions * moves
        step = _newton_step(design, curvatures(chances), precisions, gradient)
        row_step = design.times(step)
        # Far from the truth, as on the first day, a whole step would overshoot.
        largest = np.abs(row_step).max(axis=0)  # (filters,)
        damping = _LARGEST_STEP / largest.clip(min=_LARGEST_STEP)
        moves += damping * step
        row_moves += damping * row_step
        if largest.max() < _LARGEST_STEP / 2:
            break
    chances = _expit(log_odds + row_moves)
    return Mode(moves, curvatures(chances))


def _newton_step(
    design: Design, curvatures: Singles, precisions: Singles, gradient: Singles
) -> Singles:
    """Returns about the s for which H s = gradient, where the Hessian H is X' C X + precisions.

    The method is conjugate gradients, with the diagonal of H as its (Jacobi) preconditioner.
    """

    def hessian_times(vector: Singles) -> Singles:
        product = design.transposed_times(curvatures * design.times(vector))
        product += precisions * vector
        return product

    preconditioner = 1 / (precisions + design.diagonal(curvatures))
    step = np.zeros_like(gradient)
    residual = gradient.copy()
    direction = preconditioner * residual
    # The residual's squared norm, in the preconditioner's metric.
    norm = _dot(residual, direction)
    for _ in range(_CONJUGATE_GRADIENT_STEPS):
        change_of_gradient = hessian_times(direction)
        length = norm / _dot(direction, change_of_gradient)
        step += length * direction
        residual -= length * change_of_gradient
        norm_before = norm
        norm = _dot(preconditioner, residual**2)
        direction = preconditioner * residual + norm / norm_before * direction
    return step


def _dot(first: Singles, second: Singles) -> Any:
    """Returns each filter's dot product, as a divisor that is never 0."""
    return (first * second).sum(axis=0) + _TINY


def _expit(log_odds: Singles) -> Any:
    bounded = log_odds.clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
    return 1 / (1 + np.exp(-bounded))
