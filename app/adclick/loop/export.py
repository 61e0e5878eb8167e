"""Recorded rows, written as a file that `adclick train` reads."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError, option
from adclick.loop.store.settled import SettledRows
from adclick.model.arrays import Bools
from adclick.model.inputs import DEFAULT_FEATURES, FeatureSpec, Target, as_options
from adclick.registry.card import Definition
from adclick.scoring.writers import write_table
from adclick.tables.blocks import Cells
from adclick.tables.columns.outcome import opposite_of
from adclick.tables.header import EXPORTED_COLUMNS
from adclick.text import unused_name


def export_rows(path: Path, card: Definition, parts: Iterable[SettledRows]) -> tuple[int, str]:
    """Writes the rows, and returns their count and the arguments that `train` needs for them."""
    if path.exists():  # Its rows may have been pruned from the database since.
        raise DataError(f"{path} exists already. Give another name, or remove it first.")
    written, moments = 0, set[float]()

    def blocks() -> Iterator[list[Cells]]:
        nonlocal written
        for part in parts:
            written += len(part.clicked)
            moments.update(part.times[[0, -1]])
            columns = [
                pa.array(part.columns[f.name], pa.float64() if f.kind == "numeric" else pa.string())
                for f in card.features
            ]
            times = pd.to_datetime(part.times, unit="s").round("us")
            outcomes = pa.array(_outcomes(part.clicked, card.target))
            columns += [outcomes, pa.array(times, pa.timestamp("us"))]
            propensities = pa.array(part.propensities, pa.float64())
            # In a list, an id such as "12" stays text in a workbook too.
            yield [*map(Cells, columns), Cells(part.ids), Cells(propensities)]
        if not written:
            raise DataError(
                "No recorded row has settled. A row settles once it has feedback and "
                f"{option('click_window')} has passed since its prediction."
            )

    # The rows are personal data, and as private in the file as in the database.
    write_table(path, _header(card), blocks(), mode=0o600)
    return written, _training_arguments(path, card, by_time=len(moments) > 1)


def _training_arguments(path: Path, card: Definition, by_time: bool) -> str:
    *_, time_column, _, _ = _header(card)
    words = [str(path), "--time-column", time_column] if by_time else [str(path)]
    if [FeatureSpec.model_validate(f.model_dump()) for f in card.features] != [*DEFAULT_FEATURES]:
        words += shlex.split(as_options(card.features))
    if card.target.column != Target().column:
        words += ["--target", card.target.column]
    if card.target.positive:
        words += ["--positive", card.target.positive]
    return shlex.join(words)


def _header(card: Definition) -> list[str]:
    header = [*(feature.column for feature in card.features), card.target.column]
    return [*header, *(unused_name(name, header) for name in EXPORTED_COLUMNS)]


def _outcomes(clicked: Bools, target: Target) -> np.ndarray:
    """Returns the outcomes in the training file's words, so that its --positive still holds."""
    if target.positive is None:
        return clicked.astype(np.int8)
    return np.where(clicked, target.positive, opposite_of(target.positive))
