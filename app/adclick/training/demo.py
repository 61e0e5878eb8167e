"""Generated visitors, for the demo and the benchmarks."""

import numpy as np
import pandas as pd

from adclick.model.inputs import DEFAULT_FEATURES, Target
from adclick.model.scorer import probabilities_of


def generate_visitors(count: int = 1000, seed: int = 0) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    standard = generator.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], count, method="cholesky")
    minutes, salary = (standard * [9, 19_000] + [33, 53_000]).clip(0).round(2).T
    log_odds = -16.26 + 0.2876 * minutes + 0.000128 * salary
    clicked = generator.random(count) < probabilities_of(log_odds)
    columns = [*(feature.column for feature in DEFAULT_FEATURES), Target().column]
    return pd.DataFrame(dict(zip(columns, (minutes, salary, clicked.astype(int)), strict=True)))
