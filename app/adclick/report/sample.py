"""The rows of a report, and the few of them that it draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools, Floats

MOST_OF_EACH_OUTCOME = 600


@dataclass(frozen=True)
class Rows:
    features: pd.DataFrame
    clicked: Bools
    # How many impressions each row stands for.
    weights: Floats


@dataclass(frozen=True)
class Points:
    """A sample to draw as marks. Whatever is counted comes from `table`, which has every row."""

    features: pd.DataFrame
    clicked: Bools
    sampled: bool
    table: Rows

    @classmethod
    def sample(cls, features: pd.DataFrame, clicked: Bools, weights: Floats) -> Self:
        """Each outcome is sampled on its own, or rare clicks would vanish from the plots."""
        generator = np.random.default_rng(0)
        kept = []
        for rows in (np.flatnonzero(~clicked), np.flatnonzero(clicked)):
            impressions = weights[rows]
            count = min(round(impressions.sum()), MOST_OF_EACH_OUTCOME)
            if impressions.sum() == len(rows):
                kept += generator.choice(rows, count, replace=False).tolist()
            else:
                kept += generator.choice(rows, count, p=impressions / impressions.sum()).tolist()
        table = Rows(features, clicked, weights)
        return cls(features.iloc[kept], clicked[kept], len(kept) < weights.sum(), table)
