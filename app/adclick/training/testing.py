"""A fitted model on rows that it has not seen: its threshold, its figures and its verdict."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from adclick.evaluation.metrics import Evaluation, Method, evaluate
from adclick.evaluation.scores import Scores
from adclick.ingest.dataset import Dataset
from adclick.training import cross_validation
from adclick.training.leaks import how_it_leaks
from adclick.training.learn import Learned
from adclick.training.options import TrainingOptions
from adclick.training.threshold import Threshold, choose_threshold

_MOST_ROWS = 1_000_000


@dataclass(frozen=True)
class Tested:
    threshold: Threshold
    holdout: Scores
    evaluation: Evaluation


def put_to_test(
    model: Learned,
    data: Dataset,
    train: Dataset,
    test: Dataset,
    method: Method,
    options: TrainingOptions,
) -> Tested:
    rate = options.negative_sample_rate
    clicks = train.weights[train.clicked].sum()
    click_rate = float(clicks / (clicks + (train.weights.sum() - clicks) / rate))
    out_of_fold = cache(lambda: cross_validation.out_of_fold(train, options))
    clickers = train.take(np.flatnonzero(train.clicked)[:: len(train) // _MOST_ROWS + 1])
    of_clicks = clickers.scored(model.scorer.score_columns(clickers.features)[0])
    threshold = choose_threshold(options.threshold, click_rate, of_clicks, out_of_fold)
    if len(test):
        holdout = test.scored(model.scorer.score_columns(test.features)[0], rate)
    else:
        holdout = out_of_fold()
    evaluation = evaluate(holdout, threshold.value, method, click_rate, threshold.costs)
    if data.origins is None:  # a row of counts has no outcome to give away
        leaks = (
            (f.column, how_it_leaks(data.features[f.name], data.clicked)) for f in model.features
        )
        evaluation = evaluation.suspecting({column: how for column, how in leaks if how})
    if method != "time_split":  # shuffled folds would train on the future
        spread = cross_validation.repeated(data, options, threshold.value)
        evaluation = evaluation.model_copy(update={"cross_validation": spread})
    return Tested(threshold, holdout, evaluation)
