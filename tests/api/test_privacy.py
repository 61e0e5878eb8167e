"""No answer gives away one visitor's value or outcome."""

import asyncio
from pathlib import Path

import httpx
import pytest
from scipy.special import expit

from adclick.api.app import create_app
from adclick.settings import Settings
from tests.support import COLUMNS, VISITOR, saved, visitors


def status_of(path, key=None, **settings):
    """Called in this process, so that nothing listens beyond loopback."""
    transport = httpx.ASGITransport(create_app(Settings(api_key=key, **settings)))
    client = httpx.AsyncClient(transport=transport, headers={"authorization": f"Bearer {key}"})
    response = asyncio.run(client.get(f"http://service{path}"))
    assert response.status_code != 403 or "ADCLICK_API_KEY" in response.text
    return response.status_code


def test_a_threshold_from_other_machines_needs_the_key(cli, models):
    assert status_of("/metrics?threshold=0.7", host="0.0.0.0") == 403
    assert status_of("/metrics", host="0.0.0.0") == 200
    assert status_of("/metrics?threshold=0.7", host="0.0.0.0", key="sesame") == 200
    assert status_of("/metrics?threshold=0.7", host="localhost") == 200

    cli("train", saved(visitors(), "generated-visitors.csv"))
    (models / "v4").rename(models / "demo")
    cli("promote", "demo")
    assert status_of("/metrics?threshold=0.7", host="0.0.0.0") == 200


@pytest.mark.slow
def test_no_exact_value_is_shown_or_can_be_searched_for(cli, serve):
    table = visitors()
    table[COLUMNS] += 0.000123
    cli.train(table, "--plain", "--scaler=minmax", "--test-size=0")
    server = serve()
    assert str(table["Salary"].max()) in Path("models/v1/model.json").read_text()
    shown = server.get("/model").text + server.get("/openapi.json").text
    assert [value for value in table[COLUMNS].stack() if str(value) in shown] == []
    assert f"{table['Salary'].max():,.0f}" not in shown

    card = server.answer("/model")
    salary = card["features"][1]
    assert salary["minimum"] <= table["Salary"].min() < salary["minimum"] * 1.01
    assert salary["maximum"] >= table["Salary"].max() > salary["maximum"] * 0.99
    for value, outside in [(salary["maximum"], []), (salary["maximum"] + 1, ["salary"])]:
        assert server.answer("/predict", {**VISITOR, "salary": value})["out_of_range"] == outside

    weights = card["parameters"]
    parts = [t["weight"] * (VISITOR[t["inputs"][0]] - t["center"]) for t in weights["terms"]]
    probability = server.answer("/predict", VISITOR)["probability"]
    assert expit(weights["intercept"] + sum(parts)) == pytest.approx(probability)
