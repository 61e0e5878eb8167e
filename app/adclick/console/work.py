"""What a person is working on: an uploaded file, their choices for it, and its job."""

import re
import secrets
import shutil
import threading
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from adclick.console.jobs import Job, Task
from adclick.console.tasks import Look, Saved, Scored
from adclick.errors import AdclickError

Purpose = Literal["train", "score", "retrain"]

_IDLE_SECONDS = 3600


@dataclass
class Work:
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

    def start(self, title: str, task: Task) -> None:
        self.job = Job(title, task, self.folder, self._keep)
        self.job.wait(1)  # Quick work then needs no page to wait on.

    def _keep(self, result: Look | Saved | Scored) -> None:
        self.used_at = time.monotonic()
        if isinstance(result, Look):
            self.look, self.choices = result, result.choices
        else:
            self.file.unlink(missing_ok=True)
            self.look, self.result = Look(), result


class Desk:
    """All work in hand, in a folder that only its owner can read. Idle work is deleted."""

    def __init__(self, folder: Path, upload_megabytes: int) -> None:
        self._folder, self.upload_megabytes = folder, upload_megabytes
        self._works: dict[str, Work] = {}
        threading.Thread(target=self._tidy_forever, daemon=True).start()

    def add(self, purpose: Purpose, file_name: str) -> Work:
        # The name comes from a browser, so it must not be able to name a path.
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", file_name).encode()[-200:]
        id = secrets.token_hex(8)
        file = self._folder / id / "upload" / (name.decode(errors="ignore").strip(". ") or "table")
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
        if (work := self._works.get(id)) is None:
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
            if not work.is_running and time.monotonic() - work.used_at > _IDLE_SECONDS:
                self.discard(work)

    def close(self) -> None:
        for work in list(self._works.values()):
            self.discard(work)

    def _tidy_forever(self) -> None:
        while True:
            time.sleep(60)
            self.tidy()
