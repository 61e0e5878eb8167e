"""The few rows that a report draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools

MOST_OF_EACH_OUTCOME = 600


@dataclass(frozen=True)
class Points:
    features: pd.DataFrame
    clicked: Bools
    sampled: bool

    @classmethod
    def sample(cls, features: pd.DataFrame, clicked: Bools) -> Self:
        """Each outcome is sampled on its own, or rare clicks would vanish from the plots."""
        generator = np.random.default_rng(0)
        kept = np.concatenate(
            [
                generator.choice(group, min(len(group), MOST_OF_EACH_OUTCOME), replace=False)
                for group in (np.flatnonzero(~clicked), np.flatnonzero(clicked))
            ]
        )
        return cls(features.iloc[kept], clicked[kept], len(kept) < len(clicked))
