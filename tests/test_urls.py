"""A URL is never taken for a folder. Only models may lie in a bucket."""

import shutil
import subprocess
from pathlib import Path, PureWindowsPath

import pytest

import adclick
from adclick import files
from adclick.errors import AdclickError
from adclick.settings import Settings
from tests.support import ADCLICK, VISITOR, saved, visitors

URL, REFUSED = "hdfs://bucket/x", "is a URL"


@pytest.mark.parametrize(
    "command",
    [
        "train missing.csv",  # the folder is refused before the table is read
        "predict missing.csv",
        "evaluate missing.csv",
        "evaluate --recorded",
        "versions",
        "promote v1",
        "rollback",
        "report",
        "retrain",
        "export rows.csv",
        "prune --older-than 1",
    ],
)
def test_no_command_takes_a_url_as_its_model_folder(cli, monkeypatch, command):
    assert REFUSED in cli.refusal(*command.split(), "--models", URL)
    monkeypatch.setenv("ADCLICK_MODELS", URL)
    assert REFUSED in cli.refusal(*command.split())
    assert list(Path().iterdir()) == []


def test_the_option_wins_over_a_url_in_the_variable(cli, models, monkeypatch):
    monkeypatch.setenv("ADCLICK_MODELS", URL)
    assert cli("predict", saved(visitors(5)), "--models", models).out.count("\n") == 6


def test_the_service_does_not_start_and_shows_no_password(models, monkeypatch):
    monkeypatch.setenv("ADCLICK_DATA_DIR", "postgresql+psycopg://ads:sesame@127.0.0.1/ads")
    command = [*ADCLICK, "serve", "--record", "--port=0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, REFUSED in done.stderr, "sesame" in done.stderr) == (2, True, False)
    assert list(Path().iterdir()) == [Path("models")]


def test_no_output_lands_in_a_folder_named_like_the_url(cli, models, serve):
    server = serve("--record")
    server.answer("/feedback", {"id": server.answer("/predict", VISITOR)["id"], "clicked": True})
    Path("hdfs:/bucket").mkdir(parents=True)
    for command in (
        ["predict", saved(visitors(5)), "--output", f"{URL}.csv"],
        ["predict", saved(visitors(5)), "--output", URL],
        ["export", f"{URL}.csv", "--click-window=0"],
        ["report", "--output", "hdfs://bucket"],
    ):
        assert REFUSED in cli.refusal(*command)
    assert list(Path("hdfs:/bucket").iterdir()) == []


@pytest.mark.parametrize(
    "url", [URL, Path("gs://b"), "HTTPS://127.0.0.1/x", "file:///x", "dbfs:/x"]
)
def test_the_library_refuses_urls(models, url):
    for call in (
        lambda: adclick.train(visitors(), models=url),
        lambda: adclick.load(url),
        lambda: adclick.load().save_report(url),
        lambda: Settings(data_dir=url),
    ):
        with pytest.raises(AdclickError, match=REFUSED):
            call()
    assert list(Path().iterdir()) == [Path("models")]


@pytest.mark.parametrize("name", ["C:/x", "C:\\x", "at 12:30/x", "old/s3:/x", "{here}/s3:/x"])
def test_a_path_with_a_colon_is_no_url(trained, name):
    name = name.format(here=Path.cwd())
    shutil.copytree(trained, name)
    assert adclick.load(name).save_report(name).is_file()
    files.refuse_url(PureWindowsPath(name), "The folder")


def test_a_url_is_found_in_windows_paths_too():
    with pytest.raises(AdclickError, match=REFUSED):
        files.refuse_url(PureWindowsPath(URL), "The folder")
