"""The `adclick` command, and the one place where an error becomes a message."""

import gc
import logging
import os
import sys

import typer

from adclick.cli import feedback, score, serve, train, versions
from adclick.cli.terminal import err
from adclick.errors import AdclickError, ShellSpelling, spelled_for

app = typer.Typer(
    help="Train an ad-click model on a table, and serve it over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train.train,
    train.declare,
    serve.serve,
    serve.demo,
    serve.ui,
    score.predict,
    score.sql,
    score.evaluate,
    versions.report,
    versions.versions,
    versions.promote,
    versions.rollback,
    feedback.retrain,
    feedback.export,
    feedback.prune,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    # Small matrices gain nothing from threads, and idle ones spin on the cores of other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # By default, a tenth of the start-up goes to collections that find nothing.
    gc.set_threshold(50_000)
    # A library's warning is of no use to a user. It goes to the log, which only a service keeps.
    logging.captureWarnings(True)
    try:
        with spelled_for(ShellSpelling()):
            app(arguments, prog_name="adclick")
    except AdclickError as error:
        err.say(f"Error: {error}")
        sys.exit(2)
    except OSError as error:  # The disk may be full, or a file may have gone away.
        err.say(f"Error: {error}.")
        sys.exit(2)
    finally:
        gc.freeze()  # This spares the exit a walk through every library's objects.
