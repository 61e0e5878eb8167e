"""Clicks that come seconds or days after their impressions, one by one or in batches."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import adclick
from adclick.loop.policy.delays import Delays
from tests.loop.policy.support import HOUR, Site, blank_model, optimistic_chances, rates_on_mobile
from tests.support import crossed

ON_MOBILE = pytest.approx([0.2, 0.03], abs=0.035)
DAY = 24 * HOUR


def run(site, rates, delays, ticks, seconds, visitors, choosing=True):
    """Shows ads A and B for some ticks, and reports each click when it is due.

    After each tick it yields the ads' chances to be shown.
    """
    generator = np.random.default_rng(0)
    pending = pd.DataFrame({"due": [], "shown_at": [], "ad": []})
    offered = np.array([0.5, 0.5])
    for tick in range(1, ticks + 1):
        now = tick * seconds
        ads = generator.choice(2, visitors, p=offered)
        table = pd.DataFrame({"device": "Mobile", "ad": np.take(["A", "B"], ads)})
        site.show(table, at=now)
        is_clicked = generator.random(visitors) < np.take(rates, ads)
        waits = np.choose(ads, [delay(generator, visitors) for delay in delays])
        new = table.assign(shown_at=now, due=now + waits)[is_clicked]
        pending = pd.concat([pending, new]) if len(pending) else new
        is_due = pending["due"] < now + seconds / 2
        due = pending[is_due]
        clicks = due[["device", "ad"]].assign(Clicked=True)
        site.click(clicks, at=now + seconds / 2, shown_at=due["shown_at"].to_numpy())
        pending = pending[~is_due]
        if choosing:
            estimates = site.estimates({"device": "Mobile"}, ad=["A", "B"])
            offered = optimistic_chances(estimates, None, 0.05)
        yield offered


def fixed(seconds):
    return lambda _, count: np.full(count, seconds)


def around(seconds):
    return lambda generator, count: generator.exponential(seconds, count)


@pytest.mark.parametrize("mean", [2, 600, DAY])
def test_exposure_follows_the_true_distribution_of_delays_at_any_scale(mean):
    """Only four mean delays have passed, so the slowest clicks of most impressions are unseen."""
    generator = np.random.default_rng(0)
    now = 4 * mean
    shown_at = generator.uniform(0, now, 40_000)
    clicked_at = shown_at + generator.exponential(mean, 40_000)
    delays = Delays()
    arrived = clicked_at.argsort()[: (clicked_at < now).sum()]
    for part in np.array_split(arrived, 40):
        delays.note(shown_at[part], clicked_at[part], np.ones(len(part), np.uint64))
    ages = mean * np.array([0.2, 0.5, 1, 2, 3])
    found = delays.exposures(now - ages, np.ones(5, np.uint64), at=now)
    assert found == pytest.approx(stats.expon.cdf(ages, scale=mean), abs=0.07)
    assert len(delays.clicks) < 3500


@pytest.mark.parametrize("late", [fixed(660), around(660)])
@pytest.mark.slow
def test_an_ad_whose_clicks_take_11_minutes_wins_when_it_is_better(late):
    site = Site()
    offered = list(run(site, [0.04, 0.12], [fixed(0), late], ticks=90, seconds=60, visitors=200))
    assert np.mean(offered[45:], axis=0)[1] > 0.9
    assert site.on_mobile() == pytest.approx([0.04, 0.12], rel=0.3)


@pytest.mark.slow
def test_an_ad_whose_clicks_take_11_minutes_loses_when_it_is_worse():
    offered = run(Site(), [0.12, 0.06], [fixed(0), fixed(660)], ticks=90, seconds=60, visitors=200)
    assert np.mean(list(offered)[30:], axis=0)[0] > 0.9


@pytest.mark.parametrize("mean", [3 * HOUR, 2 * DAY])
@pytest.mark.slow
def test_clicks_that_take_hours_or_days_give_the_true_rates_in_bounded_memory(mean):
    site = Site(click_window=7 * DAY)
    ticks = run(site, [0.2, 0.03], [around(mean)] * 2, 60, mean / 10, 2000, choosing=False)
    for tick, _ in enumerate(ticks):
        if tick > 35 and tick % 8 == 0:
            assert site.on_mobile() == ON_MOBILE
        assert len(site.policy.knowledge.open_rows.rows) <= 20_000
    assert len(site.as_bytes()) < 3_000_000


def test_clicks_on_their_way_do_not_count_against_a_fresh_ad():
    """Each second has 200 impressions, and every tenth is clicked 20 seconds later."""
    site = Site()
    rows = pd.DataFrame({"device": ["Mobile"] * 200, "Clicked": np.arange(200) % 10 == 0})
    for second in range(110):
        site.show(rows.assign(ad="old" if second < 100 else "fresh"), at=second)
        if second >= 20:
            site.click(rows.assign(ad="old"), at=second, shown_at=second - 20)
    old, fresh = site.chances({"device": "Mobile"}, ad=["old", "fresh"])
    assert old == pytest.approx(0.1, abs=0.02)
    assert fresh > 0.7 * old


def test_clicks_in_one_batch_long_after_their_impressions_give_the_true_rates():
    site = Site()
    table = crossed(10_000, seed=0)
    seconds = np.arange(10_000) // 500
    for second, part in table.groupby(seconds):
        site.show(part, at=second)
    assert site.click(table, at=30, shown_at=seconds).on_mobile() == ON_MOBILE


@pytest.mark.parametrize("period", [60, HOUR, DAY])
def test_regular_batches_of_clicks_leave_the_rates_true_between_them(period):
    site = Site()
    tables = [crossed(3000, seed=batch) for batch in range(4)]
    observed = None
    for batch, table in enumerate(tables):
        times = period * (batch + np.arange(3000) // 300 / 10)
        for time, part in table.groupby(times):
            site.show(part, at=time)
            if batch:
                assert site.on_mobile() == observed
        site.click(table, at=period * (batch + 0.95), shown_at=times)
        observed = pytest.approx(rates_on_mobile(pd.concat(tables[: batch + 1])), abs=0.035)
        assert site.on_mobile() == observed


def test_impressions_count_as_not_clicked_once_the_click_window_has_passed():
    site = Site(click_window=2 * HOUR).show(crossed(3000, seed=0), at=0)
    assert site.report(crossed(0, seed=0), at=1.9 * HOUR).on_mobile().min() > 0.04
    assert site.report(crossed(0, seed=0), at=2.1 * HOUR).on_mobile().max() < 0.01


def test_a_stalled_tracker_and_its_backlog_leave_the_rates_true():
    site = Site()

    def steady(seconds):
        for second in seconds:
            part = crossed(200, seed=second)
            site.show(part, at=second).click(part, at=second + 0.5, shown_at=second)

    steady(range(30))
    before = site.on_mobile()
    backlog = crossed(6000, seed=1000)
    seconds = 30 + np.arange(6000) // 600 * 30
    for second, part in backlog.groupby(seconds):
        assert site.show(part, at=second).on_mobile() == pytest.approx(before, rel=0.03)
    assert site.click(backlog, at=330, shown_at=seconds).on_mobile() == ON_MOBILE
    for second in range(331, 351):
        steady([second])
        assert site.on_mobile() == ON_MOBILE


def test_a_late_click_counts_for_its_impression_although_a_number_has_got_ranges_since():
    site = Site(blank_model(["age"]))
    early = crossed(1000, seed=0).assign(age=pd.Series([None] * 900 + [30.0] * 100, dtype=object))
    later = crossed(1000, seed=0).assign(age=np.arange(1000.0) % 60)
    early["Clicked"] = later["Clicked"] = np.arange(1000) % 7 < 2
    site.show(early, at=1).show(later, at=2)
    site.click(pd.concat([early, later]), at=3, shown_at=np.repeat([1, 2], 1000))
    for age in (None, 30):
        found = site.chances({"device": "Mobile", "age": age}, ad=["A"])
        assert found == pytest.approx(2 / 7, abs=0.05)


@pytest.mark.parametrize("event", ["restart", "promotion", "declare"])
def test_a_batch_of_clicks_finds_its_impressions_after_a(event):
    table = crossed(10_000, seed=0)
    site = Site().show(table, at=1)
    if event == "restart":
        site.restart()
    elif event == "promotion":
        site.serve(adclick.train(crossed(3000, seed=1)).card)
    else:
        site.serve(blank_model(["visits"], ["device", "ad", "region", "plan"]))
    assert site.click(table, at=30, shown_at=1).on_mobile() == ON_MOBILE
