"""Signs that the feedback cannot be trusted, or does not cover every kind of visitor."""

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from adclick.errors import DataError
from adclick.loop.retraining.recorded import Recorded
from adclick.model.arrays import Bools, Floats
from adclick.registry.version import Version

_LATEST_VISITORS = 50_000
_REAL_SHARE = 0.05
_FEWEST_EXPECTED = 14
_ENOUGH_FEEDBACK = 15


def check_outcomes(clicked: Bools) -> None:
    """Refuses feedback that lacks either outcome."""
    if clicked.all():
        raise DataError(
            'The feedback holds only clicks. Send "clicked": false whenever an ad is shown.'
        )
    if not clicked.any():
        raise DataError('The feedback holds no click. Check that "clicked": true is being sent.')


def share_without_feedback(recorded: Recorded, current: Version) -> float:
    """Returns the share of the latest visitors who are of a kind that never gets feedback."""
    latest = np.flatnonzero(~recorded.is_untrusted)[-_LATEST_VISITORS:]
    visitors = recorded.visitors.features.iloc[latest]
    probabilities, _ = current.scorer.score_columns(visitors)
    return _uncovered_share(visitors, probabilities, recorded.is_labelled[latest])


def _uncovered_share(traffic: pd.DataFrame, probabilities: Floats, has_feedback: Bools) -> float:
    """Returns the share of the traffic whose kind gets no feedback, or 0 where it is slight.

    A small tree looks for such kinds in half of the rows, and the other half checks what it found.
    Most callers show the ad by the probability, so the tree may split on that too.
    """
    seen = np.random.default_rng(0).random(len(traffic)) < 0.5
    if has_feedback.all() or has_feedback[seen].sum() < _FEWEST_EXPECTED:
        return 0.0
    columns = [_as_numbers(traffic[name], has_feedback, seen) for name in traffic]
    inputs = np.column_stack([probabilities, *columns]).clip(-1e30, 1e30)
    tree = DecisionTreeRegressor(max_leaf_nodes=16, min_samples_leaf=0.02, random_state=0)
    chances = tree.fit(inputs[seen], has_feedback[seen]).predict(inputs[~seen])

    usual = has_feedback.mean()
    hardly_any = min(0.01, usual / 20)
    found = has_feedback[~seen][chances < hardly_any]
    share = len(found) / len(chances)
    if share < _REAL_SHARE or len(found) * usual < _FEWEST_EXPECTED:
        return 0.0
    return share if found.mean() < hardly_any and found.sum() < _ENOUGH_FEEDBACK else 0.0


def _as_numbers(column: pd.Series, has_feedback: Bools, seen: Bools) -> Floats:
    """Encodes each level as its share of feedback, so that one split can part any set of levels."""
    if column.dtype.kind == "f":
        return np.asarray(column)
    codes, levels = pd.factorize(column, use_na_sentinel=False)
    rows, hits = (np.bincount(codes[seen], w, len(levels)) for w in (None, has_feedback[seen]))
    return np.asarray(((hits + has_feedback.mean()) / (rows + 1))[codes])
