"""Scoring rows with models that were fitted without them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold

from adclick.evaluation.metrics import CrossValidation, Spread, roc_auc
from adclick.evaluation.scores import Scores
from adclick.scoring import Bools
from adclick.training.options import TrainingOptions
from adclick.training.pipeline import fit_pipeline, probabilities_of

FOLDS = 5
REPEATS = 5
# Above this, one split is steady enough.
MOST_ROWS_TO_REPEAT = 5_000


def out_of_fold(
    rows: pd.DataFrame, clicked: Bools, gaps: Sequence[str], options: TrainingOptions
) -> Scores:
    """Each row's score; or none at all, where one outcome has a single row."""
    folds = list(_folds(rows, clicked, gaps, options, repeats=1))
    return Scores(
        np.concatenate([np.empty(0), *(fold.probabilities for fold in folds)]),
        np.concatenate([np.empty(0, dtype=bool), *(fold.clicked for fold in folds)]),
        1 / options.negative_sample_rate,
    )


def repeated(
    rows: pd.DataFrame,
    clicked: Bools,
    gaps: Sequence[str],
    options: TrainingOptions,
    threshold: float,
) -> CrossValidation | None:
    """How far the figures of a small table move from one split to the next."""
    if len(rows) > MOST_ROWS_TO_REPEAT:
        return None
    figures = [
        (
            fold.mean((fold.probabilities >= threshold) == fold.clicked),
            roc_auc(fold),
            fold.mean(fold.losses),
        )
        for fold in _folds(rows, clicked, gaps, options, REPEATS)
    ]
    if not figures:
        return None
    accuracy, auc, log_loss = (
        Spread(mean=values.mean(), std=values.std(ddof=1)) for values in np.array(figures).T
    )
    return CrossValidation(
        folds=len(figures) // REPEATS,
        repeats=REPEATS,
        threshold=threshold,
        accuracy=accuracy,
        roc_auc=auc,
        log_loss=log_loss,
    )


def _folds(
    rows: pd.DataFrame, clicked: Bools, gaps: Sequence[str], options: TrainingOptions, repeats: int
) -> Iterator[Scores]:
    folds = min(FOLDS, int(clicked.sum()), int((~clicked).sum()))
    if folds < 2:
        return
    splitter = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=options.seed)
    for train, test in splitter.split(rows, clicked):
        pipeline, _ = fit_pipeline(rows.iloc[train], clicked[train], gaps, options)
        probabilities = probabilities_of(pipeline, rows.iloc[test])
        yield Scores(probabilities, clicked[test], 1 / options.negative_sample_rate)
