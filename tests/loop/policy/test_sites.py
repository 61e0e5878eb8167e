"""Placements, rows of slots, returning visitors and revenue, in-process, on generated visitors."""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest

from adclick.loop.policy import stored
from adclick.loop.policy.choosing import Wishes, even_share, rank
from adclick.loop.policy.offers import ads_of
from adclick.loop.policy.placements import News, Placements
from adclick.loop.policy.rows import Feedback
from adclick.loop.policy.worth import Amount, Order
from tests.loop.policy.support import HOUR, blank_model, request_for

MODEL = blank_model()
DAY = 24 * HOUR


class Site:
    def __init__(self, seed=0):
        self.placements = Placements({}, [MODEL], HOUR)
        self.generator = np.random.default_rng(seed)

    def rank(self, ads, placement=None, **wishes):
        request = request_for(MODEL, {"device": "x"}, ad=list(ads))
        learned = self.placements.learned(placement, MODEL)
        return rank(request, Wishes(**wishes), learned, explore=0.05)

    def report(self, ads, clicked, at, placement=None, shown_at=None, positions=0):
        times = np.full(len(ads), float(at))
        feedback = Feedback(
            columns={"device": ["x"] * len(ads), "ad": list(ads)},
            candidate_features=["ad"],
            times=times,
            shown_at=times if shown_at is None else np.asarray(shown_at, float),
            clicked=np.asarray(clicked, bool),
            positions=positions,
        )
        self.tell(News([feedback]), at, placement)

    def evenly(self, rates, count, at, placement=None):
        """Shows the ads at random, and returns those that were clicked."""
        ads = self.generator.choice(list(rates), count)
        clicked = self.generator.random(count) < [rates[ad] for ad in ads]
        self.report(ads.tolist(), clicked, at, placement)
        return ads[clicked].tolist()

    def sell(self, sales, clicked_at, at, placement=None, is_new=True):
        """Each sale is an id, an ad and a value."""
        news = News()
        for id_, name, value in sales:
            (ad,) = ads_of(MODEL.features, {"ad": [name]}, 1)
            news.orders += [Order(ad, clicked_at, at)] * is_new
            news.amounts.append(Amount(id_, ad, value))
        self.tell(news, at, placement)

    def tell(self, news, at, placement):
        self.placements.learn(placement, news)
        self.placements.settle(at)
        self.placements.publish(at)

    def restart(self):
        known = stored.from_bytes(stored.as_bytes(self.placements.known), 0)
        self.placements = Placements(known, [MODEL], HOUR)

    def worths(self, ads, placement=None):
        hashes = ads_of(MODEL.features, {"ad": list(ads)}, len(ads))
        return self.placements.learned(placement, MODEL).worth.estimate(hashes).means


def test_each_placement_has_its_own_rates_and_keeps_them_over_a_restart():
    site = Site()
    rates = {"banner": {"A": 0.3, "B": 0.1}, "mail": {"A": 0.01, "B": 0.04}}
    for placement, its_rates in rates.items():
        site.evenly(its_rates, 10_000, at=1, placement=placement)
    site.restart()
    for placement, its_rates in rates.items():
        found = site.rank("AB", placement).probabilities
        assert found == pytest.approx(list(its_rates.values()), rel=0.3)
    assert len(set(site.rank("AB", "never seen").probabilities)) == 1


def test_each_slots_propensity_is_how_often_its_ad_gets_that_slot():
    site = Site()
    site.evenly(dict(zip("ABCDE", [0.1, 0.1, 0.09, 0.08, 0.01], strict=True)), 1500, at=1)
    counts = Counter()
    stated = defaultdict(set)
    for person in range(4000):
        row = site.rank("ABCDE", slots=3, person=str(person)).row
        assert len({slot.chosen for slot in row}) == 3
        for position, slot in enumerate(row):
            counts[position, slot.chosen] += 1
            stated[position, slot.chosen].add(slot.propensity)
    assert len(counts) == 15
    for cell, count in counts.items():
        (propensity,) = stated[cell]
        assert count / 4000 == pytest.approx(propensity, abs=4 * (propensity / 4000) ** 0.5)


def test_an_ad_is_not_blamed_for_its_position():
    """B is the better ad, but nine times in ten it stood where a third of the visitors look."""
    site = Site()
    for minute in range(10):
        is_usual = site.generator.random(1500) < 0.9
        ads = np.r_[np.where(is_usual, "A", "B"), np.where(is_usual, "B", "A")]
        positions = np.repeat([0, 1], 1500)
        chances = np.where(ads == "A", 0.08, 0.12) * np.where(positions, 1 / 3, 1)
        clicked = site.generator.random(3000) < chances
        site.report(ads.tolist(), clicked, at=60 * minute, positions=positions)
    assert site.rank("AB").probabilities == pytest.approx([0.08, 0.12], rel=0.2)


def test_a_returning_visitor_gets_the_same_ad_on_any_replica_and_among_other_candidates():
    """The five ads are alike, so that the choice is as open as it can be."""
    generator = np.random.default_rng(0)
    ads = generator.choice(list("ABCDEF"), 6020).tolist()
    clicked = generator.random(6020) < 0.05
    one = Site()
    other = Site()
    # The replicas read the same feedback in different pages, and one is a little ahead.
    for site, ends in [(one, range(0, 6001, 500)), (other, [0, 1700, 4100, 6000, 6020])]:
        for start, end in pairwise(ends):
            site.report(ads[start:end], clicked[start:end], at=end / 100)

    def chosen(site, ads, person):
        return ads[site.rank(ads, person=str(person)).row[0].chosen]

    first = [chosen(one, "ABCDE", person) for person in range(1000)]
    assert len(set(first)) > 2
    assert np.mean([chosen(other, "EDCBA", n) == ad for n, ad in enumerate(first)]) > 0.9
    for person, ad in enumerate(first):
        assert chosen(one, "ABCDE".replace("A" if ad != "A" else "B", ""), person) == ad
        assert chosen(one, "FABCDE", person) in (ad, "F")


def test_the_even_share_falls_as_traffic_grows_and_obeys_explore():
    shares = [even_share(0.05, weekly) for weekly in (0, 35_000, 70_000, 10**6)]
    assert shares == pytest.approx([0.04, 0.04, 0.02, 0.012])
    assert even_share(1, 10**6) == 1


def shop(order_rates, values, days=4, delay=HOUR):
    """Clickbait draws twice the clicks of the honest ad. Returns the site and all sales."""
    site = Site()
    sales = []
    for day in range(days):
        clicks = site.evenly({"bait": 0.2, "honest": 0.1}, 8000, at=day * DAY)
        buyers = [ad for ad in clicks if site.generator.random() < order_rates[ad]]
        new = [(f"{day}-{n}", ad, values[ad]) for n, ad in enumerate(buyers)]
        site.sell(new, clicked_at=day * DAY, at=day * DAY + delay)
        sales += new
    return site, sales


@pytest.mark.parametrize(
    ("order_rates", "values"),
    [
        ({"bait": 0.03, "honest": 0.2}, {"bait": 50, "honest": 50}),
        ({"bait": 0.1, "honest": 0.1}, {"bait": 15, "honest": 100}),
    ],
)
def test_it_chooses_by_what_a_click_is_worth_unless_the_request_has_values(order_rates, values):
    site, _ = shop(order_rates, values)
    site.restart()
    ads = ["bait", "honest"]
    assert site.worths(ads) == pytest.approx([1.5, 10], rel=0.3)
    assert site.rank(ads).lottery.chances()[1] > 0.95
    assert site.rank(ads, values=np.ones(2)).lottery.chances()[0] > 0.95
    assert site.placements.learned("elsewhere", MODEL).worth is None


def test_one_huge_order_does_not_take_over():
    site, _ = shop({"bait": 0.03, "honest": 0.2}, {"bait": 50, "honest": 50})
    site.sell([("huge", "bait", 1e9)], clicked_at=3 * DAY, at=4 * DAY)
    assert site.rank(["bait", "honest"]).lottery.chances()[1] > 0.95


def test_a_value_that_is_sent_again_replaces_the_first():
    site, sales = shop({"bait": 0.1, "honest": 0.1}, {"bait": 50, "honest": 50})
    before = site.worths(["bait", "honest"])
    site.sell(sales, clicked_at=0, at=4 * DAY, is_new=False)
    assert site.worths(["bait", "honest"]) == pytest.approx(before)
    refunds = [(id_, ad, 0) for id_, ad, _ in sales if ad == "bait"]
    site.sell(refunds, clicked_at=0, at=4 * DAY, is_new=False)
    assert site.worths(["bait", "honest"]) == pytest.approx([0, before[1]], abs=0.2)


def test_orders_on_their_way_do_not_count_against_a_fresh_ad():
    """One click in five buys, three days later. The fresh ad came two days ago."""
    site = Site()
    clicks = {}
    for day in range(12):
        clicks[day] = site.evenly({"old" if day < 10 else "fresh": 0.2}, 3000, at=day * DAY)
        if day >= 3:
            sales = [(f"{day}-{n}", ad, 50) for n, ad in enumerate(clicks[day - 3][::5])]
            site.sell(sales, clicked_at=(day - 3) * DAY, at=day * DAY + 1)
    assert site.worths(["old", "fresh"]) == pytest.approx([10, 10], rel=0.2)


@pytest.mark.slow
def test_a_known_dud_stays_down_for_a_week_beside_a_placement_with_late_clicks():
    """Each hour has 200 visitors in each place. Clicks from the mail come three hours late."""
    site = Site()
    rates = {"banner": [0.08, 0.04, 0.01], "side": [0.02, 0.03, 0.02], "mail": [0.1, 0.2, 0.3]}
    late = {}
    duds_by_day = Counter()
    for hour in range(7 * 24):
        for place, its_rates in rates.items():
            chosen = site.generator.choice(3, 200, p=site.rank("ABC", place).lottery.chances())
            ads = np.array(list("ABC"))[chosen]
            clicked = site.generator.random(200) < np.take(its_rates, chosen)
            site.report(ads.tolist(), clicked & (place != "mail"), hour * HOUR, place)
            if place == "mail":
                late[hour + 3] = ads[clicked].tolist()
            if place == "banner":
                duds_by_day[hour // 24] += (chosen == 2).sum()
        if hour in late:
            count = len(late[hour])
            shown_at = [(hour - 3) * HOUR] * count
            site.report(late[hour], [True] * count, hour * HOUR + 1, "mail", shown_at)
    assert max(duds_by_day[day] for day in range(1, 7)) < 0.025 * 24 * 200
    assert site.rank("ABC", "mail").probabilities[2] == pytest.approx(0.3, rel=0.15)
