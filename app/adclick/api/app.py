"""The FastAPI app: its routes and its middleware, around one Predictor."""

import hmac
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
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
from adclick.api.routes import OPEN_PATHS, ROUTES, docs, inference
from adclick.api.telemetry import Counters, Telemetry
from adclick.settings import Settings

access_log = logging.getLogger("adclick.access")

_NO_ROUTE = "other"


def create_app(
    settings: Settings,
    states: Iterator[FolderState] | None = None,
    counters: Counters | None = None,
    dependencies: Sequence[params.Depends] = (),
) -> FastAPI:
    """Returns the app, with FastAPI's `dependencies` on every route.

    One of several workers is given the model folder's states, and its part of the counters.
    """
    states = states or folder_states(settings.models)
    predictor = Predictor(settings, states, counters or Counters())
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
        # FastAPI asks again when the route is included elsewhere, perhaps with dependencies.
        may_have_dependencies = self.dependencies or hasattr(self, "app")
        if _is_plain_handler(self.endpoint) and not may_have_dependencies:
            return self.endpoint
        return super().get_route_handler()


def _is_plain_handler(endpoint: Callable[..., Any]) -> bool:
    """Tells whether the endpoint has the form `async def (Request) -> Response`."""
    signature = inspect.signature(endpoint)
    parameter_types = [parameter.annotation for parameter in signature.parameters.values()]
    return_type = signature.return_annotation
    return (
        inspect.iscoroutinefunction(endpoint)
        and parameter_types == [Request]
        and inspect.isclass(return_type)
        and issubclass(return_type, Response)
    )


class Service(FastAPI):
    """The app, with the state that endpoints reach as `request.app`."""

    def __init__(
        self, settings: Settings, predictor: Predictor, dependencies: Sequence[params.Depends]
    ) -> None:
        super().__init__(
            title="adclick",
            summary="Predicts whether a visitor will click an ad, and chooses the ad to show.",
            version=inference.PACKAGE_VERSION,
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
        self.settings = settings
        self.predictor = predictor
        self.bodies = BodyReader(settings.max_body_bytes)
        self._documented_version = predictor.versions.current

    def openapi(self) -> dict[str, Any]:
        """Returns the schema, which is made anew for each version of the model."""
        version = self.predictor.versions.current
        if not self.openapi_schema or version is not self._documented_version:
            self._documented_version = version
            self.openapi_schema = None
            document = super().openapi()  # FastAPI keeps it, with what is added here.
            docs.add_model(document, version, self.settings)
            if self.settings.api_key:
                docs.add_key(document, OPEN_PATHS)
        return super().openapi()


@dataclass
class StripPrefix:
    """Takes the root path off a request, where the proxy has not done so."""

    app: ASGIApp
    prefix: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith(self.prefix) and _route_pattern(scope) == _NO_ROUTE:
            scope["path"] = scope["path"].removeprefix(self.prefix) or "/"
        await self.app(scope, receive, send)


@dataclass
class CountAndLog:
    """Counts each answer, and answers any error that no handler took."""

    app: ASGIApp
    telemetry: Telemetry
    logs_requests: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at = perf_counter()
        has_answered = False

        def send_counted(message: Message) -> Awaitable[None]:
            nonlocal has_answered
            # It is counted before it leaves, so that the caller's next scrape includes it.
            if message["type"] == "http.response.start":
                has_answered = True
                route = _route_pattern(scope)
                status = message["status"]
                seconds = perf_counter() - started_at
                self.telemetry.count_request(route, status, seconds)
                if self.logs_requests:
                    method = scope["method"]
                    access_log.info("%s %s %d %.1f ms", method, route, status, seconds * 1000)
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
        if scope["type"] == "http":
            may_pass = self._has_key(scope) or _route_pattern(scope) in OPEN_PATHS
            if not may_pass:
                raise refused(401, {"WWW-Authenticate": "Bearer"})
        await self.app(scope, receive, send)

    def _has_key(self, scope: Scope) -> bool:
        for name, value in scope["headers"]:
            if name == b"authorization":
                scheme, _, token = value.partition(b" ")
                key = self.key.get_secret_value().encode()
                return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), key)
        return False


def _route_pattern(scope: Scope) -> str:
    """Returns the route's pattern, since the path itself may hold a visitor's values."""
    if "route" in scope:
        return str(scope["route"].path)
    # The router has not seen this request, or has found nothing for it.
    for route in ROUTES:
        match, _ = route.matches(scope)
        if match != Match.NONE:
            return route.path
    return _NO_ROUTE
