"""`train` beside a notebook and LightGBM, and `predict`, on millions of rows."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from adclick.training.sample import generate_visitors
from benchmarks import harness
from benchmarks.ad_log import CATEGORIES, generate_ad_log
from benchmarks.harness import ADCLICK


def run(folder: Path, rounds: int) -> None:
    train = [*ADCLICK, "train", "table.csv"]
    commands = {
        "notebook": [sys.executable, "-m", "benchmarks.notebook", "table.csv"],
        "train": train,
        "train --plain": [*train, "--plain"],
        "predict, CSV": [*ADCLICK, "predict", "table.csv", "--output", "scored.csv"],
        "predict, Parquet": [*ADCLICK, "predict", "table.parquet", "--output", "scored.parquet"],
    }
    for rows in (1_000_000, 10_000_000):
        _write_table(rows)
        _compare(f"{rows:,} rows of two numbers", commands, rounds)

    python = harness.environment_with("lightgbm==4.7.0", "pandas")
    boost = [python, "-m", "benchmarks.boosting", "LightGBM", "table.csv", "0", "Clicked", "[]"]
    commands = {"LightGBM": [*boost, json.dumps(CATEGORIES)], "train": train}
    for rows in (1_000_000, 5_000_000):
        generate_ad_log(rows).to_csv("table.csv", index=False)
        _compare(f"{rows:,} rows of 21 categories", commands, rounds)


def _compare(title: str, commands: dict[str, list[str]], rounds: int) -> None:
    print(f"\n== {title}, {Path('table.csv').stat().st_size / 1e6:.0f} MB of CSV ==")
    results = defaultdict(list)
    for _ in range(rounds):
        for name, command in commands.items():
            results[name].append(harness.measure(command))
    harness.print_medians(results, next(iter(commands)))


def _write_table(rows: int) -> None:
    table = generate_visitors(rows)
    table.insert(0, "Visitor", "visitor-" + pd.RangeIndex(rows).astype(str))
    countries = ["Germany", "United States", "Brazil", "New Zealand", "South Africa"]
    table.insert(1, "Country", np.random.default_rng(0).choice(countries, rows))
    table.to_csv("table.csv", index=False)
    table.to_parquet("table.parquet")
