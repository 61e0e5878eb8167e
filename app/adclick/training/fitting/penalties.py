"""A penalty for each term, by empirical Bayes.

A term's C is the variance of a Gaussian prior on its coefficients. The update of Fellner and Schall
moves each C toward the one under which the rows are likeliest (Wood and Fasiolo, 2017). So a term
that matters is left free, and one that is noise is flattened.
"""

from typing import Any

import numpy as np

from adclick.model.arrays import Bools, Floats
from adclick.training.fitting.design import Matrix
from adclick.training.fitting.solvers import Effort, hessian_diagonal, solve_with_hessian

# A term whose chi-square is below this lowers the sum of all rows' log loss by next to nothing.
_SMALLEST_CHI_SQUARE = 0.25
# The former C counts as this many degrees of freedom, so a term with few cannot swing far.
_DAMPING = 0.5
_PROBES = 4
_FOR_A_PROBE = Effort(tolerance=0.02, iterations=25)


def updated(cs: Floats, matrix: Matrix, coefficients: Floats, freedoms: Floats) -> Floats:
    """Returns each term's new C.

    With P for its penalty at a C of 1, and k for the damping:

        new C = (b' P b + k C) / (degrees of freedom + k)
    """
    roughness = _sums_by_term(coefficients * (matrix.penalty() @ coefficients), matrix)
    return (roughness + _DAMPING * cs) / (freedoms + _DAMPING)


def degrees_of_freedom(columns: Any, matrix: Matrix, curvatures: Floats, cs: Floats) -> Floats:
    """Returns how many of each term's coefficients the rows decide, rather than its penalty.

    That is the term's part of the diagonal of A = (X' W X + penalty)^-1 X' W X. The inverse would
    take too long, so the diagonal is estimated as the mean of z * (A z) over a few vectors z of
    random signs (Bekas, Kokiopoulou and Saad, 2007). `columns` is X, and `curvatures` is W.
    """
    penalty = matrix.penalty(cs.tolist())
    # In these units all coefficients are about equally sure, so that none swamps the others.
    scales = np.sqrt(hessian_diagonal(columns, curvatures) + penalty.diagonal())[:, None]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(scales), _PROBES))
    pulls = columns.T @ (curvatures[:, None] * (columns @ (signs / scales)))
    images = solve_with_hessian(columns, penalty, curvatures, pulls, _FOR_A_PROBE) * scales
    diagonal = (signs * images).mean(axis=1)
    return _sums_by_term(diagonal, matrix).clip(0, matrix.widths[1:])


def are_flat(columns: Any, matrix: Matrix, curvatures: Floats, coefficients: Floats) -> Bools:
    """Tells which terms add next to nothing, by Wald's chi-square: the sum of b² * information."""
    information = hessian_diagonal(columns, curvatures)
    return _sums_by_term(coefficients**2 * information, matrix) < _SMALLEST_CHI_SQUARE


def _sums_by_term(by_column: Floats, matrix: Matrix) -> Floats:
    """Adds up each term's columns. The first column, the intercept's, is in none."""
    starts = np.cumsum(matrix.widths)[:-1]
    return np.add.reduceat(by_column, starts)
