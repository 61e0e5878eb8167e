"""`adclick versions`, `promote`, `rollback` and `report`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from adclick.cli import options as shared
from adclick.cli.terminal import err, out, print_json
from adclick.errors import AdclickError, ModelError
from adclick.files import save_as
from adclick.text import figure, percent

if TYPE_CHECKING:
    from adclick.loop.results.trials import Arms
    from adclick.registry.folder import ModelFolder, Trial

_LISTED = {"created_at", "threshold", "features", "target", "data", "rows", "evaluation"}


def versions(
    models: shared.Models = shared.DEFAULT_MODELS,
    click_window: shared.ClickWindow = None,
    as_json: shared.AsJson = False,
) -> None:
    """List the saved versions, mark the current one, and compare a trial's arms."""
    from adclick.registry.card import Card

    folder = _open(models)
    entries: list[dict[str, Any]] = []
    rows = [["Version", "Trained (UTC)", "Data", "Rows", "Accuracy", "AUC", "Log loss"]]
    for version in folder.versions():
        entry: dict[str, Any] = {"version": version, "current": version == folder.current()}
        name = f"{version} *" if entry["current"] else version
        try:
            card = folder.load(version).model
        except ModelError as error:
            entries.append({**entry, "error": str(error)})
            rows.append([name, "cannot be loaded"])
            continue
        entries.append({**entry, **card.model_dump(mode="json", include=_LISTED)})
        if not isinstance(card, Card):
            rows.append([name, f"{card.created_at:%Y-%m-%d %H:%M}", "blank"])
            continue
        data = [f"{card.created_at:%Y-%m-%d %H:%M}", card.data.name, f"{card.rows.read:,}"]
        tested = card.evaluation
        accuracy = "" if tested.counts_impressions else percent(tested.accuracy)
        figures = [accuracy, figure(tested.roc_auc), figure(tested.log_loss)]
        rows.append([name, *data, *figures])
    trial = folder.trial()
    arms = _trial_arms(trial, folder, models, click_window) if trial else None
    for entry in entries:
        if trial and entry["version"] == trial.version:
            entry["trial"] = trial.model_dump(mode="json") | (arms.model_dump() if arms else {})
    if as_json:
        print_json(entries)
    elif entries:
        out.table(rows)
        out.say("", "* is current.", *(entry["error"] for entry in entries if "error" in entry))
        if trial:
            _show_trial(trial, arms)
    else:
        out.say(f"There is no model in {models}. Run `adclick train FILE` to make one.")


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
        f"`adclick versions` compares them. `adclick promote {version}` completes the trial, and "
        "`adclick rollback` ends it.",
    )


def rollback(models: shared.Models = shared.DEFAULT_MODELS) -> None:
    """End a trial; or else return to the version before. Repeat to go further back."""
    folder = _open(models)
    trial, version = folder.trial(), folder.rollback()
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
    from adclick.cli.summary import command
    from adclick.registry.version import REPORT

    folder = _open(models)
    saved = folder.load(version)
    given, newest, page = saved.model.version, folder.versions()[-1], saved.report()
    path = Path(folder.store.place(given, REPORT))
    # A browser cannot open a page in a bucket, so that is copied too.
    if output or not path.is_file():
        path = save_as(output or Path(tempfile.mkdtemp(prefix="adclick-")), REPORT, page)
    err.say(f"The report of {given}{', the current model' if given == folder.current() else ''}:")
    out.say(str(path.absolute()))
    if newest != given:
        err.say(f"{newest} is newer. For its report: {command(f'report {newest}', models)}")


def _trial_arms(
    trial: "Trial", folder: "ModelFolder", models: str, click_window: float | None
) -> "Arms | None":
    from adclick.loop.results.winnings import read_arms
    from adclick.loop.store.database import opened

    try:
        current = folder.load(trial.against).model
        tried = folder.load(trial.version).model
        with opened(models, click_window) as (database, window), database.transaction() as reading:
            return read_arms(reading, trial, current, tried, database.now() - window)
    except AdclickError as error:
        err.say(f"The trial has no figures. {error}")
        return None


def _show_trial(trial: "Trial", arms: "Arms | None") -> None:
    from adclick.loop.results import trials

    out.heading(
        f"{trial.version} has had {percent(trial.share)} of the requests since "
        f"{trial.since:%Y-%m-%d %H:%M} UTC"
    )
    if arms:
        out.table(trials.trial_table(arms))
        out.say("", *trials.trial_findings(arms))


def _open(models: str) -> "ModelFolder":
    from adclick.registry.folder import ModelFolder

    return ModelFolder(models)
