"""Builds and runs the Dockerfile with buildah, on a Debian base that stands in for Python's."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests import support
from tests.support import ROOT, VISITOR, program, run


class Image:
    def __init__(self, folder):
        if os.geteuid():
            support.unavailable("root, for debootstrap")
        self.buildah = [
            *("env", "BUILDAH_ISOLATION=chroot", program("buildah"), "--storage-driver=vfs"),
            *("--root", folder / "storage", "--runroot", folder / "run"),
        ]
        base, wheels, pip_conf = folder / "base", folder / "wheels", folder / "pip.conf"
        run(
            program("debootstrap"),
            "--variant=minbase",
            "--include=python3,python3-venv",
            "bookworm",
            base,
        )
        container = run(*self.buildah, "from", "scratch").strip()
        run(*self.buildah, "add", container, base, "/")
        run(*self.buildah, "commit", "--rm", container, "stand-in")

        wanted = "-r", ROOT / "requirements.lock", "hatchling"
        run(sys.executable, "-m", "pip", "download", "--dest", wheels, *wanted)
        pip_conf.write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        run(
            *(*self.buildah, "bud", "--format=docker", "--pull-never", "--build-arg=BASE=stand-in"),
            *(
                "-v",
                f"{wheels}:/wheels:ro",
                "-v",
                f"{pip_conf}:/etc/pip.conf:ro",
                "-t",
                "adclick",
                ROOT,
            ),
        )
        self.config = json.loads(run(*self.buildah, "inspect", "adclick"))["Docker"]["config"]
        self._container = run(*self.buildah, "from", "--pull-never", "adclick").strip()

    def command(self, *options, entry=None):
        # The container shares this machine's network, so it must keep to loopback.
        start = (
            *self.buildah,
            "run",
            "--env=ADCLICK_HOST=127.0.0.1",
            *options,
            self._container,
            "--",
        )
        return [*start, *(entry or self.config["Entrypoint"])]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if sys.version_info[:2] != (3, 11):
        support.unavailable("Python 3.11, to download wheels for the stand-in base")
    folder = tmp_path_factory.mktemp("image")
    yield Image(folder)
    shutil.rmtree(folder)


def test_the_demo_runs_with_nothing_mounted_and_is_healthy(image, serve):
    assert run(*image.command(entry=["id", "-u"])) == "10001\n"
    assert (image.config["Cmd"], list(image.config["Volumes"])) == (["serve"], ["/data"])
    assert "ADCLICK_HOST=0.0.0.0" in image.config["Env"]
    server = serve(command=[*image.command(), "demo"])
    assert server.answer("/predict", VISITOR)["model_version"] == "demo"
    _, *health_check = image.config["Healthcheck"]["Test"]
    run(*image.command(f"--env=ADCLICK_PORT={server.port}", entry=health_check))


def test_a_folder_of_the_hosts_user_trains_and_then_serves_read_only(image, serve, tmp_path):
    models = tmp_path / "models"
    models.mkdir()
    os.chown(models, 1234, 1234)
    table = support.saved(support.visitors())
    mounts = "-v", f"{models}:/models", "-v", f"{table}:/table.csv:ro"
    with pytest.raises(AssertionError, match="run as the folder's owner"):
        run(*image.command(*mounts), "train", "/table.csv")
    run(*image.command(*mounts, "--user=1234:1234"), "train", "/table.csv")
    assert Path("models/v1/model.json").stat().st_uid == 1234
    server = serve("--record", command=[*image.command("-v", f"{models}:/models:ro"), "serve"])
    assert server.answer("/predict", VISITOR)["model_version"] == "v1"
    assert support.eventually(lambda: server.answer("/predict", VISITOR)["id"])


def test_the_console_reads_a_table_in_the_image(image, stopping, tmp_path):
    started = support.serving(tmp_path, "--no-browser", command=[*image.command(), "ui"])
    console = stopping(started, wait=False)
    link = support.eventually(lambda: re.search(r"http://\S+token=\S+(?=\n)", console.log()))[0]
    assert support.eventually(lambda: console.get(link, follow_redirects=True).is_success)
    page = console.post("/sample", follow_redirects=True).url
    assert support.eventually(lambda: "Salary" in console.get(page, follow_redirects=True).text)
