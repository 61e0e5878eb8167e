"""`adclick predict`, `sql` and `evaluate`: a model on a table."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from adclick.cli import options as shared
from adclick.cli.feedback import evaluate_recorded
from adclick.cli.terminal import err, out, print_json, progress_bar
from adclick.errors import AdclickError
from adclick.options import FileOptions, Impressions, TableOptions
from adclick.text import counted, figure

if TYPE_CHECKING:
    from adclick.scoring.predict import Tally

Choose = Annotated[
    str | None, Option(metavar="FEATURE", help="Try each level of this category, and add the best.")
]


@shared.taking(FileOptions)
def predict(
    file: shared.File,
    output: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write a .csv, .csv.gz, .xlsx or .parquet file. [default: CSV on standard output]",
        ),
    ] = None,
    threshold: shared.Threshold = None,
    choose: Choose = None,
    top: Annotated[
        int | None, Option(metavar="N", min=1, help="Write only the N likeliest rows, in order.")
    ] = None,
    click_value: Annotated[
        float | None,
        Option(metavar="AMOUNT", help="What a click earns. Adds the most to bid for each row."),
    ] = None,
    column: shared.Column = None,
    version: shared.Version = None,
    models: shared.Models = shared.DEFAULT_MODELS,
    **options: Any,
) -> None:
    """Write each row of a table with its probability and prediction added."""
    from adclick.library import load
    from adclick.scoring.predict import Scoring, predict_file
    from adclick.settings import Settings
    from adclick.tables.source import TableFile

    chosen = Settings.from_options(models=models, threshold=threshold).threshold
    model = load(models, version)
    cut = model.card.threshold if chosen is None else chosen
    # A bar would be drawn over rows that go to the same terminal.
    with progress_bar(hidden=output is None and out.console.is_terminal) as progress:
        scoring = Scoring(model.card, cut, choose, click_value)
        table = TableFile(file, **options, renamed=column or ())
        tally = predict_file(table, output, scoring, top, progress)
    _say_what_was_scored(tally, model.card.version, cut, output, top)


def _say_what_was_scored(
    tally: "Tally", version: str, threshold: float, output: Path | None, top: int | None
) -> None:
    added = tally.added_columns
    named = ", ".join([*added.optional, added.probability])
    scored = tally.rows - tally.not_scored
    of_file = f" of {output}" if output else ""
    err.say(
        f"Read as {tally.description}.",
        f"Scored {counted(scored, 'row')} with {version} at threshold {figure(threshold)}, "
        f"in the columns {named} and {added.prediction}{of_file}.",
    )
    if top:
        err.say(f"Wrote the likeliest {min(top, scored):,} of them.")
    if tally.not_scored:
        where = "without --top, see" if top else "see"
        not_scored = counted(tally.not_scored, "row")
        err.say(f"Could not score {not_scored}: {where} the column {added.not_scored}.")
    for name, rows in tally.out_of_range.items():
        outside = counted(rows, "row")
        err.say(f"In {outside}, {name} is outside what training saw: see {added.out_of_range}.")


def sql(
    dialect: Annotated[
        str,
        Option(metavar="NAME", help="duckdb, postgres, sqlite, spark, bigquery, snowflake, trino"),
    ],
    table: Annotated[str, Option(metavar="NAME", help="The table to score, as in shop.visitors.")],
    threshold: shared.Threshold = None,
    choose: Choose = None,
    column: shared.Column = None,
    version: shared.Version = None,
    models: shared.Models = shared.DEFAULT_MODELS,
) -> None:
    """Print one SELECT that scores a table inside its database."""
    from adclick.library import load
    from adclick.settings import Settings

    cut = Settings.from_options(models=models, threshold=threshold).threshold
    query = load(models, version).sql(dialect, table, column=column, choose=choose, threshold=cut)
    sys.stdout.buffer.write(f"{query}\n".encode())


@shared.taking(TableOptions)
def evaluate(
    file: shared.OptionalData = None,
    recorded: Annotated[
        bool, Option("--recorded", help="Test on recorded feedback, beside the current version.")
    ] = False,
    version: shared.Version = None,
    click_window: shared.ClickWindow = None,
    models: shared.Models = shared.DEFAULT_MODELS,
    impressions: Impressions = None,
    column: shared.Column = None,
    as_json: shared.AsJson = False,
    **options: Any,
) -> None:
    """Test a model on a table whose outcomes are known, or on recorded feedback."""
    if recorded == (file is not None):
        raise AdclickError("Give either a file or --recorded.")
    if file is None:
        evaluate_recorded(models, version, click_window, as_json)
        return
    from adclick.cli.summary import evaluation_as_json, show_evaluation
    from adclick.library import load

    model = load(models, version)
    with progress_bar() as progress:
        evaluation = model.evaluate(
            file, impressions=impressions, column=column, progress=progress, **options
        )
    if as_json:
        err.say(*evaluation.notes)
        print_json(evaluation_as_json(model.card.version, evaluation, evaluation.skipped))
        return
    if options["table"]:
        name = options["table"]
    elif options["query"]:
        name = "the query's result"
    else:
        name = Path(file).name
    out.say(f"Testing {model.card.version} on {name}.", *evaluation.notes)
    show_evaluation(evaluation, model.card.target.words)
