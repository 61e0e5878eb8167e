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
from typing import NamedTuple

import numpy as np
import orjson

from adclick.errors import AdclickError, DatabaseError
from adclick.feedback import events, policies
from adclick.feedback.database import Database
from adclick.feedback.settled import feature_columns
from adclick.learning.policy import Feedback, Policy
from adclick.registry.card import Definition

log = logging.getLogger("adclick")

_POLL_SECONDS = 0.25
_SECONDS_AFTER_A_FAULT = 2
_SAVE_SECONDS = 60
_STALLED_SECONDS = 15
_REBASED_ROWS = 20_000


class _Checkpoint(NamedTuple):
    policy: Policy
    until: float


class Learner:
    def __init__(self, database: Database, click_window: float) -> None:
        self._database = database
        self._click_window = click_window
        # The policies by version: the current one's, and during a trial the other's too.
        self._policies: dict[str, Policy] = {}
        self._key = ""
        # The policies have taken in all feedback up to this time of the feedback clock.
        self._read_until = 0.0
        self._has_unsaved_feedback = False
        self._next_save = time.monotonic() + _SAVE_SECONDS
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
        return next((policy.impressions for policy in self._policies.values()), 0)

    def policy(self, model: Definition) -> Policy | None:
        """Returns the model's policy once it is ready. Another's could count a taste twice."""
        policy = self._policies.get(model.version)
        return policy if policy and policy.model.created_at == model.created_at else None

    def follow(self, serving: Callable[[], list[Definition]], stopped: threading.Event) -> None:
        """Learns until it is stopped. While the database is down, the policies stay as they are."""
        while True:
            fault = self._poll(serving(), stopped)
            if fault and fault != self._fault:
                log.error("%s", fault)
            self._fault = fault
            self.has_started.set()
            if stopped.wait(_SECONDS_AFTER_A_FAULT if fault else _POLL_SECONDS):
                return

    def catch_up(self, models: Sequence[Definition], stop: Callable[[], bool] = bool) -> None:
        """Learns from all new feedback, for the current model and then any on trial."""
        if models[0].feedback_key != self._key:
            with suppress(AdclickError):
                self.save()
            self._load(models[0])
        self._serve(models)
        while not stop():
            page = events.since(self._database, self._key, self._read_until)
            if page.has_gaps and stored_until(self._database, self._key) > self._read_until:
                self._load(models[0])
                self._serve(models)
                continue
            self._learn(page)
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
        if not self._has_unsaved_feedback:
            return
        age = policies.seconds_since_save(self._database, self._key)
        # A save that lies in the future was timed by a clock that was wrong.
        if age is not None and 0 <= age < unless_within:
            return
        # Reading it shows whether it is damaged, or of a newer format that must stay.
        replaced = stored_until(self._database, self._key)
        if replaced >= self._read_until:
            return
        state = next(iter(self._policies.values())).as_bytes()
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

    def _learn(self, page: events.Page) -> None:
        self._read_until = page.until  # Rows that cannot be learned from must not come again.
        self._has_unsaved_feedback |= bool(page.events)
        for policy in self._policies.values():
            for feedback in _as_feedback(page.events, [policy.model]):
                policy.learn(feedback)
            policy.release(page.now)

    def _load(self, model: Definition) -> None:
        """Goes on from the stored policy of this model's key, or else from the first feedback."""
        start = _read_checkpoint(self._database, model.feedback_key)
        start = start or _Checkpoint(Policy(model), until=0.0)
        self._policies = {start.policy.model.version: start.policy}
        self._key = model.feedback_key
        self._read_until = start.until
        self._has_unsaved_feedback = False

    def _serve(self, models: Sequence[Definition]) -> None:
        """Gives each model a policy that has learned all that the current one has."""
        policies, current = {}, next(iter(self._policies.values()))
        for model in models:
            policy = self._policies.get(model.version)
            # A folder that was replaced may hold another model under the same name.
            if policy is None or policy.model.created_at != model.created_at:
                rows = events.latest(self._database, self._key, self._read_until, _REBASED_ROWS)
                policy = current.on(model, list(_as_feedback(rows, [current.model, model])))
            policies[model.version] = policy
        self._policies = policies


def stored_until(database: Database, key: str) -> float:
    """Returns the time up to which a stored, readable policy has learned a key's feedback, or 0."""
    checkpoint = _read_checkpoint(database, key)
    return checkpoint.until if checkpoint else 0.0


def _read_checkpoint(database: Database, key: str) -> _Checkpoint | None:
    """Returns the stored policy, if any. A damaged one is deleted, and a newer format raises."""
    stored = policies.load(database, key)
    if stored is None:
        return None
    try:
        return _Checkpoint(Policy.from_bytes(stored.state), stored.until)
    except (AdclickError, MemoryError):
        raise
    except Exception:
        policies.discard(database, key, stored.until)
        log.warning(
            "The stored weights of /rank were damaged, so it learns again from the recorded rows. "
            "What only pruned rows taught is lost, unless a running worker still has it."
        )
        return None


def _as_feedback(rows: Sequence[events.Event], models: list[Definition]) -> Iterator[Feedback]:
    """Yields the rows with these models' features, grouped by which they had, and on what side."""
    features = [feature for model in models for feature in model.features]
    names = {feature.name for feature in features}
    own = {text: tuple(orjson.loads(text)) for text in {row.candidate for row in rows}}
    samples = {row.version: row.features for row in rows}
    stored = {version: tuple(orjson.loads(text)) for version, text in samples.items()}
    alike = defaultdict(list)
    for row in rows:
        alike[own[row.candidate], stored[row.version]].append(row)
    for (candidate_features, stored_features), group in alike.items():
        visitors, _, _, times, shown_at, clicked = zip(*group, strict=True)
        delays = np.subtract(times, shown_at)
        yield Feedback(
            columns=feature_columns(features, visitors),
            candidate_features=[name for name in candidate_features if name in names],
            times=np.array(times),
            shown=delays == 0,
            clicked=np.array(clicked, bool),
            delays=delays,
            undeclared=names.difference(stored_features),
        )
