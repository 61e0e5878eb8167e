"""What a person is working on: an uploaded file, their choices for it, and its job."""

import multiprocessing
import re
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from adclick.console.controls import ConsoleSpelling
from adclick.console.tasks import Look, Saved, Scored
from adclick.errors import AdclickError, ModelError, spelled_for
from adclick.registry.folder import Located, ModelFolder, Trial
from adclick.registry.version import Version
from adclick.tables.source import Progress

Task = Callable[[Progress], Any]
# This is given the name of the version that a job has saved.
OnSaved = Callable[[str], None]

if sys.platform == "win32":
    _processes = multiprocessing.get_context("spawn")
else:
    # The libraries are then imported once, and not for each job.
    _processes = multiprocessing.get_context("forkserver")
    _processes.set_forkserver_preload(["adclick.console.work", "adclick.training.train"])

FAILED = "adclick has failed. The window in which it runs has the details."
_DIED = (
    "The work stopped before its end, most likely because the computer ran out of memory. "
    "Try again, or use a file with fewer rows."
)


# A child sends any number of `_Step`s, and then a `_Failure` or a `_Success`.
@dataclass(frozen=True)
class _Step:
    name: str
    share: float | None


@dataclass(frozen=True)
class _Failure:
    message: str


@dataclass(frozen=True)
class _Success:
    result: Any


class Job:
    """A task in a child process, so that a large file or a crash leaves the pages working.

    It starts at once, and ends with a result for `keep`, with a `problem`, or cancelled.
    """

    def __init__(self, title: str, task: Task, scratch: Path, keep: Callable[[Any], None]) -> None:
        self.title = title
        self.step = "Starting"
        # How much of the step is done, where that is known.
        self.share: float | None = None
        self.problem: str | None = None
        self.is_cancelled = False
        # Whether a page has shown how it ended.
        self.is_seen = False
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
                if not receiver.poll(0.1):
                    continue
                match receiver.recv():
                    case _Step(name, share):
                        self.step = name
                        self.share = share
                    case _Failure(message):
                        self.problem = message
                        break
                    case _Success(result):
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
            result = task(lambda step, share: pipe.send(_Step(step, share)))
        pipe.send(_Success(result))
    except (AdclickError, OSError) as error:
        pipe.send(_Failure(str(error)))
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        pipe.send(_Failure(FAILED))


Purpose = Literal["train", "score", "retrain"]

_IDLE_SECONDS = 3600


@dataclass
class Work:
    """One upload, or one retraining, from its start to its result."""

    id: str
    purpose: Purpose
    # The upload, under its own name, since messages and the model's card show that.
    file: Path
    # The version that scores it.
    version: str = ""
    choices: dict[str, str] = field(default_factory=dict)
    look: Look = field(default_factory=Look)
    job: Job | None = None
    result: Saved | Scored | None = None
    used_at: float = field(default_factory=time.monotonic)

    @property
    def folder(self) -> Path:
        return self.file.parent.parent

    @property
    def is_running(self) -> bool:
        return self.job is not None and self.job.is_running

    @property
    def is_news(self) -> bool:
        """Tells whether it has ended, well or badly, with nobody there to see it."""
        if self.job is None or self.job.is_running or self.job.is_seen:
            return False
        return bool(self.result or self.job.problem)

    def start(
        self, title: str, task: Task, on_saved: OnSaved | None = None, patience: float = 0.7
    ) -> None:
        """Starts a job. One that ends within `patience` seconds needs no page to wait on."""
        self.job = Job(title, task, self.folder, partial(self._keep, on_saved))
        self.job.wait(patience)

    def _keep(self, on_saved: OnSaved | None, result: Look | Saved | Scored) -> None:
        self.used_at = time.monotonic()
        if on_saved and isinstance(result, Saved):
            on_saved(result.version)
        if isinstance(result, Look):
            self.look = result
            self.choices = result.choices
        else:
            self.file.unlink(missing_ok=True)
            self.look = Look()
            self.result = result


@dataclass(frozen=True)
class Change:
    """A change to the versions that was made."""

    # The form that asked for it, by which a second click is known.
    form: dict[str, str]
    # The `Standing.fingerprint` that it left. Its result is true for as long as that holds.
    fingerprint: str
    result: str
    ended_trial: Trial | None


class Desk:
    """All work in hand, in a folder that only its owner can read. Idle work is deleted."""

    def __init__(self, folder: Path, upload_megabytes: int) -> None:
        self._folder = folder
        self.upload_megabytes = upload_megabytes
        self._works: dict[str, Work] = {}
        self.last_change: Change | None = None
        # The version that the person last trained or chose. Its stamp tells it from a version of
        # that name in a folder that has replaced this one.
        self.followed: Located | None = None
        threading.Thread(target=self._tidy_forever, daemon=True).start()

    def follow(self, models: ModelFolder, version: str) -> None:
        """Makes Model and Score show this version, unless it is one of generated data."""
        with suppress(ModelError):
            card = models.readable_card(version)
            if card and not card.is_generated:
                self.followed = models.locate(version)

    def version_to_show(self, models: ModelFolder, chosen: str | None) -> Version | None:
        """Returns the chosen version, or else the one that is followed, or else the current one."""
        if chosen:
            self.follow(models, chosen)
            return models.load(chosen)
        followed = self.followed
        with suppress(ModelError):  # It may have been deleted since.
            if followed and models.locate(followed.version) == followed:
                return models.load(followed.version)
        return models.load() if models.current() else None

    def add(self, purpose: Purpose, file_name: str) -> Work:
        id = secrets.token_hex(8)
        file = self._folder / id / "upload" / _safe_name(file_name)
        file.parent.mkdir(0o700, parents=True)
        file.touch(0o600)
        self._works[id] = Work(id, purpose, file)
        return self._works[id]

    async def receive(self, purpose: Purpose, name: str, body: AsyncIterator[bytes]) -> Work:
        """Streams an upload to disk. Nothing is left of one that fails."""
        work = self.add(purpose, name)
        try:
            with work.file.open("wb") as file:
                async for piece in body:
                    self.check_size(file.tell() + len(piece))
                    file.write(piece)
                    work.used_at = time.monotonic()
        except BaseException:
            self.discard(work)
            raise
        return work

    def check_size(self, size: int) -> None:
        if size > self.upload_megabytes * 10**6:
            raise AdclickError(self.too_large)

    @property
    def too_large(self) -> str:
        return (
            f"The file is over the limit of {self.upload_megabytes:,} MB. "
            "Zip it, or use a sample of its rows."
        )

    def find(self, id: str) -> Work:
        work = self._works.get(id)
        if work is None:
            raise AdclickError("This file is no longer here. Choose it again to go on.")
        work.used_at = time.monotonic()
        return work

    def in_hand(self, *purposes: Purpose) -> list[Work]:
        return [work for work in list(self._works.values()) if work.purpose in purposes]

    def discard(self, work: Work) -> None:
        self._works.pop(work.id, None)
        if work.job:
            work.job.cancel()
        shutil.rmtree(work.folder, ignore_errors=True)

    def tidy(self) -> None:
        for work in list(self._works.values()):
            if work.is_news and isinstance(work.result, Saved):
                continue  # It holds no upload any more, and the person has yet to hear of it.
            if not work.is_running and time.monotonic() - work.used_at > _IDLE_SECONDS:
                self.discard(work)

    def close(self) -> None:
        for work in list(self._works.values()):
            self.discard(work)

    def _tidy_forever(self) -> None:
        while True:
            time.sleep(60)
            self.tidy()


def _safe_name(file_name: str) -> str:
    """Returns a name that cannot be a path and fits any file system. It comes from a browser."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", file_name)
    name = name.encode()[-200:].decode(errors="ignore")
    return name.strip(". ") or "table"
