"""Seeded visitors, from predictions through feedback and drift to retraining."""

import itertools
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from tests.support import COLUMNS, MIXED_OPTIONS, VISITOR, crossed, eventually, mixed, visitors

IDS = itertools.count()
RECORD = "--record", "--click-window=0"
RETRAIN = "retrain", "--click-window=0"


def ordered_ids(count):
    """A batch's rows share a time, so their ids order them. Random ones would shuffle each run."""
    return [f"{next(IDS):09}" for _ in range(count)]


def show_ads(server, table):
    """Each visitor is scored and shown the ad. Returns the probabilities."""
    rows = table.drop(columns="Clicked").rename(columns=dict(zip(COLUMNS, VISITOR, strict=True)))
    rows = rows.rename(columns=str.lower).astype(object)
    ids = ordered_ids(len(rows))
    columns = rows.where(rows.notna(), None).to_dict("list")
    answer = server.answer("/predict/batch", {"columns": columns, "request_ids": ids})
    outcomes = zip(answer["ids"], table["Clicked"], strict=True)
    server.answer("/feedback", [{"id": id_, "clicked": bool(click)} for id_, click in outcomes])
    return answer["probabilities"]


def changed_visitors(count, seed):
    """They stay longer, and salary now works against a click."""
    table = visitors(count, seed)
    table[COLUMNS[0]] += 10
    chance = expit(-5 + 0.28 * table[COLUMNS[0]] - 0.00013 * table["Salary"])
    return table.assign(Clicked=np.random.default_rng(seed + 1).random(count) < chance)


def watched(server):
    """The live evaluation and each drift status, once they cover all that was sent."""
    asked = pd.Timestamp.now("UTC")

    def fresh():
        metrics = server.answer("/metrics")
        return metrics["live"] and pd.Timestamp(metrics["live"]["until"]) >= asked and metrics

    metrics = eventually(fresh)
    return metrics["live"]["evaluation"], {n: d["status"] for n, d in metrics["drift"].items()}


@pytest.mark.slow
def test_a_shift_is_flagged_and_retraining_recovers(cli, serve, database):
    cli.train(visitors(3000), "--threshold=0.4", "--scaler=minmax")
    server, usual = serve(*RECORD), visitors(1000, seed=1)
    probabilities = show_ads(server, usual)
    before, drift = watched(server)
    assert before["log_loss"] == pytest.approx(log_loss(usual["Clicked"], probabilities))
    assert drift == dict.fromkeys([*VISITOR, "probability"], "stable")
    assert not cli.json(*RETRAIN)["promoted"]

    show_ads(server, changed_visitors(6000, seed=2))
    during, drift = watched(server)
    assert drift == {"time_on_site": "drifted", "salary": "stable", "probability": "drifted"}
    assert during["roc_auc"] < before["roc_auc"] - 0.2

    card = cli.json(*RETRAIN)
    assert (card["promoted"], card["threshold"], card["training"]["scaler"]) == (
        True,
        0.4,
        "minmax",
    )
    assert card["evaluation"]["rows"] == card["previous"]["evaluation"]["rows"] == 1400
    eventually(lambda: server.answer("/health")["model_version"] == "v3")
    assert "200, new to v3," in cli.refusal(*RETRAIN)
    show_ads(server, changed_visitors(1000, seed=4))
    after, drift = watched(server)
    assert after["roc_auc"] > before["roc_auc"] - 0.05
    assert set(drift.values()) == {"stable"}
    assert "Both models on the latest 500 rows" in cli(*RETRAIN).out


@pytest.mark.slow
@pytest.mark.parametrize("explored", [0, 0.05])
def test_retraining_does_not_forget_whom_it_never_saw(cli, serve, explored):
    first = crossed(3000, seed=0)
    first["Clicked"] = np.random.default_rng(1).random(3000) < np.where(
        first["ad"] == "B", 0.6, 0.3
    )
    cli.train(first, "--categorical=device", "--categorical=ad", "--threshold=0.45")
    server, table = serve(*RECORD), crossed(8000, seed=2)
    batch = {"columns": table[["device", "ad"]].to_dict("list"), "request_ids": ordered_ids(8000)}
    answer = server.answer("/predict/batch", batch)
    table["id"] = answer["ids"]
    shown = np.array(answer["predictions"], bool) | (
        np.random.default_rng(3).random(8000) < explored
    )
    outcomes = table[shown].rename(columns=str.lower)[["id", "clicked"]]
    server.answer("/feedback", outcomes.to_dict("records"))
    printed = cli(*RETRAIN).out
    assert ("never gets feedback" in printed) == (not explored)
    assert ("It is now the current model" in printed) == bool(explored)


@pytest.mark.slow
def test_retraining_follows_a_change_of_taste_with_no_pruning(cli, serve):
    def swapped(count, seed):
        table = crossed(count, seed)
        return table.assign(ad=table["ad"].map({"A": "B", "B": "A"}))

    cli.train(crossed(2000, seed=0))
    server = serve(*RECORD)
    for seed in (1, 2):
        show_ads(server, crossed(10_000, seed))
    assert cli.json(*RETRAIN, "--no-promote")["training"]["since"] is None
    show_ads(server, swapped(8000, seed=3))
    card = cli.json(*RETRAIN)
    assert (card["promoted"], card["rows"]["read"] < 12_000) == (True, True)
    eventually(lambda: server.answer("/health")["model_version"] == "v3")
    ranking = {"visitor": {"device": "Mobile"}, "candidates": [{"ad": "A"}, {"ad": "B"}]}
    assert server.answer("/rank", ranking)["order"] == [1, 0]
    assert any("Tastes have changed" in note for note in card["notes"])


@pytest.mark.slow
def test_retraining_skips_absurd_values_and_keeps_one_baseline(cli, models, serve):
    table = visitors(600, seed=1, intercept=-19)
    table.loc[7, "Salary"] = 1e12
    show_ads(serve(*RECORD), table)
    card = cli.json(*RETRAIN)
    assert (card["rows"]["skipped"], card["features"][1]["maximum"] < 1e6) == (1, True)
    assert card["evaluation"]["baseline"] == card["previous"]["evaluation"]["baseline"]


@pytest.mark.slow
def test_retraining_refuses_feedback_that_cannot_be_trusted(cli, models, serve):
    assert "Nothing is recorded" in cli.refusal(*RETRAIN)
    server = serve(*RECORD)
    for table, words in [
        (visitors(50), "Too few rows"),
        (visitors(300).assign(Clicked=1), "only clicks"),
        (visitors(300).assign(Clicked=0), "no click"),
    ]:
        show_ads(server, table)
        assert words in cli.refusal(*RETRAIN)
        cli("prune", "--older-than=0")
    show_ads(server, visitors(150))
    show_ads(server, visitors(250).assign(Clicked=0))
    assert "Clicks have stopped arriving" in cli.refusal(*RETRAIN)
    assert "settled, and has 0." in cli.refusal("retrain")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet"])
def test_an_export_trains_a_model_that_takes_the_same_calls(cli, serve, name):
    in_words = mixed().assign(Clicked=lambda table: table["Clicked"].map({1: "won", 0: "lost"}))
    cli.train(in_words, *MIXED_OPTIONS, "--positive=won")
    server, table = serve(*RECORD), mixed(seed=1)
    show_ads(server, table)
    server.answer("/predict", {"age": 1, "visits": 1, "device": "never shown"})
    assert "No recorded row has settled" in cli.refusal("export", name)
    command = cli("export", name, "--click-window=0").out.partition("To train on them: adclick")[2]
    card = cli.json(*shlex.split(command))
    assert (card["promoted"], card["rows"]["read"]) == (True, 600)
    assert card["data"]["clicks"] == table["Clicked"].sum()
    assert card["data"]["empty_cells"] == {"age": 36, "device": 27}
    assert Path(name).stat().st_mode & 0o077 == 0
    assert "exists already" in cli.refusal("export", name, "--click-window=0")


@pytest.mark.slow
def test_prune_deletes_only_old_rows(cli, models, serve, sql):
    server = serve(*RECORD)
    show_ads(server, visitors(2500))
    sql("UPDATE adclick_predictions SET predicted_at = predicted_at - 31 * 86400")
    show_ads(server, visitors(10))
    assert cli("prune", "--older-than=32").out == "Deleted 0 rows.\n"
    assert cli("prune", "--older-than=30").out == "Deleted 2,500 rows.\n"
    assert sql("SELECT count(*) FROM adclick_predictions") == [(10,)]
