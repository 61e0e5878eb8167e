"""The steps behind every prediction, in any protocol: score, choose, count and record."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from adclick.feedback.choice import Choice
from adclick.model.arrays import Column
from adclick.model.names import Value
from adclick.serving.counters import Counters
from adclick.serving.exploration import choose, draw, propensities
from adclick.serving.live import LiveVersion, LiveVersions
from adclick.serving.telemetry import Telemetry
from adclick.serving.watch import FolderState
from adclick.settings import Settings

if TYPE_CHECKING:
    from adclick.feedback.recorder import Recorder

Answer = dict[str, Any]
# A checked request: a visitor's values by feature, and its options.
Body = Mapping[str, Any]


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
        self._explore = settings.explore if settings.record else 0
        self.recorder: Recorder | None = None
        if settings.record:
            from adclick.feedback import recorder  # SQLAlchemy loads only where it is used

            self.recorder = recorder.Recorder(settings)

    def predict(self, current: LiveVersion, visitor: Body) -> Awaitable[Answer]:
        version = current.arm(current.request_id(visitor)) if current.trial else current
        answer, commit = self._score(version, visitor), None
        if self.recorder:
            request_id = current.request_id(visitor)
            answer["show"] = self._show(answer["prediction"], request_id)
            scored = [(visitor, answer["probability"], request_id)]
            commit = self.recorder.record(version.card, scored, answer["threshold"])
        return self._with_ids(answer, commit)

    def predict_columns(
        self,
        version: LiveVersion,
        columns: Mapping[str, Column],
        threshold: float | None,
        request_ids: Sequence[str] = (),
    ) -> Awaitable[Answer]:
        """`version` is the arm that answers the whole batch."""
        probabilities, out_of_range = version.scorer.score_columns(columns)
        self.telemetry.count_rows(probabilities, out_of_range)
        threshold = version.threshold if threshold is None else threshold
        predictions = (probabilities >= threshold).view(np.int8)
        answer = {
            "probabilities": probabilities,
            "predictions": predictions,
            "threshold": threshold,
            "model_version": version.card.version,
            "out_of_range": out_of_range,
        }
        commit = None
        if self.recorder:
            ids: Sequence[str | None] = request_ids or [None] * len(probabilities)
            answer["shows"] = list(map(self._show, predictions.tolist(), ids))
            lists = (c.tolist() if isinstance(c, np.ndarray) else c for c in columns.values())
            rows = zip(*lists, strict=True)
            visitors = (dict(zip(columns, row, strict=True)) for row in rows)
            scored = zip(visitors, probabilities.tolist(), ids, strict=True)
            commit = self.recorder.record(version.card, scored, threshold)
        return self._with_ids(answer, commit)

    def rank(
        self, current: LiveVersion, body: Body, columns: Mapping[str, Sequence[Value]]
    ) -> Awaitable[Answer]:
        """`columns` holds the body's candidates, by feature."""
        visitor, count = body["visitor"], len(body["candidates"])
        version = current.arm(request_id := body.get("request_id"))
        scored = version.scorer.score_candidates(visitor, columns, count)
        probabilities, values = scored.probabilities, body.get("values", 1.0)
        order = (-probabilities * values).argsort(kind="stable")
        chosen, propensity = order.item(0), 1.0
        if self._explore:
            is_new = version.scorer.new_among(scored)
            chances = propensities(probabilities, np.asarray(values), is_new, self._explore)
            chosen = choose(chances, request_id)
            propensity = chances.item(chosen)
        probability, flags = probabilities.item(chosen), scored.flags
        outside = [name for name in scored.out_of_range if name in visitor or flags[name][chosen]]
        self.telemetry.count_row(probability, outside)
        answer = {
            "chosen": chosen,
            "order": order,
            "probabilities": probabilities,
            "propensity": propensity,
            "model_version": version.card.version,
            "out_of_range": scored.out_of_range,
        }
        commit = None
        if self.recorder:
            ad = {name: column[chosen] for name, column in columns.items()}
            shown = [(visitor | ad, probability, request_id)]
            value = values[chosen] if "values" in body else None
            choice = Choice(ad, value, propensity, among=count if self._explore else 1)
            commit = self.recorder.record(version.card, shown, version.threshold, choice)
        return self._with_ids(answer, commit)

    def explain(self, current: LiveVersion, visitor: Body) -> Answer:
        request_id = current.request_id(visitor)
        version = current if request_id is None else current.arm(request_id)
        average, parts = version.card.average_parts, version.scorer.row_parts(visitor)
        return self._score(version, visitor) | {
            "base_log_odds": version.card.parameters.intercept + sum(average.values()),
            "contributions": {name: parts[name] - average[name] for name in parts},
        }

    def problems(self) -> Iterator[str]:
        """Fit for anyone to read: the log has the paths and addresses."""
        if self.versions.problem:
            yield (
                "The current version, or the one on trial, is damaged, missing or of a newer "
                "format, so the last good model goes on serving. The log has the cause."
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

    def _score(self, version: LiveVersion, visitor: Body) -> Answer:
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

    def _show(self, prediction: int, request_id: str | None) -> int:
        return prediction or int(draw(request_id, b"show") < self._explore)

    async def _with_ids(self, answer: Answer, commit: Awaitable[list[str | None]] | None) -> Answer:
        if commit:
            ids = await commit
            if None in ids:
                self.telemetry.count_unrecorded(ids.count(None))
            if "predictions" in answer:
                answer["ids"] = ids
            else:
                answer["id"] = ids[0]
        return answer
