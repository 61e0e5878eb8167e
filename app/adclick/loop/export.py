"""Recorded rows, written as a file that `adclick train` reads."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import AdclickError, DataError, option
from adclick.loop.store.settled import SettledRows
from adclick.model.arrays import Bools
from adclick.model.inputs import DEFAULT_FEATURES, FeatureSpec, Target, as_options
from adclick.registry.card import Definition
from adclick.scoring.writers import check_workbook_rows, is_workbook, write_table
from adclick.tables.blocks import Cells
from adclick.tables.columns.outcome import opposite_of
from adclick.tables.header import EXPORTED_COLUMNS
from adclick.tables.source import Progress
from adclick.text import unused_name

# A workbook rounds times, so rows that are closer than this may all come to have the same one.
_SECONDS_TO_TELL_APART = 1


class Export(NamedTuple):
    rows: int
    # What `adclick train` needs on its command line to read the file.
    training_arguments: str


def export_rows(
    path: Path, card: Definition, parts: Iterable[SettledRows], progress: Progress
) -> Export:
    """Writes the rows to a new file, one part at a time."""
    if path.exists():  # Its rows may have been pruned from the database since.
        raise AdclickError(f"{path} exists already. Give another name, or remove it first.")
    written = 0
    # The first and the last time of each part show how long a period the rows span.
    times: set[float] = set()

    def blocks() -> Iterator[list[Cells]]:
        nonlocal written
        for part in parts:
            if is_workbook(path):  # The writer would find that out only after minutes.
                check_workbook_rows(part.rows_in_all)
            progress("Writing", part.share_read)
            written += len(part.clicked)
            times.add(part.times[0])
            times.add(part.times[-1])
            yield _columns(part, card)
        if not written:
            raise DataError(
                "No recorded row has settled. A row settles once it has feedback and "
                f"{option('click_window')} has passed since its prediction."
            )

    # The rows are personal data, and as private in the file as in the database.
    write_table(path, _header(card), blocks(), mode=0o600)
    by_time = max(times) - min(times) >= _SECONDS_TO_TELL_APART
    return Export(written, _training_arguments(path, card, by_time))


def _header(card: Definition) -> list[str]:
    """Returns the names of the features, the outcome, and the columns about the record."""
    header = [feature.column for feature in card.features]
    header.append(card.target.column)
    added = [unused_name(name, header) for name in EXPORTED_COLUMNS]
    return header + added


def _columns(part: SettledRows, card: Definition) -> list[Cells]:
    """Returns the cells of these rows, in the header's order."""
    features = []
    for feature in card.features:
        cell_type = pa.float64() if feature.kind == "numeric" else pa.string()
        cells = pa.array(part.columns[feature.name], cell_type)
        features.append(Cells(cells))
    outcomes = _outcomes(part.clicked, card.target)
    times = pd.to_datetime(part.times, unit="s").round("us")
    return [
        *features,
        Cells(pa.array(outcomes)),
        Cells(pa.array(times, pa.timestamp("us"))),
        Cells(part.ids),  # In a list, an id such as "12" stays text in a workbook too.
        Cells(pa.array(part.propensities, pa.float64())),
        Cells(part.placements),
        Cells(pa.array(part.slots, pa.int64())),
        Cells(pa.array(part.revenues, pa.float64())),
    ]


def _training_arguments(path: Path, card: Definition, by_time: bool) -> str:
    words = [str(path)]
    if by_time:
        time_column = _header(card)[-len(EXPORTED_COLUMNS)]
        words += ["--time-column", time_column]
    specs = [FeatureSpec.model_validate(feature.model_dump()) for feature in card.features]
    if specs != list(DEFAULT_FEATURES):
        words += shlex.split(as_options(card.features))
    target = card.target
    if target.column != Target().column:
        words += ["--target", target.column]
    if target.positive:
        words += ["--positive", target.positive]
    return shlex.join(words)


def _outcomes(clicked: Bools, target: Target) -> np.ndarray:
    """Returns the outcomes in the training file's words, so that its --positive still holds."""
    if target.positive is None:
        return clicked.astype(np.int8)
    return np.where(clicked, target.positive, opposite_of(target.positive))
