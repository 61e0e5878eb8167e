"""Adding rows, and labelling them with their feedback."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, Double, case, delete, func, select, text, update

from adclick.loop.store.choice import MOST_PLACEMENTS, Choices
from adclick.loop.store.clocks import database_time
from adclick.loop.store.database import PATIENCE, Database
from adclick.loop.store.schema import id_of_slot, new_id, placements, predictions, salt, stored_id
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
# Each row looks its value up among all of its statement's, so those are fewer.
_VALUES_AT_ONCE = 100
_PATIENCE_FOR_EACH_ROW = 0.001
_SET_BY_FEEDBACK = {"clicked_at", "revenue", "ordered_at", "valued_at"}
_NEW_COLUMNS = [column.name for column in predictions.c if column.name not in _SET_BY_FEEDBACK]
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
_INSERT_PLACEMENT = text(
    f"INSERT INTO {placements.name} VALUES (:contract, :name) ON CONFLICT DO NOTHING"
)


class Stored(NamedTuple):
    """What a row holds of its request, with the features and the candidate as JSON."""

    features: str
    candidate: str | None
    propensity: float | None
    placement: str | None

    def has(self, features: str) -> bool:
        return features == self.features or filled(features) == filled(self.features)


@dataclass(frozen=True)
class Committed:
    # The outcomes' ids that belong to a recorded prediction.
    known: set[str]
    # By the caller's own id: what is stored, perhaps from an earlier request.
    stored: dict[str, Stored]
    # The rows that were left out, since their placement would be one too many.
    refused: set[str]


def new_rows(
    card: Definition, scored: Iterable[Scored], threshold: float, visitor_id: str | None = None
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
            "placement": None,
            "slot": None,
            "visitor": None,
            "visitor_id": visitor_id,
        }
        for visitor, probability, request_id in scored
    ]
    if len(rows) > 1:
        batch = secrets.randbits(63)
        for row in rows:
            row["batch"] = batch
    return rows


def chosen_rows(card: Definition, choices: Choices, threshold: float) -> list[Row]:
    """Returns the rows to store for a request to `/rank`: one for each slot."""
    request_id = choices.request_id
    scored: list[Scored] = []
    for slot, choice in enumerate(choices.slots):
        features = {**choices.visitor, **choice.features}
        id_ = id_of_slot(card.namespace, request_id, slot) if request_id else None
        scored.append((features, choice.probability, id_))
    rows = new_rows(card, scored, threshold, choices.visitor_id)
    for slot, choice in enumerate(choices.slots):
        of_the_candidate = [feature for feature in card.features if feature.name in choice.features]
        rows[slot].update(
            propensity=choice.propensity,
            candidates=choices.among,
            candidate=as_json(of_the_candidate, choice.features),
            value=choice.value,
            clicked=False if choices.shown else None,
            placement=choices.placement,
            slot=slot,
        )
    return rows


def commit(
    database: Database,
    rows: Sequence[Row],
    outcomes: Sequence[Outcome],
    unclaimed: Sequence[str],
    values: Mapping[str, float] | None = None,
) -> Committed:
    """Stores rows and outcomes, and deletes the `unclaimed` ids. An id keeps its first row.

    `values` has, by id, what the clicks among the outcomes were worth.
    """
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
        refused = _past_the_limit_of_placements(connection, rows)
        admitted = [row for row in rows if row["id"] not in refused]
        if admitted:
            _hash_visitors(connection, admitted)
            _insert_whole_requests(connection, admitted)
        stored = _read_stored(connection, callers_ids)
        known: set[str] = set()
        for ids in _parts(outcome_ids):
            known |= _label(connection, ids, clicked_ids, now)
        if values:
            known_values = {id_: values[id_] for id_ in known & values.keys()}
            _set_values(connection, known_values, now)
    return Committed(known, stored, refused)


def _past_the_limit_of_placements(connection: Connection, rows: Sequence[Row]) -> set[str]:
    """Notes the rows' new placements while there is room, and returns the ids of the other rows."""
    placed = [row for row in rows if row["placement"] is not None]
    refused = set()
    for key in {row["contract"] for row in placed}:
        query = select(placements.c.name).where(placements.c.contract == key)
        names = set(connection.scalars(query))
        # Replicas that take names in one order cannot deadlock.
        for row in sorted(placed, key=itemgetter("placement")):
            if row["contract"] != key or row["placement"] in names:
                continue
            if len(names) < MOST_PLACEMENTS:
                connection.execute(_INSERT_PLACEMENT, {"contract": key, "name": row["placement"]})
                names.add(row["placement"])
            else:
                refused.add(row["id"])
    return refused


def _hash_visitors(connection: Connection, rows: Sequence[Row]) -> None:
    """Puts a salted hash in place of each visitor's id, which must not reach the database."""
    identified = [row for row in rows if row["visitor_id"] is not None]
    if identified:
        key = connection.execute(select(salt.c.salt)).scalar_one().encode()
        for row in identified:
            visitor_id = row["visitor_id"].encode()
            row["visitor"] = hashlib.blake2b(visitor_id, key=key, digest_size=12).hexdigest()
            row["visitor_id"] = None


def _set_values(connection: Connection, values: Mapping[str, float], now: float) -> None:
    """Replaces the rows' values. A value that is sent again changes nothing."""
    row = predictions.c
    for part in _parts(sorted(values), _VALUES_AT_ONCE):
        value_of_id = {id_: values[id_] for id_ in part}
        new = case(value_of_id, value=row.id).cast(Double)
        changed = update(predictions).where(row.id.in_(part), row.revenue.is_distinct_from(new))
        # The first value above 0 is the order, and a later one keeps its time.
        ordered_at = func.coalesce(row.ordered_at, case((new > 0, now)))
        connection.execute(changed.values(revenue=new, ordered_at=ordered_at, valued_at=now))


def _read_stored(connection: Connection, ids: Sequence[str]) -> dict[str, Stored]:
    row = predictions.c
    stored = {}
    for part in _parts(ids):
        query = select(row.id, row.features, row.candidate, row.propensity, row.placement)
        for id_, *cells in connection.execute(query.where(row.id.in_(part))):
            stored[id_] = Stored(*cells)
    return stored


def filled(features: str) -> bytes:
    """Returns a row's features without the empty ones, so that a `declare` does not change them."""
    cells = {name: cell for name, cell in orjson.loads(features).items() if cell is not None}
    return orjson.dumps(cells, option=orjson.OPT_SORT_KEYS)


def _insert_whole_requests(connection: Connection, rows: Sequence[Row]) -> None:
    """Inserts the rows. A request whose id is taken adds no slot to the row of ads that has it."""

    def is_later_slot(row: Row) -> bool:
        return bool(row["request_id"] and row["slot"])

    _insert(connection, [row for row in rows if not is_later_slot(row)])
    later_slots = [row for row in rows if is_later_slot(row)]
    if not later_slots:
        return
    first_ids = [row["id"] for row in rows if row["request_id"] and row["slot"] == 0]
    # A request's first slot has its batch's number only if this very request stored it.
    stored_batches: set[int | None] = set()
    for ids in _parts(first_ids):
        query = select(predictions.c.batch).where(predictions.c.id.in_(ids))
        stored_batches.update(connection.scalars(query))
    new_slots = [row for row in later_slots if row["batch"] in stored_batches]
    if new_slots:
        _insert(connection, new_slots)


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


def _parts(ids: Sequence[str], size: int = _AT_ONCE) -> Iterator[Sequence[str]]:
    for start in range(0, len(ids), size):
        yield ids[start : start + size]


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
