"""/rank and `predict --choose`, with no recording."""

import io

import numpy as np
import pandas as pd
import pytest

import adclick
from tests import support
from tests.support import crossed, pipeline_probabilities, saved, shaped

ADS = [{"ad": "A"}, {"ad": "B"}]
MOBILE = {"visitor": {"device": "Mobile"}, "candidates": ADS}


@pytest.fixture(scope="module")
def ads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ads")
    adclick.train(crossed(6000, seed=0), models=folder / "models")
    server = support.serving(folder, models=folder / "models")
    server.models = folder / "models"
    try:
        yield server.ready()
    finally:
        server.stop()


def test_each_visitor_gets_the_ad_that_is_worth_most(ads):
    answer = ads.answer("/rank", MOBILE)
    expected = pipeline_probabilities(ads.models / "v1", {"device": "Mobile", "ad": ["A", "B"]})
    assert answer == {
        "chosen": 0,
        "order": [0, 1],
        "probabilities": pytest.approx(expected),
        "propensity": 1,
        "model_version": "v1",
        "out_of_range": {},
    }
    assert ads.answer("/rank", {**MOBILE, "visitor": {"device": "Desktop"}})["chosen"] == 1
    assert ads.answer("/rank", {**MOBILE, "values": [1, 50]})["order"] == [1, 0]
    tied = ads.answer("/rank", {**MOBILE, "candidates": [{"ad": "new"}, *ADS * 20]})
    assert (tied["order"][:20], tied["out_of_range"]) == ([*range(1, 41, 2)], {"ad": 1})
    assert ads.answer("/metrics")["service"]["out_of_range"] == {}  # only the chosen one counts


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"candidates": []}, 422, "candidates is empty"),
        ({"visitor": {}}, 422, "candidates[0].device is not in the visitor either"),
        ({"candidates": [*ADS, {"ad": "A", "device": "x"}]}, 422, "[2].device is in the visitor"),
        ({"candidates": [*ADS, {"add": "A"}]}, 422, "candidates[2].add is not a field"),
        ({"candidates": [*ADS, {"device": "x"}]}, 422, "[2].ad is not in the visitor either"),
        ({"candidates": [*ADS, {"ad": ["A"]}]}, 422, "candidates[2].ad should be a code"),
        ({"candidates": [*ADS, "A"]}, 422, "candidates[2] should be a JSON object"),
        ({"visitor": {"device": "x", "ad": "A"}, "candidates": [[]]}, 422, "[0] should be a JSON"),
        ({"values": [1]}, 422, "values has length 1"),
        ({"values": [1, -1]}, 422, "values[1] should be greater"),
        ({"request_id": "x" * 129}, 422, "request_id"),
        ({"request_id": "a\0"}, 422, "request_id should hold no NUL"),
        ({"candidates": ADS * 501}, 413, "limit of 1,000"),
    ],
)
def test_refusals(ads, change, status, words):
    response = ads.post("/rank", json=MOBILE | change)
    assert (response.status_code, words in response.text) == (status, True), response.text


def test_any_split_of_the_features_gives_the_pipelines_answers(serve):
    table = shaped().rename(columns=str.lower)
    adclick.train(
        table, target="clicked", features=["age", "visits"], categorical="device", models="models"
    )
    server, rows = serve(), table.drop(columns="clicked")[:30].replace({np.nan: None})
    for own in ([], ["age"], ["device"], ["visits", "device"], list(rows)):
        visitor = rows.drop(columns=own).to_dict("records")[1] if len(own) < 3 else {}
        candidates = [{name: row[name] for name in own} for row in rows.to_dict("records")]
        answer = server.answer("/rank", {"visitor": visitor, "candidates": candidates})
        expected = pipeline_probabilities("models/v1", [visitor | one for one in candidates])
        assert answer["probabilities"] == pytest.approx(expected)


def test_a_list_of_people_gets_the_best_ad_for_each(cli, ads):
    people = saved(pd.DataFrame({"Name": list("xyz"), "device": ["Desktop", "Mobile", None]}))
    predict = "predict", people, "--models", ads.models
    scored = pd.read_csv(io.StringIO(cli(*predict, "--choose=ad", "--version=v1").out))
    assert scored["best_ad"].fillna("").tolist() == ["B", "A", ""]
    best = {"device": ["Desktop", "Mobile"], "ad": ["B", "A"]}
    assert scored["probability"][:2].tolist() == pytest.approx(
        pipeline_probabilities(ads.models / "v1", best)
    )
    assert 'It has "device", "ad"' in cli.refusal(*predict, "--choose=banner")
