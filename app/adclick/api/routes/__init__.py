"""The endpoints. They reach the worker's state as attributes of `request.app`."""

from fastapi.routing import APIRoute

from adclick.api.routes import docs, feedback, inference, predictions, rank, status

_FILES = predictions, rank, feedback, status, inference, docs
ROUTES = [route for file in _FILES for route in file.router.routes if isinstance(route, APIRoute)]
for route in ROUTES:
    route.operation_id = route.name
# These need no key.
_OPEN = status.health, inference.server_ready, inference.model_ready
OPEN_PATHS = {r.path for r in ROUTES if r.endpoint in _OPEN or r in docs.router.routes}
