"""/feedback."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request

from adclick.api.answers import BODY_ERRORS, Json, Receipt, errors
from adclick.api.bodies import validated
from adclick.serving.predictor import Predictor
from adclick.serving.schemas import Schemas

router = APIRouter(tags=["Feedback"], responses=errors(*BODY_ERRORS, 404, 409))


@router.post("/feedback", response_model=Receipt)
async def feedback(request: Request) -> Json:
    """Say that an ad was shown, or clicked. A click wins in any order, and repeats do no harm."""
    predictor: Predictor = request.app.predictor
    if not predictor.recorder:
        raise HTTPException(
            409,
            "Recording is off, so no prediction has an id. "
            "Turn it on with `adclick serve --record`, or ADCLICK_RECORD=true.",
        )
    schemas = predictor.versions.current.schemas
    outcomes, many = _outcomes(schemas, await request.app.bodies.read(request))
    known = await predictor.recorder.label(outcomes)
    unknown = [id_ for id_, _ in outcomes if id_ not in known]
    if unknown and not many:
        raise HTTPException(404, "No recorded prediction has this id. It may have been pruned.")
    return Json({"stored": len(outcomes) - len(unknown), "unknown": unknown})


def _outcomes(schemas: Schemas, document: Any) -> tuple[list[tuple[str, bool]], bool]:
    many = isinstance(document, list)
    checked = validated(schemas.outcomes if many else schemas.outcome, document)
    return [(item["id"], item["clicked"]) for item in (checked if many else [checked])], many
