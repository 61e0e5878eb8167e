"""What every request passes on its way to a route, as plain ASGI middleware."""

import hmac
import logging
from collections.abc import Awaitable
from dataclasses import dataclass
from time import perf_counter

from fastapi import Request
from pydantic import SecretStr
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adclick.api.errors import answer_error, refused
from adclick.api.routes import OPEN_PATHS, ROUTES
from adclick.api.telemetry import Telemetry

access_log = logging.getLogger("adclick.access")

_NO_ROUTE = "other"


@dataclass
class StripPrefix:
    """Takes the root path off a request, where the proxy has not done so."""

    app: ASGIApp
    prefix: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith(self.prefix) and _template(scope) == _NO_ROUTE:
            scope["path"] = scope["path"].removeprefix(self.prefix) or "/"
        await self.app(scope, receive, send)


@dataclass
class CountAndLog:
    """Counts each answer, and answers any error that no handler took."""

    app: ASGIApp
    telemetry: Telemetry
    logs: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, has_answered = perf_counter(), False

        def send_counted(message: Message) -> Awaitable[None]:
            nonlocal has_answered
            # It is counted before it leaves, so that the caller's next scrape includes it.
            if message["type"] == "http.response.start":
                route, status, has_answered = _template(scope), message["status"], True
                seconds = perf_counter() - started
                self.telemetry.count_request(route, status, seconds)
                if self.logs:
                    access_log.info(
                        "%s %s %d %.1f ms", scope["method"], route, status, seconds * 1e3
                    )
            return send(message)

        try:
            await self.app(scope, receive, send_counted)
        except Exception as error:  # not left to uvicorn, which would log its message
            if scope["type"] != "http":
                raise
            response = await answer_error(Request(scope), error)
            if not has_answered:
                await response(scope, receive, send_counted)


@dataclass
class RequireKey:
    """Refuses a request without the key, unless its path is one of the open ones."""

    app: ASGIApp
    key: SecretStr

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not (self._has_key(scope) or _template(scope) in OPEN_PATHS):
            raise refused(401, {"WWW-Authenticate": "Bearer"})
        await self.app(scope, receive, send)

    def _has_key(self, scope: Scope) -> bool:
        header = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
        scheme, _, token = header.partition(b" ")
        key = self.key.get_secret_value().encode()
        return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), key)


def _template(scope: Scope) -> str:
    """Returns the route's pattern, since the path itself may hold a visitor's values."""
    route = scope.get("route")
    route = route or next((r for r in ROUTES if r.matches(scope)[0] != Match.NONE), None)
    return route.path if route else _NO_ROUTE
