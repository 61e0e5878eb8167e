"""Recorded rows whose outcome is final, since their click window has passed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from sqlalchemy import ColumnElement, Connection, Text, and_, func, select

from adclick.loop.store.database import Database, joined
from adclick.loop.store.schema import WAS_RANKED_AND_CLICKED_LATE, predictions
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.inputs import FeatureSpec
from adclick.model.names import Value
from adclick.registry.card import Definition

_PART_ROWS = 20_000

# Rows wait until this share of the slowest placement's clicks have come, judged by recent clicks.
_AWAITED_SHARE = 0.95
_LATEST_CLICKS = 10_000
_FEWEST_CLICKS = 20
_RECENT_SECONDS = 7 * 86_400
# A delay outside this range is left to the click window, so that no placement holds up all others.
_SHORTEST_WAIT = 3600
_LONGEST_WAIT = 86_400

# A later slot is seen less, so only the first tells how good an ad or a saved model is.
# With coalesce, PostgreSQL would expect few such rows, and sort them all to find the first ones.
IS_FIRST_SLOT = predictions.c.slot.is_(None) | (predictions.c.slot == 0)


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
    placements: list[str | None]
    slots: list[int | None]
    # The values that the feedback gave.
    revenues: list[float | None]
    # These count the rows up to this part's last, and those of all parts.
    rows_read: int
    rows_in_all: int

    @property
    def share_read(self) -> float:
        # Feedback that came after the count may have added rows.
        return min(self.rows_read / max(self.rows_in_all, 1), 1)


def settled_until(
    connection: Connection, card: Definition, now: float, click_window: float
) -> float:
    """Returns the time up to which rows have settled: earlier, where a placement's clicks lag."""
    delay = _slowest_delay(connection, card, now)
    if delay < _SHORTEST_WAIT:
        return now - click_window
    return now - max(click_window, min(delay, _LONGEST_WAIT))


def _slowest_delay(connection: Connection, card: Definition, now: float) -> float:
    """Returns the seconds within which nearly all clicks came, in the slowest named placement."""
    row = predictions.c
    latest = (
        select(row.placement, (row.clicked_at - row.shown_at).label("delay"))
        .where(WAS_RANKED_AND_CLICKED_LATE, row.contract == card.feedback_key)
        .where(row.clicked_at >= now - _RECENT_SECONDS)
        .order_by(row.clicked_at.desc())
        .limit(_LATEST_CLICKS)
    )
    click = latest.subquery().c
    share_sooner = func.percent_rank().over(partition_by=click.placement, order_by=click.delay)
    ranks = select(
        click.delay,
        share_sooner.label("share_sooner"),
        func.count().over(partition_by=click.placement).label("clicks"),
    ).where(click.placement.is_not(None))
    ranked = ranks.subquery().c
    slowest = select(func.max(ranked.delay)).where(
        ranked.share_sooner <= _AWAITED_SHARE, ranked.clicks >= _FEWEST_CLICKS
    )
    return connection.scalar(slowest) or 0.0


def of_any_version(connection: Connection, key: str) -> ColumnElement[bool]:
    """Returns the condition for a key's rows, in a form that lets a search by time use an index.

    `adclick_live` has each version's rows in order of time, so the condition names the versions.
    They are found by a loose index scan: one look-up each, where DISTINCT would pass every row.
    """
    row = predictions.c
    first = select(func.min(row.version)).where(row.contract == key)
    versions = []
    version = connection.scalar(first)
    while version is not None:
        versions.append(version)
        version = connection.scalar(first.where(row.version > version))
    return (row.contract == key) & row.version.in_(versions)


def settled_rows(
    database: Database,
    card: Definition,
    click_window: float,
    since: float = 0,
    for_a_model: bool = False,
) -> Iterator[SettledRows]:
    """Yields the settled rows of every version with this card's features and target.

    They come in parts, oldest first. They are all the impressions, or else the rows that train or
    test a model: those of the first slot, with the predictions that got no feedback.
    """
    row = predictions.c
    now = database.now()
    predicted = row.probability >= row.threshold
    query = (
        select(row.features, row.clicked, predicted.label("predicted"), row.predicted_at, row.id)
        .add_columns(row.propensity, row.placement, row.slot, row.revenue)
        .order_by(row.predicted_at, row.id)
        .execution_options(yield_per=_PART_ROWS)
    )
    with database.transaction() as connection:
        until = settled_until(connection, card, now, click_window)
        is_wanted = and_(
            of_any_version(connection, card.feedback_key),
            row.predicted_at.between(since, until),
            IS_FIRST_SLOT if for_a_model else row.clicked.is_not(None),
        )
        rows_in_all = connection.execute(select(func.count()).where(is_wanted)).scalar_one()
        found = connection.execute(query.where(is_wanted))
        rows_read = 0
        for part in found.partitions():
            rows_read += len(part)
            columns = zip(*part, strict=True)
            cells = dict(zip(found.keys(), columns, strict=True))
            yield _as_settled(card, cells, rows_read, rows_in_all)


def _as_settled(
    card: Definition, cells: Mapping[str, Sequence[Any]], rows_read: int, rows_in_all: int
) -> SettledRows:
    """Converts the database's columns, which are given by name."""
    return SettledRows(
        columns=feature_columns(card.features, cells["features"]),
        clicked=np.array(cells["clicked"], bool),
        has_feedback=np.array([outcome is not None for outcome in cells["clicked"]]),
        predictions=np.array(cells["predicted"], np.intp),
        times=np.array(cells["predicted_at"]),
        ids=[id_.removeprefix(card.namespace) for id_ in cells["id"]],
        propensities=list(cells["propensity"]),
        placements=list(cells["placement"]),
        slots=list(cells["slot"]),
        revenues=list(cells["revenue"]),
        rows_read=rows_read,
        rows_in_all=rows_in_all,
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


def joined_placements(column: Any) -> Any:
    """Joins the placements' names into one string. Commas in a name are percent-encoded."""
    escaped = func.replace(func.replace(column, "%", "%25"), ",", "%2C")
    # The word before each name keeps a row that has none from being an empty string.
    return joined("in " + func.coalesce(escaped, "", type_=Text))
