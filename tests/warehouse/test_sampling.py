"""A table over the budget of rows: its model and its figures hold for all of it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import adclick
from tests.support import COLUMNS, plain_pipeline, saved, visitors


def rare_clicks(rows):
    """About 5% click."""
    return visitors(rows, intercept=-21.5)


def assert_true_for(model, table, most):
    card, clicked = model.card, table["Clicked"]
    assert 0.97 * most < card.rows.train + card.rows.test <= most
    assert (card.rows.read, card.data.clicks) == (len(table), clicked.sum())
    assert card.click_rate == pytest.approx(clicked.mean())
    assert f"The table has {len(table):,} rows, so a sample of" in repr(model)
    whole = plain_pipeline().fit(table[COLUMNS], clicked).predict_proba(table[COLUMNS])[:, 1]
    found = model.predict(table)["probability"]
    assert found.mean() == pytest.approx(whole.mean(), rel=0.05)
    assert log_loss(clicked, found) == pytest.approx(log_loss(clicked, whole), rel=0.003)
    low, high = card.evaluation.intervals["log_loss"]
    assert low < log_loss(clicked, whole) < high
    assert card.evaluation.roc_auc == pytest.approx(roc_auc_score(clicked, whole), abs=0.015)
    for segment in card.segments:
        assert segment.impressions == pytest.approx(len(table) / 5, rel=0.1)
    assert card.segments


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "most", "words"),
    [
        (rare_clicks(100_000), 20_000, "with all of the clicks and 1"),
        (rare_clicks(100_000).sort_values("Clicked"), 20_000, "with all of the clicks and 1"),
        (rare_clicks(200_000), 10_000, "% of the clicks and 2."),
        (visitors(100_000, intercept=-10.5), 20_000, "% of the clicks and all of the other rows"),
    ],
)
def test_the_rarer_outcome_is_kept_and_the_figures_stay_true(table, most, words):
    model = adclick.train(saved(table), max_rows=most, plain=True)
    assert words in repr(model)
    assert_true_for(model, table, most)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("yes", "no", "options"),
    [
        (["yes", "Yes", "1"], ["no", "0"], {}),
        (["x"], [""], {}),
        (["Bought"], ["Left"], {"positive": "bought"}),
        (["no"], ["yes"], {"positive": "no"}),
    ],
)
def test_any_words_for_the_outcome_give_the_same_sample(yes, no, options):
    table = rare_clicks(20_000)
    words = np.where(table["Clicked"], np.resize(yes, 20_000), np.resize(no, 20_000))
    plain, worded = (
        adclick.train(saved(rows), max_rows=4000, plain=True, **more).card
        for rows, more in [(table, {}), (table.assign(Clicked=words), options)]
    )
    assert worded.parameters == plain.parameters


def test_a_rare_slip_in_the_outcome_is_still_found(cli):
    table = rare_clicks(20_000).astype({"Clicked": str})
    table.loc[12_345, "Clicked"] = "maybe"
    assert 'line 12347: "maybe"' in cli.refusal("train", saved(table), "--max-rows=500")
    assert "takes 100 or more" in cli.refusal("train", "table.csv", "--max-rows=0")
    assert "different values" in cli.refusal(
        "train", "table.csv", "--max-rows=500", "--target=Salary", "--feature=Time Spent on Site"
    )


def test_it_adds_to_the_share_that_the_file_kept():
    table = rare_clicks(200_000)
    kept = table[(table["Clicked"] == 1) | (table.index % 4 == 0)]
    model = adclick.train(kept, max_rows=20_000, negative_sample_rate=0.25, plain=True)
    rate = table["Clicked"].mean()
    assert model.card.click_rate == pytest.approx(rate, rel=0.01)
    assert model.predict(table)["probability"].mean() == pytest.approx(rate, rel=0.05)


def test_evaluate_samples_too():
    table = rare_clicks(100_000)
    model = adclick.train(rare_clicks(2000), plain=True)
    found, probabilities = model.evaluate(table, max_rows=20_000), model.predict(table)
    assert found.rows <= 20_000
    assert found.click_rate == pytest.approx(table["Clicked"].mean())
    expected = log_loss(table["Clicked"], probabilities["probability"])
    assert found.log_loss == pytest.approx(expected, rel=0.03)


def test_rows_of_counts_are_sampled_alike_and_the_costs_stay_true():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"ad": generator.choice(["A", "B"], 20_000), "shown": 100, "Spend": 2.0})
    table["clicks"] = generator.binomial(100, np.where(table["ad"] == "A", 0.01, 0.04))
    model = adclick.train(table, target="clicks", impressions="shown", max_rows=5000)
    found = model.predict(pd.DataFrame({"ad": ["A", "B"]}))["probability"]
    assert [*found] == pytest.approx([0.01, 0.04], rel=0.06)
    total = model.card.spending.total
    assert (total.spend, total.cost) == pytest.approx((40_000, 2 / 2.5), rel=0.03)


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_csv])
def test_hive_partitions_are_columns(cli, tmp_path, write):
    table = visitors(900).assign(day=np.repeat(["2026-03-01", "2026-03-02", "2026-03-03"], 300))
    table["site"] = np.tile(np.repeat(["a/b c", "", "d"], 100), 3)
    names = {"a/b c": "a%2Fb c", "": "__HIVE_DEFAULT_PARTITION__", "d": "d"}
    for (day, site), part in table.groupby(["day", "site"]):
        (folder := tmp_path / f"log/day={day}/site={names[site]}").mkdir(parents=True)
        write(part.drop(columns=["day", "site"]), folder / "part-0", index=False)
    options = "--feature=Salary", "--categorical=site", "--time-column=day", "--plain"
    card = cli.train(tmp_path / "log", *options)
    ordered = table.sort_values(["day", "site"], kind="stable")
    assert card["evaluation"] == cli.train(ordered, *options, "--models=other")["evaluation"]
    assert set(card["features"][1]["levels"]) == {"a/b c", "d"}
    assert cli("predict", "log").out.splitlines()[1].split(",")[3:5] == ["2026-03-01", ""]
