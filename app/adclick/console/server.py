"""Running the console: its app, its private folder, and the link that opens it."""

import signal
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from adclick.console import loop, models, tables, versions
from adclick.console.controls import ConsoleSpelling
from adclick.console.guard import Guard
from adclick.console.jobs import FAILED
from adclick.console.pages import render
from adclick.console.work import Desk
from adclick.errors import AdclickError, spelled_for
from adclick.settings import Settings


def serve(
    settings: Settings,
    allowed_hosts: Sequence[str],
    upload_megabytes: int,
    open_browser: bool,
    announce: Callable[[str], None],
) -> None:
    """Serves the pages until a signal comes, and then deletes every upload."""
    listener, address = settings.listen()
    guard = Guard(settings.host, allowed_hosts)
    # These signals would end the process at once, and leave the uploads behind.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda *_: sys.exit(0))
    with (
        tempfile.TemporaryDirectory(prefix="adclick-ui-") as private,
        closing(Desk(Path(private), upload_megabytes)) as desk,
        spelled_for(ConsoleSpelling()),
    ):
        app = _create_app(settings, desk, guard)
        announce(f"{address}/?token={guard.token}")
        if open_browser:
            link = f"{address}/?token={guard.single_use_token()}"
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_level="warning",  # An access log would hold the token.
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        uvicorn.Server(config).run([listener])


def _create_app(settings: Settings, desk: Desk, guard: Guard) -> FastAPI:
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
        status, message = 500, FAILED
    return render("error.html", status, message=message)
