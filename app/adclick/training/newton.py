"""A shortcut for long tables: from a sample's fit, three Newton steps reach the minimum of the
loss, for which L-BFGS would take a dozen slower passes. The loss has no other minimum.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from adclick.model.arrays import Bools, Floats
from adclick.training.split import has_both_outcomes

_SAMPLE_ROWS = 200_000
_MOST_COLUMNS = 100
_PART_ROWS = 2**16
_MOST_STEPS = 8


def sample_of(inputs: Any, clicked: Bools) -> slice | None:
    """The rows for a first fit, where the shortcut pays."""
    sample = slice(None, None, len(clicked) // _SAMPLE_ROWS + 1)
    narrow = isinstance(inputs, np.ndarray) and inputs.shape[1] <= _MOST_COLUMNS
    return sample if sample.step > 2 and narrow and has_both_outcomes(clicked[sample]) else None


def refine(classifier: Any, inputs: Floats, clicked: Bools) -> bool:
    """Turn the sample's fit into that of all rows; or change nothing, and return False."""
    weights = np.append(classifier.coef_, classifier.intercept_)
    penalty = np.append(np.ones(inputs.shape[1]), 0)  # as in LogisticRegression
    with ThreadPoolExecutor(2) as pool:
        for _ in range(_MOST_STEPS):
            of_part = partial(_derivatives, inputs, clicked, weights)
            gradients, hessians = zip(
                *pool.map(of_part, range(0, len(clicked), _PART_ROWS)), strict=True
            )
            hessian, gradient = sum(hessians, np.diag(penalty)), sum(gradients, penalty * weights)
            step = np.linalg.lstsq(hessian, gradient)[0]
            if (size := np.abs(step).max()) > 1:  # too far off for Newton's method to be safe
                return False
            weights = weights - step
            if size < 1e-5:  # each step squares the error
                classifier.coef_, classifier.intercept_ = weights[None, :-1], weights[-1:]
                return True
    return False


def _derivatives(
    inputs: Floats, clicked: Bools, weights: Floats, start: int
) -> tuple[Floats, Floats]:
    part = slice(start, start + _PART_ROWS)
    columns = np.vstack([inputs[part].T, np.ones(len(clicked[part]))])
    probabilities = expit(weights @ columns)
    spread = probabilities * (1 - probabilities)
    return columns @ (probabilities - clicked[part]), (columns * spread) @ columns.T
