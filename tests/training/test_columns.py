"""adclick takes the columns that matter, and none that is known only after the ad was shown."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import adclick
from adclick.training.columns.leaks import find_leaks
from tests.support import saved

COUNTED = {"target": "Clicks", "impressions": "Shown"}


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def grid(**levels):
    return pd.DataFrame(product(*levels.values()), columns=list(levels))


def counted(table, shown, rate, seed=1):
    clicks = np.random.default_rng(seed).binomial(shown, rate, len(table))
    return table.assign(Shown=shown, Clicks=clicks)


def quickly(table, **options):
    return adclick.train(table, **(COUNTED | options), plain=True).card


def taken(table, **options):
    return {feature.column: feature.kind for feature in quickly(table, **options).features}


def ads(shown=100, rate=0.02):
    return counted(grid(Ad=list("ABCDEFGHIJ"), Age=list("abcde"), Area=list("vwxyz")), shown, rate)


def contests(rate=0.02):
    table = counted(grid(Test=[f"t{n}" for n in range(100)], Image=list("abcd")), 500, rate)
    return table.assign(Extra=table.index.isin(table.groupby("Test")["Clicks"].idxmax()))


def with_results(table):
    results = np.random.default_rng(2).binomial(table["Clicks"], 0.4)
    return table.assign(Extra=np.where(results > 0, "Kauf", None))


def with_opposite():
    answer = np.random.default_rng(0).choice(3, 1000, p=[0.7, 0.1, 0.2])
    table = pd.DataFrame({"Ad": ["A", "B"] * 500, "Extra": (answer == 2) * 1})
    return table.assign(Clicks=(answer == 1) * 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "option"),
    [
        (with_results(ads()), "categorical"),
        (contests(), "categorical"),
        (ads(9000).assign(Extra=lambda t: (t["Clicks"] / 90).round(2)), "features"),
        (with_opposite(), "features"),
    ],
    ids=["result", "winner", "rate", "opposite"],
)
def test_a_leak_is_left_out_or_else_suspect(table, option):
    counts = {} if "Shown" in table else {"impressions": None}
    assert "Extra" not in taken(table, **counts)
    verdict = quickly(table, **counts, **{option: "Extra"}).evaluation.verdict
    assert (verdict.result, list(verdict.suspects)) == ("suspect", ["Extra"])


@pytest.mark.slow
def test_a_winner_is_known_among_tests_of_unlike_rates(generator):
    assert "Extra" not in taken(contests(generator.uniform(0.01, 0.1, 100).repeat(4)))


def test_a_label_of_results_is_known_where_every_row_has_clicks(generator):
    results = generator.poisson(1, 250)
    table = ads(5000).assign(Wyniki=results, Extra=np.where(results > 0, "Zakup", None))
    assert list(taken(table)) == ["Ad", "Age", "Area"]


@pytest.mark.parametrize(
    ("shown", "lift", "days"), list(product([30, 200, 5000], [1.5, 3, 10], [4, 150]))
)
def test_an_ad_that_is_far_better_is_not_accused(shown, lift, days):
    table = grid(Day=[f"d{n}" for n in range(days)], Ad=list("ABC"))
    best = table["Ad"] == "A"
    table = table.assign(Video=best, Offer=np.where(best, "Free", None))
    for seed in range(5):
        clicks = counted(table, shown, np.where(best, 0.01 * lift, 0.01), seed)["Clicks"].to_numpy()
        columns = {name: table[name].astype("category") for name in table}
        assert find_leaks(columns, clicks, np.full(len(table), shown)) == {}


def test_each_ad_of_one_row_scores_near_its_own_rate(generator):
    names = {"Ad": [f"Banner {n}" for n in range(40)], "Set": list("abcd") * 10}
    table = counted(pd.DataFrame(names), 20_000, generator.uniform(0.005, 0.04, 40))
    scores = adclick.train(table, **COUNTED).predict(table)["probability"]
    assert scores.tolist() == pytest.approx((table["Clicks"] / 20_000).tolist(), rel=0.05)


def test_the_summary_says_what_a_test_of_single_rows_shows(cli):
    file = saved(counted(pd.DataFrame({"Ad": list("ABCDEFGHIJKL")}), 5000, 0.02))
    printed = cli("train", file, "--target=Clicks", "--impressions=Shown", "--plain").out
    assert 'Each "Ad" has one row' in printed


def test_the_penalty_does_not_flatten_ads_that_no_fold_can_test():
    table = pd.DataFrame({"Ad": [f"Banner {n}" for n in range(40)], "Set": list("abcd") * 10})
    table = counted(table, 2000, np.repeat([0.01, 0.03], 20))
    scores = adclick.train(table, **COUNTED).predict(table)["probability"]
    assert scores.tolist() == pytest.approx((table["Clicks"] / 2000).tolist(), abs=0.003)


def test_a_headline_is_judged_by_its_impressions():
    lines = [f"What the gardener saw on day {n} of it" for n in range(40)]
    table = pd.DataFrame({"Headline": lines, "Image": ["a", "b"] * 20})
    assert "Headline" in taken(counted(table, 5000, 0.02))
    assert "Headline" not in taken(counted(table, 5, 0.2))


def test_settings_are_taken_and_measures_are_not_whatever_their_names(generator):
    table = grid(Ad=list("ABCDEF"), Kellonaika=range(24))
    table = counted(table, shown := generator.integers(500, 4000, len(table)), 0.02)
    clicks, rows = table["Clicks"], len(table)
    table = table.assign(
        Kohde=generator.choice([2, 7, 10, 15, 16, 17, 18, 63], rows),
        Position=generator.uniform(1, 20, rows).round(2),
        Kulut=(clicks * generator.uniform(0.5, 1, rows)).round(2),
        Kattavuus=generator.binomial(shown, 0.8),
        Toistot=generator.uniform(1, 2, rows).round(2),
        Hinta=generator.poisson(40, rows),
        Ostot=generator.binomial(clicks, 0.02),
        Korit=generator.binomial(clicks, 0.2),
        Osuus=[f"{n / 3:.2f}%" if n % 3 == 0 else "< 10%" for n in range(rows)],
    )
    categories = dict.fromkeys(["Ad", "Kellonaika", "Kohde"], "categorical")
    assert taken(table) == {"Position": "numeric", **categories}


def test_a_column_that_stands_twice_is_read_once(cli):
    file = saved(ads()[["Ad", "Shown", "Clicks", "Ad"]])
    card = cli.train(file, "--target=Clicks", "--impressions=Shown", "--plain")
    assert [feature["column"] for feature in card["features"]] == ["Ad"]


def test_of_columns_that_say_the_same_the_most_readable_is_taken():
    table = ads()
    number = table["Ad"].map(ord)
    table.insert(0, "Preview", "https://example.test/" + number.astype(str))
    table.insert(0, "Ad ID", 120210000000000 + number)
    assert list(taken(table.assign(Copy=table["Age"]))) == ["Ad", "Age", "Area"]


@pytest.mark.parametrize(
    "style",
    ["2026-0{0}-01 - 2026-0{0}-28", "Jan {0}, 2026 \u2013 Feb {0}, 2026", "2026年{0}月1日"],
)
def test_a_range_of_dates_is_a_date(style):
    table = grid(Period=[style.format(n) for n in range(1, 7)], Ad=["2026-01-01 - Sale", "B", "C"])
    assert list(taken(counted(table, 5000, 0.02))) == ["Ad"]


def test_numbers_whose_neighbours_click_unlike_are_codes(generator):
    app, age = generator.integers(0, 40, (2, 4000))
    rate = generator.choice([0.02, 0.25], 40)[app] * np.where(age > 20, 2, 1)
    table = pd.DataFrame({"App": app, "Age": age, "Clicks": generator.random(4000) < rate})
    assert taken(table, impressions=None) == {"Age": "numeric", "App": "categorical"}


def test_a_quantity_that_heaps_on_some_values_stays_a_number(generator):
    # People round what they earn, many have no garden, and a few waits are common.
    earned = generator.lognormal(11, 0.4, 4000)
    income = np.where(generator.random(4000) < 0.8, earned.round(-4), earned.round(-2))
    garden = generator.choice([0, 20, 37, 64, 90, 125, 151], 4000, p=[0.7, *[0.05] * 6])
    garden += generator.integers(1, 400, 4000) * (generator.random(4000) < 0.2)
    usual_wait = np.arange(4000) < 200
    wait = np.where(np.arange(4000) < 800, generator.integers(1, 400, 4000), -1)
    wait[usual_wait] = 30 * (1 + np.arange(200) % 10)
    rate = np.where(usual_wait & (wait % 60 == 0), 0.8, 0.1 + income / 1e6)
    table = pd.DataFrame({"Income": income.astype(int), "Garden": garden, "Wait": wait})
    table["Clicks"] = generator.random(4000) < rate
    assert list(taken(table, impressions=None).values()) == ["numeric"] * 3


def test_scattered_numbers_are_codes_where_their_rates_differ_a_little(generator):
    apps = generator.choice(9000, 60, replace=False)
    app = generator.integers(0, 60, 6000)
    rate = generator.uniform(0.1, 0.3, 60)[app]
    table = pd.DataFrame({"App": apps[app], "Clicks": generator.random(6000) < rate})
    assert taken(table, impressions=None) == {"App": "categorical"}


def deals(generator, **filled_if_lost_and_won):
    won = generator.random(1500) < 0.1
    table = pd.DataFrame({"Source": generator.choice(list("abc"), 1500), "Clicks": won * 1})
    for column, (if_lost, if_won) in filled_if_lost_and_won.items():
        filled = generator.random(1500) < np.where(won, if_won, if_lost)
        table[column] = np.where(filled, generator.choice(list("xyz"), 1500), None)
    return table


@pytest.mark.parametrize(
    "gaps",
    [
        {"Reason": (0.997, 0.13), "Product": (0.12, 0.97)},
        {"Reason": (0.8, 0.15), "Product": (0.2, 0.85), "Invoice": (0.1, 0.75)},
    ],
    ids=["alone", "together"],
)
def test_gaps_that_all_but_give_the_outcome_are_left_out_or_else_suspect(generator, gaps):
    table = deals(generator, **gaps, Budget=(0.4, 0.7))
    assert list(taken(table, impressions=None)) == ["Source", "Budget"]
    verdict = quickly(table, impressions=None, categorical=[*gaps, "Budget"]).evaluation.verdict
    assert (verdict.result, set(verdict.suspects)) == ("suspect", set(gaps))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "style", "is_taken"),
    [
        ("Page path", "/guide/topic-{}/", True),
        ("Sivu", "https://example.test/{}", True),
        ("Hakutermi", "where to buy red shoes in size {}", True),
        ("Keyword", "kw{}", True),
        ("Ref", "ab{}", False),
    ],
)
def test_an_exports_own_dimension_is_no_id(column, style, is_taken):
    table = pd.DataFrame({column: map(style.format, range(300)), "Device": ["a", "b"] * 150})
    table = counted(table, 900 // np.arange(1, 301), 0.1)
    assert (column in taken(table)) == is_taken


@pytest.mark.parametrize("names", [["Spring", "Summer", "Fall"], ["V1", "V2", "V3"]])
def test_an_ads_name_goes_before_its_preview_though_ads_share_it(names):
    table = grid(**{"Ad name": names, "Set": list("abcd"), "Age": list("xy")})
    table.insert(0, "Vorschau-Link", "https://example.test/" + table["Ad name"] + table["Set"])
    table["Website URL"] = ["https://example.test/a"] * 5 + ["https://example.test/b"] * 19
    assert list(taken(counted(table, 5000, 0.02))) == ["Ad name", "Set", "Age", "Website URL"]
