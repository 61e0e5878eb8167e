"""Reads a fitted pipeline's weights. `training.pipeline` builds the shapes that this knows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from adclick.model.scorer import LevelWeights, Parameters, Slope


def fold(pipeline: Any) -> Parameters:
    scaler, classifier = pipeline["scaler"], pipeline["classifier"]
    coefficients = iter(classifier.coef_[0].tolist())
    parts = getattr(scaler, "transformers_", None)
    if parts is None:
        parts = [("complete", scaler, scaler.feature_names_in_)]

    lines: dict[str, tuple[float, float]] = {}
    medians: dict[str, float] = {}
    indicators: dict[str, float] = defaultdict(float)
    categorical: dict[str, LevelWeights] = {}
    for part, step, names in parts:
        if part == "complete":
            lines.update(zip(names, _lines(step, coefficients), strict=True))
        elif part == "imputed":
            lines.update(zip(names, _lines(step[-1], coefficients), strict=True))
            medians.update(zip(names, step[0].statistics_, strict=True))
        elif part == "indicators":
            indicators.update((name, next(coefficients)) for name in names)
        elif part == "categories":
            categorical.update(zip(names, _level_weights(step[-1], coefficients), strict=True))

    numeric = {
        name: Slope(
            center=center,
            weight=weight,
            empty=weight * (medians.get(name, center) - center) + indicators[name],
        )
        for name, (center, weight) in lines.items()
    }
    return Parameters(intercept=classifier.intercept_[0], numeric=numeric, categorical=categorical)


def _lines(scaler: Any, coefficients: Iterator[float]) -> list[tuple[float, float]]:
    """Each column's center, and its weight in the user's units."""
    if hasattr(scaler, "data_min_"):
        centers, factors = scaler.data_min_, scaler.scale_
    else:
        centers, factors = scaler.mean_, 1 / scaler.scale_
    return [(c, next(coefficients) * f) for c, f in zip(centers, factors, strict=True)]


def _level_weights(encoder: Any, coefficients: Iterator[float]) -> Iterator[LevelWeights]:
    for levels, rare in zip(encoder.categories_, encoder.infrequent_categories_, strict=True):
        pooled = set() if rare is None else set(rare)
        weights = {level: next(coefficients) for level in levels if level not in pooled}
        yield LevelWeights(levels=weights, other=next(coefficients) if pooled else 0.0)
