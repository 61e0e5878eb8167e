"""How late clicks come, and so how much an impression with no click yet should count.

An impression of age t counts as the share F(t) of a whole one, where F is the distribution of the
clicks' delays (Chapelle, "Modeling Delayed Feedback in Display Advertising", 2014). Its *exposure*
then grows just as its chance to have been clicked does.

Only a click shows how far the caller's tracking has got. So an impression's age *starts* when a
click first arrives for it or for any later impression, and it is counted up to the last click. A
batch of clicks, or the backlog of a tracker that had stalled, then has no delay at all, and no rate
sinks while it is awaited.
"""

import numpy as np
from numpy.typing import NDArray

from adclick.loop.policy.hashing import Hashes
from adclick.model.arrays import Bools, Codes, Floats

# A click that is reported with its impression has come before its age could start.
_NOT_STARTED = -1.0
# The upper ends of the buckets of delay, in seconds. They grow by a seventh, up to 100 days.
_ENDS = np.array([_NOT_STARTED, 0, *np.geomspace(0.25, 100 * 86_400, 130)])

CLICK = np.dtype(
    [
        ("shown_at", np.float64),
        ("clicked_at", np.float64),
        ("ad", np.uint64),
        ("bucket", np.intp),
        # The click stays in the sample while its random lot is below its chance to be sampled.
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


class Delays:
    def __init__(self, clicks: NDArray[np.void] | None = None) -> None:
        # A sample of the clicks, in the order of their impressions.
        self.clicks = np.zeros(0, CLICK) if clicks is None else clicks
        self._generator = np.random.default_rng(len(self.clicks))

    def note(self, shown_at: Floats, clicked_at: Floats, ads: Hashes) -> None:
        """Takes in new clicks."""
        new = np.zeros(len(shown_at), CLICK)
        new["shown_at"] = shown_at
        new["clicked_at"] = clicked_at
        new["ad"] = ads
        new["lot"] = self._generator.random(len(new))
        # A late click gets the chance of its neighbours, so the sample favours no delay.
        chances = np.append(self.clicks["chance"], 1)
        new["chance"] = chances[self.clicks["shown_at"].searchsorted(shown_at)]

        clicks = np.concatenate([self.clicks, new])
        order = clicks["shown_at"].argsort(kind="stable")
        delays = clicked_at - _starts(clicks[order], shown_at)
        delays[clicked_at == shown_at] = _NOT_STARTED
        clicks["bucket"][len(self.clicks) :] = _ENDS[:-1].searchsorted(delays)
        self.clicks = _thinned(clicks[order])

    @property
    def last_click(self) -> float:
        return float(self.clicks["clicked_at"].max(initial=0))

    def exposures(self, shown_at: Floats, ads: Hashes, at: Floats | float) -> Floats:
        """Returns F(age) for each impression: the share of its clicks that had come by a time."""
        known_ads, shares_by_ad, overall = self._distributions()
        shares = np.vstack([shares_by_ad, overall])  # (ads + 1, buckets)
        rows = np.where(np.isin(ads, known_ads), known_ads.searchsorted(ads), len(known_ads))

        places = np.interp(self._ages(shown_at, at), _ENDS, np.arange(len(_ENDS)))
        below = shares[rows, np.floor(places).astype(np.intp)]
        above = shares[rows, np.ceil(places).astype(np.intp)]
        exposures: Floats = below + (above - below) * (places % 1)
        return exposures

    def are_mature(self, shown_at: Floats) -> Bools:
        """Tells which impressions can expect hardly any more clicks."""
        if len(self.clicks) < _FEWEST_CLICKS:
            return np.zeros(len(shown_at), bool)
        _, _, overall = self._distributions()
        usual_delay = _ENDS[overall.searchsorted(_NEARLY_ALL)]
        is_mature: Bools = self._ages(shown_at, self.last_click) >= 2 * usual_delay
        return is_mature

    def patience(self, click_window: float) -> float:
        """Returns the seconds after which an impression counts in full, even if no click comes."""
        waits = self.clicks["clicked_at"] - self.clicks["shown_at"]
        long_wait = float(np.quantile(waits, _NEARLY_ALL)) if len(waits) else 0
        return max(_LEAST_PATIENCE_SECONDS, click_window, 2 * long_wait)

    def _ages(self, shown_at: Floats, at: Floats | float) -> Floats:
        ages = at - _starts(self.clicks, shown_at)
        return np.where(ages < 0, _NOT_STARTED, ages)

    def _distributions(self) -> tuple[Hashes, Floats, Floats]:
        """Returns the ads, F for each of them at the end of each bucket, and F for all together.

        A young impression cannot have shown a long delay yet. The product-limit estimator of
        Lynden-Bell (1971) allows for that. Among the clicks that are old enough for bucket j,

            hazard(j) = clicks in bucket j / clicks in the buckets up to j
            F(j) = the product of 1 - hazard(k) over all k > j
        """
        if not len(self.clicks):
            nothing_before_the_start = (_ENDS >= 0).astype(float)
            return np.zeros(0, np.uint64), np.zeros((0, len(_ENDS))), nothing_before_the_start
        ads, rows = np.unique(self.clicks["ad"], return_inverse=True)
        ages = self._ages(self.clicks["shown_at"], self.last_click)
        first_unseen = _ENDS.searchsorted(ages, "right")
        is_seen = self.clicks["bucket"] < first_unseen

        def counted(buckets: Codes) -> Floats:
            counts = np.zeros((len(ads), len(_ENDS) + 1))
            np.add.at(counts, (rows[is_seen], buckets[is_seen]), 1)
            return counts[:, :-1]

        in_bucket = counted(self.clicks["bucket"])
        up_to_bucket = (in_bucket - counted(first_unseen)).cumsum(axis=1)
        hazards = in_bucket.sum(axis=0) / up_to_bucket.sum(axis=0).clip(1)
        hazards_by_ad = (in_bucket + _SHRINKAGE * hazards) / (up_to_bucket + _SHRINKAGE)
        return ads, _product_limit(hazards_by_ad), _product_limit(hazards)


def _product_limit(hazards: Floats) -> Floats:
    """Returns, along the last axis, the product of 1 - hazard over all later buckets."""
    shares = np.ones_like(hazards)
    shares[..., :-1] = np.flip(np.flip(1 - hazards[..., 1:], -1).cumprod(axis=-1), -1)
    return shares


def _starts(clicks: NDArray[np.void], shown_at: Floats) -> Floats:
    """Returns when each impression's age started, or infinity where it has not."""
    arrivals = np.append(clicks["clicked_at"], np.inf)
    earliest_from_here = np.minimum.accumulate(arrivals[::-1])[::-1]
    starts: Floats = earliest_from_here[clicks["shown_at"].searchsorted(shown_at)]
    return starts


def _thinned(clicks: NDArray[np.void]) -> NDArray[np.void]:
    """Returns the clicks that stay in the sample."""
    clicks = clicks[clicks["lot"] < clicks["chance"]]
    ranks = (1 / clicks["chance"])[::-1].cumsum()[::-1]
    clicks["chance"] = np.minimum(clicks["chance"], _NEWEST_CLICKS / ranks)
    return clicks[clicks["lot"] < clicks["chance"]]
