"""How the current version does on recent traffic, and how far that has moved from training."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import Connection, Select, Text, cast, func, select

from adclick.evaluation.drift import Drift
from adclick.evaluation.earnings import Arms, Earned, Weighed, compare_arms, earned
from adclick.evaluation.scores import Scores
from adclick.feedback.database import Database
from adclick.feedback.schema import WAS_A_CHOICE, predictions
from adclick.feedback.settled import feature_columns
from adclick.model.arrays import Floats
from adclick.registry.card import Card
from adclick.registry.trial import Trial

# Beyond the click window, so that a day of rows has settled however long the window is.
PERIOD = 24 * 3600
EVALUATION_ROWS = 100_000
DRIFT_ROWS = 10_000
_PATIENCE = 60.0


@dataclass(frozen=True)
class Recent:
    card: Card
    since: datetime
    until: datetime
    counts: dict[str, int]
    settled: Scores
    drift: dict[str, Drift]
    earned: Earned | None
    trial: Trial | None
    arms: Arms | None


def read_recent(database: Database, card: Card, trial: Trial | None, click_window: float) -> Recent:
    now, row = time.time(), predictions.c
    settled_by = now - click_window
    # An older row of this name came from a model folder that has since been replaced.
    since = max(settled_by - PERIOD, card.created_at.timestamp())
    recent = select().where(row.version == card.version, row.predicted_at >= since)
    newest_first = recent.order_by(row.predicted_at.desc())
    with database.transaction(patience=_PATIENCE) as connection:
        counts = connection.execute(
            recent.add_columns(
                func.count().label("predictions"),
                func.count(row.clicked).label("shown"),
                func.count().filter(row.clicked).label("clicked"),
                func.count(row.clicked).filter(row.predicted_at > settled_by).label("pending"),
            )
        ).one()
        settled = newest_first.where(row.clicked.is_not(None), row.predicted_at <= settled_by)
        return Recent(
            card=card,
            since=datetime.fromtimestamp(since, UTC),
            until=datetime.fromtimestamp(now, UTC),
            counts=counts._asdict(),
            settled=_scores(connection, settled),
            drift=_drift(connection, newest_first.where(row.contract == card.contract), card),
            earned=_earned(connection, card, settled_by),
            trial=trial,
            arms=read_arms(connection, trial, settled_by) if trial else None,
        )


def read_arms(connection: Connection, trial: Trial, settled_by: float) -> Arms:
    row = predictions.c
    counts = select(func.count(row.clicked), func.count().filter(row.clicked)).where(
        row.predicted_at.between(trial.since.timestamp(), settled_by)
    )
    return compare_arms(
        {
            version: connection.execute(counts.where(row.version == version)).one()
            for version in (trial.against, trial.version)
        }
    )


def _earned(connection: Connection, card: Card, settled_by: float) -> Earned | None:
    """Over every version with these features, so that a promotion does not start it anew."""
    row = predictions.c
    weight = 1.0 / (row.propensity * row.candidates)
    query = (
        select(row.clicked, func.count(), func.sum(weight), func.sum(weight * weight))
        .add_columns(func.max(weight))
        .where(WAS_A_CHOICE, row.contract == card.contract)
        .where(row.predicted_at.between(settled_by - PERIOD, settled_by))
        .group_by(row.clicked)
    )
    sums = {clicked: Weighed(*figures) for clicked, *figures in connection.execute(query)}
    return earned(sums[True], sums[False]) if True in sums and False in sums else None


def _scores(connection: Connection, settled: Select[Any]) -> Scores:
    row = predictions.c
    latest = settled.add_columns(row.probability, row.clicked).limit(EVALUATION_ROWS).subquery().c
    probabilities = _joined(latest.probability)
    query = select(probabilities.filter(latest.clicked), probabilities.filter(~latest.clicked))
    clicks, others = map(_floats, connection.execute(query).one())
    return Scores(np.r_[clicks, others], np.arange(len(clicks) + len(others)) < len(clicks))


def _drift(connection: Connection, recent: Select[Any], card: Card) -> dict[str, Drift]:
    row = predictions.c
    latest = recent.add_columns(row.features, row.probability).limit(DRIFT_ROWS).subquery().c
    query = select(_joined(latest.features), _joined(latest.probability))
    features, probabilities = connection.execute(query).one()
    columns = {**feature_columns(card, [features or ""]), "probability": _floats(probabilities)}
    return {name: card.histograms[name].drift(column) for name, column in columns.items()}


def _joined(column: Any) -> Any:
    """One string for a whole column: fetching row by row would take the GIL from predictions."""
    return func.aggregate_strings(cast(column, Text), ",")


def _floats(joined: str | None) -> Floats:
    return np.fromstring(joined or "", sep=",")
