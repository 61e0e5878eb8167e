"""The `adclick` command, and the one place where an error becomes a message."""

import gc
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from adclick.cli import feedback, score, serve, train, versions
from adclick.cli.options import DEFAULT_MODELS
from adclick.cli.spelling import FolderSpelling
from adclick.cli.terminal import err, out
from adclick.errors import AdclickError, spelled_for
from adclick.text import may_hold_password

_COMMANDS_BY_TASK: dict[str, list[Callable[..., None]]] = {
    "Make a model": [train.train, train.declare],
    "Serve it": [serve.serve, serve.demo, serve.ui],
    "Score a table": [score.predict, score.sql],
    "Judge it": [versions.report, score.evaluate],
    "Choose the version that serves": [versions.versions, versions.promote, versions.rollback],
    "Use recorded feedback": [feedback.results, feedback.retrain, feedback.export, feedback.prune],
}


# Typer groups help only in its boxed style, which cuts long flags short in a narrow terminal.
# These two classes fill Click's hooks for the plain style.
class _CommandsByTask(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            # Such an error quotes the argument that it could not place.
            if may_hold_password(error.message):
                error.message = "An argument is out of place, and may hold a password."
            raise

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, functions in _COMMANDS_BY_TASK.items():
            names = [function.__name__ for function in functions]
            rows = [(name.ljust(width), self.commands[name].help) for name in names]
            with formatter.section(task):
                formatter.write_dl(rows)


class _OptionsByHeading(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        models = ctx.params.get("models", DEFAULT_MODELS)  # `demo` takes no folder.
        with spelled_for(FolderSpelling(models)):
            return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows_by_heading = defaultdict(list)
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            heading = getattr(parameter, "rich_help_panel", None) or usual
            rows_by_heading[heading].append(parameter.get_help_record(ctx))
        for heading, rows in rows_by_heading.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_CommandsByTask,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for functions in _COMMANDS_BY_TASK.values():
    for function in functions:
        app.command(cls=_OptionsByHeading)(function)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        out.say(f"adclick {metadata.version('adclick')}")
        raise typer.Exit


@app.callback()
def _adclick(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print adclick's version."
        ),
    ] = False,
) -> None:
    """Train an ad-click model on a table, and serve it over HTTP."""


def main(arguments: list[str] | None = None) -> None:
    # Small matrices gain nothing from threads, and idle ones spin on the cores of other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # By default, a tenth of the start-up goes to collections that find nothing.
    gc.set_threshold(50_000)
    # A library's warning is of no use to a user. It goes to the log, which only a service keeps.
    logging.captureWarnings(True)
    try:
        app(arguments, prog_name="adclick")
    except AdclickError as error:
        err.say(f"Error: {error}")
        sys.exit(2)
    except OSError as error:  # The disk may be full, or a file may have gone away.
        err.say(f"Error: {error}.")
        sys.exit(2)
    finally:
        gc.freeze()  # This spares the exit a walk through every library's objects.
