"""Exploration, the caller's own ids and trials, on a service that records."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

import adclick
from tests import support
from tests.loop.test_loop import RECORD, RETRAIN, show_ads
from tests.support import VISITOR, crossed, eventually, pipeline_probabilities, visitors


def ranking(device, request_id, ads="AB"):
    candidates = [{"ad": ad} for ad in ads]
    return {"visitor": {"device": device}, "candidates": candidates, "request_id": request_id}


def answers(server, path, bodies):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda body: server.answer(path, body), bodies))


def exact_clicks(choices, rates):
    """Gives each ad its rate of clicks, evenly over its propensities.

    With drawn clicks, an interval would rightly miss the truth in one run of twenty.
    """
    chosen = np.array([choice["chosen"] for choice in choices])
    by_propensity = np.argsort([choice["propensity"] for choice in choices], kind="stable")
    clicked = np.zeros(len(choices), bool)
    for ad, rate in enumerate(rates):
        rows = by_propensity[chosen[by_propensity] == ad]
        clicks_so_far = np.round(rate * np.arange(len(rows) + 1))
        clicked[rows] = np.diff(clicks_so_far) > 0
    return clicked


@pytest.mark.slow
def test_ads_are_shown_as_often_as_their_propensity_and_the_lift_is_found(serve, sql):
    adclick.train(crossed(6000, seed=0), models="models")
    server = serve(*RECORD, "--explore=0.3")
    assert server.answer("/metrics")["earned"] is None
    found = answers(server, "/rank", [ranking("Mobile", f"r{n}") for n in range(1500)])
    chances_of_a = [a["propensity"] if a["chosen"] == 0 else 1 - a["propensity"] for a in found]
    share_of_a = np.mean([answer["chosen"] == 0 for answer in found])
    assert share_of_a == pytest.approx(np.mean(chances_of_a), abs=0.03)
    # A caller's own id follows the folder's prefix.
    stored = {row.id.split(":")[-1]: row for row in sql("SELECT * FROM adclick_predictions")}
    for answer in found:
        row = stored[answer["id"]]
        assert json.loads(row.features) == {"device": "Mobile", "ad": "AB"[answer["chosen"]]}
        assert row.propensity == answer["propensity"]

    clicked = exact_clicks(found, rates=[0.4, 0.1])
    outcomes = zip(found, clicked.tolist(), strict=True)
    server.answer("/feedback", [{"id": a["id"], "clicked": click} for a, click in outcomes])
    earned = eventually(lambda: server.answer("/metrics")["earned"])
    weights = [1 / answer["propensity"] for answer in found]
    assert earned["random_click_rate"] == pytest.approx(np.average(clicked, weights=weights))
    assert 1 < earned["interval"][0] < clicked.mean() / 0.25 < earned["interval"][1]
    assert 'adclick_lift{bound="low"}' in server.get("/metrics?format=prometheus").text


@pytest.mark.slow
def test_a_retry_gets_the_same_choice_and_is_stored_once(serve, sql):
    adclick.train(crossed(3000, seed=0), models="models")
    one, other = serve(*RECORD, "--explore=1"), serve(*RECORD, "--explore=1")
    bodies = [ranking("Mobile", f"Åb'; {n}") for n in range(40)]
    assert one.post("/feedback", json={"id": "Åb'; 0", "clicked": True}).status_code == 404
    first = answers(one, "/rank", bodies * 2)
    assert [answer["id"] for answer in first[:40]] == [body["request_id"] for body in bodies]
    other.answer("/feedback", {"id": "Åb'; 0", "clicked": True})
    choice = itemgetter("id", "chosen", "propensity")
    assert list(map(choice, first)) == list(map(choice, answers(other, "/rank", bodies))) * 2
    assert {answer["chosen"] for answer in first} == {0, 1}
    assert sql("SELECT count(*), count(clicked) FROM adclick_predictions") == [(40, 1)]
    # The id stands for another visitor already.
    assert one.answer("/rank", ranking("Desktop", "Åb'; 0"))["id"] is None


@pytest.mark.slow
def test_show_takes_in_a_few_who_are_predicted_not_to_click(models, serve):
    server, unlikely = serve(*RECORD), {"time_on_site": 5, "salary": 9000}
    ids = [str(number) for number in range(4001)]
    batch = {"instances": [unlikely] * 4000 + [VISITOR], "request_ids": ids}
    answer = server.answer("/predict/batch", batch)
    assert (answer["ids"], sum(answer["predictions"]), answer["shows"][-1]) == (ids, 1, 1)
    assert np.mean(answer["shows"]) == pytest.approx(0.05, abs=0.01)
    lucky = ids[answer["shows"].index(1)]
    assert server.answer("/predict", {**unlikely, "request_id": lucky})["show"] == 1
    for wrong, words in [(ids[:5], "has length 5"), (["a"] * 4001, "twice")]:
        assert words in server.post("/predict/batch", json=batch | {"request_ids": wrong}).text
    steady = serve(*RECORD, "--explore=0").answer("/predict/batch", batch)
    assert steady["shows"] == steady["predictions"]


@pytest.mark.slow
def test_a_trial_from_start_to_end(cli, models, serve):
    server = serve(*RECORD, "--workers=2")
    assert "other features" in cli.refusal("promote", "v3", "--share=0.5")
    assert "is the current model" in cli.refusal("promote", "v1", "--share=0.5")
    assert "--share takes" in cli.refusal("promote", "v2", "--share=10")
    cli("promote", "v2", "--share=0.25")
    eventually(lambda: server.log().count("v2 for 25% of requests") == 2)
    bodies = [{**VISITOR, "request_id": f"t{number}"} for number in range(600)]
    found = answers(server, "/predict", bodies)
    tried = [answer["model_version"] == "v2" for answer in found]
    assert np.mean(tried) == pytest.approx(0.25, abs=0.05)
    assert answers(server, "/predict", bodies[:50]) == found[:50]
    for version, probability in {(a["model_version"], a["probability"]) for a in found}:
        assert [probability] == pytest.approx(pipeline_probabilities(models / version, [VISITOR]))

    outcomes = zip(found, tried, strict=True)
    server.answer("/feedback", [{"id": answer["id"], "clicked": won} for answer, won in outcomes])
    trial = cli.json("versions", "--click-window=0")[1]["trial"]
    assert [(arm["impressions"], arm["click_rate"]) for arm in trial["arms"]] == [
        (600 - sum(tried), 0),
        (sum(tried), 1),
    ]
    assert eventually(lambda: server.answer("/metrics")["trial"].get("arms")) == trial["arms"]
    assert "v2 is better: the difference is +100 clicks" in cli("versions", "--click-window=0").out
    assert "v2 is on trial" in cli("train", support.saved(visitors())).out

    assert "The trial of v2 is over" in cli("rollback").out
    eventually(lambda: server.answer("/metrics")["trial"] is None)
    cli("promote", "v2", "--share=0.5")
    cli("promote", "v2")
    assert cli("rollback").out == "v1 is the current model again.\n"
    assert not [entry for entry in cli.json("versions") if "trial" in entry]


@pytest.mark.slow
def test_a_test_on_recorded_rows_counts_those_that_it_skips(cli, models, serve):
    table = visitors(300, seed=5)
    table.loc[7, "Salary"] = 1e12
    show_ads(serve(*RECORD), table)
    found = cli.json("evaluate", "--recorded", "--click-window=0")
    assert found["rows"] == {"read": 300, "skipped": 1}


@pytest.mark.slow
def test_a_damaged_version_on_trial_leaves_the_current_one_serving(cli, models, serve):
    cli("promote", "v2", "--share=0.9")
    Path("models/v2/pipeline.joblib").write_bytes(b"")
    server = serve()
    assert server.answer("/health")["status"] == "degraded"
    assert {a["model_version"] for a in answers(server, "/predict", [VISITOR] * 20)} == {"v1"}


@pytest.mark.slow
def test_any_version_is_tested_on_recorded_rows_beside_the_current_one(cli, models, serve):
    server, table = serve(*RECORD), visitors(500, seed=5)
    evaluate = "evaluate", "--recorded", "--click-window=0"
    served = show_ads(server, table)
    found = cli.json(*evaluate, "--version=v2")
    shadow = pipeline_probabilities("models/v2", table)
    assert found["evaluation"]["log_loss"] == pytest.approx(log_loss(table["Clicked"], shadow))
    assert found["current"]["evaluation"]["log_loss"] == pytest.approx(
        log_loss(table["Clicked"], served)
    )
    assert re.search("v2 is .* than v1", cli(*evaluate, "--version=v2").out)
    assert "500 rows with feedback" in cli(*evaluate).out
    assert "--no-promote was given" in cli(*RETRAIN, "--no-promote").out
    assert "newer than v4" in cli.refusal(*evaluate, "--version=v4")
    assert "either a file or --recorded" in cli.refusal("evaluate")


@pytest.mark.slow
def test_the_arm_of_a_trial_says_nothing_of_who_is_explored(cli, models, serve):
    cli("promote", "v2", "--share=0.3")
    server, unlikely = serve(*RECORD, "--explore=0.3"), {"time_on_site": 5, "salary": 9000}
    found = answers(server, "/predict", [{**unlikely, "request_id": f"t{n}"} for n in range(400)])
    for version in ("v1", "v2"):
        shows = [answer["show"] for answer in found if answer["model_version"] == version]
        assert np.mean(shows) == pytest.approx(0.3, abs=0.1)
