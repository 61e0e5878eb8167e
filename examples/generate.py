"""Writes the generated tables in this folder. No row is a real person or a real campaign."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit


def visitors(count: int, seed: int) -> pd.DataFrame:
    """Visitors who click more often the longer they stay and the more they earn."""
    random = np.random.default_rng(seed)
    minutes = random.normal(33, 8, count).clip(1).round(1)
    salary = random.normal(53_000, 15_000, count).clip(1_000).round(-2).astype(int)
    clicked = random.random(count) < expit(-16 + 0.28 * minutes + 0.00013 * salary)
    return pd.DataFrame({"Time Spent on Site": minutes, "Salary": salary, "Clicked": clicked * 1})


def customers(count: int, seed: int) -> pd.DataFrame:
    """Customers who buy more often when older, or on the plan Plus. The country has no effect."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"Customer ID": np.arange(count) + 1001})
    table["Age"] = random.integers(18, 80, count)
    table["Country"] = random.choice(["DE", "FR", "PL"], count)
    table["Plan"] = random.choice(["Free", "Plus"], count)
    chance = expit((table["Age"] - 60) / 12 + 1.5 * (table["Plan"] == "Plus"))
    table["Bought"] = np.where(random.random(count) < chance, "yes", "no")
    return table


def export(seed: int) -> pd.DataFrame:
    """Four weeks of two ads. Mobile prefers A and desktop B, and a click on B sells more often."""
    random = np.random.default_rng(seed)
    levels = {
        "Day": pd.date_range("2026-03-02", periods=28),
        "Ad": ["A", "B"],
        "Device": ["Mobile", "Desktop"],
    }
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    preferred = (table["Device"] == "Mobile") == (table["Ad"] == "A")
    table["Impressions"] = random.integers(500, 2_000, len(table))
    table["Clicks"] = random.binomial(table["Impressions"], np.where(preferred, 0.05, 0.01))
    table["Conversions"] = random.binomial(table["Clicks"], np.where(table["Ad"] == "B", 0.2, 0.08))
    price = random.uniform(0.008, 0.012, len(table))
    table["Amount spent (EUR)"] = (table["Impressions"] * price).round(2)
    return table


if __name__ == "__main__":
    tables = {
        "visitors.csv": visitors(1_000, seed=0),
        "new-visitors.csv": visitors(200, seed=1),
        "customers.csv": customers(600, seed=2),
        "export.csv": export(seed=3),
    }
    for name, table in tables.items():
        table.to_csv(Path(__file__).with_name(name), index=False, lineterminator="\n")
