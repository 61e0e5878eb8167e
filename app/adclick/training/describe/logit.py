"""An unpenalised logistic fit that sets aside the terms that the data cannot estimate."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve, eigh, qr
from scipy.special import expit

from adclick.model.arrays import Bools, Codes, Floats
from adclick.tables.dataset import Dataset

_COLLINEAR = "it is constant, or other terms already hold the same information"
_UNDECIDED = "together with the other terms it fits some rows exactly, so it has no finite estimate"
# Log-odds beyond this, on the right side, are a perfect prediction.
_CERTAIN = 15
_MOST_STEPS = 25


@dataclass(frozen=True)
class Estimate:
    coefficient: float
    std_error: float


def estimate(terms: Any, data: Dataset) -> list[Estimate | str]:
    """Returns, for each column of the sparse `terms`, its estimate or the reason that it has none.

    Rows that some terms predict perfectly (separation) drive those coefficients to infinity, and
    then say nothing of the other terms. Leaving them out gives the limit that the others tend to.
    """
    clicked, weights, groups = data.clicked, data.weights, data.groups
    design = sparse.hstack([np.ones((len(clicked), 1)), terms], format="csr")
    tangled, basis = _independent(design)
    causes = dict.fromkeys(tangled, _COLLINEAR)
    rows = ~_of_a_level_with_one_outcome(design, clicked)
    while clicked[rows].any() and not clicked[rows].all():
        if not rows.all():
            tangled, basis = _independent(design[rows])
        causes = dict.fromkeys(tangled, _UNDECIDED) | causes
        fitted = design[rows][:, basis]
        coefficients, covariance = _newton(fitted, clicked[rows], weights[rows])
        log_odds = fitted @ coefficients
        if covariance is not None:
            variances = covariance.diagonal()
            if groups is not None:
                residuals = weights[rows] * (clicked[rows] - expit(log_odds))
                correction = _small_sample_correction(data.take(rows), len(basis))
                variances = _robust(covariance, fitted, residuals, groups[rows], correction)
            estimates = map(Estimate, coefficients.tolist(), np.sqrt(variances).tolist())
            found: dict[int, Estimate | str] = dict(zip(basis, estimates, strict=True))
            return [causes.get(column) or found[column] for column in range(1, design.shape[1])]
        certain = np.where(clicked[rows], log_odds, -log_odds) > _CERTAIN
        if not certain.any():
            break
        rows[rows] = ~certain
    return [causes.get(column, _UNDECIDED) for column in range(1, design.shape[1])]


def _of_a_level_with_one_outcome(design: Any, clicked: Bools) -> Bools:
    ones = (design == 1).astype(float)
    rows, clicks = ones.sum(axis=0), ones.T @ clicked
    is_level = rows == (design != 0).sum(axis=0)
    return np.asarray(ones @ (is_level & ((clicks == 0) | (clicks == rows))) > 0)


def _products(design: Any, weights: Floats) -> Floats:
    """Returns the weighted Gram matrix: the sum over the rows of each two columns' product."""
    if design.nnz > math.prod(design.shape) / 10:  # The dense product is then the quicker.
        scaled = design.toarray() * np.sqrt(weights)[:, None]
        return np.asarray(scaled.T @ scaled)
    return np.asarray((design.T @ (sparse.diags_array(weights) @ design)).toarray())


def _independent(design: Any) -> tuple[list[int], list[int]]:
    """Returns the columns that are part of a linear dependence, and a basis among all columns."""
    products = _products(design, np.ones(design.shape[0]))
    lengths = np.sqrt(products.diagonal()).clip(1e-9)
    products /= np.outer(lengths, lengths)
    # The largest eigenvalue lies between 1 and the count of columns.
    _, dependences = eigh(products, subset_by_value=(-np.inf, 1e-11 * np.sqrt(len(products))))
    if not dependences.size:
        return [], list(range(len(products)))
    pivots = qr(products, mode="r", pivoting=True)[1]
    basis = sorted(pivots[: len(products) - dependences.shape[1]].tolist())
    return np.flatnonzero(np.linalg.norm(dependences, axis=1) > 1e-6).tolist(), basis


def _newton(design: Any, clicked: Bools, weights: Floats) -> tuple[Floats, Floats | None]:
    """Returns the coefficients by Newton's method, and their covariance if they have converged."""
    signs = np.where(clicked, -1, 1)

    def loss(coefficients: Floats) -> float:
        return float(weights @ np.logaddexp(0, signs * (design @ coefficients)))

    coefficients = np.zeros(design.shape[1])
    for _ in range(_MOST_STEPS):
        chances = expit(design @ coefficients)
        try:
            factor = cho_factor(_products(design, weights * chances * (1 - chances)))
        except LinAlgError:
            break
        step = cho_solve(factor, design.T @ (weights * (clicked - chances)))
        if np.abs(step).max() < 1e-7:
            return coefficients + step, cho_solve(factor, np.eye(len(step)))
        while loss(coefficients + step) > loss(coefficients) * (1 + 1e-9):
            step /= 2
        coefficients = coefficients + step
    return coefficients, None


def _small_sample_correction(data: Dataset, terms: int) -> float:
    """Returns statsmodels' factor for clusters. Lone rows of counts get none, as in its HC0."""
    clusters, rows = len(np.unique(np.asarray(data.groups))), data.table_rows
    if (data.counts_impressions and clusters == rows) or clusters < 2 or rows <= terms:
        return 1
    return clusters / (clusters - 1) * (rows - 1) / (rows - terms)


def _robust(
    covariance: Floats, design: Any, residuals: Floats, groups: Codes, correction: float
) -> Floats:
    """Returns the cluster-robust (sandwich) variances, in which a group's rows count as one."""
    by_group = sparse.csr_array((residuals, (groups, np.arange(len(groups))))) @ design
    robust = correction * (covariance @ (by_group.T @ by_group).toarray() @ covariance).diagonal()
    # A level with a group or two fits them exactly, and would seem to be free of error.
    return np.where(robust < covariance.diagonal() / 4, covariance.diagonal(), robust)
