"""The service's side of the database: grouped commits, and no long wait for any of them."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from adclick.api.errors import refusal
from adclick.errors import AdclickError, DatabaseError
from adclick.loop.results.figures import Results
from adclick.loop.results.period import read_results
from adclick.loop.results.recent import Recent, read_recent
from adclick.loop.store import writes
from adclick.loop.store.choice import MOST_PLACEMENTS, Choices
from adclick.loop.store.database import Database
from adclick.loop.store.schema import stored_id
from adclick.registry.card import Definition
from adclick.registry.folder import Trial
from adclick.settings import Settings

T = TypeVar("T")
log = logging.getLogger("adclick")

# How many seconds each kind of call waits for the database.
PREDICTION_WAIT = 0.4
FEEDBACK_WAIT = 5.0
FIGURES_WAIT = 0.9
_WAIT_FOR_EACH_ROW = 0.0002
# The seconds between two checks of an idle database, and of the deadlines of waiting requests.
_IDLE_CHECK = 2.0
_DEADLINE_CHECK = 0.02
# So many passes of the event loop go by before a commit, for more requests to join it.
_GATHERING_PASSES = 4
_MOST_WAITING_ROWS = 100_000
_MOST_ROWS_IN_DOUBT = 10_000


class EarlierChoice(NamedTuple):
    # As `writes.filled` gives them.
    features: bytes
    propensity: float | None


class Receipt(NamedTuple):
    """What became of one slot's row."""

    # None where the row was not recorded.
    id: str | None
    # What an earlier request stored under that id, if that differs.
    earlier: EarlierChoice | None = None


@dataclass(eq=False, slots=True)
class _Request:
    """What one caller wants committed."""

    rows: Sequence[writes.Row]
    outcomes: Sequence[writes.Outcome]
    values: Mapping[str, float]
    deadline: float
    # The result is None where the commit failed or came too late.
    answer: asyncio.Future[writes.Committed | None]

    def settle(self, committed: writes.Committed | None) -> None:
        if not self.answer.done():
            self.answer.set_result(committed)


def _size_of(requests: list[_Request]) -> int:
    """Counts the rows and outcomes of the requests whose callers still wait."""
    size = 0
    for request in requests:
        if not request.answer.done():
            size += len(request.rows) + len(request.outcomes)
    return size


def _receipt(row: writes.Row, committed: writes.Committed) -> Receipt:
    """Tells what became of a slot's row. With the caller's own id, it may have met an older one."""
    if not row["request_id"]:
        return Receipt(row["id"])
    stored = committed.stored.get(row["id"])
    # An id that stands for a /predict, or for another placement, must not get this one's feedback.
    if stored is None or stored.candidate is None or stored.placement != row["placement"]:
        return Receipt(None)
    own = writes.Stored(row["features"], row["candidate"], row["propensity"], row["placement"])
    if stored == own:
        return Receipt(_answered_id(row))
    earlier = EarlierChoice(writes.filled(stored.features), stored.propensity)
    return Receipt(_answered_id(row), earlier)


def _answered_id(row: writes.Row) -> str:
    return str(row["request_id"] or row["id"])


class Recorder:
    """Stores predictions and feedback by group commit: those that wait share one transaction.

    Its methods run on the event loop. One thread writes to the database, and two read it.
    """

    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings)
        self._writer = _Thread()
        self._reader = _Thread()
        # A long period must not hold up the figures of a scrape.
        self._results_reader = _Thread()
        self._click_window = settings.click_window
        # The requests for the next commit, and those in the commit that is under way.
        self._waiting: list[_Request] = []
        self._writing: list[_Request] = []
        self._waiting_rows = 0
        self._watching_deadlines = False
        # Rows that may be stored although no caller got their ids. The next commit deletes them.
        self._unclaimed: list[str] = []
        self._arrived = asyncio.Event()
        # When the commit that is under way counts as hung. It is None between commits.
        self._overdue_at: float | None = None
        self._problem: str | None = None
        self._reading: asyncio.Future[None] | None = None
        self._recent: Recent | None = None

    @property
    def healthy(self) -> bool:
        return self._problem is None and not self._overdue()

    def record(
        self,
        card: Definition,
        scored: Iterable[writes.Scored],
        threshold: float,
        visitor_id: str | None = None,
    ) -> Awaitable[list[str | None]]:
        """Returns an awaitable of each id once it is committed, or None. It holds only the rows."""
        return self._ids_of(writes.new_rows(card, scored, threshold, visitor_id))

    def record_choices(
        self, card: Definition, choices: Choices, threshold: float
    ) -> Awaitable[list[Receipt]]:
        """Returns an awaitable of each slot's receipt. It holds only the rows."""
        return self._receipts_of(writes.chosen_rows(card, choices, threshold))

    async def label(
        self, namespace: str, outcomes: Sequence[writes.Outcome], values: Mapping[str, float]
    ) -> set[str]:
        """Commits the outcomes, and returns those of their ids that a prediction has."""
        stored = [(stored_id(namespace, id_), clicked) for id_, clicked in outcomes]
        revenues = {stored_id(namespace, id_): value for id_, value in values.items()}
        committed = await self._commit(FEEDBACK_WAIT, rows=(), outcomes=stored, values=revenues)
        if committed is None:
            raise DatabaseError("The feedback database is down, full or slow. Send this again.")
        return {id_ for id_, _ in outcomes if stored_id(namespace, id_) in committed.known}

    async def recent(
        self, card: Definition, trial: Trial | None, tried: Definition | None
    ) -> Recent | None:
        """Returns fresh figures or, where the database takes long, the last that it finished."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.ensure_future(self._read(card, trial, tried))
        await asyncio.wait([self._reading], timeout=FIGURES_WAIT)
        recent = self._recent
        is_of_these_versions = recent and recent.card is card and recent.trial is trial
        return recent if is_of_these_versions else None

    async def results(self, card: Definition, days: float, placement: str | None) -> Results:
        read = partial(read_results, self.database, card, self._click_window, days, placement)
        try:
            return await self._results_reader.run(read)
        except DatabaseError:
            # The driver's own words may name the database's host or user.
            raise DatabaseError("The feedback database is down or slow. Ask again.") from None

    async def run(self) -> None:
        """Commits all that gathered during the last commit (group commit), until cancelled."""
        unreachable = False
        try:
            while True:
                group = self._waiting
                self._writing = group
                self._waiting = []
                self._arrived.clear()
                problem = await self._write(group)
                self._writing = []
                self._waiting_rows = _size_of(self._waiting)
                # A full database passes the idle check, so that clears only its own finding.
                if problem or group or unreachable:
                    self._report(problem)
                    unreachable = bool(problem) and not group
                await self._wait_for_requests()
        finally:
            self.database.close()

    async def _wait_for_requests(self) -> None:
        """Returns when there is something to commit, or it is time to check an idle database."""
        idle_timer = asyncio.get_running_loop().call_later(_IDLE_CHECK, self._arrived.set)
        await self._arrived.wait()
        idle_timer.cancel()
        # Requests on their way may still join the commit, which costs as much as ten of them.
        for _ in range(_GATHERING_PASSES):
            await asyncio.sleep(0)

    async def _ids_of(self, rows: Sequence[writes.Row]) -> list[str | None]:
        committed = await self._recorded(rows)
        if not committed:
            return [None] * len(rows)
        ids: list[str | None] = []
        for row in rows:
            # An id that stands for another visitor already must not get this one's feedback.
            stored = committed.stored.get(row["id"])
            is_taken = stored and not stored.has(row["features"])
            ids.append(None if is_taken else _answered_id(row))
        return ids

    async def _receipts_of(self, rows: Sequence[writes.Row]) -> list[Receipt]:
        committed = await self._recorded(rows)
        if not committed:
            return [Receipt(None)] * len(rows)
        if rows[0]["id"] in committed.refused:
            raise refusal(
                ["body", "placement"],
                f"is new, and {MOST_PLACEMENTS} are in use already, which is the limit",
            )
        return [_receipt(row, committed) for row in rows]

    async def _recorded(self, rows: Sequence[writes.Row]) -> writes.Committed | None:
        # While a commit hangs, a wait for the next would only slow every caller down.
        if self._overdue():
            return None
        return await self._commit(PREDICTION_WAIT, rows, outcomes=(), values={})

    def _commit(
        self,
        wait: float,
        rows: Sequence[writes.Row],
        outcomes: Sequence[writes.Outcome],
        values: Mapping[str, float],
    ) -> Awaitable[writes.Committed | None]:
        """Queues a request for the next commit, and returns its result to come."""
        loop = asyncio.get_running_loop()
        size = len(rows) + len(outcomes)
        deadline = time.monotonic() + wait + size * _WAIT_FOR_EACH_ROW
        request = _Request(rows, outcomes, values, deadline, loop.create_future())
        if self._waiting_rows > _MOST_WAITING_ROWS:
            request.settle(None)
            return request.answer
        self._waiting.append(request)
        self._waiting_rows += size
        self._arrived.set()
        if not self._watching_deadlines:
            self._watch_deadlines()
        return request.answer

    def _watch_deadlines(self) -> None:
        """Gives up on late requests. A timer for each would take a twentieth of its time."""
        next_check = time.monotonic() + _DEADLINE_CHECK
        requests = self._writing + self._waiting
        for request in requests:
            if request.deadline < next_check:
                request.settle(None)
        self._waiting = [request for request in self._waiting if not request.answer.done()]
        self._waiting_rows = _size_of(requests)
        self._watching_deadlines = not all(request.answer.done() for request in requests)
        if self._watching_deadlines:
            asyncio.get_running_loop().call_later(_DEADLINE_CHECK, self._watch_deadlines)

    async def _write(self, group: list[_Request]) -> str | None:
        """Commits a group, settles each of its requests, and returns any problem."""
        rows: list[writes.Row] = []
        outcomes: list[writes.Outcome] = []
        values: dict[str, float] = {}
        for request in group:
            rows += request.rows
            outcomes += request.outcomes
            values |= request.values
        size = len(rows) + len(outcomes) + len(self._unclaimed)
        allowed = PREDICTION_WAIT + size * _WAIT_FOR_EACH_ROW
        self._overdue_at = time.monotonic() + allowed
        work = partial(writes.commit, self.database, rows, outcomes, self._unclaimed, values)
        has_work = group or size

        committed = None
        problem = None
        try:
            committed = await self._writer.run(work if has_work else self.database.check)
            self._unclaimed = []
            if group and self._overdue():
                problem = "The feedback database is too slow."
        except AdclickError as error:
            problem = str(error)
        except Exception as error:  # Recording must outlive any one fault.
            problem = f"Recording met an unexpected {type(error).__name__}."
        self._overdue_at = None

        self._note_unclaimed(group, has_failed=committed is None)
        if self._unclaimed and committed is not None:
            self._arrived.set()
        for request in group:
            request.settle(committed)
        return problem

    def _note_unclaimed(self, group: list[_Request], has_failed: bool) -> None:
        """Notes the rows of a commit that failed, and those whose callers no longer wait."""
        # A commit that failed as the connection broke may have gone through. Those in the rest of
        # an outage have not, so the list need not grow with it.
        if len(self._unclaimed) >= _MOST_ROWS_IN_DOUBT:
            return
        for request in group:
            if has_failed or request.answer.done():
                # A caller's own id stays: it may have been acknowledged in a retry.
                self._unclaimed += [row["id"] for row in request.rows if not row["request_id"]]

    async def _read(self, card: Definition, trial: Trial | None, tried: Definition | None) -> None:
        read = partial(
            read_recent, self.database, card, trial, tried, self._click_window, earlier=self._recent
        )
        try:
            self._recent = await self._reader.run(read)
        except AdclickError:
            self._recent = None

    def _overdue(self) -> bool:
        return self._overdue_at is not None and time.monotonic() > self._overdue_at

    def _report(self, problem: str | None) -> None:
        if problem and not self._problem:
            log.error("%s Predictions go on, without ids.", problem.rstrip(".") + ".")
        elif self._problem and not problem:
            log.info("Recording has resumed.")
        self._problem = problem


class _Thread:
    """A daemon thread for jobs. A pool's would keep the process alive while the database hangs."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def run(self, job: Callable[[], T]) -> asyncio.Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.put((job, future))
        return asyncio.wrap_future(future)

    def _work(self) -> None:
        while True:
            job, future = self._jobs.get()
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
