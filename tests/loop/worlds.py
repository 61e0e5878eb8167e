"""Generated visitors and tastes, and feedback written straight into the database."""

import time
from contextlib import closing
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

import adclick
from adclick.loop.store import writes
from adclick.loop.store.database import Database
from adclick.registry.folder import ModelFolder
from adclick.settings import Settings

REGIONS, ADS = [f"r{n}" for n in range(8)], [f"ad{n}" for n in range(10)]
CELLS = pd.DataFrame(product(REGIONS, ADS), columns=["region", "ad"])


def tastes(seed, rate=-3.4):
    """Log-odds by region, then by ad."""
    generator = np.random.default_rng(seed)
    return rate + generator.normal(0, 0.3, 10) + generator.normal(0, 0.4, (8, 10))


def train_on_an_export(log_odds, each=30_000, seed=0):
    """Ten days of each region and ad, which is 24 million impressions by default."""
    table = pd.concat([CELLS] * 10, ignore_index=True).assign(shown=each)
    table["clicks"] = np.random.default_rng(seed).binomial(each, expit(np.tile(log_odds.flat, 10)))
    table.to_csv("export.csv", index=False)
    return adclick.train("export.csv", target="clicks", impressions="shown", models="models")


def chances(version=None):
    """A saved model's probabilities by region, then by ad."""
    return adclick.load("models", version).predict(CELLS)["probability"].to_numpy().reshape(8, 10)


def share_of_the_best(log_odds, version=None):
    truth = expit(log_odds)
    return truth[range(8), chances(version).argmax(axis=1)].sum() / truth.max(axis=1).sum()


def record(visitors, clicked, has_feedback=True, version=None, **stored):
    """Stores a version's prediction for each row, and then the outcomes.

    `stored` has more columns of the table, such as each row's `placement`.
    """
    version = ModelFolder("models").load(version)
    probabilities = version.scorer.score_columns(visitors)[0].tolist()
    scored = [(v, p, None) for v, p in zip(visitors.to_dict("records"), probabilities, strict=True)]
    rows = writes.new_rows(version.model, scored, version.model.threshold)
    for number, row in enumerate(rows):
        row["predicted_at"] += number * 1e-6
    for name, cells in stored.items():
        for row, cell in zip(rows, np.broadcast_to(cells, len(rows)).tolist(), strict=True):
            row[name] = cell
    sent = np.broadcast_to(has_feedback, len(rows))
    outcomes = [(r["id"], bool(c)) for r, c, s in zip(rows, clicked, sent, strict=True) if s]
    with closing(Database(Settings())) as database:
        writes.commit(database, rows, outcomes, [])
    time.sleep(max(0, rows[-1]["predicted_at"] - time.time()))


def show_the_best_ads(log_odds, count, seed, explore=0.1, paused=()):
    """Each visitor sees the current model's best ad, or now and then any that is running."""
    generator, running = np.random.default_rng(seed), np.setdiff1d(range(10), paused)
    region = generator.integers(0, 8, count)
    best = running[chances()[:, running].argmax(axis=1)][region]
    ad = np.where(generator.random(count) < explore, generator.choice(running, count), best)
    record(CELLS.iloc[region * 10 + ad], generator.random(count) < expit(log_odds[region, ad]))
