"""`predict --top` refuses a list that the model cannot put in order, and no other."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import adclick
from adclick.tables.formats import delimited
from tests.support import saved, visitors

EFFECTS = {
    "Age": {"30-34": -0.8, "35-39": 0, "40-44": 0.8},
    "Gender": {"M": -0.6, "F": 0.6},
    "Ad": {"A": -1.5, "B": 1.5},
    "Browser": {"Edge": -0.1, "Safari": 0.1},
}


def people(count, seed):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame({name: generator.choice([*by], count) for name, by in EFFECTS.items()})
    log_odds = sum(table[name].map(by) for name, by in EFFECTS.items())
    return table.assign(Clicked=generator.random(count) < expit(log_odds - 1))


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    adclick.train(people(4000, seed=0), categorical=[*EFFECTS], models=folder, plain=True)
    return "predict", "--top=10", f"--models={folder}"


def in_other_words(table):
    genders = table["Gender"].map({"M": "Male", "F": "Female"})
    return table.assign(Gender=genders, Age=table["Age"].str[:2])


@pytest.mark.parametrize(
    "changes",
    [
        {"Ad": "C", "Browser": "Opera"},  # all scores are equal
        {"Ad": "A", "Browser": "Edge"},  # so they are here, although the ad is known
        {"Ad": "A"},  # only the browser, which hardly matters, tells the rows apart
    ],
)
def test_a_list_in_other_words_is_refused_with_both_spellings(cli, top, changes, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_LENGTH", 500)
    table = in_other_words(people(200, seed=1)).assign(**changes)
    file = saved(table.rename(columns={"Gender": "Sex"}))
    message = cli.refusal(*top, file, "--column=gender=Sex")
    [line] = [line for line in message.splitlines() if '"Sex"' in line]
    assert all(word in line for word in ('"Male"', '"Female"', '"M"', '"F"'))
    assert all(word in message for word in ('"35"', '"35-39"'))
    for name in ("top.csv", "top.xlsx", "top.parquet"):
        cli.refusal(*top, file, "--column=gender=Sex", "--output", name)
    assert list(Path().iterdir()) == [Path(file.name)]
    assert cli("predict", file, top[2], "--column=gender=Sex").out.count("\n") == 201


def test_a_few_known_rows_do_not_save_a_list(cli, top):
    table = people(400, seed=1).assign(Ad="A")
    assert '"Male"' in cli.refusal(*top, saved(pd.concat([table[:20], in_other_words(table[20:])])))


def test_numbers_in_another_unit_are_refused_where_they_tie(cli, models):
    table = visitors(seed=3)
    table["Time Spent on Site"] *= 60
    message = cli.refusal("predict", saved(table), "--top=10")
    assert '"Time Spent on Site"' in message
    assert "Salary" not in message


@pytest.mark.parametrize(
    "changes",
    [
        {"Ad": "C"},  # the weightiest feature is new, but the same for all
        {"Browser": lambda table: table["Browser"] + " 17"},
        {"Gender": lambda table: table["Gender"].mask(table.index % 5 == 0, "Unknown")},
    ],
)
def test_a_list_that_the_rest_puts_in_order_is_written(cli, top, changes):
    printed = cli(*top, saved(people(400, seed=1).assign(**changes)))
    best = pd.read_csv(io.StringIO(printed.out))
    assert best[["Age", "Gender"]].to_numpy().tolist() == [["40-44", "F"]] * 10


def test_equal_scores_of_known_values_are_written(cli, top):
    table = people(50, seed=1).assign(Age="30-34", Gender="M", Ad="A", Browser="Edge")
    assert cli(*top, saved(table)).out.count("\n") == 11


def test_a_column_that_training_mostly_pooled_too_is_no_fault(cli):
    def sites(count, seed):
        generator = np.random.default_rng(seed)
        site = generator.choice(["good", "bad", "rare"], count, p=[0.15, 0.15, 0.7])
        chance = pd.Series(site).map({"good": 0.6, "bad": 0.05, "rare": 0.2})
        rare = [f"site {number}" for number in generator.integers(1500, size=count)]
        clicked = generator.random(count) < chance
        return pd.DataFrame({"Site": np.where(site == "rare", rare, site), "Clicked": clicked})

    adclick.train(sites(3000, seed=0), categorical="Site", models="models", plain=True)
    printed = cli("predict", saved(sites(300, seed=1)), "--top=10")
    assert set(pd.read_csv(io.StringIO(printed.out))["Site"]) == {"good"}
