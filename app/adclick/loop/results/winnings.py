"""The queries for what recorded choices won: in all, and for each ad."""

from typing import Any, NamedTuple

import orjson
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    func,
    literal,
    select,
)

from adclick.evaluation.uncertainty import wilson_interval
from adclick.loop.results.earnings import Ad, Earned, Unclicked, earned
from adclick.loop.store.database import floats, joined
from adclick.loop.store.schema import WAS_A_CHOICE, WAS_RANKED, WAS_RECORDED_IN_FULL, predictions
from adclick.registry.card import Definition

_MOST_ADS = 100
_LATEST_CHOICES = 1_000


class _Valued(NamedTuple):
    """The rows that count toward a sum of values, and what a click on each is worth."""

    rows: Select[Any]
    click_value: ColumnElement[float]


def read_earned(
    connection: Connection, card: Definition, since: float, until: float
) -> Earned | None:
    """Returns what the choices earned, over all versions with these features.

    A promotion therefore does not start the figures anew.
    """
    row = predictions.c
    choices = select().where(
        WAS_A_CHOICE,
        row.contract == card.feedback_key,
        row.predicted_at.between(since, until),
    )
    has_values = _has_values(connection, choices)
    valued = _valued(choices, usual_value=1.0, has_values=has_values)
    weight = 1.0 / (row.propensity * row.candidates)

    sums = valued.rows.where(~row.clicked).add_columns(
        func.count().label("rows"),
        func.sum(weight).label("weights"),
        func.sum(weight * weight).label("squared_weights"),
        func.max(weight).label("heaviest"),
    )
    unclicked = Unclicked(**connection.execute(sums).one()._asdict())
    if not unclicked.rows:
        return None

    query = valued.rows.where(row.clicked).add_columns(
        joined(weight).label("weights"),
        joined(valued.click_value).label("click_values"),
    )
    clicks = connection.execute(query).one()
    values = floats(clicks.click_values) if has_values else None
    return earned(floats(clicks.weights), values, unclicked)


def read_ads(connection: Connection, card: Definition, since: float) -> list[Ad]:
    """Returns the candidates shown most since then, over every version with these features."""
    row = predictions.c
    choices = select(row.candidate).where(
        WAS_RANKED,
        row.contract == card.feedback_key,
        row.predicted_at >= since,
    )
    shares = _latest_shares(connection, choices)
    impressions = func.count(row.clicked)
    most_shown = (
        choices.add_columns(impressions, func.count().filter(row.clicked))
        .group_by(row.candidate)
        .order_by(impressions.desc(), row.candidate)
        .limit(_MOST_ADS)
    )
    return [
        Ad(
            candidate=orjson.loads(candidate),
            impressions=shown,
            clicks=clicks,
            click_rate=clicks / shown if shown else None,
            interval=wilson_interval(clicks / shown, shown) if shown else None,
            share=shares.get(candidate, 0.0),
        )
        for candidate, shown, clicks in connection.execute(most_shown)
    ]


def _latest_shares(connection: Connection, choices: Select[Any]) -> dict[str, float]:
    """Returns each candidate's part of the latest choices."""
    newest_first = choices.order_by(predictions.c.predicted_at.desc())
    latest = newest_first.limit(_LATEST_CHOICES).subquery().c
    query = select(latest.candidate, func.count()).group_by(latest.candidate)
    counts = dict(connection.execute(query).all())
    total = sum(counts.values())
    return {candidate: count / total for candidate, count in counts.items()}


def _has_values(connection: Connection, rows: Select[Any]) -> bool:
    """Tells whether `/rank` was given a value for any of these rows."""
    value = predictions.c.value
    with_value = rows.add_columns(value).where(value.is_not(None))
    return connection.scalar(with_value.limit(1)) is not None


def _valued(rows: Select[Any], usual_value: float, has_values: bool) -> _Valued:
    if not has_values:
        return _Valued(rows, literal(usual_value))
    return _Valued(
        rows=rows.where(WAS_RECORDED_IN_FULL),
        click_value=func.coalesce(predictions.c.value, usual_value),
    )
