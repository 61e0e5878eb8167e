"""/feedback."""

from fastapi import APIRouter, HTTPException, Request

from adclick.api.answers import BODY_ERRORS, Json, Receipt, errors
from adclick.api.bodies import validated
from adclick.api.service import Service

router = APIRouter(tags=["Feedback"], responses=errors(*BODY_ERRORS, 404, 409))


@router.post("/feedback", response_model=Receipt)
async def feedback(request: Request) -> Json:
    """Say that an ad was shown, or clicked. A click wins in any order, and repeats do no harm."""
    service: Service = request.app.service
    if not service.recorder:
        raise HTTPException(
            409,
            "Recording is off, so no prediction has an id. "
            "Turn it on with `adclick serve --record`, or ADCLICK_RECORD=true.",
        )
    document, schemas = await service.bodies.read(request), service.serving.now.schemas
    many = isinstance(document, list)
    items = (
        validated(schemas.outcomes, document) if many else [validated(schemas.outcome, document)]
    )
    known = await service.recorder.label([(item["id"], item["clicked"]) for item in items])
    unknown = [item["id"] for item in items if item["id"] not in known]
    if unknown and not many:
        raise HTTPException(404, "No recorded prediction has this id. It may have been pruned.")
    return Json({"stored": len(items) - len(unknown), "unknown": unknown})
