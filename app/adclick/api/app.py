"""The FastAPI app: its routes and its middleware, around one Predictor."""

import inspect
from collections.abc import Callable, Coroutine, Iterator, Sequence
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response, params
from fastapi.routing import APIRoute

from adclick.api import middleware
from adclick.api.bodies import BodyReader
from adclick.api.counters import Counters
from adclick.api.errors import EXPECTED, answer_error
from adclick.api.live import FolderState, folder_states
from adclick.api.predictor import Predictor
from adclick.api.routes import OPEN_PATHS, ROUTES, docs
from adclick.settings import Settings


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
        app.add_middleware(middleware.RequireKey, settings.api_key)
    app.add_middleware(middleware.CountAndLog, predictor.telemetry, settings.access_log)
    if settings.root_path:
        app.add_middleware(middleware.StripPrefix, settings.root_path)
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
