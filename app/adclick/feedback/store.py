"""Every change to the recorded rows: adding them, labelling them and deleting them."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson
from sqlalchemy import Connection, delete, insert, select, update

from adclick.feedback.database import PATIENCE, Database
from adclick.feedback.schema import is_id, new_id, predictions
from adclick.model.names import Value
from adclick.registry.card import Card

Row = dict[str, Any]
# A prediction's id, and whether its ad was clicked.
Outcome = tuple[str, bool]

# Few enough for one statement's parameters, and for a lock that holds up no prediction.
_AT_ONCE = 2_000
_PATIENCE_FOR_EACH_ROW = 0.001


def new_rows(
    card: Card,
    visitors: Iterable[Mapping[str, Value]],
    probabilities: Iterable[float],
    threshold: float,
) -> list[Row]:
    now, contract = time.time(), card.contract
    return [
        {
            "id": new_id(now),
            "predicted_at": now,
            "version": card.version,
            "contract": contract,
            "features": _as_json(card, visitor),
            "probability": probability,
            "threshold": threshold,
        }
        for visitor, probability in zip(visitors, probabilities, strict=True)
    ]


def commit(
    database: Database, rows: Sequence[Row], outcomes: Sequence[Outcome], unclaimed: Sequence[str]
) -> set[str]:
    """Store both, and delete the `unclaimed` ids. Returns the known ids among the outcomes."""
    ids = sorted({id_ for id_, _ in outcomes if is_id(id_)})
    clicks = {id_ for id_, clicked in outcomes if clicked}
    known: set[str] = set()
    patience = PATIENCE + (len(rows) + len(ids) + len(unclaimed)) * _PATIENCE_FOR_EACH_ROW
    with database.transaction(writing=True, patience=patience) as connection:
        for start in range(0, len(unclaimed), _AT_ONCE):
            part = unclaimed[start : start + _AT_ONCE]
            connection.execute(delete(predictions).where(predictions.c.id.in_(part)))
        if rows:
            connection.execute(insert(predictions), rows)
        for start in range(0, len(ids), _AT_ONCE):
            known |= _label(connection, ids[start : start + _AT_ONCE], clicks)
    return known


def prune(database: Database, before: float) -> int:
    old = select(predictions.c.id).where(predictions.c.predicted_at < before).limit(_AT_ONCE)
    total = 0
    while True:
        # The search may cross the whole table, so it holds no writer's lock.
        with database.transaction() as connection:
            ids = connection.scalars(old).all()
        if not ids:
            database.erase_deleted()
            return total
        started = time.monotonic()
        with database.transaction(writing=True) as connection:
            deleted = connection.execute(delete(predictions).where(predictions.c.id.in_(ids)))
        total += deleted.rowcount
        time.sleep(time.monotonic() - started)  # SQLite has one writer: give the service its turn


def _as_json(card: Card, visitor: Mapping[str, Value]) -> str:
    """A level is the text that was sent. Readers normalise it, which can make it far longer."""
    values = {}
    for feature in card.features:
        value = visitor[feature.name]
        values[feature.name] = value if feature.kind == "numeric" or value is None else str(value)
    return orjson.dumps(values).decode()


def _label(connection: Connection, ids: list[str], clicks: set[str]) -> set[str]:
    id_, clicked = predictions.c.id, predictions.c.clicked
    # Replicas that lock rows in one order cannot deadlock.
    known = set(connection.scalars(select(id_).where(id_.in_(ids)).order_by(id_).with_for_update()))
    if shown := known - clicks:
        unlabelled = update(predictions).where(id_.in_(shown), clicked.is_(None))
        connection.execute(unlabelled.values(clicked=False))
    if won := known & clicks:
        connection.execute(update(predictions).where(id_.in_(won)).values(clicked=True))
    return known
