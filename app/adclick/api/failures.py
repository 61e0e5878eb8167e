"""The one place where an error becomes a status and a JSON answer."""

import logging
import traceback
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from adclick.api.answers import Json
from adclick.api.bodies import worded
from adclick.errors import AdclickError

log = logging.getLogger("adclick")

EXPECTED = HTTPException, RequestValidationError, AdclickError


async def answer_error(request: Request, error: Exception) -> Json:
    status, detail = _status_and_detail(error)
    if request.scope["path"].split("/")[1:2] == ["v2"]:  # the Open Inference Protocol's own form
        message = detail if isinstance(detail, str) else " ".join(f["msg"] for f in detail)
        response = Json({"error": message}, 400 if status == 422 else status)
    else:
        response = Json({"detail": detail}, status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _status_and_detail(error: Exception) -> tuple[int, Any]:
    if isinstance(error, HTTPException):
        # These hold the parsed body, which must not wait in memory for a slow reader.
        error.__traceback__ = error.__context__ = None
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return 422, [worded(fault, fault["loc"]) for fault in error.errors()]
    if isinstance(error, AdclickError):
        return 503, str(error)
    # Without the error's own message, which may quote a visitor's values.
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s:\n%s", type(error).__name__, stack)
    return 500, "The service met a fault of its own. Its log has the place."
