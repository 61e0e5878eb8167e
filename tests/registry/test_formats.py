"""What each format version stored still opens, under the oldest and the newest scikit-learn.

`stored/` came from generated data. Never write a folder anew: add a folder for a new format.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from tests import support

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def stored(request):
    return STORED / request.param


def restore(stored):
    """Puts a release's model folder and feedback database where adclick looks by default."""
    shutil.copytree(stored / "models", "models")
    Path("adclick-data").mkdir()
    with closing(sqlite3.connect("adclick-data/feedback.sqlite")) as connection:
        connection.executescript((stored / "feedback.sql").read_text())


@pytest.fixture(params=["locked", "oldest", "newest"])
def adclick(request):
    if request.param == "locked":
        return support.ADCLICK
    name = f"ADCLICK_TEST_{request.param.upper()}_PYTHON"
    return [os.environ.get(name) or support.unavailable(name), "-m", "adclick"]


@pytest.mark.slow
def test_a_stored_model_serves_and_a_new_one_joins_it(adclick, stored, serve):
    shutil.copytree(stored / "models", "models")
    # These came from the pipeline's own predict_proba.
    expected = json.loads((stored / "expected.json").read_text())
    server = serve(command=[*adclick, "serve"])
    answer = server.answer("/predict/batch", {"instances": expected["instances"]})
    assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-9)
    assert server.answer("/metrics?threshold=0")["evaluation"]["recall"] == 1
    support.run(*adclick, "train", support.saved(support.mixed(seed=1)), *support.MIXED_OPTIONS)
    assert support.eventually(lambda: server.answer("/health")["model_version"] == "v2")


def test_a_stored_feedback_database_opens_whole(cli, stored):
    restore(stored)
    cli("export", "rows.csv", "--click-window=0")
    rows = pd.read_csv("rows.csv").sort_values("Visits")
    assert rows[["Visits", "Device", "Clicked"]].to_numpy().tolist() == [
        [1, "phone", 1],
        [2, "3", 0],
    ]


@pytest.mark.slow
def test_what_rank_learned_in_a_release_carries_over_although_its_rows_were_pruned(cli, serve):
    restore(STORED / "format-3")
    # The release's own policy gave these, and the saved model alone gives quite others.
    expected = json.loads((STORED / "format-3/expected.json").read_text())
    cli("prune", "--older-than=0")
    server = serve("--record")
    rows = expected["learned_impressions"]
    support.eventually(lambda: server.answer("/metrics")["learning"]["rows"] == rows)
    for ranking in expected["rankings"]:
        probabilities = ranking.pop("probabilities")
        answer = server.answer("/rank", ranking)
        assert answer["probabilities"] == pytest.approx(probabilities, rel=0.05)


def test_a_stored_model_keeps_its_codes_for_unknown(cli):
    shutil.copytree(STORED / "format-4/models", "models")
    expected = json.loads((STORED / "format-4/expected.json").read_text())
    cli("predict", support.saved(pd.DataFrame(expected["instances"])), "--output=scored.csv")
    scored = pd.read_csv("scored.csv")
    assert scored["probability"].tolist() == pytest.approx(expected["probabilities"], abs=1e-9)
