"""The queries for what a trial's arms won, and for the rows on which its two models meet."""

from datetime import UTC, datetime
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
    true,
    union_all,
)

from adclick.evaluation.scores import Scores
from adclick.loop.results.strata import parsed_strata
from adclick.loop.results.trials import Arms, Duel, Units, compare_arms, compare_models
from adclick.loop.store.database import floats, joined
from adclick.loop.store.schema import WAS_RECORDED_IN_FULL, predictions
from adclick.loop.store.settled import IS_FIRST_SLOT, feature_columns, joined_placements
from adclick.model.arrays import Codes
from adclick.model.scorer import Scorer
from adclick.registry.card import Definition
from adclick.registry.folder import Trial

# The models meet on a trial's first rows. The latest would be a new sample at each look, and with
# it a new chance of a false alarm.
DUEL_ROWS = 50_000
# No hash of a visitor looks like this.
_NAMELESS = "-"
# A trial with more rows than this is read again only after a second for each so many of them.
# That keeps the share of the database's time that scrapes take the same, however large it grows.
_LARGE_TRIAL = 100_000
_ROWS_FOR_A_SECOND = 10_000
# This share of the orders, and at least the largest one, count only as much as the next.
_CAPPED_SHARE = 0.01


class _Valuation(NamedTuple):
    """What a click is worth in a trial."""

    click_value: ColumnElement[float]
    # The rows that count.
    condition: ColumnElement[bool]
    has_values: bool
    # Where the feedback's values decide: the most that one of them counts for.
    cap: float | None = None


def read_arms(
    connection: Connection,
    trial: Trial,
    current: Definition,
    tried: Definition,
    until: float,
    last: Arms | None = None,
) -> Arms:
    """Compares a trial's arms over every recorded visitor, and its models on the same rows.

    `last` is an earlier reading of this trial.
    """
    if last and _still_serves(last, until):
        return last
    row = predictions.c
    # By version: the arm's rows, as a query with no columns yet.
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
    both_arms = list(arms.values())
    valuation = _valuation(connection, both_arms, usual_value)
    units = {}
    for version, arm in arms.items():
        units[version] = _read_units(connection, arm, valuation)
    return compare_arms(units, costs, valuation.has_values).replacing(
        value_cap=valuation.cap,
        models=_read_duel(connection, both_arms, current, tried),
        until=datetime.fromtimestamp(until, UTC),
    )


def _still_serves(last: Arms, until: float) -> bool:
    rows = sum(arm.visitors for arm in last.arms)
    if last.until is None or rows <= _LARGE_TRIAL:
        return False
    age = abs(until - last.until.timestamp())
    return age < rows / _ROWS_FOR_A_SECOND


def _valuation(connection: Connection, arms: list[Select[Any]], usual_value: float) -> _Valuation:
    """Values a click by its feedback, or else by its request, or else as usual."""
    row = predictions.c
    orders = np.zeros(0)
    requests_with_values = 0
    for arm in arms:
        query = arm.add_columns(
            joined(row.revenue).filter(row.revenue > 0).label("orders"),
            func.count(row.value).label("requests_with_values"),
        )
        found = connection.execute(query).one()
        orders = np.append(orders, floats(found.orders))
        requests_with_values += found.requests_with_values

    if len(orders):
        # This is winsorising. Both arms have the same cap, so equal arms stay equal.
        cap = float(np.quantile(orders, 1 - _CAPPED_SHARE, method="lower"))
        capped = case((row.revenue > cap, cap), else_=func.coalesce(row.revenue, 0.0))
        return _Valuation(capped, true(), has_values=True, cap=cap)
    if requests_with_values:
        requested = func.coalesce(row.value, usual_value)
        return _Valuation(requested, WAS_RECORDED_IN_FULL, has_values=True)
    return _Valuation(literal(usual_value), true(), has_values=False)


def _read_units(connection: Connection, arm: Select[Any], valuation: _Valuation) -> Units:
    """Sums the rows of each person or nameless request, and counts those whose sums are alike.

    Most units are a single row without a click. To sort them with the others would take most of
    the time, so they are counted as what the others leave of the whole arm.
    """
    row = predictions.c
    visitors = func.count()
    clicks = func.count().filter(row.clicked)
    total_value = func.sum(valuation.click_value).filter(row.clicked)
    sums = arm.where(valuation.condition).add_columns(
        visitors.label("visitors"),
        func.count(row.clicked).label("shown"),
        clicks.label("clicks"),
        func.coalesce(total_value, 0.0).label("value"),
        func.coalesce(func.sum(row.revenue), 0.0).label("revenue"),
    )
    of_others = sums.having((visitors > 1) | (clicks > 0))
    people = of_others.where(row.visitor.is_not(None)).group_by(row.visitor)
    # A batch's rows share their time too, which is all that marks a batch before schema 0003.
    requests = of_others.where(row.visitor.is_(None)).group_by(row.predicted_at, row.batch)
    unit = union_all(people, requests).subquery().c
    alike = select(func.count(), *unit).group_by(*unit)
    whole_arm = select(literal(1), *sums.subquery().c)
    # One statement sees the same rows for both. The whole arm is the largest, so it comes last.
    query = union_all(alike, whole_arm).order_by(*unit.keys())
    # The shape is (entries, fields).
    table = np.array([tuple(entry) for entry in connection.execute(query)], dtype=float)
    others = Units(*table[:-1].T)
    whole = Units(*table[-1:].T)
    lone_rows = whole.total(whole.visitors) - others.total(others.visitors)
    lone_shown = whole.total(whole.shown) - others.total(others.shown)
    return Units.joined([_lone_units(lone_rows, lone_shown), others])


def _lone_units(rows: float, shown: float) -> Units:
    """Returns the units of one row and no click: those without feedback, and those with it."""
    units = Units(
        repeats=np.array([rows - shown, shown]),
        visitors=np.ones(2),
        shown=np.array([0.0, 1.0]),
        clicks=np.zeros(2),
        value=np.zeros(2),
        revenue=np.zeros(2),
    )
    occurs = units.repeats > 0
    return Units(*(field[occurs] for field in units))


def _read_duel(
    connection: Connection, arms: list[Select[Any]], current: Definition, tried: Definition
) -> Duel | None:
    """Scores both saved models on the first impressions of the two arms."""
    first = _first_impressions(arms).subquery().c
    query = select(
        joined(first.features).label("features"),
        joined(case((first.clicked, 1), else_=0)).label("outcomes"),
        joined(func.coalesce(first.visitor, _NAMELESS)).label("people"),
        joined_placements(first.placement).label("placements"),
    )
    found = connection.execute(query).one()
    if not found.features:
        return None
    visitors = feature_columns(current.features, [found.features])
    clicked = floats(found.outcomes) > 0
    people = _as_groups(found.people.split(","))

    def scores(model: Definition) -> Scores:
        scorer = Scorer(model.features, model.parameters)
        probabilities, _ = scorer.score_columns(visitors)
        return Scores(probabilities, clicked, groups=people)

    return compare_models(scores(tried), scores(current), parsed_strata(found.placements))


def _as_groups(people: list[str]) -> Codes:
    """Numbers each row by its person's first row. A row without a person is a group of its own."""
    first_rows: dict[str, int] = {}
    groups = []
    for row, person in enumerate(people):
        if person == _NAMELESS:
            groups.append(row)
        else:
            groups.append(first_rows.setdefault(person, row))
    return np.array(groups)


def _first_impressions(arms: list[Select[Any]]) -> Select[Any]:
    row = predictions.c
    # Each arm is cut short by itself, since an index has its rows in order of time.
    firsts = []
    for arm in arms:
        first_of_arm = (
            arm.add_columns(row.predicted_at, row.id, row.features, row.clicked)
            .add_columns(row.visitor, row.placement)
            .where(row.clicked.is_not(None), IS_FIRST_SLOT)
            .order_by(row.predicted_at, row.id)
            .limit(DUEL_ROWS)
        )
        firsts.append(select(first_of_arm.subquery()))
    both = union_all(*firsts).subquery().c
    return select(*both).order_by(both.predicted_at, both.id).limit(DUEL_ROWS)
