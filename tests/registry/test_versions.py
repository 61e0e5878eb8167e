import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from adclick.registry.folder import ModelFolder
from tests.support import ADCLICK, saved, visitors

# Runs a command, and dies as `kill -9` would at its Nth flush or rename.
KILLED_AT_STEP = """
import os, sys
from adclick.cli.main import main
left = int(sys.argv[1])
def dying(call):
    def step(*arguments):
        global left
        if not (left := left - 1):
            os.kill(os.getpid(), 9)
        return call(*arguments)
    return step
os.fsync, os.rename, os.replace = map(dying, (os.fsync, os.rename, os.replace))
main(sys.argv[2:])
"""


def current(cli):
    [version] = [entry["version"] for entry in cli.json("versions") if entry["current"]]
    return version


def test_rollback_goes_back_through_what_was_current(cli, models):
    for version in ("v3", "v2", "v2"):
        cli("promote", version)
    assert "v2 *" in cli("versions").out
    for version in ("v3", "v1"):
        cli("rollback")
        assert current(cli) == version
    assert "No version was current before" in cli.refusal("rollback")


def test_rollback_passes_over_deleted_versions(cli, models):
    for version in ("v3", "v2", "v3"):
        cli("promote", version)
    shutil.rmtree(models / "v2")
    cli("rollback")
    assert current(cli) == "v1"
    assert "No version was current before" in cli.refusal("rollback")


def test_the_name_of_a_deleted_version_is_not_used_again(cli, models):
    assert cli.train(visitors(), "--no-promote")["version"] == "v4"
    shutil.rmtree(models / "v4")
    assert cli.train(visitors())["version"] == "v5"


@pytest.mark.parametrize("command", ["rollback", "promote v1"])
def test_names_stay_used_in_a_folder_of_the_first_release(cli, command):
    models = shutil.copytree(Path(__file__).parent / "stored/format-1/models", Path("models"))
    shutil.copytree(models / "v1", models / "v2")
    (models / "current").write_text("v2\n")
    (models / "history").write_text("v1\n")
    cli(*command.split())
    shutil.rmtree(models / "v2")
    assert cli.train(visitors())["version"] == "v3"


@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [
        (visitors(), ["--no-promote"], "--no-promote"),
        (visitors(), ["--feature=Salary"], "break the callers of v1"),
        (visitors().rename(columns={"Clicked": "Bought"}), ["--target=Bought"], "another target"),
        (visitors().assign(Clicked=visitors(seed=1)["Clicked"]), [], "not shown to be better"),
    ],
)
def test_a_model_that_is_not_promoted_is_saved_with_the_reason(cli, models, table, options, reason):
    printed = cli("train", saved(table), *options).out
    assert reason in printed
    assert "adclick promote v4" in printed
    assert current(cli) == "v1"
    cli("promote", "v4")


def edit_card(folder, change):
    card = json.loads((folder / "model.json").read_text())
    change(card)
    (folder / "model.json").write_text(json.dumps(card))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda v2: (v2 / "pipeline.joblib").write_bytes(b"x"), "does not match its checksum"),
        (lambda v2: (v2 / "pipeline.joblib").unlink(), "pipeline.joblib cannot be read"),
        (lambda v2: (v2 / "model.json").write_text("{"), "not a valid model card"),
        (
            lambda v2: edit_card(v2, lambda c: c["parameters"].update(intercept=9)),
            "different weights",
        ),
        (lambda v2: edit_card(v2, lambda c: c.update(format=99)), "Upgrade adclick"),
        (lambda v2: v2.rename(v2.with_name("gone")), 'no version "v2"'),
    ],
)
def test_a_version_that_cannot_load_is_not_promoted(cli, models, damage, words):
    damage(models / "v2")
    assert words in cli.refusal("promote", "v2")
    assert current(cli) == "v1"


def test_a_version_is_a_name_and_never_a_path(cli, models):
    assert "no version" in cli.refusal("promote", "../models/v2")


@pytest.mark.slow
def test_trainings_at_once_get_separate_versions(cli):
    command = [*ADCLICK, "train", saved(visitors()), "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert {json.loads(run.communicate()[0])["version"] for run in runs} == {"v1", "v2"}
    assert current(cli) == "v2"


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 7, 9, 10, 12, 15, 16])
def test_a_killed_training_leaves_the_folder_usable(cli, models, step):
    command = [sys.executable, "-c", KILLED_AT_STEP, str(step), "train", saved(visitors())]
    assert subprocess.run(command, capture_output=True).returncode == -9
    assert [entry for entry in cli.json("versions") if "error" in entry] == []
    before = ModelFolder(models).load().card.version
    assert before == ("v4" if step == 16 else "v1")
    assert cli.train(visitors())["promoted"]
    cli("rollback")
    assert current(cli) == before


def test_a_full_disk_leaves_the_folder_as_it_was(cli, models, monkeypatch):
    def full(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = set(models.rglob("*"))
    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    assert "No space left on device" in cli.refusal("train", saved(visitors()))
    assert set(models.rglob("*")) == before


def test_a_damaged_trial_stops_a_training_before_it_saves(models, cli):
    (models / "trial").write_text("{")
    assert "Delete it to end the trial" in cli.refusal("train", saved(visitors()))
    assert ModelFolder(models).versions() == ["v1", "v2", "v3"]


def test_a_trial_leaves_its_period_however_it_ends(models, cli):
    cli("promote", "v2", "--share=0.1")
    cli("promote", "v2", "--share=0.2")
    cli("rollback")
    with (models / "ended-trials").open("a") as file:
        file.write("{damaged\n")
    cli("promote", "v2", "--share=0.3")
    cli("promote", "v2")
    cli("rollback")
    ended = ModelFolder(models).ended_trials()
    assert [trial.share for trial in ended] == [0.1, 0.2, 0.3]
    assert ended[0].since < ended[0].until <= ended[1].since
