"""`adclick versions`, `promote`, `rollback` and `report`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from adclick.cli import options as shared
from adclick.cli.spelling import command_line
from adclick.cli.terminal import err, out, print_json
from adclick.errors import AdclickError, ModelError, command, run_command
from adclick.files import save_as
from adclick.text import counted, figure, percent

if TYPE_CHECKING:
    from adclick.loop.results.trials import Arms
    from adclick.loop.results.waiting import Waiting
    from adclick.registry.card import Definition
    from adclick.registry.folder import ModelFolder, Trial

_HEADER = ["Version", "Trained (UTC)", "Data", "Rows", "Accuracy", "AUC", "Log loss"]
# The fields of a card that `versions --json` gives.
_LISTED = {"created_at", "threshold", "features", "target", "data", "rows", "evaluation"}


def versions(
    models: shared.Models = shared.DEFAULT_MODELS,
    click_window: shared.ClickWindow = None,
    as_json: shared.AsJson = False,
) -> None:
    """List the saved versions, mark the current one, and compare a trial's arms."""
    folder = _open(models)
    saved = [_look_at(folder, version) for version in folder.versions()]
    trial = folder.trial()
    figures = _trial_figures(trial, folder, models, click_window) if trial else _TrialFigures()
    if as_json:
        print_json([_as_json(entry, trial, figures.arms) for entry in saved])
    elif saved:
        out.table([_HEADER, *map(_as_row, saved)])
        errors = [entry.error for entry in saved if entry.error]
        out.say("", "* is current.", *errors)
        if trial:
            _show_trial(trial, figures, folder)
    else:
        out.say(f"There is no model in {models}. {run_command('train FILE')} to make one.")


class _Entry(NamedTuple):
    """A version in the list: its model, or else why that cannot be loaded."""

    version: str
    is_current: bool
    model: "Definition | None" = None
    error: str | None = None


class _TrialFigures(NamedTuple):
    """A trial's arms where they can be read, and any visitors that they do not count yet."""

    arms: "Arms | None" = None
    waiting: "Waiting | None" = None


def _look_at(folder: "ModelFolder", version: str) -> _Entry:
    is_current = version == folder.current()
    try:
        return _Entry(version, is_current, model=folder.load(version).model)
    except ModelError as error:
        return _Entry(version, is_current, error=str(error))


def _as_json(entry: _Entry, trial: "Trial | None", arms: "Arms | None") -> dict[str, Any]:
    document: dict[str, Any] = {"version": entry.version, "current": entry.is_current}
    if entry.model:
        document |= entry.model.model_dump(mode="json", include=_LISTED)
    else:
        document["error"] = entry.error
    if trial and trial.version == entry.version:
        figures = arms.model_dump(mode="json") if arms else {}
        document["trial"] = trial.model_dump(mode="json") | figures
    return document


def _as_row(entry: _Entry) -> list[str]:
    name = f"{entry.version} *" if entry.is_current else entry.version
    if entry.model is None:
        return [name, "cannot be loaded"]
    return [name, *_cells(entry.model)]


def _cells(model: "Definition") -> list[str]:
    """Returns a version's row in the list, after its name."""
    from adclick.registry.card import Card

    created = f"{model.created_at:%Y-%m-%d %H:%M}"
    if not isinstance(model, Card):
        return [created, "blank"]
    tested = model.evaluation
    accuracy = "" if tested.counts_impressions else percent(tested.accuracy)
    figures = [accuracy, figure(tested.roc_auc), figure(tested.log_loss)]
    return [created, model.data.name, f"{model.rows.read:,}", *figures]


def promote(
    version: Annotated[str, Argument(help="Such as v2.")],
    share: Annotated[
        float | None,
        Option("--share", metavar="SHARE", help="Try it on this share of the requests first."),
    ] = None,
    models: shared.Models = shared.DEFAULT_MODELS,
) -> None:
    """Make a version the current one. Running services switch within 2 seconds."""
    if share is None or share == 1:
        _open(models).promote(version)
        out.say(f"{version} is now the current model.")
        return
    if not 0 < share < 1:
        raise AdclickError("--share takes a number above 0 and up to 1: 0.1 is a tenth.")
    trial = _open(models).start_trial(version, share)
    out.say(
        f"{version} now gets {percent(share)} of the requests, and {trial.against} the rest.",
        f"{command('versions')} compares them. {command(f'promote {version}')} completes the "
        f"trial, and {command('rollback')} ends it.",
    )


def rollback(models: shared.Models = shared.DEFAULT_MODELS) -> None:
    """End a trial; or else return to the version before. Repeat to go further back."""
    folder = _open(models)
    trial = folder.trial()
    version = folder.rollback()
    if trial:
        out.say(f"The trial of {trial.version} is over, and {version} gets every request.")
    else:
        out.say(f"{version} is the current model again.")


def report(
    version: Annotated[str | None, Argument(help="By default, the current one.")] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Copy the report here.")] = None,
    models: shared.Models = shared.DEFAULT_MODELS,
) -> None:
    """Print the path of a version's report, a page to open in a browser."""
    from adclick.registry.version import REPORT

    folder = _open(models)
    saved = folder.load(version)
    given = saved.model.version
    newest = folder.versions()[-1]
    page = saved.report()
    path = Path(folder.store.place(given, REPORT))
    # A browser cannot open a page in a bucket, so that is copied too.
    if output or not path.is_file():
        destination = output or Path(tempfile.mkdtemp(prefix="adclick-"))
        path = save_as(destination, REPORT, page)
    standing = ", the current model" if given == folder.current() else ""
    err.say(f"The report of {given}{standing}:")
    out.say(str(path.absolute()))
    if newest != given:
        for_newest = command_line(f"report {newest}", models)
        err.say(f"{newest} is newer. For its report: {for_newest}")


def _trial_figures(
    trial: "Trial", folder: "ModelFolder", models: str, click_window: float | None
) -> _TrialFigures:
    from adclick.loop.results.arms import read_arms
    from adclick.loop.results.waiting import read_waiting
    from adclick.loop.store.clocks import database_time
    from adclick.loop.store.database import opened
    from adclick.loop.store.settled import settled_until

    try:
        current = folder.load(trial.against).model
        tried = folder.load(trial.version).model
        with opened(models, click_window) as (database, window):
            waiting = read_waiting(database, current, window, trial.since.timestamp())
            with database.transaction() as reading:
                until = settled_until(reading, current, database_time(reading), window)
                return _TrialFigures(read_arms(reading, trial, current, tried, until), waiting)
    except AdclickError as error:
        err.say(f"The trial has no figures. {error}")
        return _TrialFigures()


def _show_trial(trial: "Trial", figures: _TrialFigures, folder: "ModelFolder") -> None:
    from adclick.loop.results import trials

    arms, waiting = figures
    out.heading(
        f"{trial.version} has had {percent(trial.share)} of the requests since "
        f"{trial.since:%Y-%m-%d %H:%M} UTC"
    )
    if arms:
        words = folder.load(trial.version).model.target.words
        out.table(trials.trial_table(arms, words))
        out.say("", *trials.trial_findings(arms, words))
    if waiting:
        out.say(
            f"Not in the table yet, since their {waiting.words.many} may still come: "
            f"{counted(waiting.rows, 'visitor')}. {waiting.until}"
        )


def _open(models: str) -> "ModelFolder":
    from adclick.registry.folder import ModelFolder

    return ModelFolder(models)
