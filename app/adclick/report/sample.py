"""The few rows that a report draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools, Floats

MOST_OF_EACH_OUTCOME = 600


@dataclass(frozen=True)
class Points:
    features: pd.DataFrame
    clicked: Bools
    sampled: bool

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
        return cls(features.iloc[kept], clicked[kept], len(kept) < weights.sum())
