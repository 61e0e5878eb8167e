"""The FastAPI app, and the gate through which each request passes: key, count and log."""

import hmac
import logging
from collections.abc import Iterator
from importlib import metadata
from time import perf_counter
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.routing import APIRoute
from starlette.types import Message, Receive, Scope, Send

from adclick.api import openapi
from adclick.api.failures import EXPECTED, answer_error
from adclick.api.routes import docs, feedback, predictions, status
from adclick.api.service import Service
from adclick.serving.counters import Counters
from adclick.serving.watch import FolderState, folder_states
from adclick.settings import Settings

access_log = logging.getLogger("adclick.access")

_ROUTERS = predictions.router, feedback.router, status.router, docs.router
_ROUTES = [route for router in _ROUTERS for route in router.routes if isinstance(route, APIRoute)]
_PATHS = {route.path for route in _ROUTES}
_OPEN_PATHS = {"/health", *(route.path for route in _ROUTES if route in docs.router.routes)}
_POSTS = {route.path: route.endpoint for route in _ROUTES if route.methods == {"POST"}}


def create_app(
    settings: Settings,
    states: Iterator[FolderState] | None = None,
    counters: Counters | None = None,
) -> FastAPI:
    """One of several workers is given the folder's states, and its part of the counters."""
    states = states or folder_states(settings.models)
    return _Application(Service(settings, states, counters or Counters()))


class _Application(FastAPI):
    def __init__(self, service: Service) -> None:
        self.service, settings = service, service.settings
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._prefix, self._log_access = settings.root_path, settings.access_log
        self._described = service.serving.now
        super().__init__(
            title="adclick",
            summary="Predicts whether a visitor will click an ad.",
            version=metadata.version("adclick"),
            servers=[{"url": self._prefix}] if self._prefix else None,
            openapi_url=None,  # `routes.docs` serves the docs, with no outside assets
            redirect_slashes=False,
            generate_unique_id_function=lambda route: route.name,
            exception_handlers=dict.fromkeys(EXPECTED, answer_error),
            lifespan=lambda app: service.running(),
        )
        for router in _ROUTERS:
            self.include_router(router)

    def openapi(self) -> dict[str, Any]:
        served = self.service.serving.now
        if not self.openapi_schema or served is not self._described:
            self.openapi_schema, self._described = None, served
            document = super().openapi()
            document["info"]["description"] = f"Serving model {served.version}."
            openapi.add_bodies(document, served.schemas)
            if self._key:
                openapi.add_key(document, _OPEN_PATHS)
        return super().openapi()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await super().__call__(scope, receive, send)
            return
        started, scope["app"] = perf_counter(), self
        # A proxy may or may not have stripped the prefix.
        if (path := scope["path"]) not in _PATHS:
            path = scope["path"] = path.removeprefix(self._prefix) or "/"
        request = Request(scope, receive)
        try:
            if self._key and path not in _OPEN_PATHS:
                _check_key(request, self._key)
            if scope["method"] != "POST" or path not in _POSTS:
                await self._route(scope, receive, send, started)
                return
            # These read their own bodies, so FastAPI's layers would add nothing but time.
            response = await _POSTS[path](request)
        except Exception as error:
            response = await answer_error(request, error)
        self._count(scope, response.status_code, started)
        await response(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send, started: float) -> None:
        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._count(scope, message["status"], started)
            await send(message)

        await super().__call__(scope, receive, send_counted)

    def _count(self, scope: Scope, status_code: int, started: float) -> None:
        """Before the answer leaves, so that the caller's next scrape includes it."""
        seconds = perf_counter() - started
        # An unknown path may hold anything, a visitor's values included.
        route = scope["path"] if scope["path"] in _PATHS else "other"
        self.service.telemetry.count_request(route, status_code, seconds)
        if self._log_access:
            access_log.info("%s %s %d %.1f ms", scope["method"], route, status_code, seconds * 1000)


def _check_key(request: Request, key: bytes) -> None:
    header = next((v for name, v in request.scope["headers"] if name == b"authorization"), b"")
    scheme, _, token = header.partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), key):
        raise HTTPException(
            401,
            "The API key is missing or wrong. Send the header Authorization: Bearer KEY.",
            {"WWW-Authenticate": "Bearer"},
        )
