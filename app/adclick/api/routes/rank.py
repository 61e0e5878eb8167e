"""/rank."""

from typing import Any

from fastapi import APIRouter, Request

from adclick.api.answers import BODY_ERRORS, Json, Ranking, errors
from adclick.api.bodies import refusal, validated
from adclick.serving.live import LiveVersion

router = APIRouter(tags=["Predictions"], responses=errors(*BODY_ERRORS))


@router.post("/rank", response_model=Ranking)
async def rank(request: Request) -> Json:
    """Which ad to show. The visitor and each candidate together hold every feature, once."""
    return Json(await request.app.predictor.rank(*await _checked(request)))


async def _checked(request: Request) -> tuple[LiveVersion, Any]:
    document = await request.app.bodies.read(request)
    version = request.app.predictor.versions.current
    body = validated(version.schemas.ranking, document)
    visitor, candidates = body.setdefault("visitor", {}), body["candidates"]
    if not candidates:
        raise refusal(["body", "candidates"], "is empty: send at least one")
    rest = version.schemas.example.keys() - visitor
    # Candidates are nearly always alike, so each set of names is looked at once.
    for names in set(map(tuple, candidates)):
        if set(names) != rest:
            place = next(n for n, other in enumerate(candidates) if other.keys() != rest)
            name = min(candidates[place].keys() ^ rest)
            complaint = (
                "is in the visitor too" if name in visitor else "is not in the visitor either"
            )
            raise refusal(["body", "candidates", place, name], f"{complaint}: give it once")
    if len(values := body.get("values", candidates)) != len(candidates):
        raise refusal(
            ["body", "values"], f"has length {len(values)}, but candidates has {len(candidates)}"
        )
    return version, body
