"""The endpoints. They reach the worker's state as attributes of `request.app`."""

from fastapi.routing import APIRoute

from adclick.api.routes import docs, inference, predictions, status

_FILES = predictions, status, inference, docs
ROUTES = [route for file in _FILES for route in file.router.routes if isinstance(route, APIRoute)]
# The router tries each route in turn, so the busiest come first.
ROUTES.sort(key=lambda route: route.path not in ("/predict", inference.INFER))

_OPEN = status.health, inference.server_ready, inference.model_ready
# These paths need no key.
OPEN_PATHS = {r.path for r in ROUTES if r.endpoint in _OPEN or r in docs.router.routes}
