"""How the current version does on recent traffic, and how far that has moved from training."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection, Select, case, func, select

from adclick.evaluation.drift import Drift
from adclick.evaluation.scores import Scores, chances_of_feedback
from adclick.loop.results.click_only import ClickOnly, find_click_only
from adclick.loop.results.earnings import Ad, Earned
from adclick.loop.results.trials import Arms
from adclick.loop.results.winnings import floats, joined, read_ads, read_arms, read_earned
from adclick.loop.store.database import LONG_PATIENCE, Database
from adclick.loop.store.schema import WAS_RECORDED_IN_FULL, predictions
from adclick.loop.store.settled import feature_columns
from adclick.registry.card import Card, Definition
from adclick.registry.folder import Trial

# The period lies before the click window, so a day of rows has settled however long the window is.
PERIOD = 24 * 3600
EVALUATION_ROWS = 100_000
DRIFT_ROWS = 10_000
CHECKED_ROWS = 20_000


@dataclass(frozen=True)
class Recent:
    card: Definition
    since: datetime
    until: datetime
    counts: dict[str, int]
    settled: Scores
    drift: dict[str, Drift]
    click_only: list[ClickOnly]
    earned: Earned | None
    ads: list[Ad]
    trial: Trial | None
    arms: Arms | None


def read_recent(
    database: Database,
    card: Definition,
    trial: Trial | None,
    tried: Definition | None,
    click_window: float,
) -> Recent:
    """Returns the version's figures on recent traffic. `tried` is the version on any trial."""
    row = predictions.c
    now = database.now()
    settled_by = now - click_window
    # An older row of this name came from a model folder that has since been replaced.
    since = max(settled_by - PERIOD, card.created_at.timestamp())
    recent = select().where(
        row.contract == card.feedback_key, row.version == card.version, row.predicted_at >= since
    )
    newest_first = recent.order_by(row.predicted_at.desc())
    with database.transaction(patience=LONG_PATIENCE) as connection:
        counts = connection.execute(
            recent.add_columns(
                func.count().label("predictions"),
                func.count(row.clicked).label("shown"),
                func.count().filter(row.clicked).label("clicked"),
                func.count(row.clicked).filter(row.predicted_at > settled_by).label("pending"),
            )
        ).one()
        return Recent(
            card=card,
            since=datetime.fromtimestamp(since, UTC),
            until=datetime.fromtimestamp(now, UTC),
            counts=counts._asdict(),
            settled=_scores(connection, recent.where(row.predicted_at <= settled_by), card),
            drift=_drift(connection, newest_first, card),
            click_only=_click_only(connection, card, settled_by),
            earned=read_earned(connection, card, settled_by - PERIOD, settled_by),
            ads=read_ads(connection, card, settled_by - PERIOD),
            trial=trial,
            arms=read_arms(connection, trial, card, tried, settled_by) if trial and tried else None,
        )


def _scores(connection: Connection, settled: Select[Any], card: Definition) -> Scores:
    """Returns the latest rows with feedback, each weighted by the inverse of its chance of any."""
    row = predictions.c
    rows = settled.add_columns(row.probability, row.clicked)
    rows = rows.order_by(row.predicted_at.desc()).limit(EVALUATION_ROWS)
    visitors = rows.subquery().c
    sides = visitors.probability < card.threshold, visitors.probability >= card.threshold
    counts = func.count(), func.count(visitors.clicked)
    by_side = select(*(count.filter(side) for count in counts for side in sides))
    by_prediction = np.array(connection.execute(by_side).one(), float)
    latest = rows.where(row.clicked.is_not(None)).subquery().c
    text = joined(latest.probability)
    query = select(text.filter(latest.clicked), text.filter(~latest.clicked))
    clicks, others = map(floats, connection.execute(query).one())
    probabilities = np.r_[clicks, others]
    chances = chances_of_feedback(*by_prediction.reshape(2, 2))
    weights = 1 / chances[(probabilities >= card.threshold).astype(np.intp)]
    return Scores(probabilities, np.arange(len(probabilities)) < len(clicks), weights)


def _click_only(connection: Connection, card: Definition, settled_by: float) -> list[ClickOnly]:
    """Looks in the latest rows for kinds of visitor whose feedback is only ever a click.

    The version before counts too, so that a retraining does not hide them.
    """
    row, rows = predictions.c, list[Any]()
    outcome = case((row.clicked, "1"), (~row.clicked, "0"), else_="-1")
    before = card.training.builds_on if isinstance(card, Card) else None
    for version in filter(None, [card.version, before]):
        latest = (
            select(row.features, row.probability, outcome.label("outcome"), row.predicted_at)
            .where(row.version == version, row.contract == card.feedback_key)
            .where(row.predicted_at.between(settled_by - PERIOD, settled_by))
            .order_by(row.predicted_at.desc())
            .limit(CHECKED_ROWS)
        )
        rows.append(connection.execute(select(*map(joined, latest.subquery().c))).one())
    features, *numbers = (",".join(filter(None, column)) for column in zip(*rows, strict=True))
    probabilities, outcomes, times = map(floats, numbers)
    order = np.argsort(times, kind="stable")[-CHECKED_ROWS:]
    columns = {
        name: np.array(cells, object)[order]
        for name, cells in feature_columns(card.features, [features]).items()
    }
    probabilities, outcomes = probabilities[order], outcomes[order]
    return find_click_only(card.features, columns, probabilities, outcomes > 0, outcomes >= 0)[0]


def _drift(connection: Connection, recent: Select[Any], card: Definition) -> dict[str, Drift]:
    """Returns the drift of each feature and of the probability, for the visitors alone.

    `/rank` favours some candidates on purpose. So its rows say nothing of the drift of a
    candidate's features, nor of the probability, which follows from them.
    """
    if not isinstance(card, Card):
        return {}
    row = predictions.c
    rows = recent.add_columns(row.features, row.probability, row.candidate)
    latest = rows.where(WAS_RECORDED_IN_FULL).limit(DRIFT_ROWS).subquery().c
    query = select(
        joined(latest.features),
        joined(func.coalesce(latest.candidate, "{}")),
        joined(latest.probability).filter(latest.candidate.is_(None)),
    )
    features, candidates, probabilities = connection.execute(query).one()
    chosen = orjson.loads(f"[{candidates or ''}]")
    drift = {}
    columns = feature_columns(card.features, [features or ""])
    for feature in card.features:
        name = feature.name
        cells = zip(columns[name], chosen, strict=True)
        of_visitors: Any = [cell for cell, ad in cells if name not in ad]
        if feature.kind == "numeric":
            of_visitors = feature.without_codes(np.asarray(of_visitors, float))
        if name in card.histograms:  # A declared feature has no reference until it is trained on.
            drift[name] = card.histograms[name].drift(of_visitors)
    return drift | {"probability": card.histograms["probability"].drift(floats(probabilities))}
