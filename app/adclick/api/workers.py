"""Several processes as one service. They share pipes and memory, and no file that could vanish."""

import logging
import multiprocessing
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from adclick.api.counters import BLOCK_BYTES, Counters
from adclick.api.live import FolderState

Work = Callable[[socket.socket, Iterator[FolderState], Counters], None]

log = logging.getLogger("adclick")
_spawn = multiprocessing.get_context("spawn")


class Workers:
    """This process follows the model folder for all of them, and replaces one that dies."""

    def __init__(self, count: int, work: Work, listener: socket.socket) -> None:
        self._work, self._listener = work, listener
        self._blocks = [_spawn.RawArray("B", BLOCK_BYTES) for _ in range(count)]
        self._stopping = threading.Event()

    def run(self, states: Iterator[FolderState]) -> None:
        """Keeps the workers running until a signal raises SystemExit."""
        self._state = next(states)
        keepers = [threading.Thread(target=self._keep, args=[n]) for n in range(len(self._blocks))]
        try:
            for keeper in keepers:
                keeper.start()
            for state in states:
                self._state = state
        finally:
            self._stopping.set()
            self._listener.close()
            for keeper in filter(threading.Thread.is_alive, keepers):
                keeper.join()

    def _keep(self, number: int) -> None:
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
        theirs, ours = _spawn.Pipe(duplex=False)
        arguments = self._work, self._listener, theirs, self._blocks, number
        worker, sent = _spawn.Process(target=_start, args=arguments), None
        with ours:
            with theirs:
                worker.start()
            while worker.is_alive() and not self._stopping.is_set():
                if sent is not self._state:
                    sent = self._state
                    with suppress(BrokenPipeError):
                        ours.send(sent)
                worker.join(0.05)
        worker.join()
        return f"Worker {worker.pid} died with exit code {worker.exitcode}"


def _start(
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
