"""One worker's state, which every route reaches as `request.app.service`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from adclick.api.bodies import BodyReader
from adclick.api.serving import Serving
from adclick.api.telemetry import Telemetry
from adclick.settings import Settings

if TYPE_CHECKING:
    from adclick.feedback.recorder import Recorder


class Service:
    def __init__(self, settings: Settings, shared: Path | None) -> None:
        self.settings = settings
        self.serving = Serving(settings, shared)
        self.telemetry = Telemetry(shared)
        self.bodies = BodyReader(settings.max_body_bytes)
        self.recorder: Recorder | None = None
        if settings.record:
            from adclick.feedback import recorder  # SQLAlchemy loads only where it is used

            self.recorder = recorder.Recorder(settings)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self.serving.follow())]
        if self.recorder:
            tasks.append(asyncio.create_task(self.recorder.run()))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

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
