"""/predict, /predict/batch and /explain."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from fastapi import APIRouter, Request

from adclick.api.answers import BODY_ERRORS, Explanation, Json, Prediction, Predictions, errors
from adclick.api.bodies import refusal, validated
from adclick.api.service import Service
from adclick.api.serving import Served

router = APIRouter(tags=["Predictions"], responses=errors(*BODY_ERRORS))


@router.post("/predict", response_model=Prediction)
async def predict(request: Request) -> Json:
    """How likely one visitor is to click, and whether that reaches the threshold."""
    service: Service = request.app.service
    served, visitor, answer = _score_one(service, await service.bodies.read(request))
    if service.recorder:
        [answer["id"]] = await _record(
            service, served, [visitor], [answer["probability"]], answer["threshold"]
        )
    return Json(answer)


@router.post("/predict/batch", response_model=Predictions)
async def predict_batch(request: Request) -> Json:
    """Many visitors at once, as `instances` or, faster, as `columns`."""
    service: Service = request.app.service
    document = await service.bodies.read(request)
    served = service.serving.now
    batch, columns = _batch(served, document)
    probabilities, out_of_range = served.model.scorer.score_columns(columns)
    service.telemetry.count_rows(probabilities, out_of_range)
    threshold = batch.get("threshold", served.threshold)
    answer = {
        "probabilities": probabilities,
        "predictions": (probabilities >= threshold).view(np.int8),
        "threshold": threshold,
        "model_version": served.version,
        "out_of_range": out_of_range,
    }
    if service.recorder:
        rows = zip(*columns.values(), strict=True)
        visitors = [dict(zip(columns, row, strict=True)) for row in rows]
        answer["ids"] = await _record(service, served, visitors, probabilities.tolist(), threshold)
    return Json(answer)


@router.post("/explain", response_model=Explanation)
async def explain(request: Request) -> Json:
    """One prediction, split into each feature's part against the average training row."""
    service: Service = request.app.service
    served, visitor, answer = _score_one(service, await service.bodies.read(request))
    card, parts = served.model.card, served.model.scorer.row_parts(visitor)
    answer["base_log_odds"] = card.parameters.intercept + sum(card.average_parts.values())
    answer["contributions"] = {name: parts[name] - card.average_parts[name] for name in parts}
    return Json(answer)


def _score_one(service: Service, document: Any) -> tuple[Served, Any, dict[str, Any]]:
    if isinstance(document, list):
        raise refusal(["body"], 'is a list: send it to /predict/batch, as {"instances": [...]}')
    served = service.serving.now
    visitor = validated(served.schemas.visitor, document)
    probability, out_of_range = served.model.scorer.score_row(visitor)
    service.telemetry.count_row(probability, out_of_range)
    threshold = visitor.get("threshold", served.threshold)
    answer = {
        "probability": probability,
        "prediction": int(probability >= threshold),
        "threshold": threshold,
        "model_version": served.version,
        "out_of_range": out_of_range,
    }
    return served, visitor, answer


def _batch(served: Served, document: Any) -> tuple[Any, dict[str, list[Any]]]:
    """The checked body, and its rows as columns."""
    if not isinstance(document, dict) or ("instances" in document) == ("columns" in document):
        raise refusal(["body"], "should be an object with either instances or columns, not both")
    if "instances" in document:
        batch = validated(served.schemas.instances, document)
        names = (feature.name for feature in served.model.card.features)
        return batch, {name: [row[name] for row in batch["instances"]] for name in names}
    batch = validated(served.schemas.columns, document)
    (first, cells), *others = batch["columns"].items()
    for name, column in others:
        if len(column) != len(cells):
            raise refusal(
                ["body", "columns", name],
                f"has length {len(column)}, but {first} has length {len(cells)}",
            )
    return batch, batch["columns"]


async def _record(
    service: Service,
    served: Served,
    visitors: list[Any],
    probabilities: list[float],
    threshold: float,
) -> Sequence[str | None]:
    assert service.recorder
    ids = await service.recorder.record(served.model.card, visitors, probabilities, threshold)
    if ids is None:
        service.telemetry.count_unrecorded(len(visitors))
        return [None] * len(visitors)
    return ids
