"""Exploration, and the estimates that rest on it, against simulations with a known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import confint_proportions_2indep

from adclick.evaluation.earnings import Weighed, compare_arms, earned
from adclick.serving.exploration import propensities


def chances(probabilities, new=(), explore=0.05, values=1.0):
    is_new = np.isin(range(len(probabilities)), new)
    return propensities(np.array(probabilities), np.asarray(values), is_new, explore)


@given(
    st.lists(st.tuples(st.floats(1e-300, 1), st.floats(0, 1e100), st.booleans()), min_size=1),
    st.floats(1e-6, 1),
)
def test_every_candidate_has_a_chance(candidates, explore):
    found = propensities(*map(np.array, zip(*candidates, strict=True)), explore)
    assert found.min() > 0
    assert found.sum() == pytest.approx(1)


def test_close_rivals_and_new_ads_get_more_and_cost_little():
    probabilities = [0.01, 0.1, 0.09, 0.01]
    far, best, close, new = chances(probabilities, new=[3])
    assert far < close < new < best
    assert chances(probabilities) @ probabilities > 0.95 * 0.1
    assert chances(probabilities, explore=1) == pytest.approx([0.25] * 4)
    assert chances([0.1] + [0.01] * 99, new=range(1, 100))[0] == pytest.approx(0.75)


def simulated(generator, rates, rows):
    """Each segment is a row of true click rates, which the model knows only roughly."""
    believed = rates * generator.lognormal(0, 0.3, rates.shape)
    policy = np.array([chances(row) for row in believed])
    shown = generator.multinomial(rows // len(rates), policy)
    clicks, weights = generator.binomial(shown, rates), 1 / policy / rates.shape[1]
    sides = [
        Weighed(n.sum(), (n * weights).sum(), (n * weights**2).sum(), (weights * (n > 0)).max())
        for n in (clicks, shown - clicks)
    ]
    return earned(*sides), (policy * rates).sum(axis=1).mean() / rates.mean()


@pytest.mark.parametrize(
    ("ads", "usual", "rows"),
    [(2, 0.1, 3_000), (7, 0.04, 8_000), (7, 0.04, 10**5), (50, 0.005, 10**5)],
)
def test_the_interval_covers_the_truth_95_times_in_100(ads, usual, rows):
    generator, covered = np.random.default_rng(0), []
    for _ in range(1000):
        rates = (usual * generator.lognormal(0, 0.7, (8, ads))).clip(0, 0.9)
        found, lift = simulated(generator, rates, rows)
        if found:
            low, high = found.random_interval
            covered.append(
                (found.interval[0] < lift < found.interval[1], low < rates.mean() < high)
            )
    assert len(covered) > 500
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.025)
    assert simulated(generator, rates, 80)[0] is None


def test_the_arms_interval_is_newcombes():
    arms = compare_arms({"v1": (9000, 400), "v2": (1000, 61)})
    assert arms.interval == pytest.approx(confint_proportions_2indep(61, 1000, 400, 9000))
    assert compare_arms({"v1": (5, 1), "v2": (0, 0)}).interval is None
