"""Log loss and time beside LightGBM and CatBoost, on the public tables in ADCLICK_TEST_DATA."""

import json
import os
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

import pandas as pd

from benchmarks import harness
from benchmarks.harness import ADCLICK

SEEDS = "012"
# The target, the numbers, and the categories; None takes all the other columns.
TABLES: dict[str, tuple[str, list[str], list[str] | None]] = {
    "avazu.csv": ("click", [], None),
    "criteo.tsv": ("label", [f"I{number}" for number in range(1, 14)], None),
    "bank.csv": ("Subscribed", ["Age", "balance", "Duration"], ["Job", "Poutcome"]),
    "social_network_ads.csv": ("Purchased", ["Age", "EstimatedSalary"], []),
    "Facebook_Ads_2.csv": ("Clicked", ["Time Spent on Site", "Salary"], []),
}
RIVALS = "LightGBM", "CatBoost"


def run(folder: Path, rounds: int) -> None:
    harness.require("ADCLICK_TEST_DATA" in os.environ, "ADCLICK_TEST_DATA is not set")
    python = harness.environment_with("lightgbm==4.7.0", "catboost==1.2.10", "pandas")
    shares = defaultdict(list)
    for name in TABLES:
        results = _results(Path(os.environ["ADCLICK_TEST_DATA"], name), python)
        losses = {who: mean(loss for loss, _ in found) for who, found in results.items()}
        gain = losses["no model"] - min(losses[rival] for rival in RIVALS)
        print(f"\n{name}: log loss, seconds, and the share of the better rival's gain")
        for who, found in results.items():
            shares[who].append((losses["no model"] - losses[who]) / gain)
            seconds = mean(seconds for _, seconds in found)
            print(f"  {who:<20}{losses[who]:8.4f}{seconds:8.1f}{shares[who][-1]:8.1%}")
    print("\nMean share:", ", ".join(f"{who} {mean(found):.1%}" for who, found in shares.items()))


def _results(file: Path, python: str) -> dict[str, list[tuple[float, float]]]:
    target, numbers, categories = TABLES[file.name]
    if categories is None:
        header = pd.read_csv(file, sep=None, engine="python", nrows=0)
        categories = [column for column in header if column not in (target, *numbers)]
    train = [*ADCLICK, "train", str(file), "--json", f"--target={target}"]
    train += [f"--feature={c}" for c in numbers] + [f"--categorical={c}" for c in categories]
    columns = target, json.dumps(numbers), json.dumps(categories)
    results = defaultdict(list)
    for seed in SEEDS:
        for who, options in {"adclick": [], "adclick --plain": ["--plain"]}.items():
            printed, seconds = _timed([*train, f"--seed={seed}", *options])
            evaluation = json.loads(printed)["evaluation"]
            results[who].append((evaluation["log_loss"], seconds))
        for who in RIVALS:
            boost = [python, "-m", "benchmarks.boosting", who, str(file), seed, *columns]
            printed, seconds = _timed(boost)
            results[who].append((float(printed), seconds))
        results["no model"].append((evaluation["baseline"]["log_loss"], 0))
    return results


def _timed(command: list[str]) -> tuple[bytes, float]:
    began = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, env=harness.ENVIRONMENT)
    return done.stdout, time.perf_counter() - began
