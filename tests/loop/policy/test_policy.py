"""The policy behind /rank, in-process, on generated visitors.

In `crossed`, mobile visitors click ad A at 20% and ad B at 3%, and desktop visitors the reverse.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import adclick
from adclick.loop.results.earnings import earned
from tests.loop.policy.support import Site, blank_model, optimistic_chances, rates_on_mobile
from tests.loop.ranked import summed
from tests.support import crossed

ON_MOBILE = pytest.approx([0.2, 0.03], abs=0.03)


def test_it_finds_each_devices_rates_in_any_spelling():
    site = Site().report(crossed(10_000, seed=0))
    assert site.policy.impressions == 10_000
    for device, expected in [("MOBILE", [0.2, 0.03]), ("Desktop", [0.03, 0.2])]:
        assert site.chances({"device": device}, ad=["a", "B"]) == pytest.approx(expected, abs=0.03)


def test_the_order_of_the_rows_in_one_report_does_not_move_the_overall_rate():
    table = crossed(8000, seed=0).query("device == 'Mobile'")
    found = []
    for seed in range(8):
        shuffled = table.sample(frac=1, random_state=seed)
        site = Site().show(shuffled, at=100).click(shuffled, at=101, shown_at=100)
        found.append(site.on_mobile().mean())
    assert max(found) == pytest.approx(min(found), rel=0.03)


def test_numbers_and_a_candidates_other_features_carry_to_a_new_ad():
    generator = np.random.default_rng(0)
    age = generator.uniform(2000, 2020, 20_000)
    ad = generator.integers(0, 20, 20_000)
    clicked = generator.random(20_000) < np.where((age > 2012) == (ad % 2 == 1), 0.2, 0.05)
    table = pd.DataFrame({"year": age, "ad": ad, "topic": ad % 2, "Clicked": clicked})
    site = Site(blank_model(["year"], ["ad", "topic"]), own=["ad", "topic"]).report(table)
    for year, expected in [(2003, [0.2, 0.05]), (2018, [0.05, 0.2])]:
        found = site.chances({"year": year}, ad=["new", "newer"], topic=[0, 1])
        assert found == pytest.approx(expected, abs=0.05)


def test_a_number_has_a_slope_within_its_ranges():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"age": generator.normal(40, 10, 20_000), "ad": "A"})
    table["Clicked"] = generator.random(20_000) < expit(-2 + (table["age"] - 40) / 10)
    site = Site(blank_model(["age"], ["ad"])).report(table)
    # Both ages lie in the highest fifth.
    for age in (50, 60):
        expected = expit(-2 + (age - 40) / 10)
        assert site.chances({"age": age}, ad=["A"]) == pytest.approx(expected, rel=0.15)


def test_a_new_ad_is_tried_beside_a_model_that_has_proved_right():
    table = crossed(20_000, seed=0).assign(Clicked=lambda t: t.index % 20 == 0)
    site = Site(adclick.train(table, plain=True).card).report(table)
    estimates = site.estimates({"device": "Mobile"}, ad=list("ABC"))
    # The filters that trust the saved model are sure of every ad, and must have no say on this one.
    assert estimates.best.deviations[2] > 0.3
    found = optimistic_chances(estimates, None, 0.05)
    assert found[2] > 0.5
    assert (found.sum(), found.min() > 0) == (pytest.approx(1), True)


def test_an_ad_that_a_stale_export_writes_off_soon_gets_most_views():
    generator = np.random.default_rng(0)
    site = Site(adclick.train(crossed(40_000, seed=0)).card)
    rates = np.array([0.2, 0.3])
    for _ in range(30):
        estimates = site.estimates({"device": "Mobile"}, ad=["A", "B"])
        offered = optimistic_chances(estimates, None, 0.05)
        ads = generator.choice(2, 100, p=offered)
        clicked = generator.random(100) < rates[ads]
        site.report(
            pd.DataFrame({"device": "Mobile", "ad": np.take(["A", "B"], ads), "Clicked": clicked})
        )
    assert offered[1] > 0.8


def test_a_caller_that_sends_only_clicks_teaches_nothing():
    generator = np.random.default_rng(0)
    site = Site()
    for _ in range(100):
        table = pd.DataFrame({"device": ["app", "web"] * 250, "ad": "A"})
        table["Clicked"] = generator.random(500) < 0.03
        site.report(table[table["Clicked"] | (table["device"] == "web")])
    assert site.chances({"device": "app"}, ad=["A"]) < 0.15  # The first few clicks get through.


@pytest.mark.parametrize("first", [True, False])
def test_clicks_and_non_clicks_may_come_in_two_lists(first):
    site = Site()
    for minute in range(3):
        table = crossed(5000, seed=minute)
        site.report(table[table["Clicked"] == first], at=60 * minute)
        site.report(table[table["Clicked"] != first])
        assert site.on_mobile() == ON_MOBILE
        site.report(table[:0], at=site.now + 30)
        assert site.on_mobile() == ON_MOBILE


def test_a_stored_policy_goes_on_where_it_was_and_holds_no_level():
    site = Site()
    for minute in range(3):
        site.report(crossed(1000, seed=minute), at=60 * minute)
    before = site.on_mobile()
    assert b"Mobile" not in site.as_bytes()
    assert site.restart().on_mobile() == pytest.approx(before, rel=1e-5)
    assert site.policy.impressions == 3000


@pytest.mark.slow
def test_the_best_of_12_000_ads_is_found_beside_24_features():
    generator = np.random.default_rng(0)
    names = [f"f{n}" for n in range(23)]
    table = pd.DataFrame(generator.integers(0, 5, (14_000, 23)), columns=names)
    table["ad"] = generator.permutation(np.r_[0:12_000, [7] * 2000])
    table["Clicked"] = generator.random(14_000) < np.where(table["ad"] == 7, 0.3, 0.03)
    site = Site(blank_model(levels=[*names, "ad"])).report(table)
    assert site.chances(dict.fromkeys(names, 0), ad=list(range(1000))).argmax() == 7


@pytest.mark.slow
def test_earned_covers_the_truth_under_the_policys_own_chances():
    rates = np.array([0.3, 0.2, 0.1, 0.15])
    covered = []
    for seed in range(40):
        generator = np.random.default_rng(seed)
        site = Site()
        rows = []
        for _ in range(20):
            estimates = site.estimates({"device": "x"}, ad=list(range(4)))
            offered = optimistic_chances(estimates, None, 0.05)
            ad = generator.choice(4, 500, p=offered)
            table = pd.DataFrame({"device": "x", "ad": ad})
            table["Clicked"] = generator.random(500) < rates[ad]
            site.report(table)
            rows.append(table.assign(weight=1 / offered[ad] / 4))
        log = pd.concat(rows)
        clicks = log["Clicked"].to_numpy(int)
        sums = summed(np.ones(len(log), int), clicks, log["weight"].to_numpy())
        if found := earned(sums, "click"):
            covered.append(found.random_interval[0] < rates.mean() < found.random_interval[1])
    assert len(covered) > 30
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("absurd", [1e15, -1e43, 1e100])
def test_one_absurd_number_spoils_no_later_choice(absurd):
    table = crossed(3000, seed=0).assign(age=np.arange(3000) % 60.0)
    model = adclick.train(table, features="age", categorical=["device", "ad"], plain=True).card
    site = Site(model).report(table[:20].assign(age=absurd)).report(table)
    found = site.chances({"device": "Mobile", "age": 30}, ad=["A", "B"])
    assert found == pytest.approx(rates_on_mobile(table), abs=0.05)
