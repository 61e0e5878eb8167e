"""An unpenalised logistic fit that sets aside the terms that the data cannot estimate."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import null_space, qr
from statsmodels.discrete.discrete_model import Logit

from adclick.scoring import Bools, Floats

_COLLINEAR = "it is constant, or other terms already hold the same information"
_SEPARATED = "it parts clicks from non-clicks perfectly, so its odds ratio has no limit"
# Log-odds beyond this, on the right side, are a perfect prediction.
_CERTAIN = 15


@dataclass(frozen=True)
class Estimate:
    coefficient: float
    std_error: float
    p_value: float
    low: float
    high: float


def estimate(terms: Floats, clicked: Bools) -> list[Estimate | str]:
    """For each column of `terms`, its estimate or the reason that it has none.

    Rows that some term predicts perfectly drive its coefficient to infinity, and then say nothing
    of the other terms. Leaving them out gives the limit that those others tend to.
    """
    causes: dict[int, str] = {}
    rows = np.ones(len(clicked), dtype=bool)
    for column, values in enumerate(terms.T):
        members = values == 1
        if np.all(members | (values == 0)) and len(set(clicked[members])) == 1:
            causes[column] = f"{'each' if clicked[members][0] else 'none'} of its rows is a click"
            rows &= ~members

    cause = _COLLINEAR
    while len(set(clicked[rows])) == 2:
        design, scales = _standardised(terms[rows])
        tangled, basis = _independent(design)
        for column in np.flatnonzero(tangled[1:]).tolist():
            causes.setdefault(column, cause)
        fit = _fit(design[:, basis], clicked[rows])
        if fit is None:
            break
        if fit.mle_retvals["converged"] and np.all(fit.bse < 1e3):
            figures = np.full((design.shape[1], 5), np.nan)
            figures[basis] = np.column_stack([fit.params, fit.bse, fit.pvalues, fit.conf_int()])
            figures[1:, [0, 1, 3, 4]] /= scales[:, None]
            return [causes.get(i) or Estimate(*row) for i, row in enumerate(figures[1:].tolist())]
        certain = np.where(clicked[rows], 1, -1) * fit.fittedvalues > _CERTAIN
        if not certain.any():
            return [causes.get(i, "the fit does not converge") for i in range(terms.shape[1])]
        rows[rows], cause = ~certain, _SEPARATED
    return [causes.get(column, _SEPARATED) for column in range(terms.shape[1])]


def _standardised(terms: Floats) -> tuple[Floats, Floats]:
    """With an intercept in front, and the scale of each term."""
    varies = np.ptp(terms, axis=0) > 0
    scales = np.where(varies, terms.std(axis=0), 1)
    return np.c_[np.ones(len(terms)), varies * (terms - terms.mean(axis=0)) / scales], scales


def _independent(design: Floats) -> tuple[Bools, np.ndarray]:
    """The columns that take part in a linear dependence, and columns enough to span them all."""
    products = design.T @ design
    dependences = null_space(products, rcond=1e-11)
    pivots = qr(products, mode="r", pivoting=True)[1]
    basis = np.sort(pivots[: len(products) - dependences.shape[1]])
    return np.linalg.norm(dependences, axis=1) > 1e-4, basis


def _fit(design: Floats, clicked: Bools) -> Any:
    # statsmodels warns of separation even where it converges; the caller judges the result.
    with warnings.catch_warnings(action="ignore"):
        model = Logit(clicked.astype(float), design, check_rank=False)
        try:
            fit = model.fit(disp=False, maxiter=50)
            fit.bse  # noqa: B018 (computed here, where its warnings are silenced)
        except np.linalg.LinAlgError:
            return None
    return fit
