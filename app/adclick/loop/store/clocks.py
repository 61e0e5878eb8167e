"""The two clocks by which rows are timed. Neither asks a replica what time it is.

The database's time is Unix time, as the database tells it. It times predictions and saves.

The feedback clock times impressions and clicks. It is the database's time plus a lead, and it never
goes back. The lead is 0 unless the database's time was once found behind this clock: because it
was set back, or because release 0.3.0 stored the time of a replica that was ahead.
"""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Double, func, select, update
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from adclick.loop.store.schema import clock, learned

_SMALLEST_TICK = 1e-6
# The clock waits out a lag of up to this many seconds. SQLite's time has only milliseconds.
_HARMLESS_LAG = 1.0


class _UnixTime(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_UnixTime, "sqlite")
def _on_sqlite(*_: Any, **__: Any) -> str:
    # The Unix epoch is Julian day 2440587.5.
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(_UnixTime, "postgresql")
def _on_postgresql(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


_STATE = (
    clock.c.at,
    clock.c.lead,
    select(func.coalesce(func.max(learned.c.until), 0.0)).scalar_subquery().label("learned_until"),
    _UnixTime().label("database_time"),
)
_READ_TIME = select(_UnixTime())
_READ_STATE = select(*_STATE)
# An update takes the row's lock, and what it returns is read after any wait for that.
_HOLD_STATE = update(clock).values(at=clock.c.at).returning(*_STATE)
_SET_STATE = update(clock)


def database_time(connection: Connection) -> float:
    return connection.execute(_READ_TIME).scalar_one()


class Reading(NamedTuple):
    # All feedback up to this time is committed, since each commit holds the clock until its end.
    last_tick: float
    now: float


class FeedbackClock:
    """One process's view of the feedback clock.

    A process keeps its lead for as long as that fits the stored clock. If each took up the stored
    lead every time, two that disagreed on SQLite's time would drive each other ahead without end.
    """

    def __init__(self) -> None:
        self._lead: float | None = None

    def read(self, connection: Connection) -> Reading:
        state = connection.execute(_READ_STATE).one()
        return Reading(last_tick=state.at, now=self._now(state))

    def tick(self, connection: Connection) -> float:
        """Returns a time later than any before, and holds the clock until the transaction ends."""
        state = connection.execute(_HOLD_STATE).one()
        now = self._now(state)
        connection.execute(_SET_STATE, {"at": now, "lead": self._lead})
        return now

    def _now(self, state: Any) -> float:
        # Feedback with a time that a stored policy has passed would never be learned.
        latest: float = max(state.at, state.learned_until)
        lag: float = latest - state.database_time
        # The lead is the first that is large enough: this process's, the stored one, or the lag.
        smallest_lead = lag - _HARMLESS_LAG
        lead = self._lead
        if lead is None or lead < smallest_lead:
            lead = float(state.lead)
        if lead < smallest_lead:
            lead = lag
        self._lead = lead
        return max(float(state.database_time) + lead, latest + _SMALLEST_TICK)
