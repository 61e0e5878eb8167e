"""A real console, and a person at it."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import ADCLICK, Server, eventually, free_port


class Console(Server):
    """`adclick ui` with a folder of its own, and a client that has opened its link."""

    def __init__(self, folder, temporary, *options, **env):
        port, self.models, self.temporary = free_port(), folder / "models", Path(temporary)
        command = [*ADCLICK, "ui", "--port", port, "--models", self.models, *options]
        env = {"TMPDIR": temporary, "ADCLICK_DATA_DIR": str(folder / "adclick-data"), **env}
        super().__init__(command, port, folder / f"{port}.log", env)

    def ready(self):
        def printed():
            assert self.process.poll() is None, self.log()
            return re.search(r"http://\S+token=(\S+)\n", self.log())

        self.link, self.token = eventually(printed).group(0, 1)
        assert self.get(self.link.strip(), follow_redirects=True).is_success
        return self

    def upload(self, content, name="table.csv", purpose="train"):
        return self.post("/upload", params={"purpose": purpose, "name": name}, content=content)

    def uploads(self):
        return [path for path in self.temporary.glob("adclick-ui-*/**/*") if path.is_file()]


@pytest.fixture(scope="session")
def launch():
    # Not under pytest's folder, whose path is too long for a Unix socket.
    with tempfile.TemporaryDirectory() as root:
        yield lambda folder, *options, **env: Console(
            folder, tempfile.mkdtemp(dir=root), *options, **env
        )


@pytest.fixture(scope="session")
def running(launch, tmp_path_factory):
    server = launch(tmp_path_factory.mktemp("console"), "--no-browser", "--click-window=0")
    try:
        yield server.ready()
    finally:
        server.stop()


@pytest.fixture
def console(running):
    """One console for most tests, since it takes seconds to start. Each finds it empty."""
    yield running
    for folder in running.temporary.glob("adclick-ui-*/*"):
        running.post("/discard", params={"id": folder.name})
    for folder in (running.models, running.models.with_name("adclick-data")):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def with_models(console, trained):
    shutil.copytree(trained, console.models)
    return console


class Person:
    """Finds things by their words. With ADCLICK_TEST_PICTURES, it saves a picture of each page.

    It waits for each page to arrive whole, since a control does nothing until the script has run.
    """

    def __init__(self, page, console):
        self.page, self.console = page, console
        page.set_viewport_size({"width": 1200, "height": 800})
        page.goto(console.link.strip())

    def click(self, name):
        role = self.page.get_by_role
        role("button", name=name, exact=True).or_(role("link", name=name, exact=True)).last.click()
        self.page.wait_for_load_state()

    def open(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name).click()
        self.page.wait_for_load_state()

    def gives(self, file):
        self.page.wait_for_load_state()
        self.page.get_by_label("Choose a file").set_input_files(file)

    def chooses(self, label, option):
        """An option after which the file is read again."""
        menu = self.page.get_by_label(label, exact=True)
        menu.wait_for()
        self.page.wait_for_load_state()
        with self.page.expect_navigation():
            menu.select_option(label=option)

    def sees(self, *texts):
        """All the page's words. It must also fit a phone."""
        for text in texts:
            expect(self.page.locator("main")).to_contain_text(text)
        self.page.wait_for_load_state()
        for width in (390, 1200):
            self.page.set_viewport_size({"width": width, "height": 800})
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width
            if folder := os.environ.get("ADCLICK_TEST_PICTURES"):
                name = re.sub(r"\W+", "-", texts[0])[:40]
                self.page.screenshot(path=f"{folder}/{width}-{name}.png", full_page=True)
        return self.page.locator("main").inner_text()


@pytest.fixture
def person(page, console):
    return Person(page, console)
