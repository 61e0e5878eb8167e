import json
import os
import random
import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from matplotlib.figure import Figure
from playwright.sync_api import expect, sync_playwright

from adclick.cli.main import main
from tests import support
from tests.postgresql import PostgreSql

# A test that takes one of these is slow without a mark, since each needs a large outside program.
# A case that asks for one through `getfixturevalue` cannot be seen here, so it needs the mark.
SLOW_FIXTURES = {"image", "page", "postgresql", "seaweed", "spark"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# This limit only ends a test that has failed.
expect.set_options(timeout=60_000)
# No test may use the settings, or the cloud accounts, of whoever runs it.
for name in list(os.environ):
    if re.match("ADCLICK_(?!TEST_)|AWS_|AZURE_|GOOGLE_", name):
        del os.environ[name]
# The command sets this itself, but `patient.py` loads NumPy before that.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded_draws():
    """Fixes the luck of `/rank` in this process. A service's luck follows only a request's ids."""
    random.seed(0)


@pytest.fixture(autouse=True)
def blank_charts(request, monkeypatch):
    """Leaves a report's images empty unless the test looks at them, since drawing is slow.

    The charts are still worked out, so every table that a test trains on goes through that code.
    """
    has_browser = "page" in request.fixturenames
    if not has_browser and not request.node.get_closest_marker("draws_charts"):
        monkeypatch.setattr(Figure, "savefig", lambda figure, file, **options: None)


class Cli:
    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        printed = self._capture.readouterr()
        assert exit.value.code == status, printed
        return printed

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out)

    def train(self, table, *options):
        file = table if isinstance(table, Path) else support.saved(table)
        return self.json("train", file, *options)

    def refusal(self, *arguments):
        printed = self(*arguments, status=2)
        assert printed.out == ""
        return printed.err


@pytest.fixture
def cli(capsys):
    return Cli(capsys)


@pytest.fixture(scope="session")
def real():
    folder = os.environ.get("ADCLICK_TEST_DATA") or support.unavailable("ADCLICK_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Read-only: v1 and v2 of the default features, v3 of mixed ones. v1 is current."""
    folder = tmp_path_factory.mktemp("trained")
    for table, options in [
        (support.visitors(), []),
        (support.visitors(seed=1), ["--no-promote"]),
        (support.mixed(), support.MIXED_OPTIONS),
    ]:
        file = support.saved(table, folder / "table.csv")
        with pytest.raises(SystemExit, match="0"):
            main(["train", str(file), "--models", str(folder / "models"), *options])
    return folder / "models"


@pytest.fixture
def models(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "models")


@pytest.fixture
def stopping():
    """Takes a started server, waits for it, and stops it when the test ends."""
    with ExitStack() as stack:

        def keep(server, wait=True):
            stack.callback(server.stop)
            return server.ready() if wait else server

        yield keep


@pytest.fixture
def serve(stopping, tmp_path):
    return lambda *options, **more: stopping(support.serving(tmp_path, *options, **more))


@pytest.fixture(scope="session")
def service(trained, tmp_path_factory):
    """v1 with default settings, for tests that change nothing."""
    server = support.serving(tmp_path_factory.mktemp("service"), models=trained)
    try:
        yield server.ready()
    finally:
        server.stop()


@pytest.fixture(scope="session")
def postgresql():
    # Not under pytest's own folder, which the server's user may not enter.
    with tempfile.TemporaryDirectory() as folder:
        server = PostgreSql(Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture
def page():
    """A page in Chromium. It fails the test on any script error or request to another host."""
    chromium, troubles = support.program("chromium"), []

    def only_loopback(route):
        if route.request.url.startswith(("http://127.0.0.1:", "file:")):
            return route.continue_()
        troubles.append(route.request.url)
        return route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page()
        page.set_default_timeout(60_000)
        page.route("**/*", only_loopback)
        page.on("pageerror", troubles.append)
        yield page
        browser.close()
    assert troubles == []


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")
    parser.addoption("--all", action="store_true", help="run the slow tests too, despite --quick")


def leaves_out_slow_tests(config):
    """Whoever chooses tests by path, keyword or marker gets all that they chose."""
    options = config.option
    has_chosen = options.file_or_dir or options.keyword or options.markexpr
    return options.quick and not options.all and not has_chosen


# This runs first, so that `-m slow` sees the marks that it adds.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")

    if leaves_out_slow_tests(config):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]

    # While the image is built, a flush to disk can take longer than a prediction waits for it.
    items.sort(key=lambda item: not item.nodeid.startswith("tests/loop/"))


def pytest_terminal_summary(terminalreporter, config):
    if leaves_out_slow_tests(config):
        terminalreporter.write_line("The slow tests were left out. scripts/test --all runs them.")
