"""The FastAPI app: its routes and its middleware, around one Predictor."""

from collections.abc import Iterator
from importlib import metadata
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp

from adclick.api import middleware, openapi
from adclick.api.bodies import BodyReader
from adclick.api.failures import EXPECTED, answer_error
from adclick.api.routes import OPEN_PATHS, ROUTES
from adclick.serving.counters import Counters
from adclick.serving.predictor import Predictor
from adclick.serving.watch import FolderState, folder_states
from adclick.settings import Settings


def create_app(
    settings: Settings,
    states: Iterator[FolderState] | None = None,
    counters: Counters | None = None,
) -> FastAPI:
    """One of several workers is given the folder's states, and its part of the counters."""
    states = states or folder_states(settings.models)
    predictor = Predictor(settings, states, counters or Counters())
    app = _Application(settings, predictor)
    app.router.routes += ROUTES  # `include_router` would hide them in a nested router
    # Each wraps those before it.
    if settings.api_key:
        app.add_middleware(middleware.RequireKey, settings.api_key)
    app.add_middleware(middleware.CountAndLog, predictor.telemetry, settings.access_log)
    if settings.root_path:
        app.add_middleware(middleware.StripPrefix, settings.root_path)
    return app


class _Application(FastAPI):
    def __init__(self, settings: Settings, predictor: Predictor) -> None:
        super().__init__(
            title="adclick",
            summary="Predicts whether a visitor will click an ad, and chooses the ad to show.",
            version=metadata.version("adclick"),
            servers=[{"url": settings.root_path}] if settings.root_path else None,
            openapi_url=None,  # `routes.docs` serves the docs, with no outside assets
            redirect_slashes=False,
            exception_handlers=dict.fromkeys(EXPECTED, answer_error),
            # Looking for an OpenTelemetry provider would take a tenth of each request's time.
            telemetry={"tracing": False, "metrics": False, "logs": False},
            lifespan=lambda app: predictor.running(),
        )
        self.settings, self.predictor = settings, predictor
        self.bodies = BodyReader(settings.max_body_bytes)
        self._described = predictor.versions.current

    def build_middleware_stack(self) -> ASGIApp:
        """Without FastAPI's outer layers, which cost 5%: faults and limits are handled by ours."""
        app: ASGIApp = AsyncExitStackMiddleware(self.router)
        app = middleware.CallPosts(ExceptionMiddleware(app, self.exception_handlers))
        for layer, arguments, options in reversed(self.user_middleware):
            app = layer(app, *arguments, **options)
        return app

    def openapi(self) -> dict[str, Any]:
        version = self.predictor.versions.current
        if not self.openapi_schema or version is not self._described:
            self.openapi_schema, self._described = None, version
            document = super().openapi()
            openapi.add_model(document, version, public=not self.settings.api_key)
            if self.settings.api_key:
                openapi.add_key(document, OPEN_PATHS)
        return super().openapi()
