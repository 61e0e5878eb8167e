"""The console's FastAPI app: its routes, and the page that an error becomes."""

from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from adclick.console import loop, models, tables, versions
from adclick.console.guard import Guard
from adclick.console.pages import render
from adclick.console.work import Desk
from adclick.errors import AdclickError
from adclick.settings import Settings


def create_app(settings: Settings, desk: Desk, guard: Guard) -> FastAPI:
    app = FastAPI(root_path=settings.root_path, openapi_url=None, redirect_slashes=False)
    app.state.settings, app.state.desk = settings, desk
    app.middleware("http")(guard)
    app.get("/console.js")(_script)
    for part in (tables, models, versions, loop):
        app.include_router(part.router)
    for kind in (AdclickError, HTTPException, RequestValidationError, Exception):
        app.exception_handler(kind)(_error_page)
    return app


def _script() -> Response:
    script = files("adclick.console").joinpath("templates/console.js").read_bytes()
    return Response(script, media_type="text/javascript")


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, AdclickError):
        status, message = 400, str(error)
    elif isinstance(error, HTTPException | RequestValidationError):
        status, message = getattr(error, "status_code", 400), "There is no such page."
    else:
        status, message = 500, "adclick has failed. The window in which it runs has the details."
    return render("error.html", status, message=message)
