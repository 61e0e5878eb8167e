"""Rows whose outcome is final: the ad was shown, and the click window has passed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
from sqlalchemy import select

from adclick.feedback.database import Database
from adclick.feedback.schema import predictions
from adclick.model.arrays import Bools, Floats
from adclick.model.names import Value
from adclick.registry.card import Card

_PART_ROWS = 20_000
_TRAFFIC_ROWS = 50_000


@dataclass(frozen=True)
class SettledRows:
    columns: dict[str, list[Value]]
    clicked: Bools
    times: Floats
    ids: list[str]
    propensities: list[float | None]


def settled_rows(
    database: Database, card: Card, click_window: float, since: float = 0
) -> Iterator[SettledRows]:
    """Those of every version with this card's features and target, oldest first, in parts."""
    row = predictions.c
    query = (
        select(row.features, row.clicked, row.predicted_at, row.id, row.propensity)
        .where(row.contract == card.contract, row.clicked.is_not(None))
        .where(row.predicted_at.between(since, time.time() - click_window))
        .order_by(row.predicted_at, row.id)
        .execution_options(yield_per=_PART_ROWS)
    )
    with database.transaction() as connection:
        for part in connection.execute(query).partitions():
            features, clicked, times, ids, propensities = map(list, zip(*part, strict=True))
            columns = feature_columns(card, features)
            yield SettledRows(columns, np.array(clicked), np.array(times), ids, propensities)


@dataclass(frozen=True)
class Traffic:
    """The latest predictions whose click window has passed, whether they got feedback or not."""

    columns: dict[str, list[Value]]
    has_feedback: Bools


def latest_traffic(database: Database, card: Card, click_window: float) -> Traffic:
    row = predictions.c
    query = (
        select(row.features, row.clicked)
        .where(row.contract == card.contract, row.predicted_at <= time.time() - click_window)
        .order_by(row.predicted_at.desc())
        .limit(_TRAFFIC_ROWS)
    )
    with database.transaction() as connection:
        rows = connection.execute(query).all()
    has_feedback = np.array([clicked is not None for _, clicked in rows], dtype=bool)
    return Traffic(feature_columns(card, [features for features, _ in rows]), has_feedback)


def feature_columns(card: Card, stored: Sequence[str]) -> dict[str, list[Value]]:
    visitors = orjson.loads(f"[{','.join(stored)}]")
    return {f.name: [visitor[f.name] for visitor in visitors] for f in card.features}
