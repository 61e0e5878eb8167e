"""What an outcome costs in each level of an export."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adclick.model.inputs import Categorical
from adclick.tables.columns.known_names import counts_conversions
from adclick.tables.dataset import Dataset
from adclick.training.describe.spending import count_spending
from tests.support import saved

COUNTS = "--target=Clicks", "--impressions=Impressions"


def export(rows=240, seed=0, dearer=3, scatter=0.3):
    """Generated ads. The old click more, and cost `dearer` times as much for each purchase."""
    generator = np.random.default_rng(seed)
    age, shown = generator.choice(["young", "old"], rows), generator.integers(5_000, 50_000, rows)
    spend = (shown / 100 * generator.uniform(0.8, 1.2, rows)).round(2)
    luck = generator.gamma(scatter**-2, scatter**2, rows)
    purchases = generator.poisson(luck * spend / np.where(age == "old", 30 * dearer, 30))
    clicks = generator.binomial(shown, np.where(age == "old", 0.02, 0.01))
    counts = {"Impressions": shown, "Clicks": clicks, "Purchases": purchases}
    return pd.DataFrame({"Age": age, **counts, "Amount spent (EUR)": spend})


def test_clicks_are_not_sales_and_the_command_finds_who_is_dear(cli):
    table = export()
    printed = cli("train", saved(table, "my ads.csv", sep=";", decimal=","), *COUNTS).out
    assert "Clicks are not sales" in printed
    assert "Accuracy" not in printed
    report = Path("models/v1/report.html").read_text()
    assert ("Left out" in report, "Confusion matrix" in report) == (True, False)

    (command,) = [line for line in printed.splitlines() if line.startswith("  adclick train")]
    spending = cli.json(*shlex.split(command)[1:])["spending"]
    sums = table.groupby("Age").sum()
    for level in spending["by_column"]["Age"]:
        shown, _, purchases, spend = sums.loc[level["level"]]
        assert (level["impressions"], level["outcomes"]) == (shown, purchases)
        assert level["cost"] == pytest.approx(spend / purchases)
    first, second, *_ = cli(*shlex.split(command)[1:]).out.splitlines()
    assert first.startswith('One of "Purchases" cost 4')
    assert " EUR " in first
    assert second.startswith("By Age, it is cheap for young")


def test_a_spend_that_cannot_be_used_stops_training_only_where_it_was_named(cli):
    table = export().rename(columns={"Amount spent (EUR)": "Cost"})
    for flawed, words in [
        (table.assign(Currency=["USD", "JPY"] * 120), "mixes the currencies"),
        (table.assign(Cost=["lots", *table["Cost"][1:]]), "line 2"),
    ]:
        file = saved(flawed)
        printed = cli("train", file, *COUNTS, "--categorical=Age").out
        assert ("No costs are given" in printed, words in printed) == (True, True)
        assert words in cli.refusal("train", file, *COUNTS, "--spend=Cost")


def test_the_service_does_not_show_the_spend(cli, serve):
    assert cli.train(export(), *COUNTS)["spending"]
    assert serve().answer("/model")["spending"] is None


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "scatter"), [(6, 0.01), (30, 0.5), (300, 1)])
def test_intervals_cover_the_true_cost_and_noise_is_seldom_called_cheap(rows, scatter):
    age = Categorical(name="Age", column="Age", accepts_null=False, levels=["young", "old"])
    covered, called = [], []
    for seed in range(100):
        table = export(rows, seed, dearer=1, scatter=scatter)
        spend = table["Amount spent (EUR)"].to_numpy()
        data = Dataset(
            table[["Age"]], np.ones(rows, bool), np.ones(rows), spend=spend, spend_column=""
        )
        counts = (table[name].to_numpy(float) for name in ("Purchases", "Impressions"))
        levels = count_spending([age], data.counting(*counts)).by_column["Age"]
        covered += [level.interval[0] < 30 < (level.interval[1] or np.inf) for level in levels]
        called.append(any(level.standing for level in levels))
    assert 0.91 <= np.mean(covered) < 1
    assert np.mean(called) <= 0.05


def test_conversions_are_told_from_their_rates_and_costs():
    counts = ["Conversions", "All conv.", "Approved_Conversion", "7 Day Total Orders (#)", "Leads"]
    others = [
        "Conv. rate",
        "Cost / conv.",
        "Cost per purchases",
        "Conversion rate ranking",
        "Order",
    ]
    assert list(filter(counts_conversions, counts + others)) == counts


def test_conversions_may_be_shared_among_ads(cli):
    table = export().assign(Purchases=lambda table: table["Purchases"] * 0.75)
    card = cli.train(table, "--target=Purchases", "--impressions=Impressions", "--plain")
    assert card["spending"]["total"]["outcomes"] == table["Purchases"].sum()


def test_a_table_with_a_row_for_each_ad_names_the_best(cli):
    clicks = [200] * 11 + [400]
    table = pd.DataFrame({"Ad": [f"Banner {n}" for n in range(12)], "Clicks": clicks})
    card = cli.train(table.assign(Impressions=10_000), *COUNTS)
    assert [(s["name"], s["impressions"]) for s in card["segments"]] == [
        ("Ad is Banner 11", 10_000)
    ]


def weekly(ad, campaign, kind, start, weeks, results, spend=25.0):
    """Generated rows of one ad. As Meta does, it leaves the kind blank beside no result."""
    results = np.resize(results, weeks)
    return pd.DataFrame(
        {
            "Day": pd.date_range(start, periods=weeks, freq="7D").strftime("%Y-%m-%d"),
            "Campaign name": campaign,
            "Ad name": ad,
            "Result type": np.where(results > 0, kind, ""),
            "Results": np.where(results > 0, results, np.nan),
            "Impressions": 5_000,
            "Amount spent (EUR)": spend,
        }
    )


def test_costs_compare_one_kind_of_result_among_what_still_runs(cli):
    table = pd.concat(
        [
            weekly("Teaser", "Buzz", "Post engagements", "2025-01-01", 8, 1_000),
            weekly("Winter", "Traffic", "Link clicks", "2025-01-01", 8, 500),
            weekly("Spring", "Traffic", "Link clicks", "2025-12-03", 20, 100),
            weekly("Summer", "Traffic", "Link clicks", "2025-12-03", 20, [50, 50, 50, 0]),
            weekly("Dud", "Traffic", "Link clicks", "2025-12-03", 20, 0),
            weekly("Reel", "Awareness", "", "2025-12-03", 20, 0),
        ]
    )
    printed = cli("train", saved(table), "--target=Results", "--impressions=Impressions").out
    # Link clicks: 68 weeks at 25 bought 6,750. What still runs: 60 weeks bought 2,750.
    assert printed.startswith('One of "Link clicks" cost 0.25 EUR')
    assert "cheap for Spring (0.25) and dear for Dud (500.00 for none), against 0.55" in printed
    assert "not judged: Winter on 2025-02-19" in printed
    assert "Another 500.00 EUR went to rows with no kind of result" in printed
    assert "dated 2025-01-01 to 2026-04-15" in printed
    assert not re.search(r"Teaser|Reel|Segment", printed)
    report = Path("models/v1/report.html").read_text()
    assert "Teaser (ended 2025-02-19)" in report
    assert ">Reel<" in report


def test_the_summary_has_both_ends_and_the_report_every_level(cli):
    clicks = [900, 800, 700, *[100] * 139, 10, 0, 0]
    table = pd.DataFrame({"Ad": [f"Ad {n}" for n in range(145)], "Clicks": clicks})
    table = table.assign(Impressions=10_000, Cost=[40.0] * 3 + [50.0] * 142)
    printed = cli("train", saved(table), *COUNTS, "--categorical=Ad").out
    assert {"0", "1", "2", "142", "143", "144"} <= set(re.findall(r"^ Ad (\d+) ", printed, re.M))
    assert "of 145 levels" in printed
    assert "2 levels brought nothing, for 100.00" in printed
    report = Path("models/v1/report.html").read_text()
    assert all(f">Ad {n}<" in report for n in range(145))


def test_only_a_column_that_trains_is_advised(cli):
    table = export(60).assign(
        Conversions=0,
        Orders="12%",
        Leads=lambda table: table["Purchases"] + 0.5 * table["Impressions"] ** 2,
        Installs="$31.00",
        **{"Revenue from purchases": 31.5},
    )
    printed = cli("train", saved(table), *COUNTS, "--exclude=Purchases").out
    (command,) = [line for line in printed.splitlines() if line.startswith("  adclick train")]
    assert cli.json(*shlex.split(command)[1:])["target"]["column"] == "Purchases"


@pytest.mark.filterwarnings("error")
def test_a_small_level_does_not_inherit_the_scatter_of_a_huge_one(cli):
    rows = [
        ("Town", 100_000, 150, 9_000),
        ("Town", 40_000, 9_000, 100),
        ("Land", 50_000, 1_900, 50),
    ]
    rows += [(f"Cove {n}", 150, 55, 4) for n in range(12)]
    table = pd.DataFrame(rows, columns=["Place", "Impressions", "Cost", "Leads"])
    printed = cli("train", saved(table), "--target=Leads", "--impressions=Impressions").out
    assert "e+" not in printed
    assert 'One of "Leads" cost' in printed


def test_a_purchase_is_not_called_a_click(cli):
    table = export(60).drop(columns="Clicks")
    printed = cli("train", saved(table), "--target=Purchases", "--impressions=Impressions").out
    report = Path("models/v1/report.html").read_text()
    shown = re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", report, flags=re.S)
    assert 'rate of "Purchases"' in printed
    assert not re.findall(r".{0,30}\bclick.{0,20}", printed + shown, re.I)
