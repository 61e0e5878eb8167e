"""How the current version does on recent traffic, and how far that has moved from training."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import orjson
from sqlalchemy import Connection, Select, case, func, select

from adclick.evaluation.drift import Drift
from adclick.evaluation.scores import Scores, chances_of_feedback
from adclick.loop.results.arms import read_arms
from adclick.loop.results.click_only import ClickOnly, find_click_only
from adclick.loop.results.figures import Ad, Earned, PlacementResults
from adclick.loop.results.period import read_period
from adclick.loop.results.strata import Strata, levelled, parsed_strata
from adclick.loop.results.trials import Arms
from adclick.loop.store.database import LONG_PATIENCE, Database, floats, joined
from adclick.loop.store.schema import WAS_RECORDED_IN_FULL, predictions
from adclick.loop.store.settled import (
    IS_FIRST_SLOT,
    feature_columns,
    joined_placements,
    settled_until,
)
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import Feature
from adclick.model.names import Value
from adclick.registry.card import Card, Definition
from adclick.registry.folder import Trial

# The period lies before the click window, so a day of rows has settled however long the window is.
PERIOD = 24 * 3600
EVALUATION_ROWS = 100_000
DRIFT_ROWS = 10_000
CHECKED_ROWS = 20_000
# This stands for a null outcome, which `joined` would skip. A click is 1, and a non-click is 0.
_NO_FEEDBACK = -1


@dataclass(frozen=True)
class Recent:
    """A version's live figures. A row is settled once its click window has passed."""

    card: Definition
    since: datetime
    until: datetime
    counts: dict[str, int]
    settled: Scores
    drift: dict[str, Drift]
    click_only: list[ClickOnly]
    earned: Earned | None
    ads: list[Ad]
    placements: list[PlacementResults]
    trial: Trial | None
    arms: Arms | None


@dataclass(frozen=True)
class Signs:
    """Those of the live figures that may call for action."""

    counts: dict[str, int]
    drift: dict[str, Drift]
    click_only: list[ClickOnly]
    trial: Trial | None
    arms: Arms | None


class _Labelled(NamedTuple):
    """Rows that have feedback. Each array has the shape (rows,)."""

    probabilities: Floats
    clicked: Bools
    strata: Strata


def read_recent(
    database: Database,
    card: Definition,
    trial: Trial | None,
    tried: Definition | None,
    click_window: float,
    earlier: Recent | None = None,
) -> Recent:
    """Returns the version's figures on recent traffic. `tried` is the version on any trial.

    `earlier` is the last reading, whose figures of a large trial may still serve.
    """
    row = predictions.c
    now = database.now()
    with database.transaction(patience=LONG_PATIENCE) as connection:
        settled_by = settled_until(connection, card, now, click_window)
    period_start = settled_by - PERIOD
    since = _start_of_version(card, settled_by)
    recent = _rows_since(card, since)
    settled = recent.where(row.predicted_at <= settled_by)
    with database.transaction(patience=LONG_PATIENCE) as connection:
        arms = None
        if trial and tried:
            last = earlier.arms if earlier and earlier.trial == trial else None
            arms = read_arms(connection, trial, card, tried, settled_by, last)
        period = read_period(connection, card, period_start, now, settled_by)
        return Recent(
            card=card,
            since=datetime.fromtimestamp(since, UTC),
            until=datetime.fromtimestamp(now, UTC),
            counts=_counts(connection, recent, settled_by),
            settled=_scores(connection, settled, card.threshold),
            drift=_drift(connection, recent, card),
            click_only=_click_only(connection, card, settled_by),
            earned=period.earned_in_all(),
            ads=period.ads_in_all(),
            placements=period.results().placements,
            trial=trial,
            arms=arms,
        )


def read_signs(
    database: Database,
    card: Definition,
    trial: Trial | None,
    tried: Definition | None,
    click_window: float,
) -> Signs:
    """Returns the signs alone, without the work of an evaluation and of the day's results.

    Click-only callers are sought in unsettled rows too. That warns at once, but a non-click may
    still be on its way.
    """
    now = database.now()
    with database.transaction(patience=LONG_PATIENCE) as connection:
        settled_by = settled_until(connection, card, now, click_window)
        recent = _rows_since(card, _start_of_version(card, settled_by))
        arms = None
        if trial and tried:
            arms = read_arms(connection, trial, card, tried, settled_by)
        click_only = _click_only(connection, card, settled_by)
        return Signs(
            counts=_counts(connection, recent, settled_by),
            drift=_drift(connection, recent, card),
            click_only=click_only or _click_only(connection, card, now),
            trial=trial,
            arms=arms,
        )


def _start_of_version(card: Definition, settled_by: float) -> float:
    """Returns the time from which a version's own rows count."""
    # An older row of this name came from a model folder that has since been replaced.
    return max(settled_by - PERIOD, card.created_at.timestamp())


def _rows_since(card: Definition, since: float) -> Select[Any]:
    """Selects a version's rows, with no columns yet."""
    row = predictions.c
    return select().where(
        row.contract == card.feedback_key,
        row.version == card.version,
        row.predicted_at >= since,
    )


def _counts(connection: Connection, recent: Select[Any], settled_by: float) -> dict[str, int]:
    row = predictions.c
    with_feedback = func.count(row.clicked)
    query = recent.add_columns(
        func.count().label("predictions"),
        with_feedback.label("shown"),
        func.count().filter(row.clicked).label("clicked"),
        with_feedback.filter(row.predicted_at > settled_by).label("pending"),
    )
    return connection.execute(query).one()._asdict()


def _scores(connection: Connection, settled: Select[Any], threshold: float) -> Scores:
    """Returns the latest rows with feedback, each weighted by the inverse of its chance of any."""
    row = predictions.c
    first_slots = settled.add_columns(row.probability, row.clicked, row.placement).where(
        IS_FIRST_SLOT
    )
    latest = _latest(first_slots, EVALUATION_ROWS)
    chances = _chances_of_feedback(connection, latest, threshold)

    labelled = _read_labelled(connection, latest)
    predicted = (labelled.probabilities >= threshold).astype(np.intp)
    scores = Scores(labelled.probabilities, labelled.clicked, weights=1 / chances[predicted])
    return levelled(scores, labelled.strata)


def _latest(rows: Select[Any], count: int) -> Select[Any]:
    return rows.order_by(predictions.c.predicted_at.desc()).limit(count)


def _read_labelled(connection: Connection, rows: Select[Any]) -> _Labelled:
    """Returns those of the rows that have feedback, the clicks first."""
    row = rows.where(predictions.c.clicked.is_not(None)).subquery().c
    probabilities = joined(row.probability)
    placements = joined_placements(row.placement)
    query = select(
        placements.filter(row.clicked).label("placements_of_clicks"),
        placements.filter(~row.clicked).label("placements_of_non_clicks"),
        probabilities.filter(row.clicked).label("clicks"),
        probabilities.filter(~row.clicked).label("non_clicks"),
    )
    found = connection.execute(query).one()
    of_clicks = floats(found.clicks)
    of_non_clicks = floats(found.non_clicks)
    names = _rejoined([found.placements_of_clicks, found.placements_of_non_clicks])
    return _Labelled(
        probabilities=np.append(of_clicks, of_non_clicks),
        clicked=np.repeat([True, False], [len(of_clicks), len(of_non_clicks)]),
        strata=parsed_strata(names),
    )


def _rejoined(joined_columns: Iterable[str | None]) -> str:
    """Makes one string of several that `joined` gave."""
    return ",".join(filter(None, joined_columns))


def _chances_of_feedback(connection: Connection, rows: Select[Any], threshold: float) -> Floats:
    """Returns the relative chances of feedback where the prediction was 0, and where it was 1."""
    row = rows.subquery().c
    predicted_0 = row.probability < threshold
    predicted_1 = row.probability >= threshold
    query = select(
        func.count().filter(predicted_0),
        func.count().filter(predicted_1),
        func.count(row.clicked).filter(predicted_0),
        func.count(row.clicked).filter(predicted_1),
    )
    counts = np.array(connection.execute(query).one(), float)
    all_rows, with_feedback = counts.reshape(2, 2)
    return chances_of_feedback(all_rows, with_feedback)


def _click_only(connection: Connection, card: Definition, settled_by: float) -> list[ClickOnly]:
    """Looks in the latest rows for kinds of visitor whose feedback is only ever a click."""
    versions = [card.version]
    # The version before counts too, so that a retraining does not hide them.
    if isinstance(card, Card) and card.training.builds_on:
        versions.append(card.training.builds_on)
    parts = []
    for version in versions:
        query = _rows_to_check(card.feedback_key, version, settled_by)
        parts.append(connection.execute(query).one())

    def of_all_versions(column: str) -> str:
        return _rejoined(getattr(part, column) for part in parts)

    times = floats(of_all_versions("times"))
    latest = np.argsort(times, kind="stable")[-CHECKED_ROWS:]
    probabilities = floats(of_all_versions("probabilities"))[latest]
    outcomes = floats(of_all_versions("outcomes"))[latest]
    visitors = feature_columns(card.features, [of_all_versions("features")])
    columns = {name: np.array(cells, object)[latest] for name, cells in visitors.items()}
    findings = find_click_only(
        card,
        columns,
        probabilities,
        clicked=outcomes == 1,
        has_feedback=outcomes != _NO_FEEDBACK,
        strata=parsed_strata(of_all_versions("placements")).take(latest),
    )
    return findings.kinds


def _rows_to_check(key: str, version: str, settled_by: float) -> Select[Any]:
    """Selects a version's latest settled rows, with each column joined into one string."""
    row = predictions.c
    outcome = case((row.clicked, "1"), (~row.clicked, "0"), else_=str(_NO_FEEDBACK))
    query = (
        select(row.features, row.probability, outcome.label("outcome"), row.predicted_at)
        .add_columns(row.placement)
        .where(row.version == version, row.contract == key)
        .where(row.predicted_at.between(settled_by - PERIOD, settled_by))
    )
    latest = _latest(query, CHECKED_ROWS).subquery().c
    return select(
        joined(latest.features).label("features"),
        joined(latest.probability).label("probabilities"),
        joined(latest.outcome).label("outcomes"),
        joined(latest.predicted_at).label("times"),
        joined_placements(latest.placement).label("placements"),
    )


def _drift(connection: Connection, recent: Select[Any], card: Definition) -> dict[str, Drift]:
    """Returns the drift of each feature and of the probability, for the visitors alone.

    `/rank` favours some candidates on purpose. So its rows say nothing of the drift of a
    candidate's features, nor of the probability, which follows from them.
    """
    if not isinstance(card, Card):
        return {}
    row = predictions.c
    rows = recent.add_columns(row.features, row.probability, row.candidate)
    latest = _latest(rows.where(WAS_RECORDED_IN_FULL), DRIFT_ROWS).subquery().c
    query = select(
        joined(latest.features).label("features"),
        joined(func.coalesce(latest.candidate, "{}")).label("candidates"),
        joined(latest.probability).filter(latest.candidate.is_(None)).label("probabilities"),
    )
    found = connection.execute(query).one()
    columns = feature_columns(card.features, [found.features or ""])
    # Each row's chosen candidate. It has no features where the row is not from `/rank`.
    candidates = orjson.loads(f"[{found.candidates or ''}]")

    drift = {}
    for feature in card.features:
        name = feature.name
        if name not in card.histograms:
            continue  # A declared feature has no reference until it is trained on.
        cells = _of_visitors(feature, columns[name], candidates)
        drift[name] = card.histograms[name].drift(cells)
    probabilities = floats(found.probabilities)
    drift["probability"] = card.histograms["probability"].drift(probabilities)
    return drift


def _of_visitors(feature: Feature, cells: list[Value], candidates: list[dict[str, Value]]) -> Any:
    """Returns a feature's cells, less those of the rows in which the candidate gave it."""
    own = []
    for cell, candidate in zip(cells, candidates, strict=True):
        if feature.name not in candidate:
            own.append(cell)
    if feature.kind == "numeric":
        return feature.without_codes(np.asarray(own, float))
    return own
