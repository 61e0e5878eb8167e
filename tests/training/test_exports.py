"""A platform's export, and a log with many columns, train with no list of columns."""

import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import adclick
from tests.support import saved, visitors

COUNTED = {"target": "Clicks", "impressions": "Shown"}


def report(rows, seed, most=40):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "Ad": generator.choice(list("ABCDEFG"), rows),
            "Position": generator.integers(1, 6, rows),
            "Shown": generator.integers(1, most, rows),
        }
    )
    chance = expit(-1 + (table["Ad"] == "A") - 0.2 * table["Position"])
    return table.assign(Clicks=generator.binomial(table["Shown"], chance))


def expanded(table):
    rows = table.loc[table.index.repeat(table["Shown"])]
    return rows.assign(Clicks=rows.groupby(level=0).cumcount() < rows["Clicks"])


@pytest.mark.slow
@settings(max_examples=4)
@given(st.integers(0, 99), st.integers(20, 60), st.sampled_from(["standard", "minmax"]))
def test_the_fit_equals_that_on_the_expanded_rows(seed, rows, scaler):
    table = report(rows, seed)
    options = {"features": "Position", "categorical": "Ad", "plain": True, "scaler": scaler}
    counted = adclick.train(table, **COUNTED, **options, test_size=0)
    single = adclick.train(expanded(table), target="Clicks", **options, test_size=0)
    assert counted.predict(table)["probability"].to_numpy() == pytest.approx(
        single.predict(table)["probability"].to_numpy(), abs=1e-5
    )
    on_counts, on_rows = (
        counted.evaluate(table),
        counted.evaluate(expanded(table).drop(columns="Shown")),
    )
    assert on_counts.confusion_matrix == on_rows.confusion_matrix
    for name in ("log_loss", "roc_auc", "average_precision", "calibration"):
        assert getattr(on_counts, name) == pytest.approx(getattr(on_rows, name))


@pytest.mark.slow
def test_a_row_is_the_unit_of_the_verdict():
    """Each row has a rate of its own, which no column explains."""
    results = []
    for seed in range(6):
        table = report(150, seed).assign(Shown=10**6)
        table["Clicks"] = np.random.default_rng(seed + 99).integers(5_000, 15_000, 150)
        results.append(adclick.train(table, **COUNTED, plain=True).card.evaluation.verdict.result)
    assert results.count("better") <= 1


def test_facebook_campaigns_give_statsmodels_robust_effects(cli, real):
    options = "--target=Clicks", "--impressions=Impressions", "--test-size=0"
    baselines = "--baseline=age=30-34", "--baseline=gender=M", "--baseline=xyz_campaign_id=1178"
    named = [f"--categorical={column}" for column in ("xyz_campaign_id", "age", "gender")]
    card = cli.train(real / "facebook_campaigns.csv", *options, *named, *baselines)
    assert (card["data"]["clicks"], card["rows"]["read"]) == (38_165, 1_143)
    assert card["data"]["non_clicks"] == 213_434_828 - 38_165
    found = {e["term"]: (e["coefficient"], e["std_error"]) for e in card["effects"]}
    assert found["gender=F"] == pytest.approx((0.3156, 0.0177), abs=1e-4)
    assert found["age=45-49"] == pytest.approx((0.3928, 0.0229), abs=1e-4)
    assert found["xyz_campaign_id=936"] == pytest.approx((0.1897, 0.0244), abs=1e-4)


def test_a_google_report_is_told_what_to_add_and_then_trains(cli, real):
    train = "train", real / "google_keywords.csv", "--target=Clicks"
    assert '--impressions: probably "Impr."' in cli.refusal(*train)
    printed = cli(*train, "--impressions=Impr.").out
    for words in ("43,665 impressions in 146 rows, 1,643 clicked", "529 with no impression"):
        assert words in printed
    assert "Cost" not in [feature.column for feature in adclick.load().card.features]


def crm_export(rows=600):
    generator = np.random.default_rng(0)
    clicked = generator.random(rows) < 0.4
    words = "please call me back about the spring offer next week".split()  # noqa: SIM905
    return pd.DataFrame(
        {
            "Row": np.arange(rows),
            "Customer ID": generator.integers(0, 200, rows),
            "First name": generator.choice(["Ann", "Bo", "Cy"], rows),
            "Contact": [f"p{n % 50}@example.org" for n in range(rows)],
            "Comment": [" ".join(generator.choice(words, 7)) for _ in range(rows)],
            "Seen": pd.date_range("2026-01-01", periods=20).repeat(rows // 20),
            "Created at": 1_767_225_600 + generator.integers(0, 10**6, rows),
            "Visited": 46_000 + generator.integers(0, 90, rows),
            "Source": "crm",
            "Basket": np.where(clicked, 25.5, np.nan),
            "Age": generator.integers(18, 80, rows),
            "Spend, €": generator.gamma(2, 700, rows).round(2),
            "Device": generator.choice(["Mobile", "Desktop"], rows),
            "Area": generator.choice(["01", "02", "03"], rows),
            "Placement": generator.choice([1001, 1207, 1530, 2044, 3009], rows),
            "Creative": generator.choice([120210000000000013, 120210000000000014], rows),
            "ad_id": generator.integers(1, 6, rows),
            "Member": generator.random(rows) < 0.5,
            "Threshold": generator.choice(["low", "high"], rows),
            "Bought": clicked,
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_columns_are_chosen_and_the_printed_options_say_the_same(cli, style):
    train = "train", saved(crm_export(), **style), "--target=Bought", "--plain"
    printed = cli(*train).out
    features = adclick.load().card.features
    assert [f.name for f in features if f.kind == "numeric"] == ["age", "spend"]
    assert [f.name for f in features if f.kind != "numeric"] == [
        *("device", "area", "placement", "creative", "ad_id", "member", "threshold_2")
    ]
    for words in [
        '"Row", "Customer ID" (ids)',
        '"First name" (names',
        '"Contact" (e-mail addresses)',
        '"Comment" (free text)',
        '"Seen", "Created at", "Visited" (dates)',
        '"Source" (constant)',
        '"Basket" (gives the outcome away',
    ]:
        assert words in printed
    cli(*train, *shlex.split(printed.partition("spelled out: ")[2].splitlines()[0]))
    assert adclick.load(version="v2").card.parameters == adclick.load().card.parameters


def test_exclude_removes_more_and_names_what_is_wrong(cli):
    file = saved(crm_export()[["Age", "Device", "Source", "Bought"]])
    train = "train", file, "--target=Bought"
    assert [f["name"] for f in cli.json(*train, "--exclude=age")["features"]] == ["device"]
    assert 'no column "Devise"; the closest is "Device"' in cli.refusal(*train, "--exclude=Devise")
    assert "No column is left" in cli.refusal(*train, "--exclude=Age", "--exclude=Device")
    assert "when adclick chooses" in cli.refusal(*train, "--exclude=Age", "--feature=Age")
    assert "named with --target" in cli.refusal("train", file)


def test_the_default_pair_stays_the_default():
    model = adclick.train(visitors().assign(Device=["a", "b"] * 200))
    assert [feature.name for feature in model.card.features] == ["time_on_site", "salary"]


@pytest.mark.parametrize("options", [{"plain": True}, {"solver": "sgd"}])
def test_shares_of_a_conversion_count_also_where_each_row_is_one_impression(options):
    table = pd.DataFrame({"Ad": ["A", "B"] * 1000, "Conversions": [0.1, 0.3] * 1000, "Shown": 1})
    model = adclick.train(
        table, target="Conversions", impressions="Shown", categorical="Ad", **options
    )
    assert model.predict(table[:2])["probability"].tolist() == pytest.approx([0.1, 0.3], abs=0.005)


def test_evaluate_does_not_take_rows_of_counts_for_single_impressions():
    table = pd.DataFrame({"Ad": ["A", "B"] * 100, "Impressions": 500, "Sales": [0, 1, 1, 1] * 50})
    model = adclick.train(table, target="Sales", impressions="Impressions", categorical="Ad")
    renamed = table.rename(columns={"Impressions": "Impr."})
    with pytest.raises(adclick.AdclickError, match=r'"Impressions".*"Impr\.".*impressions'):
        model.evaluate(renamed)
    assert model.evaluate(renamed, impressions="Impr.").click_rate == 150 / 100_000
    assert "each row counts as one" in model.evaluate(table.drop(columns="Impressions")).notes[-1]


def test_the_spend_of_skipped_rows_is_named():
    table = pd.DataFrame({"Ad": ["A", "B"] * 50, "Impr.": [900] * 90 + [0] * 10, "Cost": 2.5})
    table["Clicks"] = table["Impr."] // 100
    model = adclick.train(table, target="Clicks", impressions="Impr.", categorical="Ad")
    assert 'The costs leave out the 25 of "Cost" in skipped rows.' in model.notes


def test_what_follows_a_mailing_is_no_feature(cli):
    rows = np.arange(40)
    table = pd.DataFrame(
        {
            "List": np.where(rows % 2, "Customers", "Leads"),
            "Delivered": 1_000 + 37 * (rows % 7),
            "Unique Clicks": 20 + rows % 3,
            "Unsubscribes": rows % 5,
            "Hard Bounces": rows // 10,
        }
    )
    card = cli.train(table, "--target=Unique Clicks", "--impressions=Delivered")
    assert [feature["column"] for feature in card["features"]] == ["List"]
