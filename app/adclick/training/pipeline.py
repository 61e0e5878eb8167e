"""Builds and fits the pipeline from scikit-learn's own classes. `registry.folding` reads it."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from adclick.errors import DataError
from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import EMPTY_LEVEL, FeatureSpec
from adclick.training import newton
from adclick.training.options import TrainingOptions

FEWEST_LEVEL_ROWS = 10
MOST_LEVELS = 100
_MOST_ITERATIONS = 10_000
_MOST_EPOCHS = 1_000


def fit_pipeline(
    rows: pd.DataFrame, clicked: Bools, gaps: Sequence[str], options: TrainingOptions
) -> tuple[Pipeline, list[float]]:
    """The fitted pipeline, and each epoch's loss where the solver has epochs."""
    scaler = _scaler(options, gaps)
    inputs = scaler.fit_transform(rows)
    if options.solver == "sgd":
        classifier, losses = _descend(inputs, clicked, options.seed)
    else:
        classifier, losses = _solve(inputs, clicked), []
    # Keeping a share W of the non-clicks multiplied every visitor's odds by 1 / W.
    classifier.intercept_ += math.log(options.negative_sample_rate)
    return Pipeline([("scaler", scaler), ("classifier", classifier)]), losses


def probabilities_of(model: Any, rows: Any) -> Floats:
    return np.ascontiguousarray(model.predict_proba(rows)[:, 1])


def _scaler(options: TrainingOptions, gaps: Sequence[str]) -> Any:
    scale = MinMaxScaler if options.scaler == "minmax" else StandardScaler
    numbers, categories = (
        _names(options.features, "numeric"),
        _names(options.features, "categorical"),
    )
    if not gaps and not categories:
        return scale()
    imputed = [name for name in numbers if name in gaps]
    median = SimpleImputer(strategy="median", keep_empty_features=True)
    # A DataFrame may hold an empty category as NaN or as None, and an imputer knows only one.
    name_the_empty = [
        SimpleImputer(
            missing_values=empty,
            strategy="constant",
            fill_value=EMPTY_LEVEL,
            keep_empty_features=True,
        )
        for empty in (np.nan, None)
        if set(categories) & set(gaps)
    ]
    encoder = OneHotEncoder(
        min_frequency=FEWEST_LEVEL_ROWS,
        max_categories=MOST_LEVELS,
        handle_unknown="infrequent_if_exist",
    )
    as_floats = StandardScaler(with_mean=False, with_std=False)  # the indicator overlooks None
    parts = [
        ("complete", scale(), [name for name in numbers if name not in gaps]),
        ("imputed", make_pipeline(median, scale()), imputed),
        # Scaled, the indicator of a single blank would be huge, and `null` would score wildly.
        ("indicators", make_pipeline(as_floats, MissingIndicator(features="all")), imputed),
        ("categories", make_pipeline(*name_the_empty, encoder), categories),
    ]
    return ColumnTransformer([part for part in parts if part[2]])


def _names(features: Sequence[FeatureSpec], kind: str) -> list[str]:
    return [feature.name for feature in features if feature.kind == kind]


def _solve(inputs: Any, clicked: Bools) -> LogisticRegression:
    # The default tolerance stops early at real click rates, and over-predicts clicks.
    classifier = LogisticRegression(tol=1e-8, max_iter=_MOST_ITERATIONS)
    labels = clicked.astype(np.int8)
    # So close to the optimum, rounding can end the line search with a harmless warning.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if sample := newton.sample_of(inputs, clicked):
            classifier.fit(inputs[sample], labels[sample])
            if newton.refine(classifier, inputs, clicked):
                return classifier
        classifier.fit(inputs, labels)
    if classifier.n_iter_[0] >= _MOST_ITERATIONS:
        raise DataError("The fit does not converge. Leave out features that repeat one another.")
    return classifier


def _descend(inputs: Any, clicked: Bools, seed: int) -> tuple[SGDClassifier, list[float]]:
    """Descend until the loss stops falling, also with steps a thousand times smaller."""
    best = SGDClassifier(
        loss="log_loss",
        alpha=1 / len(clicked),  # the penalty of LogisticRegression
        learning_rate="constant",
        random_state=np.random.RandomState(seed),
    )
    losses: list[float] = []
    for step in (1e-2, 1e-3, 1e-4, 1e-5):
        while len(losses) < _MOST_EPOCHS:
            trial = copy.deepcopy(best).set_params(eta0=step)
            trial.partial_fit(inputs, clicked.astype(np.int8), classes=[0, 1])
            loss = float(Scores(probabilities_of(trial, inputs), clicked).losses.mean())
            if losses and loss > losses[-1] * (1 - 1e-4):
                break
            best = trial
            losses.append(loss)
    return best.set_params(random_state=seed), losses
