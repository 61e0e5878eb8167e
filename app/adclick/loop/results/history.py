"""The choices of `/rank` in detail: how each ad did over time, and for each kind of visitor."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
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
from adclick.text import exact, ranges_between

LATEST_ROWS = 50_000
_PERIODS = 12
_MOST_CHARTED = 6
_MOST_LEVELS = 6
# With fewer impressions, a click rate says too little to show.
_FEWEST_SHOWN = 20
# An ad is too new to rival the leader until the leader's rate would have given it so many clicks.
_FEWEST_EXPECTED_CLICKS = 10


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


class AdCount(NamedTuple):
    candidate: dict[str, Value]
    seen: Count


@dataclass(frozen=True)
class VisitorKind:
    """The visitors who share a level or a range of one feature, and every ad that they saw."""

    name: str
    # The leader comes first: of the ads that have a rate, the one whose interval starts highest.
    ads: list[AdCount]

    @property
    def winner(self) -> AdCount | None:
        """Returns the leader if it beats some ad, and all others but those that are too new."""
        leader = self.ads[0]
        unbeaten = self._unbeaten()
        beats_some = len(unbeaten) < len(self.ads) - 1
        if leader.seen.click_rate and beats_some and len(unbeaten) == self.too_new:
            return leader
        return None

    @property
    def too_new(self) -> int:
        """Counts the ads that are not beaten, but were shown too seldom to be compared."""
        rate = self.ads[0].seen.click_rate or 0
        return sum(
            count.click_rate is None or count.shown * rate < _FEWEST_EXPECTED_CLICKS
            for count in self._unbeaten()
        )

    def _unbeaten(self) -> list[Count]:
        """Returns the counts of the other ads whose intervals reach the leader's."""
        leader, *others = self.ads
        leaders_low, _ = leader.seen.interval
        unbeaten = []
        for ad in others:
            _, high = ad.seen.interval
            if high >= leaders_low:
                unbeaten.append(ad.seen)
        return unbeaten


@dataclass(frozen=True)
class History:
    """The history of one placement."""

    # The ads that were chosen most. The figures of each period follow them in order.
    ads: list[dict[str, Value]] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    # The kinds of visitor, by the name of the feature's column.
    kinds: dict[str, list[VisitorKind]] = field(default_factory=dict)


class _Tally(NamedTuple):
    """How often an ad was chosen, and what feedback came of that."""

    chosen: int = 0
    seen: Count = Count()


class _Grouping(NamedTuple):
    """A division of the rows by one feature."""

    # The names of the kinds to show. A row may be of another kind.
    names: list[str]
    name_of_row: list[str]


def read_history(
    database: Database, card: Definition, since: float = 0, placement: str | None = None
) -> History:
    """Returns a placement's choices since a time, over every version with these features.

    None stands for the requests that named no placement.
    """
    row = predictions.c
    choices = select().where(
        WAS_RANKED,
        row.contract == card.feedback_key,
        row.placement == placement,
        row.predicted_at >= since,
    )
    most_chosen = (
        choices.add_columns(row.candidate)
        .where(row.clicked.is_not(None))
        .group_by(row.candidate)
        .order_by(func.count().desc(), row.candidate)
        .limit(_MOST_CHARTED)
    )
    with database.transaction(patience=LONG_PATIENCE) as connection:
        # An ad is its features as JSON. Sorted, each keeps its colour from one look to the next.
        ads = sorted(connection.scalars(most_chosen))
        if not ads:
            return History()
        return History(
            ads=[orjson.loads(ad) for ad in ads],
            periods=_periods(connection, choices, ads),
            kinds=_kinds(connection, choices, card.features),
        )


def read_predicted(database: Database, card: Definition, since: float) -> Count:
    """Counts the impressions since a time whose ad `/rank` did not choose."""
    row = predictions.c
    query = select(func.count(row.clicked), func.count().filter(row.clicked)).where(
        row.contract == card.feedback_key,
        row.candidate.is_(None),
        row.predicted_at >= since,
    )
    with database.transaction(patience=LONG_PATIENCE) as connection:
        return Count(*connection.execute(query).one())


def _periods(connection: Connection, choices: Select[Any], ads: list[str]) -> list[Period]:
    """Cuts the time from the first choice to the last into equal periods, less any empty ones."""
    row = predictions.c
    ends = choices.add_columns(func.min(row.predicted_at), func.max(row.predicted_at))
    first, last = connection.execute(ends).one()
    # The extra millisecond puts the last choice inside the last period.
    length = (last - first + 0.001) / _PERIODS
    period = func.floor((row.predicted_at - first) / length).label("period")
    dated = choices.add_columns(period, row.candidate, row.clicked)

    periods = []
    for number, of_ads in sorted(_count_by_period(connection, dated).items()):
        all_choices = sum(tally.chosen for tally in of_ads.values())
        charted = [of_ads.get(ad, _Tally()) for ad in ads]
        periods.append(
            Period(
                middle=first + (number + 0.5) * length,
                shares=[tally.chosen / all_choices for tally in charted],
                counts=[tally.seen for tally in charted],
            )
        )
    return periods


def _count_by_period(connection: Connection, dated: Select[Any]) -> dict[float, dict[str, _Tally]]:
    """Counts the choices by their period's number, and then by the ad."""
    choice = dated.subquery().c
    query = select(
        choice.period,
        choice.candidate,
        func.count().label("chosen"),
        func.count(choice.clicked).label("shown"),
        func.count().filter(choice.clicked).label("clicks"),
    ).group_by(choice.period, choice.candidate)

    tallies: dict[float, dict[str, _Tally]] = defaultdict(dict)
    for sums in connection.execute(query):
        seen = Count(sums.shown, sums.clicks)
        tallies[sums.period][sums.candidate] = _Tally(sums.chosen, seen)
    return tallies


def _kinds(
    connection: Connection, choices: Select[Any], features: Sequence[FeatureSpec]
) -> dict[str, list[VisitorKind]]:
    """Counts the latest impressions of each ad, by each of the visitors' own features."""
    row = predictions.c
    latest = (
        choices.add_columns(row.features, row.candidate, row.clicked)
        .where(row.clicked.is_not(None))
        .order_by(row.predicted_at.desc())
        .limit(LATEST_ROWS)
    )
    impressions = connection.execute(latest).all()
    if not impressions:
        return {}
    visitors, chosen, clicked = zip(*impressions, strict=True)
    columns = feature_columns(features, visitors)
    ad_features: set[str] = set()
    for ad in set(chosen):
        ad_features.update(orjson.loads(ad))

    kinds = {}
    for feature in features:
        if feature.name in ad_features:
            continue
        cells = columns[feature.name]
        grouping = _by_tercile(cells) if feature.kind == "numeric" else _by_level(cells)
        kinds[feature.column] = _count_by_kind(grouping, chosen, clicked)
    return kinds


def _count_by_kind(
    grouping: _Grouping, chosen: Sequence[str], clicked: Sequence[bool]
) -> list[VisitorKind]:
    # Both count by the kind's name and the ad.
    rows = list(zip(grouping.name_of_row, chosen, strict=True))
    impressions = Counter(rows)
    clicks = Counter(compress(rows, clicked))
    ads_of_kind = defaultdict(list)
    for (name, ad), shown in sorted(impressions.items()):
        count = Count(shown, clicks[name, ad])
        ads_of_kind[name].append(AdCount(orjson.loads(ad), count))
    kinds = []
    for name in grouping.names:
        leader_first = sorted(ads_of_kind[name], key=_standing, reverse=True)
        kinds.append(VisitorKind(name, leader_first))
    return kinds


def _standing(ad: AdCount) -> float:
    """Returns where the ad's interval starts. An ad that has no rate yet stands below all."""
    return -1 if ad.seen.click_rate is None else ad.seen.interval[0]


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
    names = ranges_between([exact(edge) for edge in edges])
    names.append(EMPTY_LEVEL)
    codes = np.searchsorted(edges, values)
    codes[is_empty] = len(names) - 1
    return _Grouping(
        names=[names[code] for code in np.unique(codes)],
        name_of_row=[names[code] for code in codes],
    )
