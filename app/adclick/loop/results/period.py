"""The results of `/rank` in a period, by placement: its counts, its lift, and advice on each ad."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection, select

from adclick.evaluation.uncertainty import wilson_interval
from adclick.loop.results.advice import Adviser, Latest
from adclick.loop.results.earnings import (
    FEWEST_EFFECTIVE_CLICKS,
    Reward,
    by_group,
    earned,
    effective_clicks,
    effective_rows,
    reward_of,
    variance_of_sum,
    won,
)
from adclick.loop.results.figures import (
    MOST_ADS,
    Ad,
    AdvisedAd,
    Earned,
    PlacementResults,
    Results,
)
from adclick.loop.store.database import LONG_PATIENCE, Database
from adclick.loop.store.schema import WAS_RANKED, predictions
from adclick.loop.store.settled import settled_until
from adclick.loop.store.totals import DAY, Sums, SumsByAd, read_kept, sum_period, together
from adclick.model.inputs import OutcomeWords
from adclick.registry.card import Definition

_LATEST_IMPRESSIONS = 5_000
_LATEST_FOR_SHARES = 1_000
# Fewer clicks than this give no rate from which to tell how long the wait is.
_FEWEST_TO_FORESEE = 5


@dataclass(frozen=True)
class _Traffic:
    """The sums of each candidate: of every impression, and of the settled ones."""

    shown: dict[str, Sums]
    settled: dict[str, Sums]

    def most_shown(self) -> list[str]:
        impressions = {ad: sums["impressions"].sum() for ad, sums in self.shown.items()}
        return sorted(impressions, key=lambda ad: (-impressions[ad], ad))[:MOST_ADS]


@dataclass(frozen=True)
class Period:
    """What was recorded in a period, from which all of its figures follow."""

    since: float
    until: float
    settled: list[SumsByAd]
    # The impressions whose click window is still open.
    pending: SumsByAd
    latest: dict[str | None, Latest]
    words: OutcomeWords

    def results(self) -> Results:
        placements = [self._results_of(placement) for placement in self.latest]
        placements.sort(key=lambda found: (-found.impressions, found.placement or ""))
        return Results(
            since=datetime.fromtimestamp(self.since, UTC),
            until=datetime.fromtimestamp(self.until, UTC),
            placements=placements,
        )

    def earned_in_all(self) -> Earned | None:
        """Returns the earnings of all placements as one."""
        traffic = self._traffic(self.latest)
        reward = reward_of(together(traffic.shown.values()))
        return earned(together(traffic.settled.values()), reward)

    def ads_in_all(self) -> list[Ad]:
        """Returns the ads of all placements as one."""
        traffic = self._traffic(self.latest)
        reward = reward_of(together(traffic.shown.values()))
        shares = _shares(self.latest.values())
        ads = []
        for ad in traffic.most_shown():
            figures = _figures(ad, traffic.shown[ad], reward, shares)
            ads.append(Ad(**figures))
        return ads

    def _results_of(self, placement: str | None) -> PlacementResults:
        traffic = self._traffic([placement])
        shown = together(traffic.shown.values())
        settled = together(traffic.settled.values())
        reward = reward_of(shown)
        earnings = earned(settled, reward)
        adviser = Adviser(shown, settled, reward, self.latest[placement], self.until)
        shares = _shares([self.latest[placement]])
        ads = []
        for ad in traffic.most_shown():
            figures = _figures(ad, traffic.shown[ad], reward, shares)
            advice = adviser.advice(ad, traffic.shown[ad], traffic.settled[ad])
            ads.append(AdvisedAd(**figures, advice=advice))
        return PlacementResults(
            placement=placement,
            measure="clicks" if reward == "click" else "value",
            **_counts(shown, reward),
            lift=earnings.lift if earnings else None,
            interval=earnings.interval if earnings else None,
            waiting_for=None if earnings else _waiting_for(shown, reward, self.words),
            ads=ads,
        )

    def _traffic(self, placements: Iterable[str | None]) -> _Traffic:
        wanted = set(placements)
        shown = defaultdict(list)
        settled = defaultdict(list)
        for part in [*self.settled, self.pending]:
            for ad, sums in part.items():
                if ad.placement in wanted:
                    shown[ad.candidate].append(sums)
                    if part is not self.pending:
                        settled[ad.candidate].append(sums)
        return _Traffic(
            shown={ad: together(parts) for ad, parts in shown.items()},
            settled={ad: together(settled[ad]) for ad in shown},
        )


def read_results(
    database: Database,
    card: Definition,
    click_window: float,
    days: float = 7,
    placement: str | None = None,
) -> Results:
    """Returns the results of the last days: of one placement or, with None, of each."""
    now = database.now()
    with database.transaction(patience=LONG_PATIENCE) as connection:
        settled_by = settled_until(connection, card, now, click_window)
        period = read_period(connection, card, now - days * DAY, now, settled_by)
    results = period.results()
    if placement is None:
        return results
    named = [found for found in results.placements if found.placement == placement]
    return results.replacing(placements=named)


def read_period(
    connection: Connection, card: Definition, since: float, until: float, settled_by: float
) -> Period:
    """Reads a period, over all versions with these features. So a promotion starts nothing anew."""
    key = card.feedback_key
    kept = read_kept(connection, key, since)
    # Of pruned rows only whole days are left, so the period takes all of its first day, or none.
    first_day = since // DAY
    if _has_impressions_after(since, kept, first_day):
        since = first_day * DAY
    else:
        kept = _days_after(first_day, kept)

    settled_by = max(since, settled_by)
    settled = sum_period(connection, key, since, settled_by)
    pending = sum_period(connection, key, settled_by, until)
    placements = {ad.placement for ad in [*kept, *settled, *pending]}
    latest = {}
    for placement in placements:
        latest[placement] = _read_latest(connection, key, placement, since, until)
    return Period(since, until, [kept, settled], pending, latest, card.target.words)


def _has_impressions_after(time: float, by_ad: SumsByAd, day: float) -> bool:
    """Tells whether any impression of that day came after this time."""
    records = together(by_ad.values())
    of_the_day = records[records["day"] == day]
    return bool((of_the_day["latest"] > time).any())


def _days_after(day: float, by_ad: SumsByAd) -> SumsByAd:
    """Returns the records of later days, less the ads that have none."""
    later = {}
    for ad, sums in by_ad.items():
        is_later = sums["day"] > day
        if is_later.any():
            later[ad] = sums[is_later]
    return later


def _read_latest(
    connection: Connection, key: str, placement: str | None, since: float, until: float
) -> Latest:
    row = predictions.c
    # The margin keeps rounding from making a favourite of an even chance.
    favoured = (row.candidates == 1) | (row.propensity * row.candidates > 1.001)
    query = (
        select(row.predicted_at, row.candidate, favoured)
        .where(WAS_RANKED, row.contract == key, row.placement == placement)
        .where(row.predicted_at.between(since, until), row.clicked.is_not(None))
        .order_by(row.predicted_at.desc())
        .limit(_LATEST_IMPRESSIONS)
    )
    rows = connection.execute(query).all()
    return Latest(
        times=np.array([time for time, _, _ in rows], float),
        candidates=[candidate for _, candidate, _ in rows],
        favoured=np.array([is_favoured for _, _, is_favoured in rows], bool),
    )


def _shares(of_placements: Iterable[Latest]) -> dict[str, float]:
    """Returns each candidate's part of the latest impressions of these placements."""
    impressions: list[tuple[float, str]] = []
    for latest in of_placements:
        impressions += zip(latest.times[:_LATEST_FOR_SHARES], latest.candidates, strict=False)
    newest = sorted(impressions)[-_LATEST_FOR_SHARES:]
    counts = Counter(candidate for _, candidate in newest)
    return {candidate: count / len(newest) for candidate, count in counts.items()}


def _counts(sums: Sums, reward: Reward) -> dict[str, Any]:
    return {
        "impressions": int(sums["impressions"].sum()),
        "clicks": int(sums["impressions"] @ sums["clicked"]),
        "value": 0.0 if reward == "click" else float(sums[reward].sum()),
    }


def _figures(
    candidate: str, sums: Sums, reward: Reward, shares: Mapping[str, float]
) -> dict[str, Any]:
    """Returns the fields of an `Ad`."""
    counts = _counts(sums, reward)
    impressions = counts["impressions"]
    rate = counts["clicks"] / impressions
    # Where the same people come again, the groups vary more than single impressions would, and
    # the impressions count for that much less (the design effect).
    residuals = by_group(sums, sums["impressions"] * (sums["clicked"] - rate))
    independent_variance = impressions * rate * (1 - rate)
    design_effect = variance_of_sum(residuals) / independent_variance if 0 < rate < 1 else 1
    return counts | {
        "candidate": orjson.loads(candidate),
        "click_rate": rate,
        "interval": wilson_interval(rate, impressions / max(design_effect, 1)),
        "share": shares.get(candidate, 0.0),
    }


def _waiting_for(shown: Sums, reward: Reward, words: OutcomeWords) -> str:
    """Says why these impressions give no lift yet, and about how many more it takes."""
    choices = shown["choices"].sum()
    if not choices:
        return "A choice to compare: two or more candidates, and --explore above 0."
    if earned(shown, reward):
        return "The click window to pass for the latest impressions."
    clicks = effective_clicks(shown, reward)
    if clicks >= FEWEST_EFFECTIVE_CLICKS:
        return "More visitors: most of these impressions went to a few people."
    events = words.many if reward == "click" else f"{words.many} with a value"
    if not clicks or won(shown, "click").total.sum() < _FEWEST_TO_FORESEE:
        # Even if as many had won as it takes to foresee the wait, it would be this long.
        at_most = _FEWEST_TO_FORESEE * effective_rows(shown) / choices
        more = _rounded(choices * (FEWEST_EFFECTIVE_CLICKS / at_most - 1))
        return f"At least {more} more impressions: there are hardly any {events} yet."
    more = _rounded(choices * (FEWEST_EFFECTIVE_CLICKS / clicks - 1))
    return f"About {more} more impressions, for enough {events} on the ads that are seldom chosen."


def _rounded(impressions: float) -> str:
    """Writes a count to two significant digits, and as no less than 100."""
    two_digits = float(f"{max(impressions, 100):.2g}")
    return f"{two_digits:,.0f}"
