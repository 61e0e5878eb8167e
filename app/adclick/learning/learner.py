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

import numpy as np
import orjson

from adclick.errors import AdclickError
from adclick.feedback import events
from adclick.feedback.database import Database
from adclick.feedback.settled import feature_columns
from adclick.learning.policy import Feedback, Policy
from adclick.registry.card import Definition

log = logging.getLogger("adclick")

_POLL_SECONDS, _SAVE_SECONDS = 0.25, 60
_REBASED_ROWS = 20_000


class Learner:
    def __init__(self, database: Database) -> None:
        self._database = database
        # The policies by version: the current one's, and during a trial the other's too.
        self._policies: dict[str, Policy] = {}
        self._key, self._read_until = "", 0.0
        self._saved_until, self._saved_at = 0.0, time.monotonic()
        # When the learner last caught up with all feedback, or until then when it started.
        self.updated_at = datetime.now(UTC)
        self.has_started = threading.Event()

    @property
    def impressions(self) -> int:
        return next((policy.impressions for policy in self._policies.values()), 0)

    def policy(self, model: Definition) -> Policy | None:
        """Returns the model's policy once it is ready. Another's could count a taste twice."""
        policy = self._policies.get(model.version)
        return policy if policy and policy.model.created_at == model.created_at else None

    def follow(self, serving: Callable[[], list[Definition]], stopped: threading.Event) -> None:
        """Learns until it is stopped. While the database is down, the policies stay as they are."""
        complaint = None
        while True:
            try:
                if not self._key:  # A database that cannot be recorded to must not be migrated.
                    self._database.check()
                self.catch_up(serving(), stopped.is_set)
                if time.monotonic() > self._saved_at + _SAVE_SECONDS:
                    self.save(unless_within=_SAVE_SECONDS)
            except AdclickError:  # The recorder reports the database's trouble.
                pass
            except Exception as error:  # The choices must outlive any one fault.
                if complaint != (complaint := type(error).__name__):
                    log.error("Learning met an unexpected %s.", complaint)
            self.has_started.set()
            if stopped.wait(_POLL_SECONDS):
                return

    def catch_up(self, models: Sequence[Definition], stop: Callable[[], bool] = bool) -> None:
        """Learns from all new feedback, for the current model and then any on trial."""
        if models[0].feedback_key != self._key:
            self._start(models[0])
        self._serve(models)
        has_more = True
        while has_more and not stop():
            rows, until, has_more = events.since(self._database, self._key, self._read_until)
            self._read_until = until  # Rows that cannot be learned from must not come again.
            for policy in self._policies.values():
                for feedback in _as_feedback(rows, [policy.model]):
                    policy.learn(feedback)
        for policy in self._policies.values():
            policy.release(max(time.time(), self._read_until))
        self.updated_at = datetime.now(UTC)

    def save(self, unless_within: float = 0) -> None:
        """Stores the current policy, unless any worker has done so within that many seconds."""
        self._saved_at = time.monotonic()
        policy = next(iter(self._policies.values()))
        if self._read_until > self._saved_until and policy.impressions:
            until = self._read_until
            events.save_learned(self._database, self._key, until, policy.as_bytes, unless_within)
            self._saved_until = until

    def _start(self, model: Definition) -> None:
        if self._policies:
            with suppress(AdclickError):
                self.save()
        until, state = events.load_learned(self._database, model.feedback_key) or (0, None)
        policy = Policy.from_bytes(state) if state else Policy(model)
        self._key, self._policies = "", {policy.model.version: policy}
        self._key, self._read_until, self._saved_until = model.feedback_key, until, until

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
