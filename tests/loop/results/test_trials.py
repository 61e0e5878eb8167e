"""A trial's comparison of the saved models, and the rows that it counts."""

import pytest
from sklearn.metrics import log_loss

import adclick
from tests.loop.results.test_figures import RECORD, fresh_metrics, rank, send, start_trial
from tests.loop.worlds import record
from tests.support import crossed, program, run


@pytest.fixture
def inverted(cli):
    """v1 knows the visitors' tastes, and v2 has them the wrong way round."""
    table = crossed(6000, seed=0)
    cli.train(table)
    cli.train(table.assign(ad=table["ad"].map({"A": "B", "B": "A"})), "--no-promote")


def show(table, version):
    record(table[["device", "ad"]], table["Clicked"], version=version)


def figures(cli):
    return cli.json("versions", "--click-window=0")[1]["trial"]


@pytest.mark.slow
def test_inverted_tastes_are_exposed_though_the_arms_tie(cli, inverted, serve, database):
    server = serve(*RECORD)
    start_trial(cli, server)
    table = crossed(3000, seed=1)
    # Both arms of /rank have learned to show each visitor the better ad, most of the time.
    table = table[((table.device == "Mobile") == (table.ad == "A")) | (table.index % 20 == 0)]
    show(table[::2], "v1")
    show(table[1::2], "v2")
    send(server, [answer["id"] for answer in rank(server, ["Mobile"] * 4, "r")], [False] * 4)

    trial = fresh_metrics(server)["trial"]
    assert trial["interval"][0] < 0 < trial["interval"][1]
    assert (trial["models"]["result"], trial["models"]["rows"]) == ("worse", len(table) + 4)
    printed = " ".join(cli("versions", "--click-window=0").out.split())
    assert "v2's saved model predicts clicks worse than v1's" in printed
    scraped = server.get("/metrics?format=prometheus").text
    assert 'adclick_trial_model_result{result="worse"} 1' in scraped
    run(program("promtool"), "check", "metrics", input=scraped)


def test_the_models_are_scored_on_the_trials_first_impressions(
    cli, inverted, database, monkeypatch
):
    monkeypatch.setattr("adclick.loop.results.arms.DUEL_ROWS", 500)
    show(crossed(300, seed=2), "v1")
    cli("promote", "v2", "--share=0.5")
    table = crossed(900, seed=1)
    record(table[["device", "ad"]][:50], [False] * 50, has_feedback=False)
    show(table[:200], "v2")
    show(table[200:600], "v1")
    show(table[600:], "v2")
    first = table[:500]
    current, tried = (
        log_loss(first["Clicked"], adclick.load("models", name).predict(first)["probability"])
        for name in ("v1", "v2")
    )
    assert figures(cli)["models"]["log_loss"]["gain"] == pytest.approx(current - tried)


def test_another_folders_versions_of_the_same_name_do_not_count(cli, inverted, sql):
    cli("promote", "v2", "--share=0.5")
    for version in ("v1", "v2"):
        show(crossed(300, seed=1), version)
    sql("UPDATE adclick_predictions SET contract = 'of another folder', value = 5")
    for version in ("v1", "v2"):
        show(crossed(100, seed=2), version)
    trial = figures(cli)
    assert [arm["visitors"] for arm in trial["arms"]] == [100, 100]
    assert (trial["measure"], trial["models"]["rows"]) == ("clicks", 200)


def test_a_trial_calls_another_outcome_by_its_name(cli):
    table = crossed(600, seed=0).rename(columns={"Clicked": "Orders"})
    for _ in range(2):
        adclick.train(table, target="Orders", plain=True, models="models")
    cli("promote", "v1")
    cli("promote", "v2", "--share=0.5")
    for version in ("v1", "v2"):
        record(table[["device", "ad"]][:300], table["Orders"][:300], version=version)
        record(table[["device", "ad"]][300:], table["Orders"][300:], version=version)
    printed = " ".join(cli("versions", "--click-window=0").out.split())
    assert '"Orders" for each 100 visitors' in printed
    assert "click" not in printed.lower()
