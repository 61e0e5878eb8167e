"""Completes FastAPI's schema with what it cannot see: the model's bodies, and the key."""

from collections.abc import Collection
from typing import Any

from pydantic import TypeAdapter

from adclick.api.answers import errors
from adclick.api.examples import bodies_of, requests_for
from adclick.serving.live import LiveVersion

_REFERENCE = "#/components/schemas/{model}"


def add_model(document: dict[str, Any], version: LiveVersion, public: bool) -> None:
    schemas, examples = version.schemas, requests_for(version, public)
    table = ["| Field | Type | Meaning |", "|---|---|---|"]
    table += [
        f"| `{name}`&emsp; | {kind}&emsp; | {meaning} |" for name, kind, meaning in schemas.fields
    ]
    hidden = "With the key, `GET /model` gives each field's range and levels. Send the key with "
    document["info"]["description"] = (
        f"Serving model {version.card.version}, which takes these fields. A request may add "
        "`threshold`, from 0 to 1.\n\n"
        + "\n".join(table)
        + ("" if public else f"\n\n{hidden}“Authorize”.")
    )
    for path, adapters in bodies_of(schemas).items():
        shapes, definitions = TypeAdapter.json_schemas(
            [(place, "validation", adapter) for place, adapter in enumerate(adapters)],
            ref_template=_REFERENCE,
        )
        document["components"]["schemas"].update(definitions["$defs"])
        first, *others = shapes.values()
        content = {
            "schema": {"oneOf": [first, *others]} if others else first,
            "examples": {title: {"value": body} for title, body in examples[path].items()},
        }
        body = {"required": True, "content": {"application/json": content}}
        document["paths"][path]["post"]["requestBody"] = body


def add_key(document: dict[str, Any], open_paths: Collection[str]) -> None:
    scheme = {"type": "http", "scheme": "bearer", "description": "The value of ADCLICK_API_KEY."}
    document["components"]["securitySchemes"] = {"key": scheme}
    refused = errors(401)[401]
    refused["content"]["application/json"]["schema"] = {"$ref": _REFERENCE.format(model="Error")}
    del refused["model"]
    for path in document["paths"].keys() - open_paths:
        for operation in document["paths"][path].values():
            operation["security"] = [{"key": []}]
            operation["responses"]["401"] = refused
