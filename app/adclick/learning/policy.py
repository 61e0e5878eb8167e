"""A saved model with what has been learned on top of it."""

import io
import json
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from adclick.learning.filters import CERTAIN, Examples, Filters
from adclick.learning.slots import SLOTS, VISITOR, Encoder, kinds_of
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.names import Value
from adclick.model.scorer import Scorer
from adclick.registry.card import Definition

_STEP_ROWS = 250
# Impressions' waits are drawn from the delays of this many of the latest clicks.
_DELAYS = 200
# The most seconds that an impression waits for its click, and the most slots that wait in all.
_LONGEST_WAIT, _MOST_WAITING = 600, 2_000_000
# Past this many slots since the last click, the impressions are final, and not learned again.
_MOST_PROVISIONAL = 200_000
# A run of clicks with no non-click marks a broken caller once its negative log-likelihood passes
# this, even at four times the expected odds.
_UNLIKELY_RUN, _MISJUDGED = 10, np.log(4)
# Such clicks wait this many seconds for a non-click to clear them, and are then dropped.
_SUSPECT_WAIT = 60
# A sound caller may send its non-clicks in one list, and its clicks this many seconds later.
_SAME_REPORT = 5
# This many late clicks after a silence are a batch, from a caller that saves its clicks up.
_FEWEST_IN_A_BATCH = 10


@dataclass(frozen=True)
class Feedback:
    """Reports on choices, in order of time. All had the same features in their candidates."""

    columns: Mapping[str, Sequence[Value]]
    candidate_features: Sequence[str]
    # When each report came. It may be an impression, a click, or both at once.
    times: Floats
    shown: Bools
    clicked: Bools
    # For a click: the seconds since its impression was reported.
    delays: Floats
    # The features that were declared only after these ads were shown. A late click must add to the
    # same weights as its impression did.
    undeclared: Collection[str] = ()


class Policy:
    """A saved model with weights learned online. One thread updates it, while others read it."""

    def __init__(self, model: Definition) -> None:
        self.model, self.impressions = model, 0
        self._scorer = Scorer(model.features, model.parameters)
        self._encoder, self._filters = Encoder({}, {}), Filters()
        self._delays: deque[float] = deque([0], maxlen=_DELAYS)
        # The times of the last click, and of the last batch, which is 0 while clicks are steady.
        self._last_click = self._last_batch = 0.0
        self._generator = np.random.default_rng(0)
        # The rows that wait, and until when, keyed by their width in slots.
        self._waiting: dict[int, tuple[Examples, Floats]] = {}
        # The impressions that were learned since the last click.
        self._provisional: list[Examples] = []
        # By kind of visitor: the surprise of its clicks since its last non-click, and that time.
        self._runs, self._last_non_click = np.zeros(SLOTS, np.float32), np.zeros(SLOTS)

    def estimate(
        self, visitor: Mapping[str, Value], candidates: Mapping[str, Sequence[Value]], is_new: Bools
    ) -> tuple[Floats, Floats]:
        """Returns what the weights add to each candidate's log-odds, and its deviation."""
        features = self.model.features
        theirs = {f.name: [visitor.get(f.name)] for f in features if f.name not in candidates}
        slots = self._encoder.slots(features, theirs, candidates)
        # Candidates with no feature of their own share one row of slots.
        return self._filters.estimate(slots if candidates else slots.repeat(len(is_new), 0), is_new)

    def learn(self, feedback: Feedback) -> None:
        self._encoder.watch(self.model.features, feedback.columns, feedback.times.min())
        examples = self._examples(feedback)
        for rows in _steps(len(examples.slots)):
            self._note_runs(examples.take(rows), feedback.times[rows].max())
        self.impressions += int((examples.shown & ~examples.clicked).sum())
        self._hold(examples, feedback)
        self.release(feedback.times.max())

    def release(self, now: float) -> None:
        """Learns from the trusted clicks, and from the impressions that have waited long enough.

        Clicks may come in bursts. Learned apart from their impressions, they would swing the
        weights to and fro. So impressions that come alone are learned again with the next clicks.
        """
        ready = [
            examples for width in self._waiting if len((examples := self._due(width, now)).slots)
        ]
        has_clicks = any(examples.clicked.any() for examples in ready)
        if has_clicks:
            self._filters.undo()
            ready, self._provisional = self._provisional + ready, []
        else:
            self._provisional += ready
        for width in {examples.slots.shape[1] for examples in ready}:
            alike = Examples.joined([one for one in ready if one.slots.shape[1] == width])
            mixed = self._generator.permutation(len(alike.slots))
            for rows in _steps(len(mixed)):
                self._filters.learn(alike.take(mixed[rows]), provisionally=not has_clicks)
        if sum(examples.slots.size for examples in self._provisional) > _MOST_PROVISIONAL:
            self._filters.keep()
            self._provisional = []

    def _due(self, width: int, now: float) -> Examples:
        """Takes the rows of this width that need wait no longer, and drops suspects' clicks."""
        examples, due = self._waiting[width]
        leaves = due <= now
        leaves[: max(0, len(due) - _MOST_WAITING // width // len(self._waiting))] = True
        clicks, counts = examples.take(examples.clicked), leaves.copy()
        is_trusted = ~(clicks.shown & (self._runs[_kinds(clicks)] > _UNLIKELY_RUN).any(axis=1))
        counts[examples.clicked] = is_trusted
        if (leaves := leaves | counts).any():
            self._waiting[width] = examples.take(~leaves), due[~leaves]
        self.impressions += int((clicks.shown & is_trusted).sum())
        return examples.take(counts)

    def on(self, model: Definition, recent: Sequence[Feedback]) -> "Policy":
        """Returns a copy on top of another model, which scores `recent` rows much as this does."""
        policy = Policy.from_bytes(self.as_bytes())
        policy.model, policy._scorer = model, Scorer(model.features, model.parameters)
        changes: dict[bytes, float] = {}
        # The weights must suit the requests to come, which have every feature of their model.
        recent = [replace(feedback, undeclared=()) for feedback in recent]
        before, after = (list(map(one._examples, recent)) for one in (self, policy))
        # All are scored before any weight moves, or the second would count the change again.
        wanted = list(map(policy._filters.log_odds, before))
        for old, new, log_odds in zip(before, after, wanted, strict=True):
            policy._filters.rebase(new, log_odds)
            rows = map(np.ndarray.tobytes, old.slots)
            changes.update(zip(rows, new.offsets - old.offsets, strict=True))
        # A row that waits has only its slots, so it changes as a recent row with those did.
        usual = float(np.mean([*changes.values()] or 0))
        for examples, _ in policy._waiting.values():
            examples.offsets[:] += [changes.get(row.tobytes(), usual) for row in examples.slots]
        policy.release(0)
        return policy

    def as_bytes(self) -> bytes:
        """Serialises the policy. Provisional impressions wait again, so their clicks find them."""
        self._filters.undo()
        while self._provisional:
            examples = self._provisional.pop()
            self._wait(examples, np.zeros(len(examples.slots)))
        facts = {
            "model": self.model.model_dump(mode="json", include=set(Definition.model_fields)),
            "impressions": self.impressions,
            "edges": self._encoder.edges,
            "ranged_since": self._encoder.ranged_since,
            "last_click": self._last_click,
            "last_batch": self._last_batch,
            "delays": list(self._delays),
            "widths": [width for width, (_, due) in self._waiting.items() if len(due)],
        }
        arrays: dict[str, Any] = {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
        for width, (examples, due) in self._waiting.items():
            arrays |= {f"{name}_{width}": a for name, a in {**vars(examples), "due": due}.items()}
        running, file = np.flatnonzero(self._runs), io.BytesIO()
        arrays |= {"running": running, "runs": self._runs[running]}
        np.savez(file, **arrays, **self._filters.as_arrays())
        self.release(0)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as arrays:
            facts = json.loads(arrays["facts"].tobytes())
            policy = cls(Definition.model_validate(facts["model"]))
            policy.impressions = facts["impressions"]
            policy._encoder = Encoder(facts["edges"], facts["ranged_since"])
            policy._delays = deque(facts["delays"], _DELAYS)
            policy._last_click, policy._last_batch = facts["last_click"], facts["last_batch"]
            policy._filters = Filters.from_arrays(arrays)
            policy._runs[arrays["running"]] = arrays["runs"]
            for width in facts["widths"]:
                names = [*Examples.__dataclass_fields__, "due"]
                *columns, due = (arrays[f"{name}_{width}"] for name in names)
                policy._waiting[width] = Examples(*columns), due
        return policy

    def _examples(self, feedback: Feedback) -> Examples:
        columns = self._encoder.as_when_shown(feedback.columns, feedback.times - feedback.delays)
        names = columns.keys() - feedback.undeclared
        own = {name: columns[name] for name in feedback.candidate_features}
        theirs = {name: columns[name] for name in names - own.keys()}
        slots = self._encoder.slots(self.model.features, theirs, own)
        # With this bound, no absurd number swamps the sums of the other rows.
        offsets = self._scorer.log_odds(feedback.columns).clip(-CERTAIN, CERTAIN)
        return Examples(slots, offsets, feedback.shown, feedback.clicked)

    def _hold(self, examples: Examples, feedback: Feedback) -> None:
        """Makes each impression wait as long as some recent click took.

        Impressions then count at the pace at which their clicks arrive, so a fresh ad is not taken
        for a poor one while its clicks are on their way. A batch of clicks ends every wait, and
        the next impressions wait as long as its slowest click, so until the next batch. Where one
        of them is clicked outside a batch, it was only a backlog, and the waits end too.
        """
        times, delays = feedback.times, feedback.delays[feedback.clicked]
        is_batch, shown_at = self._is_batch(feedback), times[feedback.clicked] - delays
        is_steady_again = not is_batch and 0 < self._last_batch < shown_at.max(initial=0)
        self._last_click = float(times[feedback.clicked].max(initial=self._last_click))
        if ends_waits := is_batch or is_steady_again:
            self._last_batch = self._last_click if is_batch else 0
            self._delays.clear()
        self._delays += (np.full(_DELAYS, delays.max()) if is_batch else delays).tolist()
        waits = self._generator.choice(self._delays, len(times)).clip(0, _LONGEST_WAIT)
        if ends_waits:
            waits[times <= self._last_click] = 0
            for earlier, due in self._waiting.values():
                due[~earlier.clicked] = 0
        self._wait(examples, times + np.where(examples.clicked, _SUSPECT_WAIT, waits))

    def _is_batch(self, feedback: Feedback) -> bool:
        """Tells whether many late clicks came at once, after a silence over their median delay."""
        if (late := feedback.clicked & ~feedback.shown).sum() < _FEWEST_IN_A_BATCH:
            return False
        silence = feedback.times[late].min() - self._last_click
        return bool(silence > max(np.median(feedback.delays[late]), np.ptp(feedback.times[late])))

    def _wait(self, examples: Examples, due: Floats) -> None:
        if earlier := self._waiting.get(width := examples.slots.shape[1]):
            examples, due = Examples.joined([earlier[0], examples]), np.append(earlier[1], due)
        self._waiting[width] = examples, due

    def _note_runs(self, examples: Examples, now: float) -> None:
        """Adds up how unlikely each kind of visitor's clicks since its last non-click are."""
        kinds = _kinds(examples)
        if (is_bare := examples.shown & examples.clicked).any():
            bare = examples.take(is_bare)
            learned, _ = self._filters.estimate(bare.slots, np.zeros(len(bare.slots), bool))
            surprises = np.logaddexp(0, -(bare.offsets + learned + _MISJUDGED))
            last = self._last_non_click[kinds[is_bare]]
            is_alone = (last == 0) | (now - last > _SAME_REPORT)
            np.add.at(self._runs, kinds[is_bare], surprises[:, None] * is_alone)
        sound = kinds[~examples.clicked]
        self._runs[sound], self._last_non_click[sound] = 0, now


def _kinds(examples: Examples) -> Codes:
    """Returns hashes of each row's kinds of visitor: all visitors, each value, and each pair."""
    slots = examples.slots[:, (kinds_of(examples.slots[:1]) <= VISITOR).any(axis=0)]
    first, second = np.triu_indices(slots.shape[1])
    return (slots[:, first] * 40_503 + slots[:, second] * 2_654_435_761) % SLOTS


def _steps(rows: int) -> Iterator[slice]:
    """Returns slices that split the rows evenly, since a short last one could hold only clicks."""
    parts = -(-rows // _STEP_ROWS)
    return (slice(part * rows // parts, (part + 1) * rows // parts) for part in range(parts))
