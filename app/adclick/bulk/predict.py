"""Scoring a table of any length. Every row gets a prediction, or the reason that it has none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.bulk.writers import check_workbook_rows, write_table
from adclick.errors import DataError, option
from adclick.ingest.blocks import Block
from adclick.ingest.cells import Cells
from adclick.ingest.faults import Faults, Why
from adclick.ingest.frame import TableFrame
from adclick.ingest.rows import MODEL_ADVICE, FeatureColumns, why_required
from adclick.ingest.source import Progress, TableFile, no_progress
from adclick.model.arrays import Bools
from adclick.model.scorer import Scorer
from adclick.registry.card import Card
from adclick.text import unused_name

_ADDED = pa.schema(
    {
        "probability": "float64",
        "prediction": "int8",
        "not_scored": "string",
        "out_of_range": "string",
    }
)


@dataclass
class Tally:
    added_columns: list[str]
    description: str = ""
    rows: int = 0
    not_scored: int = 0
    out_of_range: Counter[str] = field(default_factory=Counter)


def predict_file(
    file: TableFile,
    output: Path | None,
    card: Card,
    threshold: float,
    progress: Progress = no_progress,
) -> Tally:
    """Every row goes out as it came, with its prediction added."""
    columns = FeatureColumns(file, card.features, [], MODEL_ADVICE)
    scorer = Scorer(card.features, card.parameters)
    if output and output.exists() and output.samefile(file.path):
        raise DataError(
            f"The output would overwrite the input. Give {option('output')} another name."
        )
    source, header = columns.source, columns.source.header
    places = range(len(header))
    if output is None or output.suffix.lower() == ".xlsx":
        # Printed rows cannot be taken back, and a workbook is slow to write: find faults first.
        rows = 0
        for block in source.blocks(places):
            progress("Checking", block.share_read)
            rows += len(block.lines)
            if output:
                check_workbook_rows(rows)
    tally = Tally([unused_name(name, header) for name in _ADDED.names])

    def scored_blocks() -> Iterator[list[Cells]]:
        for block in source.blocks(places):
            progress("Scoring", block.share_read)
            added = map(Cells, _score(block, columns, card, scorer, threshold, tally))
            yield [*(block.columns[place] for place in places), *added]

    write_table(output, header + tally.added_columns, scored_blocks())
    tally.description = columns.description()
    return tally


def predict_frame(table: TableFrame, card: Card, threshold: float, details: bool) -> pd.DataFrame:
    """Without `details` no column says why a row has no probability, so such a row is refused."""
    columns = FeatureColumns(table, card.features, [], MODEL_ADVICE)
    scorer, tally = Scorer(card.features, card.parameters), Tally(_ADDED.names)
    batches = [
        pa.record_batch(_score(block, columns, card, scorer, threshold, tally), schema=_ADDED)
        for block in columns.source.blocks(list(columns.places.values()))
    ]
    scored = pa.Table.from_batches(batches, _ADDED).to_pandas().set_axis(table.frame.index)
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


def _score(
    block: Block,
    columns: FeatureColumns,
    card: Card,
    scorer: Scorer,
    threshold: float,
    tally: Tally,
) -> list[pa.Array]:
    reasons = np.full(len(block.lines), None, dtype=object)
    refused = np.zeros(len(block.lines), dtype=bool)

    def complain(at_fault: Bools, why: Why) -> None:
        for row in np.flatnonzero(at_fault & ~refused).tolist():
            reasons[row], refused[row] = why(row), True

    complain(np.isin(block.lines, block.totals), lambda row: "a total, not a visitor")
    columns.add(block, complain)
    values = {name: np.asarray(column) for name, column in columns.take().items()}
    for feature in card.features:
        if not feature.accepts_null:
            complain(pd.isna(values[feature.name]), partial(why_required, feature))

    probabilities = np.zeros(len(refused))
    probabilities[~refused], flags = scorer.score_and_flag(
        {name: column[~refused] for name, column in values.items()}
    )
    tally.rows += len(refused)
    tally.not_scored += int(refused.sum())
    outside, scored = np.full(len(refused), "", dtype=object), np.flatnonzero(~refused)
    for name, flagged in flags.items():
        rows = scored[flagged]
        tally.out_of_range[name] += len(rows)
        outside[rows] += np.where(outside[rows] == "", name, f" {name}")
    return [
        pa.array(probabilities, mask=refused),
        pa.array((probabilities >= threshold).astype(np.int8), mask=refused),
        pa.array(reasons, pa.string()),
        pa.array(outside, pa.string(), mask=outside == ""),
    ]
