"""/health, /model and /metrics."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response

from adclick.api import prometheus
from adclick.api.answers import Health, Json, Live, Metrics, errors
from adclick.api.service import Service
from adclick.api.serving import Served
from adclick.errors import ModelError
from adclick.evaluation.metrics import Evaluation
from adclick.registry.card import Card

router = APIRouter(tags=["Status"])


@router.get("/health", response_model=Health)
async def health(request: Request) -> Json:
    """200 whenever predictions are served, also where something else is wrong."""
    service: Service = request.app.service
    answer = {"status": "ok", "model_version": service.serving.now.version}
    if problems := service.problems():
        return Json({**answer, "status": "degraded", "problems": problems})
    return Json(answer)


@router.get("/model", response_model=Card)
async def model(request: Request) -> Response:
    """The card of the version that is serving. Values from the training rows have three digits."""
    service: Service = request.app.service
    return Response(service.serving.now.shown_card, media_type=Json.media_type)


@router.get(
    "/metrics",
    response_model=Metrics,
    responses={200: {"content": {"text/plain": {}}}, **errors(403, 422, 503)},
)
async def metrics(
    request: Request,
    threshold: Annotated[
        float | None, Query(ge=0, le=1, description="Evaluate at this, not at the one in force.")
    ] = None,
    form: Annotated[
        Literal["json", "prometheus"] | None,
        Query(alias="format", description="By default, the Accept header decides."),
    ] = None,
) -> Response:
    """The model's evaluation and the service's counts: JSON, or text for Prometheus."""
    service: Service = request.app.service
    served, recorder = service.serving.now, service.recorder
    if threshold is not None and service.settings.open_to_all and not served.model.card.is_demo:
        raise HTTPException(
            403,
            "A threshold just above and just below a visitor's probability would give away "
            "whether they clicked. To use ?threshold= from other machines, set ADCLICK_API_KEY.",
        )
    evaluation = await asyncio.to_thread(_held_out, served, threshold)
    recorded = await _recorded(service, served, threshold) if recorder else {}
    totals = service.telemetry.totals()
    answer = Metrics(
        model_version=served.version, evaluation=evaluation, service=totals.usage, **recorded
    )
    if (form or _accepted(request)) == "json":
        return Json(answer.model_dump(exclude=None if recorder else {"live", "drift"}))
    scrape = prometheus.Scrape(
        answer, totals, bool(service.serving.problem), recorder.healthy if recorder else None
    )
    return Response(scrape.text(), media_type=prometheus.CONTENT_TYPE)


def _accepted(request: Request) -> str:
    accept = request.headers.get("accept", "").lower()
    # Many programs accept "application/json, text/plain".
    scraper = "openmetrics" in accept or ("text/plain" in accept and "json" not in accept)
    return "prometheus" if scraper else "json"


def _held_out(served: Served, threshold: float | None) -> Evaluation:
    if threshold is not None:
        return served.model.evaluation_at(threshold)
    try:
        return served.model.evaluation_at(served.threshold)
    except ModelError:  # a scrape must not fail just when the folder is in trouble
        return served.model.card.evaluation


async def _recorded(service: Service, served: Served, threshold: float | None) -> dict[str, Any]:
    assert service.recorder
    card = served.model.card
    if not (recent := await service.recorder.recent(card)):
        return {}
    evaluation = None
    if len(recent.settled.clicked):
        cut = served.threshold if threshold is None else threshold
        evaluation = await asyncio.to_thread(card.evaluate, recent.settled, cut, "live")
    live = Live(since=recent.since, until=recent.until, **recent.counts, evaluation=evaluation)
    return {"live": live, "drift": recent.drift}
