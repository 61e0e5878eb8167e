"""`retrain` in worlds that differ from the training file."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import adclick
from tests.loop.test_loop import RECORD, RETRAIN
from tests.loop.worlds import (
    CELLS,
    chances,
    record,
    share_of_the_best,
    show_the_best_ads,
    tastes,
    train_on_an_export,
)
from tests.support import eventually, mixed, saved, visitors


@pytest.fixture(autouse=True)
def without_repeated_folds(monkeypatch):
    monkeypatch.setattr("adclick.training.testing.MOST_ROWS", 0)


@pytest.mark.slow
def test_a_lower_overall_rate_is_taken_in_and_the_tastes_are_kept(cli):
    taste = tastes(seed=20)
    train_on_an_export(taste)
    live = logit(0.6 * expit(taste))
    for seed in range(3):
        show_the_best_ads(live, 5000, seed, paused=[3])
        card = cli.json(*RETRAIN)
        assert share_of_the_best(live, card["version"]) > 0.98
    # That holds for the paused ad too, which is still known.
    assert chances() == pytest.approx(expit(live), rel=0.2)
    assert adclick.load().predict(CELLS, details=True)["out_of_range"].isna().all()
    assert cli.json("evaluate", "export.csv")["evaluation"]["rows"] == 800


@pytest.mark.slow
def test_a_change_of_taste_is_followed(cli):
    train_on_an_export(tastes(seed=21))
    changed = tastes(seed=22)
    assert share_of_the_best(changed) < 0.7
    show_the_best_ads(changed, 40_000, seed=0, explore=0.8)
    assert cli.json(*RETRAIN)["promoted"]
    assert share_of_the_best(changed) > 0.9


def test_no_row_counts_twice(cli):
    """Three retrainings end where one fit on all their rows does."""
    generator, tables = np.random.default_rng(0), []
    for rates in ([0.2, 0.4], [0.25, 0.4], [0.2, 0.44], [0.22, 0.4]):
        ad = np.arange(1000) % 2
        clicked = generator.permutation(500).repeat(2) < 500 * np.take(rates, ad)
        tables.append(pd.DataFrame({"ad": np.take(["A", "B"], ad), "Clicked": clicked}))
    adclick.train(tables[0], categorical="ad", test_size=0, plain=True, models="models")
    for table in tables[1:]:
        record(table[["ad"]], table["Clicked"])
        card = cli.json(*RETRAIN)
        assert card["rows"]["read"] == 1000
        cli("promote", card["version"])
    pooled = logit(pd.concat(tables).groupby("ad")["Clicked"].mean()).diff().iloc[1]
    found = logit(adclick.load().predict(tables[0][:2])["probability"]).diff().iloc[1]
    assert found == pytest.approx(pooled, abs=0.02)
    assert "200, new to v4," in cli.refusal(*RETRAIN)


def test_a_new_ad_and_a_new_pair_are_learned(cli):
    def world(count, seed, ads, crossing):
        generator = np.random.default_rng(seed)
        device, ad = generator.choice(["phone", "tv"], count), generator.choice(list(ads), count)
        chance = np.where(ad == "C", 0.3, 0.1) + crossing * ((device == "tv") & (ad == "A"))
        return pd.DataFrame({"device": device, "ad": ad}), chance, generator.random(count) < chance

    rows, _, clicked = world(4000, 0, "AB", crossing=0)
    adclick.train(rows.assign(Clicked=clicked), models="models")
    rows, chance, clicked = world(9000, 1, "ABC", crossing=0.3)
    record(rows, clicked)
    assert cli.json(*RETRAIN)["promoted"]
    assert adclick.load().predict(rows)["probability"].to_numpy() == pytest.approx(chance, abs=0.04)


def test_a_better_overall_rate_does_not_promote_a_model_that_ranks_worse(cli):
    def table(count, seed, of_a, of_b):
        generator = np.random.default_rng(seed)
        ad = generator.choice(["A", "B"], count)
        clicked = generator.random(count) < np.where(ad == "A", of_a, of_b)
        return pd.DataFrame({"ad": ad, "Clicked": clicked})

    adclick.train(table(5000, 0, 0.6, 0.45), models="models")
    # The rows that it learns from favour B. Those that test it favour A, as the current model does.
    for rows in (table(6000, 1, 0.05, 0.1), table(4000, 2, 0.1, 0.05)):
        record(rows[["ad"]], rows["Clicked"])
    assert "The model is v1 at the feedback's overall click rate" in cli(*RETRAIN).out
    of_a, of_b = adclick.load().predict(pd.DataFrame({"ad": ["A", "B"]}))["probability"]
    assert (of_a > of_b, (of_a + of_b) / 2) == (True, pytest.approx(0.075, abs=0.01))


@pytest.mark.slow
def test_the_threshold_and_the_figures_describe_all_visitors(cli, serve):
    def world(count, seed, intercept):
        generator = np.random.default_rng(seed)
        rows = pd.DataFrame({"score": generator.normal(size=count)})
        chance = expit(intercept + rows["score"].to_numpy())
        return rows, chance, generator.random(count) < chance

    rows, _, clicked = world(60_000, 0, intercept=-4.2)
    first = adclick.train(rows.assign(Clicked=clicked), models="models")
    rows, chance, clicked = world(80_000, 1, intercept=-4.6)
    selected = first.predict(rows)["prediction"].to_numpy(bool)
    record(rows, clicked, selected | (np.random.default_rng(2).random(len(rows)) < 0.05))
    server = serve(*RECORD)
    live = eventually(lambda: server.answer("/metrics")["live"])["evaluation"]
    assert live["share_targeted"] == pytest.approx(selected.mean(), abs=0.01)

    card = cli.json(*RETRAIN)
    assert card["promoted"]
    assert card["threshold"] == pytest.approx(chance.mean(), rel=0.1)
    selected = adclick.load().predict(rows)["prediction"].to_numpy(bool)
    assert chance[selected].sum() / chance.sum() == pytest.approx(0.68, abs=0.04)
    assert card["evaluation"]["share_targeted"] == pytest.approx(selected.mean(), abs=0.05)
    assert card["histograms"]["score"]["edges"][4] == pytest.approx(0, abs=0.02)


def platforms(count, seed):
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "age": generator.integers(18, 80, count),
            "platform": generator.choice(["app", "web"], count, p=[0.3, 0.7]),
            "region": generator.choice(["north", "south", "east"], count),
        }
    )
    return rows, generator.random(count) < np.where(rows["platform"] == "app", 0.015, 0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ("platform == 'app'", 'visitors whose platform is "app" holds'),
        ("platform == 'app' and index > 12_000", 'visitors whose platform is "app" holds'),
        ("platform == 'app' and index < 12_000", 'visitors whose platform is "app" holds'),
        ("platform == 'app' and region == 'east'", 'is "app" and region is "east" holds'),
    ],
)
def test_nothing_is_learned_from_a_caller_that_sends_only_clicks(cli, serve, broken, words):
    rows, clicked = platforms(40_000, seed=0)
    adclick.train(rows.assign(Clicked=clicked), models="models")
    rows, clicked = platforms(20_000, seed=1)
    record(rows, clicked, clicked | ~rows.eval(broken).to_numpy())
    printed = cli(*RETRAIN).out
    assert words in printed
    assert "never gets feedback" not in printed
    found = adclick.load("models", "v2").predict(rows[rows.eval(broken)])["probability"]
    assert found.mean() == pytest.approx(0.015, rel=0.25)

    cli("promote", "v2")
    server = serve(*RECORD)
    (kind,) = eventually(lambda: server.answer("/metrics")["click_only"])
    assert words in kind["message"]
    assert "adclick_click_only_kinds 1.0" in server.get("/metrics?format=prometheus").text


@pytest.mark.slow
def test_visitors_who_nearly_all_click_are_no_broken_caller(cli):
    adclick.train(visitors(2000), models="models")
    rows = visitors(6000, seed=1, intercept=-15).set_axis(
        ["time_on_site", "salary", "Clicked"], axis=1
    )
    clicked = rows.pop("Clicked")
    record(rows, clicked, np.random.default_rng(0).random(6000) < 0.6)
    assert cli.json(*RETRAIN)["rows"]["skipped"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_released_model_is_built_on(cli, stored):
    shutil.copytree(Path(__file__).parents[2] / "registry/stored" / stored / "models", "models")
    rows = mixed(3000, seed=3).drop(columns="Clicked").rename(columns=str.lower)
    before = adclick.load().predict(rows)["probability"].to_numpy()
    truth = expit(logit(before) - 1)
    cells = rows.astype(object).where(rows.notna(), None)
    record(cells, np.random.default_rng(0).random(3000) < truth)
    assert cli.json(*RETRAIN)["promoted"]
    assert np.abs(adclick.load().predict(rows)["probability"] - truth).mean() < 0.03


def test_train_shows_the_model_that_it_replaces(cli):
    cli.train(visitors())
    printed = cli("train", saved(visitors(seed=1, intercept=-19))).out
    assert "Both models on the 80 rows that tested v2" in printed
    assert "v2 is better than v1" in printed


@pytest.mark.slow
def test_the_library_retrains_as_the_command_does():
    taste = tastes(seed=23)
    train_on_an_export(taste)
    show_the_best_ads(taste - 1, 8000, seed=0)
    assert "no_promote was given" in adclick.retrain(click_window=0, no_promote=True).objection
    model = adclick.retrain("models", click_window=0)
    assert (model.objection, model.previous.version) == (None, "v1")
    assert adclick.load().card.version == model.card.version == "v3"


@pytest.mark.parametrize("odd", [100, 9999, 1e100])
def test_one_far_value_in_a_nearly_constant_number_is_skipped(odd):
    generator = np.random.default_rng(0)
    orders = np.where(np.arange(4400) % 100 == 0, np.arange(4400) % 3 + 1.0, 0)
    table = pd.DataFrame({"orders": orders, "Clicked": generator.random(4400) < expit(2 * orders)})
    adclick.train(table[:4000], features="orders", plain=True, models="models")
    table.loc[4201] = odd, False
    record(table[["orders"]][4000:], table["Clicked"][4000:])
    model = adclick.retrain(click_window=0)
    assert "Skipped 1 row with an absurd value." in model.notes
    assert model.predict(pd.DataFrame({"orders": [2.0]}))["probability"].item() > 0.8


def noise(count, seed, rate=0.1):
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {"ad": generator.choice([*"ABCDEF"], count), "age": generator.uniform(18, 80, count)}
    )
    return rows, generator.random(count) < rate


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.03, 0.3])
def test_a_first_model_answers_the_click_rate_until_something_predicts_clicks(cli, rate):
    cli("declare", "--categorical=ad", "--feature=age")
    rows, clicked = noise(1500, seed=0, rate=rate)
    record(rows, clicked)
    printed = " ".join(cli(*RETRAIN).out.split())
    assert "Nothing is shown to predict clicks" in printed
    assert "It is now the current model" in printed
    answers = adclick.load().predict(rows)
    assert answers["probability"].to_numpy() == pytest.approx(clicked.mean(), rel=1e-4)
    assert answers["prediction"].all()

    rows, _ = noise(6000, seed=1)
    record(rows, np.random.default_rng(2).random(6000) < rate * np.where(rows.ad == "A", 3, 0.6))
    card = cli.json(*RETRAIN)
    assert card["promoted"]
    found = adclick.load().predict(rows)["probability"]
    assert found[rows.ad == "A"].mean() > 2.5 * found[rows.ad != "A"].mean()


def test_a_first_model_keeps_what_only_the_early_choices_show(cli):
    """Once /rank has found the better ad, the latest rows hold no other."""
    cli("declare", "--categorical=ad")
    generator = np.random.default_rng(0)
    ad = np.r_[generator.choice(["A", "B"], 300), ["A"] * 4000]
    record(pd.DataFrame({"ad": ad}), generator.random(4300) < np.where(ad == "A", 0.25, 0.02))
    assert cli.json(*RETRAIN)["promoted"]
    of_a, of_b = adclick.load().predict(pd.DataFrame({"ad": ["A", "B"]}))["probability"]
    assert of_a > 3 * of_b


def test_recorded_codes_for_unknown_are_learned_as_empty_cells():
    table = mixed(1400)[["Age", "Clicked"]].fillna(-999).rename(columns={"Age": "age"})
    adclick.train(table[:1000], features="age", plain=True, models="models")
    record(table[["age"]][1000:], table["Clicked"][1000:] == 1)
    card = adclick.retrain(click_window=0).card
    age = card.features[0]
    assert (card.rows.skipped, age.minimum, age.unknown_codes) == (0, 18, [-999])
