"""Scoring rows with models that were fitted without them."""

from collections.abc import Iterator

import numpy as np

from adclick.evaluation.metrics import CrossValidation, Spread, roc_auc
from adclick.evaluation.scores import Scores
from adclick.ingest.dataset import Dataset
from adclick.model.arrays import Codes, Floats
from adclick.training.learn import Learner
from adclick.training.options import TrainingOptions
from adclick.training.split import folds

FOLDS = 5
REPEATS = 5
# Above this, one split is steady enough.
MOST_ROWS = 5_000
# Each fold chooses its model anew, which above this takes too long to repeat.
MOST_CELLS_TO_REPEAT = 1_500


def out_of_fold(data: Dataset, learner: Learner, seed: int) -> Scores:
    """Each row's score; or none at all, where one outcome has a single row."""
    probabilities = np.full(len(data), np.nan)
    for rows, found in _tested(data, learner, seed, repeats=1):
        probabilities[rows] = found
    tested = ~np.isnan(probabilities)
    return data.take(tested).for_all_visitors().scored(probabilities[tested])


def repeated(
    data: Dataset, learner: Learner, options: TrainingOptions, threshold: float
) -> CrossValidation | None:
    """How far the figures of a small table move from one split to the next."""
    if data.table_rows > MOST_ROWS:
        return None
    repeats = REPEATS if options.is_plain or data.features.size <= MOST_CELLS_TO_REPEAT else 1
    scores = [
        data.take(rows).for_all_visitors().scored(found)
        for rows, found in _tested(data, learner, options.seed, repeats)
    ]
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
        folds=len(scores) // repeats,
        repeats=repeats,
        threshold=threshold,
        accuracy=accuracy,
        roc_auc=area,
        log_loss=log_loss,
    )


def _tested(
    data: Dataset, learner: Learner, seed: int, repeats: int
) -> Iterator[tuple[Codes, Floats]]:
    for train, test in folds(data.clicked, data.groups, FOLDS, repeats, seed):
        scorer = learner(data.take(train)).scorer
        yield test, scorer.score_columns(data.features.iloc[test])[0]
