"""Solvers for a penalised logistic regression: our own Newton's method, and scikit-learn's.

scikit-learn's solvers penalise every weight alike, so they cannot hold a curve smooth. Choosing a
model also takes a hundred fits, most of them a few steps from the one before.

Throughout, `design` is a dense or sparse matrix X of shape (rows, columns). `clicked` (y) and
`weights` (w) have a value for each row, and the coefficients (b) have one for each column.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier

from adclick.errors import DataError
from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Floats, spread_over
from adclick.tables.dataset import has_both_outcomes

_MOST_STEPS = 100
_MOST_ITERATIONS = 10_000
_MOST_EPOCHS = 200
_SMALLEST_GAIN = 1e-4
_SAMPLE_ROWS = 200_000


class Effort(NamedTuple):
    """Conjugate gradients stop once the residual has fallen to this share, or at this count."""

    tolerance: float
    iterations: int


_FOR_A_STEP = Effort(tolerance=0.1, iterations=100)


def minimise(
    design: Any,
    penalty: Any,
    clicked: Bools,
    weights: Floats,
    start: Floats,
    tolerance: float,
    offsets: Floats | float = 0,
) -> Floats:
    """Returns the coefficients, once a step gains less than the share `tolerance` of the loss.

    This is Newton's method with step halving. The penalty P has the shape (columns, columns).

        p    = expit(offsets + X b)
        loss = sum(w * log_loss(y, p)) + b' P b / 2
        step = (X' diag(w p (1 - p)) X + P)^-1 (X' w (y - p) - P b)
    """
    signs = np.where(clicked, -1.0, 1.0)

    def loss(coefficients: Floats, log_odds: Floats) -> float:
        wrong = signs * log_odds  # The log-odds of the outcome that did not happen.
        # This is log(1 + exp(wrong)), for which np.logaddexp takes four times as long.
        losses = np.maximum(wrong, 0) + np.log1p(np.exp(-np.abs(wrong)))
        return float(weights @ losses + coefficients @ (penalty @ coefficients) / 2)

    coefficients = start
    log_odds = offsets + design @ start
    before = loss(coefficients, log_odds)
    for _ in range(_MOST_STEPS):
        chances = expit(log_odds)
        curvatures = weights * chances * (1 - chances)
        gradient = design.T @ (weights * (clicked - chances))
        gradient -= penalty @ coefficients
        step = solve_with_hessian(design, penalty, curvatures, gradient, _FOR_A_STEP)
        log_odds_step = design @ step
        after = loss(coefficients + step, log_odds + log_odds_step)
        while after > before * (1 + 1e-12):
            step = step / 2
            log_odds_step = log_odds_step / 2
            after = loss(coefficients + step, log_odds + log_odds_step)
        coefficients = coefficients + step
        log_odds = log_odds + log_odds_step
        if before - after < tolerance * before:
            break
        before = after
    return coefficients


def hessian_diagonal(design: Any, curvatures: Floats) -> Floats:
    """Returns the diagonal of X' diag(curvatures) X: how much the rows say of each coefficient."""
    if not sparse.issparse(design):
        return np.asarray(np.einsum("r,rc,rc->c", curvatures, design, design))
    diagonal = np.zeros(design.shape[1])
    # Squaring all rows at once would copy the whole matrix.
    for first in range(0, len(curvatures), _SAMPLE_ROWS):
        rows = slice(first, first + _SAMPLE_ROWS)
        some = design[rows] if len(curvatures) > _SAMPLE_ROWS else design
        squares = sparse.csr_array((some.data**2, some.indices, some.indptr), some.shape)
        diagonal += squares.T @ curvatures[rows]
    return diagonal


def solve_with_hessian(
    design: Any, penalty: Any, curvatures: Floats, right_sides: Floats, effort: Effort
) -> Floats:
    """Returns the s for which (X' diag(curvatures) X + P) s equals a vector, or a few columns.

    A small problem has a dense penalty, and is solved exactly. A large one is solved roughly, by
    conjugate gradients, which need only the Hessian's products with vectors.
    """
    if not sparse.issparse(penalty):
        hessian = (design.T * curvatures) @ design + penalty
        return np.linalg.solve(hessian, right_sides).astype(float)

    transposed = design.T
    width = design.shape[1]

    def hessian_times(flat: Floats) -> Any:
        vectors = flat.reshape(width, -1)
        by_row = curvatures[:, None] * (design @ vectors)
        return (transposed @ by_row + penalty @ vectors).ravel()

    # Several columns are solved as one long vector, since they then share each pass over the rows.
    size = right_sides.size
    operator = LinearOperator((size, size), hessian_times, dtype=float)
    diagonal = hessian_diagonal(design, curvatures) + penalty.diagonal()
    jacobi_preconditioner = sparse.diags_array(np.repeat(1 / diagonal, size // width))
    flat, _ = cg(
        operator,
        right_sides.ravel(),
        rtol=effort.tolerance,
        maxiter=effort.iterations,
        M=jacobi_preconditioner,
    )
    return np.asarray(flat).reshape(right_sides.shape)


def solve(
    design: Any, clicked: Bools, weights: Floats, start: SGDClassifier | None = None
) -> LogisticRegression:
    """Fits with scikit-learn, under its default penalty of b' b / 2."""
    # The default tolerance stops early at real click rates, and over-predicts clicks.
    classifier = LogisticRegression(tol=1e-8, max_iter=_MOST_ITERATIONS, warm_start=True)
    labels = clicked.astype(np.int8)
    sample = spread_over(len(clicked), _SAMPLE_ROWS)
    is_long_and_dense = sample.step > 2 and not sparse.issparse(design)
    # So close to the optimum, rounding can end the line search with a harmless warning.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if start is not None:
            classifier.coef_ = start.coef_
            classifier.intercept_ = start.intercept_
        elif is_long_and_dense and has_both_outcomes(clicked[sample]):
            # From a sample's fit, a Newton step or two do what takes L-BFGS a dozen passes.
            classifier.fit(design[sample], labels[sample], weights[sample])
            rate = labels[sample].mean()
            rarer_share = min(rate, 1 - rate)
            classifier.set_params(solver="newton-cholesky", tol=2e-5 * rarer_share)
        is_unweighted = (weights == 1).all()
        classifier.fit(design, labels, None if is_unweighted else weights)
    if classifier.n_iter_[0] >= _MOST_ITERATIONS:
        raise DataError("The fit does not converge. Leave out features that repeat one another.")
    return classifier


def descend(
    design: Any, clicked: Bools, weights: Floats, seed: int
) -> tuple[LogisticRegression, list[float]]:
    """Fits by stochastic gradient descent, with the loss at first, by epoch, and at the end.

    The noise of its steps halts the descent near the minimum, and further off for a rare level.
    So `solve` goes the rest of the way.
    """
    labels = clicked.astype(np.int8)
    rate = np.average(clicked, weights=weights)
    # The loss is flat where one outcome is rare. In this unit, a step goes as far at any rate.
    unit = weights.mean() * 4 * rate * (1 - rate)
    generator = np.random.RandomState(seed)

    def epoch(start: Any, step: float) -> SGDClassifier:
        classifier = SGDClassifier(
            loss="log_loss",
            alpha=1 / (unit * len(labels)),  # This is the penalty of LogisticRegression.
            learning_rate="constant",
            eta0=step,
            max_iter=1,
            tol=None,
            random_state=generator,
        )
        return classifier.fit(
            design,
            labels,
            coef_init=start.coef_.copy(),
            intercept_init=start.intercept_.copy(),
            sample_weight=weights / unit,
        )

    def loss(classifier: Any) -> float:
        coefficients = classifier.coef_[0]
        chances = expit(design @ coefficients + classifier.intercept_)
        log_loss = weights @ Scores(chances, clicked, weights).losses
        penalty = coefficients @ coefficients / 2
        return float((log_loss + penalty) / weights.sum())

    best = SGDClassifier()
    best.coef_ = np.zeros((1, design.shape[1]))
    best.intercept_ = logit([rate])
    losses = [loss(best)]
    # Each size of step is used until an epoch gains too little. That epoch is discarded.
    for step in np.geomspace(1e-2, 1e-6, 9):
        while len(losses) <= _MOST_EPOCHS:
            trial = epoch(best, step)
            after = loss(trial)
            # The bar is a share of the gain so far, which with rare clicks is a sliver of the loss.
            gain_so_far = losses[0] - losses[-1]
            gain = losses[-1] - after
            if gain <= _SMALLEST_GAIN * gain_so_far:
                break
            best = trial
            losses.append(after)
    fit = solve(design, clicked, weights, best)
    return fit, [*losses, loss(fit)]
