"""Placements, slots, visitors and values, through a real service."""

import json

import numpy as np
import pytest

from tests.loop.test_choosing_ads import answers
from tests.loop.test_learning import DECLARE
from tests.support import crossed, eventually
from tests.tables.test_unknown_codes import OPTIONS, members

ROWS = "SELECT * FROM adclick_predictions ORDER BY slot"


def ranking(ads="ABCD", **more):
    return {"visitor": {"device": "Mobile"}, "candidates": [{"ad": ad} for ad in ads], **more}


@pytest.fixture
def server(cli, serve, database):
    cli(*DECLARE)
    return serve("--record", "--explore=1")


def test_a_row_has_different_ads_and_a_retry_gets_the_same_one(server, sql):
    body = ranking(slots=3, request_id="x" * 128, placement="home", visitor_id="u-17", shown=True)
    answer = server.answer("/rank", body)
    slots = answer["slots"]
    assert slots[0] == {name: answer[name] for name in ("chosen", "propensity", "id")}
    assert len({slot["chosen"] for slot in slots}) == len({slot["id"] for slot in slots}) == 3
    assert [slot["propensity"] for slot in slots] == [0.25] * 3

    # Another person would have had other luck.
    for other in range(5):
        assert server.answer("/rank", body | {"visitor_id": str(other)})["slots"] == slots
    server.answer("/feedback", {"id": slots[2]["id"], "clicked": True})
    rows = sql(ROWS)
    assert [(row.slot, row.placement, bool(row.clicked)) for row in rows] == [
        (0, "home", False),
        (1, "home", False),
        (2, "home", True),
    ]
    assert [json.loads(row.candidate)["ad"] for row in rows] == ["ABCD"[s["chosen"]] for s in slots]
    assert len({row.visitor for row in rows}) == 1
    assert "u-17" not in str(rows)
    assert "slots" not in server.answer("/rank", ranking())


def test_a_value_implies_the_click_and_replaces_the_last_and_bad_ones_lose_nothing(server, sql):
    id_ = server.answer("/rank", ranking())["id"]
    for value in (59.9, 59.9, 0, 12):
        assert server.answer("/feedback", [{"id": id_, "value": value}])["stored"] == 1
        (row,) = sql(ROWS)
        assert (bool(row.clicked), row.revenue) == (True, value)
    assert row.ordered_at == row.clicked_at < row.valued_at

    for bad in [{"value": -1}, {"value": "5"}, {"value": None}, {"value": 1e300}, {}]:
        assert server.post("/feedback", json={"id": id_} | bad).status_code == 422
    refusal = server.post("/feedback", json=[{"id": id_, "value": 1, "clicked": False}])
    assert (refusal.status_code, "implies a click" in refusal.text) == (422, True)
    for bad in [{"slots": 5}, {"slots": 0}, {"placement": ""}, {"placement": "a\0"}]:
        assert server.post("/rank", json=ranking(**bad)).status_code == 422
    server.answer("/feedback", {"id": id_, "clicked": True})
    assert sql(ROWS) == [row]


@pytest.mark.slow
def test_a_placement_past_the_limit_is_refused_until_prune_frees_a_name(cli, server, sql):
    for number in range(32):
        assert server.answer("/rank", ranking(placement=f"place {number}"))["id"]
    refusal = server.post("/rank", json=ranking(placement="one more"))
    assert (refusal.status_code, "32 are in use" in refusal.text) == (422, True)
    assert server.answer("/rank", ranking(placement="place 0"))["id"]
    assert len(sql(ROWS)) == 33
    cli("prune", "--older-than=0")
    assert server.answer("/rank", ranking(placement="one more"))["id"]


@pytest.mark.slow
def test_revenue_decides_in_the_placement_that_reports_it_also_after_prune(cli, serve, server):
    """Ad A is clicked twice as often as B, but only B's clicks buy much."""
    generator = np.random.default_rng(0)
    for placement in ("shop", "blog"):
        bodies = [
            ranking("AB", placement=placement, shown=True, visitor_id=str(n)) for n in range(600)
        ]
        found = answers(server, "/rank", bodies)
        clicks = [one for one in found if generator.random() < (0.6, 0.3)[one["chosen"]]]
        server.answer("/feedback", [{"id": one["id"], "clicked": True} for one in clicks])
        if placement == "shop":
            buyers = [one for one in clicks if generator.random() < (0.05, 0.6)[one["chosen"]]]
            server.answer("/feedback", [{"id": one["id"], "value": 40} for one in buyers])

    def has_learned(replica):
        orders = [
            replica.answer("/rank", ranking("AB", placement=p))["order"] for p in ("shop", "blog")
        ]
        return orders == [[1, 0], [0, 1]]

    assert eventually(lambda: has_learned(server))
    assert server.answer("/rank", ranking("AB", placement="shop", values=[1, 1]))["order"] == [0, 1]
    cli("prune", "--older-than=0")
    replica = serve("--record")
    assert eventually(lambda: has_learned(replica))


def test_an_id_of_another_placement_is_not_handed_out_and_stores_nothing(server, sql):
    assert server.answer("/rank", ranking(request_id="page", placement="banner"))["id"] == "page"
    rows = sql(ROWS)
    for other in ({"placement": "side"}, {}):
        answer = server.answer("/rank", ranking(request_id="page", slots=3, shown=True, **other))
        assert [slot["id"] for slot in answer["slots"]] == [None] * 3
    assert sql(ROWS) == rows


def test_a_retry_never_has_a_candidate_twice_and_each_id_stands_for_its_ad(server, sql):
    changes = [("ABC", 1, "ABC", 3), ("AAB", 3, "AAB", 3), ("ABCD", 3, "CBE", 3)]
    for number, (first_ads, first_slots, ads, slots) in enumerate(changes * 6):
        own_id = {"request_id": str(number)}
        first = server.answer("/rank", ranking(first_ads, slots=first_slots, **own_id))["slots"]
        retry = ranking(ads, slots=slots, visitor_id=f"other luck {number}", **own_id)
        again = server.answer("/rank", retry)["slots"]
        assert len({slot["chosen"] for slot in again}) == slots
        stored = {slot["id"]: first_ads[slot["chosen"]] for slot in first}
        still_offered = {id_: ad for id_, ad in stored.items() if ad in ads}
        assert {slot["id"]: ads[slot["chosen"]] for slot in again if slot["id"]} == still_offered
    assert len(sql(ROWS)) == 6 * (1 + 3 + 3)


@pytest.mark.slow
def test_a_retry_after_a_declare_gets_the_same_answer(cli, serve, database):
    cli.train(crossed(200, seed=0), "--plain")
    server = serve("--record")
    row = ranking(slots=3, request_id="row")
    visitor = {"device": "Mobile", "ad": "A", "request_id": "one"}
    slots = server.answer("/rank", row)["slots"]
    assert server.answer("/predict", visitor)["id"] == "one"
    cli("declare", "--feature=visits")
    eventually(lambda: server.answer("/health")["model_version"] == "v2")
    assert server.answer("/rank", row)["slots"] == slots
    assert server.answer("/predict", visitor)["id"] == "one"
    assert server.answer("/predict", visitor | {"visits": 3})["id"] is None


def test_a_bad_placement_is_told_why(server):
    reasons = {"a\nb": "control character", "x" * 61: "placement should have at most"}
    for name, reason in reasons.items():
        assert reason in server.post("/rank", json=ranking(placement=name)).text


@pytest.mark.slow
def test_a_feature_may_be_named_as_a_field_of_the_request(cli, serve, sql):
    cli("declare", "--categorical=visitor_id", "--categorical=placement", "--categorical=ad")
    server = serve("--record")
    features = {"visitor_id": "member", "placement": "top"}
    body = ranking("A", placement="home", visitor_id="u-17") | {"visitor": features}
    assert server.answer("/rank", body)["id"]
    (row,) = sql(ROWS)
    assert json.loads(row.features) == features | {"ad": "A"}
    assert row.placement == "home"
    assert row.visitor
    assert "u-17" not in str(row)
    schemas = server.answer("/openapi.json")["components"]["schemas"]
    assert {"placement", "slots", "visitor_id"} <= schemas["RankRequest"]["properties"].keys()


@pytest.mark.slow
def test_a_code_for_unknown_is_learned_and_chosen_as_an_empty_cell(cli, serve):
    cli.train(members(-999), *OPTIONS)
    server = serve("--record")

    def chances(member):
        candidates = [{"age": None}, {"age": -999}, {"age": 20}]
        body = {"visitor": {"member": member}, "candidates": candidates}
        return server.answer("/rank", body)["probabilities"]

    before = chances(None)
    # Only the candidates of unknown age are clicked.
    ages = [-999] * 100 + [20, 30, 40, 50, 60] * 50
    body = {"visitor": {"member": 1}, "candidates": [{"age": age} for age in ages]}
    for _ in range(2):
        slots = server.answer("/rank", body | {"slots": len(ages)})["slots"]
        outcomes = [{"id": slot["id"], "clicked": ages[slot["chosen"]] == -999} for slot in slots]
        server.answer("/feedback", outcomes)
    eventually(lambda: server.answer("/metrics")["learning"]["rows"] == 2 * len(ages))
    eventually(lambda: chances(None) != before)

    empty, code, young = chances(1)
    assert empty == code > young
    eventually(lambda: chances(-999) == chances(None))
