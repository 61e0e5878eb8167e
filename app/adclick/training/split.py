"""Which rows train the model, and which test it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import ShuffleSplit

from adclick.errors import DataError
from adclick.evaluation.metrics import Method
from adclick.ingest.table import Table
from adclick.text import counted, quoted
from adclick.training.options import TrainingOptions

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Split:
    train: Rows
    test: Rows
    method: Method


def split_rows(table: Table, options: TrainingOptions) -> Split:
    count = len(table.clicked)
    if not has_both_outcomes(table.clicked):
        outcome = "a click" if table.clicked[0] else "no click"
        raise DataError(
            f"{quoted(options.target.column)} has only one class: each of the "
            f"{counted(count, 'row')} is {outcome}. A model needs both outcomes to learn from."
        )
    everything = Split(np.arange(count), np.arange(0), "cross_validation")
    training_rows = count - math.ceil(options.test_size * count)
    if not 0 < training_rows < count:
        return everything
    if table.times is None:
        # train_test_split's own rows, but in the file's order, in which they are quicker to copy.
        splitter = ShuffleSplit(1, test_size=options.test_size, random_state=options.seed)
        held_out = np.zeros(count, dtype=bool)
        held_out[next(splitter.split(everything.train))[1]] = True
        train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        # A tiny table may have no row to spare.
        fits = has_both_outcomes(table.clicked[train])
        return Split(train, test, "random_split") if fits else everything
    return split_by_time(table, training_rows)


def split_by_time(table: Table, training_rows: int) -> Split:
    assert table.times is not None
    train, test = np.split(np.argsort(table.times, kind="stable"), [training_rows])
    if not has_both_outcomes(table.clicked[train]):
        raise DataError(
            "The earlier rows, which train the model, hold only one class. "
            "A model needs both clicks and non-clicks to learn from."
        )
    return Split(train, test, "time_split")


def has_both_outcomes(clicked: NDArray[np.bool_]) -> bool:
    return bool(clicked.any() and not clicked.all())
