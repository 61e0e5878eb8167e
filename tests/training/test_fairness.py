"""No verdict flatters: repeated visitors, copied rows, and columns that give the outcome away."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

import adclick
from tests.support import COLUMNS, saved, visitors

BY_REGION = "--feature=Age", "--categorical=Region"
WITH_EXTRA = f"--feature={COLUMNS[0]}", "--feature=Salary"


def coin_flips(times=5, people=200):
    """Each person stands there several times, and a region is a few people."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Person": [f"p{n}" for n in range(people)],
            "Region": [f"r{n % 50}" for n in range(people)],
            "Age": generator.integers(18, 70, people),
            "Clicked": generator.integers(0, 2, people),
        }
    )
    return pd.concat([table] * times).sample(frac=1, random_state=0)


def held_out_groups(version):
    with np.load(f"models/{version}/holdout.npz") as holdout:
        return np.unique(holdout["groups"], return_counts=True)[1]


def test_copies_of_a_row_stay_on_one_side(cli):
    card = cli.train(coin_flips().drop(columns="Person"), *BY_REGION)
    assert card["evaluation"]["verdict"]["result"] != "better"
    assert card["evaluation"]["cross_validation"]["roc_auc"]["mean"] < 0.6
    assert (held_out_groups("v1") % 5 == 0).all()
    assert any("copies" in note for note in card["notes"])


@pytest.mark.parametrize(("column", "options"), [("Visitor", []), ("Ref", ["--group=Ref"])])
def test_rows_of_one_visitor_stay_on_one_side(cli, column, options):
    table = coin_flips().rename(columns={"Person": column})
    table["Age"] += np.random.default_rng(0).random(len(table))
    card = cli.train(table, *BY_REGION, *options)
    assert card["evaluation"]["verdict"]["result"] != "better"
    assert held_out_groups("v1").tolist() == [5] * 40
    assert any(f'the same "{column}"' in note for note in card["notes"])


def test_rows_that_are_alike_by_nature_are_not_grouped(cli):
    generator = np.random.default_rng(0)
    city, age = generator.integers(0, 40, 1500), generator.integers(20, 45, 1500)
    clicked = generator.random(1500) < np.where(age > 35, 0.9, 0.02)
    table = pd.DataFrame({"City": city, "Region": city // 4, "Age": age, "Clicked": clicked})
    for options in (BY_REGION, ["--categorical=City", "--categorical=Region"], ["--feature=Age"]):
        card = cli.train(table, *options)
        with np.load(f"models/{card['version']}/holdout.npz") as holdout:
            assert "groups" not in holdout


@pytest.mark.slow
def test_no_fold_is_tested_on_rows_that_it_learned_from(cli):
    generator = np.random.default_rng(0)
    noise = pd.DataFrame(generator.normal(size=(120, 30))).add_prefix("x")
    table = noise.assign(Clicked=generator.integers(0, 2, 120))
    evaluation = cli.train(table, *(f"--feature={x}" for x in noise), "--test-size=0")["evaluation"]
    # On its own training rows, such a model has an area of about 0.8.
    assert max(evaluation["roc_auc"], evaluation["cross_validation"]["roc_auc"]["mean"]) < 0.65


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "leak", "words"),
    [
        ("--feature", lambda t: t["Salary"].where(t["Clicked"] == 1), "filled only where there"),
        ("--feature", lambda t: t["Salary"] * t["Clicked"] * (t.index % 2), "is zero except"),
        ("--feature", lambda t: t.index + 1000 * t["Clicked"], "with no exception"),
        ("--categorical", lambda t: t["Clicked"].map({0: "left", 1: "won"}), "another name"),
        ("--categorical", lambda t: t["Clicked"].map({0: "too dear"}), "was a no"),
    ],
)
def test_a_column_that_gives_the_outcome_away(cli, option, leak, words):
    table = visitors().assign(Extra=leak)
    harmless = visitors().assign(Extra=np.arange(400) % 3)
    cli.train(harmless, *WITH_EXTRA, f"{option}=Extra")
    printed = cli("train", saved(table), *WITH_EXTRA, f"{option}=Extra").out
    assert '"Extra" gives the outcome away' in printed
    assert words in printed
    current, new = cli.json("versions")
    assert (current["current"], new["evaluation"]["verdict"]["result"]) == (True, "suspect")
    assert list(new["evaluation"]["verdict"]["suspects"]) == ["Extra"]
    perfect = [line for line in printed.splitlines() if "perfectly" in line]
    assert all(line.startswith("Extra") for line in perfect)


def test_a_tiny_table_is_not_accused(cli):
    table = pd.DataFrame({"Hours": range(12), "Clicked": [0] * 6 + [1] * 6})
    card = cli.train(table, "--feature=Hours", "--test-size=0")
    assert card["evaluation"]["verdict"]["result"] != "suspect"
    assert "parts the two outcomes perfectly" in card["effects"][0]["note"]


def test_terms_that_part_the_outcomes_only_together_are_not_said_to_do_so(cli):
    table = visitors().assign(Clicked=lambda t: t[COLUMNS[0]] * 2000 + t["Salary"] > 120_000)
    notes = [effect["note"] for effect in cli.train(table)["effects"]]
    assert [note.startswith("Not estimated: together with") for note in notes] == [True, True]


def test_one_time_orders_no_rows(cli):
    file = saved(visitors().assign(Hour=24010100))
    assert '"Hour" has one value' in cli.refusal("train", file, "--time-column=Hour")


def test_the_threshold_is_the_click_rate_where_a_half_would_reach_few(cli):
    generator = np.random.default_rng(0)
    ad = generator.integers(0, 10, 3000)
    table = pd.DataFrame({"Ad": ad, "Clicked": generator.random(3000) < 0.02 + 0.03 * ad})
    train, _ = train_test_split(table, test_size=0.2, random_state=0)
    card = cli.train(table, "--categorical=Ad")
    assert card["threshold"] == pytest.approx(train["Clicked"].mean())
    assert "0.5 would reach only 0%" in card["threshold_note"]


@pytest.mark.slow
def test_a_long_table_of_a_few_groups_trains():
    """A sample of whole groups would hold none of them."""
    table = visitors(60_000).assign(Site=np.arange(60_000) // 20_000)
    noise = {f"n{n}": np.random.default_rng(n).random(len(table)).round(2) for n in range(48)}
    features = [*COLUMNS, *noise]
    model = adclick.train(table.assign(**noise), features=features, group="Site", plain=True)
    assert model.card.effects[0].coefficient == pytest.approx(0.28, rel=0.1)


@pytest.mark.parametrize("clicks_first", [True, False])
def test_the_order_of_rows_with_one_date_does_not_bias_a_split_by_time(clicks_first):
    table = visitors(9000).assign(Month=["2026-01-01", "2026-02-01", "2026-03-01"] * 3000)
    ordered = table.sort_values("Clicked", ascending=not clicks_first)
    model = adclick.train(ordered, time_column="Month", plain=True)
    assert model.card.evaluation.click_rate == pytest.approx(table["Clicked"].mean(), abs=0.04)
    assert model.card.evaluation.calibration == pytest.approx(1, abs=0.05)
