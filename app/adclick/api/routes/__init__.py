"""The endpoints. They reach the worker's state as attributes of `request.app`."""

from fastapi.routing import APIRoute

from adclick.api.routes import docs, feedback, predictions, rank, status

_FILES = predictions, rank, feedback, status, docs
ROUTES = [route for file in _FILES for route in file.router.routes if isinstance(route, APIRoute)]
for route in ROUTES:
    route.operation_id = route.name
# These need no key.
OPEN_PATHS = {"/health", *(route.path for route in ROUTES if route in docs.router.routes)}
