"""`adclick train`."""

import shlex
from functools import partial
from typing import Annotated, Any, Literal

from typer import Option

from adclick.cli import options as shared
from adclick.cli.terminal import out, progress_bar
from adclick.errors import options_with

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


def train(
    file: shared.Data,
    models: shared.Models = shared.DEFAULT_MODELS,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The outcome's column. [default: Clicked]")
    ] = None,
    positive: Annotated[
        str | None, Option(metavar="VALUE", help="The outcome that counts as a click.")
    ] = None,
    features: Annotated[
        list[str] | None,
        Option(
            "--feature",
            metavar="[NAME=]COLUMN",
            help="A column of numbers to learn from; repeat for more. "
            '[default: "Time Spent on Site" and "Salary"; without those, adclick chooses]',
        ),
    ] = None,
    categorical: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]COLUMN", help="A column of categories; repeat for more."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Leave it out, where adclick chooses; repeat for more."),
    ] = None,
    impressions: shared.Impressions = None,
    spend: Annotated[
        str | None,
        Option(metavar="COLUMN", help="What each row cost. [default: in an export, by its name]"),
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="COLUMN", help="Test on the latest rows, by this column.")
    ] = None,
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Keep rows with one value on one side of every split. "
            "[default: a visitor's id that repeats]",
        ),
    ] = None,
    table: shared.Table = None,
    query: shared.Query = None,
    max_rows: shared.MaxRows = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    skip_bad_rows: shared.SkipBadRows = False,
    test_size: Annotated[
        float, Option(metavar="SHARE", help="The rows to test on. 0 cross-validates instead.")
    ] = 0.2,
    seed: Annotated[int, Option(metavar="NUMBER", help="Seeds the split.")] = 0,
    threshold: Annotated[
        str | None,
        Option(
            metavar="NUMBER|f1",
            help="Predict a click from this probability up; f1 tunes it. "
            "[default: 0.5, or the click rate where 0.5 would reach few]",
        ),
    ] = None,
    click_value: Annotated[
        float | None, Option(metavar="AMOUNT", help="What a click earns. Sets the threshold.")
    ] = None,
    impression_cost: Annotated[
        float | None, Option(metavar="AMOUNT", help="What showing the ad once costs.")
    ] = None,
    negative_sample_rate: Annotated[
        float, Option(metavar="SHARE", help="The share of its non-clicks that the file kept.")
    ] = 1,
    baseline: Annotated[
        list[str] | None,
        Option(metavar="NAME=LEVEL", help="Compare a category's other levels with this one."),
    ] = None,
    scaler: Annotated[
        Literal["standard", "minmax"], Option(help="How numbers are scaled.")
    ] = "standard",
    solver: Annotated[
        Literal["lbfgs", "sgd"], Option(help="sgd fits by gradient descent.")
    ] = "lbfgs",
    plain: Annotated[
        bool, Option("--plain", help="Straight lines, no pairs, and the default penalty.")
    ] = False,
    no_promote: shared.NoPromote = False,
    as_json: shared.AsJson = False,
) -> None:
    """Train a model on a table, test it, and save it as a new version."""
    keywords = {name: value for name, value in locals().items() if name not in ("file", "as_json")}
    with progress_bar() as progress:
        progress("Starting", None)
        from adclick import library
        from adclick.cli import summary

        trained = library.train(file, **keywords, progress=progress)
    if as_json:
        summary.print_as_json(trained, models)
        return
    card = trained.card
    summary.show_model(card, trained.notes, partial(_command_for, file, keywords))
    if trained.previous:
        summary.show_both(card.version, card.evaluation, trained.previous, new_to_both=False)
    out.say("", *summary.saved(trained, models))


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
    from adclick.cli.summary import command

    model = library.declare(models, features=features, categorical=categorical)
    names = [f"{f.name} (optional)" if f.optional else f.name for f in model.features]
    out.say(
        f"Saved {model.version} in {models}, as the current model. It takes {', '.join(names)}."
    )
    if model.inherited_key is None:
        out.say("It is blank: /rank works at once, and learns from the feedback that you send.")
        out.say(f"Next: {command('serve --record', models)}")


def _command_for(file: str, keywords: dict[str, Any], target: str) -> str:
    """The command that trains on the same table, with another target."""
    from adclick.cli.summary import command

    values = {name: [keywords[name]] for name in _READING if keywords[name] is not None}
    values |= {name: keywords[name] or [] for name in ("features", "categorical", "exclude")}
    skipping = " --skip-bad-rows" if keywords["skip_bad_rows"] else ""
    options = options_with(target=[target], **values) + skipping
    data = "URL" if "://" in file else shlex.quote(file)  # A URL may hold a password.
    return "  " + command(f"train {data} {options}", keywords["models"])
