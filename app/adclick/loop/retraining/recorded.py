"""Recorded predictions as a dataset, less the feedback that cannot be trusted."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from adclick.errors import DataError, option
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.scores import Scores, chances_of_feedback
from adclick.loop.results.click_only import find_click_only
from adclick.loop.results.strata import Strata
from adclick.loop.retraining.levelling import weights_within_placements
from adclick.loop.retraining.outages import find_outages
from adclick.loop.store.settled import SettledRows
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.inputs import Numeric, OutcomeWords
from adclick.registry.card import Card, Definition
from adclick.registry.version import Version
from adclick.tables.blocks import Cells
from adclick.tables.columns.categories import LevelReader
from adclick.tables.columns.outliers import absurd_values, plausible_bounds
from adclick.tables.dataset import Dataset
from adclick.tables.source import Progress
from adclick.text import counted, quoted
from adclick.training.testing import Rival, rival_on

FEWEST_TEST_ROWS = 40
# A value is absurd at so many times the largest that was trained on, while only this share are.
_FARTHEST = 10
_FEW_ROWS = 0.01
# For a blank version, the feedback's own click rate is taken as the probability, up to this.
_HIGHEST_BLANK_RATE = 0.2

# Kinds of visitor that get no feedback are looked for among so many of the latest.
_LATEST_VISITORS = 50_000
# They count once they are this share of all, and would usually have had so many rows of feedback.
_SMALLEST_SHARE = 0.05
_FEWEST_EXPECTED = 14
# With so many rows of feedback, they are covered after all.
_ENOUGH_FEEDBACK = 15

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
    strata: Strata
    absurd_rows: int


@dataclass(frozen=True)
class _LostStretch:
    """A time in which one placement's clicks were lost."""

    placement: str | None
    # The numbers of its rows in the log: those with feedback, and all of them.
    impressions: Codes
    predictions: Codes
    is_over: bool


class ShadowTest(NamedTuple):
    rows: Dataset
    evaluation: Evaluation
    rival: Rival | None


def read_recorded(
    model: Version, parts: Iterable[SettledRows], fewest: int, need: str, progress: Progress
) -> Recorded:
    """Reads recorded rows for a model. `need` opens the error where too few have feedback."""
    card = model.model
    log = _read_log(card, parts, fewest, need, progress)
    progress("Checking the feedback", None)
    notes = []
    if log.absurd_rows:
        notes.append(f"Skipped {counted(log.absurd_rows, 'row')} with an absurd value.")

    probabilities = _expected_clicks(model, log)
    click_only = find_click_only(
        card,
        log.features,
        probabilities,
        clicked=log.clicked,
        has_feedback=log.has_feedback,
        strata=log.strata,
    )
    for kind in click_only.kinds:
        notes.append(kind.message)

    is_untrusted = click_only.is_untrusted
    is_shown = log.has_feedback & ~is_untrusted
    for stretch in _lost_stretches(card, log, probabilities, is_shown):
        is_untrusted[stretch.predictions] = True
        notes.append(_outage_note(log, stretch, card.target.words))

    is_labelled = log.has_feedback & ~is_untrusted
    if is_labelled.sum() < fewest and is_untrusted.any():
        refusal = f"Too few rows: {need} that can be trusted."
        raise DataError("\n".join([refusal, *notes]))
    weights = _weights(log, probabilities, is_labelled)
    return Recorded(
        visitors=_as_dataset(log, card, weights, is_untrusted, notes),
        is_labelled=is_labelled,
        is_untrusted=is_untrusted,
    )


def _expected_clicks(model: Version, log: _Log) -> Floats:
    """Returns each row's probability of a click."""
    probabilities, _ = model.scorer.score_columns(log.features)
    # A blank version expects nothing, so the feedback stands in.
    if not isinstance(model.model, Card):
        click_rate = log.clicked.sum() / log.has_feedback.sum()
        probabilities[:] = min(click_rate, _HIGHEST_BLANK_RATE)
    return probabilities


def _lost_stretches(
    card: Definition, log: _Log, probabilities: Floats, is_shown: Bools
) -> Iterator[_LostStretch]:
    """Looks for outages among the rows that were shown, in each placement apart."""
    was_retrained = isinstance(card, Card) and bool(card.training.builds_on)
    # A model knows the overall rate at most, and a placement's own may be far below that.
    knows_the_rate = was_retrained and not log.strata.are_several
    for placement, rows in log.strata.each():
        shown = rows[is_shown[rows]]
        outages = find_outages(log.clicked[shown], probabilities[shown], knows_the_rate)
        for outage in outages:
            impressions = shown[outage.start : outage.end]
            is_within = (impressions[0] <= rows) & (rows <= impressions[-1])
            yield _LostStretch(
                placement=placement,
                impressions=impressions,
                predictions=rows[is_within],
                is_over=outage.end < len(shown),
            )


def _weights(log: _Log, probabilities: Floats, is_labelled: Bools) -> Floats:
    """Returns weights that level the placements. A row without trusted feedback weighs 1."""
    features = log.features[is_labelled]
    scores = Scores(probabilities[is_labelled], log.clicked[is_labelled])
    strata = log.strata.take(is_labelled)
    weights = np.ones(len(is_labelled))
    weights[is_labelled] = weights_within_placements(features, scores, strata)
    return weights


def _as_dataset(
    log: _Log, card: Definition, weights: Floats, is_untrusted: Bools, notes: list[str]
) -> Dataset:
    is_trusted = ~is_untrusted
    # These count the rows that were predicted 0, and those that were predicted 1.
    trusted = np.bincount(log.predictions[is_trusted], minlength=2)
    labelled = np.bincount(log.predictions[is_trusted & log.has_feedback], minlength=2)
    chances = chances_of_feedback(trusted.astype(float), labelled.astype(float))
    untrusted_feedback = int((is_untrusted & log.has_feedback).sum())

    numbers = _numeric_features(card)
    plausible = {}
    for number in numbers:
        plausible[number.name] = plausible_bounds(log.features[number.name].to_numpy())
    return Dataset(
        features=log.features,
        clicked=log.clicked,
        weights=weights,
        times=log.times,
        chances=chances[log.predictions],
        skipped=log.absurd_rows + untrusted_feedback,
        click_word=card.target.written_as,
        units={number.name: number.unit for number in numbers},
        unknown_codes={number.name: number.unknown_codes for number in numbers},
        plausible=plausible,
        notes=notes,
    )


def _read_log(
    card: Definition, parts: Iterable[SettledRows], fewest: int, need: str, progress: Progress
) -> _Log:
    numbers = _numeric_features(card)
    level_readers = {
        feature.name: LevelReader(feature.column)
        for feature in card.features
        if feature.kind == "categorical"
    }
    frames = []
    outcomes = []
    placements = []
    for part in parts:
        progress("Reading", part.share_read)
        columns = {number.name: part.columns[number.name] for number in numbers}
        frames.append(pd.DataFrame(columns, index=range(len(part.clicked)), dtype=float))
        for name, reader in level_readers.items():
            reader.add(Cells(part.columns[name]))
        # Interned, all the rows of a placement share one string.
        placements += [name and sys.intern(name) for name in part.placements]
        # Only the arrays are kept, since the lists would take many times their memory.
        outcomes.append(
            replace(part, columns={}, ids=[], propensities=[], placements=[], slots=[], revenues=[])
        )
    count = sum(part.has_feedback.sum() for part in outcomes)
    if count < fewest:
        raise DataError(
            f"Too few rows: {need} that are settled, and has {count}. A row settles once it has "
            f"feedback and {option('click_window')} has passed since its prediction."
        )

    frame = pd.concat(frames, ignore_index=True)
    for number in numbers:
        as_sent = frame[number.name].to_numpy()
        frame[number.name] = number.without_codes(as_sent)
    for name, reader in level_readers.items():
        frame[name] = reader.levels()

    # Nobody can mend a recorded row, so one caller's absurd value must not block every retraining.
    is_absurd = _have_an_absurd_value(frame, numbers)
    is_kept = ~is_absurd

    def kept(arrays: Iterable[np.ndarray]) -> np.ndarray:
        whole = np.concatenate(list(arrays))
        return np.asarray(whole[is_kept])

    names = [feature.name for feature in card.features]
    return _Log(
        features=frame.loc[is_kept, names],
        clicked=kept(part.clicked for part in outcomes),
        has_feedback=kept(part.has_feedback for part in outcomes),
        predictions=kept(part.predictions for part in outcomes),
        times=kept(part.times for part in outcomes),
        strata=Strata.of(placements).take(is_kept),
        absurd_rows=int(is_absurd.sum()),
    )


def _numeric_features(card: Definition) -> list[Numeric]:
    return [feature for feature in card.features if isinstance(feature, Numeric)]


def _outage_note(log: _Log, stretch: _LostStretch, words: OutcomeWords) -> str:
    rows = stretch.impressions
    times = log.times[rows]
    start = datetime.fromtimestamp(times[0], UTC)
    end = datetime.fromtimestamp(times[-1], UTC)
    clicks = int(log.clicked[rows].sum())
    where = f" in {quoted(stretch.placement)}" if stretch.placement else ""
    note = (
        f"Left out {counted(len(rows), 'impression')}{where} from {start:%Y-%m-%d %H:%M} to "
        f"{end:%Y-%m-%d %H:%M} UTC, whose {words.many} were lost: they have "
        f"{words.counted(clicks)}, under a tenth of the usual."
    )
    if not stretch.is_over:
        tracking = "the click tracking" if words.are_clicks else "their tracking"
        note += f" {words.many_heading} have stopped arriving: check {tracking}."
    return note


def _have_an_absurd_value(rows: pd.DataFrame, numbers: list[Numeric]) -> Bools:
    is_absurd = np.zeros(len(rows), dtype=bool)
    for number in numbers:
        values = rows[number.name].to_numpy()
        is_absurd |= absurd_values(values)
        is_absurd |= _are_far_from_training(values, number)
    return is_absurd


def _are_far_from_training(values: Floats, number: Numeric) -> Bools:
    """Returns which values lie far beyond the trained range, unless so many do that it has moved.

    The new rows alone cannot show that, where nearly all of them have one value.
    """
    largest_trained = max(abs(number.minimum), abs(number.maximum), 1)
    is_far = np.abs(values) > _FARTHEST * largest_trained
    if number.untrained or is_far.mean() > _FEW_ROWS:
        return np.zeros_like(is_far)
    return is_far


def check_outcomes(clicked: Bools, words: OutcomeWords) -> None:
    """Refuses feedback that lacks either outcome."""
    if clicked.all():
        raise DataError(
            f'The feedback holds only {words.many}. Send "clicked": false whenever an ad is shown.'
        )
    if not clicked.any():
        outcome = "click" if words.are_clicks else words.many
        raise DataError(
            f'The feedback holds no {outcome}. Check that "clicked": true is being sent.'
        )


def share_without_feedback(recorded: Recorded, current: Version) -> float:
    """Returns the share of the latest visitors whose kind gets no feedback, or 0 if it is slight.

    A small regression tree looks for such kinds in half of the rows, and the other half checks what
    it found. Most callers show the ad by the probability, so the tree may split on that too.
    """
    latest = np.flatnonzero(~recorded.is_untrusted)[-_LATEST_VISITORS:]
    visitors = recorded.visitors.features.iloc[latest]
    has_feedback = recorded.is_labelled[latest]
    generator = np.random.default_rng(0)
    is_training = generator.random(len(visitors)) < 0.5
    if has_feedback.all() or has_feedback[is_training].sum() < _FEWEST_EXPECTED:
        return 0.0

    probabilities, _ = current.scorer.score_columns(visitors)
    columns = [_as_numbers(visitors[name], has_feedback, is_training) for name in visitors]
    # The tree works in 32-bit floats, which a larger number could overflow.
    inputs = np.column_stack([probabilities, *columns]).clip(-1e30, 1e30)
    tree = DecisionTreeRegressor(max_leaf_nodes=16, min_samples_leaf=0.02, random_state=0)
    tree.fit(inputs[is_training], has_feedback[is_training])

    is_held_out = ~is_training
    return _share_confirmed(
        chances=tree.predict(inputs[is_held_out]),
        has_feedback=has_feedback[is_held_out],
        usual_chance=has_feedback.mean(),
    )


def _share_confirmed(chances: Floats, has_feedback: Bools, usual_chance: float) -> float:
    """Checks the tree's chances of feedback against what the held-out visitors really got."""
    negligible_chance = min(0.01, usual_chance / 20)
    # For each visitor of a kind that the tree found: whether feedback came after all.
    came = has_feedback[chances < negligible_chance]
    share = len(came) / len(chances)
    expected_feedback = len(came) * usual_chance
    if share < _SMALLEST_SHARE or expected_feedback < _FEWEST_EXPECTED:
        return 0.0
    if came.mean() >= negligible_chance or came.sum() >= _ENOUGH_FEEDBACK:
        return 0.0
    return share


def _as_numbers(column: pd.Series, has_feedback: Bools, is_training: Bools) -> Floats:
    """Encodes each level as its share of feedback, so that one split can part any set of levels.

    This is target encoding, smoothed by one row that has the overall share.
    """
    if column.dtype.kind == "f":
        return np.asarray(column)
    codes, levels = pd.factorize(column, use_na_sentinel=False)
    rows = np.bincount(codes[is_training], minlength=len(levels))
    labelled = np.bincount(codes[is_training & has_feedback], minlength=len(levels))
    shares = (labelled + has_feedback.mean()) / (rows + 1)
    return np.asarray(shares[codes])


def shadow_test(
    tested: Version, current: Version, read: ReadRows, progress: Progress
) -> ShadowTest:
    """Tests a version on feedback newer than itself, beside the current one if that is a rival.

    A rival must have the same contract, and the rows are then newer than both.
    """
    card = tested.card
    rival = _rival_of(card, current.model)
    # A version may have learned from any row that is older than itself.
    newest = rival if rival and rival.created_at > card.created_at else card
    need = f"a fair test needs {FEWEST_TEST_ROWS} newer than {newest.version}, of its features,"
    parts = read(newest.created_at.timestamp())
    judge = current if rival else tested  # Its probabilities find the untrusted feedback.
    recorded = read_recorded(judge, parts, FEWEST_TEST_ROWS, need, progress)

    progress("Testing", None)
    rows = recorded.labelled
    probabilities, _ = tested.scorer.score_columns(rows.features)
    scores = rows.for_all_visitors().scored(probabilities)
    evaluation = card.evaluate(scores, card.threshold, "live")
    return ShadowTest(
        rows=rows,
        evaluation=evaluation,
        rival=rival_on(rows, rival, scores, evaluation) if rival else None,
    )


def _rival_of(card: Card, current: Definition) -> Card | None:
    if not isinstance(current, Card) or current.version == card.version:
        return None
    return current if current.contract == card.contract else None
