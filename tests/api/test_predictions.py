import json
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import train_test_split

from tests.support import COLUMNS, VISITOR, pipeline_probabilities, saved, visitors


def test_one_visitor(service, trained):
    assert service.answer("/predict", VISITOR) == {
        "probability": pytest.approx(
            pipeline_probabilities(trained / "v1", [VISITOR])[0], abs=1e-9
        ),
        "prediction": 1,
        "threshold": 0.5,
        "model_version": "v1",
        "out_of_range": [],
    }
    assert service.answer("/predict", {**VISITOR, "salary": 1e9})["out_of_range"] == ["salary"]


def test_both_forms_of_a_batch(service, trained):
    rows = pd.DataFrame({"time_on_site": [35, 20, 500, 600], "salary": [60000, 30000, 5e4, 5e4]})
    for body in ({"instances": rows.to_dict("records")}, {"columns": rows.to_dict("list")}):
        assert service.answer("/predict/batch", {**body, "threshold": 0.99}) == {
            "probabilities": pytest.approx(pipeline_probabilities(trained / "v1", rows), abs=1e-9),
            "predictions": [0, 0, 1, 1],
            "threshold": 0.99,
            "model_version": "v1",
            "out_of_range": {"time_on_site": 2},
        }


def test_the_requests_threshold_wins_over_the_services(models, serve):
    server = serve("--threshold", 0.99, threshold=0.2)
    answer = server.answer("/predict", VISITOR)
    assert (answer["threshold"], answer["prediction"]) == (0.99, 0)
    assert server.answer("/metrics")["evaluation"]["threshold"] == 0.99
    for threshold, prediction in {0: 1, answer["probability"]: 1, 1: 0}.items():
        body = {**VISITOR, "threshold": threshold}
        assert server.answer("/predict", body)["prediction"] == prediction


def test_contributions_add_up_from_the_average_training_row(service, trained):
    answer = service.answer("/explain", VISITOR)
    total = answer["base_log_odds"] + sum(answer["contributions"].values())
    assert total == pytest.approx(math.log(answer["probability"] / (1 - answer["probability"])))
    train, _ = train_test_split(visitors()[COLUMNS], test_size=0.2, random_state=0)
    average = service.answer("/explain", dict(zip(VISITOR, train.mean(), strict=True)))
    assert average["contributions"] == pytest.approx(dict.fromkeys(VISITOR, 0), abs=1e-9)


def test_the_evaluation_at_any_threshold(service, trained):
    card = json.loads((trained / "v1" / "model.json").read_text())
    assert service.answer("/model").keys() == card.keys()
    assert service.answer("/metrics")["evaluation"] == card["evaluation"]
    _, test = train_test_split(visitors(), test_size=0.2, random_state=0)
    scores = pipeline_probabilities(trained / "v1", test[COLUMNS].set_axis(list(VISITOR), axis=1))
    found = service.answer("/metrics?threshold=0.7")["evaluation"]["confusion_matrix"]
    assert list(found.values()) == confusion_matrix(test["Clicked"], scores >= 0.7).ravel().tolist()


@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_requests_follow_the_models_features(cli, models, serve):
    cli("promote", "v3")
    server = serve()
    for sent, level, outside in [
        (3, "3", []),
        (3.0, "3", []),
        (" Phone", "phone", []),
        (None, np.nan, []),
        ("toaster", "watch", ["device"]),
    ]:
        answer = server.answer("/predict", {"age": None, "visits": 2, "device": sent})
        [probability] = pipeline_probabilities(
            models / "v3", [{"age": np.nan, "visits": 2, "device": level}]
        )
        assert (answer["probability"], answer["out_of_range"]) == (
            pytest.approx(probability),
            outside,
        )
    refused = server.post("/predict", json={"age": 30, "visits": None, "device": []})
    assert [fault["loc"][1] for fault in refused.json()["detail"]] == ["visits", "device"]


@pytest.mark.slow
def test_a_code_is_one_level_as_a_number_and_as_text_but_true_is_not_1(cli, serve):
    levels = ["0", "1", "true", "false", "007", "-4", "12345678901234567890", "ab", ""]
    generator = np.random.default_rng(0)
    places = generator.integers(0, len(levels), 2000)
    clicked = generator.random(2000) < (places + 1) / 10
    table = pd.DataFrame({"Code": np.array(levels)[places], "Clicked": clicked * 1})
    cli.train(saved(table), "--categorical=Code")
    server = serve()
    sent = [0, 1, 1.0, True, False, 7, -4, 12345678901234567890, "AB", "nan", None, 1.5, "zz"]
    meant = ["0", "1", "1", "true", "false", *levels[4:], "", "?", "?"]
    expected = pipeline_probabilities("models/v1", {"code": meant})
    assert len(set(expected)) == 10
    singles = [server.answer("/predict", {"code": cell})["probability"] for cell in sent]
    assert singles == pytest.approx(expected)
    for cell, probability in zip(sent, expected, strict=True):
        batch = server.answer("/predict/batch", {"columns": {"code": [cell, "zz"]}})
        assert batch["probabilities"] == pytest.approx([probability, expected[-1]])
    ranked = server.answer("/rank", {"candidates": [{"code": cell} for cell in sent]})
    assert (ranked["probabilities"], ranked["out_of_range"]) == (
        pytest.approx(expected),
        {"code": 2},
    )
