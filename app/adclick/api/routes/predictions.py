"""The calls that predict, rank and explain, and the one that takes feedback.

A helper reads and checks each body, so that none is held while its answer awaits the database.
"""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from pydantic import ValidationError

from adclick.api.answers import Explanation, Json, Prediction, Predictions, Ranking, Receipt
from adclick.api.bodies import as_columns, check_distinct, validated
from adclick.api.errors import BODY_ERRORS, documented, refusal, refused
from adclick.api.live import LiveVersion
from adclick.api.predictor import Predictor
from adclick.api.schemas import Schemas

router = APIRouter(responses=documented(*BODY_ERRORS))


@router.post("/predict", response_model=Prediction, tags=["Predictions"])
async def predict(request: Request) -> Json:
    """How likely one visitor is to click, and whether that reaches the threshold."""
    return Json(await request.app.predictor.predict(*await _visitor(request)))


@router.post("/predict/batch", response_model=Predictions, tags=["Predictions"])
async def predict_batch(request: Request) -> Json:
    """Many visitors at once, as `instances` or, faster, as `columns`."""
    return Json(await request.app.predictor.predict_columns(*await _batch(request)))


@router.post("/explain", response_model=Explanation, tags=["Predictions"])
async def explain(request: Request) -> Json:
    """One prediction, split into each feature's part against the average training row."""
    return Json(request.app.predictor.explain(*await _visitor(request)))


@router.post("/rank", response_model=Ranking, tags=["Predictions"])
async def rank(request: Request) -> Json:
    """Which ad to show. The visitor and each candidate together hold every feature, once.

    A service that records learns from the feedback on its choices, and explores.
    """
    return Json(await request.app.predictor.rank(*await _candidates(request)))


@router.post("/feedback", response_model=Receipt, tags=["Feedback"], responses=documented(404, 409))
async def feedback(request: Request) -> Json:
    """Say that an ad was shown, or clicked. A click wins in any order, and repeats do no harm.

    It needs a service that runs with `--record`, and the `id` from one of its answers.
    """
    predictor: Predictor = request.app.predictor
    if not predictor.recorder:
        raise refused(409)
    current = predictor.versions.current
    outcomes, many = _outcomes(current.schemas, await request.app.bodies.read(request))
    known = await predictor.recorder.label(current.model.namespace, outcomes)
    unknown = [id_ for id_, _ in outcomes if id_ not in known]
    if unknown and not many:
        raise refused(404)
    return Json({"stored": len(outcomes) - len(unknown), "unknown": unknown})


async def _visitor(request: Request) -> tuple[LiveVersion, Any]:
    document = await request.app.bodies.read(request)
    version = request.app.predictor.versions.current
    if isinstance(document, list):
        raise refusal(["body"], 'is a list: send it to /predict/batch, as {"instances": [...]}')
    return version, validated(version.schemas.visitor, document)


async def _batch(request: Request) -> tuple[LiveVersion, dict[str, list[Any]], Any, Any]:
    """Returns the version that answers, the rows as columns, the threshold and the caller's ids."""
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
        names = (feature.name for feature in version.model.features)
        columns = as_columns(batch["instances"], names)
    else:
        batch = validated(version.schemas.columns, document)
        columns = batch["columns"]
    if not columns:
        raise refusal(["body", "columns"], "is empty: send at least one feature")
    (first, cells), *others = columns.items()
    lists = [(["columns", name], column) for name, column in others]
    for path, items in [*lists, (["request_ids"], batch.get("request_ids", cells))]:
        if len(items) != len(cells):
            raise refusal(
                ["body", *path], f"has length {len(items)}, but {first} has length {len(cells)}"
            )
    check_distinct(ids := batch.get("request_ids", ()), ["body", "request_ids"])
    return version.arm(ids[0] if ids else None), columns, batch.get("threshold"), ids


async def _candidates(request: Request) -> tuple[LiveVersion, Any, dict[str, list[Any]]]:
    """Returns the current version, the body, and the candidates as columns."""
    document = await request.app.bodies.read(request)
    version = request.app.predictor.versions.current
    body = validated(version.schemas.ranking_outline, document)
    visitor, candidates = body.setdefault("visitor", {}), body["candidates"]
    if not candidates:
        raise refusal(["body", "candidates"], "is empty: send at least one")
    if len(values := body.get("values", candidates)) != len(candidates):
        raise refusal(
            ["body", "values"], f"has length {len(values)}, but candidates has {len(candidates)}"
        )
    names = version.schemas.example.keys() - visitor
    if optional := names & version.schemas.optional:
        # One that some candidates have is an empty cell in the others.
        sent = dict.fromkeys(optional & set().union(*candidates))
        names -= optional - sent.keys()
        candidates = body["candidates"] = [sent | one for one in candidates]
    # As columns, the candidates are checked in a third of the time.
    with suppress(ValidationError):
        if all(one.keys() == names for one in candidates):
            columns = as_columns(candidates, names)
            return version, body, version.schemas.some_columns.validator.validate_python(columns)
    raise _fault_among_candidates(version.schemas, body, names)


def _fault_among_candidates(schemas: Schemas, body: Any, names: set[str]) -> HTTPException:
    candidates = validated(schemas.ranking, body)["candidates"]
    place = next(place for place, one in enumerate(candidates) if one.keys() != names)
    name = min(candidates[place].keys() ^ names)
    complaint = "is not in the visitor either" if name in names else "is in the visitor too"
    return refusal(["body", "candidates", place, name], f"{complaint}: give it once")


def _outcomes(schemas: Schemas, document: Any) -> tuple[list[tuple[str, bool]], bool]:
    many = isinstance(document, list)
    checked = validated(schemas.outcomes if many else schemas.outcome, document)
    return [(item["id"], item["clicked"]) for item in (checked if many else [checked])], many
