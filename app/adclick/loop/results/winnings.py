"""What recorded choices won: the sums behind `earned`, each ad's figures, and a trial's arms."""

from typing import Any

import numpy as np
import orjson
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Text,
    case,
    cast,
    func,
    literal,
    select,
    union_all,
)

from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import wilson_interval
from adclick.loop.results.earnings import Ad, Earned, Unclicked, earned
from adclick.loop.results.trials import Arms, Duel, Requests, compare_arms, compare_models
from adclick.loop.store.schema import WAS_A_CHOICE, WAS_RANKED, WAS_RECORDED_IN_FULL, predictions
from adclick.loop.store.settled import feature_columns
from adclick.model.arrays import Floats
from adclick.model.scorer import Scorer
from adclick.registry.card import Definition
from adclick.registry.folder import Trial

_MOST_ADS = 100
_LATEST_CHOICES = 1_000
# The models meet on a trial's first rows. The latest would be a new sample at each look, and with
# it a new chance of a false alarm.
DUEL_ROWS = 50_000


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
    has_values = _has_values(connection, choices)
    choices, value = _valued(choices, 1.0, has_values)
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


def read_arms(
    connection: Connection, trial: Trial, current: Definition, tried: Definition, until: float
) -> Arms:
    """Compares a trial's arms over every recorded visitor, and its models on the same rows."""
    row = predictions.c
    period = select().where(row.predicted_at.between(trial.since.timestamp(), until))
    # Another model folder may share the database, and have versions of the same names.
    arms = {
        model.version: period.where(
            row.version == model.version, row.contract == model.feedback_key
        )
        for model in (current, tried)
    }
    costs = tried.costs or current.costs
    has_values = any(_has_values(connection, arm) for arm in arms.values())
    usual_value = costs.click_value if costs else 1.0
    requests = {
        version: _requests(connection, *_valued(arm, usual_value, has_values))
        for version, arm in arms.items()
    }
    duel = _duel(connection, list(arms.values()), current, tried)
    return compare_arms(requests, costs, has_values).replacing(models=duel)


def _requests(connection: Connection, arm: Select[Any], value: ColumnElement[float]) -> Requests:
    row = predictions.c
    requests = arm.add_columns(
        func.count().label("visitors"),
        func.count(row.clicked).label("shown"),
        func.count().filter(row.clicked).label("clicks"),
        func.coalesce(func.sum(value).filter(row.clicked), 0.0).label("value"),
    )
    # A batch's rows share their time too, which is all that marks a batch before schema 0003.
    outcome = requests.group_by(row.predicted_at, row.batch).subquery().c
    alike = connection.execute(select(func.count(), *outcome).group_by(*outcome).order_by(*outcome))
    table = np.array(list(map(tuple, alike)), dtype=float).reshape(-1, len(Requests._fields))
    return Requests(*table.T)


def _duel(
    connection: Connection, arms: list[Select[Any]], current: Definition, tried: Definition
) -> Duel | None:
    """Scores both saved models on the first impressions of the two arms."""
    row = predictions.c
    columns = row.predicted_at, row.id, row.features, row.clicked
    shown = (arm.where(row.clicked.is_not(None)).add_columns(*columns) for arm in arms)
    # Each arm is cut short by itself, since an index has its rows in order of time.
    firsts = (arm.order_by(row.predicted_at, row.id).limit(DUEL_ROWS).subquery() for arm in shown)
    both = union_all(*map(select, firsts)).subquery().c
    first = select(*both).order_by(both.predicted_at, both.id).limit(DUEL_ROWS).subquery().c
    query = select(joined(first.features), joined(case((first.clicked, 1), else_=0)))
    stored, outcomes = connection.execute(query).one()
    if not stored:
        return None
    visitors = feature_columns(current.features, [stored])
    clicked = floats(outcomes) > 0

    def scores(model: Definition) -> Scores:
        probabilities, _ = Scorer(model.features, model.parameters).score_columns(visitors)
        return Scores(probabilities, clicked)

    return compare_models(scores(tried), scores(current))


def joined(column: Any) -> Any:
    """Joins a column into one string, as fetching row by row would take the GIL from requests."""
    return func.aggregate_strings(cast(column, Text), ",")


def floats(joined_column: str | None) -> Floats:
    return np.fromstring(joined_column or "", sep=",")


def _has_values(connection: Connection, rows: Select[Any]) -> bool:
    """Tells whether `/rank` was given a value for any of these rows."""
    value = predictions.c.value
    return connection.scalar(rows.add_columns(value).where(value.is_not(None)).limit(1)) is not None


def _valued(
    rows: Select[Any], usual: float, has_values: bool
) -> tuple[Select[Any], ColumnElement[float]]:
    """Returns the rows that count, and a click's value on each."""
    if not has_values:
        return rows, literal(usual)
    return rows.where(WAS_RECORDED_IN_FULL), func.coalesce(predictions.c.value, usual)
