"""`train` beside a plain notebook, and `predict`, on 1 and 10 million rows."""

import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from adclick.training.sample import generate_visitors
from benchmarks import harness
from benchmarks.harness import ADCLICK

# A child's peak memory starts at its parent's, so a small process stands between.
_PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(folder: Path, rounds: int) -> None:
    commands = {
        "notebook": [sys.executable, "-m", "benchmarks.notebook", "table.csv"],
        "train": [*ADCLICK, "train", "table.csv"],
        "predict, CSV": [*ADCLICK, "predict", "table.csv", "--output", "scored.csv"],
        "predict, Parquet": [*ADCLICK, "predict", "table.parquet", "--output", "scored.parquet"],
    }
    for rows in (1_000_000, 10_000_000):
        _write_table(rows)
        print(f"\n== {rows:,} rows, {Path('table.csv').stat().st_size / 1e6:.0f} MB of CSV ==")
        results = defaultdict(list)
        for _ in range(rounds):
            for name, command in commands.items():
                results[name].append(_measure(command))
        harness.print_medians(results, "notebook")


def _write_table(rows: int) -> None:
    table = generate_visitors(rows)
    table.insert(0, "Visitor", "visitor-" + pd.RangeIndex(rows).astype(str))
    countries = ["Germany", "United States", "Brazil", "New Zealand", "South Africa"]
    table.insert(1, "Country", np.random.default_rng(0).choice(countries, rows))
    table.to_csv("table.csv", index=False)
    table.to_parquet("table.parquet")


def _measure(command: list[str]) -> dict[str, float]:
    began = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", _PEAK_OF, *command], env=harness.ENVIRONMENT
    )
    return {"Seconds": time.perf_counter() - began, "Peak memory, MB": int(peak) * 1024 / 1e6}
