"""From rows to a model: its inputs, its terms, and their weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adclick.ingest.dataset import Dataset
from adclick.model.inputs import Feature, Numeric
from adclick.model.scorer import Parameters, Scorer
from adclick.model.terms import AnyTerm, Levels, Line
from adclick.model.terms.term import Values
from adclick.training import profile
from adclick.training.options import TrainingOptions
from adclick.training.solving import descend, solve, stacked


@dataclass(frozen=True)
class Learned:
    features: list[Feature]
    parameters: Parameters
    loss_by_epoch: list[float]

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.features, self.parameters)


def learn(data: Dataset, options: TrainingOptions) -> Learned:
    features = [
        profile.describe_feature(spec, data, spec.name in options.keep_nullable)
        for spec in options.features
    ]
    values = {f.name: f.read_all(data.features[f.name])[0] for f in features}
    terms = [_plain_term(feature, values, data, options) for feature in features]
    blocks = [term.design(values) for term in terms]
    ends = np.cumsum([block.shape[1] for block in blocks])
    design = stacked(blocks)
    del blocks
    if options.solver == "sgd":
        classifier, losses = descend(design, data.clicked, data.weights, options.seed)
    else:
        classifier, losses = solve(design, data.clicked, data.weights), []
    slices = np.split(classifier.coef_[0], ends[:-1])
    parameters = Parameters(
        # Keeping a share W of the non-clicks multiplied every visitor's odds by 1 / W.
        intercept=classifier.intercept_[0] + math.log(options.negative_sample_rate),
        terms=[term.fitted(weights) for term, weights in zip(terms, slices, strict=True)],
    )
    return Learned(features, parameters, losses)


def _plain_term(
    feature: Feature, values: Values, data: Dataset, options: TrainingOptions
) -> AnyTerm:
    if isinstance(feature, Numeric):
        return Line.of(feature, values[feature.name], data.weights, options.scaler)
    empty_rows = data.weights[values[feature.name] == len(feature.levels)].sum()
    return Levels.of(feature, pools_empty=empty_rows < profile.FEWEST_LEVEL_ROWS)
