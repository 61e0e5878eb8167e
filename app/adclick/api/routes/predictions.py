"""The calls that predict, rank and explain, and the one that takes feedback.

A body is read, checked and scored in a helper, which returns the answer to come. So the body is
freed before the endpoint waits for the database.
"""

from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, NamedTuple

from fastapi import APIRouter, HTTPException, Request
from pydantic import ValidationError

from adclick.api.answers import Explanation, Json, Prediction, Predictions, Ranking, Receipt
from adclick.api.bodies import as_columns, check_distinct, validated
from adclick.api.errors import BODY_ERRORS, Location, documented, refusal, refused
from adclick.api.predictor import Answer, Predictor
from adclick.api.schemas import Schemas

router = APIRouter(responses=documented(*BODY_ERRORS))


@router.post("/predict", response_model=Prediction, tags=["Predictions"])
async def predict(request: Request) -> Json:
    """How likely one visitor is to click, and whether that reaches the threshold."""
    pending = await _score_visitor(request)
    return Json(await pending)


@router.post("/predict/batch", response_model=Predictions, tags=["Predictions"])
async def predict_batch(request: Request) -> Json:
    """Many visitors at once, as `instances` or, faster, as `columns`."""
    pending = await _score_batch(request)
    return Json(await pending)


@router.post("/explain", response_model=Explanation, tags=["Predictions"])
async def explain(request: Request) -> Json:
    """One prediction, split into each feature's part against the average training row."""
    document = await request.app.bodies.read(request)
    predictor: Predictor = request.app.predictor
    current = predictor.versions.current
    visitor = _checked_visitor(current.schemas, document)
    return Json(predictor.explain(current, visitor))


@router.post("/rank", response_model=Ranking, tags=["Predictions"])
async def rank(request: Request) -> Json:
    """Which ad to show, or with `slots` which row of ads.

    The visitor and each candidate together hold every feature, once. A service that records learns
    from the feedback on its choices, for each `placement` apart, and explores. Keep known bots away
    from this call, since they would count as people.
    """
    pending = await _score_candidates(request)
    return Json(await pending)


@router.post("/feedback", response_model=Receipt, tags=["Feedback"], responses=documented(404, 409))
async def feedback(request: Request) -> Json:
    """Say that an ad was shown, or clicked, or what the click earned.

    A click wins in any order, and repeats do no harm. A `value` replaces any earlier one.
    It needs a service that runs with `--record`, and the `id` from one of its answers.
    """
    predictor: Predictor = request.app.predictor
    if not predictor.recorder:
        raise refused(409)
    current = predictor.versions.current
    # The parsed body gets no name, so that it is freed before the wait for the database.
    sent = _checked_feedback(current.schemas, await request.app.bodies.read(request))
    known = await predictor.recorder.label(current.model.namespace, sent.outcomes, sent.values)
    unknown = [id_ for id_, _ in sent.outcomes if id_ not in known]
    if unknown and not sent.is_list:
        raise refused(404)
    stored = len(sent.outcomes) - len(unknown)
    return Json({"stored": stored, "unknown": unknown})


async def _score_visitor(request: Request) -> Awaitable[Answer]:
    document = await request.app.bodies.read(request)
    predictor: Predictor = request.app.predictor
    current = predictor.versions.current
    visitor = _checked_visitor(current.schemas, document)
    return predictor.predict(current, visitor)


def _checked_visitor(schemas: Schemas, document: Any) -> Any:
    if isinstance(document, list):
        raise refusal(["body"], 'is a list: send it to /predict/batch, as {"instances": [...]}')
    return validated(schemas.visitor, document)


async def _score_batch(request: Request) -> Awaitable[Answer]:
    document = await request.app.bodies.read(request)
    predictor: Predictor = request.app.predictor
    current = predictor.versions.current
    batch = _checked_batch(current.schemas, document)
    request_ids = batch.get("request_ids", ())
    check_distinct(request_ids, ["body", "request_ids"])
    # In a trial, the first row's id decides the arm of the whole batch.
    version = current.arm(request_ids[0] if request_ids else None)
    return predictor.predict_columns(version, batch["columns"], batch.get("threshold"), request_ids)


def _checked_batch(schemas: Schemas, document: Any) -> Any:
    """Returns the body with its rows under "columns", in whichever form they came."""
    if not isinstance(document, dict) or document.keys().isdisjoint(("instances", "columns")):
        raise refusal(
            ["body"], 'should hold either instances or columns, as in {"instances": [...]}'
        )
    if "instances" in document and "columns" in document:
        raise refusal(["body"], "should hold either instances or columns, not both")
    if "instances" in document:
        batch = validated(schemas.instances, document)
        batch["columns"] = as_columns(batch.pop("instances"), schemas.names)
    else:
        batch = validated(schemas.columns, document)
    if not batch["columns"]:
        raise refusal(["body", "columns"], "is empty: send at least one feature")
    _check_lengths(batch)
    return batch


def _check_lengths(batch: dict[str, Any]) -> None:
    """Refuses a column, or a list of ids, that is not as long as the first column."""
    columns = batch["columns"]
    first = next(iter(columns))
    rows = len(columns[first])

    def misfit(location: Location, items: list[Any]) -> HTTPException:
        return refusal(location, f"has length {len(items)}, but {first} has length {rows}")

    for name, cells in columns.items():
        if len(cells) != rows:
            raise misfit(["body", "columns", name], cells)
    request_ids = batch.get("request_ids")
    if request_ids is not None and len(request_ids) != rows:
        raise misfit(["body", "request_ids"], request_ids)


async def _score_candidates(request: Request) -> Awaitable[Answer]:
    document = await request.app.bodies.read(request)
    predictor: Predictor = request.app.predictor
    current = predictor.versions.current
    body = validated(current.schemas.ranking_outline, document)
    body.setdefault("visitor", {})
    _check_counts(body)
    columns = _candidates_as_columns(current.schemas, body)
    return predictor.rank(current, body, columns)


def _check_counts(body: dict[str, Any]) -> None:
    """Refuses a /rank with no candidate, or whose values or slots do not fit the candidates."""
    count = len(body["candidates"])
    if not count:
        raise refusal(["body", "candidates"], "is empty: send at least one")
    values = body.get("values")
    if values is not None and len(values) != count:
        raise refusal(["body", "values"], f"has length {len(values)}, but candidates has {count}")
    slots = body.get("slots", 1)
    if slots > count:
        raise refusal(["body", "slots"], f"is {slots}, but candidates has length {count}")


def _candidates_as_columns(schemas: Schemas, body: dict[str, Any]) -> Any:
    """Returns the candidates' checked cells by feature. Each holds all that the visitor lacks."""
    candidates = body["candidates"]
    names = schemas.names - body["visitor"].keys()
    optional = names & schemas.optional
    if optional:
        # One that no candidate has is left out. One that some have is an empty cell in the others.
        sent = optional & set().union(*candidates)
        names -= optional - sent
        empty_cells = dict.fromkeys(sent)
        candidates = [empty_cells | candidate for candidate in candidates]

    # As columns, the candidates are checked in a third of the time.
    if all(candidate.keys() == names for candidate in candidates):
        columns = as_columns(candidates, names)
        with suppress(ValidationError):
            return schemas.some_columns.validator.validate_python(columns)
    raise _fault_among_candidates(schemas, body | {"candidates": candidates}, names)


def _fault_among_candidates(schemas: Schemas, body: Any, names: set[str]) -> HTTPException:
    """Checks the candidates one by one, to name the first bad value or misplaced feature."""
    candidates = validated(schemas.ranking, body)["candidates"]
    fits = [candidate.keys() == names for candidate in candidates]
    place = fits.index(False)
    missing_or_extra = candidates[place].keys() ^ names
    name = min(missing_or_extra)
    complaint = "is not in the visitor either" if name in names else "is in the visitor too"
    return refusal(["body", "candidates", place, name], f"{complaint}: give it once")


class _Feedback(NamedTuple):
    # Each is a prediction's id, and whether its ad was clicked.
    outcomes: list[tuple[str, bool]]
    # By id: what a click earned.
    values: dict[str, float]
    is_list: bool


def _checked_feedback(schemas: Schemas, document: Any) -> _Feedback:
    is_list = isinstance(document, list)
    if is_list:
        items = validated(schemas.outcomes, document)
    else:
        items = [validated(schemas.outcome, document)]
    feedback = _Feedback(outcomes=[], values={}, is_list=is_list)
    for place, item in enumerate(items):
        location: Location = ["body", place, "clicked"] if is_list else ["body", "clicked"]
        clicked = item.get("clicked")
        if "value" in item:
            if clicked is False:
                raise refusal(location, "is false, but a value implies a click")
            clicked = True
            feedback.values[item["id"]] = item["value"]
        elif clicked is None:
            raise refusal(location, "is missing: send it, or a value")
        feedback.outcomes.append((item["id"], clicked))
    return feedback
