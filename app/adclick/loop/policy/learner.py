"""Keeping a policy in step with the feedback database.

Every worker reads all feedback, in the order of its commits, and learns from it by itself. Now and
then one of them stores what it has learned, from where any worker goes on after a restart.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import numpy as np
import orjson

from adclick.errors import AdclickError, DatabaseError
from adclick.loop.policy import stored
from adclick.loop.policy.offers import Ad, ads_of
from adclick.loop.policy.placements import Learned, Name, News, Placement, Placements
from adclick.loop.policy.rows import Feedback
from adclick.loop.policy.worth import Amount, Order
from adclick.loop.store import events, policies
from adclick.loop.store.database import Database
from adclick.registry.card import Definition

log = logging.getLogger("adclick")

_POLL_SECONDS = 0.25
_SECONDS_AFTER_A_FAULT = 2
_SAVE_SECONDS = 60
_STALLED_SECONDS = 15
_QUIET_SECONDS = 2
# During a long catch-up, and while no feedback comes, requests get new weights this often.
_REFRESH_SECONDS = 10
# After it has made new weights, the learner rests this many times as long as that took.
_REST = 4


class _Checkpoint(NamedTuple):
    placements: dict[Name, Placement]
    until: float


class _Progress:
    """Tells the log how a long catch-up is going. A short one says nothing."""

    def __init__(self) -> None:
        self._next_line = time.monotonic() + _QUIET_SECONDS
        self._has_spoken = False

    def note(self, page: events.Page, impressions: int) -> None:
        if page.has_more and time.monotonic() >= self._next_line:
            reached = datetime.fromtimestamp(page.until, UTC).strftime("%Y-%m-%d %H:%M")
            log.info("/rank is catching up, and has learned the feedback up to %s UTC.", reached)
            self._next_line = time.monotonic() + _REFRESH_SECONDS
            self._has_spoken = True
        elif self._has_spoken and not page.has_more:
            log.info("/rank has caught up, with %s impressions learned.", f"{impressions:,}")


class Learner:
    def __init__(self, database: Database, click_window: float) -> None:
        self._database = database
        self._click_window = click_window
        self._policy: Placements | None = None
        self._key = ""
        # The policy has taken in all feedback up to this time of the feedback clock.
        self._read_until = 0.0
        self._has_unsaved_feedback = False
        self._next_save = time.monotonic() + _SAVE_SECONDS
        self._has_unpublished_feedback = False
        self._next_refresh = 0.0
        self._pause = _POLL_SECONDS
        # When the learner last caught up with all feedback, or until then when it started.
        self.updated_at = datetime.now(UTC)
        self._caught_up = time.monotonic()
        # What ended the last poll, unless that was the database's trouble.
        self._fault: str | None = None
        self.has_started = threading.Event()

    @property
    def seconds_behind(self) -> float:
        return time.monotonic() - self._caught_up

    @property
    def is_stalled(self) -> bool:
        return self._fault is not None or self.seconds_behind > _STALLED_SECONDS

    @property
    def impressions(self) -> int:
        return self._policy.impressions if self._policy else 0

    def learned(self, model: Definition, placement: Name = None) -> Learned | None:
        """Returns what was learned for a model, or None while it must choose alone."""
        if self._policy and model.feedback_key == self._key:
            return self._policy.learned(placement, model)
        return None

    def follow(self, serving: Callable[[], list[Definition]], stopped: threading.Event) -> None:
        """Learns until it is stopped. While the database is down, the policy stays as it is."""
        while True:
            fault = self._poll(serving(), stopped)
            if fault and fault != self._fault:
                log.error("%s", fault)
            self._fault = fault
            self.has_started.set()
            if stopped.wait(_SECONDS_AFTER_A_FAULT if fault else self._pause):
                return

    def catch_up(
        self, models: Sequence[Definition], stop: Callable[[], bool] = lambda: False
    ) -> None:
        """Learns from all new feedback, for the current model and then any on trial."""
        policy = self._policy
        if policy is None or models[0].feedback_key != self._key:
            with suppress(AdclickError):
                self.save()
            policy = self._load(models)
        policy.serve(models)
        progress = _Progress()
        while not stop():
            page = events.since(self._database, self._key, self._read_until)
            # Where `prune` has deleted rows that this worker lacks, the stored policy has them.
            if page.has_gaps and stored_until(self._database, self._key) > self._read_until:
                policy = self._load(models)
                continue
            self._learn(policy, page, models[0])
            progress.note(page, policy.impressions)
            if not page.has_more:
                self.updated_at = datetime.now(UTC)
                self._caught_up = time.monotonic()
            if time.monotonic() >= self._next_save:
                self.save(unless_within=_SAVE_SECONDS)
            if not page.has_more:
                return

    def save(self, unless_within: float = 0) -> None:
        """Stores the current policy, unless the stored one is as far along or is that recent."""
        self._next_save = time.monotonic() + _SAVE_SECONDS
        if not (self._policy and self._has_unsaved_feedback):
            return
        age = policies.seconds_since_save(self._database, self._key)
        # A save that lies in the future was timed by a clock that was wrong.
        if age is not None and 0 <= age < unless_within:
            return
        # Reading it shows whether it is damaged, or of a newer format that must stay.
        replaced = stored_until(self._database, self._key)
        if replaced >= self._read_until:
            return
        state = stored.as_bytes(self._policy.known)
        policy = policies.StoredPolicy(self._read_until, state)
        if policies.save(self._database, self._key, policy, replacing=replaced):
            self._has_unsaved_feedback = False

    def _poll(self, models: Sequence[Definition], stopped: threading.Event) -> str | None:
        """Catches up, and returns any fault."""
        try:
            if not self._key:  # A database that cannot be recorded to must not be migrated.
                self._database.check()
            self.catch_up(models, stopped.is_set)
        except DatabaseError:  # The recorder reports the database's trouble.
            pass
        except AdclickError as error:
            return str(error)
        except Exception as error:  # The choices must outlive any one fault.
            return f"Learning met an unexpected {type(error).__name__}."
        return None

    def _learn(self, policy: Placements, page: events.Page, model: Definition) -> None:
        self._read_until = page.until  # Rows that cannot be learned from must not come again.
        news = _news_in(page, model)
        self._has_unsaved_feedback |= bool(news)
        self._has_unpublished_feedback |= bool(news)
        for placement, its_news in news.items():
            policy.learn(placement, its_news)

        is_due = time.monotonic() >= self._next_refresh
        policy.settle(page.now, everywhere=is_due)
        self._pause = _POLL_SECONDS
        if is_due or (self._has_unpublished_feedback and not page.has_more):
            self._publish(policy, page.now)

    def _publish(self, policy: Placements, now: float) -> None:
        started = time.thread_time()
        policy.publish(now)
        self._pause = max(_POLL_SECONDS, _REST * (time.thread_time() - started))
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS
        self._has_unpublished_feedback = False

    def _load(self, models: Sequence[Definition]) -> Placements:
        """Goes on from the stored policy of the models' key, or else from the first feedback."""
        key = models[0].feedback_key
        start = _read_checkpoint(self._database, key)
        start = start or _Checkpoint(placements={}, until=0.0)
        policy = Placements(start.placements, models, self._click_window)
        # A request must not find the new policy under the old key.
        self._key = key if key == self._key else ""
        self._policy = policy
        self._key = key
        self._read_until = start.until
        self._has_unsaved_feedback = False
        return policy


def stored_until(database: Database, key: str) -> float:
    """Returns the time up to which a stored, readable policy has learned a key's feedback, or 0."""
    checkpoint = _read_checkpoint(database, key)
    return checkpoint.until if checkpoint else 0.0


def _read_checkpoint(database: Database, key: str) -> _Checkpoint | None:
    """Returns the stored policy, if any. A damaged one is deleted, and a newer format raises."""
    row = policies.load(database, key)
    if row is None:
        return None
    try:
        return _Checkpoint(stored.from_bytes(row.state, row.until), row.until)
    except (AdclickError, MemoryError):
        raise
    except Exception:
        policies.discard(database, key, row.until)
        log.warning(
            "The stored weights of /rank were damaged, so it learns again from the recorded rows. "
            "What only pruned rows taught is lost, unless a running worker still has it."
        )
        return None


def _news_in(page: events.Page, model: Definition) -> dict[Name, News]:
    news: dict[Name, News] = defaultdict(News)
    reports = defaultdict(list)
    for report in page.events:
        reports[report.placement].append(report)
    for placement, its_reports in reports.items():
        news[placement].feedback += _as_feedback(its_reports)

    def ad_of(sale: events.Sale) -> Ad:
        candidate = {name: [cell] for name, cell in orjson.loads(sale.candidate).items()}
        return ads_of(model.features, candidate, count=1)[0]

    for sale in page.orders:
        news[sale.placement].orders.append(Order(ad_of(sale), sale.clicked_at, sale.at))
    for sale in page.values:
        news[sale.placement].amounts.append(Amount(sale.id, ad_of(sale), sale.revenue))
    return news


def _as_feedback(reports: Sequence[events.Event]) -> Iterator[Feedback]:
    """Yields the reports in groups, whose candidates had the same features."""
    names_of = cache(_names_in)
    groups = defaultdict(list)
    for report in reports:
        groups[names_of(report.candidate)].append(report)
    for candidate_features, group in groups.items():
        # To read a field of each report by its name would take longer than to learn from it.
        features, _, _, slots, times, shown_at, clicked = zip(*group, strict=True)
        rows = list(map(orjson.loads, features))
        names = set().union(*rows)
        yield Feedback(
            columns={name: [row.get(name) for row in rows] for name in names},
            candidate_features=candidate_features,
            times=np.array(times),
            shown_at=np.array(shown_at),
            clicked=np.array(clicked, bool),
            positions=np.array([slot or 0 for slot in slots]),
        )


def _names_in(candidate: str) -> frozenset[str]:
    return frozenset(orjson.loads(candidate))
