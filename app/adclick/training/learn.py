"""From rows to a model: its inputs, its terms, and their weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adclick.ingest.dataset import Dataset
from adclick.model.arrays import Floats
from adclick.model.inputs import Feature
from adclick.model.scorer import Parameters, Scorer
from adclick.model.terms import AnyTerm
from adclick.training import profile
from adclick.training.choosing import choose_shape
from adclick.training.design import Design, Matrix, Shape, stacked
from adclick.training.newton import minimise
from adclick.training.options import TrainingOptions
from adclick.training.solving import descend, solve
from adclick.training.trials import Trials, sample_for_trials

# In a long table, the last steps take seconds and move no prediction.
_TOLERANCE, _LONG_TOLERANCE, _LONG_ROWS = 1e-6, 1e-4, 200_000


@dataclass(frozen=True)
class Learned:
    features: list[Feature]
    shape: Shape
    parameters: Parameters
    loss_by_epoch: list[float]

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.features, self.parameters)


def learn(data: Dataset, options: TrainingOptions) -> Learned:
    features = [profile.describe_feature(spec, data, options) for spec in options.features]
    design, shape = Design(features, data, options.scaler), Shape()
    if not options.is_plain:
        sample = sample_for_trials(data)
        tried_on = design if sample is data else Design(features, sample, options.scaler)
        shape = choose_shape(Trials(tried_on, options))
    terms = design.terms(shape)
    if options.is_plain or (shape == Shape() and all(term.kind == "line" for term in terms)):
        coefficients, losses = _fit_plainly(design, terms, options)
    else:
        coefficients, losses = _fit_shape(design, terms, shape), []
    (intercept,), *slices = np.split(coefficients, np.cumsum([1, *(t.width for t in terms[:-1])]))
    parameters = Parameters(
        # Keeping a share W of the non-clicks multiplied every visitor's odds by 1 / W.
        intercept=intercept + math.log(options.negative_sample_rate),
        terms=[term.fitted(weights) for term, weights in zip(terms, slices, strict=True)],
    )
    return Learned(features, shape, parameters, losses)


def _fit_plainly(
    design: Design, terms: list[AnyTerm], options: TrainingOptions
) -> tuple[Floats, list[float]]:
    data, columns = design.data, stacked([term.design(design.values) for term in terms])
    if options.solver == "sgd":
        classifier, losses = descend(columns, data.clicked, data.weights, options.seed)
    else:
        classifier, losses = solve(columns, data.clicked, data.weights), []
    return np.append(classifier.intercept_, classifier.coef_), losses


def _fit_shape(design: Design, terms: list[AnyTerm], shape: Shape) -> Floats:
    matrix = Matrix([term.design(design.values) for term in terms], [t.penalty() for t in terms])
    penalty, data = matrix.penalty(list(map(shape.freedom_of, terms))), design.data
    start = np.zeros(sum(matrix.widths))
    tolerance = _LONG_TOLERANCE if len(data) > _LONG_ROWS else _TOLERANCE
    return minimise(matrix.columns, penalty, data.clicked, data.weights, start, tolerance)
