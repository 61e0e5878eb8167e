"""Access control: a browser that opened the printed link gets in, and no other site through it."""

import ipaddress
import re
import secrets
from collections.abc import Awaitable, Callable, Sequence

from fastapi import Request, Response

from adclick.console.pages import redirect, render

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
    """The middleware that every request passes."""

    def __init__(self, host: str, allowed_hosts: Sequence[str]) -> None:
        self.token = secrets.token_urlsafe(32)
        self._single_use: str | None = None
        self._allowed_hosts = set(map(str.lower, allowed_hosts))
        self._host_names = set(map(_without_port, ["localhost", host, *allowed_hosts]))
        # Browsers share a host's cookies among its ports, so each console names its own.
        self._cookie, self._session = f"adclick-{secrets.token_hex(4)}", secrets.token_urlsafe(32)

    def single_use_token(self) -> str:
        """Returns a token for starting a browser, whose command line other local users can see."""
        self._single_use = secrets.token_urlsafe(32)
        return self._single_use

    async def __call__(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._stop(request) or await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _stop(self, request: Request) -> Response | None:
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
        if site := headers.get("sec-fetch-site"):
            follows_a_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
            return site not in ("same-origin", "none") and not follows_a_link
        # Over plain HTTP to another machine, browsers send only the origin.
        if (origin := headers.get("origin")) is None:
            return False
        # A proxy may put our address in place of the name that the browser used.
        return origin.partition("://")[2] not in {headers["host"], *self._allowed_hosts}


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host).lower()


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())
