"""Running the console: its app, its private folder, and who may open it."""

import ipaddress
import re
import secrets
import signal
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from adclick.console import changes, loop, tables, versions
from adclick.console.controls import ConsoleSpelling
from adclick.console.pages import redirect, render
from adclick.console.work import FAILED, Desk
from adclick.errors import AdclickError, spelled_for
from adclick.settings import Settings

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; frame-src 'self'; form-action 'self'; frame-ancestors 'none'; "
        "base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Middleware: a browser that opened the printed link gets in, and no other site through it."""

    def __init__(self, host: str, allowed_hosts: Sequence[str]) -> None:
        self.token = secrets.token_urlsafe(32)
        self._single_use: str | None = None
        self._allowed_hosts = set(map(str.lower, allowed_hosts))
        self._host_names = set(map(_without_port, ["localhost", host, *allowed_hosts]))
        # Browsers share a host's cookies among its ports, so each console names its own.
        self._cookie = f"adclick-{secrets.token_hex(4)}"
        self._session = secrets.token_urlsafe(32)

    def single_use_token(self) -> str:
        """Returns a token for starting a browser, whose command line other local users can see."""
        self._single_use = secrets.token_urlsafe(32)
        return self._single_use

    async def __call__(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._intercept(request) or await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _intercept(self, request: Request) -> Response | None:
        """Returns a refusal, or the redirect that signs in; or None if the request may go on."""
        if not self._is_our_host(request.headers.get("host", "")):
            return render("locked.html", 403, cause="host")
        if self._is_from_another_site(request):
            return render("locked.html", 403, cause="site")
        if self._takes_token(request.query_params.get("token", "")):
            response = redirect("./")
            is_https = request.headers.get("x-forwarded-proto") == "https"
            # With no path, the browser keeps the cookie to the prefix under which it got it.
            response.set_cookie(
                self._cookie, self._session, path=None, secure=is_https, httponly=True
            )
            return response
        if not _same(request.cookies.get(self._cookie, ""), self._session):
            return render("locked.html", 403, cause="token")
        return None

    def _takes_token(self, token: str) -> bool:
        if self._single_use and _same(token, self._single_use):
            self._single_use = None
            return True
        return _same(token, self.token)

    def _is_our_host(self, host: str) -> bool:
        """Tells whether the host is ours. DNS rebinding needs a name, so any IP address passes."""
        name = _without_port(host)
        try:
            ipaddress.ip_address(name.strip("[]"))
        except ValueError:
            return name in self._host_names
        return True

    def _is_from_another_site(self, request: Request) -> bool:
        headers = request.headers
        site = headers.get("sec-fetch-site")
        if site:
            follows_a_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
            return site not in ("same-origin", "none") and not follows_a_link
        # Over plain HTTP to another machine, browsers send only the origin.
        origin = headers.get("origin")
        if origin is None:
            return False
        # A proxy may put our address in place of the name that the browser used.
        _, _, origin_host = origin.partition("://")
        return origin_host not in {headers["host"], *self._allowed_hosts}


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host).lower()


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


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
    _exit_cleanly_on_signals()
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


def _exit_cleanly_on_signals() -> None:
    """By default these signals would end the process at once, and leave the uploads behind."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda *_: sys.exit(0))


def _create_app(settings: Settings, desk: Desk, guard: Guard) -> FastAPI:
    app = FastAPI(root_path=settings.root_path, openapi_url=None, redirect_slashes=False)
    app.state.settings = settings
    app.state.desk = desk
    app.middleware("http")(guard)
    app.get("/console.js")(_script)
    for part in (tables, versions, changes, loop):
        app.include_router(part.router)
    for kind in (AdclickError, HTTPException, RequestValidationError, Exception):
        app.exception_handler(kind)(_error_page)
    return app


def _script() -> Response:
    script = files("adclick.console").joinpath("templates/console.js").read_bytes()
    return Response(script, media_type="text/javascript")


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, AdclickError):
        return render("error.html", 400, message=str(error))
    if isinstance(error, HTTPException | RequestValidationError):
        status = getattr(error, "status_code", 400)
        return render("error.html", status, message="There is no such page.")
    return render("error.html", 500, message=FAILED)
