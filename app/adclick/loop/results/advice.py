"""Which ads of a placement to keep, and which to drop.

Raw click rates mislead, since each ad gets the visitors who suit it. So an ad is judged by what it
would win if all who were offered it saw it, against what the placement won on the same days. An ad
that loses so may still be the best for some visitors. It stays while `/rank` favours it for them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adclick.loop.results.earnings import (
    FEWEST_GROUPS,
    Reward,
    T,
    by_group,
    effective_groups,
    variance_of_sum,
    won,
)
from adclick.loop.results.figures import Advice
from adclick.loop.store.totals import DAY, Sums
from adclick.model.arrays import Bools, Floats

# As parts of what the placement wins: an ad is surely below the first, or surely above the second.
_DROP_BELOW = 0.9
_KEEP_ABOVE = 0.8
# An ad has an audience where it was the favourite in this part of the latest impressions.
_SMALLEST_AUDIENCE = 0.01
_LATEST_FOR_AUDIENCE = 2_000
# `/rank` also favours an ad that it knows little of. After so many clicks, it knows.
_FEWEST_CLICKS = 20
# An ad that is still offered misses so many expected impressions once in 3,000 times.
_MISSED_IMPRESSIONS = 8
_LONGEST_PAUSE = 7 * DAY


class Latest(NamedTuple):
    """A placement's latest impressions, the newest first. Each has the shape (impressions,)."""

    times: Floats
    candidates: list[str]
    # Whether the ad had more than an even chance, or was the only one with any.
    favoured: Bools


class _Evidence(NamedTuple):
    """An ad's weighted reward, beside what the placement's own rates would have given it."""

    observed: float
    expected: float
    # The variance of `observed`: between the groups, and if the ad won what was expected.
    variance: float
    expected_variance: float

    def standard_errors_above(self, part: float) -> float:
        """Returns the score test's z. Few clicks vary too little, so the larger variance counts."""
        variance = max(self.variance, part * self.expected_variance)
        return (self.observed - part * self.expected) / math.sqrt(variance)


def _by_day(sums: Sums, figures: Floats) -> Floats:
    """Adds up a figure of each record within each day that occurs, the earliest first."""
    _, day_of_record = np.unique(sums["day"], return_inverse=True)
    return np.asarray(np.bincount(day_of_record, figures), float)


@dataclass
class Adviser:
    """Judges the ads of one placement."""

    # The sums of all its ads: of every impression, and of those whose click window has passed.
    shown: Sums
    settled: Sums
    reward: Reward
    latest: Latest
    now: float

    def __post_init__(self) -> None:
        # The mean of the reward y, and of y², on each settled day. The shape is (days,).
        self._days = np.unique(self.settled["day"])
        rewards = won(self.settled, self.reward)
        choices = _by_day(self.settled, self.settled["choices"]).clip(min=1)
        self._means = _by_day(self.settled, rewards.total) / choices
        self._mean_squares = _by_day(self.settled, rewards.squared) / choices

        self._shown_days = np.unique(self.shown["day"])
        self._daily_impressions = _by_day(self.shown, self.shown["impressions"])

        # The earlier half of a young placement's impressions went to finding out.
        later_half = int(self._daily_impressions.sum()) // 2
        count = min(_LATEST_FOR_AUDIENCE, later_half)
        self._recent = np.array(self.latest.candidates[:count], object)
        was_favoured = self.latest.favoured[:count]
        self._favourites = self._recent[was_favoured]

    def advice(self, candidate: str, shown: Sums, settled: Sums) -> Advice:
        if self._has_ended(shown):
            return "ended"
        clicks = settled["impressions"] @ settled["clicked"]
        audience = np.count_nonzero(self._favourites == candidate)
        if audience > _SMALLEST_AUDIENCE * len(self._recent):
            return "keep" if clicks >= _FEWEST_CLICKS else "too_early"

        evidence = self._evidence(settled)
        if evidence is None:
            return "too_early"
        if evidence.standard_errors_above(_KEEP_ABOVE) > T and clicks >= _FEWEST_CLICKS:
            return "keep"
        # Without the latest rows, which `prune` may have taken, an audience cannot be ruled out.
        if evidence.standard_errors_above(_DROP_BELOW) < -T and len(self._recent):
            return "drop"
        return "too_early"

    def _evidence(self, sums: Sums) -> _Evidence | None:
        """Returns None where the ad has reached too few people, or nothing was won in its days."""
        if effective_groups(sums) < FEWEST_GROUPS:
            return None
        days = np.searchsorted(self._days, sums["day"])
        observed = by_group(sums, won(sums, self.reward).weighted)
        expected = by_group(sums, sums["weight"] * self._means[days])
        if not expected.any():
            return None
        ratio = observed.sum() / expected.sum()
        residuals = observed - ratio * expected
        return _Evidence(
            observed=observed.sum(),
            expected=expected.sum(),
            variance=variance_of_sum(residuals),
            expected_variance=sums["squared_weight"] @ self._mean_squares[days],
        )

    def _has_ended(self, sums: Sums) -> bool:
        """Tells whether the ad is missing for longer than even its smallest chance explains.

        Only the chosen candidate is recorded, so the end of an offer shows in no other way.
        """
        last_shown = sums["latest"].max()
        if self.now - last_shown > _LONGEST_PAUSE:
            return True
        # Each of these counts only a part of the impressions since then.
        is_later_day = self._shown_days > last_shown // DAY
        on_later_days = self._daily_impressions[is_later_day].sum()
        among_latest = np.count_nonzero(self.latest.times > last_shown)
        since = max(on_later_days, among_latest)
        # An ad that few requests offer is rarer than its propensity says.
        usual_share = sums["impressions"].sum() / (self._daily_impressions.sum() - since)
        chance = min(sums["smallest_propensity"].min(), usual_share)
        return bool(since * chance >= _MISSED_IMPRESSIONS)
