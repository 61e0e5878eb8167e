"""The docs page, its schema and its examples. They need neither the internet nor the API key."""

from collections.abc import Collection, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import orjson
from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from pydantic import TypeAdapter

from adclick.api.answers import Json
from adclick.api.errors import MESSAGES, too_many_rows, worded
from adclick.api.live import LiveVersion
from adclick.api.predictor import Answer, batch_answer, row_answer
from adclick.api.routes import inference
from adclick.api.routes.status import OF_RECORDING
from adclick.api.schemas import Schemas
from adclick.api.tensors import ENVELOPE
from adclick.model.inputs import Categorical, Feature
from adclick.registry.card import Card
from adclick.settings import Settings

SCRIPT = "/docs/swagger-ui-bundle.js"
STYLE = "/docs/swagger-ui.css"
ICON = "/docs/favicon-32x32.png"
_REFERENCE = "#/components/schemas/{model}"
_OUR_ERRORS = [_REFERENCE.format(model=name) for name in ("Error", "ProtocolError")]
_NEED_TRAINING = "predict", "predict_batch", "explain", "infer"
# A longer table of fields is folded, so that the calls stay on the first screen.
_MOST_FIELDS_SHOWN = 6
_ID = "the id of a recorded prediction"
# A card of more bytes gets no example.
_LONGEST_CARD = 20_000
# Neither passes the checks, so neither can be recorded as a visitor.
_PLACEHOLDERS = {
    "numeric": "replace this with a number",
    "categorical": {"replace this with": "a level from GET /model"},
}

router = APIRouter(include_in_schema=False)


# The example answer of /results.
_RESULTS = {
    "since": "2030-01-01T12:00:00Z",
    "until": "2030-01-08T12:00:00Z",
    "placements": [
        {
            "placement": "home-banner",
            "measure": "clicks",
            "impressions": 400,
            "clicks": 12,
            "value": 0.0,
            "lift": None,
            "interval": None,
            "waiting_for": "About 900 more impressions, for enough clicks on the ads that are "
            "seldom chosen.",
            "ads": [
                {
                    "candidate": {"ad": "A"},
                    "impressions": 200,
                    "clicks": 8,
                    "value": 0.0,
                    "click_rate": 0.04,
                    "interval": [0.02, 0.077],
                    "share": 0.5,
                    "advice": "too_early",
                }
            ],
        }
    ],
}


@router.get("/")
@router.get("/docs/")
async def home(request: Request) -> RedirectResponse:
    return RedirectResponse(f"{request.app.settings.root_path}/docs")


@router.get("/openapi.json")
async def schema(request: Request) -> Json:
    return Json(request.app.openapi())


@router.get("/docs")
async def page(request: Request) -> HTMLResponse:
    root = request.app.settings.root_path
    return get_swagger_ui_html(
        title="adclick",
        openapi_url=f"{root}/openapi.json",
        swagger_js_url=root + SCRIPT,
        swagger_css_url=root + STYLE,
        swagger_favicon_url=root + ICON,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )


@router.get(SCRIPT)
@router.get(STYLE)
@router.get(ICON)
async def asset(request: Request) -> FileResponse:
    name = request.scope["route"].path.removeprefix("/docs/")
    return FileResponse(str(files("fastapi_swagger.resources") / name))


def add_model(document: dict[str, Any], version: LiveVersion, settings: Settings) -> None:
    """Completes FastAPI's schema with what follows the model: bodies, examples and an opening."""
    shapes = _body_shapes(version.schemas)
    requests = _example_requests(version, settings)
    answers = _example_answers(version, settings)
    document["info"]["description"] = _opening(version, settings)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            # A call that names a version is described as the same call without one.
            name = operation["operationId"].removeprefix("version_")
            if name in shapes:
                operation["requestBody"] = _body(document, shapes[name], requests[name])
            if path.startswith("/v2/models/{model}"):
                declared = operation.get("parameters", [])
                operation["parameters"] = _path_parameters(path, version) + declared
            responses = operation["responses"]
            if name in _NEED_TRAINING and not isinstance(version.model, Card):
                del responses["200"]
                responses["409"] = {"description": "The version that is serving is blank."}
            _add_examples(responses, answers.get(name), path, settings)


def _body_shapes(schemas: Schemas) -> dict[str, list[TypeAdapter[Any]]]:
    """Returns the shapes that a body may have, by endpoint."""
    return {
        "predict": [schemas.visitor],
        "explain": [schemas.visitor],
        "predict_batch": [schemas.instances, schemas.columns],
        "rank": [schemas.ranking],
        "feedback": [schemas.outcome, schemas.outcomes],
        "infer": [ENVELOPE],
    }


def _add_examples(
    responses: dict[str, Any], answer: Answer | None, path: str, settings: Settings
) -> None:
    """Adds an example to one call's answer, and to each of its errors that has a usual message."""
    error_key = "error" if path.startswith("/v2") else "detail"
    for status, response in responses.items():
        content = response.get("content", {}).get("application/json", {})
        reference = content.get("schema", {}).get("$ref")
        if status == "200" and answer is not None:
            content["example"] = answer
        elif reference in _OUR_ERRORS:
            detail = _usual_error(path, status, settings)
            if detail:
                content["example"] = {error_key: detail}


def add_key(document: dict[str, Any], open_paths: Collection[str]) -> None:
    """Marks the calls that need the key, which gives the page its "Authorize" button."""
    scheme = {"type": "http", "scheme": "bearer", "description": "The value of ADCLICK_API_KEY."}
    document["components"].setdefault("securitySchemes", {})["key"] = scheme
    for path in document["paths"].keys() - open_paths:
        for operation in document["paths"][path].values():
            operation["security"] = [{"key": []}]
            operation["responses"]["401"] = {"description": MESSAGES[401]}


def _path_parameters(path: str, version: LiveVersion) -> list[dict[str, Any]]:
    """Returns the protocol's path parameters, filled in with what is serving."""
    values = {"model": inference.NAME, "version": version.model.version}
    parameters = []
    for name, value in values.items():
        if "{" + name + "}" in path:
            schema = {"type": "string", "default": value}
            parameters.append({"name": name, "in": "path", "required": True, "schema": schema})
    return parameters


def _opening(version: LiveVersion, settings: Settings) -> str:
    """Returns the Markdown at the top of the page."""
    rows = [
        f"| `{field.name}`&emsp; | {field.kind}&emsp; | {field.meaning} |"
        for field in version.schemas.fields
    ]
    table = "\n".join(["| Field | Type | Meaning |", "|---|---|---|", *rows])
    if len(rows) > _MOST_FIELDS_SHOWN:
        table = f"<details><summary>Show the {len(rows)} fields</summary>\n\n{table}\n\n</details>"
    paragraphs = [f"Serving model {version.model.version}, which takes these fields.", table]
    if not isinstance(version.model, Card):
        paragraphs.append("It is blank: `/rank` works, and the other predictions need `retrain`.")
    if settings.api_key:
        paragraphs.append(
            "Send the key with “Authorize”. `GET /model` then gives each field's range and levels. "
            "The examples here hold placeholders, and none of the model's own figures."
        )
    if settings.record:
        paragraphs.append("A prediction that you try here is recorded, like any other.")
    return "\n\n".join(paragraphs)


def _body(
    document: dict[str, Any], shapes: list[TypeAdapter[Any]], examples: dict[str, Any]
) -> dict[str, Any]:
    """Returns the description of a request's body, and adds its shapes to the document."""
    # pydantic takes each shape with a key, and with the mode to describe it in.
    references, definitions = TypeAdapter.json_schemas(
        [(key, "validation", shape) for key, shape in enumerate(shapes)],
        ref_template=_REFERENCE,
    )
    document["components"]["schemas"].update(definitions["$defs"])
    first, *others = references.values()
    content = {
        "schema": {"oneOf": [first, *others]} if others else first,
        "examples": {title: {"value": body} for title, body in examples.items()},
    }
    return {"required": True, "content": {"application/json": content}}


def _usual_error(path: str, status: str, settings: Settings) -> Any:
    """Returns the usual message or faults of this status, or None if it has none."""
    if status == "404" and path.startswith("/v2"):
        return f'There is no model "other". This service has {inference.NAME}.'
    if status == "413":
        return too_many_rows(settings.max_batch_rows).detail
    if status == "422":
        return [_usual_fault(path)]
    return MESSAGES.get(int(status)) if status.isdigit() else None


def _usual_fault(path: str) -> dict[str, Any]:
    if path == "/metrics":
        fault = {"type": "less_than_equal", "msg": "should be less than or equal to 1"}
        return worded(fault, ["query", "threshold"])
    if path == "/results":
        fault = {"type": "greater_than", "msg": "should be greater than 0"}
        return worded(fault, ["query", "days"])
    return worded({"type": "dict_type"}, ["body"])


def _example_requests(version: LiveVersion, settings: Settings) -> dict[str, dict[str, Any]]:
    """Returns bodies by endpoint, and then by title."""
    features = version.model.features
    visitor: dict[str, Any] = version.schemas.example
    if settings.api_key and settings.record:
        visitor = {feature.name: _PLACEHOLDERS[feature.kind] for feature in features}

    one = {"A visitor": visitor, "With a threshold of your own": {**visitor, "threshold": 0.7}}
    columns = {name: [value] for name, value in visitor.items()}
    tensors = [
        {
            "name": feature.name,
            "datatype": inference.datatype_of(feature),
            "shape": [1],
            "data": columns[feature.name],
        }
        for feature in features
    ]
    outcome = {"id": _ID, "clicked": True}
    return {
        "predict": one,
        "explain": one,
        "predict_batch": {"Instances": {"instances": [visitor]}, "Columns": {"columns": columns}},
        "rank": {"Candidates": _rank_request(version, settings, visitor)},
        "feedback": {"One": outcome, "Many": [outcome], "An order": {"id": _ID, "value": 59.9}},
        "infer": {"A tensor for each feature": {"inputs": tensors}},
    }


def _rank_request(
    version: LiveVersion, settings: Settings, visitor: dict[str, Any]
) -> dict[str, Any]:
    """Returns a body for /rank, in which one of the visitor's features has become the ad."""
    ad = _likeliest_ad(version.model.features)
    levels = [visitor[ad.name]]
    if isinstance(ad, Categorical) and ad.levels and not settings.api_key:
        levels = list(ad.levels[:2])
    return {
        "visitor": {name: value for name, value in visitor.items() if name != ad.name},
        "candidates": [{ad.name: level} for level in levels],
    }


def _likeliest_ad(features: Sequence[Feature]) -> Feature:
    """Returns the first category named ad or ad_*, or else the last category or feature."""
    likeliest = features[-1]
    for feature in features:
        if isinstance(feature, Categorical) and (feature.levels or feature.untrained):
            if feature.name == "ad" or feature.name.startswith("ad_"):
                return feature
            likeliest = feature
    return likeliest


def _example_answers(version: LiveVersion, settings: Settings) -> dict[str, Answer]:
    """Returns an answer by endpoint. With a key the model is private, so its figures are not in."""
    answers = _prediction_answers(version, settings)
    answers |= {
        "feedback": {"stored": 1, "unknown": []},
        "results": _RESULTS,
        "health": {"status": "ok", "model_version": version.model.version},
        "server_metadata": inference.SERVER,
        "server_live": inference.SERVER_READY,
        "server_ready": inference.SERVER_READY,
        "model_ready": inference.MODEL_READY,
        "model_metadata": inference.metadata_of(version, settings.record),
    }
    if not settings.api_key:
        answers["metrics"] = _metrics_answer(version, settings)
        if len(version.shown_card) < _LONGEST_CARD:
            answers["model"] = orjson.loads(version.shown_card)
    return answers


def _prediction_answers(version: LiveVersion, settings: Settings) -> dict[str, Answer]:
    """Returns the answers for the example visitor, from the functions that write the real ones."""
    name = version.model.version
    visitor = version.schemas.example
    probability = 0.5
    threshold = 0.5
    out_of_range: list[str] = []
    explained = {"base_log_odds": 0.0, "contributions": dict.fromkeys(visitor, 0.0)}
    if not settings.api_key:
        probability, out_of_range = version.scorer.score_row(visitor)
        threshold = version.threshold
        if isinstance(version.model, Card):
            explained = version.explained(visitor)

    rows_out_of_range = dict.fromkeys(out_of_range, 1)
    one = row_answer(name, probability, threshold, out_of_range)
    explanation = one | explained
    batch = batch_answer(name, np.array([probability]), threshold, rows_out_of_range)
    ranking = _rank_answer(version, settings, rows_out_of_range)
    if settings.record:
        one |= {"show": one["prediction"], "id": _ID}
        batch |= {"shows": batch["predictions"], "ids": [_ID]}
        ranking |= {"id": _ID}
    as_binary = dict.fromkeys(inference.offered_outputs(settings.record), False)
    return {
        "predict": one,
        "explain": explanation,
        "rank": ranking,
        # These two are read back as a caller would get them, since they hold arrays.
        "predict_batch": orjson.loads(Json(batch).body),
        "infer": orjson.loads(inference.inference_response(batch, as_binary).body),
    }


def _rank_answer(version: LiveVersion, settings: Settings, out_of_range: dict[str, int]) -> Answer:
    probabilities = []
    if settings.api_key:
        probabilities.append(0.5)
    else:
        body = _rank_request(version, settings, version.schemas.example)
        for candidate in body["candidates"]:
            probability, _ = version.scorer.score_row(body["visitor"] | candidate)
            probabilities.append(probability)
    order = np.argsort(-np.array(probabilities), kind="stable").tolist()
    return {
        "chosen": order[0],
        "order": order,
        "probabilities": probabilities,
        "propensity": 1.0,
        "model_version": version.model.version,
        "out_of_range": out_of_range,
    }


def _metrics_answer(version: LiveVersion, settings: Settings) -> Answer:
    card = version.model
    answer: Answer = {
        "model_version": card.version,
        "evaluation": card.evaluation.model_dump(mode="json") if isinstance(card, Card) else None,
        "service": {"predictions": 0, "unrecorded": 0, "requests": {}, "out_of_range": {}},
        "trial": None,
    }
    if settings.record:
        answer |= dict.fromkeys(sorted(OF_RECORDING))
    return answer
