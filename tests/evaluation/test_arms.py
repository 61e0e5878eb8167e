"""A trial's interval, in seeded trials whose truth is known."""

import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep

from adclick.evaluation.arms import Requests, compare_arms
from adclick.evaluation.metrics import Costs


def singles(visitors, shown, clicks):
    repeats = [visitors - shown, shown - clicks, clicks]
    return Requests(*np.array([repeats, [1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 0, 1]], float))


def trial(generator, single_visitors, sizes, share, rate=0.03, gain=1.0):
    """Each batch is an audience with a click rate of its own, and with twice the singles' rate."""
    rates = (2 * rate * generator.lognormal(-0.25, 0.7, len(sizes))).clip(0, 0.6)
    is_tried = generator.random(len(sizes)) < share
    tried = generator.binomial(single_visitors, share)
    arms = {}
    for name, count, dealt, factor in [
        ("v1", single_visitors - tried, ~is_tried, 1),
        ("v2", tried, is_tried, gain),
    ]:
        clicks = generator.binomial(sizes[dealt], rates[dealt] * factor)
        batches = np.ones(dealt.sum()), sizes[dealt], sizes[dealt], clicks, clicks
        alone = singles(count, count, generator.binomial(count, rate * factor))
        arms[name] = Requests(*map(np.concatenate, zip(alone, batches, strict=True)))
    return compare_arms(arms, share, None, False).interval


@pytest.mark.slow
@pytest.mark.parametrize(
    ("single_visitors", "batches", "share"),
    [(0, 12, 0.5), (0, 40, 0.1), (20_000, 0, 0.1), (5_000, 6, 0.5), (5_000, 10, 0.1)],
)
def test_equal_arms_are_told_apart_in_about_5_trials_of_100(single_visitors, batches, share):
    generator = np.random.default_rng(0)
    sizes = generator.integers(200, 5_000, (400, batches))
    intervals = [trial(generator, single_visitors, each, share) for each in sizes]
    told_apart = [bool(found) and not found[0] <= 0 <= found[1] for found in intervals]
    assert 0.01 <= np.mean(told_apart) <= 0.075


def test_a_real_gain_is_found_in_batches_too():
    generator = np.random.default_rng(0)
    assert trial(generator, 0, np.full(400, 500), 0.5, gain=1.5)[0] > 0


def test_for_many_singles_the_interval_is_near_newcombes():
    arms = {"v1": singles(90_000, 90_000, 4_000), "v2": singles(10_000, 10_000, 610)}
    expected = confint_proportions_2indep(610, 10_000, 4_000, 90_000)
    assert compare_arms(arms, 0.1, None, False).interval == pytest.approx(expected, abs=0.0003)


def test_showing_fewer_ads_pays_only_where_they_cost_something():
    arms = {"v1": singles(10_000, 6_000, 300), "v2": singles(10_000, 1_000, 150)}
    in_clicks = compare_arms(arms, 0.5, None, False)
    assert (in_clicks.difference, in_clicks.interval[1] < 0) == (pytest.approx(-0.015), True)
    in_profit = compare_arms(arms, 0.5, Costs(click_value=1, impression_cost=0.05), False)
    assert (in_profit.difference, in_profit.interval[0] > 0) == (pytest.approx(0.01), True)


@pytest.mark.parametrize("tried", [(0, 0, 0), (1, 1, 1), (500, 0, 0)])
def test_there_is_no_interval_without_requests_or_clicks(tried):
    arms = {"v1": singles(500, 500, 0), "v2": singles(*tried)}
    assert compare_arms(arms, 0.5, Costs(click_value=9, impression_cost=1), False).interval is None
