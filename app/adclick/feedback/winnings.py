"""What recorded choices won: the sums behind `earned`, and behind a trial's arms."""

from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, Text, cast, func, literal, select

from adclick.evaluation.arms import Arms, Requests, compare_arms
from adclick.evaluation.earnings import Earned, Unclicked, earned
from adclick.evaluation.metrics import Costs
from adclick.feedback.schema import WAS_A_CHOICE, WAS_RECORDED_IN_FULL, predictions
from adclick.model.arrays import Floats
from adclick.registry.card import Card
from adclick.registry.trial import Trial


def read_earned(connection: Connection, card: Card, since: float, until: float) -> Earned | None:
    """It covers every version with these features, so that a promotion does not start it anew."""
    row = predictions.c
    choices = select().where(
        WAS_A_CHOICE, row.contract == card.contract, row.predicted_at.between(since, until)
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


def read_arms(connection: Connection, trial: Trial, costs: Costs | None, until: float) -> Arms:
    """The arms over every recorded visitor, whether they were shown an ad or not."""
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
    """One string for a whole column: fetching row by row would take the GIL from predictions."""
    return func.aggregate_strings(cast(column, Text), ",")


def floats(joined_column: str | None) -> Floats:
    return np.fromstring(joined_column or "", sep=",")


def _valued(
    connection: Connection, rows: Select[Any], usual: float
) -> tuple[Select[Any], ColumnElement[float], bool]:
    """The rows that count, what a click on each is worth, and whether `/rank` gave any a value."""
    value = predictions.c.value
    if connection.scalar(rows.add_columns(value).where(value.is_not(None)).limit(1)) is None:
        return rows, literal(usual), False
    return rows.where(WAS_RECORDED_IN_FULL), func.coalesce(value, usual), True
