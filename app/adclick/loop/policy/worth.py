"""What a click on each ad is worth, learned from the values in the feedback.

    worth = the chance that a click leads to an order * the mean size of an order

An order's *size* is its value in money.

An order follows its click as a click follows its impression, only later. So the chance is learned
by a policy of its own, in which clicks stand for impressions and orders for clicks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from adclick.loop.policy.estimates import Estimator, Request
from adclick.loop.policy.offers import Ad, Offer, hashed
from adclick.loop.policy.policy import Knowledge, Policy
from adclick.loop.policy.rows import Feedback
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Categorical, Target
from adclick.model.scorer import Parameters, Scorer, probabilities_of
from adclick.registry.card import BLANK_LOG_ODDS, Definition

CLICK = np.dtype([("ad", np.int64), ("at", np.float64)])
# The id is a hash.
AMOUNT = np.dtype([("id", np.int64), ("ad", np.int64), ("value", np.float64)])

_LATEST_ORDERS = 5000
_EARLY_CLICKS = 20_000
# An ad's orders are drawn toward those of all ads by this many orders' worth.
_SHRINKAGE = 3
# An order counts for no more than this many times its ad's median, so no huge one takes over.
_LARGEST_MULTIPLE = 5
# Ads differ more in their worth than in their clicks, and one that is seldom clicked is slow to
# show it. So the doubt about a worth counts this many times.
_EXPLORATION_FACTOR = 1.75
# While no order comes at all, a click waits this long for one.
_ORDER_WINDOW_SECONDS = 30 * 86_400

# The policy for the orders serves this blank model, whose one feature is the ad.
_ONLY_THE_AD = Definition(
    version="orders",
    created_at=datetime.fromtimestamp(0, UTC),
    features=[
        Categorical(name="ad", column="ad", kind="categorical", levels=[], accepts_null=True)
    ],
    target=Target(),
    parameters=Parameters(intercept=BLANK_LOG_ODDS, terms=[]),
    threshold=0.5,
)
_ITS_SCORER = Scorer(_ONLY_THE_AD.features, _ONLY_THE_AD.parameters)


class Order(NamedTuple):
    """The first value above 0 that was reported for a click."""

    ad: Ad
    clicked_at: float
    ordered_at: float


class Amount(NamedTuple):
    """The present value of an order. It replaces any earlier one."""

    id: str
    ad: Ad
    value: float


class Worths(NamedTuple):
    """For each ad: what a click is worth, and the standard deviation of the logarithm of that."""

    means: Floats
    deviations: Floats


class _Size(NamedTuple):
    """The estimate of an ad's mean order."""

    mean: float
    variance_of_logarithm: float


class _Sizes(NamedTuple):
    by_ad: dict[Ad, _Size]
    # This is for an ad that has no order yet.
    usual: _Size


@dataclass(frozen=True)
class WorthEstimator:
    order_rates: Estimator
    sizes: _Sizes
    _by_offer: WeakKeyDictionary[Offer, Worths] = field(default_factory=WeakKeyDictionary)

    def of(self, offer: Offer) -> Worths:
        """Returns the worths of an offer's ads, which are the same for every visitor."""
        worths = self._by_offer.get(offer)
        if worths is None:
            worths = self.estimate(offer.ads)
            self._by_offer[offer] = worths
        return worths

    def estimate(self, ads: Sequence[Ad]) -> Worths:
        """Multiplies each ad's chance p of an order by its size, so their logarithms add up.

        By the delta method, log p has 1 - p times the deviation of the log-odds:

            variance of log worth = ((1 - p) * deviation)² + variance of log size
        """
        offer = Offer(_ONLY_THE_AD, _ITS_SCORER, {"ad": ads}, len(ads))
        request = Request({}, offer, log_odds=np.zeros(len(ads)))
        rates = self.order_rates.estimate(request).best
        chances = probabilities_of(rates.log_odds)
        chance_variances = (rates.deviations * (1 - chances)) ** 2

        sizes = [self.sizes.by_ad.get(ad, self.sizes.usual) for ad in ads]
        mean_sizes = np.array([size.mean for size in sizes])
        size_variances = np.array([size.variance_of_logarithm for size in sizes])

        deviations = np.sqrt(chance_variances + size_variances)
        return Worths(chances * mean_sizes, _EXPLORATION_FACTOR * deviations)


class OrderRates:
    """The chance that a click on each ad leads to an order."""

    def __init__(self, knowledge: Knowledge, since: float) -> None:
        self.policy = Policy(knowledge, _ORDER_WINDOW_SECONDS)
        self.policy.serve([_ONLY_THE_AD])
        # Earlier clicks are left out, since their orders may never have been reported.
        self.since = since

    def learn(self, clicks: NDArray[np.void], orders: Sequence[Order]) -> None:
        """Takes in new clicks and orders. An order that came with its click is one of each."""
        clicks = clicks[clicks["at"] >= self.since]
        orders = [order for order in orders if order.clicked_at >= self.since]
        ads = clicks["ad"].tolist() + [order.ad for order in orders]
        if not ads:
            return
        clicked_at = np.array([order.clicked_at for order in orders])
        ordered_at = np.array([order.ordered_at for order in orders])
        # A report at the very time of its click would be taken for that click too.
        ordered_at = np.maximum(ordered_at, np.nextafter(clicked_at, np.inf))
        # The clicks come first, as impressions. The orders follow, as their late clicks.
        feedback = Feedback(
            columns={"ad": ads},
            candidate_features=["ad"],
            times=np.append(clicks["at"], ordered_at),
            shown_at=np.append(clicks["at"], clicked_at),
            clicked=np.arange(len(ads)) >= len(clicks),
        )
        self.policy.learn(feedback)


@dataclass
class Worth:
    # Until the first order there are no rates to learn, and the latest clicks are only kept.
    early_clicks: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, CLICK))
    order_rates: OrderRates | None = None
    # The latest orders' values.
    amounts: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, AMOUNT))

    def learn(self, clicks: NDArray[np.void], orders: Sequence[Order]) -> None:
        if self.order_rates:
            self.order_rates.learn(clicks, orders)
            return
        self.early_clicks = np.concatenate([self.early_clicks, clicks])[-_EARLY_CLICKS:]
        if orders and len(self.early_clicks):
            first_sale = min(order.clicked_at for order in orders)
            since = max(first_sale, float(self.early_clicks["at"].min()))
            self.order_rates = OrderRates(Knowledge.none(_ONLY_THE_AD), since)
            self.order_rates.learn(self.early_clicks, orders)
            self.early_clicks = np.zeros(0, CLICK)

    def note_amounts(self, amounts: Sequence[Amount]) -> None:
        new = np.array([(hashed(one.id), one.ad, one.value) for one in amounts], AMOUNT)
        is_replaced = np.isin(self.amounts["id"], new["id"])
        kept = self.amounts[~is_replaced]
        self.amounts = np.concatenate([kept, new])[-_LATEST_ORDERS:]

    def settle(self, now: float) -> None:
        if self.order_rates:
            self.order_rates.policy.settle(now)

    def estimator(self, now: float) -> WorthEstimator | None:
        """Returns the estimates as of now, or None while no order has any value."""
        if self.order_rates is None or not self.amounts["value"].any():
            return None
        policy = self.order_rates.policy
        policy.publish(now)
        order_rates = policy.estimator(_ONLY_THE_AD)
        return WorthEstimator(order_rates, _sizes(self.amounts)) if order_rates else None


def _sizes(amounts: NDArray[np.void]) -> _Sizes:
    """Estimates each ad's mean order, shrunk toward that of all ads.

    With k for the shrinkage, n for an ad's orders, and c for the coefficient of variation:

        mean = (the sum of its orders + k * the mean of all) / (n + k)
        variance of its logarithm = c² / (n + k)
    """
    ads, ad_codes, counts = np.unique(amounts["ad"], return_inverse=True, return_counts=True)
    medians = _medians_by_ad(amounts["value"], ad_codes)
    # The orders are winsorised.
    values = np.minimum(amounts["value"], _LARGEST_MULTIPLE * medians[ad_codes])

    overall_mean = values.mean()
    squared_deviations = np.square(values / overall_mean - 1).sum()
    # The first few orders may happen to be alike, so k more with a c of 1 are assumed beside them.
    c_squared = (squared_deviations + _SHRINKAGE) / (len(values) + _SHRINKAGE)

    sums = np.bincount(ad_codes, weights=values)
    by_ad = {}
    for ad, total, count in zip(ads.tolist(), sums, counts, strict=True):
        mean = (total + _SHRINKAGE * overall_mean) / (count + _SHRINKAGE)
        by_ad[ad] = _Size(mean, c_squared / (count + _SHRINKAGE))
    return _Sizes(by_ad, usual=_Size(overall_mean, c_squared / _SHRINKAGE))


def _medians_by_ad(values: Floats, ad_codes: Codes) -> Floats:
    """Returns each ad's median order, drawn toward that of all ads. Refunds do not count."""
    overall_median = np.median(values[values > 0])
    assumed_orders = [overall_median] * _SHRINKAGE
    in_order_of_ads = values[ad_codes.argsort(kind="stable")]
    ends = np.bincount(ad_codes).cumsum()
    medians = []
    for of_one_ad in np.split(in_order_of_ads, ends[:-1]):
        paid = of_one_ad[of_one_ad > 0]
        medians.append(np.median([*paid, *assumed_orders]))
    return np.array(medians)
