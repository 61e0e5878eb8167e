"""The clicks that /rank and `retrain` win in generated worlds, beside Vowpal Wabbit."""

import json
import shutil
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.harness import Server
from benchmarks.world import ADS, SEGMENTS, VISITORS, Round, generate_world

WABBITS = "--epsilon 0.05", "--squarecb", "--squarecb -l 0.05"
_CALLERS = 16


def run(folder: Path, rounds: int) -> None:
    python = harness.environment_with("vowpalwabbit==9.11.9")
    for changes in (False, True):
        shares = defaultdict(list)
        for seed in range(rounds):
            first, *later = generate_world(seed, changes)
            clicks = {"adclick": _serve(first, later, seed), "The best single ad": _single(later)}
            for options in WABBITS:
                wabbit = [python, "-m", "benchmarks.wabbit", str(seed), str(changes), options]
                clicks[f"Vowpal Wabbit {options}"] = json.loads(subprocess.check_output(wabbit))
            best = [during.best_clicks() for during in later]
            for who, won in clicks.items():
                shares[who].append((sum(won) / sum(best), won[-1] / best[-1]))
        print(
            f"\n{'Taste changes halfway' if changes else 'Steady taste':<36}Whole run  Last round"
        )
        for who, found in shares.items():
            whole, last = np.mean(found, axis=0)
            print(f"  {who:<34}{whole:9.1%}{last:12.1%}", flush=True)


def _single(rounds: list[Round]) -> list[float]:
    """Of the ads that are there from the start."""
    ads = range(rounds[0].chances.shape[1])
    return max(([during.expected_clicks(ad) for during in rounds] for ad in ads), key=sum)


def _serve(first: Round, rounds: list[Round], seed: int) -> list[float]:
    for folder in ("models", "adclick-data"):
        shutil.rmtree(folder, ignore_errors=True)
    ads = np.random.default_rng(0).integers(0, first.chances.shape[1], len(first.segments))
    table = pd.DataFrame([SEGMENTS[segment] for segment in first.segments])
    table["ad"] = np.take(ADS, ads)
    table["Clicked"] = [first.clicks(visitor, ad) for visitor, ad in enumerate(ads)]
    table.to_csv("first.csv", index=False)
    harness.adclick("train", "first.csv")
    port, won = harness.free_port(), []
    with harness.started(harness.serve_command(port, "--record"), port, one_core=False) as server:
        for number, during in enumerate(rounds):
            if number:
                harness.adclick("retrain", "--click-window=0")
            current = Path("models/current").read_text().strip()
            while server.wait_for("/health")["model_version"] != current:
                time.sleep(0.05)
            won.append(_play(server, during, f"{seed}-{number}"))
    return won


def _play(server: Server, during: Round, name: str) -> float:
    shown, candidates = (
        np.zeros(VISITORS, int),
        [{"ad": ad} for ad in ADS[: during.chances.shape[1]]],
    )

    def call(first: int) -> None:
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
            ask = partial(harness.ask, connection, "/rank")
            for n in range(first, VISITORS, _CALLERS):
                visitor = SEGMENTS[during.segments[n]]
                body = {"visitor": visitor, "candidates": candidates, "request_id": f"{name}-{n}"}
                shown[n] = ask(body)["chosen"]

    with ThreadPoolExecutor(_CALLERS) as pool:
        list(pool.map(call, range(_CALLERS)))
    outcomes = [
        {"id": f"{name}-{n}", "clicked": during.clicks(n, ad)} for n, ad in enumerate(shown)
    ]
    harness.require(not server.ask("/feedback", outcomes)["unknown"], "an ad was not recorded")
    return during.expected_clicks(shown)
