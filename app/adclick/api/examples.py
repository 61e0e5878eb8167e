"""The docs page's examples. Its answers are what the service gives to its requests."""

import copy
from typing import Any

import orjson
from fastapi import HTTPException
from pydantic import TypeAdapter

from adclick.api.answers import Json
from adclick.api.bodies import as_columns, validated
from adclick.model.inputs import Categorical
from adclick.serving.counters import Counters
from adclick.serving.live import LiveVersion
from adclick.serving.predictor import Predictor
from adclick.serving.schemas import Schemas
from adclick.serving.telemetry import Telemetry

_LONGEST_CARD = 20_000


def bodies_of(schemas: Schemas) -> dict[str, list[TypeAdapter[Any]]]:
    """By path: the shapes that its body may have."""
    return {
        "/predict": [schemas.visitor],
        "/explain": [schemas.visitor],
        "/predict/batch": [schemas.instances, schemas.columns],
        "/rank": [schemas.ranking],
        "/feedback": [schemas.outcome, schemas.outcomes],
    }


def requests_for(version: LiveVersion, public: bool) -> dict[str, dict[str, Any]]:
    """By path, and then by title."""
    visitor, features = version.schemas.example, version.card.features
    categories = [f for f in features if isinstance(f, Categorical) and f.levels]
    ad = next((f for f in categories if f.name.split("_")[0] == "ad"), (categories or features)[-1])
    levels = ad.levels[:2] if public and isinstance(ad, Categorical) else [visitor[ad.name]]
    ranking = {
        "visitor": {name: value for name, value in visitor.items() if name != ad.name},
        "candidates": [{ad.name: level} for level in levels],
    }
    one = {"A visitor": visitor, "With a threshold of your own": {**visitor, "threshold": 0.7}}
    columns = {name: [value] for name, value in visitor.items()}
    outcome = {"id": "the id from an answer of /predict or /rank", "clicked": True}
    return {
        "/predict": one,
        "/explain": one,
        "/predict/batch": {"Instances": {"instances": [visitor]}, "Columns": {"columns": columns}},
        "/rank": {"Candidates": ranking},
        "/feedback": {"One": outcome, "Many": [outcome]},
    }


async def add_answers(document: dict[str, Any], live: Predictor, public: bool) -> None:
    if "example" in _content(document, "/health", 200):  # a document lasts as long as its version
        return
    predictor, version = copy.copy(live), live.versions.current
    predictor.recorder, predictor.telemetry = None, Telemetry(Counters())  # it must leave no trace
    asked, schemas = requests_for(version, public), version.schemas
    visitor, columns = schemas.example, asked["/predict/batch"]["Columns"]["columns"]
    ranking = asked["/rank"]["Candidates"]
    ads = as_columns(ranking["candidates"], ranking["candidates"][0])
    answers = {
        "/predict": await predictor.predict(version, visitor),
        "/explain": predictor.explain(version, visitor),
        "/predict/batch": await predictor.predict_columns(version, columns, None),
        "/rank": await predictor.rank(version, ranking, ads),
    }
    for path, answer in answers.items():
        answer = orjson.loads(Json(answer).body)
        _set(document, path, 200, answer if public else _telling_nothing(answer))
    _set(document, "/feedback", 200, {"stored": 1, "unknown": []})
    _set(document, "/health", 200, {"status": "ok", "model_version": version.card.version})
    if public:
        usage = predictor.telemetry.totals().usage.model_dump()
        figures = {"evaluation": version.card.evaluation.model_dump(mode="json"), "service": usage}
        _set(document, "/metrics", 200, {"model_version": version.card.version, **figures})
    if public and len(version.shown_card) < _LONGEST_CARD:
        _set(document, "/model", 200, orjson.loads(version.shown_card))
    for path, (schema, *_) in bodies_of(schemas).items():
        try:
            validated(schema, {})
        except HTTPException as error:
            _set(document, path, 422, {"detail": error.detail[:2]})


def _set(document: dict[str, Any], path: str, status: int, example: Any) -> None:
    _content(document, path, status)["example"] = example


def _content(document: dict[str, Any], path: str, status: int) -> Any:
    [operation] = document["paths"][path].values()
    return operation["responses"][str(status)]["content"]["application/json"]


def _telling_nothing(value: Any, key: str = "") -> Any:
    """The page is open to all, and with a key the model is not."""
    if key == "out_of_range":
        return type(value)()
    if isinstance(value, dict):
        return {key: _telling_nothing(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_telling_nothing(item, key) for item in value]
    if key.startswith("prediction") or key == "propensity":
        return 1
    if type(value) is float:
        return 0.5 if key.startswith(("probabilit", "threshold")) else 0
    return value
