"""Generated visitors, for the demo and the benchmarks."""

import numpy as np
import pandas as pd

from adclick.model.inputs import DEFAULT_FEATURES, Target
from adclick.model.scorer import probabilities_of


def generate_visitors(count: int = 1000, seed: int = 0) -> pd.DataFrame:
    """Returns visitors with a time on site, a salary, and a click drawn from a logistic model."""
    generator = np.random.default_rng(seed)
    correlations = [[1, 0.4], [0.4, 1]]
    z_scores = generator.multivariate_normal([0, 0], correlations, count, method="cholesky")
    minutes = (33 + 9 * z_scores[:, 0]).clip(0).round(2)
    salary = (53_000 + 19_000 * z_scores[:, 1]).clip(0).round(2)
    log_odds = -16.26 + 0.2876 * minutes + 0.000128 * salary
    clicked = generator.random(count) < probabilities_of(log_odds)
    minutes_feature, salary_feature = DEFAULT_FEATURES
    return pd.DataFrame(
        {
            minutes_feature.column: minutes,
            salary_feature.column: salary,
            Target().column: clicked.astype(int),
        }
    )
