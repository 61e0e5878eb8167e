"""The calls that say how the service and its model are doing."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from adclick.api import prometheus
from adclick.api.answers import Health, Json, Learning, Live, Metrics, TrialFigures
from adclick.api.bodies import stray_parameters
from adclick.api.errors import documented, refusal, refused
from adclick.api.live import LiveVersion
from adclick.api.predictor import Predictor
from adclick.errors import ModelError
from adclick.evaluation.metrics import Evaluation
from adclick.loop.results.figures import MOST_DAYS, Results
from adclick.registry.card import Card, Definition

router = APIRouter(tags=["Status"])

# /metrics has these keys only where the service records.
OF_RECORDING = {"live", "drift", "click_only", "earned", "ads", "placements", "learning"}


@router.get("/health", response_model=Health)
async def health(request: Request) -> Json:
    """200 whenever predictions are served, also where something else is wrong."""
    predictor: Predictor = request.app.predictor
    answer = {"status": "ok", "model_version": predictor.versions.current.model.version}
    problems = list(predictor.problems())
    if problems:
        return Json({**answer, "status": "degraded", "problems": problems})
    return Json(answer)


@router.get("/model", response_model=Card | Definition)
async def model(request: Request) -> Response:
    """The card of the version that is serving. Values from the training rows have three digits."""
    version: LiveVersion = request.app.predictor.versions.current
    return Response(version.shown_card, media_type=Json.media_type)


@router.get(
    "/metrics",
    response_model=Metrics,
    responses={200: {"content": {"text/plain": {}}}, **documented(403, 422, 503)},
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
    predictor: Predictor = request.app.predictor
    version = predictor.versions.current
    _refuse_other_parameters(request, "threshold", "format")
    if threshold is not None and request.app.settings.open_to_all and not version.card.is_demo:
        raise refused(403)

    evaluation = await asyncio.to_thread(_held_out, version, threshold)
    figures: dict[str, Any] = {"trial": version.trial}
    figures |= await _recorded_figures(predictor, version, threshold)
    learner = predictor.learner
    if learner:
        figures["learning"] = Learning(rows=learner.impressions, updated_at=learner.updated_at)
    totals = predictor.telemetry.totals()
    answer = Metrics(
        model_version=version.model.version, evaluation=evaluation, service=totals.usage, **figures
    )

    if (form or _accepted_format(request)) == "prometheus":
        text = prometheus.text(answer, totals, predictor)
        return Response(text, media_type=prometheus.CONTENT_TYPE)
    left_out = None if predictor.recorder else OF_RECORDING
    return Json(answer.model_dump(exclude=left_out))


@router.get("/results", response_model=Results, responses=documented(409, 422, 503))
async def results(
    request: Request,
    days: Annotated[
        float, Query(gt=0, le=MOST_DAYS, description="The period: so many days up to now.")
    ] = 7,
    placement: Annotated[
        str | None, Query(min_length=1, description="Only this one. By default, each.")
    ] = None,
) -> Response:
    """What /rank earned over random choice in each placement, and which ads to keep or drop."""
    predictor: Predictor = request.app.predictor
    _refuse_other_parameters(request, "days", "placement")
    if not predictor.recorder:
        raise refused(409)
    card = predictor.versions.current.model
    found = await predictor.recorder.results(card, days, placement)
    return Json(found.model_dump(mode="json"))


def _refuse_other_parameters(request: Request, *known: str) -> None:
    for name in stray_parameters(request):
        if name not in known:
            raise refusal(["query", name], f"is not known here; {' and '.join(known)} are")


def _accepted_format(request: Request) -> str:
    accept = request.headers.get("accept", "").lower()
    # Many programs accept "application/json, text/plain".
    wants_only_text = "text/plain" in accept and "json" not in accept
    return "prometheus" if wants_only_text or "openmetrics" in accept else "json"


def _held_out(version: LiveVersion, threshold: float | None) -> Evaluation | None:
    if threshold is not None:
        return version.evaluation_at(threshold)
    if not isinstance(version.model, Card):
        return None
    try:
        return version.evaluation_at(version.threshold)
    except ModelError:  # a scrape must not fail just when the folder is in trouble
        return version.card.evaluation


async def _recorded_figures(
    predictor: Predictor, version: LiveVersion, threshold: float | None
) -> dict[str, Any]:
    """Returns the fields of Metrics that come from the database, or none without one."""
    if not predictor.recorder:
        return {}
    card = version.model
    tried = version.tried.model if version.tried else None
    recent = await predictor.recorder.recent(card, version.trial, tried)
    if not recent:
        return {}
    evaluation = None
    if len(recent.settled.clicked) and isinstance(card, Card):
        if threshold is None:
            threshold = version.threshold
        evaluation = await asyncio.to_thread(card.evaluate, recent.settled, threshold, "live")
    live = Live(since=recent.since, until=recent.until, **recent.counts, evaluation=evaluation)
    figures: dict[str, Any] = {
        "live": live,
        "drift": recent.drift,
        "earned": recent.earned,
        "click_only": recent.click_only,
        "ads": recent.ads,
        "placements": recent.placements,
    }
    if recent.trial and recent.arms:
        figures["trial"] = TrialFigures(**dict(recent.trial), **dict(recent.arms))
    return figures
