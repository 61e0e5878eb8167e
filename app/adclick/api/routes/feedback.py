"""/feedback."""

from typing import Any

from fastapi import APIRouter, Request

from adclick.api.answers import BODY_ERRORS, Json, Receipt, errors, refused
from adclick.api.bodies import validated
from adclick.serving.predictor import Predictor
from adclick.serving.schemas import Schemas

router = APIRouter(tags=["Feedback"], responses=errors(*BODY_ERRORS, 404, 409))


@router.post("/feedback", response_model=Receipt)
async def feedback(request: Request) -> Json:
    """Say that an ad was shown, or clicked. A click wins in any order, and repeats do no harm.

    It needs a service that runs with `--record`, and the `id` from one of its answers.
    """
    predictor: Predictor = request.app.predictor
    if not predictor.recorder:
        raise refused(409)
    schemas = predictor.versions.current.schemas
    outcomes, many = _outcomes(schemas, await request.app.bodies.read(request))
    known = await predictor.recorder.label(outcomes)
    unknown = [id_ for id_, _ in outcomes if id_ not in known]
    if unknown and not many:
        raise refused(404)
    return Json({"stored": len(outcomes) - len(unknown), "unknown": unknown})


def _outcomes(schemas: Schemas, document: Any) -> tuple[list[tuple[str, bool]], bool]:
    many = isinstance(document, list)
    checked = validated(schemas.outcomes if many else schemas.outcome, document)
    return [(item["id"], item["clicked"]) for item in (checked if many else [checked])], many
