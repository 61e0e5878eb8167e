"""`adclick predict` and `adclick evaluate`: the current model on a file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from adclick.cli import options as shared
from adclick.cli.terminal import err, out, print_json, progress_bar
from adclick.text import counted, figure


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
    models: shared.Models = shared.DEFAULT_MODELS,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
) -> None:
    """Write each row of a table with its probability and prediction added."""
    from adclick.bulk.predict import predict_file
    from adclick.ingest.source import TableFile
    from adclick.library import load
    from adclick.settings import Settings

    chosen = Settings.from_options(threshold=threshold).threshold
    model = load(models)
    cut = model.card.threshold if chosen is None else chosen
    # A bar would be drawn over rows that go to the same terminal.
    with progress_bar(hidden=output is None and out.console.is_terminal) as progress:
        tally = predict_file(
            TableFile(file, sheet, encoding, decimal), output, model.card, cut, progress
        )
    probability, prediction, reason, outside = tally.added_columns
    err.say(
        f"Read as {tally.description}.",
        f"Scored {counted(tally.rows - tally.not_scored, 'row')} with {model.card.version} at "
        f"threshold {figure(cut)}, in the columns {probability} and {prediction}"
        + (f" of {output}." if output else "."),
    )
    if tally.not_scored:
        err.say(f"Could not score {counted(tally.not_scored, 'row')}: see the column {reason}.")
    for name, rows in tally.out_of_range.items():
        err.say(f"In {counted(rows, 'row')}, {name} is outside what training saw: see {outside}.")


def evaluate(
    file: shared.File,
    models: shared.Models = shared.DEFAULT_MODELS,
    impressions: shared.Impressions = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    skip_bad_rows: shared.SkipBadRows = False,
    as_json: shared.AsJson = False,
) -> None:
    """Test the current model on a table whose outcomes are known."""
    from adclick.cli.summary import show_evaluation
    from adclick.library import load

    model = load(models)
    with progress_bar() as progress:
        evaluation = model.evaluate(
            file,
            impressions=impressions,
            sheet=sheet,
            encoding=encoding,
            decimal=decimal,
            skip_bad_rows=skip_bad_rows,
            progress=progress,
        )
    version, notes = model.card.version, evaluation.notes
    if as_json:
        err.say(*notes)
        rows = {"read": evaluation.rows + evaluation.skipped, "skipped": evaluation.skipped}
        print_json(
            {
                "model_version": version,
                "rows": rows,
                "evaluation": evaluation.model_dump(mode="json"),
            }
        )
    else:
        out.say(f"Testing {version} on {file.name}.", *notes)
        show_evaluation(evaluation)
