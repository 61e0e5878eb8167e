"""Each term's effect on the odds of a click, from an unpenalised fit in the user's own units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve, eigh, qr
from scipy.special import expit

from adclick.errors import DataError, option
from adclick.evaluation.uncertainty import Z
from adclick.model.arrays import Bools, Codes, Floats, are_alike
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.model.names import EMPTY_LEVEL, POOLED_LEVEL, level_of
from adclick.model.scorer import odds
from adclick.registry.card import Effect
from adclick.tables.dataset import Dataset
from adclick.text import figure, listed, quoted
from adclick.training.columns.leaks import parts_the_outcomes

# An unpenalised logistic fit that sets aside the terms that the data cannot estimate.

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


# A step of the fit multiplies each pair of features in each row, and each triple of terms.
_MOST_ROWS, _MOST_PRODUCTS, _MOST_LEVEL_TERMS = 200_000, 10_000_000, 800
_MOST_FEATURES = 500


@dataclass(frozen=True)
class _Term:
    feature: Feature
    # The level, or None for a quantity.
    level: str | None
    # The term's values in the sampled rows.
    values: Floats | Bools
    # What the level is compared with.
    baseline: str | None = None
    # Why the term has no estimate, where it alone is the cause. All training rows decide that.
    obstacle: str | None = None

    @property
    def name(self) -> str:
        return self.feature.name if self.level is None else f"{self.feature.name}={self.level}"

    @property
    def spread(self) -> float:
        return 1.0 if self.baseline or not np.ptp(self.values) else float(self.values.std())

    def column(self) -> sparse.csc_array:
        center = 0 if self.baseline else np.median(self.values)
        return sparse.csc_array(((self.values - center) / self.spread)[:, None])


def estimate_effects(
    features: Sequence[Feature], data: Dataset, baselines: Mapping[str, str], outcome: str
) -> tuple[list[Effect], list[str]]:
    """Returns the effects, and a note where they rest on a sample or the features are too many."""
    if len(features) > _MOST_FEATURES:
        return [], [f"Effects are not estimated for over {_MOST_FEATURES} features."]
    # Sampling by outcome moves only the intercept.
    sample, _ = data.thinned(min(_MOST_ROWS, max(5_000, _MOST_PRODUCTS // len(features) ** 2)))
    sampled, clicked, notes = data.take(sample), data.clicked, []
    if len(sample) < len(data):
        notes.append(f"Effects are estimated on a sample of {sampled.table_rows:,} training rows.")
    most_levels = _most_levels([len(f.levels) for f in features if isinstance(f, Categorical)])
    terms: list[_Term] = []
    for feature in features:
        if isinstance(feature, Numeric):
            terms += _number_terms(feature, data.features[feature.name].to_numpy(), clicked, sample)
        else:
            chosen = baselines.get(feature.name)
            terms += _level_terms(feature, most_levels, data, sample, chosen)
    if not terms:
        return [], notes
    estimates = estimate(sparse.hstack([term.column() for term in terms]), sampled)
    return [_effect(*pair, outcome) for pair in zip(terms, estimates, strict=True)], notes


def _most_levels(counts: list[int]) -> int:
    """Returns the cap on each category's levels that keeps their total within the limit."""
    fitting = (n for n in range(100, 1, -1) if np.minimum(counts, n).sum() <= _MOST_LEVEL_TERMS)
    return next(fitting, 1)


def _number_terms(
    feature: Numeric, values: Floats, clicked: Bools, sample: Codes
) -> Iterator[_Term]:
    obstacle = None
    if are_alike(feature.minimum, feature.maximum):
        values = np.where(np.isnan(values), np.nan, feature.median)
    if parts_the_outcomes(values[sample], clicked[sample]) and parts_the_outcomes(values, clicked):
        obstacle = "it parts the two outcomes perfectly, so its odds ratio has no limit"
    yield _Term(feature, None, np.nan_to_num(values[sample], nan=feature.median), None, obstacle)
    if (empty := np.isnan(values)).any():
        obstacle = _one_outcome(clicked[empty].mean())
        yield _Term(feature, EMPTY_LEVEL, empty[sample], "the median", obstacle)


def _level_terms(
    feature: Categorical,
    most: int,
    data: Dataset,
    sample: Codes,
    chosen: str | None,
) -> list[_Term]:
    wanted = None if chosen is None else (level_of(chosen) or EMPTY_LEVEL).casefold()
    names = [lv for n, lv in enumerate(feature.levels) if n < most or lv.casefold() == wanted]
    codes, _ = Categorical(**{**dict(feature), "levels": names}).read_all(
        data.features[feature.name]
    )
    names += [EMPTY_LEVEL, POOLED_LEVEL]
    rows, clicks = (np.bincount(codes, data.weights * of, len(names)) for of in (1, data.clicked))
    present = np.flatnonzero(rows).tolist()
    if chosen is None:
        # Against a level with one outcome only, every other odds ratio would be infinite.
        baseline = max(present, key=lambda code: (0 < clicks[code] < rows[code], rows[code]))
    elif (baseline := next((c for c in present if names[c].casefold() == wanted), -1)) < 0:
        raise DataError(
            f"{option('baseline')}: {feature.name} has no level {quoted(chosen)} with rows enough. "
            f"Its levels are {listed([names[code] for code in present])}."
        )
    codes = codes[sample]
    return [
        _Term(
            feature,
            names[code],
            codes == code,
            names[baseline],
            _one_outcome(clicks[code] / rows[code]),
        )
        for code in present
        if code != baseline
    ]


def _one_outcome(click_rate: float) -> str | None:
    return {0.0: "none of its rows has the outcome", 1.0: "each of its rows has the outcome"}.get(
        click_rate
    )


def _effect(term: _Term, found: Estimate | str, outcome: str) -> Effect:
    if isinstance(found, str):
        note = f"Not estimated: {term.obstacle or found}."
        return Effect(term=term.name, baseline=term.baseline, note=note)
    coefficient, std_error = found.coefficient / term.spread, found.std_error / term.spread
    p_value = math.erfc(abs(coefficient) / std_error / math.sqrt(2)) if std_error > 0 else 1.0
    step = 1.0 if term.baseline else _sensible_step(term.values)
    return Effect(
        term=term.name,
        baseline=term.baseline,
        step=step,
        coefficient=coefficient,
        std_error=std_error,
        p_value=p_value,
        odds_ratio=odds(coefficient),
        ci_low=odds(coefficient - Z * std_error),
        ci_high=odds(coefficient + Z * std_error),
        sentence=_claim(term, step, coefficient, outcome)
        + ("." if p_value < 0.05 else ", which may be no more than noise."),
    )


def _sensible_step(values: Floats | Bools) -> float:
    """Returns the standard deviation rounded down to a power of ten, at least 1 for counts."""
    step = 10.0 ** math.floor(math.log10(values.std()))
    return max(step, 1) if np.all(values % 1 == 0) else step


def _claim(term: _Term, step: float, coefficient: float, outcome: str) -> str:
    rising = coefficient >= 0
    factor = odds(abs(coefficient) * step)
    times = figure(factor, 2 if factor and 2 <= factor < 10 else 3)
    if times == "1":
        times = "less than 1.01"
    column = term.feature.column
    if term.level is None:
        change = f"{figure(step)} {'more' if rising else 'less'} {column}"
        return f"Each {change} multiplies the odds of {outcome} by {times}"
    higher, lower = (term.level, term.baseline) if rising else (term.baseline, term.level)
    return f"For {column}, {higher} has {times} times the odds of {outcome} that {lower} has"
