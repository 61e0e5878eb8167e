"""Reading a request's JSON, and checking it against a shape that follows the model."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastapi import HTTPException, Request
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, from_json
from starlette.requests import ClientDisconnect

from adclick.api.errors import Location, refusal, refused, too_many_rows, worded

MOST_FAULTS = 20
_JSON = re.compile(rb"application/([\w.-]+\+)?json\s*(;.*)?", re.IGNORECASE)
_BINARY = b"application/octet-stream", b""  # tritonclient names no type
_LARGE_BODY = 2**16
_MOST_KEYS = 6_000  # more than a table has columns


class BodyReader:
    """Reads bodies of up to `most_bytes`, once their headers have passed its checks."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._turn = asyncio.Lock()

    async def read(self, request: Request) -> Any:
        return parsed(await self.read_bytes(request))

    async def read_bytes(self, request: Request, may_be_binary: bool = False) -> bytearray:
        self._check_head(request, may_be_binary)
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > self._most_bytes:
                    raise self._too_large()
        except ClientDisconnect:
            raise HTTPException(400, "The connection closed before the body had arrived.") from None
        if len(body) > _LARGE_BODY:
            # Each pass of the event loop takes one large body, so that small requests get between.
            async with self._turn:
                await asyncio.sleep(0)
        return body

    def _check_head(self, request: Request, may_be_binary: bool) -> None:
        content_type = b""
        for name, value in request.scope["headers"]:
            if name == b"content-type":
                content_type = value
            elif name == b"content-length" and int(value) > self._most_bytes:
                raise self._too_large()
            elif name == b"content-encoding" and value.lower() not in (b"", b"identity"):
                message = "Send the body uncompressed, with no Content-Encoding."
                raise HTTPException(415, message, {"Accept-Encoding": "identity"})
        usual = content_type == b"application/json" or (may_be_binary and content_type in _BINARY)
        if not (usual or _JSON.fullmatch(content_type)):
            raise refused(415)
        if request.scope["query_string"] and (stray := stray_parameters(request)):
            raise refusal(
                ["query", stray[0]],
                "is not read from the URL: the threshold, like every field, goes in the JSON body",
            )

    def _too_large(self) -> HTTPException:
        return HTTPException(
            413,
            f"The body is over the limit of {self._most_bytes:,} bytes (ADCLICK_MAX_BODY_BYTES). "
            "Send smaller batches.",
        )


def stray_parameters(request: Request) -> list[str]:
    """Returns the query's names, but for those that a dependency of the route may have read."""
    is_guarded = request.scope["route"].dependencies
    return [name for name in request.query_params if name == "threshold" or not is_guarded]


def parsed(body: bytearray) -> Any:
    try:
        # NaN is let through, to be refused with the name of its field.
        return from_json(
            body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=True, cache_strings="keys"
        )
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid UTF-8 JSON: {error}.") from None


def as_columns(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> dict[str, list[Any]]:
    """A cell that a row leaves out is empty."""
    return {name: [row.get(name) for row in rows] for name in names}


def check_distinct(ids: Sequence[str], location: Location) -> None:
    if len(set(ids)) < len(ids):
        raise refusal(location, "holds an id twice: each row needs its own")


def validated(schema: TypeAdapter[Any], document: Any) -> Any:
    """Returns the document as `schema` reads it, or raises a 422 with its first faults."""
    # pydantic builds a fault for each unknown key, so it is asked for them only where they are few.
    try:
        if (known := schema.validator.validate_python(document, extra="ignore")) == document:
            return known
    except ValidationError:
        pass
    _refuse_crowded(document, ["body"])
    try:
        return schema.validator.validate_python(document)
    except ValidationError as error:
        faults = _faults_of(error)
    if all(any(isinstance(step, int) for step in fault["loc"]) for fault in faults):
        raise HTTPException(422, _faults_in_rows(schema, document))
    raise HTTPException(422, [worded(f, ["body", *f["loc"]]) for f in faults[:MOST_FAULTS]])


def _refuse_crowded(node: Any, location: Location) -> None:
    if isinstance(node, dict) and len(node) > _MOST_KEYS:
        raise refusal(location, f"has {len(node):,} fields; /docs lists those of this request")
    if isinstance(node, dict):
        for key, value in node.items():
            _refuse_crowded(value, [*location, key])
    elif isinstance(node, list):
        for place, row in enumerate(node):
            if isinstance(row, dict) and len(row) > _MOST_KEYS:
                _refuse_crowded(row, [*location, place])


def _faults_of(error: ValidationError) -> list[ErrorDetails]:
    faults = error.errors(include_url=False)
    for fault in faults:
        if fault["type"] == "too_long":
            most = fault["ctx"]["max_length"]
            if fault["loc"] in (("candidates",), ("values",)):
                raise HTTPException(413, f"The candidates are over the limit of {most:,}.")
            raise too_many_rows(most)
    return faults


def _faults_in_rows(schema: TypeAdapter[Any], document: Any) -> list[dict[str, Any]]:
    """A list stops at its first bad row, so that a flood of faults costs nothing. Find the next."""
    found: list[dict[str, Any]] = []
    start = 0
    while len(found) < MOST_FAULTS:
        try:
            schema.validator.validate_python(_from_row(document, start))
            break
        except ValidationError as error:
            faults = _faults_of(error)
        first = min(step for fault in faults for step in fault["loc"] if isinstance(step, int))
        for fault in [fault for fault in faults if first in fault["loc"]][:MOST_FAULTS]:
            steps = (start + step if isinstance(step, int) else step for step in fault["loc"])
            found.append(worded(fault, ["body", *steps]))
        start += first + 1
    return found[:MOST_FAULTS]


def _from_row(node: Any, start: int) -> Any:
    if isinstance(node, dict):
        return {key: _from_row(value, start) for key, value in node.items()}
    return node[start:] if isinstance(node, list) else node
