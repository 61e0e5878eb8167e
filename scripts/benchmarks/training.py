"""`train` beside a notebook and LightGBM, and `predict` beside DuckDB, as whole commands."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from adclick.training.demo import generate_visitors
from benchmarks import harness
from benchmarks.ad_log import CATEGORIES, generate_ad_log
from benchmarks.harness import ADCLICK

_DUCKDB = """
import duckdb
probability = '1 / (1 + exp(16.26 - 0.2876 * "Time Spent on Site" - 0.000128 * Salary))'
duckdb.sql(f"COPY (SELECT *, {probability} AS p, (p >= 0.5)::INT FROM 'table.csv') TO 'duck.csv'")
"""


def run(folder: Path, rounds: int) -> None:
    python = harness.environment_with("lightgbm==4.7.0", "pandas")

    def beside_lightgbm(file: str, target: str, numbers: list[str], levels: list[str]) -> None:
        boost = [python, "-m", "benchmarks.boosting", "LightGBM", file, "0", target]
        commands = {
            "LightGBM": [*boost, json.dumps(numbers), json.dumps(levels)],
            "train": [*ADCLICK, "train", file, "--target", target],
        }
        _compare(f"{Path(file).name}, {len(numbers + levels):,} features", commands, rounds)

    if public := os.environ.get("ADCLICK_TEST_DATA"):
        for name, target in {"bank.csv": "Subscribed", "criteo.tsv": "label"}.items():
            table = pd.read_csv(f"{public}/{name}", sep=None, engine="python").drop(columns=target)
            numbers = list(table.select_dtypes("number"))
            beside_lightgbm(f"{public}/{name}", target, numbers, list(table.drop(columns=numbers)))
    for rows, columns in [(2000, 250), (1000, 750), (1000, 3000)]:
        beside_lightgbm(f"{rows}-rows.csv", "Clicked", _write_numbers(rows, columns), [])
    generate_ad_log(1_000_000).to_csv("million-rows.csv", index=False)
    beside_lightgbm("million-rows.csv", "Clicked", [], CATEGORIES)

    train = [*ADCLICK, "train", "table.csv", "--models=narrow"]
    predict = [*ADCLICK, "predict", "--models=narrow"]
    training = {
        "notebook": [sys.executable, "-m", "benchmarks.notebook", "table.csv"],
        "train": train,
        "train --plain": [*train, "--plain"],
    }
    scoring = {
        "DuckDB": [sys.executable, "-c", _DUCKDB],
        "predict, CSV": [*predict, "table.csv", "--output", "scored.csv"],
        "predict, Parquet": [*predict, "table.parquet", "--output", "scored.parquet"],
    }
    for rows in (1_000_000, 10_000_000):
        _write_table(rows)
        for commands in (training, scoring):
            _compare(f"{rows:,} rows of two numbers", commands, rounds)


def _write_numbers(rows: int, columns: int) -> list[str]:
    """A table in which ten of the numbers matter, and one of those bends. Returns their names."""
    generator = np.random.default_rng(1)
    table = pd.DataFrame(generator.normal(size=(rows, columns)).round(3)).add_prefix("x")
    log_odds = 0.4 * table.iloc[:, :10].sum(axis=1) + 0.5 * table["x0"] ** 2 - 1
    clicked = generator.logistic(size=rows) < log_odds
    table.assign(Clicked=clicked.astype(int)).to_csv(f"{rows}-rows.csv", index=False)
    return list(table)


def _compare(title: str, commands: dict[str, list[str]], rounds: int) -> None:
    print(f"\n== {title} ==")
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
