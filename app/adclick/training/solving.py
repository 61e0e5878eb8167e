"""Fitting a plain model, with scikit-learn's solvers."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier

from adclick.errors import DataError
from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Floats
from adclick.training.split import has_both_outcomes

_MOST_ITERATIONS = 10_000
_MOST_EPOCHS = 200
_SMALLEST_GAIN = 1e-4
_SAMPLE_ROWS = 200_000


def solve(
    design: Any, clicked: Bools, weights: Floats, start: SGDClassifier | None = None
) -> LogisticRegression:
    # The default tolerance stops early at real click rates, and over-predicts clicks.
    classifier = LogisticRegression(tol=1e-8, max_iter=_MOST_ITERATIONS, warm_start=True)
    labels, sample = clicked.astype(np.int8), slice(None, None, len(clicked) // _SAMPLE_ROWS + 1)
    # So close to the optimum, rounding can end the line search with a harmless warning.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if start is not None:
            classifier.coef_, classifier.intercept_ = start.coef_, start.intercept_
        elif sample.step > 2 and not sparse.issparse(design) and has_both_outcomes(clicked[sample]):
            # From a sample's fit, a Newton step or two do what takes L-BFGS a dozen passes.
            classifier.fit(design[sample], labels[sample], weights[sample])
            rarer = min(labels[sample].mean(), 1 - labels[sample].mean())
            classifier.set_params(solver="newton-cholesky", tol=2e-5 * rarer)
        classifier.fit(design, labels, weights if weights.max() > 1 else None)
    if classifier.n_iter_[0] >= _MOST_ITERATIONS:
        raise DataError("The fit does not converge. Leave out features that repeat one another.")
    return classifier


def descend(
    design: Any, clicked: Bools, weights: Floats, seed: int
) -> tuple[LogisticRegression, list[float]]:
    """The fit by stochastic gradient descent, and the loss at first, by epoch, and at the end.

    The noise of its steps halts the descent near the minimum, and further off for a rare level.
    So `solve` goes the rest of the way.
    """
    labels, rate = clicked.astype(np.int8), np.average(clicked, weights=weights)
    # The loss is flat where one outcome is rare. In this unit, a step goes as far at any rate.
    unit = weights.mean() * 4 * rate * (1 - rate)
    generator = np.random.RandomState(seed)

    def epoch(start: Any, step: float) -> SGDClassifier:
        classifier = SGDClassifier(
            loss="log_loss",
            alpha=1 / (unit * len(labels)),  # the penalty of LogisticRegression
            learning_rate="constant",
            eta0=step,
            max_iter=1,
            tol=None,
            random_state=generator,
        )
        return classifier.fit(
            design, labels, start.coef_.copy(), start.intercept_.copy(), weights / unit
        )

    def loss(classifier: Any) -> float:
        coefficients = classifier.coef_[0]
        scores = Scores(expit(design @ coefficients + classifier.intercept_), clicked, weights)
        return float((weights @ scores.losses + coefficients @ coefficients / 2) / weights.sum())

    best = SGDClassifier()
    best.coef_, best.intercept_ = np.zeros((1, design.shape[1])), logit([rate])
    losses = [loss(best)]
    for step in np.geomspace(1e-2, 1e-6, 9):
        while len(losses) <= _MOST_EPOCHS:
            trial = epoch(best, step)
            # Against the gain so far: where clicks are rare, all of it is a sliver of the loss.
            if losses[-1] - (after := loss(trial)) <= _SMALLEST_GAIN * (losses[0] - losses[-1]):
                break
            best = trial
            losses.append(after)
    fit = solve(design, clicked, weights, best)
    return fit, [*losses, loss(fit)]
