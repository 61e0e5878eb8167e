"""`adclick retrain`: a new model from recorded feedback, tested against the current one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adclick.errors import DataError
from adclick.evaluation.metrics import Evaluation, evaluate
from adclick.evaluation.uncertainty import Comparison, compare
from adclick.feedback.settled import SettledRows, Traffic
from adclick.ingest.categories import LevelReader
from adclick.ingest.cells import Cells
from adclick.ingest.dataset import Dataset
from adclick.ingest.outliers import absurd_values
from adclick.model.arrays import Bools
from adclick.model.inputs import FeatureSpec
from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.registry.version import Version
from adclick.text import counted, percent
from adclick.training.coverage import uncovered_share
from adclick.training.fit import fit_model
from adclick.training.options import TrainingOptions
from adclick.training.publish import publish
from adclick.training.split import Split, has_both_outcomes, split_by_time
from adclick.training.threshold import chosen_by_user

FEWEST_ROWS = 200
FEWEST_TEST_ROWS = 40


@dataclass(frozen=True)
class Retrained:
    card: Card
    objection: str | None
    # The current model on the rows that tested the new one.
    current: Evaluation
    comparison: Comparison
    notes: list[str]


def retrain(
    folder: ModelFolder, current: Version, parts: Iterable[SettledRows], traffic: Traffic
) -> Retrained:
    old = current.card
    table = _table(old, parts)
    _check_outcomes(table.clicked)
    split = _split(table, old)
    options = TrainingOptions(
        features=[FeatureSpec.model_validate(feature.model_dump()) for feature in old.features],
        target=old.target,
        threshold="f1" if old.threshold_source == "f1" else chosen_by_user(old),
        scaler=old.training.scaler,
        solver=old.training.solver,
        plain=old.training.plain,
        keep_nullable=old.nullable,
    )
    fitted = fit_model(table, split, options, ("recorded feedback", None))
    probabilities, _ = current.scorer.score_columns(table.features.iloc[split.test])
    rival = fitted.holdout.answering(probabilities)
    comparison = compare(fitted.holdout, rival)
    kinds = {f.name: float if f.kind == "numeric" else "category" for f in old.features}
    visitors = pd.DataFrame(traffic.columns).astype(kinds)
    unknown = uncovered_share(
        visitors, current.scorer.score_columns(visitors)[0], traffic.has_feedback
    )

    def objection(new: Card, now_current: Card | None) -> str | None:
        if now_current is None or now_current.version != old.version:
            return f"{old.version} stopped being the current model while this one was trained"
        if unknown:
            return (
                f"{percent(unknown)} of the recorded visitors are of a kind that never gets "
                "feedback, so it is unproven for them. Show the ad to a small random share of "
                "all visitors, send their feedback too, and retrain"
            )
        if comparison.result != "better":
            return f"it is not shown to be better than {old.version}"
        return None

    card, reason = publish(fitted, folder, objection)
    click_rate = card.evaluation.baseline.click_rate  # one baseline for both
    on_same_rows = evaluate(rival, old.threshold, "time_split", click_rate, old.costs)
    return Retrained(card, reason, on_same_rows, comparison, table.notes)


def _table(card: Card, parts: Iterable[SettledRows]) -> Dataset:
    frames, clicks, times = [], [], []
    levels = {f.name: LevelReader(f.column) for f in card.features if f.kind == "categorical"}
    for part in parts:
        numbers = {name: cells for name, cells in part.columns.items() if name not in levels}
        frames.append(pd.DataFrame(numbers, index=range(len(part.clicked)), dtype=float))
        for name, reader in levels.items():
            reader.add(Cells(part.columns[name]))
        clicks.append(part.clicked)
        times.append(part.times)
    if (count := sum(map(len, clicks))) < FEWEST_ROWS:
        raise DataError(
            f"Too few rows: retraining needs {FEWEST_ROWS} that are settled, and has {count}. A "
            "row settles once it has feedback and --click-window has passed since its prediction."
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
        notes=[f"Skipped {counted(skipped, 'row')} with an absurd value."] if skipped else [],
    )


def _check_outcomes(clicked: Bools) -> None:
    """`clicked` is in order of time."""
    if clicked.all():
        raise DataError(
            'The feedback holds only clicks. Send "clicked": false whenever an ad is shown.'
        )
    if not clicked.any():
        raise DataError('The feedback holds no click. Check that "clicked": true is being sent.')
    silent = int(np.argmax(clicked[::-1]))
    earlier_rate = clicked.sum() / (len(clicked) - silent)
    if (1 - earlier_rate) ** silent < 1e-6:
        raise DataError(
            f"Clicks have stopped arriving: the latest {silent:,} impressions have none, where "
            f"{percent(earlier_rate)} had one before. Check the click tracking, then retrain."
        )


def _split(table: Dataset, current: Card) -> Split:
    assert table.times is not None
    count = len(table.times)
    # Whatever the current model learned from, export or feedback, is older than the model.
    unseen = int(np.count_nonzero(table.times > current.created_at.timestamp()))
    if unseen < FEWEST_TEST_ROWS:
        raise DataError(
            f"Too few new rows: a fair test of the two models needs {FEWEST_TEST_ROWS} settled "
            f"rows that are newer than {current.version}, and has {unseen}."
        )
    split = split_by_time(table, count - min(unseen, math.ceil(TrainingOptions.test_size * count)))
    if not has_both_outcomes(table.clicked[split.test]):
        raise DataError(
            f"The latest {len(split.test):,} rows hold only clicks or none, so they cannot tell "
            "which model is better. Wait for more feedback."
        )
    return split
