"""How an error is worded, and the one place where it becomes a status and a JSON answer."""

import logging
import re
import traceback
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException as StarletteHTTPException

from adclick.api.answers import Json
from adclick.errors import AdclickError, BlankModelError
from adclick.text import shortened

log = logging.getLogger("adclick")

# The way to a field, such as ["body", "instances", 3, "age"].
Location = Sequence[str | int]

EXPECTED = StarletteHTTPException, RequestValidationError, AdclickError
# By pydantic's type of fault: plainer words than its own.
_COMPLAINTS = {
    "missing": "is required",
    "extra_forbidden": "is not a field of this request; /docs lists them",
    "float_type": "should be a number, without quotes",
    "string_pattern_mismatch": "should hold no NUL or other control character",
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
    """Returns the error of this status, with its usual message."""
    return HTTPException(status, MESSAGES[status], headers)


def documented(*statuses: int, in_protocol: bool = False) -> dict[int | str, dict[str, Any]]:
    """Returns these errors as FastAPI's `responses`, for the docs page."""
    model = ProtocolError if in_protocol else Error
    return {
        status: {"model": model, "description": HTTPStatus(status).phrase} for status in statuses
    }


def refusal(location: Location, complaint: str) -> HTTPException:
    """Returns a 422 that says what is wrong with the field at `location`."""
    fault = {"type": "value_error", "msg": complaint}
    return HTTPException(422, [worded(fault, location)])


def worded(fault: Mapping[str, Any], location: Location) -> dict[str, Any]:
    """Returns one of pydantic's faults in FastAPI's shape, with a message that stands alone."""
    # A step may be an unknown key, which the caller can make as long as the body.
    location = [shortened(step, 100) if isinstance(step, str) else step for step in location]
    field = _field_name(location)
    subject = field or f"The {location[0]}"
    message = f"{subject} {_complaint(fault, field)}."
    return {"type": fault["type"], "loc": location, "msg": message}


def _field_name(location: Location) -> str:
    """Returns a name such as instances[3].age, or nothing for the whole body."""
    name = ""
    for step in location[1:]:
        name += f"[{step}]" if isinstance(step, int) else f".{step}"
    return name.removeprefix(".")


def _complaint(fault: Mapping[str, Any], field: str) -> str:
    if fault["type"] == "float_type" and fault["input"] is None:
        if field == "threshold":
            return "should be a number, or left out for the default"
        return "should be a number, and cannot be empty"
    complaint = _COMPLAINTS.get(fault["type"]) or re.sub("^(Input|String) ", "", fault["msg"])
    # pydantic writes a bound such as 1e30 with all of its zeros.
    return re.sub(r"1(0{20,})", lambda power: f"1e{len(power[1])}", complaint)


class _Failure(NamedTuple):
    status: int
    detail: Any  # a message, or a list of faults


async def answer_error(request: Request, error: Exception) -> Json:
    failure = _failure_of(error)
    path = request.scope["path"]
    if path == "/v2" or path.startswith("/v2/"):
        response = _protocol_error(failure)
    else:
        response = Json({"detail": failure.detail}, failure.status)
    headers = getattr(error, "headers", None)
    if headers:
        response.headers.update(headers)
    return response


def _protocol_error(failure: _Failure) -> Json:
    """Returns the Open Inference Protocol's form of an error: one message, and no status 422."""
    message = failure.detail
    if isinstance(message, list):
        message = " ".join(fault["msg"] for fault in message)
    status = 400 if failure.status == 422 else failure.status
    return Json({"error": message}, status)


def _failure_of(error: Exception) -> _Failure:
    if isinstance(error, StarletteHTTPException):
        # These hold the parsed body, which must not wait in memory for a slow reader.
        error.__traceback__ = None
        error.__context__ = None
        return _Failure(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        faults = [worded(fault, fault["loc"]) for fault in error.errors()]
        return _Failure(422, faults)
    if isinstance(error, BlankModelError):
        return _Failure(409, str(error))
    if isinstance(error, AdclickError):
        return _Failure(503, str(error))
    # The error's own message is left out, since it may quote a visitor's values.
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s:\n%s", type(error).__name__, stack)
    return _Failure(500, "The service met a fault of its own. Its log has the place.")
