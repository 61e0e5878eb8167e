"""Completes FastAPI's schema with what it cannot see: the model's bodies, and the key."""

from collections.abc import Collection
from typing import Any

from pydantic import TypeAdapter

from adclick.serving.schemas import Schemas

_REFERENCE = "#/components/schemas/{model}"


def add_bodies(document: dict[str, Any], schemas: Schemas) -> None:
    def body(adapters: list[TypeAdapter[Any]], examples: dict[str, Any]) -> dict[str, Any]:
        shapes, definitions = TypeAdapter.json_schemas(
            [(place, "validation", adapter) for place, adapter in enumerate(adapters)],
            ref_template=_REFERENCE,
        )
        document["components"]["schemas"].update(definitions["$defs"])
        first, *others = shapes.values()
        content = {
            "schema": {"oneOf": [first, *others]} if others else first,
            "examples": {name: {"value": value} for name, value in examples.items()},
        }
        return {"required": True, "content": {"application/json": content}}

    visitor, outcome = schemas.example, {"id": "the id from /predict", "clicked": True}
    columns = {name: [value] for name, value in visitor.items()}
    bodies = {
        "/predict": body([schemas.visitor], {"A visitor": visitor}),
        "/explain": body([schemas.visitor], {"A visitor": visitor}),
        "/predict/batch": body(
            [schemas.instances, schemas.columns],
            {"Instances": {"instances": [visitor]}, "Columns": {"columns": columns}},
        ),
        "/rank": body([schemas.ranking], {"Two candidates": schemas.rank_example}),
        "/feedback": body([schemas.outcome, schemas.outcomes], {"One": outcome, "Many": [outcome]}),
    }
    for path, request_body in bodies.items():
        document["paths"][path]["post"]["requestBody"] = request_body


def add_key(document: dict[str, Any], open_paths: Collection[str]) -> None:
    scheme = {"type": "http", "scheme": "bearer", "description": "The value of ADCLICK_API_KEY."}
    document["components"]["securitySchemes"] = {"key": scheme}
    refused = {
        "description": "The API key is missing or wrong.",
        "content": {"application/json": {"schema": {"$ref": _REFERENCE.format(model="Error")}}},
    }
    for path in document["paths"].keys() - open_paths:
        for operation in document["paths"][path].values():
            operation["security"] = [{"key": []}]
            operation["responses"]["401"] = refused
