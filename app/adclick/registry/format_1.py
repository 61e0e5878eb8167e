"""Models of format 1, which release 0.1.0 wrote: upgrading a card, and checking a pipeline."""

from collections.abc import Iterator
from typing import Any

from adclick.model.names import EMPTY_LEVEL


def upgraded(card: dict[str, Any]) -> dict[str, Any]:
    """Returns the card in format 2, where the weights are a list of terms."""
    old, terms = card["parameters"], []
    for feature in card["features"]:
        name = feature["name"]
        if name in old["numeric"]:
            fill = feature["median"] if feature["accepts_null"] else None
            # The card lacks the scale that `retrain` judges a move by. It is about range / 4.
            scale = (feature["maximum"] - feature["minimum"]) / 4 or 1
            scaling = {"scaler": card["training"]["scaler"], "scale": scale, "fill": fill}
            terms.append({"kind": "line", "inputs": [name], **scaling, **old["numeric"][name]})
            continue
        levels, other = old["categorical"][name]["levels"], old["categorical"][name]["other"]
        weights = [levels.get(level, other) for level in [*feature["levels"], EMPTY_LEVEL]]
        pooling = {"pools_empty": EMPTY_LEVEL not in levels, "weights": [*weights, other]}
        terms.append({"kind": "levels", "inputs": [name], **pooling})
    evaluation = dict(card["evaluation"])
    if baseline_loss := evaluation["baseline"]["log_loss"]:
        evaluation["normalized_entropy"] = evaluation["log_loss"] / baseline_loss
    parameters = {"intercept": old["intercept"], "terms": terms}
    return {**card, "format": 2, "parameters": parameters, "evaluation": evaluation}


def parameters_of(pipeline: Any) -> dict[str, Any]:
    """Returns the parameters that the card of this pipeline must hold."""
    (_, scaler), (_, classifier) = pipeline.steps
    coefficients = iter(classifier.coef_[0])
    parts = getattr(scaler, "transformers_", [("complete", scaler, scaler.feature_names_in_)])
    numeric: dict[str, dict[str, float]] = {}
    categorical = {}
    for part, step, names in parts:
        if part == "complete":
            numeric.update(zip(names, _lines(step, None, coefficients), strict=True))
        elif part == "imputed":
            (_, imputer), (_, scaling) = step.steps
            lines = _lines(scaling, imputer.statistics_, coefficients)
            numeric.update(zip(names, lines, strict=True))
        elif part == "indicators":
            for name in names:
                numeric[name]["empty"] += next(coefficients)
        elif part == "categories":
            categorical = dict(zip(names, _levels(step.steps[-1][1], coefficients), strict=True))
    return {"intercept": classifier.intercept_[0], "numeric": numeric, "categorical": categorical}


def _lines(scaler: Any, medians: Any, coefficients: Iterator[float]) -> Iterator[dict[str, float]]:
    if hasattr(scaler, "data_min_"):
        centers, factors = scaler.data_min_, scaler.scale_
    else:
        centers, factors = scaler.mean_, [1 / scale for scale in scaler.scale_]
    for center, factor, median in zip(centers, factors, medians or centers, strict=True):
        weight = next(coefficients) * factor
        yield {"center": center, "weight": weight, "empty": weight * (median - center)}


def _levels(encoder: Any, coefficients: Iterator[float]) -> Iterator[dict[str, Any]]:
    for levels, rare in zip(encoder.categories_, encoder._infrequent_indices, strict=True):
        pooled = set(rare or ())
        weights = {level: next(coefficients) for n, level in enumerate(levels) if n not in pooled}
        yield {"levels": weights, "other": next(coefficients) if pooled else 0.0}
