"""`adclick train` and `declare`."""

import shlex
from functools import partial
from typing import Annotated, Any

from typer import Option

from adclick.cli import options as shared
from adclick.cli.spelling import command_line
from adclick.cli.terminal import out, progress_bar
from adclick.errors import options_with
from adclick.model.names import column_key
from adclick.options import TrainingOptions

# The options that say how to read a table, whichever of its columns is the target.
_READING = (
    "table",
    "query",
    "impressions",
    "spend",
    "time_column",
    "group",
    "sheet",
    "encoding",
    "decimal",
)


@shared.taking(TrainingOptions)
def train(
    file: shared.Data,
    models: shared.Models = shared.DEFAULT_MODELS,
    no_promote: shared.NoPromote = False,
    as_json: shared.AsJson = False,
    **options: Any,
) -> None:
    """Train a model on a table, test it, and save it as a new version."""
    with progress_bar() as progress:
        progress("Starting", None)
        from adclick import library
        from adclick.cli import summary

        trained = library.train(
            file, models=models, no_promote=no_promote, progress=progress, **options
        )
    if as_json:
        summary.print_as_json(trained, models)
        return
    card = trained.card
    summary.show_model(card, trained.notes, partial(_command_for, file, models, options))
    if trained.previous:
        summary.show_both(
            card.version, card.evaluation, trained.previous, card.target.words, new_to_both=False
        )
    out.say("", *summary.where_saved(trained, models), summary.next_step(trained, models))


def declare(
    features: Annotated[
        list[str] | None, Option("--feature", metavar="NAME", help="A number; repeat for more.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="NAME", help="A category; repeat for more.")
    ] = None,
    models: shared.Models = shared.DEFAULT_MODELS,
) -> None:
    """Start with no data by naming the features; or make some optional in the current model."""
    from adclick import library

    model = library.declare(models, features=features, categorical=categorical)
    names = [f"{one.name} (optional)" if one.optional else one.name for one in model.features]
    out.say(
        f"Saved {model.version} in {models}, as the current model. It takes {', '.join(names)}."
    )
    if model.inherited_key is None:
        out.say("It is blank: /rank works at once, and learns from the feedback that you send.")
        out.say(f"Next: {command_line('serve --record', models)}")


def _command_for(file: str, models: str, keywords: dict[str, Any], target: str) -> str:
    """Returns the command that trains on the same table, with another target."""
    values = {}
    for name in _READING:
        if keywords[name] is not None:
            values[name] = [keywords[name]]
    for name in ("features", "categorical", "exclude"):
        columns = keywords[name] or []
        # A column cannot be the target and have another role.
        values[name] = [given for given in columns if not _names(given, target)]
    skipping = " --skip-bad-rows" if keywords["skip_bad_rows"] else ""
    options = options_with(target=[target], **values) + skipping
    data = "URL" if "://" in file else shlex.quote(file)  # A URL may hold a password.
    return "  " + command_line(f"train {data} {options}", models)


def _names(given: str, column: str) -> bool:
    """Tells whether an option's value, [NAME=]COLUMN, names this column."""
    _, _, own_column = given.rpartition("=")
    return column_key(own_column) == column_key(column)
