"""How late clicks come, and so how much an impression with no click yet should count.

An impression of age t counts as the share F(t) of a whole one, where F is the distribution of the
clicks' delays (Chapelle, "Modeling Delayed Feedback in Display Advertising", 2014). Its *exposure*
then grows just as its chance to have been clicked does.

Only a click shows how far the caller's tracking has got. So an impression's age *starts* when a
click first arrives for it or for any later impression, and it is counted up to the last click. A
batch of clicks, or the backlog of a tracker that had stalled, then has no delay at all, and no rate
sinks while it is awaited.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adclick.loop.policy.hashing import Hashes
from adclick.model.arrays import Bools, Codes, Floats

# A click that is reported with its impression has come before its age could start.
_NOT_STARTED = -1.0
# The upper ends of the buckets of delay, in seconds. They grow by a seventh, up to 100 days.
_ENDS = np.array([_NOT_STARTED, 0, *np.geomspace(0.25, 100 * 86_400, 130)])

_SAMPLED_CLICK = np.dtype(
    [
        ("shown_at", np.float64),
        ("clicked_at", np.float64),
        ("ad", np.uint64),
        # The bucket of its delay.
        ("bucket", np.intp),
        # The lot is a uniform random number. The click stays in the sample while that is below its
        # chance to be sampled, which only ever falls.
        ("lot", np.float64),
        ("chance", np.float64),
    ]
)
# The click whose impression is the n-th newest is sampled with the chance of this number over n.
# A few thousand clicks then cover every scale of time.
_NEWEST_CLICKS = 500
# An ad's delays are drawn toward those of all ads by this many clicks' worth.
_SHRINKAGE = 5
# An impression is mature at twice the age by which this share of the clicks has come.
_NEARLY_ALL = 0.98
# Fewer clicks than this say too little of the longest delays.
_FEWEST_CLICKS = 100
_LEAST_PATIENCE_SECONDS = 3600


class _Distributions(NamedTuple):
    """F at the end of each bucket."""

    ads: Hashes  # (ads,), sorted
    by_ad: Floats  # (ads, buckets)
    overall: Floats  # (buckets,)


# Until a click has come, F leaps from 0 to 1 as an impression's age starts.
_NO_DELAY = _Distributions(
    ads=np.zeros(0, np.uint64),
    by_ad=np.zeros((0, len(_ENDS))),
    overall=(_ENDS >= 0).astype(float),
)


class _LifeTable(NamedTuple):
    """Counts of the clicks whose impressions are old enough to have shown a bucket's delay."""

    ads: Hashes  # (ads,), sorted
    in_bucket: Floats  # (ads, buckets)
    # The risk set: the clicks in this bucket or in an earlier one.
    at_risk: Floats  # (ads, buckets)


class Delays:
    def __init__(self, clicks: NDArray[np.void] | None = None) -> None:
        # A sample of the clicks, in the order of their impressions.
        self.clicks = np.zeros(0, _SAMPLED_CLICK) if clicks is None else clicks
        self._generator = np.random.default_rng(len(self.clicks))

    def note(self, shown_at: Floats, clicked_at: Floats, ads: Hashes) -> None:
        """Takes in new clicks."""
        new = np.zeros(len(shown_at), _SAMPLED_CLICK)
        new["shown_at"] = shown_at
        new["clicked_at"] = clicked_at
        new["ad"] = ads
        new["lot"] = self._generator.random(len(new))
        # A late click gets the chance of the next sampled impression, or 1 where there is none, so
        # the sample favours no delay.
        next_sampled = self.clicks["shown_at"].searchsorted(shown_at)
        chances = np.append(self.clicks["chance"], 1)
        new["chance"] = chances[next_sampled]

        clicks = np.concatenate([self.clicks, new])
        order = clicks["shown_at"].argsort(kind="stable")
        # One new click may start the age of another's impression, so all count for the starts.
        delays = clicked_at - _starts(clicks[order], shown_at)
        delays[clicked_at == shown_at] = _NOT_STARTED
        first_new = len(self.clicks)
        # The last bucket takes any longer delay too.
        clicks["bucket"][first_new:] = _ENDS[:-1].searchsorted(delays)
        self.clicks = _thinned(clicks[order])

    @property
    def last_click(self) -> float:
        return float(self.clicks["clicked_at"].max(initial=0))

    def exposures(self, shown_at: Floats, ads: Hashes, at: Floats | float) -> Floats:
        """Returns F(age) for each impression: the share of its clicks that had come by a time."""
        known = self._distributions()
        # The last row serves the ads that have no sampled click.
        table = np.vstack([known.by_ad, known.overall])  # (ads + 1, buckets)
        is_known = np.isin(ads, known.ads)
        rows = np.where(is_known, known.ads.searchsorted(ads), len(known.ads))

        # F is linear within a bucket. An age halfway between the ends 3 and 4 has the place 3.5.
        ages = self._ages(shown_at, at)
        places = np.interp(ages, _ENDS, np.arange(len(_ENDS)))
        below = table[rows, np.floor(places).astype(np.intp)]
        above = table[rows, np.ceil(places).astype(np.intp)]
        exposures: Floats = below + (above - below) * (places % 1)
        return exposures

    def are_mature(self, shown_at: Floats) -> Bools:
        """Tells which impressions can expect hardly any more clicks."""
        if len(self.clicks) < _FEWEST_CLICKS:
            return np.zeros(len(shown_at), bool)
        overall = self._distributions().overall
        long_delay = _ENDS[overall.searchsorted(_NEARLY_ALL)]
        is_mature: Bools = self._ages(shown_at, self.last_click) >= 2 * long_delay
        return is_mature

    def patience(self, click_window: float) -> float:
        """Returns the seconds after which an impression counts in full, even if no click comes."""
        waits = self.clicks["clicked_at"] - self.clicks["shown_at"]
        long_wait = float(np.quantile(waits, _NEARLY_ALL)) if len(waits) else 0
        return max(_LEAST_PATIENCE_SECONDS, click_window, 2 * long_wait)

    def _ages(self, shown_at: Floats, at: Floats | float) -> Floats:
        ages = at - _starts(self.clicks, shown_at)
        return np.where(ages < 0, _NOT_STARTED, ages)

    def _distributions(self) -> _Distributions:
        """Estimates F from the sample.

        The delays are right-truncated, since a young impression cannot have shown a long one yet.
        The product-limit estimator of Lynden-Bell (1971) allows for that. With h for the reverse
        hazard, and k for the shrinkage:

            h(j) = clicks in bucket j / clicks at risk in it
            an ad's h(j) = (its clicks in bucket j + k * h(j)) / (its clicks at risk + k)
            F(j) = the product of 1 - h(i) over all i > j
        """
        if not len(self.clicks):
            return _NO_DELAY
        ads, in_bucket, at_risk = self._life_table()
        hazards = in_bucket.sum(axis=0) / at_risk.sum(axis=0).clip(min=1)
        hazards_by_ad = (in_bucket + _SHRINKAGE * hazards) / (at_risk + _SHRINKAGE)
        return _Distributions(ads, _product_limit(hazards_by_ad), _product_limit(hazards))

    def _life_table(self) -> _LifeTable:
        """A click joins the risk set at its bucket, and leaves at the first one beyond its age."""
        ads, ad_codes = np.unique(self.clicks["ad"], return_inverse=True)
        ages = self._ages(self.clicks["shown_at"], self.last_click)
        joins_at = self.clicks["bucket"]
        leaves_at = _ENDS.searchsorted(ages, "right")
        is_counted = joins_at < leaves_at

        def count_by_ad(buckets: Codes) -> Floats:
            # The extra column takes the clicks that never leave.
            counts = np.zeros((len(ads), len(_ENDS) + 1))
            np.add.at(counts, (ad_codes[is_counted], buckets[is_counted]), 1)
            return counts[:, :-1]

        joining = count_by_ad(joins_at)
        leaving = count_by_ad(leaves_at)
        return _LifeTable(ads, in_bucket=joining, at_risk=(joining - leaving).cumsum(axis=1))


def _product_limit(hazards: Floats) -> Floats:
    """Returns, along the last axis, the product of 1 - hazard over all later buckets."""
    from_here_on = _accumulated_backwards(np.multiply, 1 - hazards)
    shares = np.ones_like(hazards)
    shares[..., :-1] = from_here_on[..., 1:]
    return shares


def _starts(clicks: NDArray[np.void], shown_at: Floats) -> Floats:
    """Returns when each impression's age started, or infinity where it has not."""
    arrivals = np.append(clicks["clicked_at"], np.inf)
    earliest_from_here_on = _accumulated_backwards(np.minimum, arrivals)
    next_sampled = clicks["shown_at"].searchsorted(shown_at)
    starts: Floats = earliest_from_here_on[next_sampled]
    return starts


def _thinned(clicks: NDArray[np.void]) -> NDArray[np.void]:
    """Returns the clicks that stay in the sample."""
    clicks = clicks[clicks["lot"] < clicks["chance"]]
    # A sampled click stands for 1 / chance of all clicks (Horvitz-Thompson), so these sums estimate
    # each one's rank among all, from the newest.
    ranks = _accumulated_backwards(np.add, 1 / clicks["chance"])
    clicks["chance"] = np.minimum(clicks["chance"], _NEWEST_CLICKS / ranks)
    return clicks[clicks["lot"] < clicks["chance"]]


def _accumulated_backwards(operation: np.ufunc, values: Floats) -> Floats:
    """Combines each value with all later ones along the last axis: [1, 2, 3] adds to [6, 5, 3]."""
    accumulated: Floats = operation.accumulate(values[..., ::-1], axis=-1)
    return accumulated[..., ::-1]
