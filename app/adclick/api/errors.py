"""How an error is worded, and the one place where it becomes a status and a JSON answer."""

import logging
import re
import traceback
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException as StarletteHTTPException

from adclick.api.answers import Json
from adclick.errors import AdclickError, BlankModelError
from adclick.text import shortened

log = logging.getLogger("adclick")

Location = Sequence[str | int]

EXPECTED = StarletteHTTPException, RequestValidationError, AdclickError
_COMPLAINTS = {
    "missing": "is required",
    "extra_forbidden": "is not a field of this request; /docs lists them",
    "float_type": "should be a number, without quotes",
    "string_pattern_mismatch": "should hold no NUL character",
    "dict_type": "should be a JSON object",
    "is_instance_of": "should be a JSON object",
}


class Fault(BaseModel):
    type: str
    loc: list[str | int] = Field(description="The way to the field. Rows count from 0.")
    msg: str


class Error(BaseModel):
    detail: str | list[Fault] = Field(description="A message; or, with 422, the first 20 faults.")


class ProtocolError(BaseModel):
    error: str


def too_many_rows(most: int) -> HTTPException:
    return HTTPException(
        413,
        f"The batch is over the limit of {most:,} rows (ADCLICK_MAX_BATCH_ROWS). "
        "Send smaller batches.",
    )


# Each status has a usual message, which is also its example on the docs page.
MESSAGES = {
    400: "The body is not valid UTF-8 JSON.",
    401: "The API key is missing or wrong. Send the header Authorization: Bearer KEY.",
    403: "A threshold just above and just below a visitor's probability would give away whether "
    "they clicked. To use ?threshold= from other machines, set ADCLICK_API_KEY.",
    404: "No recorded prediction has this id. It may have been pruned.",
    409: "Recording is off, so no prediction has an id. Turn it on with `adclick serve --record`, "
    "or ADCLICK_RECORD=true.",
    415: "Send JSON, with the header Content-Type: application/json.",
    503: "The service holds as many large requests as it has room for. Send this again.",
}
BODY_ERRORS = 400, 413, 415, 422, 503


def refused(status: int, headers: dict[str, str] | None = None) -> HTTPException:
    return HTTPException(status, MESSAGES[status], headers)


def documented(*statuses: int, in_protocol: bool = False) -> dict[int | str, dict[str, Any]]:
    """Returns these errors as FastAPI's `responses`, for the docs page."""
    model = ProtocolError if in_protocol else Error
    return {s: {"model": model, "description": HTTPStatus(s).phrase} for s in statuses}


def refusal(location: Location, complaint: str) -> HTTPException:
    """Returns a 422 that says what is wrong with the field at `location`."""
    return HTTPException(422, [worded({"type": "value_error", "msg": complaint}, location)])


def worded(fault: Mapping[str, Any], location: Location) -> dict[str, Any]:
    """Returns one of pydantic's faults in FastAPI's shape, with a message that stands alone."""
    location = [shortened(step, 100) if isinstance(step, str) else step for step in location]
    field = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in location[1:])
    complaint = _COMPLAINTS.get(fault["type"]) or fault["msg"].removeprefix("Input ")
    if fault["type"] == "float_type" and fault["input"] is None:
        why = "or left out for the default" if field == ".threshold" else "and cannot be empty"
        complaint = f"should be a number, {why}"
    complaint = re.sub(r"1(0{20,})", lambda huge: f"1e{len(huge[1])}", complaint)
    message = f"{field.removeprefix('.') or f'The {location[0]}'} {complaint}."
    return {"type": fault["type"], "loc": location, "msg": message}


async def answer_error(request: Request, error: Exception) -> Json:
    status, detail = _status_and_detail(error)
    if request.scope["path"].split("/")[1:2] == ["v2"]:  # the Open Inference Protocol's own form
        message = " ".join(f["msg"] for f in detail) if isinstance(detail, list) else detail
        response = Json({"error": message}, 400 if status == 422 else status)
    else:
        response = Json({"detail": detail}, status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _status_and_detail(error: Exception) -> tuple[int, Any]:
    if isinstance(error, StarletteHTTPException):
        # These hold the parsed body, which must not wait in memory for a slow reader.
        error.__traceback__ = error.__context__ = None
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return 422, [worded(fault, fault["loc"]) for fault in error.errors()]
    if isinstance(error, AdclickError):
        return 409 if isinstance(error, BlankModelError) else 503, str(error)
    # The error's own message is left out, since it may quote a visitor's values.
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s:\n%s", type(error).__name__, stack)
    return 500, "The service met a fault of its own. Its log has the place."
