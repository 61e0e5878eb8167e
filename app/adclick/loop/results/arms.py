"""The queries for what a trial's arms won, and for the rows on which its two models meet."""

from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    case,
    func,
    literal,
    select,
    union_all,
)

from adclick.evaluation.scores import Scores
from adclick.loop.results.trials import Arms, Duel, Requests, compare_arms, compare_models
from adclick.loop.store.database import floats, joined
from adclick.loop.store.schema import WAS_RECORDED_IN_FULL, predictions
from adclick.loop.store.settled import feature_columns
from adclick.model.scorer import Scorer
from adclick.registry.card import Definition
from adclick.registry.folder import Trial

# The models meet on a trial's first rows. The latest would be a new sample at each look, and with
# it a new chance of a false alarm.
DUEL_ROWS = 50_000


class _Valued(NamedTuple):
    """The rows that count toward a sum of values, and what a click on each is worth."""

    rows: Select[Any]
    click_value: ColumnElement[float]


def read_arms(
    connection: Connection, trial: Trial, current: Definition, tried: Definition, until: float
) -> Arms:
    """Compares a trial's arms over every recorded visitor, and its models on the same rows."""
    row = predictions.c
    arms = {}
    for model in (current, tried):
        arms[model.version] = select().where(
            row.predicted_at.between(trial.since.timestamp(), until),
            row.version == model.version,
            # Another model folder may share the database, and have versions of the same names.
            row.contract == model.feedback_key,
        )
    costs = tried.costs or current.costs
    usual_value = costs.click_value if costs else 1.0
    has_values = any(_has_values(connection, arm) for arm in arms.values())
    requests = {}
    for version, arm in arms.items():
        valued = _valued(arm, usual_value, has_values)
        requests[version] = _read_requests(connection, valued)
    duel = _read_duel(connection, list(arms.values()), current, tried)
    return compare_arms(requests, costs, has_values).replacing(models=duel)


def _read_requests(connection: Connection, arm: _Valued) -> Requests:
    """Sums the rows of each request, and then counts the requests whose sums are alike."""
    row = predictions.c
    total_value = func.sum(arm.click_value).filter(row.clicked)
    sums = arm.rows.add_columns(
        func.count().label("visitors"),
        func.count(row.clicked).label("shown"),
        func.count().filter(row.clicked).label("clicks"),
        func.coalesce(total_value, 0.0).label("value"),
    )
    # A batch's rows share their time too, which is all that marks a batch before schema 0003.
    request = sums.group_by(row.predicted_at, row.batch).subquery().c
    query = select(func.count(), *request).group_by(*request).order_by(*request)
    entries = [tuple(entry) for entry in connection.execute(query)]
    # The shape is (entries, fields), also where there is no entry.
    table = np.array(entries, dtype=float).reshape(-1, len(Requests._fields))
    return Requests(*table.T)


def _read_duel(
    connection: Connection, arms: list[Select[Any]], current: Definition, tried: Definition
) -> Duel | None:
    """Scores both saved models on the first impressions of the two arms."""
    first = _first_impressions(arms).subquery().c
    outcome = case((first.clicked, 1), else_=0)
    query = select(joined(first.features), joined(outcome))
    features, outcomes = connection.execute(query).one()
    if not features:
        return None
    visitors = feature_columns(current.features, [features])
    clicked = floats(outcomes) > 0

    def scores(model: Definition) -> Scores:
        scorer = Scorer(model.features, model.parameters)
        probabilities, _ = scorer.score_columns(visitors)
        return Scores(probabilities, clicked)

    return compare_models(scores(tried), scores(current))


def _first_impressions(arms: list[Select[Any]]) -> Select[Any]:
    row = predictions.c
    # Each arm is cut short by itself, since an index has its rows in order of time.
    firsts = []
    for arm in arms:
        first_of_arm = (
            arm.add_columns(row.predicted_at, row.id, row.features, row.clicked)
            .where(row.clicked.is_not(None))
            .order_by(row.predicted_at, row.id)
            .limit(DUEL_ROWS)
        )
        firsts.append(select(first_of_arm.subquery()))
    both = union_all(*firsts).subquery().c
    return select(*both).order_by(both.predicted_at, both.id).limit(DUEL_ROWS)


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
