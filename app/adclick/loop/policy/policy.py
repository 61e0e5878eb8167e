"""The policy: all that `/rank` has learned. One thread updates it, while others read snapshots.

feedback -> encoder -> suspects -> open rows -> settled banks
                                       \\            | copy
                                        `------> live banks -> snapshot -> requests
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from adclick.loop.policy.banks import BLANK, Banks, fingerprint, head_start
from adclick.loop.policy.delays import Delays
from adclick.loop.policy.estimates import Estimator, Snapshot
from adclick.loop.policy.filters import Filters
from adclick.loop.policy.hashing import features_of
from adclick.loop.policy.rows import Base, Encoder, Feedback, Rows
from adclick.loop.policy.waiting import Moment, OpenRows, Suspects
from adclick.model.arrays import Floats
from adclick.registry.card import Definition

_STEP_ROWS = 250
# The open rows are learned again and again, so they take fewer and larger steps.
_MOST_LIVE_STEPS = 4

# A folder that was replaced may hold another model under the same name.
_ModelName = tuple[str, datetime]


@dataclass
class Knowledge:
    """What a policy stores."""

    encoder: Encoder
    suspects: Suspects
    open_rows: OpenRows
    banks: Banks
    # How much it has taken in, and up to when.
    impressions: int = 0
    clicks: int = 0
    until: float = -math.inf

    @classmethod
    def none(cls, model: Definition) -> Self:
        banks = Banks(BLANK, free={features_of(model): Filters()})
        return cls(Encoder(), Suspects(), OpenRows(Delays(), Rows.none()), banks)


class Policy:
    def __init__(self, knowledge: Knowledge, click_window: float) -> None:
        self.knowledge = knowledge
        self._click_window = click_window
        self._published_at = knowledge.until
        self._served: dict[_ModelName, Definition] = {}
        self._fingerprints: dict[_ModelName, str] = {}
        self._snapshot: Snapshot | None = None
        self._estimators: dict[_ModelName, Estimator] = {}

    @property
    def impressions(self) -> int:
        return self.knowledge.impressions

    def estimator(self, model: Definition) -> Estimator | None:
        """Returns the weights for a model, or None where it alone is the best guess."""
        estimator = self._estimators.get(_name(model))
        if estimator is None and self._snapshot and head_start(self.knowledge.clicks) < 0:
            # The version is only a moment old, and its own bank would have little say yet.
            return self._snapshot.estimator(features_of(model), fingerprint=None)
        return estimator

    def serve(self, models: Sequence[Definition]) -> None:
        """Keeps weights for these models: the current one, and then any on trial."""
        served = {_name(model): model for model in models}
        if served.keys() == self._served.keys():
            return
        known = self.knowledge
        self._served = served
        self._fingerprints = {name: fingerprint(one.parameters) for name, one in served.items()}

        features_before = known.banks.features
        known.banks.serve(models, known.clicks)
        for feature in known.banks.features - features_before:
            known.encoder.declared_at[feature] = known.until
        self._keep_bases()
        self.publish(self._published_at)

    def learn(self, feedback: Feedback) -> None:
        """Takes in feedback. Requests see the effect after the next `publish`."""
        known = self.knowledge
        now = float(feedback.times.max())
        rows = known.encoder.rows(feedback, known.banks.free)

        # A click that comes with no earlier report of its impression must be cleared first.
        is_late = feedback.times > feedback.shown_at
        is_bare = feedback.clicked & ~is_late
        bare_clicks = rows[is_bare]
        non_clicks = rows[~feedback.clicked]
        expected = known.banks.free_log_odds(bare_clicks)
        known.suspects.note(bare_clicks, expected, non_clicks, now)

        self._open(rows[~is_bare], feedback.times[~is_bare])
        cleared = known.suspects.take_cleared(now)
        self._open(cleared, cleared.reports["shown_at"])
        known.until = max(known.until, now)

    def settle(self, now: float) -> None:
        """Learns for good from the rows that need wait no longer, or for which there is no room."""
        open_rows = self.knowledge.open_rows
        moment = self._moment(now)
        mature = open_rows.take_mature(moment)
        surplus = open_rows.take_surplus(moment)
        _teach(self.knowledge.banks, Rows.joined(mature, surplus))

    def publish(self, now: float) -> None:
        """Gives requests the settled weights, with what the open rows have to teach by now."""
        known = self.knowledge
        live = known.banks.copy()
        exposed = known.open_rows.exposed(self._moment(now))
        _teach(live, exposed, _MOST_LIVE_STEPS)
        scorers = {name: base.scorer for name, base in known.encoder.bases.items()}
        snapshot = Snapshot(live, known.encoder.ranges, scorers)
        self._estimators = {
            name: snapshot.estimator(features_of(model), self._fingerprints[name])
            for name, model in self._served.items()
        }
        self._snapshot = snapshot
        self._published_at = now

    def _moment(self, now: float) -> Moment:
        patience = self.knowledge.open_rows.delays.patience(self._click_window)
        return Moment(now, overdue_before=now - patience)

    def _open(self, rows: Rows, times: Floats) -> None:
        """Opens rows whose reports came at these times."""
        known = self.knowledge
        is_click = rows.reports["clicks"] > 0
        clicks = rows.reports[is_click]
        if len(clicks):
            delays = known.open_rows.delays
            delays.note(clicks["shown_at"], times[is_click], clicks["ad"])
        known.open_rows.add(rows)
        known.impressions += int(rows.reports["impressions"].sum())
        known.clicks += len(clicks)

    def _keep_bases(self) -> None:
        """Has the encoder score rows with just the saved models to which some bank adds."""
        known = self.knowledge
        bases = known.encoder.bases
        for name, model in self._served.items():
            if self._fingerprints[name] not in bases:
                bases[self._fingerprints[name]] = Base(model, since=known.until)
        needed = known.banks.models - {BLANK}
        for unused in bases.keys() - needed:
            del bases[unused]
            known.open_rows.rows.offsets.pop(unused, None)
            known.suspects.held.offsets.pop(unused, None)


def _name(model: Definition) -> _ModelName:
    return model.version, model.created_at


def _teach(banks: Banks, rows: Rows, most_steps: float = math.inf) -> None:
    # A new version must be judged against a free bank that has learned all that came before it.
    for stretch in rows.split_at_new_models():
        steps = min(math.ceil(len(stretch) / _STEP_ROWS), most_steps)
        for part in stretch.shuffled(int(steps)):
            banks.learn(part)
