"""/rank."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from pydantic import ValidationError

from adclick.api.answers import BODY_ERRORS, Json, Ranking, errors
from adclick.api.bodies import as_columns, refusal, validated
from adclick.serving.live import LiveVersion
from adclick.serving.schemas import Schemas

router = APIRouter(tags=["Predictions"], responses=errors(*BODY_ERRORS))


@router.post("/rank", response_model=Ranking)
async def rank(request: Request) -> Json:
    """Which ad to show. The visitor and each candidate together hold every feature, once."""
    return Json(await request.app.predictor.rank(*await _checked(request)))


async def _checked(request: Request) -> tuple[LiveVersion, Any, dict[str, list[Any]]]:
    """The current version, the body, and the candidates as columns."""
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
    # As columns, the candidates are checked in a third of the time.
    with suppress(KeyError, ValidationError):
        if set(map(len, candidates)) == {len(names)}:
            columns = as_columns(candidates, names)
            return version, body, version.schemas.some_columns.validator.validate_python(columns)
    raise _fault_among_candidates(version.schemas, body, names)


def _fault_among_candidates(schemas: Schemas, body: Any, names: set[str]) -> HTTPException:
    candidates = validated(schemas.ranking, body)["candidates"]
    place = next(place for place, one in enumerate(candidates) if one.keys() != names)
    name = min(candidates[place].keys() ^ names)
    complaint = "is not in the visitor either" if name in names else "is in the visitor too"
    return refusal(["body", "candidates", place, name], f"{complaint}: give it once")
