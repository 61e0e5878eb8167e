"""Recorded predictions as a dataset, and two versions side by side on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adclick.errors import DataError, option
from adclick.evaluation.click_only import find_click_only
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.scores import chances_of_feedback
from adclick.feedback.settled import SettledRows
from adclick.ingest.cells import Cells
from adclick.ingest.columns.categories import LevelReader
from adclick.ingest.columns.outliers import absurd_values
from adclick.ingest.dataset import Dataset
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import Numeric
from adclick.registry.card import Card
from adclick.registry.version import Version
from adclick.text import counted
from adclick.training.testing import Rival, rival_on

FEWEST_TEST_ROWS = 40
_FARTHEST, _FEW_ROWS = 10, 0.01
# A reader gives the rows since a time, with or without feedback.
ReadRows = Callable[[float], Iterable[SettledRows]]


@dataclass(frozen=True)
class Recorded:
    """Recorded predictions in order of time, with the state of their feedback."""

    # All the predictions. One with no feedback stands here as no click.
    visitors: Dataset
    # Whether the feedback on each came, and can be trusted.
    is_labelled: Bools
    # Whether each is from a caller that sends only clicks.
    is_untrusted: Bools

    @property
    def labelled(self) -> Dataset:
        return self.visitors.take(self.is_labelled)


def read_recorded(model: Version, parts: Iterable[SettledRows], fewest: int, need: str) -> Recorded:
    """Reads recorded rows for a model. `need` opens the error where too few have feedback."""
    card, frames, facts = model.model, [], []
    levels = {f.name: LevelReader(f.column) for f in card.features if f.kind == "categorical"}
    for part in parts:
        numbers = {name: cells for name, cells in part.columns.items() if name not in levels}
        frames.append(pd.DataFrame(numbers, index=range(len(part.clicked)), dtype=float))
        for name, reader in levels.items():
            reader.add(Cells(part.columns[name]))
        facts.append((part.clicked, part.has_feedback, part.predictions, part.times))
    if (count := sum(has_feedback.sum() for _, has_feedback, *_ in facts)) < fewest:
        raise DataError(
            f"Too few rows: {need} that are settled, and has {count}. A row settles once it has "
            f"feedback and {option('click_window')} has passed since its prediction."
        )
    frame = pd.concat(frames, ignore_index=True)
    # Nobody can mend a recorded row, so one caller's absurd value must not block every retraining.
    keep = np.ones(len(frame), dtype=bool)
    for number in (feature for feature in card.features if isinstance(feature, Numeric)):
        values = frame[number.name].to_numpy()
        keep &= ~(absurd_values(values) | _are_far_from_training(values, number))
    for name, reader in levels.items():
        frame[name] = reader.levels()
    frame, skipped = frame.loc[keep, [feature.name for feature in card.features]], (~keep).sum()
    clicked, has_feedback, selected, times = (
        np.concatenate(column)[keep] for column in zip(*facts, strict=True)
    )

    probabilities, _ = model.scorer.score_columns(frame)
    if not isinstance(card, Card):  # A blank version expects nothing, so the feedback stands in.
        probabilities[:] = min(clicked.sum() / has_feedback.sum(), 0.2)
    kinds, untrusted = find_click_only(card.features, frame, probabilities, clicked, has_feedback)
    is_labelled = has_feedback & ~untrusted
    by_prediction = (
        np.bincount(selected, rows, 2).astype(float) for rows in (~untrusted, is_labelled)
    )
    notes = [f"Skipped {counted(skipped, 'row')} with an absurd value."] if skipped else []
    visitors = Dataset(
        features=frame,
        clicked=clicked,
        weights=np.ones(len(frame)),
        times=times,
        chances=chances_of_feedback(*by_prediction)[selected],
        skipped=int(skipped + (untrusted & has_feedback).sum()),
        click_word=card.target.written_as,
        units={f.name: f.unit for f in card.features if isinstance(f, Numeric)},
        notes=notes + [kind.message for kind in kinds],
    )
    if is_labelled.sum() < fewest and kinds:
        raise DataError("\n".join([f"Too few rows: {need} that can be trusted.", *visitors.notes]))
    return Recorded(visitors, is_labelled, untrusted)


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
