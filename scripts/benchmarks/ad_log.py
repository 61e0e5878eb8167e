"""A generated ad log of Avazu's shape: 21 categories, some with thousands of levels."""

import numpy as np
import pandas as pd

_LEVELS = (
    24,
    7,
    7,
    3000,
    4000,
    26,
    4000,
    300,
    36,
    80_000,
    5000,
    5,
    4,
    2000,
    8,
    9,
    400,
    4,
    68,
    170,
    60,
)
CATEGORIES = [f"c{number}" for number in range(len(_LEVELS))]
# Where Avazu has numbers for codes.
CODES = [*CATEGORIES[:3], *CATEGORIES[11:]]
_PAIRS = (0, 2), (5, 11), (12, 20)


def generate_ad_log(rows: int, seed: int = 0) -> pd.DataFrame:
    """Every seed draws from the same world, in which about a quarter click."""
    world, generator = np.random.default_rng(1), np.random.default_rng([2, seed])
    log_odds, codes, columns = np.full(rows, -1.5), [], {}
    for name, levels in zip(CATEGORIES, _LEVELS, strict=True):
        shares = np.arange(1, levels + 1) ** -1.3
        codes.append(generator.choice(levels, rows, p=shares / shares.sum()))
        effects = world.normal(0, 0.2, levels)
        log_odds += effects[codes[-1]] - effects @ shares / shares.sum()
        labels = [f"{label:08x}" for label in world.choice(2**32, levels, replace=False)]
        columns[name] = pd.Categorical.from_codes(codes[-1], labels)
    for first, second in _PAIRS:
        effects = world.normal(0, 0.3, (_LEVELS[first], _LEVELS[second]))
        log_odds += effects[codes[first], codes[second]]
    clicked = generator.random(rows) < 1 / (1 + np.exp(-log_odds))
    return pd.DataFrame({"Clicked": clicked.astype(int), **columns})
