"""Models of format 1, which release 0.1.0 wrote: upgrading a card, and checking a pipeline."""

from collections.abc import Iterator
from typing import Any

from adclick.model.names import EMPTY_LEVEL


def upgraded(card: dict[str, Any]) -> dict[str, Any]:
    """Returns the card in format 2, where the weights are a list of terms."""
    stored = card["parameters"]
    terms = []
    for feature in card["features"]:
        name = feature["name"]
        if name in stored["numeric"]:
            term = _line_term(feature, stored["numeric"][name], card["training"]["scaler"])
        else:
            term = _levels_term(feature, stored["categorical"][name])
        terms.append(term)
    parameters = {"intercept": stored["intercept"], "terms": terms}

    evaluation = dict(card["evaluation"])
    baseline_loss = evaluation["baseline"]["log_loss"]
    if baseline_loss:
        evaluation["normalized_entropy"] = evaluation["log_loss"] / baseline_loss
    return {**card, "format": 2, "parameters": parameters, "evaluation": evaluation}


def _line_term(feature: dict[str, Any], stored: dict[str, Any], scaler: str) -> dict[str, Any]:
    # The card lacks the scale that `retrain` judges a move by. It is about range / 4.
    scale = (feature["maximum"] - feature["minimum"]) / 4
    return {
        "kind": "line",
        "inputs": [feature["name"]],
        "scaler": scaler,
        "scale": scale or 1,
        "fill": feature["median"] if feature["accepts_null"] else None,
        **stored,
    }


def _levels_term(feature: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    by_level = stored["levels"]
    pool_weight = stored["other"]
    levels = [*feature["levels"], EMPTY_LEVEL]
    weights = [by_level.get(level, pool_weight) for level in levels]
    return {
        "kind": "levels",
        "inputs": [feature["name"]],
        "pools_empty": EMPTY_LEVEL not in by_level,
        "weights": [*weights, pool_weight],
    }


def parameters_of(pipeline: Any) -> dict[str, Any]:
    """Returns the parameters that the card of this pipeline must hold.

    The pipeline comes from `read_inert`. Its first step is a scaler, or a ColumnTransformer whose
    parts take the classifier's coefficients in turn.
    """
    transformer, classifier = _steps_of(pipeline)
    coefficients = iter(classifier.coef_[0])
    only_a_scaler = [("complete", transformer, transformer.feature_names_in_)]
    parts = getattr(transformer, "transformers_", only_a_scaler)
    numeric: dict[str, dict[str, float]] = {}
    categorical = {}
    for part, step, names in parts:
        if part == "complete":  # These numbers had no empty cell.
            lines = _lines(step, None, coefficients)
            numeric.update(zip(names, lines, strict=True))
        elif part == "imputed":
            imputer, scaler = _steps_of(step)
            lines = _lines(scaler, imputer.statistics_, coefficients)
            numeric.update(zip(names, lines, strict=True))
        elif part == "indicators":
            for name in names:
                numeric[name]["empty"] += next(coefficients)
        elif part == "categories":
            encoder = _steps_of(step)[-1]
            levels = _levels(encoder, coefficients)
            categorical = dict(zip(names, levels, strict=True))
    return {"intercept": classifier.intercept_[0], "numeric": numeric, "categorical": categorical}


def _steps_of(pipeline: Any) -> list[Any]:
    """Returns a scikit-learn Pipeline's steps, without their names."""
    return [step for _, step in pipeline.steps]


def _lines(scaler: Any, medians: Any, coefficients: Iterator[float]) -> Iterator[dict[str, float]]:
    """Yields the line of each of the scaler's columns, in the number's own units.

    A scaler gives (x - center) * factor, so the line is weight * (x - center), where
    weight = coefficient * factor. An empty cell counts as the column's median, if it has one.
    """
    is_minmax = hasattr(scaler, "data_min_")
    if is_minmax:
        centers = scaler.data_min_
        factors = scaler.scale_
    else:
        centers = scaler.mean_
        factors = [1 / scale for scale in scaler.scale_]
    fills = medians or centers
    for center, factor, fill in zip(centers, factors, fills, strict=True):
        weight = next(coefficients) * factor
        yield {"center": center, "weight": weight, "empty": weight * (fill - center)}


def _levels(encoder: Any, coefficients: Iterator[float]) -> Iterator[dict[str, Any]]:
    """Yields the weights of each of the encoder's columns. Its rare levels share the last one."""
    for levels, rare in zip(encoder.categories_, encoder._infrequent_indices, strict=True):
        pooled = set(rare or ())
        weights = {}
        for index, level in enumerate(levels):
            if index not in pooled:
                weights[level] = next(coefficients)
        pool_weight = next(coefficients) if pooled else 0.0
        yield {"levels": weights, "other": pool_weight}
