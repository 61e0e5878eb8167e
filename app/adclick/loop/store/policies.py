"""The stored policies: for each key, what `/rank` has learned from the feedback up to a time."""

from typing import NamedTuple

from sqlalchemy import delete, func, insert, select

from adclick.loop.store.clocks import database_time
from adclick.loop.store.database import LONG_PATIENCE, Database
from adclick.loop.store.schema import learned


class StoredPolicy(NamedTuple):
    # The policy has taken in all feedback up to this time of the feedback clock.
    until: float
    state: bytes


def load(database: Database, key: str) -> StoredPolicy | None:
    query = select(learned.c.until, learned.c.state).where(learned.c.contract == key)
    with database.transaction(patience=LONG_PATIENCE) as connection:
        stored = connection.execute(query).first()
    return StoredPolicy(stored.until, stored.state) if stored else None


def seconds_since_save(database: Database, key: str) -> float | None:
    query = select(learned.c.saved_at).where(learned.c.contract == key)
    with database.transaction(patience=LONG_PATIENCE) as connection:
        saved_at = connection.scalar(query)
        return None if saved_at is None else database_time(connection) - saved_at


def save(database: Database, key: str, policy: StoredPolicy, replacing: float) -> bool:
    """Stores a policy in place of the one whose `until` is `replacing`, or of none.

    Returns whether it did so. Another worker may have stored its own meanwhile.
    """
    has_key = learned.c.contract == key
    with database.transaction(writing=True, patience=LONG_PATIENCE) as connection:
        connection.execute(delete(learned).where(has_key, learned.c.until == replacing))
        if connection.scalar(select(func.count()).where(has_key)):
            return False
        # Of two workers that get here at once, one fails on the primary key, harmlessly.
        values = {"contract": key, "saved_at": database_time(connection), **policy._asdict()}
        connection.execute(insert(learned), values)
    return True


def discard(database: Database, key: str, until: float) -> None:
    """Deletes a damaged policy, unless another has replaced it."""
    damaged = delete(learned).where(learned.c.contract == key, learned.c.until == until)
    with database.transaction(writing=True, patience=LONG_PATIENCE) as connection:
        connection.execute(damaged)
