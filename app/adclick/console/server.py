"""Running the console: its socket, its private folder, and the link that opens it."""

import signal
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import uvicorn

from adclick.console.app import create_app
from adclick.console.controls import LABELS
from adclick.console.guard import Guard
from adclick.console.work import Desk
from adclick.errors import with_controls
from adclick.settings import Settings


def serve(
    settings: Settings,
    allowed_hosts: Sequence[str],
    upload_megabytes: int,
    open_browser: bool,
    announce: Callable[[str], None],
) -> None:
    """Serve the pages until a signal comes, and then delete every upload."""
    listener, address = settings.listen()
    guard = Guard(settings.host, allowed_hosts)
    # These signals would end the process at once, and leave the uploads behind.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda *_: sys.exit(0))
    with (
        tempfile.TemporaryDirectory(prefix="adclick-ui-") as private,
        closing(Desk(Path(private), upload_megabytes)) as desk,
        with_controls(LABELS),
    ):
        app = create_app(settings, desk, guard)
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
