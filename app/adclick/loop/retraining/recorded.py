"""Recorded predictions as a dataset, and two versions side by side on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from adclick.errors import DataError, option
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.scores import chances_of_feedback
from adclick.loop.results.click_only import find_click_only
from adclick.loop.retraining.outages import find_outages
from adclick.loop.store.settled import SettledRows
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.inputs import Numeric
from adclick.registry.card import Card, Definition
from adclick.registry.version import Version
from adclick.tables.blocks import Cells
from adclick.tables.columns.categories import LevelReader
from adclick.tables.columns.outliers import absurd_values, plausible_bounds
from adclick.tables.dataset import Dataset
from adclick.text import counted
from adclick.training.testing import Rival, rival_on

FEWEST_TEST_ROWS = 40
_FARTHEST = 10
_FEW_ROWS = 0.01
# A reader gives the rows since a time, with or without feedback.
ReadRows = Callable[[float], Iterable[SettledRows]]


@dataclass(frozen=True)
class Recorded:
    """Recorded predictions in order of time, with the state of their feedback."""

    # All the predictions. One with no feedback stands here as no click.
    visitors: Dataset
    # Whether the feedback on each came, and can be trusted.
    is_labelled: Bools
    # Whether each is from a caller that sends only clicks, or from a time when clicks were lost.
    is_untrusted: Bools

    @property
    def labelled(self) -> Dataset:
        return self.visitors.take(self.is_labelled)


@dataclass(frozen=True)
class _Log:
    """Recorded predictions as they were read, in order of time, less those with an absurd value."""

    features: pd.DataFrame
    clicked: Bools
    has_feedback: Bools
    # The 0 or 1 that was answered.
    predictions: Codes
    times: Floats
    absurd_rows: int


def read_recorded(model: Version, parts: Iterable[SettledRows], fewest: int, need: str) -> Recorded:
    """Reads recorded rows for a model. `need` opens the error where too few have feedback."""
    card = model.model
    log = _read_log(card, parts, fewest, need)
    notes = []
    if log.absurd_rows:
        notes.append(f"Skipped {counted(log.absurd_rows, 'row')} with an absurd value.")

    probabilities, _ = model.scorer.score_columns(log.features)
    if not isinstance(card, Card):  # A blank version expects nothing, so the feedback stands in.
        probabilities[:] = min(log.clicked.sum() / log.has_feedback.sum(), 0.2)
    kinds, is_untrusted = find_click_only(
        card.features, log.features, probabilities, log.clicked, log.has_feedback
    )
    notes += [kind.message for kind in kinds]

    shown = np.flatnonzero(log.has_feedback & ~is_untrusted)
    knows_the_rate = isinstance(card, Card) and bool(card.training.builds_on)
    outages = find_outages(log.clicked[shown], probabilities[shown], knows_the_rate)
    for outage in outages:
        rows = shown[outage.start : outage.end]
        is_untrusted[rows[0] : rows[-1] + 1] = True
        notes.append(_on_outage(log, rows, is_over=outage.end < len(shown)))

    is_labelled = log.has_feedback & ~is_untrusted
    if is_labelled.sum() < fewest and is_untrusted.any():
        raise DataError("\n".join([f"Too few rows: {need} that can be trusted.", *notes]))
    chances = chances_of_feedback(
        np.bincount(log.predictions, ~is_untrusted, 2).astype(float),
        np.bincount(log.predictions, is_labelled, 2).astype(float),
    )
    numbers = [feature for feature in card.features if isinstance(feature, Numeric)]
    visitors = Dataset(
        features=log.features,
        clicked=log.clicked,
        weights=np.ones(len(log.clicked)),
        times=log.times,
        chances=chances[log.predictions],
        skipped=log.absurd_rows + int((is_untrusted & log.has_feedback).sum()),
        click_word=card.target.written_as,
        units={number.name: number.unit for number in numbers},
        unknown_codes={number.name: number.unknown_codes for number in numbers},
        plausible={n.name: plausible_bounds(log.features[n.name].to_numpy()) for n in numbers},
        notes=notes,
    )
    return Recorded(visitors, is_labelled, is_untrusted)


def _read_log(card: Definition, parts: Iterable[SettledRows], fewest: int, need: str) -> _Log:
    levels = {f.name: LevelReader(f.column) for f in card.features if f.kind == "categorical"}
    frames = []
    outcomes = []
    for part in parts:
        numbers = {name: cells for name, cells in part.columns.items() if name not in levels}
        frames.append(pd.DataFrame(numbers, index=range(len(part.clicked)), dtype=float))
        for name, reader in levels.items():
            reader.add(Cells(part.columns[name]))
        # Only the arrays are kept, since the lists would take many times their memory.
        outcomes.append(replace(part, columns={}, ids=[], propensities=[]))
    count = sum(part.has_feedback.sum() for part in outcomes)
    if count < fewest:
        raise DataError(
            f"Too few rows: {need} that are settled, and has {count}. A row settles once it has "
            f"feedback and {option('click_window')} has passed since its prediction."
        )
    frame = pd.concat(frames, ignore_index=True)
    # Nobody can mend a recorded row, so one caller's absurd value must not block every retraining.
    keep = np.ones(len(frame), dtype=bool)
    for number in (feature for feature in card.features if isinstance(feature, Numeric)):
        values = number.without_codes(frame[number.name].to_numpy())
        frame[number.name] = values
        keep &= ~(absurd_values(values) | _are_far_from_training(values, number))
    for name, reader in levels.items():
        frame[name] = reader.levels()
    return _Log(
        features=frame.loc[keep, [feature.name for feature in card.features]],
        clicked=np.concatenate([part.clicked for part in outcomes])[keep],
        has_feedback=np.concatenate([part.has_feedback for part in outcomes])[keep],
        predictions=np.concatenate([part.predictions for part in outcomes])[keep],
        times=np.concatenate([part.times for part in outcomes])[keep],
        absurd_rows=int((~keep).sum()),
    )


def _on_outage(log: _Log, rows: Codes, is_over: bool) -> str:
    start = datetime.fromtimestamp(log.times[rows[0]], UTC)
    end = datetime.fromtimestamp(log.times[rows[-1]], UTC)
    note = (
        f"Left out {counted(len(rows), 'impression')} from {start:%Y-%m-%d %H:%M} to "
        f"{end:%Y-%m-%d %H:%M} UTC, whose clicks were lost: they have "
        f"{counted(int(log.clicked[rows].sum()), 'click')}, under a tenth of the usual."
    )
    return note if is_over else f"{note} Clicks have stopped arriving: check the click tracking."


def _are_far_from_training(values: Floats, number: Numeric) -> Bools:
    """Returns which values lie far beyond the trained range, unless so many do that it has moved.

    The new rows alone cannot show that, where nearly all of them have one value.
    """
    far = np.abs(values) > _FARTHEST * max(abs(number.minimum), abs(number.maximum), 1)
    return np.asarray(far & (not number.untrained and far.mean() <= _FEW_ROWS))


def shadow_test(
    tested: Version, current: Version, read: ReadRows
) -> tuple[Dataset, Evaluation, Rival | None]:
    """Tests a version on feedback newer than itself, beside the current one if that is a rival.

    A rival must have the same contract, and the rows are then newer than both.
    """
    card = tested.card
    other = current.model if isinstance(current.model, Card) else card
    has_rival = card.version != other.version and card.contract == other.contract
    # A version may have learned from any row that is older than itself.
    newest = max(card, other, key=lambda one: one.created_at) if has_rival else card
    need = f"a fair test needs {FEWEST_TEST_ROWS} newer than {newest.version}, of its features,"
    parts = read(newest.created_at.timestamp())
    rows = read_recorded(current if has_rival else tested, parts, FEWEST_TEST_ROWS, need).labelled
    scores = rows.for_all_visitors().scored(tested.scorer.score_columns(rows.features)[0])
    evaluation = card.evaluate(scores, card.threshold, "live")
    return rows, evaluation, rival_on(rows, other, scores, evaluation) if has_rival else None


# Signs that the feedback cannot be trusted, or does not cover every kind of visitor.

_LATEST_VISITORS = 50_000
_REAL_SHARE = 0.05
_FEWEST_EXPECTED = 14
_ENOUGH_FEEDBACK = 15


def check_outcomes(clicked: Bools) -> None:
    """Refuses feedback that lacks either outcome."""
    if clicked.all():
        raise DataError(
            'The feedback holds only clicks. Send "clicked": false whenever an ad is shown.'
        )
    if not clicked.any():
        raise DataError('The feedback holds no click. Check that "clicked": true is being sent.')


def share_without_feedback(recorded: Recorded, current: Version) -> float:
    """Returns the share of the latest visitors who are of a kind that never gets feedback."""
    latest = np.flatnonzero(~recorded.is_untrusted)[-_LATEST_VISITORS:]
    visitors = recorded.visitors.features.iloc[latest]
    probabilities, _ = current.scorer.score_columns(visitors)
    return _uncovered_share(visitors, probabilities, recorded.is_labelled[latest])


def _uncovered_share(traffic: pd.DataFrame, probabilities: Floats, has_feedback: Bools) -> float:
    """Returns the share of the traffic whose kind gets no feedback, or 0 where it is slight.

    A small tree looks for such kinds in half of the rows, and the other half checks what it found.
    Most callers show the ad by the probability, so the tree may split on that too.
    """
    seen = np.random.default_rng(0).random(len(traffic)) < 0.5
    if has_feedback.all() or has_feedback[seen].sum() < _FEWEST_EXPECTED:
        return 0.0
    columns = [_as_numbers(traffic[name], has_feedback, seen) for name in traffic]
    inputs = np.column_stack([probabilities, *columns]).clip(-1e30, 1e30)
    tree = DecisionTreeRegressor(max_leaf_nodes=16, min_samples_leaf=0.02, random_state=0)
    chances = tree.fit(inputs[seen], has_feedback[seen]).predict(inputs[~seen])

    usual = has_feedback.mean()
    hardly_any = min(0.01, usual / 20)
    found = has_feedback[~seen][chances < hardly_any]
    share = len(found) / len(chances)
    if share < _REAL_SHARE or len(found) * usual < _FEWEST_EXPECTED:
        return 0.0
    return share if found.mean() < hardly_any and found.sum() < _ENOUGH_FEEDBACK else 0.0


def _as_numbers(column: pd.Series, has_feedback: Bools, seen: Bools) -> Floats:
    """Encodes each level as its share of feedback, so that one split can part any set of levels."""
    if column.dtype.kind == "f":
        return np.asarray(column)
    codes, levels = pd.factorize(column, use_na_sentinel=False)
    rows, hits = (np.bincount(codes[seen], w, len(levels)) for w in (None, has_feedback[seen]))
    return np.asarray(((hits + has_feedback.mean()) / (rows + 1))[codes])
