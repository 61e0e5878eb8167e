"""Who clicks: a segment is named where it differs, and seldom in noise."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from adclick.model.inputs import Categorical
from adclick.tables.dataset import Dataset
from adclick.training.describe.segments import find_segments


def segments(seed, rows, levels, rate, shown=None, spread=0, lift=1):
    """Of a table where `lift` multiplies the rate of level 0, and nothing else matters.

    With `shown`, a row counts about so many impressions, and `spread` scatters the rows' rates.
    """
    generator, columns, features = np.random.default_rng(seed), {}, []
    for name, count in zip("ab", levels, strict=False):
        shares, names = 1 / np.arange(1, count + 1), list(map(str, range(count)))
        codes = generator.choice(count, rows, p=shares / shares.sum())
        columns[name] = pd.Categorical.from_codes(codes, names)
        features.append(Categorical(name=name, column=name, accepts_null=False, levels=names))
    rates = rate * np.where(columns["a"] == "0", lift, 1)
    data = Dataset(pd.DataFrame(columns), generator.random(rows) < rates, np.ones(rows))
    if shown:
        impressions = np.ceil(shown * generator.lognormal(0, 1, rows))
        rates = rates * (generator.gamma(spread**-2, spread**2, rows) if spread else 1)
        clicks = generator.binomial(impressions.astype(int), rates.clip(0, 1))
        data = data.counting(clicks.astype(float), impressions)
    model = SimpleNamespace(features=features, pairs=())
    return find_segments(model, data)


@pytest.mark.slow
@pytest.mark.parametrize(
    "world",
    [
        {"rows": 10_000, "levels": (100, 3), "rate": 0.002},
        {"rows": 2_000, "levels": (8, 3), "rate": 0.3},
        {"rows": 600, "levels": (20, 3), "rate": 0.001, "shown": 30},
        {"rows": 600, "levels": (20, 3), "rate": 0.02, "shown": 3_000, "spread": 0.5},
    ],
)
def test_noise_shows_a_segment_in_about_one_table_of_twenty(world):
    assert 1 <= sum(bool(segments(seed, **world)) for seed in range(150)) <= 14


@pytest.mark.parametrize(
    "world",
    [
        {"rows": 20_000, "levels": (50,), "rate": 0.002, "lift": 4},
        {"rows": 200, "levels": (5,), "rate": 0.02, "shown": 3_000, "spread": 0.5, "lift": 2},
    ],
)
def test_a_real_difference_is_found(world):
    assert [segments(seed, **world)[0].name for seed in range(10)] == ["a is 0"] * 10
