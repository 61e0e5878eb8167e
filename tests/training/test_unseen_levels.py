"""A level that training never saw scores like the average visitor's level."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import adclick

LEVELS = {"ad": list("ABCD"), "device": ["phone", "desktop", "tv"]}


def totals(seed):
    """Generated daily totals, in which the ad acts together with the device and with age."""
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        product(range(6), *LEVELS.values(), [20, 35, 50, 65]), columns=["day", *LEVELS, "age"]
    )
    ad, device = (pd.factorize(table[name])[0] for name in LEVELS)
    log_odds = generator.uniform(-5, -1) + generator.normal(0, 0.6, (4, 3))[ad, device]
    log_odds += generator.normal(0, 0.02, 4)[ad] * (table["age"] - 40)
    share = generator.dirichlet([2] * 4)[ad] * generator.dirichlet([2] * 3)[device]
    table["shown"] = (10 ** generator.uniform(4, 7) * share).round().astype(int) + 10
    return table.assign(clicks=generator.binomial(table["shown"], expit(log_odds)))


def trained(table, **options):
    columns = {"features": "age", "categorical": list(LEVELS)}
    return adclick.train(table, target="clicks", impressions="shown", **columns, **options)


def log_odds(model, rows):
    return logit(model.predict(rows)["probability"].to_numpy())


@pytest.fixture(autouse=True)
def without_repeated_folds(monkeypatch):
    monkeypatch.setattr("adclick.training.testing.MOST_ROWS", 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_an_unseen_level_is_the_mean_of_the_known_ones_by_their_impressions(seed):
    table, plain = totals(seed), seed == 0
    model = trained(table, test_size=0, plain=plain)
    assert ("pair" in {term.kind for term in model.card.parameters.terms}) != plain
    rows = table[table["day"] == 0]
    for name in LEVELS:
        shares = table.groupby(name)["shown"].sum() / table["shown"].sum()
        for visitors in (rows, rows.assign(**dict.fromkeys(LEVELS, "unseen"))):
            mean = sum(
                share * log_odds(model, visitors.assign(**{name: level}))
                for level, share in shares.items()
            )
            found = log_odds(model, visitors.assign(**{name: "unseen"}))
            assert found == pytest.approx(mean, abs=1e-9)


def test_a_few_rare_levels_do_not_move_an_unseen_one():
    table = totals(seed=1)
    rare = table[:8].assign(device=[f"rare {n}" for n in range(8)], shown=2, clicks=0)
    usual, with_rare = (trained(t, test_size=0) for t in (table, pd.concat([table, rare])))
    rows = table.assign(device="unseen")
    assert log_odds(with_rare, rows) == pytest.approx(log_odds(usual, rows), abs=0.01)
