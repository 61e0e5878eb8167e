"""Recorded rows whose outcome is final, since their click window has passed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
from sqlalchemy import select

from adclick.loop.store.database import Database
from adclick.loop.store.schema import predictions
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.inputs import FeatureSpec
from adclick.model.names import Value
from adclick.registry.card import Definition

_PART_ROWS = 20_000


@dataclass(frozen=True)
class SettledRows:
    """A part of the rows, oldest first. Each column, list and array has an entry for each row."""

    columns: dict[str, list[Value]]
    clicked: Bools
    has_feedback: Bools
    # The 0 or 1 that was answered.
    predictions: Codes
    times: Floats
    ids: list[str]
    propensities: list[float | None]


def settled_rows(
    database: Database,
    card: Definition,
    click_window: float,
    since: float = 0,
    unlabelled: bool = False,
) -> Iterator[SettledRows]:
    """Yields the settled rows of every version with this card's features and target.

    They come in parts, oldest first. Predictions that got no feedback are left out, unless
    `unlabelled` asks for them too.
    """
    row = predictions.c
    settled_by = database.now() - click_window
    predicted = row.probability >= row.threshold
    query = (
        select(row.features, row.clicked, predicted, row.predicted_at, row.id, row.propensity)
        .where(row.contract == card.feedback_key)
        .where(row.predicted_at.between(since, settled_by))
        .order_by(row.predicted_at, row.id)
        .execution_options(yield_per=_PART_ROWS)
    )
    if not unlabelled:
        query = query.where(row.clicked.is_not(None))
    with database.transaction() as connection:
        for part in connection.execute(query).partitions():
            features, outcomes, answers, times, ids, propensities = zip(*part, strict=True)
            yield SettledRows(
                columns=feature_columns(card.features, features),
                clicked=np.array(outcomes, bool),
                has_feedback=np.array([outcome is not None for outcome in outcomes]),
                predictions=np.array(answers, np.intp),
                times=np.array(times),
                ids=[id_.removeprefix(card.namespace) for id_ in ids],
                propensities=list(propensities),
            )


def feature_columns(
    features: Sequence[FeatureSpec], stored: Sequence[str]
) -> dict[str, list[Value]]:
    """Returns stored rows as columns. A feature is empty in rows from before it was declared.

    It is also empty where a version that was rolled back had declared it as the other kind.
    Each text in `stored` holds a JSON object, or several with commas between them.
    """
    visitors = orjson.loads(f"[{','.join(stored)}]")
    columns = {}
    for feature in features:
        stored_as = (int, float) if feature.kind == "numeric" else str
        cells = (visitor.get(feature.name) for visitor in visitors)
        columns[feature.name] = [cell if isinstance(cell, stored_as) else None for cell in cells]
    return columns
