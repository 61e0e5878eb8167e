"""What the card says, in sentences, of how the rows were used."""

import pandas as pd

from adclick.ingest.dataset import Dataset
from adclick.model.inputs import Categorical
from adclick.text import counted, figure, percent, quoted
from adclick.training.learn import Learned
from adclick.training.options import TrainingOptions
from adclick.training.profile import FEWEST_LEVEL_ROWS, MOST_LEVELS
from adclick.training.split import Split


def on_features(model: Learned, train: Dataset, empty_cells: dict[str, int]) -> list[str]:
    notes = []
    for feature in model.features:
        column = quoted(feature.column)
        if empty := empty_cells.get(feature.name):
            filling = "a level of their own" if isinstance(feature, Categorical) else "the median"
            notes.append(f"{column} has {counted(empty, 'empty cell')}, imputed as {filling}.")
        if isinstance(feature, Categorical) and (
            pooled := train.features[feature.name].nunique() - len(feature.levels)
        ):
            notes.append(
                f"{column} has {counted(pooled, 'level')} pooled as one, for having under "
                f"{FEWEST_LEVEL_ROWS} rows or for being beyond the cap of {MOST_LEVELS}."
            )
    return notes


def on_method(options: TrainingOptions, data: Dataset, split: Split) -> list[str]:
    notes = []
    if data.groups is not None:
        column = data.group_column
        alike = f"Rows with the same {quoted(column)}" if column else "Rows that are copies"
        apart = "" if split.method == "time_split" else "stay on one side of each split, and "
        groups = counted(len(pd.unique(data.groups)), "group")
        notes.append(f"{alike} {apart}count as one in the intervals: {groups}.")
    if split.method == "cross_validation":
        why = "The table has no row to spare for a test. " if options.test_size else ""
        notes.append(f"{why}Every row trained the model, so the evaluation is cross-validated.")
    if options.negative_sample_rate < 1:
        notes.append(
            f"The file kept {percent(options.negative_sample_rate)} of its non-clicks. The "
            "probabilities are corrected for that, and the evaluation counts each non-click "
            f"{figure(1 / options.negative_sample_rate)} times."
        )
    return notes
