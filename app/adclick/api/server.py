"""Running the app on uvicorn, in one process or in several."""

import gc
import json
import logging
import multiprocessing
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any

import uvicorn

from adclick.api import limits
from adclick.api.app import create_app
from adclick.api.live import FolderState, folder_states
from adclick.api.telemetry import BLOCK_BYTES, Counters
from adclick.errors import AdclickError, DatabaseError, ShellSpelling, spelled_for
from adclick.settings import Settings

# What a worker runs, given the shared socket, the model folder's states and its counters.
Work = Callable[[socket.socket, Iterator[FolderState], Counters], None]

log = logging.getLogger("adclick")
_spawn = multiprocessing.get_context("spawn")


def serve(settings: Settings, on_ready: Callable[[str], None] = lambda url: None) -> None:
    """Serves until SIGTERM or Ctrl-C. All that the user can mend is raised before `on_ready`."""
    # uvicorn raises the signal again once it has finished the requests in flight.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, frame: sys.exit(0))
    if settings.record:
        _check_recording(settings)
    start_logging()
    _raise_open_files_limit()
    polled = folder_states(settings.models)
    first_state = next(polled)  # This raises where no model loads, before the port is taken.
    states = chain([first_state], polled)
    listener, url = settings.listen()
    with listener:
        host = listener.getsockname()[0]
        recording = ", and recording" if settings.record else ""
        log.info("Listening on %s%s. The docs are at %s/docs", host, recording, url)
        on_ready(url)
        if settings.workers == 1:
            _run_app(settings, listener, states, Counters())
        else:
            workers = Workers(settings.workers, partial(_run_app, settings), listener)
            workers.run(states)


def _run_app(
    settings: Settings, listener: socket.socket, states: Iterator[FolderState], counters: Counters
) -> None:
    start_logging()  # a spawned worker inherits none
    app = create_app(settings, states, counters)
    app.add_middleware(limits.RefuseWithoutRoom)
    protocol: Any = partial(limits.LimitedProtocol, limits.Budget(settings))
    config = uvicorn.Config(
        app,
        workers=settings.workers,
        http=protocol,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,  # Ours leaves out the query string.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=limits.KEEP_ALIVE,
        timeout_graceful_shutdown=int(settings.request_timeout) + 10,
    )
    gc.freeze()  # the collector need never walk the libraries again
    # From here on a message may reach any caller, so its commands must not name the model folder.
    with spelled_for(ShellSpelling()):
        uvicorn.Server(config).run([listener])


def _raise_open_files_limit() -> None:
    """Each connection is an open file, and most systems start a process with room for 1,024."""
    if sys.platform == "win32":
        return
    import resource

    needed = limits.MOST_CONNECTIONS + 96  # The rest are for the model and the database.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    if allowed < needed:
        message = "The limit on open files is %d, which caps the connections. Raise it to %d."
        log.warning(message, allowed, needed)


def _check_recording(settings: Settings) -> None:
    from adclick.loop.store.database import Database

    if settings.open_to_all:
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


class Workers:
    """Several processes as one service. They share pipes and memory, and no file that could vanish.

    This process follows the model folder for all of them, and replaces one that dies.
    """

    def __init__(self, count: int, work: Work, listener: socket.socket) -> None:
        self._work = work
        self._listener = listener
        self._blocks = [_spawn.RawArray("B", BLOCK_BYTES) for _ in range(count)]
        self._stopping = threading.Event()

    def run(self, states: Iterator[FolderState]) -> None:
        """Keeps the workers running until a signal raises SystemExit."""
        self._state = next(states)
        numbers = range(len(self._blocks))
        supervisors = [
            threading.Thread(target=self._keep_running, args=[number]) for number in numbers
        ]
        try:
            for supervisor in supervisors:
                supervisor.start()
            for state in states:
                self._state = state
        finally:
            self._stopping.set()
            self._listener.close()
            for supervisor in supervisors:
                if supervisor.is_alive():
                    supervisor.join()

    def _keep_running(self, number: int) -> None:
        while True:
            try:
                ending = self._run_worker(number)
            except OSError as error:
                ending = f"A worker cannot start: {error.strerror}"
            # Ctrl-C may reach a worker first. The wait also slows a loop of crashes.
            if self._stopping.wait(0.5):
                return
            log.error("%s. Starting another.", ending)

    def _run_worker(self, number: int) -> str:
        """Starts a worker, sends it each new state, and returns words on how it ended."""
        receiver, sender = _spawn.Pipe(duplex=False)
        worker = _spawn.Process(
            target=_worker_main, args=(self._work, self._listener, receiver, self._blocks, number)
        )
        last_sent = None
        # To close the pipe tells the worker to stop.
        with sender:
            with receiver:
                worker.start()
            while worker.is_alive() and not self._stopping.is_set():
                if last_sent is not self._state:
                    last_sent = self._state
                    with suppress(BrokenPipeError):
                        sender.send(last_sent)
                worker.join(0.05)
        worker.join()
        return f"Worker {worker.pid} died with exit code {worker.exitcode}"


def _worker_main(
    work: Work, listener: socket.socket, pipe: Connection, blocks: list[Any], number: int
) -> None:
    def states() -> Iterator[FolderState]:
        with suppress(EOFError, OSError):
            while True:
                yield pipe.recv()
        # The parent stops, or was killed. An orphan would keep the port from the next start.
        signal.raise_signal(signal.SIGTERM)

    with suppress(KeyboardInterrupt):
        work(listener, states(), Counters(blocks, number))


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        line = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.process,
            "message": super().format(record),
        }
        return json.dumps(line)


def start_logging() -> None:
    """Logs to standard error: plainly on a terminal, and as JSON lines elsewhere."""
    plain = logging.Formatter("%(asctime)s %(levelname)-5s %(message)s", "%H:%M:%S")
    handler = logging.StreamHandler()
    handler.setFormatter(plain if sys.stderr.isatty() else JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("adclick").setLevel(logging.INFO)
