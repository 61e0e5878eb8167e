"""Finding where in the feedback tastes changed, so that what came before counts for less."""

import numpy as np

from adclick.evaluation.uncertainty import compare
from adclick.ingest.dataset import Dataset
from adclick.training.learn import Learner
from adclick.training.split import has_both_outcomes

_CHECKED_CLICKS, _CHECKED_SHARE = 150, 0.02


def outdated_rows(rows: Dataset, learner: Learner) -> int:
    """How many of the first rows are from before a change of taste. They are in order of time.

    Models learn from ever longer stretches, and are checked on the rows that come next. The best
    stretch is taken only where it is shown to rank those better than all rows do.
    """
    rarer = np.flatnonzero(rows.clicked == (rows.clicked.mean() < 0.5))
    if len(rarer) < 3 * _CHECKED_CLICKS:
        return 0
    end = min(int(rarer[-_CHECKED_CLICKS]), int(len(rows) * (1 - _CHECKED_SHARE)))
    checked, starts = rows.take(slice(end, None)), [0]
    length = len(checked)
    while 1.4 * length < end:
        starts.append(end - length)
        length *= 2
    scores = {}
    for start in starts:
        if has_both_outcomes((stretch := rows.take(slice(start, end))).clicked):
            probabilities, _ = learner(stretch).scorer.score_columns(checked.features)
            scores[start] = checked.scored(probabilities).at_the_true_rate()
    best = min(scores, key=lambda start: scores[start].losses.sum(), default=0)
    return best if best and compare(scores[best], scores[0]).result == "better" else 0
