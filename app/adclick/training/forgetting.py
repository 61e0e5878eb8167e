"""Leaving out old feedback, where tastes have changed since."""

import numpy as np

from adclick.evaluation.uncertainty import compare
from adclick.ingest.dataset import Dataset
from adclick.training.learn import learn
from adclick.training.options import TrainingOptions
from adclick.training.split import has_both_outcomes

_CHECKED_CLICKS, _CHECKED_SHARE = 150, 0.02


def outdated_rows(rows: Dataset, options: TrainingOptions) -> int:
    """How many of the first rows to leave out. They are in order of time.

    Models learn from ever longer stretches, and are checked on the rows that come next. The best
    stretch is taken only where it is shown to be better than all rows.
    """
    rarer = np.flatnonzero(rows.clicked == (rows.clicked.mean() < 0.5))
    if len(rarer) < 3 * _CHECKED_CLICKS:
        return 0
    end = min(int(rarer[-_CHECKED_CLICKS]), int(len(rows) * (1 - _CHECKED_SHARE)))
    checked, scores = rows.take(slice(end, None)), {}
    lengths = len(checked) * 2 ** np.arange(np.log2(end / len(checked)) - 0.5, dtype=int)
    for start in [0, *(end - lengths).tolist()]:
        if has_both_outcomes((stretch := rows.take(slice(start, end))).clicked):
            probabilities, _ = learn(stretch, options).scorer.score_columns(checked.features)
            scores[start] = checked.scored(probabilities)
    best = min(scores, key=lambda start: scores[start].losses.sum(), default=0)
    return best if best and compare(scores[best], scores[0]).result == "better" else 0
