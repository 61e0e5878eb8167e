"""`adclick retrain`, `export` and `prune`: the commands that read recorded feedback."""

import math
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from adclick.cli import options as shared
from adclick.cli.terminal import err, out, print_json
from adclick.errors import AdclickError
from adclick.text import counted, figure

if TYPE_CHECKING:
    from adclick.feedback.database import Database
    from adclick.settings import Settings


def retrain(
    models: shared.Models = shared.DEFAULT_MODELS,
    click_window: shared.ClickWindow = None,
    as_json: shared.AsJson = False,
) -> None:
    """Train on recorded feedback, and promote the result if it beats the current model."""
    from adclick.cli import summary
    from adclick.evaluation.wording import comparison_table
    from adclick.feedback.settled import latest_traffic, settled_rows
    from adclick.registry.folder import ModelFolder
    from adclick.training import retrain as retraining

    settings, database = _open(models, click_window)
    folder = ModelFolder(models)
    current = folder.load()
    with closing(database):
        rows = settled_rows(database, current.card, settings.click_window)
        traffic = latest_traffic(database, current.card, settings.click_window)
        result = retraining.retrain(folder, current, rows, traffic)
    card, objection = result.card, result.objection
    if as_json:
        err.say(*result.notes, *summary.saved(card, objection, models))
        rival = {"version": current.card.version, "evaluation": result.current.model_dump()}
        outcome = {"promoted": objection is None, "comparison": result.comparison.model_dump()}
        print_json({**card.model_dump(mode="json"), **outcome, "previous": rival})
        return
    out.say(card.row_summary(), *result.notes, *card.notes, card.threshold_note)
    out.heading(f"Both models on the latest {counted(card.rows.test, 'row')}, new to both")
    out.table(
        comparison_table({current.card.version: result.current, card.version: card.evaluation})
    )
    interval = " to ".join(figure(end, 2) for end in result.comparison.interval or ())
    out.say(f"\nThe gain in log loss is {figure(result.comparison.gain, 2)} (95%: {interval}).")
    out.say(*summary.saved(card, objection, models)[: 3 if objection else 2])


def export(
    file: Annotated[Path, Argument(help="A new .csv, .csv.gz, .xlsx or .parquet file.")],
    models: shared.Models = shared.DEFAULT_MODELS,
    click_window: shared.ClickWindow = None,
) -> None:
    """Write the settled rows as a file that `adclick train` reads."""
    from adclick.bulk.export import export_rows
    from adclick.cli.summary import command
    from adclick.feedback.settled import settled_rows
    from adclick.registry.folder import ModelFolder

    settings, database = _open(models, click_window)
    card = ModelFolder(models).load().card
    with closing(database):
        rows = settled_rows(database, card, settings.click_window)
        count, arguments = export_rows(file, card, rows)
    out.say(f"Wrote {counted(count, 'settled row')} to {file}.")
    out.say(f"To train on them: {command(f'train {arguments}', models)}")


def prune(
    older_than: Annotated[float, Option(metavar="DAYS", help="Delete rows older than this.")],
    models: shared.Models = shared.DEFAULT_MODELS,
) -> None:
    """Delete old recorded predictions, with their feedback."""
    from adclick.feedback import store

    if not 0 <= older_than < math.inf:
        raise AdclickError("--older-than takes a number of days, 0 or more.")
    _, database = _open(models, None)
    with closing(database):
        deleted = store.prune(database, time.time() - older_than * 24 * 3600)
    out.say(f"Deleted {counted(deleted, 'row')}.")


def _open(models: Path, click_window: float | None) -> tuple["Settings", "Database"]:
    from adclick.feedback.database import Database
    from adclick.settings import Settings

    settings = Settings.from_options(models=models, click_window=click_window)
    database = Database(settings)
    if database.file and not database.file.exists():
        raise AdclickError(
            f"Nothing is recorded in {settings.data_dir}. Run `adclick serve --record` first, or "
            "set ADCLICK_DATA_DIR or ADCLICK_DATABASE_URL as the service has it."
        )
    return settings, database
