"""/predict, /predict/batch and /explain."""

from typing import Any

from fastapi import APIRouter, Request

from adclick.api.answers import BODY_ERRORS, Explanation, Json, Prediction, Predictions, errors
from adclick.api.bodies import as_columns, check_distinct, refusal, validated
from adclick.serving.live import LiveVersion

router = APIRouter(tags=["Predictions"], responses=errors(*BODY_ERRORS))


@router.post("/predict", response_model=Prediction)
async def predict(request: Request) -> Json:
    """How likely one visitor is to click, and whether that reaches the threshold."""
    return Json(await request.app.predictor.predict(*await _visitor(request)))


@router.post("/predict/batch", response_model=Predictions)
async def predict_batch(request: Request) -> Json:
    """Many visitors at once, as `instances` or, faster, as `columns`."""
    return Json(await request.app.predictor.predict_columns(*await _batch(request)))


@router.post("/explain", response_model=Explanation)
async def explain(request: Request) -> Json:
    """One prediction, split into each feature's part against the average training row."""
    return Json(request.app.predictor.explain(*await _visitor(request)))


async def _visitor(request: Request) -> tuple[LiveVersion, Any]:
    document = await request.app.bodies.read(request)
    version = request.app.predictor.versions.current
    if isinstance(document, list):
        raise refusal(["body"], 'is a list: send it to /predict/batch, as {"instances": [...]}')
    return version, validated(version.schemas.visitor, document)


async def _batch(request: Request) -> tuple[LiveVersion, dict[str, list[Any]], Any, Any]:
    """The version that answers, the rows as columns, the threshold and the caller's ids."""
    document = await request.app.bodies.read(request)
    version = request.app.predictor.versions.current
    if not isinstance(document, dict) or document.keys().isdisjoint(("instances", "columns")):
        raise refusal(
            ["body"], 'should hold either instances or columns, as in {"instances": [...]}'
        )
    if "instances" in document and "columns" in document:
        raise refusal(["body"], "should hold either instances or columns, not both")
    if "instances" in document:
        batch = validated(version.schemas.instances, document)
        names = (feature.name for feature in version.card.features)
        columns = as_columns(batch["instances"], names)
    else:
        batch = validated(version.schemas.columns, document)
        columns = batch["columns"]
    (first, cells), *others = columns.items()
    lists = [(["columns", name], column) for name, column in others]
    for path, items in [*lists, (["request_ids"], batch.get("request_ids", cells))]:
        if len(items) != len(cells):
            raise refusal(
                ["body", *path], f"has length {len(items)}, but {first} has length {len(cells)}"
            )
    check_distinct(ids := batch.get("request_ids", ()), ["body", "request_ids"])
    return version.arm(ids[0] if ids else None), columns, batch.get("threshold"), ids
