"""What has been recorded but does not count yet, since a click may still come, and until when."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import func, select

from adclick.errors import DataError
from adclick.loop.store.database import LONG_PATIENCE, Database
from adclick.loop.store.schema import predictions
from adclick.loop.store.settled import of_any_version, settled_until
from adclick.model.inputs import OutcomeWords
from adclick.registry.card import Definition
from adclick.text import counted


@dataclass(frozen=True)
class Waiting:
    """Rows whose click window is still open. The times are by the database's clock."""

    rows: int
    now: float
    first_settles: float
    last_settles: float
    words: OutcomeWords

    @property
    def until(self) -> str:
        if self.last_settles - self.first_settles < 120:
            return end_of_wait(self.last_settles, self.now)
        first = _moment(self.first_settles, self.now)
        last = _moment(self.last_settles, self.now)
        return f"The first will count {first}, and the last {last}."

    @property
    def for_retraining(self) -> str:
        impressions = counted(self.rows, "impression")
        reason = f"since their {self.words.many} may still come"
        return f"Left out for now, {reason}: {impressions}. {self.until}"


def end_of_wait(time: float, now: float) -> str:
    return f"The wait ends {_moment(time, now)}."


def _moment(time: float, now: float) -> str:
    # Rounded up, so that whoever comes back at that minute finds the wait over.
    clock = datetime.fromtimestamp(60 * math.ceil(time / 60), UTC)
    minutes = math.ceil((time - now) / 60)
    span = counted(minutes, "minute") if minutes < 120 else f"{round(minutes / 60)} hours"
    return f"in {span} ({clock:%H:%M} UTC)"


def read_waiting(
    database: Database, card: Definition, click_window: float, trial_since: float | None = None
) -> Waiting | None:
    """Returns the impressions that wait or, for a trial, its visitors. None means that none do."""
    row = predictions.c
    now = database.now()
    query = select(func.count(), func.min(row.predicted_at), func.max(row.predicted_at)).where(
        row.clicked.is_not(None) if trial_since is None else row.predicted_at >= trial_since
    )
    with database.transaction(patience=LONG_PATIENCE) as connection:
        settled_by = settled_until(connection, card, now, click_window)
        unsettled = query.where(
            of_any_version(connection, card.feedback_key),
            row.predicted_at > settled_by,
            row.predicted_at <= now,
        )
        rows, first, last = connection.execute(unsettled).one()
    if not rows:
        return None
    wait = now - settled_by
    return Waiting(
        rows=rows,
        now=now,
        first_settles=first + wait,
        last_settles=last + wait,
        words=card.target.words,
    )


@contextmanager
def telling_what_waits(database: Database, card: Definition, click_window: float) -> Iterator[None]:
    """Adds to a refusal of the settled rows how many others wait, and until when."""
    try:
        yield
    except DataError as error:
        waiting = read_waiting(database, card, click_window)
        if waiting is None:
            raise
        raise DataError(f"{error}\n{waiting.for_retraining}") from error
