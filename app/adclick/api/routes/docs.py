"""The docs page and its schema. Neither needs the internet, nor the API key."""

from collections.abc import Collection
from importlib.resources import files
from typing import Any

import orjson
from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from pydantic import TypeAdapter

from adclick.api.answers import Json
from adclick.api.errors import MESSAGES, too_many_rows, worded
from adclick.api.live import LiveVersion
from adclick.api.routes import inference, status
from adclick.api.tensors import ENVELOPE
from adclick.model.inputs import Categorical
from adclick.registry.card import Card
from adclick.settings import Settings

# The docs page's example requests, and the answers to them.

_ID = "the id of a recorded prediction"
_LONGEST_CARD = 20_000
# Neither passes the checks, so neither can be recorded as a visitor.
_PLACEHOLDERS = {
    "numeric": "replace this with a number",
    "categorical": {"replace this with": "a level from GET /model"},
}


def example_requests(version: LiveVersion, settings: Settings) -> dict[str, dict[str, Any]]:
    """Returns bodies by endpoint, and then by title."""
    visitor, features = version.schemas.example, version.model.features
    if settings.api_key and settings.record:
        visitor = {feature.name: _PLACEHOLDERS[feature.kind] for feature in features}
    categories = [f for f in features if isinstance(f, Categorical) and (f.levels or f.untrained)]
    ad = next((f for f in categories if f.name.split("_")[0] == "ad"), (categories or features)[-1])
    levels = ad.levels[:2] if isinstance(ad, Categorical) and not settings.api_key else []
    ranking = {
        "visitor": {name: value for name, value in visitor.items() if name != ad.name},
        "candidates": [{ad.name: level} for level in levels or [visitor[ad.name]]],
    }
    one = {"A visitor": visitor, "With a threshold of your own": {**visitor, "threshold": 0.7}}
    columns = {name: [value] for name, value in visitor.items()}
    tensors = [
        _tensor(f.name, "FP64" if f.kind == "numeric" else "BYTES", visitor[f.name])
        for f in features
    ]
    outcome = {"id": _ID, "clicked": True}
    return {
        "predict": one,
        "explain": one,
        "predict_batch": {"Instances": {"instances": [visitor]}, "Columns": {"columns": columns}},
        "rank": {"Candidates": ranking},
        "feedback": {"One": outcome, "Many": [outcome]},
        "infer": {"A tensor for each feature": {"inputs": tensors}},
    }


def example_answers(version: LiveVersion, settings: Settings) -> dict[str, Any]:
    """Returns an answer by endpoint. With a key the model is private, so its figures are not in."""
    card, scorer, visitor = version.model, version.scorer, version.schemas.example
    chance, threshold, chances, outside = 0.5, 0.5, [0.5], list[str]()
    explained = {"base_log_odds": 0.0, "contributions": dict.fromkeys(visitor, 0.0)}
    if not settings.api_key:
        (chance, outside), threshold = scorer.score_row(visitor), version.threshold
        ads = example_requests(version, settings)["rank"]["Candidates"]["candidates"]
        chances = [scorer.score_row(visitor | ad)[0] for ad in ads]
        explained = version.explained(visitor) if isinstance(card, Card) else explained
    click, order = int(chance >= threshold), sorted(range(len(chances)), key=lambda n: -chances[n])
    named = {"model_version": card.version}
    counted = {**named, "out_of_range": dict.fromkeys(outside, 1)}
    one: dict[str, Any] = {"probability": chance, "prediction": click, "threshold": threshold}
    one |= {**named, "out_of_range": outside}
    batch = {"probabilities": [chance], "predictions": [click], "threshold": threshold, **counted}
    ranking = {"chosen": order[0], "order": order, "probabilities": chances, "propensity": 1.0}
    outputs = [_tensor("probability", "FP64", chance), _tensor("prediction", "INT64", click)]
    parameters = {"threshold": threshold, "out_of_range": " ".join(outside)}
    answers: dict[str, Any] = {
        "predict": one,
        "explain": one | explained,
        "predict_batch": batch,
        "rank": ranking | counted,
        "infer": {"model_name": "adclick", **named, "parameters": parameters, "outputs": outputs},
        "feedback": {"stored": 1, "unknown": []},
        "health": {"status": "ok", **named},
        "server_metadata": inference.SERVER,
        "server_live": inference.SERVER_READY,
        "server_ready": inference.SERVER_READY,
        "model_ready": inference.MODEL_READY,
        "model_metadata": inference.metadata_of(version, settings.record),
    }
    if settings.record:
        answers["predict"] |= {"show": click, "id": _ID}
        answers["predict_batch"] |= {"shows": [click], "ids": [_ID]}
        answers["rank"] |= {"id": _ID}
        outputs += [_tensor("show", "INT64", click), _tensor("id", "BYTES", _ID)]
    if not settings.api_key:
        usage = {"predictions": 0, "unrecorded": 0, "requests": {}, "out_of_range": {}}
        evaluation = card.evaluation.model_dump(mode="json") if isinstance(card, Card) else None
        answers["metrics"] = {**named, "evaluation": evaluation, "service": usage, "trial": None}
        answers["metrics"] |= dict.fromkeys(sorted(status.OF_RECORDING) if settings.record else ())
        if len(version.shown_card) < _LONGEST_CARD:
            answers["model"] = orjson.loads(version.shown_card)
    return answers


def _tensor(name: str, datatype: str, cell: Any) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [1], "data": [cell]}


SCRIPT = "/docs/swagger-ui-bundle.js"
STYLE = "/docs/swagger-ui.css"
ICON = "/docs/favicon-32x32.png"
_REFERENCE = "#/components/schemas/{model}"
_OUR_ERRORS = [_REFERENCE.format(model=name) for name in ("Error", "ProtocolError")]
_NEED_TRAINING = "predict", "predict_batch", "explain", "infer"
# A longer table of fields is folded, so that the calls stay on the first screen.
_MOST_FIELDS_SHOWN = 6

router = APIRouter(include_in_schema=False)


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
    schemas = version.schemas
    shapes: dict[str, list[TypeAdapter[Any]]] = {
        "predict": [schemas.visitor],
        "explain": [schemas.visitor],
        "predict_batch": [schemas.instances, schemas.columns],
        "rank": [schemas.ranking],
        "feedback": [schemas.outcome, schemas.outcomes],
        "infer": [ENVELOPE],
    }
    requests, answers = example_requests(version, settings), example_answers(version, settings)
    document["info"]["description"] = _opening(version, settings)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            name = operation["operationId"].removeprefix("version_")
            if name in shapes:
                operation["requestBody"] = _body(document, shapes[name], requests[name])
            if path.startswith("/v2/models/{model}"):
                operation["parameters"] = _in_path(path, version) + operation.get("parameters", [])
            responses = operation["responses"]
            if name in _NEED_TRAINING and not isinstance(version.model, Card):
                del responses["200"]
                responses["409"] = {"description": "The version that is serving is blank."}
            for status, response in responses.items():
                content = response.get("content", {}).get("application/json", {})
                if status == "200" and name in answers:
                    content["example"] = answers[name]
                elif content.get("schema", {}).get("$ref") in _OUR_ERRORS:
                    content |= _error(path, status, settings)


def add_key(document: dict[str, Any], open_paths: Collection[str]) -> None:
    """Marks the calls that need the key, which gives the page its "Authorize" button."""
    scheme = {"type": "http", "scheme": "bearer", "description": "The value of ADCLICK_API_KEY."}
    document["components"].setdefault("securitySchemes", {})["key"] = scheme
    for path in document["paths"].keys() - open_paths:
        for operation in document["paths"][path].values():
            operation["security"] = [{"key": []}]
            operation["responses"]["401"] = {"description": MESSAGES[401]}


def _in_path(path: str, version: LiveVersion) -> list[dict[str, Any]]:
    """Returns the protocol's path parameters, filled in with what is serving."""
    values = {"model": inference.NAME, "version": version.model.version}
    return [
        {
            "name": key,
            "in": "path",
            "required": True,
            "schema": {"type": "string", "default": value},
        }
        for key, value in values.items()
        if f"{{{key}}}" in path
    ]


def _opening(version: LiveVersion, settings: Settings) -> str:
    fields = version.schemas.fields
    rows = [f"| `{name}`&emsp; | {kind}&emsp; | {meaning} |" for name, kind, meaning in fields]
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
    references, definitions = TypeAdapter.json_schemas(
        [(place, "validation", shape) for place, shape in enumerate(shapes)],
        ref_template=_REFERENCE,
    )
    document["components"]["schemas"].update(definitions["$defs"])
    first, *others = references.values()
    content = {
        "schema": {"oneOf": [first, *others]} if others else first,
        "examples": {title: {"value": body} for title, body in examples.items()},
    }
    return {"required": True, "content": {"application/json": content}}


def _error(path: str, status: str, settings: Settings) -> dict[str, Any]:
    """Returns an example of this error, where the service has a usual one."""
    fault = worded({"type": "dict_type"}, ["body"])
    if path == "/metrics":
        fault = {"type": "less_than_equal", "msg": "should be less than or equal to 1"}
        fault = worded(fault, ["query", "threshold"])
    details: dict[str, Any] = {str(code): message for code, message in MESSAGES.items()}
    details |= {"413": too_many_rows(settings.max_batch_rows).detail, "422": [fault]}
    if path.startswith("/v2"):
        details["404"] = f'There is no model "other". This service has {inference.NAME}.'
    key = "error" if path.startswith("/v2") else "detail"
    return {"example": {key: details[status]}} if status in details else {}
