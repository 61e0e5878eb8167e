import numpy as np
import pytest
from scipy.stats import chi2, norm

from adclick.evaluation.drift import Histogram, chi_square_tail


@pytest.mark.parametrize(("shift", "status"), [(0, "stable"), (0.4, "shifted"), (1, "drifted")])
def test_psi_of_a_shifted_normal(shift, status):
    generator = np.random.default_rng(0)
    histogram = Histogram.of_numbers(generator.normal(size=100_000))
    drift = histogram.drift(generator.normal(shift, size=100_000))
    shares = np.diff(norm.cdf(norm.ppf(np.linspace(0, 1, 11)), shift))
    assert drift.psi == pytest.approx((shares - 0.1) @ np.log(shares / 0.1), rel=0.05, abs=0.001)
    assert drift.status == status


def test_new_levels_and_new_gaps_are_drift():
    levels = Histogram.of_levels(["a", "b"] * 500, ["a", "b"])
    assert levels.drift(["A", "b"] * 200).status == "stable"
    assert levels.drift(["a", "c"] * 200).status == "drifted"
    hours = Histogram.of_levels(["07", "12"] * 500, ["07", "12"])
    assert hours.drift(["7", "12.0"] * 200).status == "stable"
    numbers = Histogram.of_numbers(np.arange(1000.0))
    assert numbers.drift([*range(1000), *[None] * 500]).status == "drifted"


def test_few_rows_raise_no_alarm():
    generator = np.random.default_rng(0)
    histogram = Histogram.of_numbers(generator.normal(size=400))
    assert histogram.drift([9.0] * 20).model_dump() == {"psi": None, "status": "insufficient_data"}
    statuses = {histogram.drift(generator.normal(size=120)).status for _ in range(100)}
    assert statuses == {"stable", "insufficient_data"}


@pytest.mark.parametrize("usual", [0.0, 1.0])
def test_a_flag_that_flips_is_drift(usual):
    flags = np.array([usual] * 950 + [1 - usual] * 50)
    histogram = Histogram.of_numbers(flags)
    assert [histogram.drift(recent).status for recent in (flags, 1 - flags)] == [
        "stable",
        "drifted",
    ]


def test_values_in_a_column_that_was_empty_are_drift():
    assert Histogram.of_numbers(np.full(500, np.nan)).drift([1.0] * 500).status == "drifted"


@pytest.mark.parametrize("degrees", range(1, 22))
def test_the_chi_square_tail_is_scipys(degrees):
    for value in (0.01, 1, 10.83, 45, 1e5):
        assert chi_square_tail(value, degrees) == pytest.approx(chi2.sf(value, degrees))
