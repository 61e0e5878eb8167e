"""A service that starts from nothing, and learns while it runs."""

import html
import re
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adclick
from adclick.loop.policy.learner import Learner
from adclick.loop.store import writes
from adclick.loop.store.database import Database
from adclick.registry.folder import ModelFolder
from adclick.settings import Settings
from tests.loop.policy.support import chances
from tests.loop.ranked import shown_row
from tests.loop.test_choosing_ads import answers, ranking
from tests.loop.test_loop import RECORD, RETRAIN, ordered_ids
from tests.support import (
    ROOT,
    VISITOR,
    Server,
    crossed,
    eventually,
    free_port,
    pipeline_probabilities,
    saved,
    visitors,
)

DECLARE = "declare", "--categorical=device", "--categorical=ad"


def play(server, count, name, **more):
    """Mobile clicks ad B, and desktop ad A. Returns each impression."""
    devices = ["Mobile", "Desktop"] * (count // 2)
    bodies = [ranking(device, f"{name}-{n}") | {"shown": True} for n, device in enumerate(devices)]
    for body in bodies:
        body["visitor"] |= more
    found = pd.DataFrame(answers(server, "/rank", bodies)).assign(device=devices)
    chance = np.where((found["device"] == "Mobile") == (found["chosen"] == 1), 0.5, 0.1)
    found["clicked"] = np.random.default_rng(count).random(count) < chance
    server.answer("/feedback", found.loc[found["clicked"], ["id", "clicked"]].to_dict("records"))
    return found


def orders(server):
    bodies = (ranking(device, "") for device in ("Mobile", "Desktop"))
    asked = ({key: body[key] for key in ("visitor", "candidates")} for body in bodies)
    return [server.answer("/rank", body)["order"] for body in asked]


def learned(server):
    return eventually(lambda: orders(server) == [[1, 0], [0, 1]])


def test_two_commands_start_it_and_every_replica_learns(cli, serve, sql):
    assert "serve --record" in cli(*DECLARE).out
    one, other = serve("--record", "--explore=1"), serve("--record")
    refusal = one.post("/predict", json={"device": "Mobile", "ad": "A"})
    assert (refusal.status_code, "adclick retrain" in refusal.text) == (409, True)
    for path in ("/model", "/openapi.json", "/health"):
        assert one.answer(path).get("evaluation") is None

    shown = play(one, 600, "a")
    assert learned(other)
    eventually(lambda: other.answer("/metrics")["learning"]["rows"] == 600)
    metrics = eventually(lambda: (found := other.answer("/metrics"))["ads"] and found)
    assert metrics["evaluation"] is None
    counts = {ad["candidate"]["ad"]: (ad["impressions"], ad["clicks"]) for ad in metrics["ads"]}
    by_ad = shown.groupby("chosen")["clicked"]
    assert counts == {"AB"[ad]: (len(clicks), clicks.sum()) for ad, clicks in by_ad}
    assert sum(ad["share"] for ad in metrics["ads"]) == pytest.approx(1)
    scrape = other.get("/metrics?format=prometheus").text
    assert 'adclick_ad_clicks{ad="A"}' in scrape
    assert "adclick_learning_rows 600.0" in scrape

    # The other replica would now choose otherwise for half of these.
    retries = [ranking(row.device, row.id) for row in shown[:20].itertuples()]
    again = pd.DataFrame(answers(other, "/rank", retries))
    columns = ["id", "chosen", "propensity"]
    assert again[columns].equals(shown[columns][:20])


@pytest.mark.slow
def test_what_was_learned_survives_a_kill_prune_promotion_and_rollback(cli, serve, database):
    cli.train(crossed(200, seed=0).assign(Clicked=lambda table: table.index % 10 == 0), "--plain")
    server = serve(*RECORD, "--explore=1")
    play(server, 600, "a")
    server.process.kill()
    server = serve(*RECORD)
    assert learned(server)
    server.process.kill()
    cli("prune", "--older-than=0")
    server = serve(*RECORD)
    assert learned(server)
    shutil.copytree("models/v1", "models/v2")
    for command, version in [(["promote", "v2"], "v2"), (["rollback"], "v1")]:
        cli(*command)
        eventually(lambda: server.answer("/health")["model_version"] == version)  # noqa: B023
        assert learned(server)
    assert server.answer("/metrics")["learning"]["rows"] == 600
    visitor = {"device": "Mobile", "ad": "B"}
    assert [server.answer("/predict", visitor)["probability"]] == pytest.approx(
        pipeline_probabilities("models/v1", [visitor])
    )


def test_it_chooses_by_what_it_knew_while_the_database_is_down(cli, serve, postgresql):
    cli(*DECLARE)
    server = serve(*RECORD, "--explore=1", database_url=postgresql.new_database())
    play(server, 600, "a")
    assert learned(server)
    postgresql.stop()
    try:
        assert server.answer("/rank", ranking("Mobile", "down"))["id"] is None
        assert learned(server)
    finally:
        postgresql.start()


@pytest.mark.slow
def test_learning_and_exploring_each_turn_off(cli, serve):
    cli.train(crossed(3000, seed=0))
    fixed, greedy = serve(*RECORD, "--no-learn"), serve(*RECORD, "--explore=0")
    play(serve(*RECORD, "--explore=1"), 1000, "a")
    assert learned(greedy)
    assert set(play(greedy, 20, "b")["propensity"]) == {1}
    assert orders(fixed) == [[0, 1], [1, 0]]
    assert fixed.answer("/metrics")["learning"] is None


@pytest.mark.slow
def test_a_feature_is_added_with_no_outage_and_all_feedback_makes_the_first_model(cli, serve):
    cli(*DECLARE)
    for command in (["report"], ["predict", saved(crossed(10, seed=0))]):
        assert "v1 is blank" in cli.refusal(*command)
    assert "blank" in cli("versions").out
    server = serve(*RECORD, "--explore=1")
    play(server, 400, "a")
    assert learned(server)
    assert "age (optional)" in cli("declare", "--feature=age").out
    eventually(lambda: server.answer("/health")["model_version"] == "v2")
    assert learned(server)
    play(server, 200, "old caller")
    play(server, 200, "new caller", age=30)
    eventually(lambda: server.answer("/metrics")["learning"]["rows"] == 800)
    card = cli.json(*RETRAIN)
    assert (card["promoted"], card["rows"]["read"]) == (True, 800)
    assert card["data"]["empty_cells"] == {"age": 600}
    eventually(lambda: server.answer("/health")["model_version"] == "v3")
    assert server.answer("/predict", {"device": "Mobile", "ad": "B"})["probability"] > 0.35
    # If the model and the learned weights both counted the feedback, this would be over 0.7.
    for _ in range(20):  # both before and after the learner takes up the new version
        chance = server.answer("/rank", ranking("Mobile", "last"))["probabilities"][1]
        assert 0.3 < chance < 0.65
        time.sleep(0.05)


@pytest.mark.slow
def test_declared_features_are_optional_in_a_trained_model_and_are_then_learned(cli, serve):
    first = cli.train(visitors(2000))
    assert "salary is numeric" in cli.refusal("declare", "--categorical=salary")
    adclick.declare(features=["salary", "visits"], categorical="plan")
    server = serve(*RECORD)
    (before,) = pipeline_probabilities("models/v1", [VISITOR])
    for visitor in (VISITOR, VISITOR | {"visits": 3, "plan": "gold"}):
        answer = server.answer("/explain", visitor)
        assert (answer["probability"], answer["out_of_range"]) == (pytest.approx(before), [])
    assert server.answer("/metrics")["evaluation"] == first["evaluation"]
    for body in ({"instances": [{"time_on_site": 35}]}, {"columns": {"time_on_site": [35]}}):
        (found,) = server.answer("/predict/batch", body)["probabilities"]
        assert found == server.answer("/predict", {"time_on_site": 35})["probability"]
    assert server.post("/predict", json={"salary": 1}).status_code == 422
    assert len(adclick.load().predict(visitors(5))) == 5
    assert cli.json("evaluate", saved(visitors(50)))["rows"]["read"] == 50

    generator = np.random.default_rng(0)
    rows = pd.DataFrame([VISITOR] * 4000).assign(visits=generator.integers(1000, 5000, 4000))
    rows["plan"] = generator.choice(["gold", "free"], 4000)
    chance = 0.1 + 0.4 * (rows["plan"] == "gold") + (rows["visits"] - 1000) / 10_000
    batch = {"columns": rows.to_dict("list"), "request_ids": ordered_ids(4000)}
    ids = server.answer("/predict/batch", batch)["ids"]
    outcomes = pd.DataFrame({"id": ids, "clicked": generator.random(4000) < chance})
    server.answer("/feedback", outcomes.to_dict("records"))
    model = adclick.retrain(click_window=0)
    assert model.objection is None
    assert (model.predict(rows)["probability"] - chance).abs().mean() < 0.04
    assert [feature.optional for feature in model.card.features] == [False, True, True, True]


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_released_folder_and_database_take_a_new_feature(cli, stored):
    stored = Path(__file__).parents[1] / "registry/stored" / stored
    shutil.copytree(stored / "models", "models")
    Path("adclick-data").mkdir()
    with closing(sqlite3.connect("adclick-data/feedback.sqlite")) as connection:
        connection.executescript((stored / "feedback.sql").read_text())
    rows = pd.DataFrame({"age": [30, None], "visits": [1, 4], "device": ["phone", "new"]})
    before = adclick.load().predict(rows)
    cli("declare", "--feature=visits", "--categorical=plan")
    pd.testing.assert_frame_equal(adclick.load().predict(rows), before)
    assert "Wrote 2 settled rows" in cli("export", "rows.csv", "--click-window=0").out


@pytest.mark.slow
def test_the_small_site_of_the_docs_learns_which_ad_earns_most(cli, serve, stopping, sql):
    """Socks are clicked twice as often as the coat, which costs 24 times as much."""
    cli(*DECLARE)
    server = serve("--record", "--explore=0.5")
    glue = re.search("```python(.*?)```", (ROOT / "docs/feedback.md").read_text(), re.S)[1]
    # The shop gives up on a slow service, and the takings below would then lack a sale.
    Path("shop.py").write_text(glue.replace("timeout=1)", "timeout=30)"))
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "shop:app", "--port", port]
    site = stopping(Server(command, port, Path("shop.log"), {"ADCLICK_URL": server.url}, "/docs"))

    def row(agent="Firefox"):
        page = site.get("/", headers={"User-Agent": agent}).text
        links = re.findall('href="(.*?)">Ad (.)', page)
        return {ad: html.unescape(link) for link, ad in links}

    assert list(row("Googlebot/2.1")) == ["A", "B"]
    assert sql("SELECT id FROM adclick_predictions") == []
    assert len({tuple(row()) for _ in range(5)}) == 1

    click_rates = {"A": 0.6, "B": 0.3, "C": 0.1}
    prices = {"socks": 5, "coat": 120, "hat": 20}
    generator = np.random.default_rng(0)
    takings = 0
    for _ in range(300):
        site.cookies.clear()
        for ad, link in row().items():
            if generator.random() < click_rates[ad]:
                item = site.get(link).headers["location"].removeprefix("/")
                if generator.random() < 0.5:
                    assert site.post("/order", params={"item": item}).is_success
                    takings += prices[item]
    totals = "SELECT sum(revenue), count(DISTINCT visitor) FROM adclick_predictions"
    assert tuple(sql(totals)[0]) == (takings, 301)

    candidates = [{"ad": ad} for ad in "ABC"]
    question = {"visitor": {"device": "Desktop"}, "candidates": candidates, "placement": "home-row"}
    assert eventually(lambda: server.answer("/rank", question)["order"][0] == 1)
    assert np.argmax(server.answer("/rank", question)["probabilities"]) == 0
    server.process.kill()
    assert list(row()) == ["A", "B"]


def test_a_click_after_a_declare_counts_for_its_impression_from_before(cli):
    cli(*DECLARE)
    table, first = crossed(6000, seed=0), ModelFolder("models").load().model
    rows = [shown_row(first, {"device": row.device}, row.ad) for row in table.itertuples()]
    clicks = [(row["id"], True) for row, won in zip(rows, table["Clicked"], strict=True) if won]
    with closing(Database(Settings())) as database:
        learner = Learner(database, click_window=3600)
        writes.commit(database, rows, [], [])
        learner.catch_up([first])
        second = adclick.declare(features="visits", categorical=["region", "plan"])
        learner.catch_up([second])
        writes.commit(database, [], clicks, [])
        learner.catch_up([second])
    found = chances(learner.learned(second).clicks, second, {"device": "Mobile"}, ad=["A", "B"])
    assert found == pytest.approx([0.2, 0.03], abs=0.04)
