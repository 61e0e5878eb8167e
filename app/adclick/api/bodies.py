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
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_LARGE_BODY = 2**16
_MOST_KEYS = 6_000  # more than a table has columns


class BodyReader:
    """Reads bodies of up to `most_bytes`, once their headers have passed its checks."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._large_body_lock = asyncio.Lock()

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
            async with self._large_body_lock:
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

        is_usual = content_type == b"application/json"  # This spares most requests the pattern.
        is_binary = may_be_binary and content_type in _BINARY
        if not (is_usual or is_binary or _JSON.fullmatch(content_type)):
            raise refused(415)

        stray = stray_parameters(request) if request.scope["query_string"] else None
        if stray:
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
    names = list(request.query_params)
    if request.scope["route"].dependencies:
        return ["threshold"] if "threshold" in names else []
    return names


def parsed(body: bytearray) -> Any:
    text = body.removeprefix(_BYTE_ORDER_MARK)
    try:
        # NaN is let through, to be refused with the name of its field.
        return from_json(text, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid UTF-8 JSON: {error}.") from None


def as_columns(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> dict[str, list[Any]]:
    """Returns the rows' cells by name. A cell that a row leaves out is empty."""
    return {name: [row.get(name) for row in rows] for name in names}


def check_distinct(ids: Sequence[str], location: Location) -> None:
    if len(set(ids)) < len(ids):
        raise refusal(location, "holds an id twice: each row needs its own")


def validated(schema: TypeAdapter[Any], document: Any) -> Any:
    """Returns the document as `schema` reads it, or raises a 422 with its first faults."""
    # pydantic builds a fault for each unknown key, so it is asked for them only where they are few.
    try:
        known_part = schema.validator.validate_python(document, extra="ignore")
        if known_part == document:
            return known_part
    except ValidationError:
        pass
    _refuse_too_many_keys(document, ["body"])

    try:
        return schema.validator.validate_python(document)
    except ValidationError as error:
        faults = _faults_of(error)
    if all(_rows_in(fault) for fault in faults):
        raise HTTPException(422, _faults_in_rows(schema, document))
    details = [worded(fault, _place_in_body(fault)) for fault in faults[:MOST_FAULTS]]
    raise HTTPException(422, details)


def _refuse_too_many_keys(node: Any, location: Location) -> None:
    if isinstance(node, dict):
        if len(node) > _MOST_KEYS:
            raise refusal(location, f"has {len(node):,} fields; /docs lists those of this request")
        for key, value in node.items():
            _refuse_too_many_keys(value, [*location, key])
    elif isinstance(node, list):
        for index, row in enumerate(node):
            if isinstance(row, dict) and len(row) > _MOST_KEYS:
                _refuse_too_many_keys(row, [*location, index])


def _faults_of(error: ValidationError) -> list[ErrorDetails]:
    """Returns the error's faults, or raises a 413 where a list is over its limit."""
    faults = error.errors(include_url=False)
    for fault in faults:
        if fault["type"] == "too_long":
            limit = fault["ctx"]["max_length"]
            if fault["loc"] in (("candidates",), ("values",)):
                raise HTTPException(413, f"The candidates are over the limit of {limit:,}.")
            raise too_many_rows(limit)
    return faults


def _rows_in(fault: ErrorDetails) -> list[int]:
    """Returns the list indexes on the way to a fault: [3] for instances[3].age."""
    return [step for step in fault["loc"] if isinstance(step, int)]


def _faults_in_rows(schema: TypeAdapter[Any], document: Any) -> list[dict[str, Any]]:
    """Returns the first faults of a document whose only faults are in its rows.

    A list's check stops at its first bad row, so that a flood of faults costs nothing. So the
    check is run again on the rows after each bad one.
    """
    details: list[dict[str, Any]] = []
    skipped = 0
    while len(details) < MOST_FAULTS:
        try:
            schema.validator.validate_python(_without_first_rows(document, skipped))
            break
        except ValidationError as error:
            faults = _faults_of(error)
        bad_row = min(row for fault in faults for row in _rows_in(fault))
        in_bad_row = [fault for fault in faults if bad_row in fault["loc"]]
        for fault in in_bad_row[:MOST_FAULTS]:
            details.append(worded(fault, _place_in_body(fault, skipped)))
        skipped += bad_row + 1
    return details[:MOST_FAULTS]


def _place_in_body(fault: ErrorDetails, skipped_rows: int = 0) -> Location:
    """Returns where a fault lies, counting the rows that were cut off before the check."""
    location: list[str | int] = ["body"]
    for step in fault["loc"]:
        location.append(skipped_rows + step if isinstance(step, int) else step)
    return location


def _without_first_rows(node: Any, count: int) -> Any:
    if isinstance(node, dict):
        return {key: _without_first_rows(value, count) for key, value in node.items()}
    if isinstance(node, list):
        return node[count:]
    return node
