"""The main paths, with each dependency at the lowest version that pyproject.toml allows."""

import json
import os
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests import support
from tests.loop.conftest import database  # noqa: F401
from tests.support import MIXED_OPTIONS, pipeline_probabilities, run, saved

# One process runs several commands, since its imports take longer than they do.
IN_TURN = """
import json, sys
from adclick.cli.main import main
for command in json.loads(sys.argv[1]):
    try:
        main(command)
    except SystemExit as exit:
        assert exit.code == 0, command
"""
# scikit-learn reads a pickle only in the version that wrote it.
BY_PIPELINES = """
import joblib, pandas
rows = pandas.read_parquet("few.parquet").rename(columns=str.lower).drop(columns="clicked")
pipelines = (joblib.load(f"models/v{number}/pipeline.joblib") for number in (1, 2, 3))
print([pipeline.predict_proba(rows)[:, 1].tolist() for pipeline in pipelines])
"""


@pytest.fixture
def python():
    name = "ADCLICK_TEST_OLDEST_PYTHON"
    return os.environ.get(name) or support.unavailable(name)


def in_turn(python, *commands):
    return run(python, "-c", IN_TURN, json.dumps([command.split() for command in commands]))


def test_the_environment_holds_the_bounds(python):
    project = tomllib.loads((support.ROOT / "pyproject.toml").read_text())["project"]
    bounds = {
        requirement.name: Version(specifier.version).release
        for requirement in map(Requirement, project["dependencies"])
        for specifier in requirement.specifier
        if specifier.operator == ">="
    }
    assert len(bounds) == len(project["dependencies"])
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    for name, found in zip(bounds, run(python, "-c", script, *bounds).split(), strict=True):
        # A series may have no release that ends in 0.
        assert Version(found).release[: len(bounds[name])] == bounds[name], name


@pytest.mark.slow
def test_each_kind_of_model_trains_and_scores_each_kind_of_file(python):
    table, features = support.shaped(), " ".join(MIXED_OPTIONS)
    saved(table)
    table[:50].to_excel("few.xlsx", index=False)
    table[:50].to_parquet("few.parquet")
    in_turn(
        python,
        f"train table.csv {features} --plain",
        f"train table.csv {features} --solver sgd",
        f"train table.csv {features}",
        "predict few.xlsx --version v1 --output v1.parquet",
        "predict few.parquet --version v2 --output v2.xlsx",
        "predict table.csv --version v3 --output v3.csv",
        "evaluate table.csv",
        "sql --dialect duckdb --table t",
        "versions",
    )
    terms = json.loads(Path("models/v3/model.json").read_text())["parameters"]["terms"]
    assert {"curve", "pair"} <= {term["kind"] for term in terms}
    workbook = pd.read_excel("v2.xlsx", engine="openpyxl")
    scored = pd.read_parquet("v1.parquet"), workbook, pd.read_csv("v3.csv")
    for found, expected in zip(scored, json.loads(run(python, "-c", BY_PIPELINES)), strict=True):
        assert found["probability"][:50].tolist() == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
@pytest.mark.usefixtures("database")
def test_the_service_records_and_retrain_learns_from_it(python, serve, models):
    server = serve("--record", "--click-window=0", command=[python, *support.PATIENT_SERVE])
    table = support.visitors(2000, seed=5, intercept=-14)
    columns = dict(zip(support.VISITOR, table[support.COLUMNS].T.to_numpy().tolist(), strict=True))
    answer = server.answer("/predict/batch", {"columns": columns})
    assert answer["probabilities"] == pytest.approx(pipeline_probabilities(models / "v1", columns))
    outcomes = zip(answer["ids"], table["Clicked"] == 1, strict=True)
    server.answer("/feedback", [{"id": id_, "clicked": clicked} for id_, clicked in outcomes])
    for path in ("/docs", "/openapi.json", "/model", "/metrics", "/metrics?format=prometheus"):
        assert server.get(path).status_code == 200, path
    assert server.post("/predict", json={"salary": "high"}).status_code == 422
    in_turn(python, "export rows.csv --click-window=0", "retrain --click-window=0")
    assert pd.read_csv("rows.csv")["Clicked"].sum() == table["Clicked"].sum()
    assert (models / "v4/model.json").exists()
    assert server.stop() == 0
