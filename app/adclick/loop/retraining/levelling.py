"""Weights under which a model learns what ads and visitors do within a placement.

An ad that runs mostly in a placement with many clicks would otherwise get the credit for them. One
logistic regression tells the two apart, by the ads that run in more than one placement:

    log-odds = the placement's shift + an effect for each feature + slope * the model's log-odds
"""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from adclick.evaluation.scores import Scores
from adclick.loop.results.strata import SHIFT_VARIANCE, Strata, levelled_weights
from adclick.model.arrays import Codes, Floats
from adclick.tables.dataset import has_both_outcomes

_MOST_COLUMNS = 1000
_BINS = 10
# Larger columns are penalised less. So the features keep an effect that could as well be theirs,
# as where the placement is a feature too.
_FEATURE_SCALE = 10


def weights_within_placements(features: pd.DataFrame, scores: Scores, strata: Strata) -> Floats:
    """Returns a weight for each impression. With one placement, they stay as they are."""
    if not strata.are_several or not has_both_outcomes(scores.clicked):
        return scores.weights
    # Both arrays have a row for each impression, and a 1 in the column of each of its values.
    placements = OneHotEncoder().fit_transform(strata.codes[:, None])
    codes = np.column_stack([_as_codes(features[name]) for name in features])
    columns_per_feature = max(2, _MOST_COLUMNS // len(features.columns))
    values = OneHotEncoder(max_categories=columns_per_feature).fit_transform(codes)

    log_odds = scores.log_odds - scores.log_odds.mean()
    design = sparse.hstack([placements, _FEATURE_SCALE * values, log_odds[:, None]], format="csr")
    regression = LogisticRegression(C=SHIFT_VARIANCE, solver="newton-cholesky", tol=1e-7)
    regression.fit(design, scores.clicked)
    # The placements' columns come first in the design.
    shift_of_placement = regression.coef_[0, : placements.shape[1]]
    shifts = placements @ shift_of_placement
    return levelled_weights(scores.weights, scores.clicked, shifts)


def _as_codes(column: pd.Series) -> Codes:
    """Numbers a category's levels, or a number's deciles. An empty cell is -1."""
    if column.dtype.kind == "f":
        column = np.ceil(_BINS * column.rank(pct=True))
    codes, _ = pd.factorize(column)
    return np.asarray(codes)
