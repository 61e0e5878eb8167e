"""The FastAPI app: its routes and its middleware, around one Predictor."""

import hmac
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from time import perf_counter
from typing import Any

from fastapi import FastAPI, Request, Response, params
from fastapi.routing import APIRoute
from pydantic import SecretStr
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adclick.api.bodies import BodyReader
from adclick.api.errors import EXPECTED, answer_error, refused
from adclick.api.live import FolderState, folder_states
from adclick.api.predictor import Predictor
from adclick.api.routes import OPEN_PATHS, ROUTES, docs
from adclick.api.telemetry import Counters, Telemetry
from adclick.settings import Settings

# What every request passes on its way to a route, as plain ASGI middleware.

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


def create_app(
    settings: Settings,
    states: Iterator[FolderState] | None = None,
    counters: Counters | None = None,
    dependencies: Sequence[params.Depends] = (),
) -> FastAPI:
    """Returns the app, with FastAPI's `dependencies` on every route.

    One of several workers is given the model folder's states, and its part of the counters.
    """
    predictor = Predictor(
        settings, states or folder_states(settings.models), counters or Counters()
    )
    app = Service(settings, predictor, dependencies)
    # `include_router` would nest the routes, and DirectRoute could not see their dependencies.
    options = inspect.signature(app.add_api_route).parameters
    for route in ROUTES:
        declared = {name: getattr(route, name) for name in options}
        declared["operation_id"] = route.name
        app.router.add_api_route(**declared, route_class_override=DirectRoute)
    # Each middleware wraps those before it.
    if settings.api_key:
        app.add_middleware(RequireKey, settings.api_key)
    app.add_middleware(CountAndLog, predictor.telemetry, settings.access_log)
    if settings.root_path:
        app.add_middleware(StripPrefix, settings.root_path)
    return app


class DirectRoute(APIRoute):
    """A route that skips the solving of parameters where there are none, which saves a quarter.

    Its endpoint must have no dependency, take only the request, and return a Response. Any other
    gets FastAPI's own handler.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        signature = inspect.signature(self.endpoint)
        takes = [parameter.annotation for parameter in signature.parameters.values()]
        gives = signature.return_annotation
        is_plain = takes == [Request] and inspect.isclass(gives) and issubclass(gives, Response)
        # FastAPI asks again when the route is included elsewhere, perhaps with dependencies.
        may_depend = self.dependencies or hasattr(self, "app")
        if is_plain and inspect.iscoroutinefunction(self.endpoint) and not may_depend:
            return self.endpoint
        return super().get_route_handler()


class Service(FastAPI):
    """The app, with the state that endpoints reach as `request.app`."""

    def __init__(
        self, settings: Settings, predictor: Predictor, dependencies: Sequence[params.Depends]
    ) -> None:
        super().__init__(
            title="adclick",
            summary="Predicts whether a visitor will click an ad, and chooses the ad to show.",
            version=metadata.version("adclick"),
            servers=[{"url": settings.root_path}] if settings.root_path else None,
            openapi_url=None,  # `routes.docs` serves the docs, with no outside assets.
            openapi_tags=[{"name": name} for name in ("Predictions", "Feedback", "Status")],
            redirect_slashes=False,
            dependencies=dependencies,
            exception_handlers=dict.fromkeys(EXPECTED, answer_error),
            # Looking for an OpenTelemetry provider would slow every request.
            telemetry={"tracing": False, "metrics": False, "logs": False},
            lifespan=lambda app: predictor.running(),
        )
        self.settings, self.predictor = settings, predictor
        self.bodies = BodyReader(settings.max_body_bytes)
        self._described = predictor.versions.current

    def openapi(self) -> dict[str, Any]:
        """Returns the schema, which is made anew for each version of the model."""
        version = self.predictor.versions.current
        if not self.openapi_schema or version is not self._described:
            self.openapi_schema, self._described = None, version
            docs.add_model(super().openapi(), version, self.settings)
            if self.settings.api_key:
                docs.add_key(super().openapi(), OPEN_PATHS)
        return super().openapi()
