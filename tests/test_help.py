"""What a newcomer is told by `--help`, by `--version`, and by the library's source."""

import ast
import doctest
import inspect
import re
from dataclasses import asdict
from importlib import metadata

import pytest
import typer

import adclick
from adclick import library
from adclick.cli.main import app
from adclick.options import TableOptions, TrainingOptions

COMMANDS = typer.main.get_command(app).commands


def sections(help_text):
    """The text under each heading, on one line."""
    found = re.findall(r"^(\S.*):\n((?:  .*\n)+)", help_text, re.MULTILINE)
    return {heading: " ".join(body.split()) for heading, body in found}


def test_version_prints_the_installed_release(cli):
    assert cli("--version").out == f"adclick {metadata.version('adclick')}\n"


def test_help_groups_the_commands_and_cuts_no_sentence(cli):
    by_task = sections(cli("--help").out)
    assert by_task["Make a model"].startswith("train ")
    assert " rollback " in by_task["Choose the version that serves"]
    for name, command in COMMANDS.items():
        assert sum(f"{name} {command.help}" in body for body in by_task.values()) == 1


def test_the_options_of_train_come_in_small_groups(cli):
    help_text = cli("train", "--help").out
    by_heading = sections(help_text)
    assert "--target COLUMN" in by_heading["Which columns to use"]
    assert "--click-value AMOUNT" in by_heading["Where to cut"]
    assert max(body.count("--") for body in by_heading.values()) <= 8
    for parameter in COMMANDS["train"].params[1:]:
        assert f"\n  {parameter.opts[0]} " in help_text


@pytest.mark.parametrize(
    ("name", "options"), [("train", TrainingOptions), ("evaluate", TableOptions)]
)
def test_the_source_spells_out_each_keyword_with_its_default(name, options):
    nodes = ast.walk(ast.parse(inspect.getsource(library)))
    (function,) = [
        node for node in nodes if getattr(node, "name", "") == name and "body" in node._fields
    ]
    keywords = zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)
    defaults = {keyword.arg: getattr(default, "value", ...) for keyword, default in keywords}
    assert asdict(options()).items() <= defaults.items()


def test_everything_public_has_an_example_that_runs():
    methods = inspect.getmembers(adclick.Model, inspect.isfunction)
    public = [adclick.train, adclick.load, adclick.declare, adclick.retrain, adclick.Model]
    public += [method for name, method in methods if not name.startswith("_")]
    names = {}  # The other examples go on from the first.
    for thing in public:
        example = doctest.DocTestParser().get_doctest(thing.__doc__, names, thing.__name__, None, 0)
        result = doctest.DocTestRunner().run(example, clear_globs=False)
        assert result.attempted, thing
        assert not result.failed, thing
        names = example.globs
