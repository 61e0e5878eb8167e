"""Adding rows, and labelling them with their feedback."""

import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, delete, select, update

from adclick.loop.store.choice import Choice
from adclick.loop.store.clocks import database_time
from adclick.loop.store.database import PATIENCE, Database
from adclick.loop.store.schema import new_id, predictions, stored_id
from adclick.model.inputs import Feature
from adclick.model.names import Value
from adclick.registry.card import Definition

Row = dict[str, Any]
# A visitor's values, its probability, and the caller's own id if any.
Scored = tuple[Mapping[str, Value], float, str | None]
# A prediction's id, and whether its ad was clicked.
Outcome = tuple[str, bool]

# So many ids fit in one statement's parameters, and their lock holds up no prediction.
_AT_ONCE = 2_000
_PATIENCE_FOR_EACH_ROW = 0.001
_NEW_COLUMNS = [column.name for column in predictions.c if column.name != "clicked_at"]
# These are raw SQL, since SQLAlchemy takes longer to bind a row than SQLite does to store it.
_NAMES = ", ".join(_NEW_COLUMNS)
_INSERT_ROW = (
    f"INSERT INTO {predictions.name} ({_NAMES}) "
    f"VALUES ({', '.join('?' * len(_NEW_COLUMNS))}) ON CONFLICT DO NOTHING"
)
_INSERT_JSON = (
    f"INSERT INTO {predictions.name} ({_NAMES}) SELECT {_NAMES} "
    f"FROM json_populate_recordset(NULL::{predictions.name}, %s) ON CONFLICT DO NOTHING"
)


class Stored(NamedTuple):
    """What a row holds of its request, with the features and the candidate as JSON."""

    features: str
    candidate: str | None
    propensity: float | None


@dataclass(frozen=True)
class Committed:
    # The outcomes' ids that belong to a recorded prediction.
    known: set[str]
    # By the caller's own id: what is stored, perhaps from an earlier request.
    stored: dict[str, Stored]


def new_rows(
    card: Definition, scored: Iterable[Scored], threshold: float, choice: Choice | None = None
) -> list[Row]:
    """Returns the rows to store for one request. `commit` converts their time to the database's."""
    now = time.time()
    contract = card.feedback_key
    rows: list[Row] = [
        {
            "id": stored_id(card.namespace, request_id) if request_id else new_id(now),
            "request_id": request_id,
            "predicted_at": now,
            "version": card.version,
            "contract": contract,
            "features": as_json(card.features, visitor),
            "probability": probability,
            "threshold": threshold,
            "propensity": None,
            "candidates": None,
            "candidate": None,
            "value": None,
            "batch": None,
            "clicked": None,
            "shown_at": None,
        }
        for visitor, probability, request_id in scored
    ]
    if choice:
        of_the_candidate = [feature for feature in card.features if feature.name in choice.features]
        rows[0].update(
            propensity=choice.propensity,
            candidates=choice.among,
            candidate=as_json(of_the_candidate, choice.features),
            value=choice.value,
            clicked=False if choice.shown else None,
        )
    if len(rows) > 1:
        batch = secrets.randbits(63)
        for row in rows:
            row["batch"] = batch
    return rows


def commit(
    database: Database, rows: Sequence[Row], outcomes: Sequence[Outcome], unclaimed: Sequence[str]
) -> Committed:
    """Stores rows and outcomes, and deletes the `unclaimed` ids. An id keeps its first row."""
    # PostgreSQL refuses a text with a null character, and so holds no such id.
    outcome_ids = sorted({id_ for id_, _ in outcomes if "\0" not in id_})
    clicked_ids = {id_ for id_, clicked in outcomes if clicked}
    callers_ids = [row["id"] for row in rows if row["request_id"]]
    shown_rows = [row for row in rows if row["clicked"] is not None]
    size = len(rows) + len(outcome_ids) + len(unclaimed)
    patience = PATIENCE + size * _PATIENCE_FOR_EACH_ROW
    with database.transaction(writing=True, patience=patience, recording=True) as connection:
        # Only feedback needs the clock, for which every other commit of feedback then waits.
        now = database.clock.tick(connection) if outcome_ids or shown_rows else 0
        for row in shown_rows:
            row["shown_at"] = now
        for ids in _parts(unclaimed):
            connection.execute(delete(predictions).where(predictions.c.id.in_(ids)))
        if rows:
            _insert(connection, rows)
        stored = _read_stored(connection, callers_ids)
        known: set[str] = set()
        for ids in _parts(outcome_ids):
            known |= _label(connection, ids, clicked_ids, now)
    return Committed(known, stored)


def _read_stored(connection: Connection, ids: Sequence[str]) -> dict[str, Stored]:
    row = predictions.c
    stored = {}
    for part in _parts(ids):
        query = select(row.id, row.features, row.candidate, row.propensity).where(row.id.in_(part))
        for id_, features, candidate, propensity in connection.execute(query):
            stored[id_] = Stored(features, candidate, propensity)
    return stored


def _insert(connection: Connection, rows: Sequence[Row]) -> None:
    # Each request keeps a time of its own, however far this host's clock is from the database's.
    correction = database_time(connection) - time.time()
    timed = [row | {"predicted_at": row["predicted_at"] + correction} for row in rows]
    # Replicas that take ids in one order cannot deadlock.
    timed.sort(key=itemgetter("id"))
    if connection.dialect.name == "sqlite":
        as_tuple = itemgetter(*_NEW_COLUMNS)
        connection.exec_driver_sql(_INSERT_ROW, [as_tuple(row) for row in timed])
    else:
        # Many statements would go in a pipeline, and PostgreSQL has no timeout for a replica that
        # is lost in the middle of one.
        as_text = orjson.dumps(timed, option=orjson.OPT_SERIALIZE_NUMPY).decode()
        connection.exec_driver_sql(_INSERT_JSON, (as_text,))


def _parts(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(ids), _AT_ONCE):
        yield ids[start : start + _AT_ONCE]


def as_json(features: Sequence[Feature], visitor: Mapping[str, Value]) -> str:
    """Returns a visitor as JSON. Levels stay as sent, as normalising can make them far longer."""
    values = {}
    for feature in features:
        value = visitor.get(feature.name)
        if feature.kind != "numeric" and value is not None:
            value = str(value)
        values[feature.name] = value
    return orjson.dumps(values, option=orjson.OPT_SORT_KEYS).decode()


def _label(connection: Connection, ids: Sequence[str], clicks: set[str], now: float) -> set[str]:
    """Marks the rows as shown, and some as clicked, and returns the ids that have a row.

    Feedback that comes twice changes nothing, and a click is never taken back.
    """
    row = predictions.c
    # Replicas that lock rows in one order cannot deadlock.
    locking = select(row.id).where(row.id.in_(ids)).order_by(row.id).with_for_update()
    known = set(connection.scalars(locking))
    if known:
        unlabelled = update(predictions).where(row.id.in_(known), row.clicked.is_(None))
        connection.execute(unlabelled.values(clicked=False, shown_at=now))
    known_clicks = known & clicks
    if known_clicks:
        unclicked = update(predictions).where(row.id.in_(known_clicks), ~row.clicked)
        connection.execute(unclicked.values(clicked=True, clicked_at=now))
    return known
