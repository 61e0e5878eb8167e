"""Exploration, and the estimates that rest on it, against simulations with a known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from adclick.loop.policy.choosing import Lottery
from adclick.loop.policy.estimates import Belief, Estimates
from adclick.loop.results.earnings import earned
from adclick.loop.store.totals import GROUPS
from tests.loop.policy.support import optimistic_chances
from tests.loop.ranked import summed


def by_bounds(log_odds, deviations, values, explore):
    return optimistic_chances(Estimates(Belief(log_odds, deviations), None), values, explore)


def chances(probabilities, deviations=0.1, explore=0.05, values=None):
    return by_bounds(logit(probabilities), np.asarray(deviations), values, explore)


@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.floats(0, 9), st.floats(0, 1e100)), min_size=1),
    st.floats(1e-6, 1),
)
def test_every_candidate_has_a_chance(candidates, explore):
    optimistic = by_bounds(*map(np.array, zip(*candidates, strict=True)), explore)
    greedy = Lottery(np.zeros((1, 1), int), len(candidates), even=explore).chances()
    for found in (optimistic, greedy):
        assert found.min() > 0
        assert found.sum() == pytest.approx(1)


def test_close_rivals_and_unsure_ads_get_more_and_cost_little():
    probabilities = [0.01, 0.1, 0.097, 0.05]
    far, best, close, unsure = chances(probabilities, deviations=[0.1, 0.1, 0.1, 0.7])
    assert 10 * far < min(close, unsure) < best
    assert chances(probabilities) @ probabilities > 0.97 * 0.1
    assert chances(probabilities, explore=1) == pytest.approx([0.25] * 4)
    assert chances(probabilities, values=np.array([100, 1, 1, 1])).argmax() == 0


def simulated(generator, rates, rows, values=None):
    """Each segment is a row of true click rates, which the model knows only roughly."""
    worth = np.ones(rates.shape) if values is None else values
    believed = (rates * generator.lognormal(0, 0.3, rates.shape)).clip(0, 0.99)
    policy = np.array([chances(p, values=v) for p, v in zip(believed, worth, strict=True)])
    # Both have the shape (groups, segments, ads).
    shown = generator.multinomial(rows // len(rates) // GROUPS, policy, (GROUPS, len(rates)))
    clicks = generator.binomial(shown, rates)
    sums = summed(shown, clicks, 1 / policy / rates.shape[1], worth)
    lift = (policy * rates * worth).sum(axis=1).mean() / (rates * worth).mean()
    return earned(sums, "click" if values is None else "worth"), lift


@pytest.mark.slow
@pytest.mark.parametrize("spread_of_values", [0, 1])
@pytest.mark.parametrize(
    ("ads", "usual", "rows"),
    [(2, 0.1, 50_000), (7, 0.04, 10**5), (7, 0.04, 10**6), (50, 0.005, 10**6)],
)
def test_the_interval_covers_the_truth_95_times_in_100(ads, usual, rows, spread_of_values):
    generator, covered = np.random.default_rng(0), []
    for _ in range(400):
        rates = (usual * generator.lognormal(0, 0.7, (8, ads))).clip(0, 0.9)
        values = generator.lognormal(0, spread_of_values, rates.shape) if spread_of_values else None
        found, lift = simulated(generator, rates, rows, values)
        if found:
            low, high = found.random_interval
            covered.append(
                (found.interval[0] < lift < found.interval[1], low < rates.mean() < high)
            )
    assert len(covered) > 200
    leeway = 0.035 if spread_of_values else 0.025
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=leeway)
    assert simulated(generator, rates / 10, 500)[0] is None
