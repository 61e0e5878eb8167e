"""The ways in which a new user gets adclick running."""

import json
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import (
    ADCLICK,
    ROOT,
    VISITOR,
    Server,
    eventually,
    free_port,
    program,
    run,
    saved,
    visitors,
)


@pytest.mark.slow
def test_the_demo_prints_a_curl_line_that_works(serve, tmp_path):
    server = serve("--record", command=[*ADCLICK, "demo"])
    [line] = re.findall(r"^curl .*", server.log(), re.MULTILINE)
    answer = json.loads(run("sh", "-c", line.replace("curl", program("curl"), 1)))
    # The sample's true log-odds there are 1.486.
    assert (answer["model_version"], answer["probability"]) == (
        "demo",
        pytest.approx(0.815, abs=0.05),
    )
    [report] = re.findall(r"^Report: (.*)", server.log(), re.MULTILINE)
    assert Path(report).exists()
    assert server.stop() == 0
    assert not Path(report).exists()
    assert [path.suffix for path in tmp_path.iterdir()] == [".log"]


@pytest.mark.slow
def test_the_start_script_trains_and_serves(stopping, tmp_path):
    port = free_port()
    command = [ROOT / "scripts/start", saved(visitors()).name, "--models", "elsewhere"]
    server = stopping(Server([*command, "--port", port, "--plain"], port, tmp_path / "log"))
    assert server.answer("/predict", VISITOR)["model_version"] == "v1"
    trained = run(
        sys.executable, ROOT / "scripts/train.py", "table.csv", "--models=elsewhere", "--json"
    )
    assert json.loads(trained)["version"] == "v2"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_works_from_another_folder(serve, tmp_path, way):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(ROOT / "app", source / "app")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", source)
        [package] = tmp_path.glob("*.whl")
    else:
        git = program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email="
        for step in ("init", "add .", "commit -m source"):
            run(*git, *step.split())
        package = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(sys.executable, "-m", "pip", "--python", environment, "install", "--no-deps", package)
    shutil.rmtree(source)
    # The dependencies are borrowed, to save minutes. The image's test installs them for real.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    run(environment / "bin/adclick", "train", saved(visitors()))
    server = serve("--record", command=[environment / "bin/adclick", "serve"])
    assert eventually(lambda: server.answer("/predict", VISITOR)["id"])
    assert server.get("/docs/swagger-ui-bundle.js").is_success
