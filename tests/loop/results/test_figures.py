"""The figures of a running service: a trial's arms, the value earned, drift, and the export."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import adclick
from tests.loop.test_choosing_ads import answers, exact_clicks
from tests.support import VISITOR, crossed, eventually, program, run, visitors

RECORD = "--record", "--click-window=0"
ADS = [{"ad": "A"}, {"ad": "B"}]
AS_BEFORE_0003 = "UPDATE adclick_predictions SET candidate = NULL, value = NULL, batch = NULL"


def fresh_metrics(server):
    asked = pd.Timestamp.now("UTC")

    def fresh():
        metrics = server.answer("/metrics")
        return metrics["live"] and pd.Timestamp(metrics["live"]["until"]) >= asked and metrics

    return eventually(fresh)


def rank(server, devices, name, **more):
    bodies = [
        {"visitor": {"device": device}, "candidates": ADS, "request_id": f"{name}{number}", **more}
        for number, device in enumerate(devices)
    ]
    return answers(server, "/rank", bodies)


def send(server, ids, clicks):
    outcomes = zip(ids, clicks, strict=True)
    server.answer("/feedback", [{"id": id_, "clicked": bool(click)} for id_, click in outcomes])


def start_trial(cli, server):
    cli("promote", "v2", "--share=0.5")
    eventually(lambda: server.answer("/metrics")["trial"])


def batch(server, name, size):
    ids = [f"{name}-{number}" for number in range(size)]
    return server.answer("/predict/batch", {"instances": [VISITOR] * size, "request_ids": ids})


def test_a_row_keeps_its_candidate_value_and_batch(serve, sql):
    adclick.train(crossed(3000, seed=0), models="models")
    server, rows = serve(*RECORD, "--explore=0"), {"columns": {"device": [1, 2], "ad": [3, 4]}}
    rank(server, ["Mobile"], "valued", values=[0.1, 7])
    rank(server, ["Mobile"], "plain")
    batches = [server.answer("/predict/batch", rows)["ids"] for _ in range(2)]
    # A caller's own id follows the folder's prefix.
    stored = {row.id.split(":")[-1]: row for row in sql("SELECT * FROM adclick_predictions")}
    ranked = stored["valued0"], stored["plain0"]
    assert [(json.loads(row.candidate), row.value, row.batch) for row in ranked] == [
        ({"ad": "B"}, 7, None),
        ({"ad": "A"}, None, None),
    ]
    one, same, other, its_pair = (stored[id_] for ids in batches for id_ in ids)
    assert one.batch == same.batch != other.batch == its_pair.batch
    assert (one.candidate, one.value) == (None, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("costs", "measure", "difference", "finding"),
    [
        ([], "clicks", 0.05 - 0.1, "worse"),
        (["--click-value=2", "--impression-cost=0.5"], "profit", 0.05 + 0.3, "better"),
    ],
)
def test_an_arm_is_judged_for_each_visitor(
    cli, serve, database, costs, measure, difference, finding
):
    cli.train(visitors())
    cli.train(visitors(seed=1), "--no-promote", *costs)
    server = serve(*RECORD)
    start_trial(cli, server)
    for number in range(30):
        answer = batch(server, number, 100)
        shown, clicks = {"v1": (100, 10), "v2": (10, 5)}[answer["model_version"]]
        send(server, answer["ids"][:shown], np.arange(shown) < clicks)
    trial = fresh_metrics(server)["trial"]
    keys = "shown_per_visitor", "clicks_per_visitor", "click_rate"
    assert [[arm[key] for key in keys] for arm in trial["arms"]] == [
        [1, 0.1, 0.1],
        [0.1, 0.05, 0.5],
    ]
    assert (trial["measure"], trial["difference"]) == (measure, pytest.approx(difference))
    assert cli.json("versions", "--click-window=0")[1]["trial"]["interval"] == trial["interval"]
    assert f"v2 is {finding}" in cli("versions", "--click-window=0").out
    scraped = server.get("/metrics?format=prometheus").text
    assert 'adclick_trial_clicks_per_visitor{version="v2"} 0.05' in scraped
    assert f'adclick_trial_measure{{measure="{measure}"}} 1' in scraped
    run(program("promtool"), "check", "metrics", input=scraped)


@pytest.mark.slow
def test_a_batch_is_one_unit_of_a_trial(cli, models, serve, sql):
    server = serve(*RECORD)
    start_trial(cli, server)
    for number in range(10):
        send(server, batch(server, number, 500)["ids"], np.arange(500) < (10, 200)[number < 3])
    trial = fresh_metrics(server)["trial"]
    # As 5,000 single visitors, the arms would be known to within 0.02.
    assert trial["interval"][1] - trial["difference"] > 0.1
    sql(AS_BEFORE_0003)
    assert fresh_metrics(server)["trial"] | {"until": trial["until"]} == trial


@pytest.mark.slow
def test_value_counts_where_rank_is_given_values(cli, serve, sql):
    cli.train(crossed(6000, seed=0))
    cli.train(crossed(6000, seed=1), "--no-promote")
    server, values = serve(*RECORD, "--explore=0.3"), np.array([1.0, 20.0])
    send(server, [answer["id"] for answer in rank(server, ["Mobile"] * 20, "old")], [True] * 20)
    sql(AS_BEFORE_0003)
    start_trial(cli, server)
    found = rank(server, ["Mobile"] * 1200, "new", values=values.tolist())
    chosen, chances, arms = (
        np.array([answer[key] for answer in found])
        for key in ("chosen", "propensity", "model_version")
    )
    clicked = exact_clicks(found, rates=[0.6, 0.2])
    send(server, [answer["id"] for answer in found], clicked)
    metrics, won = fresh_metrics(server), clicked * values[chosen]
    earned, trial = metrics["earned"], metrics["trial"]
    assert earned["click_rate"] == clicked.mean() < earned["random_click_rate"]
    assert earned["lift"] == pytest.approx(won.mean() / np.average(won, weights=1 / chances))
    assert 1 < earned["interval"][0] < won.mean() / 2.3 < earned["interval"][1]
    assert (trial["measure"], trial["difference"]) == (
        "value",
        pytest.approx(won[arms == "v2"].mean() - won[arms == "v1"].mean()),
    )
    extremes = rank(server, ["Mobile"], "tiny", values=[5e-324] * 2)
    extremes += rank(server, ["Mobile"], "huge", values=[1e100] * 2)
    send(server, [answer["id"] for answer in extremes], [True, False])
    assert fresh_metrics(server)["earned"]["impressions"] == 1202


@pytest.mark.slow
def test_a_ranker_drifts_with_its_visitors_and_not_with_its_winning_ad(serve, sql):
    table = crossed(4000, seed=0)
    luck = np.random.default_rng(1).random(4000)
    adclick.train(
        table.assign(Clicked=luck < np.where(table.ad == "A", 0.3, 0.03)), models="models"
    )
    server = serve(*RECORD)

    def statuses():
        drift = fresh_metrics(server)["drift"]
        return [drift[name]["status"] for name in ("device", "ad", "probability")]

    rank(server, ["Mobile", "Desktop"] * 100, "usual")
    assert statuses() == ["stable", "insufficient_data", "insufficient_data"]
    sql(AS_BEFORE_0003)
    assert statuses() == ["insufficient_data"] * 3
    rank(server, ["Mobile"] * 200, "changed")
    server.answer("/predict/batch", {"columns": {"device": ["Mobile"] * 200, "ad": [*"AB"] * 100}})
    assert statuses()[:2] == ["drifted", "stable"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet"])
def test_an_export_has_ids_as_text_and_propensities(cli, serve, name):
    adclick.train(crossed(3000, seed=0), models="models")
    server = serve(*RECORD, "--explore=0.5")
    found = rank(server, ["Mobile"] * 12, "") + rank(server, ["Desktop"] * 3, "00")
    found.append(server.answer("/predict", {"device": "Mobile", "ad": "A", "request_id": "1.50"}))
    send(server, [answer["id"] for answer in found], np.arange(16) % 2)
    cli("export", name, "--click-window=0")
    if name.endswith("xlsx"):
        header, *cells = openpyxl.load_workbook(name).active.values
        rows = pd.DataFrame(cells, columns=header)
    else:
        rows = pd.read_csv(name, dtype={"id": str}) if "csv" in name else pd.read_parquet(name)
    expected = {answer["id"]: answer.get("propensity", np.nan) for answer in found}
    assert dict(zip(rows.id, rows.propensity, strict=True)) == pytest.approx(expected, nan_ok=True)


@pytest.mark.slow
def test_an_exports_ids_and_propensities_are_neither_features_nor_groups(cli, serve):
    cli.train(crossed(3000, seed=0))
    server = serve(*RECORD, "--explore=0.5")
    # Ids that differ in case alone look like one visitor's.
    found = rank(server, ["Mobile", "Desktop"] * 60, "r") + rank(server, ["Mobile"] * 120, "R")
    send(server, [answer["id"] for answer in found], np.random.default_rng(0).random(240) < 0.3)
    cli("export", "rows.csv", "--click-window=0")
    card = cli.json("train", "rows.csv")
    assert [feature["name"] for feature in card["features"]] == ["device", "ad"]
    assert card["training"]["group_column"] is None
