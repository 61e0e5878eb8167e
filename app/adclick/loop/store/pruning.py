"""Deleting old rows, and among them no feedback that `/rank` has yet to learn. Totals stay."""

import time
from collections.abc import Callable, Iterator

from sqlalchemy import ColumnElement, Connection, delete, func, insert, or_, select, update

from adclick.loop.store import totals
from adclick.loop.store.database import Database
from adclick.loop.store.schema import clock, placements, predictions, pruned

# So many ids fit in one statement's parameters, and their lock holds up no prediction.
_AT_ONCE = 2_000


def prune(
    database: Database,
    key: str,
    before: float,
    learned_until: float | None,
    on_deleted: Callable[[int], None] = lambda count: None,
) -> int:
    """Deletes a key's rows that were predicted up to `before`, and returns their count.

    A row of `/rank` stays if any of its feedback is newer than `learned_until`, which is how far
    the key's stored policy has come. With None, that is not asked. `on_deleted` is told the
    count so far, after each transaction.
    """
    row = predictions.c
    is_due = (row.contract == key) & (row.predicted_at <= before)
    due_versions = select(row.version).where(is_due).distinct()
    with database.transaction() as connection:
        versions = connection.scalars(due_versions).all()
    if learned_until is not None:
        last_feedback_at = func.coalesce(row.valued_at, row.clicked_at, row.shown_at, 0.0)
        is_due &= or_(row.candidate.is_(None), last_feedback_at <= learned_until)
        with database.transaction(writing=True) as connection:
            _warn_lagging_workers(connection, key, learned_until)
    # An index has each version's rows in order of time, so no search passes the newer ones.
    deleted = 0
    for version in versions:
        for count in _delete(database, key, is_due & (row.version == version)):
            deleted += count
            on_deleted(deleted)
    _free_unused_placements(database, key)
    return deleted


def _free_unused_placements(database: Database, key: str) -> None:
    """Lets the names of placements with no row left make room for new ones."""
    row = predictions.c
    has_key = placements.c.contract == key
    with database.transaction() as connection:
        names = set(connection.scalars(select(placements.c.name).where(has_key)))
        if names:
            in_use = select(row.placement).where(row.contract == key).distinct()
            names -= set(connection.scalars(in_use))
    if names:
        with database.transaction(writing=True) as connection:
            connection.execute(delete(placements).where(has_key, placements.c.name.in_(names)))


def count_by_key(database: Database, before: float) -> dict[str, int]:
    """Counts each key's rows that were predicted up to `before`."""
    row = predictions.c
    query = select(row.contract, func.count()).where(row.predicted_at <= before)
    with database.transaction() as connection:
        return dict(connection.execute(query.group_by(row.contract)).all())


def _warn_lagging_workers(connection: Connection, key: str, until: float) -> None:
    """Records that feedback up to this time may be gone, so only the stored policy has it all."""
    has_key = pruned.c.contract == key
    connection.execute(delete(pruned).where(has_key, pruned.c.until < until))
    if not connection.scalar(select(func.count()).where(has_key)):
        connection.execute(insert(pruned), {"contract": key, "until": until})


def _delete(database: Database, key: str, condition: ColumnElement[bool]) -> Iterator[int]:
    """Deletes the matching rows in short transactions, and yields the count of each."""
    row = predictions.c
    oldest_first = select(row.id).where(condition).order_by(row.predicted_at)
    while True:
        with database.transaction() as connection:
            ids = connection.scalars(oldest_first.limit(_AT_ONCE)).all()
        if not ids:
            return
        started = time.monotonic()
        # The condition is checked again, since a click may have come after the search. IS TRUE
        # keeps SQLite from taking any index for it in place of the ids'.
        found = row.id.in_(ids) & condition.is_(True)
        with database.transaction(writing=True) as connection:
            # While the clock is held, no feedback and no other `prune` comes between the two steps.
            connection.execute(update(clock).values(at=clock.c.at))
            totals.keep(connection, key, found)
            count = connection.execute(delete(predictions).where(found)).rowcount
        # SQLite has one writer, so the service needs a turn.
        time.sleep(time.monotonic() - started)
        yield count
