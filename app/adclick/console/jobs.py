"""A task in a child process, so that a large file or a crash leaves the pages working."""

import multiprocessing
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from adclick.console.controls import ConsoleSpelling
from adclick.errors import AdclickError, spelled_for
from adclick.tables.source import Progress

Task = Callable[[Progress], Any]

if sys.platform == "win32":
    _processes = multiprocessing.get_context("spawn")
else:
    # The libraries are then imported once, and not for each job.
    _processes = multiprocessing.get_context("forkserver")
    _processes.set_forkserver_preload(["adclick.console.tasks", "adclick.training.train"])

FAILED = "adclick has failed. The window in which it runs has the details."
_DIED = (
    "The work stopped before its end, most likely because the computer ran out of memory. "
    "Try again, or use a file with fewer rows."
)


class Job:
    """A task, started at once. It ends with a result for `keep`, a `problem`, or cancelled."""

    def __init__(self, title: str, task: Task, scratch: Path, keep: Callable[[Any], None]) -> None:
        self.title, self.step = title, "Starting"
        self.share: float | None = None
        self.problem: str | None = None
        self.is_cancelled = False
        self._thread = threading.Thread(target=self._follow, args=[task, scratch, keep])
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds)

    def cancel(self) -> None:
        if self.is_running:
            self.is_cancelled = True
            self._thread.join()

    def _follow(self, task: Task, scratch: Path, keep: Callable[[Any], None]) -> None:
        receiver, sender = _processes.Pipe(duplex=False)
        child = _processes.Process(target=_run, args=[task, scratch, sender])
        try:
            with sender:  # Once only the child holds this end, its death ends the pipe.
                child.start()
            while not self.is_cancelled:
                match receiver.recv() if receiver.poll(0.1) else None:
                    case "progress", step, share:
                        self.step, self.share = step, share
                    case "problem", message:
                        self.problem = message
                        break
                    case "result", result:
                        keep(result)
                        break
        except (EOFError, OSError):
            self.problem = _DIED
        finally:
            if child.is_alive():
                child.kill()
                child.join()
            receiver.close()


def _run(task: Task, scratch: Path, pipe: Connection) -> None:
    """Runs the task in the child, and sends its progress and its outcome down the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl+C, the console ends its children.
    tempfile.tempdir = str(scratch)  # What a killed child leaves is deleted with its upload.
    try:
        with spelled_for(ConsoleSpelling()):
            result = task(lambda step, share: pipe.send(("progress", step, share)))
        pipe.send(("result", result))
    except (AdclickError, OSError) as error:
        pipe.send(("problem", str(error)))
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        pipe.send(("problem", FAILED))
