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
_TOLERANCE, _LONG_TOLERANCE, _LONG_ROWS = 1e-6, 1e-4, 200_000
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
    if like:
        shape = shape_like(design, like)
    else:
        shape = Shape() if training.is_plain else best_shape(design, training.seed)
    terms = design.terms(shape)
    parts = [Part.of(term, design.values, term.penalty() / shape.c_of(term)) for term in terms]
    if training.is_plain or (shape == Shape() and all(term.kind == "line" for term in terms)):
        columns = side_by_side(parts, len(data))
        coefficients, losses = _fit_plainly(columns, data, training)
        curvatures = _curvatures(coefficients[0] + columns @ coefficients[1:], data)
        parameters = _fitted(terms, coefficients, hessian_diagonal(columns, curvatures) + 1)
    else:
        overall = float(logit(np.average(data.clicked, weights=data.weights)))
        start = Parameters(intercept=overall, terms=terms)
        parameters, losses = fit_from(start, Matrix(parts, len(data)), data, overall), []
    parameters = with_unseen_levels_averaged(parameters, design.values, data, training.is_plain)
    # Keeping a share W of the non-clicks multiplied every visitor's odds by 1 / W, and keeping a
    # share of the clicks did the opposite.
    intercept = parameters.intercept + math.log(data.kept[0] / data.kept[1])
    return Learned(features, Parameters(intercept=intercept, terms=parameters.terms), shape, losses)


def fit_from(start: Parameters, matrix: Matrix, data: Dataset, log_odds: Any) -> Parameters:
    """Returns the best fit, where the matrix penalises each coefficient's move from `start`.

    `log_odds` are those that `start` gives the rows.
    """
    tolerance = _LONG_TOLERANCE if len(data) > _LONG_ROWS else _TOLERANCE
    columns, penalty, no_move = matrix.columns, matrix.penalty(), np.zeros(sum(matrix.widths))
    moves = minimise(columns, penalty, data.clicked, data.weights, no_move, tolerance, log_odds)
    curvatures = _curvatures(log_odds + columns @ moves, data)
    precisions = hessian_diagonal(columns, curvatures) + penalty.diagonal()
    before = np.concatenate([[start.intercept], *(term.coefficients() for term in start.terms)])
    return _fitted(start.terms, before + moves, precisions[1:])


def _fit_plainly(columns: Any, data: Dataset, training: Training) -> tuple[Floats, list[float]]:
    if training.solver == "sgd":
        classifier, losses = descend(columns, data.clicked, data.weights, training.seed)
    else:
        classifier, losses = solve(columns, data.clicked, data.weights), []
    return np.append(classifier.intercept_, classifier.coef_), losses


def _curvatures(log_odds: Floats, data: Dataset) -> Floats:
    chances: Floats = expit(log_odds)
    return data.weights * chances * (1 - chances)


def _fitted(terms: Sequence[AnyTerm], coefficients: Floats, precisions: Floats) -> Parameters:
    """Returns the terms with these coefficients. The first is the intercept, with no precision."""
    ends = np.cumsum([term.width for term in terms])[:-1]
    parts = zip(terms, np.split(coefficients[1:], ends), np.split(precisions, ends), strict=True)
    fitted = [
        term.fitted(own).replacing(precisions=[float(f"{value:.3g}") for value in sure.tolist()])
        for term, own, sure in parts
    ]
    return Parameters(intercept=coefficients[0], terms=fitted)


def with_unseen_levels_averaged(
    parameters: Parameters, values: Values, data: Dataset, plain: bool
) -> Parameters:
    """Returns the model with each category's unseen levels set to the mean of its known ones.

    The mean is over the rows, and is taken in every term that holds the category. Rare levels were
    pooled, and cannot be told from unseen ones. So a large pool keeps its fitted weight, which is
    the better guide. In a plain model any pool keeps it, as in scikit-learn.
    """
    terms, rate = list(parameters.terms), np.average(data.clicked, weights=data.weights)
    smallest_pool = 0 if plain else _FEWEST_POOLED_CLICKS / min(rate, 1 - rate)
    for place, levels in enumerate(terms):
        if not isinstance(levels, Levels) or levels.has_learned_pool:
            continue
        name, first_unseen = levels.inputs[0], levels.width - 1
        impressions = np.bincount(values[name], data.weights, len(levels.weights)).astype(float)
        known, pooled = np.split(impressions, [first_unseen])
        if pooled.sum() > smallest_pool or not known.any():
            terms[place] = levels.replacing(has_learned_pool=True)
            continue
        average = Average(
            shares=np.append(known / known.sum(), 0 * pooled),
            unseen=list(range(first_unseen, len(impressions))),
        )
        terms[:] = [t.averaging(name, average) if name in t.inputs else t for t in terms]
    return Parameters(intercept=parameters.intercept, terms=terms)
