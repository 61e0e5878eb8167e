"""Newton's method for a logistic regression whose penalty is any quadratic form.

scikit-learn's solvers penalise every weight alike, so they cannot hold a curve smooth. Choosing a
model also takes a hundred fits, most of them a few steps from the one before.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from adclick.model.arrays import Bools, Floats

_MOST_STEPS = 100


def minimise(
    design: Any, penalty: Any, clicked: Bools, weights: Floats, start: Floats, tolerance: float
) -> Floats:
    """It stops once a step gains less than the share `tolerance` of the loss."""
    coefficients, log_odds, signs = start, design @ start, np.where(clicked, -1.0, 1.0)

    def loss(coefficients: Floats, log_odds: Floats) -> float:
        wrong = signs * log_odds  # np.logaddexp takes four times as long as the next line
        fit = weights @ (np.maximum(wrong, 0) + np.log1p(np.exp(-np.abs(wrong))))
        return float(fit + coefficients @ (penalty @ coefficients) / 2)

    before = loss(coefficients, log_odds)
    for _ in range(_MOST_STEPS):
        chances = expit(log_odds)
        gradient = design.T @ (weights * (clicked - chances)) - penalty @ coefficients
        step = _step(design, penalty, weights * chances * (1 - chances), gradient)
        moved = design @ step
        while (after := loss(coefficients + step, log_odds + moved)) > before * (1 + 1e-12):
            step, moved = step / 2, moved / 2
        coefficients, log_odds = coefficients + step, log_odds + moved
        if before - after < tolerance * before:
            break
        before = after
    return coefficients


def _step(design: Any, penalty: Any, curvatures: Floats, gradient: Floats) -> Floats:
    if not sparse.issparse(design):
        return np.linalg.solve((design.T * curvatures) @ design + penalty, gradient).astype(float)
    transposed, size = design.T, len(gradient)
    hessian = LinearOperator(
        (size, size), lambda v: transposed @ (curvatures * (design @ v)) + penalty @ v, dtype=float
    )
    squares = sparse.csr_array((design.data**2, design.indices, design.indptr), design.shape)
    scaling = sparse.diags_array(1 / (squares.T @ curvatures + penalty.diagonal()))
    step: Floats = cg(hessian, gradient, rtol=0.1, maxiter=25, M=scaling)[0]
    return step
