"""Scoring a table of any length. Every row gets a prediction, or the reason that it has none."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.bulk.likeliest import likeliest
from adclick.bulk.order_check import OrderCheck
from adclick.bulk.scoring import Scoring, Tally
from adclick.bulk.writers import check_workbook_rows, write_table
from adclick.errors import DataError, option
from adclick.ingest.cells import Cells
from adclick.ingest.faults import Faults
from adclick.ingest.formats.frame import TableFrame
from adclick.ingest.rows import FeatureColumns
from adclick.ingest.source import Progress, TableFile, no_progress
from adclick.text import unused_name


def predict_file(
    file: TableFile,
    output: Path | None,
    scoring: Scoring,
    top: int | None = None,
    progress: Progress = no_progress,
) -> Tally:
    """Every row, or the `top` likeliest, goes out as it came, with its prediction added."""
    columns = FeatureColumns(file, scoring.given, [])
    if output and output.exists() and output.samefile(file.path):
        raise DataError(
            f"The output would overwrite the input. Give {option('output')} another name."
        )
    source, header = columns.source, columns.source.header
    places = range(len(header))
    if top is None and (output is None or output.suffix.lower() == ".xlsx"):
        # Printed rows cannot be taken back, and a workbook is slow to write: find faults first.
        rows = 0
        for block in source.blocks(places):
            progress("Checking", block.share_read)
            rows += len(block.lines)
            if output:
                check_workbook_rows(rows)
    tally = Tally([unused_name(name, header) for name in scoring.added.names])
    if top is not None:
        column_names = {name: header[place] for name, place in columns.places.items()}
        tally.order = OrderCheck(scoring.card, column_names)

    def scored_blocks() -> Iterator[list[Cells]]:
        for block in source.blocks(places):
            progress("Scoring", block.share_read)
            added = map(Cells, scoring.score(block, columns, tally))
            yield [*(block.columns[place] for place in places), *added]
        if tally.order:  # none of the likeliest rows is written before the last block is in
            tally.order.refuse_if_unordered()

    blocks = scored_blocks() if top is None else likeliest(scored_blocks(), top, len(header))
    write_table(output, header + tally.added_columns, blocks)
    tally.description = columns.description()
    return tally


def predict_frame(table: TableFrame, scoring: Scoring, details: bool) -> pd.DataFrame:
    """Without `details` no column says why a row has no probability, so such a row is refused."""
    columns = FeatureColumns(table, scoring.given, [])
    tally = Tally(scoring.added.names)
    batches = [
        pa.record_batch(scoring.score(block, columns, tally), schema=scoring.added)
        for block in columns.source.blocks(list(columns.places.values()))
    ]
    scored = pa.Table.from_batches(batches, scoring.added).to_pandas().set_axis(table.frame.index)
    if details:
        return scored.astype({"prediction": "Int64"})
    if tally.not_scored:
        faults, reasons = Faults(columns.source.locate), scored["not_scored"]
        faults.add(np.arange(len(scored)), reasons.notna().to_numpy(), lambda at: reasons.iloc[at])
        raise DataError(
            f"{table.name} has {faults.describe()}\nMend them, or pass details=True to leave "
            "them unscored, with the reason in the column not_scored."
        )
    return scored[["probability", "prediction"]].astype({"prediction": int})
