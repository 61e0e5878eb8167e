"""The one place where an error becomes a status and a JSON answer."""

import logging
import traceback

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from adclick.api.answers import Json
from adclick.api.bodies import worded
from adclick.errors import AdclickError

log = logging.getLogger("adclick")

EXPECTED = HTTPException, RequestValidationError, AdclickError


async def answer_error(request: Request, error: Exception) -> Json:
    if isinstance(error, HTTPException):
        # These hold the parsed body, which must not wait in memory for a slow reader.
        error.__traceback__ = error.__context__ = None
        response = Json({"detail": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        return Json({"detail": [worded(fault, fault["loc"]) for fault in error.errors()]}, 422)
    if isinstance(error, AdclickError):
        return Json({"detail": str(error)}, 503)
    # Without the error's own message, which may quote a visitor's values.
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s:\n%s", type(error).__name__, stack)
    return Json({"detail": "The service met a fault of its own. Its log has the place."}, 500)
