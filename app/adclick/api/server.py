"""Running the app on uvicorn, in one process or in several."""

import gc
import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from adclick.api.app import create_app
from adclick.api.connection import KEEP_ALIVE, Connection
from adclick.api.logs import log_config
from adclick.api.serving import Serving
from adclick.errors import AdclickError, DatabaseError
from adclick.settings import Settings

log = logging.getLogger("adclick")


def serve(settings: Settings, on_ready: Callable[[str], None] = lambda url: None) -> None:
    """Until SIGTERM or Ctrl-C. All that the user can mend is raised before `on_ready`."""
    # uvicorn raises the signal again once it has finished the requests in flight.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, frame: sys.exit(0))
    family, address = _resolve(settings)
    if settings.record:
        _check_recording(settings, address[0])
    if settings.workers == 1:
        app = _lean_app(settings)
        config = _config(settings, lambda: app)
        with _listen(family, address) as listener:
            on_ready(_announce(listener, settings))
            uvicorn.Server(config).run([listener])
        return
    with tempfile.TemporaryDirectory(prefix="adclick-") as shared:
        Serving(settings, Path(shared))
        config = _config(settings, partial(_start_worker, settings, Path(shared)))
        with _listen(family, address) as listener:
            on_ready(_announce(listener, settings))
            Multiprocess(config, [listener]).run()


def _config(settings: Settings, make_app: Callable[[], FastAPI]) -> uvicorn.Config:
    connection: Any = partial(Connection, settings.request_timeout)
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=settings.workers,
        http=connection,
        ws="none",
        lifespan="on",
        log_config=log_config(),
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=int(settings.request_timeout) + 10,
        timeout_worker_healthcheck=30,  # several workers that start on few cores are slow to reply
    )


def _start_worker(settings: Settings, shared: Path) -> FastAPI:
    def stop_with_parent() -> None:
        """An orphan would keep the port from the next start."""
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    return _lean_app(settings, shared)


def _lean_app(settings: Settings, shared: Path | None = None) -> FastAPI:
    # scikit-learn imports pandas wherever it can, and unpickling needs none of those 80 MB.
    sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]
    app = create_app(settings, shared)
    gc.freeze()  # the collector need never walk the libraries again
    return app


def _check_recording(settings: Settings, address: str) -> None:
    from adclick.feedback.database import Database

    if not settings.api_key and not ipaddress.ip_address(address).is_loopback:
        raise AdclickError(
            f"Recording on {settings.host} needs a key, since feedback becomes training data. "
            "Set ADCLICK_API_KEY, or use --host 127.0.0.1."
        )
    database = Database(settings)
    try:
        database.check()
    except DatabaseError:
        # A server may come back, and predictions need none. A file will not mend itself.
        if database.file:
            raise
    finally:
        database.close()


def _resolve(settings: Settings) -> tuple[socket.AddressFamily, Any]:
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise AdclickError(f"--host {settings.host} is not an address: {error}.") from error
    family, *_, address = min(found)  # IPv4 first
    return family, address


def _listen(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise AdclickError(
            f"Cannot listen on {address[0]}, port {address[1]}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port or --host."
        ) from error


def _announce(listener: socket.socket, settings: Settings) -> str:
    host, port, *_ = listener.getsockname()
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{reachable}]:{port}" if ":" in host else f"http://{reachable}:{port}"
    recording = ", and recording" if settings.record else ""
    log.info("Listening on %s%s. The docs are at %s/docs", host, recording, url)
    return url
