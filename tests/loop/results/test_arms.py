"""A trial's interval, in seeded trials whose truth is known."""

import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep

from adclick.evaluation.metrics import Costs
from adclick.loop.results.trials import Units, compare_arms


def singles(visitors, shown, clicks):
    repeats = [visitors - shown, shown - clicks, clicks]
    return Units(*np.array([repeats, [1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 0, 1], [0, 0, 0]], float))


def looks(generator, days, single_visitors, batches, share, rate=0.03, gain=1.0):
    """Yields each day's interval, given a day's single visitors and its mean count of batches.

    Each batch is an audience with a click rate of its own, and with twice the singles' rate.
    """
    day_of_batch = generator.integers(0, days, round(batches * days))
    sizes = generator.integers(200, 5_000, len(day_of_batch))
    rates = (2 * rate * generator.lognormal(-0.25, 0.7, len(sizes))).clip(0, 0.6)
    is_tried = generator.random(len(sizes)) < share
    batch_clicks = generator.binomial(sizes, rates * np.where(is_tried, gain, 1))
    tried = generator.binomial(single_visitors, share, days)
    visitors = np.array([single_visitors - tried, tried])
    clicks = generator.binomial(visitors, [[rate], [rate * gain]]).cumsum(axis=1)
    visitors = visitors.cumsum(axis=1)
    for day in range(days):
        arms = {}
        for arm, name in enumerate(["v1", "v2"]):
            own = (is_tried == arm) & (day_of_batch <= day)
            won = batch_clicks[own]
            whole = np.ones(own.sum()), sizes[own], sizes[own], won, won, 0 * won
            alone = singles(visitors[arm, day], visitors[arm, day], clicks[arm, day])
            arms[name] = Units(*map(np.concatenate, zip(alone, whole, strict=True)))
        yield compare_arms(arms, None, False).interval


def ever_excludes(truth, intervals):
    return any(found and not found[0] <= truth <= found[1] for found in intervals)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("single_visitors", "batches", "share"),
    [(0, 1, 0.5), (0, 3, 0.1), (2_000, 0, 0.1), (50, 0, 0.5), (1_000, 0.3, 0.1)],
)
def test_daily_looks_tell_equal_arms_apart_in_under_5_trials_of_100(
    single_visitors, batches, share
):
    generator = np.random.default_rng(0)
    trials = (looks(generator, 30, single_visitors, batches, share) for _ in range(100))
    assert np.mean([ever_excludes(0, intervals) for intervals in trials]) <= 0.05


def test_the_interval_holds_a_real_gain_at_every_look():
    generator = np.random.default_rng(0)
    trials = (looks(generator, 30, 2_000, 0, 0.1, gain=1.5) for _ in range(100))
    assert np.mean([ever_excludes(0.015, intervals) for intervals in trials]) <= 0.05


def test_a_real_gain_is_found_in_batches_too():
    (interval,) = looks(np.random.default_rng(0), 1, 0, 600, 0.5, gain=1.5)
    assert interval[0] > 0


def test_the_freedom_to_look_costs_under_twice_newcombes_width():
    arms = {"v1": singles(90_000, 90_000, 4_000), "v2": singles(10_000, 10_000, 610)}
    fixed = np.ptp(confint_proportions_2indep(610, 10_000, 4_000, 90_000))
    assert 1.5 < np.ptp(compare_arms(arms, None, False).interval) / fixed < 2


def test_showing_fewer_ads_pays_only_where_they_cost_something():
    arms = {"v1": singles(10_000, 6_000, 300), "v2": singles(10_000, 1_000, 150)}
    in_clicks = compare_arms(arms, None, False)
    assert (in_clicks.difference, in_clicks.interval[1] < 0) == (pytest.approx(-0.015), True)
    in_profit = compare_arms(arms, Costs(click_value=1, impression_cost=0.05), False)
    assert (in_profit.difference, in_profit.interval[0] > 0) == (pytest.approx(0.01), True)


@pytest.mark.parametrize("tried", [(0, 0, 0), (1, 1, 1), (500, 0, 0)])
def test_there_is_no_interval_without_requests_or_clicks(tried):
    arms = {"v1": singles(500, 500, 0), "v2": singles(*tried)}
    assert compare_arms(arms, Costs(click_value=9, impression_cost=1), False).interval is None
