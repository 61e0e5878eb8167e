"""Newton's method for a logistic regression whose penalty is any quadratic form.

It minimises the weighted log loss of `offsets + design @ w`, plus `w @ penalty @ w / 2`, and halves
a step until the loss falls. scikit-learn's solvers penalise every weight alike, so they cannot hold
a curve smooth. Choosing a model also takes a hundred fits, most of them a few steps from the one
before.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from adclick.model.arrays import Bools, Floats

_MOST_STEPS = 100


def minimise(
    design: Any,
    penalty: Any,
    clicked: Bools,
    weights: Floats,
    start: Floats,
    tolerance: float,
    offsets: Floats | float = 0,
) -> Floats:
    """The coefficients, once a step gains less than the share `tolerance` of the loss."""
    coefficients, log_odds, signs = start, offsets + design @ start, np.where(clicked, -1.0, 1.0)
    find_step = _conjugate_gradient_step if sparse.issparse(design) else _exact_step

    def loss(coefficients: Floats, log_odds: Floats) -> float:
        wrong = signs * log_odds  # np.logaddexp takes four times as long as the next line
        fit = weights @ (np.maximum(wrong, 0) + np.log1p(np.exp(-np.abs(wrong))))
        return float(fit + coefficients @ (penalty @ coefficients) / 2)

    before = loss(coefficients, log_odds)
    for _ in range(_MOST_STEPS):
        chances = expit(log_odds)
        gradient = design.T @ (weights * (clicked - chances)) - penalty @ coefficients
        step = find_step(design, penalty, weights * chances * (1 - chances), gradient)
        moved = design @ step
        while (after := loss(coefficients + step, log_odds + moved)) > before * (1 + 1e-12):
            step, moved = step / 2, moved / 2
        coefficients, log_odds = coefficients + step, log_odds + moved
        if before - after < tolerance * before:
            break
        before = after
    return coefficients


def hessian_diagonal(design: Any, curvatures: Floats) -> Floats:
    """How much the rows say of each coefficient, given each row's curvature of the loss."""
    if not sparse.issparse(design):
        return np.asarray(np.einsum("r,rc,rc->c", curvatures, design, design))
    squares = sparse.csr_array((design.data**2, design.indices, design.indptr), design.shape)
    return np.asarray(squares.T @ curvatures)


def _exact_step(design: Any, penalty: Any, curvatures: Floats, gradient: Floats) -> Floats:
    return np.linalg.solve((design.T * curvatures) @ design + penalty, gradient).astype(float)


def _conjugate_gradient_step(
    design: Any, penalty: Any, curvatures: Floats, gradient: Floats
) -> Floats:
    transposed, size = design.T, len(gradient)
    hessian = LinearOperator(
        (size, size), lambda v: transposed @ (curvatures * (design @ v)) + penalty @ v, dtype=float
    )
    scaling = sparse.diags_array(1 / (hessian_diagonal(design, curvatures) + penalty.diagonal()))
    step: Floats = cg(hessian, gradient, rtol=0.1, maxiter=25, M=scaling)[0]
    return step
