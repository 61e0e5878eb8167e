"""The endpoints. They reach the worker's state as attributes of `request.app`."""

from fastapi import APIRouter
from fastapi.routing import APIRoute

from adclick.api.routes import docs, inference, predictions, status


def _routes_of(*routers: APIRouter) -> list[APIRoute]:
    routes = []
    for router in routers:
        routes += [route for route in router.routes if isinstance(route, APIRoute)]
    return routes


ROUTES = _routes_of(predictions.router, status.router, inference.router, docs.router)
# The router tries each route in turn, so the busiest come first.
ROUTES.sort(key=lambda route: route.path not in ("/predict", inference.INFER))

# The probes and the docs need no key.
_PROBES = status.health, inference.server_ready, inference.model_ready
OPEN_PATHS = {route.path for route in ROUTES if route.endpoint in _PROBES}
OPEN_PATHS |= {route.path for route in _routes_of(docs.router)}
