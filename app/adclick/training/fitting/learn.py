"""From rows to a model: its inputs, its terms, and their weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from adclick.model.arrays import Floats
from adclick.model.inputs import Feature
from adclick.model.scorer import Parameters, Scorer
from adclick.model.terms import AnyTerm, Levels
from adclick.model.terms.term import Average, Values
from adclick.registry.card import Training
from adclick.tables.dataset import Dataset
from adclick.training.fitting import inputs
from adclick.training.fitting.design import Design, Matrix, Part, Shape, side_by_side
from adclick.training.fitting.search import best_shape, shape_like
from adclick.training.fitting.solvers import descend, hessian_diagonal, minimise, solve
from adclick.training.recipe import Recipe

# In a long table, the last steps take seconds and move no prediction.
_TOLERANCE = 1e-6
_LONG_TOLERANCE = 1e-4
_LONG_ROWS = 200_000
# The pooled rare levels keep a weight of their own where they should hold this many clicks.
_FEWEST_POOLED_CLICKS = 10


@dataclass(frozen=True)
class Learned:
    """A fitted model that has not been tested."""

    features: list[Feature]
    parameters: Parameters
    shape: Shape = field(default_factory=Shape)
    loss_by_epoch: list[float] = field(default_factory=list)

    @property
    def pairs(self) -> list[tuple[str, ...]]:
        return [term.inputs for term in self.parameters.terms if term.kind == "pair"]

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.features, self.parameters)


# A fitter makes a model of some rows, either anew or from an earlier model.
Fitter = Callable[[Dataset], Learned]


def learn(data: Dataset, recipe: Recipe, like: Shape | None = None) -> Learned:
    """Fits a model to these rows alone. With `like`, it takes that shape instead of searching."""
    training = recipe.training
    features = [
        inputs.describe_feature(spec, data, spec.name in recipe.nullable, training.is_plain)
        for spec in recipe.features
    ]
    design = Design(features, data, training.scaler)
    shape = shape_like(design, like) if like else _chosen_shape(design, training)
    terms = design.terms(shape)
    parts = []
    for term in terms:
        penalty = term.penalty() / shape.c_of(term)
        parts.append(Part.of(term, design.values, penalty))

    only_lines = all(term.kind == "line" for term in terms)
    if training.is_plain or (shape == Shape() and only_lines):
        parameters, loss_by_epoch = _fit_plainly(terms, parts, data, training)
    else:
        parameters = _fit_from_the_click_rate(terms, parts, data)
        loss_by_epoch = []
    parameters = with_unseen_levels_averaged(parameters, design.values, data, training.is_plain)
    parameters = _with_prior_correction(parameters, data)
    return Learned(features, parameters, shape, loss_by_epoch)


def _chosen_shape(design: Design, training: Training) -> Shape:
    if training.is_plain:
        return Shape()
    return best_shape(design, training.seed)


def _fit_from_the_click_rate(
    terms: list[AnyTerm], parts: Sequence[Part], data: Dataset
) -> Parameters:
    """Returns our own solver's fit, which starts from answering the click rate for every row."""
    click_rate = np.average(data.clicked, weights=data.weights)
    log_odds = float(logit(click_rate))
    start = Parameters(intercept=log_odds, terms=terms)
    matrix = Matrix(parts, len(data))
    return fit_from(start, matrix, data, log_odds)


def _with_prior_correction(parameters: Parameters, data: Dataset) -> Parameters:
    """Returns the model for all visitors, from a fit on rows that were sampled by outcome.

    Keeping a share W of the non-clicks multiplied every visitor's odds by 1 / W, and keeping a
    share of the clicks did the opposite. Only the intercept needs to change.
    """
    non_clicks_kept, clicks_kept = data.kept
    intercept = parameters.intercept + math.log(non_clicks_kept / clicks_kept)
    return Parameters(intercept=intercept, terms=parameters.terms)


def fit_from(start: Parameters, matrix: Matrix, data: Dataset, log_odds: Any) -> Parameters:
    """Returns the best fit, where the matrix penalises each coefficient's move from `start`.

    `log_odds` are those that `start` gives the rows. Each coefficient's precision is its cell on
    the diagonal of the Hessian, which is a diagonal Laplace approximation.
    """
    penalty = matrix.penalty()
    moves = minimise(
        matrix.columns,
        penalty,
        data.clicked,
        data.weights,
        start=np.zeros(sum(matrix.widths)),
        tolerance=_LONG_TOLERANCE if len(data) > _LONG_ROWS else _TOLERANCE,
        offsets=log_odds,
    )
    curvatures = _curvatures(log_odds + matrix.columns @ moves, data)
    precisions = hessian_diagonal(matrix.columns, curvatures) + penalty.diagonal()
    # The intercept is the first column.
    by_term = [term.coefficients() for term in start.terms]
    before = np.concatenate([[start.intercept], *by_term])
    after = before + moves
    terms = _fitted(start.terms, after[1:], precisions[1:])
    return Parameters(intercept=after[0], terms=terms)


def _fit_plainly(
    terms: Sequence[AnyTerm], parts: Sequence[Part], data: Dataset, training: Training
) -> tuple[Parameters, list[float]]:
    """Returns scikit-learn's fit, and the loss by epoch if the solver has epochs."""
    columns = side_by_side(parts, len(data))
    if training.solver == "sgd":
        classifier, loss_by_epoch = descend(columns, data.clicked, data.weights, training.seed)
    else:
        classifier = solve(columns, data.clicked, data.weights)
        loss_by_epoch = []
    intercept = float(classifier.intercept_[0])
    coefficients = classifier.coef_[0]
    curvatures = _curvatures(intercept + columns @ coefficients, data)
    precisions = hessian_diagonal(columns, curvatures) + 1  # The default penalty adds 1.
    fitted = _fitted(terms, coefficients, precisions)
    return Parameters(intercept=intercept, terms=fitted), loss_by_epoch


def _curvatures(log_odds: Floats, data: Dataset) -> Floats:
    """Returns the second derivative of each row's loss in its log-odds: w p (1 - p)."""
    chances: Floats = expit(log_odds)
    return data.weights * chances * (1 - chances)


def _fitted(terms: Sequence[AnyTerm], coefficients: Floats, precisions: Floats) -> list[AnyTerm]:
    """Returns the terms, each with its own stretch of the coefficients and the precisions."""
    fitted: list[AnyTerm] = []
    start = 0
    for term in terms:
        own = slice(start, start + term.width)
        rounded = [float(f"{precision:.3g}") for precision in precisions[own].tolist()]
        fitted.append(term.fitted(coefficients[own]).replacing(precisions=rounded))
        start = own.stop
    return fitted


def with_unseen_levels_averaged(
    parameters: Parameters, values: Values, data: Dataset, plain: bool
) -> Parameters:
    """Returns the model with each category's unseen levels set to the mean of its known ones.

    The mean is over the rows, and is taken in every term that holds the category. Rare levels were
    pooled, and cannot be told from unseen ones. So a large pool keeps its fitted weight, which is
    the better guide. In a plain model any pool keeps it, as in scikit-learn.
    """
    terms = list(parameters.terms)
    rate = np.average(data.clicked, weights=data.weights)
    smallest_pool = 0 if plain else _FEWEST_POOLED_CLICKS / min(rate, 1 - rate)
    for place, levels in enumerate(terms):
        if not isinstance(levels, Levels) or levels.has_learned_pool:
            continue
        name = levels.inputs[0]
        first_unseen = levels.width - 1
        code_count = len(levels.weights)
        impressions = np.bincount(values[name], data.weights, code_count).astype(float)
        known, pooled = np.split(impressions, [first_unseen])
        if pooled.sum() > smallest_pool or not known.any():
            terms[place] = levels.replacing(has_learned_pool=True)
            continue
        average = _average_level(known, pooled)
        for other, term in enumerate(terms):
            if name in term.inputs:
                terms[other] = term.averaging(name, average)
    return Parameters(intercept=parameters.intercept, terms=terms)


def _average_level(known: Floats, pooled: Floats) -> Average:
    """Returns a category's average, from the impressions of its known codes and of the later."""
    shares = np.append(known / known.sum(), np.zeros_like(pooled))
    unseen_codes = range(len(known), len(shares))
    return Average(shares, unseen=list(unseen_codes))
