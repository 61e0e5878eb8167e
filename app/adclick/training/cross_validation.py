"""Scoring rows with models that were fitted without them."""

from collections.abc import Iterator, Sequence

import numpy as np

from adclick.evaluation.metrics import CrossValidation, Spread, roc_auc
from adclick.evaluation.scores import Scores
from adclick.ingest.dataset import Dataset
from adclick.model.arrays import Floats
from adclick.training.options import TrainingOptions
from adclick.training.pipeline import fit_pipeline, probabilities_of
from adclick.training.split import Rows, folds

FOLDS = 5
REPEATS = 5
# Above this, one split is steady enough.
MOST_ROWS_TO_REPEAT = 5_000


def scores_of(
    table: Dataset, rows: Rows, probabilities: Floats, options: TrainingOptions
) -> Scores:
    clicked = table.clicked[rows]
    weights = np.where(clicked, 1, 1 / options.negative_sample_rate)
    return Scores(
        probabilities, clicked, weights, None if table.groups is None else table.groups[rows]
    )


def out_of_fold(
    table: Dataset, rows: Rows, gaps: Sequence[str], options: TrainingOptions
) -> Scores:
    """Each row's score; or none at all, where one outcome has a single row."""
    tested = list(_tested(table, rows, gaps, options, repeats=1))
    rows = np.concatenate([rows[:0], *(test for test, _ in tested)])
    return scores_of(table, rows, np.concatenate([[], *(found for _, found in tested)]), options)


def repeated(
    table: Dataset, gaps: Sequence[str], options: TrainingOptions, threshold: float
) -> CrossValidation | None:
    """How far the figures of a small table move from one split to the next."""
    if len(table.clicked) > MOST_ROWS_TO_REPEAT:
        return None
    tested = _tested(table, np.arange(len(table.clicked)), gaps, options, REPEATS)
    scores = [scores_of(table, test, found, options) for test, found in tested]
    figures = [
        (fold.mean((fold.probabilities >= threshold) == fold.clicked), auc, fold.mean(fold.losses))
        for fold in scores
        if (auc := roc_auc(fold)) is not None
    ]
    if len(figures) < 2:
        return None
    accuracy, area, log_loss = (
        Spread(mean=values.mean(), std=values.std(ddof=1)) for values in np.array(figures).T
    )
    return CrossValidation(
        folds=len(scores) // REPEATS,
        repeats=REPEATS,
        threshold=threshold,
        accuracy=accuracy,
        roc_auc=area,
        log_loss=log_loss,
    )


def _tested(
    table: Dataset, rows: Rows, gaps: Sequence[str], options: TrainingOptions, repeats: int
) -> Iterator[tuple[Rows, Floats]]:
    groups = None if table.groups is None else table.groups[rows]
    for train, test in folds(table.clicked[rows], groups, FOLDS, repeats, options.seed):
        train, test = rows[train], rows[test]
        pipeline, _ = fit_pipeline(table.features.iloc[train], table.clicked[train], gaps, options)
        yield test, probabilities_of(pipeline, table.features.iloc[test])
