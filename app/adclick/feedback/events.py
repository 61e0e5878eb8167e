"""Feedback on `/rank`'s choices in the order of its commits, and what was learned from it."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, delete, func, insert, select, true, union_all

from adclick.feedback.database import LONG_PATIENCE, Database
from adclick.feedback.schema import clock, learned, predictions

_AT_ONCE = 5_000


class Event(NamedTuple):
    """An impression, with its click if that came along; or else a click that came later."""

    features: str
    candidate: str
    version: str
    at: float
    shown_at: float
    clicked: bool


def since(database: Database, key: str, after: float) -> tuple[Sequence[Any], float, bool]:
    """Returns the next events, the time that they reach to, and whether there are more."""
    row = predictions.c
    with database.transaction(patience=LONG_PATIENCE) as connection:
        # All commits up to the clock's time can be seen, since each held the clock until its end.
        if (now := connection.scalar(select(clock.c.at)) or 0) <= after:
            return [], after, False
        impressions = select(row.shown_at).where(row.shown_at > after).order_by(row.shown_at)
        until = min(connection.scalar(impressions.offset(_AT_ONCE).limit(1)) or now, now)
        late_clicks = _events(key, row.clicked_at, true()).where(row.clicked_at > row.shown_at)
        both = union_all(
            _impressions(key).where(row.shown_at > after, row.shown_at <= until),
            late_clicks.where(row.clicked_at > after, row.clicked_at <= until),
        )
        return connection.execute(both.order_by("at")).all(), until, until < now


def latest(database: Database, key: str, until: float, count: int) -> Sequence[Any]:
    """Returns the last `count` impressions up to a time, newest first."""
    shown_at = predictions.c.shown_at
    query = _impressions(key).where(shown_at <= until).order_by(shown_at.desc()).limit(count)
    with database.transaction(patience=LONG_PATIENCE) as connection:
        return connection.execute(query).all()


def load_learned(database: Database, key: str) -> tuple[float, bytes] | None:
    """Returns the time of the last feedback that the stored policy learned, and that policy."""
    query = select(learned.c.until, learned.c.state).where(learned.c.contract == key)
    with database.transaction(patience=LONG_PATIENCE) as connection:
        stored = connection.execute(query).first()
    return (stored.until, stored.state) if stored else None


def save_learned(
    database: Database, key: str, until: float, state: Callable[[], bytes], unless_within: float
) -> None:
    """Stores a policy, unless the stored one is as far along or was stored that recently."""
    own, now = learned.c.contract == key, time.time()
    will_do = (learned.c.until >= until) | (learned.c.saved_at > now - unless_within)
    with database.transaction(patience=LONG_PATIENCE) as connection:
        if connection.scalar(select(func.count()).where(own, will_do)):
            return
    values = {"contract": key, "until": until, "saved_at": now, "state": state()}
    with database.transaction(writing=True, patience=LONG_PATIENCE) as connection:
        # Of two workers that save at once, one finds the other's row here and fails, harmlessly.
        connection.execute(delete(learned).where(own, learned.c.until < until))
        connection.execute(insert(learned), values)


def _impressions(key: str) -> Select[*tuple[Any, ...]]:
    row = predictions.c
    return _events(key, row.shown_at, func.coalesce(row.clicked_at, 0) == row.shown_at)


def _events(key: str, at: Any, clicked: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    row = predictions.c
    times = at.label("at"), row.shown_at
    query = select(row.features, row.candidate, row.version, *times, clicked.label("clicked"))
    return query.where(row.contract == key, row.candidate.is_not(None))
