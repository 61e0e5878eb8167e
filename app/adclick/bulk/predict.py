"""Scoring a file of any length: every row goes out as it came, with its prediction added."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.bulk.writers import check_workbook_rows, unused_name, write_table
from adclick.errors import DataError
from adclick.ingest.blocks import Block
from adclick.ingest.categories import LevelReader
from adclick.ingest.cells import Cells
from adclick.ingest.rows import MODEL_ADVICE, FeatureColumns, why_required
from adclick.ingest.source import Progress, TableFile, no_progress
from adclick.model.arrays import Bools, Column
from adclick.model.inputs import Categorical
from adclick.registry.version import Version

ADDED_COLUMNS = ("probability", "prediction", "not_scored", "out_of_range")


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
    model: Version,
    threshold: float,
    progress: Progress = no_progress,
) -> Tally:
    columns = FeatureColumns(file, model.card.features, [], MODEL_ADVICE)
    if output and output.exists() and output.samefile(file.path):
        raise DataError("The output would overwrite the input. Give --output another name.")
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
    tally = Tally([unused_name(name, header) for name in ADDED_COLUMNS])

    def scored_blocks() -> Iterator[list[Cells]]:
        for block in source.blocks(places):
            progress("Scoring", block.share_read)
            added = _score(block, columns, model, threshold, tally)
            yield [*(block.columns[place] for place in places), *added]

    write_table(output, header + tally.added_columns, scored_blocks())
    tally.description = columns.description()
    return tally


def _score(
    block: Block, columns: FeatureColumns, model: Version, threshold: float, tally: Tally
) -> list[Cells]:
    reasons = np.full(len(block.lines), None, dtype=object)
    refused = np.zeros(len(block.lines), dtype=bool)

    def complain(at_fault: Bools, why: Callable[[int], str]) -> None:
        for row in np.flatnonzero(at_fault & ~refused).tolist():
            reasons[row], refused[row] = why(row), True

    complain(np.isin(block.lines, block.totals), lambda row: "a total, not a visitor")
    values: dict[str, Column] = dict(columns.numbers(block, complain))
    for feature in model.card.features:
        if isinstance(feature, Categorical):
            reader = LevelReader(feature.column)
            reader.add(block.columns[columns.places[feature.name]])
            values[feature.name] = np.asarray(reader.levels())
        if not feature.accepts_null:
            complain(pd.isna(values[feature.name]), partial(why_required, feature))

    probabilities = np.zeros(len(refused))
    probabilities[~refused], flags = model.scorer.score_and_flag(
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
        Cells(pa.array(probabilities, mask=refused)),
        Cells(pa.array((probabilities >= threshold).astype(np.int8), mask=refused)),
        Cells(pa.array(reasons, pa.string())),
        Cells(pa.array(outside, pa.string(), mask=outside == "")),
    ]
