"""Feedback on `/rank`'s choices, in the order of its commits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, select, true, union_all

from adclick.loop.store.database import LONG_PATIENCE, Database
from adclick.loop.store.schema import (
    WAS_RANKED_AND_CLICKED_LATE,
    WAS_RANKED_AND_ORDERED,
    WAS_RANKED_AND_SHOWN,
    WAS_RANKED_AND_VALUED,
    predictions,
    pruned,
)

Query = Select[*tuple[Any, ...]]

_AT_ONCE = 5_000


class Event(NamedTuple):
    """An impression, with its click if that came along; or else a click that came later."""

    features: str
    candidate: str
    placement: str | None
    slot: int | None
    at: float
    shown_at: float
    clicked: bool


class Sale(NamedTuple):
    """A click that has led to an order."""

    id: str
    candidate: str
    placement: str | None
    clicked_at: float
    revenue: float
    at: float


@dataclass(frozen=True)
class Page:
    """All of a key's events in a stretch of time. Its times are those of the feedback clock."""

    events: Sequence[Event]
    # The sales whose order came in this stretch, and those whose value was last set in it.
    orders: Sequence[Sale]
    values: Sequence[Sale]
    # The next page begins after this time.
    until: float
    # The present time, also where no feedback came. Where `has_more`, it is only `until`, since
    # a reader must not take the clicks that it has yet to read for absent.
    now: float
    has_more: bool
    # Whether `prune` may have deleted events of this stretch. The stored policy has those.
    has_gaps: bool


def since(database: Database, key: str, after: float) -> Page:
    """Returns the next events after a time."""
    with database.transaction(patience=LONG_PATIENCE) as connection:
        clock = database.clock.read(connection)
        if clock.last_tick <= after:
            return Page([], [], [], after, clock.now, has_more=False, has_gaps=False)
        impressions = _impressions(key)
        late_clicks = _late_clicks(key)
        changed_values = _values(key)
        # The page ends as soon as one kind fills it.
        until = min(
            _end_of_page(connection, kind, after, clock.last_tick)
            for kind in (impressions, late_clicks, changed_values)
        )
        on_page = partial(_between, after=after, until=until)
        both = union_all(on_page(impressions), on_page(late_clicks))
        events: Sequence[Any] = connection.execute(both.order_by("at")).all()
        orders: Sequence[Any] = connection.execute(on_page(_orders(key))).all()
        values: Sequence[Any] = connection.execute(on_page(changed_values)).all()
        # This is read after the events, since `prune` writes it before it deletes any.
        pruned_until = _pruned_until(connection, key)
    has_more = until < clock.last_tick
    now = until if has_more else clock.now
    return Page(events, orders, values, until, now, has_more, has_gaps=after < pruned_until)


def _pruned_until(connection: Connection, key: str) -> float:
    query = select(pruned.c.until).where(pruned.c.contract == key)
    return connection.scalar(query) or 0


def _end_of_page(connection: Connection, events: Query, after: float, last_tick: float) -> float:
    """Returns the time by which a page of these events is full, or else the last tick."""
    at = events.selected_columns.at
    times = _between(events, after, last_tick).with_only_columns(at).order_by(at)
    return connection.scalar(times.offset(_AT_ONCE).limit(1)) or last_tick


def _between(events: Query, after: float, until: float) -> Query:
    at = events.selected_columns.at
    return events.where(at > after, at <= until)


def _impressions(key: str) -> Query:
    row = predictions.c
    came_with_click = func.coalesce(row.clicked_at, 0) == row.shown_at
    return _events(key, row.shown_at, came_with_click).where(WAS_RANKED_AND_SHOWN)


def _late_clicks(key: str) -> Query:
    return _events(key, predictions.c.clicked_at, true()).where(WAS_RANKED_AND_CLICKED_LATE)


def _events(key: str, at: ColumnElement[float], clicked: ColumnElement[bool]) -> Query:
    row = predictions.c
    return select(
        row.features,
        row.candidate,
        row.placement,
        row.slot,
        at.label("at"),
        row.shown_at,
        clicked.label("clicked"),
    ).where(row.contract == key)


def _orders(key: str) -> Query:
    return _sales(key, predictions.c.ordered_at).where(WAS_RANKED_AND_ORDERED)


def _values(key: str) -> Query:
    # A click whose value has only ever been 0 is no sale. Asked in this way, the question leaves
    # the planner no other index to take.
    has_order = func.coalesce(predictions.c.ordered_at, 0) > 0
    return _sales(key, predictions.c.valued_at).where(WAS_RANKED_AND_VALUED, has_order)


def _sales(key: str, at: ColumnElement[float]) -> Query:
    row = predictions.c
    columns = [row.id, row.candidate, row.placement, row.clicked_at, row.revenue, at.label("at")]
    return select(*columns).where(row.contract == key)
