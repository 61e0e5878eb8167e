"""A command that adclick advises does what it says when it is pasted, and a wait is explained."""

import re
import shlex
from contextlib import closing

import pytest

import adclick
from adclick.loop.store.database import Database
from adclick.registry.folder import ModelFolder
from adclick.settings import Settings
from tests.console.test_watch import record


def advised(printed):
    """Returns the arguments of each command in a message."""
    return [shlex.split(words) for words in re.findall(r"`adclick ([^`]+)`", printed)]


def two_versions(models):
    for _ in range(2):
        model = adclick.declare(models, categorical=["device", "ad"])
    ModelFolder(models).promote("v1")
    return model


@pytest.mark.parametrize(("name", "variable"), [("my shop", None), ("models", "blog")])
def test_an_advised_command_acts_on_the_folder_at_hand(cli, monkeypatch, name, variable):
    if variable:
        monkeypatch.setenv("ADCLICK_MODELS", variable)
    two_versions(name)
    folder = ModelFolder(name)
    start_trial = "promote", "v2", "--share=0.5", "--models", name
    versions, promote, rollback = advised(cli(*start_trial).out)
    assert "v2 has had 50%" in cli(*versions).out

    # This advice comes from outside the commands' own code.
    refusal = cli.refusal("declare", "--feature=age", "--models", name)
    assert rollback in advised(refusal)
    cli(*rollback)
    assert folder.trial() is None
    cli(*promote)
    assert folder.current() == "v2"


def test_the_usual_folder_is_not_named(cli):
    assert advised(cli("versions").out) == [["train", "FILE"]]
    assert advised(cli("versions", "--models=shop").out) == [["train", "FILE", "--models", "shop"]]


def test_results_and_versions_say_what_waits_for_its_clicks(cli):
    model = two_versions("models")
    ModelFolder("models").start_trial("v2", 0.5)
    with closing(Database(Settings())) as database:
        now = database.now()
    record(model, 1, 0, "Shoes", now=now)
    record(model, 40, 4, "Hats", now=now - 600)
    assert "41 impressions. The first will count in" in cli("results").out
    assert "may still come: 1 visitor. The wait ends in" in cli("versions").out
    for command in ("results", "versions"):
        assert "may still come" not in cli(command, "--click-window=0").out


@pytest.mark.slow
def test_the_service_tells_no_caller_where_its_models_lie(serve):
    adclick.declare("private-place", categorical=["ad"])
    refusal = serve(models="private-place").post("/predict", json={"ad": "A"})
    assert "`adclick retrain` makes a model" in refusal.text
