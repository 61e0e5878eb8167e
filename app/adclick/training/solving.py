"""Fitting a plain model, with scikit-learn's solvers."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier

from adclick.errors import DataError
from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Floats
from adclick.training.split import has_both_outcomes

_MOST_ITERATIONS = 10_000
_MOST_EPOCHS = 1_000
_SAMPLE_ROWS = 200_000


def solve(design: Any, clicked: Bools, weights: Floats) -> LogisticRegression:
    # The default tolerance stops early at real click rates, and over-predicts clicks.
    classifier = LogisticRegression(tol=1e-8, max_iter=_MOST_ITERATIONS, warm_start=True)
    labels, sample = clicked.astype(np.int8), slice(None, None, len(clicked) // _SAMPLE_ROWS + 1)
    # So close to the optimum, rounding can end the line search with a harmless warning.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if sample.step > 2 and not sparse.issparse(design) and has_both_outcomes(clicked[sample]):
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
) -> tuple[SGDClassifier, list[float]]:
    """Descend until the loss stops falling, also with steps a thousand times smaller."""
    best = SGDClassifier(
        loss="log_loss",
        alpha=1 / weights.sum(),  # the penalty of LogisticRegression
        learning_rate="constant",
        random_state=np.random.RandomState(seed),
    )
    losses: list[float] = []
    for step in (1e-2, 1e-3, 1e-4, 1e-5):
        while len(losses) < _MOST_EPOCHS:
            trial = copy.deepcopy(best).set_params(eta0=step)
            trial.partial_fit(design, clicked.astype(np.int8), [0, 1], weights / weights.mean())
            scores = Scores(trial.predict_proba(design)[:, 1], clicked, weights)
            loss = float(np.average(scores.losses, weights=weights))
            if losses and loss > losses[-1] * (1 - 1e-4):
                break
            best = trial
            losses.append(loss)
    return best, losses
