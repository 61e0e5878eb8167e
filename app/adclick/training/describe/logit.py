"""An unpenalised logistic fit that sets aside the terms that the data cannot estimate.

Throughout, `design` is a sparse matrix X of shape (rows, columns).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve, eigh, qr
from scipy.special import expit

from adclick.model.arrays import Bools, Floats
from adclick.tables.dataset import Dataset, has_both_outcomes

_COLLINEAR = "it is constant, or other terms already hold the same information"
_UNDECIDED = "together with the other terms it fits some rows exactly, so it has no finite estimate"
# Log-odds beyond this, on the right side, are a perfect prediction.
_CERTAIN = 15
_MOST_STEPS = 25


@dataclass(frozen=True)
class Estimate:
    coefficient: float
    std_error: float


@dataclass(frozen=True)
class _Rank:
    # The columns that are part of a linear dependence.
    collinear: list[int]
    # As many independent columns as there are. Some of them may be in `collinear` too.
    basis: list[int]


def estimate(terms: Any, data: Dataset) -> list[Estimate | str]:
    """Returns, for each column of the sparse `terms`, its estimate or the reason that it has none.

    Rows that some terms predict perfectly (separation) drive those coefficients to infinity, and
    then say nothing of the other terms. Leaving them out gives the limit that the others tend to.
    """
    clicked = data.clicked
    intercept = np.ones((len(clicked), 1))
    design = sparse.hstack([intercept, terms], format="csr")
    term_columns = range(1, design.shape[1])  # The first column is the intercept.
    rank = _rank(design)
    reasons = dict.fromkeys(rank.collinear, _COLLINEAR)
    kept = ~_in_a_level_with_one_outcome(design, clicked)
    while has_both_outcomes(clicked[kept]):
        if not kept.all():
            rank = _rank(design[kept])
        for column in rank.collinear:
            reasons.setdefault(column, _UNDECIDED)
        reduced = design[kept][:, rank.basis]
        coefficients, covariance = _maximum_likelihood(reduced, clicked[kept], data.weights[kept])
        log_odds = reduced @ coefficients

        if covariance is not None:
            variances = covariance.diagonal()
            if data.groups is not None:
                variances = _sandwich_variances(covariance, reduced, log_odds, data.take(kept))
            by_column = _estimates(rank.basis, coefficients, variances)
            return [reasons.get(column) or by_column[column] for column in term_columns]

        separated = _are_predicted_perfectly(log_odds, clicked[kept])
        if not separated.any():
            break
        kept[kept] = ~separated
    return [reasons.get(column, _UNDECIDED) for column in term_columns]


def _estimates(columns: list[int], coefficients: Floats, variances: Floats) -> dict[int, Estimate]:
    """Returns each column's estimate. The arrays have a value for each of the `columns`."""
    std_errors = np.sqrt(variances)
    estimates = map(Estimate, coefficients.tolist(), std_errors.tolist())
    return dict(zip(columns, estimates, strict=True))


def _are_predicted_perfectly(log_odds: Floats, clicked: Bools) -> Bools:
    of_the_real_outcome = np.where(clicked, log_odds, -log_odds)
    return of_the_real_outcome > _CERTAIN


def _in_a_level_with_one_outcome(design: Any, clicked: Bools) -> Bools:
    """Marks the rows that have a 1 in a column of 0s and 1s whose 1s all have the same outcome."""
    ones = (design == 1).astype(float)
    rows = ones.sum(axis=0)  # (columns,)
    clicks = ones.T @ clicked  # (columns,)
    is_level = rows == (design != 0).sum(axis=0)
    has_one_outcome = (clicks == 0) | (clicks == rows)
    return np.asarray(ones @ (is_level & has_one_outcome) > 0)


def _gram(design: Any, weights: Floats) -> Floats:
    """Returns the Gram matrix X' diag(weights) X, of shape (columns, columns)."""
    if design.nnz > math.prod(design.shape) / 10:  # The dense product is then the quicker.
        scaled = design.toarray() * np.sqrt(weights)[:, None]
        return np.asarray(scaled.T @ scaled)
    weighted = sparse.diags_array(weights) @ design
    return np.asarray((design.T @ weighted).toarray())


def _rank(design: Any) -> _Rank:
    """Finds the dependences in the Gram matrix's null space, and a basis by pivoted QR."""
    rows, columns = design.shape
    gram = _gram(design, np.ones(rows))
    lengths = np.sqrt(gram.diagonal()).clip(1e-9)
    gram /= np.outer(lengths, lengths)
    # The largest eigenvalue now lies between 1 and the count of columns.
    nearly_zero = 1e-11 * np.sqrt(columns)
    _, null_space = eigh(gram, subset_by_value=(-np.inf, nearly_zero))  # (columns, dependences)
    dependences = null_space.shape[1]
    if not dependences:
        return _Rank(collinear=[], basis=list(range(columns)))
    _, pivots = qr(gram, mode="r", pivoting=True)
    is_collinear = np.linalg.norm(null_space, axis=1) > 1e-6
    return _Rank(
        collinear=np.flatnonzero(is_collinear).tolist(),
        basis=sorted(pivots[: columns - dependences].tolist()),
    )


def _maximum_likelihood(
    design: Any, clicked: Bools, weights: Floats
) -> tuple[Floats, Floats | None]:
    """Returns the coefficients by Newton's method, and their covariance if they have converged.

    The covariance is the inverse of the information, X' diag(w p (1 - p)) X. `solvers.minimise`
    stops when the loss settles, which under separation it does while coefficients still grow. So
    this fit stops only when the coefficients settle.
    """
    signs = np.where(clicked, -1, 1)

    def loss(coefficients: Floats) -> float:
        wrong = signs * (design @ coefficients)  # The log-odds of the outcome that did not happen.
        return float(weights @ np.logaddexp(0, wrong))

    coefficients = np.zeros(design.shape[1])
    for _ in range(_MOST_STEPS):
        chances = expit(design @ coefficients)
        information = _gram(design, weights * chances * (1 - chances))
        try:
            cholesky = cho_factor(information)
        except LinAlgError:
            break
        gradient = design.T @ (weights * (clicked - chances))
        step = cho_solve(cholesky, gradient)
        if np.abs(step).max() < 1e-7:
            covariance = cho_solve(cholesky, np.eye(len(step)))
            return coefficients + step, covariance
        before = loss(coefficients)
        while loss(coefficients + step) > before * (1 + 1e-9):
            step /= 2
        coefficients = coefficients + step
    return coefficients, None


def _sandwich_variances(covariance: Floats, design: Any, log_odds: Floats, data: Dataset) -> Floats:
    """Returns the cluster-robust variances, in which a group's rows count as one.

    They are the diagonal of V (S' S) V, where V is the covariance. S has the shape
    (groups, columns), and holds each group's score: the sum of w (y - p) x over its rows.
    """
    residuals = data.weights * (data.clicked - expit(log_odds))
    every_row = np.arange(len(data))
    by_group = sparse.csr_array((residuals, (data.groups, every_row)))  # (groups, rows)
    scores = by_group @ design
    score_products = (scores.T @ scores).toarray()  # (columns, columns)
    sandwich = covariance @ score_products @ covariance
    correction = _small_sample_correction(data, columns=design.shape[1])
    robust = correction * sandwich.diagonal()
    # A level with a group or two fits them exactly, and would seem to be free of error.
    usual = covariance.diagonal()
    return np.where(robust < usual / 4, usual, robust)


def _small_sample_correction(data: Dataset, columns: int) -> float:
    """Returns statsmodels' factor for clusters. Lone rows of counts get none, as in its HC0."""
    clusters = len(np.unique(np.asarray(data.groups)))
    rows = data.table_rows
    are_lone_counts = data.counts_impressions and clusters == rows
    if are_lone_counts or clusters < 2 or rows <= columns:
        return 1
    return clusters / (clusters - 1) * (rows - 1) / (rows - columns)
