"""The choices of `/rank` in detail: how each ad did over time, and for each kind of visitor."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
from sqlalchemy import Connection, Select, case, func, select

from adclick.evaluation.uncertainty import Interval, wilson_interval
from adclick.loop.store.database import LONG_PATIENCE, Database, floats, joined
from adclick.loop.store.schema import WAS_RANKED, WAS_SHOWN_UNRANKED, predictions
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


_TallyByAd = dict[str, _Tally]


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
    of_placement = select().where(
        WAS_RANKED,
        row.contract == card.feedback_key,
        row.placement == placement,
    )
    with database.transaction(patience=LONG_PATIENCE) as connection:
        tallies = _count_by_period(connection, of_placement, since)
        # An ad is its features as JSON. Sorted, each keeps its colour from one look to the next.
        ads = sorted(_most_shown(tallies.values()))
        if not ads:
            return History()
        choices = of_placement.where(row.predicted_at >= since)
        return History(
            ads=[orjson.loads(ad) for ad in ads],
            periods=[_period(middle, of_ads, ads) for middle, of_ads in tallies.items()],
            kinds=_kinds(connection, choices, card.features),
        )


def read_predicted(database: Database, card: Definition, since: float) -> Count:
    """Counts the impressions since a time whose ad `/rank` did not choose."""
    row = predictions.c
    query = select(func.count(), func.count().filter(row.clicked)).where(
        WAS_SHOWN_UNRANKED,
        row.contract == card.feedback_key,
        row.predicted_at >= since,
    )
    with database.transaction(patience=LONG_PATIENCE) as connection:
        return Count(*connection.execute(query).one())


def _count_by_period(
    connection: Connection, choices: Select[Any], since: float
) -> dict[float, _TallyByAd]:
    """Cuts the time from the first choice to the last into equal periods, and counts each one's.

    The periods are given by their middles, and empty ones are left out.
    """
    row = predictions.c
    # An index has each end at hand, as long as a query asks for only one.
    times = choices.add_columns(row.predicted_at).where(row.predicted_at >= since).limit(1)
    first = connection.scalar(times.order_by(row.predicted_at))
    last = connection.scalar(times.order_by(row.predicted_at.desc()))
    if first is None or last is None:
        return {}
    # The extra millisecond puts the last choice inside the last period.
    edges = np.linspace(first, last + 0.001, _PERIODS + 1).tolist()

    by_ad = choices.add_columns(
        row.candidate,
        func.count().label("chosen"),
        func.count(row.clicked).label("shown"),
        func.count().filter(row.clicked).label("clicks"),
    ).group_by(row.candidate)
    tallies: dict[float, _TallyByAd] = defaultdict(dict)
    for start, end in pairwise(edges):
        middle = (start + end) / 2
        in_period = by_ad.where(row.predicted_at >= start, row.predicted_at < end)
        for sums in connection.execute(in_period):
            seen = Count(sums.shown, sums.clicks)
            tallies[middle][sums.candidate] = _Tally(sums.chosen, seen)
    return tallies


def _most_shown(periods: Iterable[_TallyByAd]) -> list[str]:
    impressions: Counter[str] = Counter()
    for of_ads in periods:
        for ad, tally in of_ads.items():
            impressions[ad] += tally.seen.shown
    shown = [ad for ad in impressions if impressions[ad]]
    shown.sort(key=lambda ad: (-impressions[ad], ad))
    return shown[:_MOST_CHARTED]


def _period(middle: float, of_ads: _TallyByAd, ads: list[str]) -> Period:
    all_choices = sum(tally.chosen for tally in of_ads.values())
    charted = [of_ads.get(ad, _Tally()) for ad in ads]
    return Period(
        middle=middle,
        shares=[tally.chosen / all_choices for tally in charted],
        counts=[tally.seen for tally in charted],
    )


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
    impression = latest.subquery().c
    query = select(
        joined(impression.features).label("features"),
        # A candidate's JSON may hold commas, but no line break.
        func.aggregate_strings(impression.candidate, "\n").label("candidates"),
        joined(case((impression.clicked, 1), else_=0)).label("outcomes"),
    )
    found = connection.execute(query).one()
    if not found.features:
        return {}
    columns = feature_columns(features, [found.features])
    chosen = found.candidates.split("\n")
    clicked = (floats(found.outcomes) > 0).tolist()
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
    level_by_cell = {}
    for cell in dict.fromkeys(cells):
        level = level_of(cell) or EMPTY_LEVEL
        level_by_cell[cell] = spellings.setdefault(level.casefold(), level)
    levels = [level_by_cell[cell] for cell in cells]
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
