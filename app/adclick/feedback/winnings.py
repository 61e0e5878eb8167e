"""What recorded choices won: the sums behind `earned`, each ad's figures, and a trial's arms."""

from typing import Any

import numpy as np
import orjson
from sqlalchemy import ColumnElement, Connection, Select, Text, cast, func, literal, select

from adclick.evaluation.arms import Arms, Requests, compare_arms
from adclick.evaluation.earnings import Ad, Earned, Unclicked, earned
from adclick.evaluation.metrics import Costs
from adclick.evaluation.uncertainty import wilson_interval
from adclick.feedback.schema import WAS_A_CHOICE, WAS_RANKED, WAS_RECORDED_IN_FULL, predictions
from adclick.model.arrays import Floats
from adclick.registry.card import Definition
from adclick.registry.folder import Trial

_MOST_ADS, _LATEST_CHOICES = 100, 1_000


def read_earned(
    connection: Connection, card: Definition, since: float, until: float
) -> Earned | None:
    """Returns what the choices earned, over all versions with these features.

    A promotion therefore does not start the figures anew.
    """
    row = predictions.c
    choices = select().where(
        WAS_A_CHOICE, row.contract == card.feedback_key, row.predicted_at.between(since, until)
    )
    choices, value, has_values = _valued(connection, choices, 1.0)
    weight = 1.0 / (row.propensity * row.candidates)
    sums = func.count(), func.sum(weight), func.sum(weight * weight), func.max(weight)
    others = Unclicked(*connection.execute(choices.where(~row.clicked).add_columns(*sums)).one())
    if not others.rows:
        return None
    clicks = choices.where(row.clicked).add_columns(joined(weight), joined(value))
    weights, values = map(floats, connection.execute(clicks).one())
    return earned(weights, values if has_values else None, others)


def read_ads(connection: Connection, card: Definition, since: float) -> list[Ad]:
    """Returns the candidates shown most since then, over every version with these features."""
    row = predictions.c
    own = select(row.candidate).where(WAS_RANKED, row.contract == card.feedback_key)
    choices = own.where(row.predicted_at >= since)
    latest = choices.order_by(row.predicted_at.desc()).limit(_LATEST_CHOICES).subquery().c
    shares = dict(
        connection.execute(select(latest.candidate, func.count()).group_by(latest.candidate)).all()
    )
    impressions = func.count(row.clicked)
    counts = choices.add_columns(impressions, func.count().filter(row.clicked)).group_by(
        row.candidate
    )
    return [
        Ad(
            candidate=orjson.loads(candidate),
            impressions=shown,
            clicks=clicks,
            click_rate=clicks / shown if shown else None,
            interval=wilson_interval(clicks / shown, shown) if shown else None,
            share=shares.get(candidate, 0) / (sum(shares.values()) or 1),
        )
        for candidate, shown, clicks in connection.execute(
            counts.order_by(impressions.desc(), row.candidate).limit(_MOST_ADS)
        )
    ]


def read_arms(connection: Connection, trial: Trial, costs: Costs | None, until: float) -> Arms:
    """Compares a trial's arms over every recorded visitor, whether shown an ad or not."""
    row, versions = predictions.c, (trial.against, trial.version)
    rows = select().where(
        row.version.in_(versions), row.predicted_at.between(trial.since.timestamp(), until)
    )
    rows, value, has_values = _valued(connection, rows, costs.click_value if costs else 1.0)
    requests = rows.add_columns(
        func.count().label("visitors"),
        func.count(row.clicked).label("shown"),
        func.count().filter(row.clicked).label("clicks"),
        func.coalesce(func.sum(value).filter(row.clicked), 0.0).label("value"),
    )
    # A batch's rows share their time too, which is all that marks a batch before schema 0003.
    requests = requests.group_by(row.predicted_at, row.batch)
    arms = {}
    for version in versions:
        outcome = requests.where(row.version == version).subquery().c
        alike = connection.execute(
            select(func.count(), *outcome).group_by(*outcome).order_by(*outcome)
        )
        table = np.array(list(map(tuple, alike)), dtype=float).reshape(-1, len(Requests._fields))
        arms[version] = Requests(*table.T)
    return compare_arms(arms, trial.share, costs, has_values)


def joined(column: Any) -> Any:
    """Joins a column into one string, as fetching row by row would take the GIL from requests."""
    return func.aggregate_strings(cast(column, Text), ",")


def floats(joined_column: str | None) -> Floats:
    return np.fromstring(joined_column or "", sep=",")


def _valued(
    connection: Connection, rows: Select[Any], usual: float
) -> tuple[Select[Any], ColumnElement[float], bool]:
    """Returns the rows that count, a click's value on each, and whether `/rank` gave any value."""
    value = predictions.c.value
    if connection.scalar(rows.add_columns(value).where(value.is_not(None)).limit(1)) is None:
        return rows, literal(usual), False
    return rows.where(WAS_RECORDED_IN_FULL), func.coalesce(value, usual), True
