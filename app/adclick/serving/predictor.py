"""The steps behind every prediction, in any protocol: score, count and record."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from adclick.model.arrays import Column
from adclick.serving.counters import Counters
from adclick.serving.live import LiveVersion, LiveVersions
from adclick.serving.telemetry import Telemetry
from adclick.serving.watch import FolderState
from adclick.settings import Settings

if TYPE_CHECKING:
    from adclick.feedback.recorder import Recorder

Answer = dict[str, Any]
# Checked values by feature, and perhaps a threshold.
Visitor = Mapping[str, Any]


class Predictor:
    """One for each worker.

    A prediction is scored at the call, and only its commit is awaited. So a request that waits
    for the database does not hold its input, which can be many times larger than its bytes.
    """

    def __init__(
        self, settings: Settings, states: Iterator[FolderState], counters: Counters
    ) -> None:
        self.versions = LiveVersions(settings, states)
        self.telemetry = Telemetry(counters)
        self.recorder: Recorder | None = None
        if settings.record:
            from adclick.feedback import recorder  # SQLAlchemy loads only where it is used

            self.recorder = recorder.Recorder(settings)

    def predict(self, version: LiveVersion, visitor: Visitor) -> Awaitable[Answer]:
        answer, ids = self._score(version, visitor), None
        if self.recorder:
            probabilities, threshold = [answer["probability"]], answer["threshold"]
            ids = self.recorder.record(version.card, [visitor], probabilities, threshold)
        return self._with_ids(answer, ids)

    def predict_columns(
        self, version: LiveVersion, columns: Mapping[str, Column], threshold: float
    ) -> Awaitable[Answer]:
        probabilities, out_of_range = version.scorer.score_columns(columns)
        self.telemetry.count_rows(probabilities, out_of_range)
        answer = {
            "probabilities": probabilities,
            "predictions": (probabilities >= threshold).view(np.int8),
            "threshold": threshold,
            "model_version": version.card.version,
            "out_of_range": out_of_range,
        }
        ids = None
        if self.recorder:
            rows = zip(*columns.values(), strict=True)
            visitors = (dict(zip(columns, row, strict=True)) for row in rows)
            ids = self.recorder.record(version.card, visitors, probabilities.tolist(), threshold)
        return self._with_ids(answer, ids)

    def explain(self, version: LiveVersion, visitor: Visitor) -> Answer:
        average, parts = version.card.average_parts, version.scorer.row_parts(visitor)
        return self._score(version, visitor) | {
            "base_log_odds": version.card.parameters.intercept + sum(average.values()),
            "contributions": {name: parts[name] - average[name] for name in parts},
        }

    def problems(self) -> Iterator[str]:
        """Fit for anyone to read: the log has the paths and addresses."""
        if self.versions.problem:
            yield (
                "The current version is damaged, missing or of a newer format, so the last good "
                "model goes on serving. The log has the cause."
            )
        if self.recorder and not self.recorder.healthy:
            yield "The feedback database is down, full or slow, so predictions get no id."

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stopped = threading.Event()
        threading.Thread(target=self.versions.follow, args=[stopped], daemon=True).start()
        recording = asyncio.create_task(self.recorder.run()) if self.recorder else None
        try:
            yield
        finally:
            stopped.set()
            if recording:
                recording.cancel()
                await asyncio.wait([recording])

    def _score(self, version: LiveVersion, visitor: Visitor) -> Answer:
        probability, out_of_range = version.scorer.score_row(visitor)
        self.telemetry.count_row(probability, out_of_range)
        threshold = visitor.get("threshold", version.threshold)
        return {
            "probability": probability,
            "prediction": int(probability >= threshold),
            "threshold": threshold,
            "model_version": version.card.version,
            "out_of_range": out_of_range,
        }

    async def _with_ids(self, answer: Answer, commit: Awaitable[list[str | None]] | None) -> Answer:
        if commit:
            ids = await commit
            self.telemetry.count_unrecorded(ids.count(None))
            answer |= {"id": ids[0]} if "probability" in answer else {"ids": ids}
        return answer
