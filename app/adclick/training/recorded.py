"""Recorded feedback as a dataset, and two versions side by side on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adclick.errors import DataError, option
from adclick.evaluation.metrics import Evaluation, evaluate
from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import Comparison, compare
from adclick.feedback.settled import SettledRows
from adclick.ingest.categories import LevelReader
from adclick.ingest.cells import Cells
from adclick.ingest.dataset import Dataset
from adclick.ingest.outliers import absurd_values
from adclick.model.inputs import Numeric
from adclick.registry.card import Card
from adclick.registry.version import Version
from adclick.text import counted

FEWEST_TEST_ROWS = 40


@dataclass(frozen=True)
class Rival:
    """The current version, on the rows that tested another."""

    version: str
    evaluation: Evaluation
    # The other's gain over it.
    comparison: Comparison


def recorded_table(card: Card, parts: Iterable[SettledRows], fewest: int, need: str) -> Dataset:
    """`need` opens the refusal of too few rows."""
    frames, clicks, times = [], [], []
    levels = {f.name: LevelReader(f.column) for f in card.features if f.kind == "categorical"}
    for part in parts:
        numbers = {name: cells for name, cells in part.columns.items() if name not in levels}
        frames.append(pd.DataFrame(numbers, index=range(len(part.clicked)), dtype=float))
        for name, reader in levels.items():
            reader.add(Cells(part.columns[name]))
        clicks.append(part.clicked)
        times.append(part.times)
    if (count := sum(map(len, clicks))) < fewest:
        raise DataError(
            f"Too few rows: {need} that are settled, and has {count}. A row settles once it has "
            f"feedback and {option('click_window')} has passed since its prediction."
        )
    frame = pd.concat(frames, ignore_index=True)
    # Nobody can mend a recorded row, so one caller's absurd value must not block every retraining.
    keep = np.ones(count, dtype=bool)
    for name in frame:
        keep &= ~absurd_values(frame[name].to_numpy())
    for name, reader in levels.items():
        frame[name] = reader.levels()
    skipped = int((~keep).sum())
    return Dataset(
        features=frame.loc[keep, [feature.name for feature in card.features]],
        clicked=np.concatenate(clicks)[keep],
        weights=np.ones(count - skipped),
        times=np.concatenate(times)[keep],
        skipped=skipped,
        click_word=card.target.written_as,
        units={f.name: f.unit for f in card.features if isinstance(f, Numeric)},
        notes=[f"Skipped {counted(skipped, 'row')} with an absurd value."] if skipped else [],
    )


def rival_on(rows: Dataset, current: Version, scores: Scores, theirs: Evaluation) -> Rival:
    """`scores` and `theirs` are the other version's, whose baseline serves for both."""
    card, own = current.card, scores.answering(current.scorer.score_columns(rows.features)[0])
    figures = evaluate(own, card.threshold, theirs.method, theirs.baseline.click_rate, card.costs)
    return Rival(card.version, figures, compare(scores, own))


def shadow_test(
    tested: Version, current: Version, read: Callable[[float], Iterable[SettledRows]]
) -> tuple[Dataset, Evaluation, Rival | None]:
    """On the rows that `read` gives since a time. The rival must take the same features."""
    card, other = tested.card, current.card
    has_rival = card.version != other.version and card.contract == other.contract
    # A version may have learned from any row that is older than itself.
    newest = max(card, other, key=lambda one: one.created_at) if has_rival else card
    need = f"a fair test needs {FEWEST_TEST_ROWS} newer than {newest.version}, of its features,"
    rows = recorded_table(card, read(newest.created_at.timestamp()), FEWEST_TEST_ROWS, need)
    scores = rows.scored(tested.scorer.score_columns(rows.features)[0])
    evaluation = card.evaluate(scores, card.threshold, "live")
    return rows, evaluation, rival_on(rows, current, scores, evaluation) if has_rival else None
