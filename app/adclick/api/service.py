"""One worker's state, which every route reaches as `request.app.service`."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from adclick.api.bodies import BodyReader
from adclick.api.serving import Serving
from adclick.api.telemetry import Telemetry
from adclick.serving.counters import Counters
from adclick.serving.watch import FolderState
from adclick.settings import Settings

if TYPE_CHECKING:
    from adclick.feedback.recorder import Recorder


class Service:
    def __init__(
        self, settings: Settings, states: Iterator[FolderState], counters: Counters
    ) -> None:
        self.settings = settings
        self.serving = Serving(settings, states)
        self.telemetry = Telemetry(counters)
        self.bodies = BodyReader(settings.max_body_bytes)
        self.recorder: Recorder | None = None
        if settings.record:
            from adclick.feedback import recorder  # SQLAlchemy loads only where it is used

            self.recorder = recorder.Recorder(settings)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stopped = threading.Event()
        threading.Thread(target=self.serving.follow, args=[stopped], daemon=True).start()
        recording = asyncio.create_task(self.recorder.run()) if self.recorder else None
        try:
            yield
        finally:
            stopped.set()
            if recording:
                recording.cancel()
                await asyncio.wait([recording])

    def problems(self) -> list[str]:
        """For /health, which is open to all: the log has the paths and addresses."""
        problems = []
        if self.serving.problem:
            problems.append(
                "The current version is damaged, missing or of a newer format, so the last good "
                "model goes on serving. The log has the cause."
            )
        if self.recorder and not self.recorder.healthy:
            problems.append(
                "The feedback database is down, full or slow, so predictions get no id."
            )
        return problems
