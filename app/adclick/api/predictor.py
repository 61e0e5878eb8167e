"""The steps behind every prediction, in any protocol: score, choose, count and record."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from adclick.api import ranking
from adclick.api.live import FolderState, LiveVersion, LiveVersions
from adclick.api.telemetry import Counters, Telemetry
from adclick.loop.policy import choosing
from adclick.loop.policy.choosing import draw
from adclick.loop.policy.estimates import Request
from adclick.model.arrays import Column, Floats
from adclick.model.inputs import Feature
from adclick.model.names import Value
from adclick.settings import Settings

if TYPE_CHECKING:
    from adclick.api.recorder import Receipt, Recorder
    from adclick.loop.policy.learner import Learner

_START_SECONDS = 3

Answer = dict[str, Any]
# A checked request: a visitor's values by feature, and its options.
Body = Mapping[str, Any]


class Predictor:
    """The object behind every route that predicts. Each worker has one.

    A prediction is scored at the call, and only its commit is awaited. So a request that waits
    for the database does not hold its input, which can be many times larger than its bytes.
    """

    def __init__(
        self, settings: Settings, states: Iterator[FolderState], counters: Counters
    ) -> None:
        self.versions = LiveVersions(settings, states)
        self.telemetry = Telemetry(counters)
        self._explore = settings.explore if settings.record else 0
        self._has_started = False
        self.recorder: Recorder | None = None
        self.learner: Learner | None = None
        if settings.record:
            # SQLAlchemy loads only where it is used.
            from adclick.api import recorder
            from adclick.loop.policy import learner

            self.recorder = recorder.Recorder(settings)
            if settings.learn:
                self.learner = learner.Learner(self.recorder.database, settings.click_window)

    def predict(self, current: LiveVersion, visitor: Body) -> Awaitable[Answer]:
        """Scores and records one visitor."""
        version = current
        if current.trial:
            version = current.arm(current.trial_key(visitor))
        answer = self._score(version, visitor)
        commit = None
        if self.recorder:
            request_id = current.request_id(visitor)
            answer["show"] = self._show(answer["prediction"], request_id)
            scored = [(visitor, answer["probability"], request_id)]
            visitor_id = current.visitor_id(visitor)
            commit = self.recorder.record(version.card, scored, answer["threshold"], visitor_id)
        return self._with_ids(answer, commit)

    def predict_columns(
        self,
        version: LiveVersion,
        columns: Mapping[str, Column],
        threshold: float | None,
        request_ids: Sequence[str] = (),
    ) -> Awaitable[Answer]:
        """Scores and records a batch. `version` is the arm that answers all of it."""
        card = version.card
        if len(columns) < len(card.features):
            columns = _with_optional_features(columns, card.features)
        if threshold is None:
            threshold = version.threshold
        probabilities, out_of_range = version.scorer.score_columns(columns)
        self.telemetry.count_rows(probabilities, out_of_range)
        answer = batch_answer(card.version, probabilities, threshold, out_of_range)
        commit = None
        if self.recorder:
            ids: Sequence[str | None] = request_ids or [None] * len(probabilities)
            predictions = answer["predictions"].tolist()
            answer["shows"] = list(map(self._show, predictions, ids))
            scored = zip(_rows_of(columns), probabilities.tolist(), ids, strict=True)
            commit = self.recorder.record(card, scored, threshold)
        return self._with_ids(answer, commit)

    def rank(
        self, current: LiveVersion, body: Body, columns: dict[str, list[Value]]
    ) -> Awaitable[Answer]:
        """Ranks the candidates and chooses which to show. `columns` holds them by feature."""
        visitor = body["visitor"]
        count = len(body["candidates"])
        version = current.arm(body.get("visitor_id") or body.get("request_id"))
        model = version.model
        ranking.empty_unknowns(version.unknown_codes, visitor, columns)
        offer = version.offers.of(columns, count)
        scored = version.scorer.score_candidates(visitor, offer.candidates)
        request = Request(visitor, offer, scored.log_odds)
        wishes = ranking.wishes_of(body)
        learned = self.learner.learned(model, body.get("placement")) if self.learner else None
        ranked = choosing.rank(request, wishes, learned, self._explore)

        choices = ranking.choices_of(body, columns, ranked, among=count if self._explore else 1)
        for slot, choice in zip(ranked.row, choices.slots, strict=True):
            out_of_range = ranking.out_of_range(scored, offer.candidates, slot.chosen)
            self.telemetry.count_row(choice.probability, out_of_range)
        answer = {
            "order": ranked.order,
            "probabilities": ranked.probabilities,
            "model_version": model.version,
            "out_of_range": scored.out_of_range,
        }
        slots = [slot._asdict() for slot in ranked.row]
        commit = None
        if self.recorder:
            commit = self.recorder.record_choices(model, choices, version.threshold)
        # Only a request with its own id can be a retry, so no other keeps its candidates in memory.
        find_places: Callable[[], ranking.Places] = dict
        if choices.request_id:
            find_places = partial(_places_by_features, version, visitor, columns)
        return self._with_slots(answer, slots, commit, find_places, lists_slots="slots" in body)

    def explain(self, current: LiveVersion, visitor: Body) -> Answer:
        """Scores one visitor, and says what each feature added. Nothing is recorded."""
        key = current.trial_key(visitor)
        version = current if key is None else current.arm(key)
        return self._score(version, visitor) | version.explained(visitor)

    def problems(self) -> Iterator[str]:
        """Yields each problem in words that anyone may read. The log has paths and addresses."""
        if not self._has_started:
            yield "The app's lifespan has not run, so it follows no new model, and records nothing."
        if self.versions.problem:
            yield (
                "The current version, or the one on trial, is damaged, missing, out of reach or "
                "of a newer format, so the last good model goes on serving. The log has the cause."
            )
        if self.recorder and not self.recorder.healthy:
            yield "The feedback database is down, full or slow, so predictions get no id."
        if self.learner and self.learner.is_stalled:
            yield (
                "Learning has stalled or is far behind, so /rank chooses without the latest "
                "feedback. The log has the cause, unless this worker is only catching up."
            )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Follows the model folder, records and learns in the background, for the app's life."""
        self._has_started = True
        stopped = threading.Event()
        threading.Thread(target=self.versions.follow, args=[stopped], daemon=True).start()
        recording = asyncio.create_task(self.recorder.run()) if self.recorder else None
        learner = self.learner
        if learner:
            arguments = [self.versions.serving, stopped]
            threading.Thread(target=learner.follow, args=arguments, daemon=True).start()
            # The first choices should have what was learned, but a database may be down or hung.
            await asyncio.to_thread(learner.has_started.wait, _START_SECONDS)
        try:
            yield
        finally:
            stopped.set()
            if recording:
                recording.cancel()
                await asyncio.wait([recording])

    def _score(self, version: LiveVersion, visitor: Body) -> Answer:
        card = version.card
        probability, out_of_range = version.scorer.score_row(visitor)
        self.telemetry.count_row(probability, out_of_range)
        threshold = visitor.get("threshold", version.threshold)
        return row_answer(card.version, probability, threshold, out_of_range)

    def _show(self, prediction: int, request_id: str | None) -> int:
        """Returns 1 for a predicted click, and for the share of other visitors that explores."""
        if prediction:
            return 1
        return int(draw(request_id, b"show") < self._explore)

    async def _with_slots(
        self,
        answer: Answer,
        slots: list[Answer],
        commit: Awaitable[list["Receipt"]] | None,
        find_places: Callable[[], ranking.Places],
        lists_slots: bool,
    ) -> Answer:
        """Adds the slots and their ids. A retry gets the stored row, even if the weights moved."""
        if commit:
            slots = ranking.as_recorded(slots, await commit, find_places)
            unrecorded = sum(slot["id"] is None for slot in slots)
            if unrecorded:
                self.telemetry.count_unrecorded(unrecorded)
        answer = slots[0] | answer
        if lists_slots:
            answer["slots"] = slots
        return answer

    async def _with_ids(self, answer: Answer, commit: Awaitable[list[str | None]] | None) -> Answer:
        """Waits for any commit, and adds its ids to the answer."""
        if commit:
            ids = await commit
            if None in ids:
                self.telemetry.count_unrecorded(ids.count(None))
            if "predictions" in answer:
                answer["ids"] = ids
            else:
                answer["id"] = ids[0]
        return answer


def row_answer(
    version: str, probability: float, threshold: float, out_of_range: list[str]
) -> Answer:
    """Returns /predict's answer, without what recording adds."""
    return {
        "probability": probability,
        "prediction": int(probability >= threshold),
        "threshold": threshold,
        "model_version": version,
        "out_of_range": out_of_range,
    }


def batch_answer(
    version: str, probabilities: Floats, threshold: float, out_of_range: Mapping[str, int]
) -> Answer:
    """Returns /predict/batch's answer, without what recording adds."""
    return {
        "probabilities": probabilities,
        "predictions": (probabilities >= threshold).view(np.int8),
        "threshold": threshold,
        "model_version": version,
        "out_of_range": out_of_range,
    }


def _with_optional_features(
    columns: Mapping[str, Column], features: Sequence[Feature]
) -> dict[str, Column]:
    """Returns the columns, with an empty one for each feature that the caller left out."""
    any_column = next(iter(columns.values()))
    empty = [None] * len(any_column)
    return {feature.name: columns.get(feature.name, empty) for feature in features}


def _rows_of(columns: Mapping[str, Column]) -> Iterator[dict[str, Any]]:
    """Yields each row's values by feature, as Python's own numbers and text."""
    lists = [
        cells.tolist() if isinstance(cells, np.ndarray) else cells for cells in columns.values()
    ]
    for row in zip(*lists, strict=True):
        yield dict(zip(columns, row, strict=True))


def _places_by_features(
    version: LiveVersion, visitor: Body, columns: Mapping[str, Sequence[Value]]
) -> ranking.Places:
    """Returns the indexes of the candidates, by the features that a row of each would hold."""
    from adclick.loop.store.writes import as_json, filled

    places = defaultdict(list)
    for place, candidate in enumerate(_rows_of(columns)):
        features = as_json(version.model.features, {**visitor, **candidate})
        places[filled(features)].append(place)
    return places
