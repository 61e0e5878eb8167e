"""The choices of `/rank` in detail: how each ad did over time, and for each kind of visitor."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import orjson
from sqlalchemy import Connection, Select, func, select

from adclick.evaluation.uncertainty import Interval, wilson_interval
from adclick.loop.store.database import LONG_PATIENCE, Database
from adclick.loop.store.schema import WAS_RANKED, predictions
from adclick.loop.store.settled import feature_columns
from adclick.model.inputs import FeatureSpec, rounded
from adclick.model.names import EMPTY_LEVEL, Value, level_of
from adclick.registry.card import Definition
from adclick.text import exact

DAYS, LATEST_ROWS = 14, 50_000
_PERIODS, _MOST_ADS, _MOST_LEVELS = 12, 6, 6
# With fewer impressions, a click rate says too little to show.
_FEWEST_SHOWN = 20


class Count(NamedTuple):
    shown: int = 0
    clicks: int = 0

    @property
    def click_rate(self) -> float | None:
        return self.clicks / self.shown if self.shown >= _FEWEST_SHOWN else None

    @property
    def interval(self) -> Interval:
        return wilson_interval(self.clicks / self.shown, self.shown)


@dataclass(frozen=True)
class Period:
    """A stretch of time, with a share of its choices and a count for each ad."""

    middle: float
    shares: list[float]
    counts: list[Count]


@dataclass(frozen=True)
class VisitorKind:
    """The visitors who share a level or a range of one feature, with a count for each ad."""

    name: str
    counts: list[Count]

    @property
    def winner(self) -> int | None:
        """Returns the index of the ad whose interval lies above every other shown ad's, if any."""
        intervals = {at: count.interval for at, count in enumerate(self.counts) if count.shown}
        if len(intervals) < 2:
            return None
        best = max(intervals, key=lambda at: intervals[at][0])
        lowest, _ = intervals.pop(best)
        return best if all(high < lowest for _, high in intervals.values()) else None


@dataclass(frozen=True)
class History:
    """The history of the ads that were chosen most. Figures for each ad follow `ads` in order."""

    ads: list[dict[str, Value]] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    # The kinds of visitor, by the name of the feature's column.
    kinds: dict[str, list[VisitorKind]] = field(default_factory=dict)


def read_history(database: Database, card: Definition) -> History:
    """Returns the choices of the last `DAYS` days, over every version with these features."""
    row = predictions.c
    since = database.now() - DAYS * 24 * 3600
    choices = select().where(
        WAS_RANKED, row.contract == card.feedback_key, row.predicted_at >= since
    )
    by_ad = choices.add_columns(row.candidate).group_by(row.candidate)
    most_chosen = by_ad.order_by(func.count().desc(), row.candidate).limit(_MOST_ADS)
    with database.transaction(patience=LONG_PATIENCE) as connection:
        # The ads are sorted by name, so that each keeps its colour from one look to the next.
        if not (ads := sorted(connection.scalars(most_chosen))):
            return History()
        periods = _periods(connection, choices, ads)
        kinds = _kinds(connection, choices, ads, card.features)
    return History(list(map(orjson.loads, ads)), periods, kinds)


def _periods(connection: Connection, choices: Select[Any], ads: list[str]) -> list[Period]:
    row = predictions.c
    ends = choices.add_columns(func.min(row.predicted_at), func.max(row.predicted_at))
    first, last = connection.execute(ends).one()
    length = (last - first + 0.001) / _PERIODS
    period = func.floor((row.predicted_at - first) / length).label("period")
    rows = choices.add_columns(period, row.candidate, row.clicked).subquery().c
    sums = func.count(), func.count(rows.clicked), func.count().filter(rows.clicked)
    query = select(rows.period, rows.candidate, *sums).group_by(rows.period, rows.candidate)
    chosen: dict[float, Counter[str]] = defaultdict(Counter)
    counts: dict[tuple[float, str], Count] = defaultdict(Count)
    for number, ad, times, shown, clicks in connection.execute(query):
        chosen[number][ad], counts[number, ad] = times, Count(shown, clicks)
    return [
        Period(
            middle=first + (number + 0.5) * length,
            shares=[times[ad] / times.total() for ad in ads],
            counts=[counts[number, ad] for ad in ads],
        )
        for number, times in sorted(chosen.items())
    ]


def _kinds(
    connection: Connection, choices: Select[Any], ads: list[str], features: Sequence[FeatureSpec]
) -> dict[str, list[VisitorKind]]:
    row = predictions.c
    shown = choices.where(row.clicked.is_not(None), row.candidate.in_(ads))
    latest = shown.order_by(row.predicted_at.desc()).limit(LATEST_ROWS)
    query = latest.add_columns(row.features, row.candidate, row.clicked)
    if not (rows := connection.execute(query).all()):
        return {}
    stored, chosen, clicked = zip(*rows, strict=True)
    columns = feature_columns(features, stored)
    of_the_ads = {name for ad in ads for name in orjson.loads(ad)}
    kinds = {}
    for feature in (feature for feature in features if feature.name not in of_the_ads):
        split = _ranges if feature.kind == "numeric" else _levels
        names, of_each_row = split(columns[feature.name])
        seen = Counter(zip(of_each_row, chosen, clicked, strict=True))
        kinds[feature.column] = [
            VisitorKind(name, [_count(seen[name, ad, True], seen[name, ad, False]) for ad in ads])
            for name in names
        ]
    return kinds


def _count(clicks: int, others: int) -> Count:
    return Count(clicks + others, clicks)


def _levels(cells: list[Value]) -> tuple[list[str], list[str]]:
    """Returns the commonest levels, and each row's level. As in the model, case is ignored."""
    spellings: dict[str, str] = {}
    levels = [level_of(cell) or EMPTY_LEVEL for cell in cells]
    levels = [spellings.setdefault(level.casefold(), level) for level in levels]
    return sorted(level for level, _ in Counter(levels).most_common(_MOST_LEVELS)), levels


def _ranges(cells: list[Value]) -> tuple[list[str], list[str]]:
    """Returns the names of a number's terciles, and each row's tercile."""
    values = np.array(cells, float)
    if not len(present := values[~np.isnan(values)]):
        return [], [EMPTY_LEVEL] * len(cells)
    thirds = np.quantile(present, [1 / 3, 2 / 3], method="lower")
    edges = sorted({rounded(edge, span=float(np.ptp(present))) for edge in thirds})
    low, high = exact(edges[0]), exact(edges[-1])
    middle = [f"over {low}, up to {high}"] if len(edges) > 1 else []
    names = [f"up to {low}", *middle, f"over {high}", EMPTY_LEVEL]
    places = np.where(np.isnan(values), len(names) - 1, np.searchsorted(edges, values))
    return [names[at] for at in np.unique(places)], [names[at] for at in places]
