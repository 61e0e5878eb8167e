"""The docs name every option and setting, their links lead somewhere, and their examples run."""

import json
import re
import shlex
import shutil
import sys
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from adclick.cli.main import app
from adclick.settings import Settings
from tests.support import ADCLICK, ROOT, Server, free_port, program, run

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"]


def unnamed(names):
    """Those of the names that no page of the manual holds as a whole word."""
    words = {word for page in MANUAL for word in re.findall(r"[\w-]+", page.read_text("utf-8"))}
    return sorted(set(names) - words)


@pytest.mark.parametrize(("name", "command"), typer.main.get_command(app).commands.items())
def test_a_page_names_each_command_and_its_options(name, command):
    assert any(f"adclick {name}" in page.read_text("utf-8") for page in MANUAL)
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    assert unnamed(flag for option in options for flag in option.opts) == []


def test_a_page_names_each_setting():
    assert unnamed(f"ADCLICK_{name.upper()}" for name in Settings.model_fields) == []


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives the page's headings. A repeated one is numbered."""
    found = []
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            found.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    repeats = [found[:index].count(anchor) for index, anchor in enumerate(found)]
    return {f"{anchor}-{n}" if n else anchor for anchor, n in zip(found, repeats, strict=True)}


def resolves(page, link):
    address = urlsplit(unquote(link))
    if address.scheme:
        return True
    target = page.parent / address.path if address.path else page
    return target.exists() and (not address.fragment or address.fragment in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_relative_link_resolves(page):
    parts = [part for token in tokens(page) for part in token.children or []]
    links = {part.attrGet("href") or part.attrGet("src") for part in parts} - {None}
    assert sorted(link for link in links if not resolves(page, link)) == []


def assert_holds(answer, shown):
    """Checks that the answer has each value that a page shows, to the page's four decimals."""
    for key, value in shown.items():
        if isinstance(value, dict) and value:
            assert_holds(answer[key], value)
        else:
            assert answer[key] == pytest.approx(value, abs=1e-4), key


class Reader:
    """Types a page's examples in order, and compares the output with what the page shows."""

    def __init__(self, cli, stopping, monkeypatch):
        self._cli = cli
        self._stopping = stopping
        self._monkeypatch = monkeypatch
        self._server = None
        self._printed = ""

    def follow(self, block):
        match block.info:
            case "sh" if "curl" in block.content:
                self._call(block.content)
            case "sh":
                for line in block.content.replace("\\\n", "").splitlines():
                    self._type(shlex.split(line, comments=True))
            case "python":
                exec(block.content, {})
            case "text":
                assert block.content in self._printed
            case "json":
                answer = json.loads(self._printed)
                shown = json.loads(block.content)
                assert answer.keys() == shown.keys()
                assert_holds(answer, shown)
            case "json excerpt":
                assert_holds(json.loads(self._printed), json.loads(block.content))
            case language:
                # These need Docker, Windows or a warehouse.
                assert language in ("console", "powershell", "sql")

    def _type(self, words):
        match words:
            case [] | ["scripts/test"] | ["scripts/test", "--all"] | [".", ".venv/bin/activate"]:
                pass
            case ["scripts/start"]:
                # The script sets up and runs the demo. tests/delivery runs the script itself.
                self._start("demo")
            case ["adclick", "serve", *options]:
                self._start("serve", *options)
            case ["adclick", *arguments]:
                self._printed = self._cli(*arguments).out
            case ["python", script, *arguments]:
                self._printed = run(sys.executable, ROOT / script, *arguments)
            case ["export", *variables]:
                for variable in variables:
                    self._monkeypatch.setenv(*variable.split("="))
            case _:
                pytest.fail(f"This test cannot run {shlex.join(words)}")

    def _start(self, *arguments):
        if self._server:
            self._server.stop()
        port = free_port()
        self._monkeypatch.setenv("ADCLICK_PORT", str(port))
        self._server = self._stopping(Server([*ADCLICK, *arguments], port, Path(f"{port}.log")))

    def _call(self, script):
        script = script.replace("http://127.0.0.1:8000", self._server.url)
        script = script.replace("curl", f"{program('curl')} --fail-with-body")
        self._printed = run("sh", "-ec", script)


# tests/test_library.py runs the example of docs/library.md, and tests/warehouse those of its page.
@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["README.md", "docs/tables.md", "docs/evaluation.md", "docs/feedback.md"]
)
def test_the_examples_run_on_a_fresh_clone(page, cli, stopping, monkeypatch):
    follow(page, cli, stopping, monkeypatch)


def follow(page, cli, stopping, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    reader = Reader(cli, stopping, monkeypatch)
    blocks = [token for token in tokens(ROOT / page) if token.type == "fence"]
    assert blocks
    for block in blocks:
        reader.follow(block)
