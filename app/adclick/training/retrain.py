"""`adclick retrain`: a new model from recorded feedback, tested against the current one."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from adclick.errors import DataError, option
from adclick.feedback.settled import SettledRows, Traffic
from adclick.ingest.dataset import Dataset
from adclick.model.arrays import Bools
from adclick.model.inputs import FeatureSpec
from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.registry.version import Version
from adclick.text import percent
from adclick.training.coverage import uncovered_share
from adclick.training.fit import fit_model
from adclick.training.forgetting import outdated_rows
from adclick.training.options import TrainingOptions
from adclick.training.publish import publish
from adclick.training.recorded import FEWEST_TEST_ROWS, Rival, recorded_table, rival_on
from adclick.training.split import Split, has_both_outcomes, split_by_time
from adclick.training.threshold import chosen_by_user

FEWEST_ROWS = 200


@dataclass(frozen=True)
class Retrained:
    card: Card
    objection: str | None
    previous: Rival
    notes: list[str]


def retrain(
    folder: ModelFolder,
    current: Version,
    read: Callable[[float], Iterable[SettledRows]],
    traffic: Traffic,
    promote: bool = True,
) -> Retrained:
    """`read` gives the settled rows since a time."""
    old = current.card
    parts = read(old.training.since.timestamp() if old.training.since else 0)
    table = recorded_table(old, parts, FEWEST_ROWS, f"retraining needs {FEWEST_ROWS}")
    _check_outcomes(table.clicked)
    split = _split(table, old)
    options = TrainingOptions(
        features=[FeatureSpec.model_validate(feature.model_dump()) for feature in old.features],
        target=old.target,
        threshold="f1" if old.threshold_source == "f1" else chosen_by_user(old),
        scaler=old.training.scaler,
        solver=old.training.solver,
        plain=old.training.plain,
        on_feedback=True,
        since=old.training.since,
        keep_nullable=old.nullable,
    )
    if outdated := outdated_rows(table.take(split.train), options):
        table = table.take(slice(outdated, None))
        split = split_by_time(table, len(split.train) - outdated)
        assert table.times is not None
        options = replace(options, since=datetime.fromtimestamp(table.times[0] - 0.001, UTC))
    fitted = fit_model(table, split, options, ("recorded feedback", None))
    tested = fitted.tested
    previous = rival_on(table.take(split.test), current, tested.holdout, tested.evaluation)
    kinds = {f.name: float if f.kind == "numeric" else "category" for f in old.features}
    visitors = pd.DataFrame(traffic.columns).astype(kinds)
    unknown = uncovered_share(
        visitors, current.scorer.score_columns(visitors)[0], traffic.has_feedback
    )

    def objection(new: Card, now_current: Card | None) -> str | None:
        if not promote:
            return f"{option('no_promote')} was given"
        if now_current is None or now_current.version != old.version:
            return f"{old.version} stopped being the current model while this one was trained"
        if unknown:
            return (
                f"{percent(unknown)} of the recorded visitors are of a kind that never gets "
                "feedback, so it is unproven for them. Show the ad where `show` is 1, which "
                "takes in a few of them, send their feedback too, and retrain"
            )
        if previous.comparison.result != "better":
            return f"it is not shown to be better than {old.version}"
        return None

    return Retrained(*publish(fitted, folder, objection), previous, table.notes)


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
    # The current model may know all the older rows, so the new one needs some of these to gain.
    tested = min(max(unseen // 2, FEWEST_TEST_ROWS), math.ceil(TrainingOptions.test_size * count))
    split = split_by_time(table, count - tested)
    if not has_both_outcomes(table.clicked[split.test]):
        raise DataError(
            f"The latest {len(split.test):,} rows hold only clicks or none, so they cannot tell "
            "which model is better. Wait for more feedback."
        )
    return split
