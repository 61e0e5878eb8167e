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

DAYS = 14
LATEST_ROWS = 50_000
_PERIODS = 12
_MOST_ADS = 6
_MOST_LEVELS = 6
# With fewer impressions, a click rate says too little to show.
_FEWEST_SHOWN = 20


class Count(NamedTuple):
    """An ad's impressions, and the clicks among them."""

    shown: int = 0
    clicks: int = 0

    @property
    def click_rate(self) -> float | None:
        if self.shown < _FEWEST_SHOWN:
            return None
        return self.clicks / self.shown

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
        lows = {}
        highs = {}
        for ad, count in enumerate(self.counts):
            if count.shown:
                lows[ad], highs[ad] = count.interval
        if len(lows) < 2:
            return None
        best = max(lows, key=lambda ad: lows[ad])
        del highs[best]
        return best if lows[best] > max(highs.values()) else None


@dataclass(frozen=True)
class History:
    """The history of the ads that were chosen most. Figures for each ad follow `ads` in order."""

    ads: list[dict[str, Value]] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    # The kinds of visitor, by the name of the feature's column.
    kinds: dict[str, list[VisitorKind]] = field(default_factory=dict)


class _Grouping(NamedTuple):
    """A division of the rows by one feature."""

    # The names of the kinds to show. A row may be of another kind.
    names: list[str]
    name_of_row: list[str]


def read_history(database: Database, card: Definition) -> History:
    """Returns the choices of the last `DAYS` days, over every version with these features."""
    row = predictions.c
    since = database.now() - DAYS * 24 * 3600
    choices = select().where(
        WAS_RANKED,
        row.contract == card.feedback_key,
        row.predicted_at >= since,
    )
    most_chosen = (
        choices.add_columns(row.candidate)
        .group_by(row.candidate)
        .order_by(func.count().desc(), row.candidate)
        .limit(_MOST_ADS)
    )
    with database.transaction(patience=LONG_PATIENCE) as connection:
        # An ad is its features as JSON. Sorted, each keeps its colour from one look to the next.
        ads = sorted(connection.scalars(most_chosen))
        if not ads:
            return History()
        return History(
            ads=[orjson.loads(ad) for ad in ads],
            periods=_periods(connection, choices, ads),
            kinds=_kinds(connection, choices, ads, card.features),
        )


def _periods(connection: Connection, choices: Select[Any], ads: list[str]) -> list[Period]:
    """Cuts the time from the first choice to the last into equal periods, less any empty ones."""
    row = predictions.c
    ends = choices.add_columns(func.min(row.predicted_at), func.max(row.predicted_at))
    first, last = connection.execute(ends).one()
    # The extra millisecond puts the last choice inside the last period.
    length = (last - first + 0.001) / _PERIODS
    period = func.floor((row.predicted_at - first) / length).label("period")
    dated = choices.add_columns(period, row.candidate, row.clicked).subquery().c
    query = select(
        dated.period,
        dated.candidate,
        func.count().label("chosen"),
        func.count(dated.clicked).label("shown"),
        func.count().filter(dated.clicked).label("clicks"),
    ).group_by(dated.period, dated.candidate)

    # Both are by the period's number, and then by the ad.
    times_chosen: dict[float, Counter[str]] = defaultdict(Counter)
    counts: dict[float, dict[str, Count]] = defaultdict(dict)
    for sums in connection.execute(query):
        times_chosen[sums.period][sums.candidate] = sums.chosen
        counts[sums.period][sums.candidate] = Count(sums.shown, sums.clicks)

    periods = []
    for number, chosen in sorted(times_chosen.items()):
        periods.append(
            Period(
                middle=first + (number + 0.5) * length,
                shares=[chosen[ad] / chosen.total() for ad in ads],
                counts=[counts[number].get(ad, Count()) for ad in ads],
            )
        )
    return periods


def _kinds(
    connection: Connection, choices: Select[Any], ads: list[str], features: Sequence[FeatureSpec]
) -> dict[str, list[VisitorKind]]:
    """Counts the latest impressions of each ad, by each of the visitors' own features."""
    row = predictions.c
    latest = (
        choices.add_columns(row.features, row.candidate, row.clicked)
        .where(row.clicked.is_not(None), row.candidate.in_(ads))
        .order_by(row.predicted_at.desc())
        .limit(LATEST_ROWS)
    )
    impressions = connection.execute(latest).all()
    if not impressions:
        return {}
    visitors, chosen, clicked = zip(*impressions, strict=True)
    columns = feature_columns(features, visitors)
    ad_features: set[str] = set()
    for ad in ads:
        ad_features.update(orjson.loads(ad))

    kinds = {}
    for feature in features:
        if feature.name in ad_features:
            continue
        cells = columns[feature.name]
        grouping = _by_tercile(cells) if feature.kind == "numeric" else _by_level(cells)
        kinds[feature.column] = _count_by_kind(grouping, chosen, clicked, ads)
    return kinds


def _count_by_kind(
    grouping: _Grouping, chosen: Sequence[str], clicked: Sequence[bool], ads: list[str]
) -> list[VisitorKind]:
    tally = Counter(zip(grouping.name_of_row, chosen, clicked, strict=True))
    kinds = []
    for name in grouping.names:
        counts = []
        for ad in ads:
            clicks = tally[name, ad, True]
            non_clicks = tally[name, ad, False]
            counts.append(Count(shown=clicks + non_clicks, clicks=clicks))
        kinds.append(VisitorKind(name, counts))
    return kinds


def _by_level(cells: list[Value]) -> _Grouping:
    """Groups the rows by level, and shows the commonest. As in the model, case is ignored."""
    spellings: dict[str, str] = {}
    levels = []
    for cell in cells:
        level = level_of(cell) or EMPTY_LEVEL
        first_spelling = spellings.setdefault(level.casefold(), level)
        levels.append(first_spelling)
    commonest = Counter(levels).most_common(_MOST_LEVELS)
    names = sorted(level for level, _ in commonest)
    return _Grouping(names, levels)


def _by_tercile(cells: list[Value]) -> _Grouping:
    """Groups the rows by a number's terciles, and shows those that hold a row."""
    values = np.array(cells, float)
    is_empty = np.isnan(values)
    present = values[~is_empty]
    if not len(present):
        return _Grouping([], [EMPTY_LEVEL] * len(cells))

    terciles = np.quantile(present, [1 / 3, 2 / 3], method="lower")
    span = float(np.ptp(present))
    edges = sorted({rounded(tercile, span=span) for tercile in terciles})
    low = exact(edges[0])
    high = exact(edges[-1])
    names = [f"up to {low}"]
    if len(edges) > 1:
        names.append(f"over {low}, up to {high}")
    names += [f"over {high}", EMPTY_LEVEL]

    codes = np.searchsorted(edges, values)
    codes[is_empty] = len(names) - 1
    return _Grouping(
        names=[names[code] for code in np.unique(codes)],
        name_of_row=[names[code] for code in codes],
    )
