"""A recorded /rank on one core, beside /predict and Vowpal Wabbit, and what its learning costs."""

import shutil
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.harness import InTurn, Server

SECONDS = 3
_LONGEST_CATCH_UP_SECONDS = 30
_FEATURES = ["--categorical=device", "--categorical=region", "--categorical=ad"]
_ADS = [f"ad{number}" for number in range(50)]
_RATE = "Requests/s"
_CPU = "CPU for a request, µs"
_WABBIT = """
import time
from vowpalwabbit import Workspace
workspace = Workspace("--cb_explore_adf -q UA --squarecb --quiet")
began, count = time.perf_counter(), 30_000
for n in range(count):
    example = ["shared |User device=mobile region=north", *(f"|Action ad={a}" for a in "ABCDEFG")]
    chance = workspace.predict(example)[n % 7]
    example[1 + n % 7] = f"0:{-(n % 50 == 0)}:{chance} {example[1 + n % 7]}"
    workspace.learn(example)
print(count / (time.perf_counter() - began))
"""


@dataclass(frozen=True)
class Case:
    path: str = "/rank"
    # The model folder: "blank" or "trained".
    models: str = "blank"
    ads: int = 7
    slots: int = 1
    names_people: bool = False
    learns: bool = True

    def body(self, visitor: dict[str, str], number: int) -> dict[str, Any]:
        if self.path == "/predict":
            return visitor | {"ad": _ADS[number % self.ads]}
        candidates = [{"ad": ad} for ad in _ADS[: self.ads]]
        body = {"visitor": visitor, "candidates": candidates, "shown": True}
        if self.slots > 1:
            body["slots"] = self.slots
        if self.names_people:
            body["visitor_id"] = f"person-{number}"
        return body


CASES = {
    "/predict": Case("/predict", models="trained"),
    "/rank": Case(),
    "/rank, 3 slots": Case(slots=3),
    "/rank, --no-learn": Case(learns=False),
    "/rank, visitor_id": Case(names_people=True),
    "/rank, 50 ads": Case(ads=50),
    "/rank, trained model": Case(models="trained"),
}


def run(folder: Path, rounds: int) -> None:
    impressions = _impressions()
    impressions.to_csv("impressions.csv", index=False)
    harness.adclick("train", "impressions.csv", "--models=trained", *_FEATURES)
    harness.adclick("declare", "--models=blank", *_FEATURES)
    visitors = impressions[["device", "region"]].to_dict("records")
    python = harness.environment_with("vowpalwabbit==9.11.9")

    results = defaultdict(list)
    for _ in range(rounds):
        for name, case in CASES.items():
            results[name].append(_measure(case, visitors))
        wabbit = ["taskset", "-c", harness.SERVER_CORE, python, "-c", _WABBIT]
        results["Vowpal Wabbit"].append({_RATE: float(subprocess.check_output(wabbit))})

    harness.print_medians(results, "/predict")
    print("\nThe rate of /rank over that of")
    for rival in ("/predict", "/rank, --no-learn", "Vowpal Wabbit"):
        _print_ratio(rival, results["/rank"], results[rival], _RATE)
    print("\nThe cost of 3 slots over that of one")
    _print_ratio("by the rate", results["/rank"], results["/rank, 3 slots"], _RATE)
    _print_ratio("by the CPU", results["/rank, 3 slots"], results["/rank"], _CPU)


def _impressions(count: int = 10_000) -> pd.DataFrame:
    """Generates impressions of 7 ads, in which each device and some regions like one best."""
    generator = np.random.default_rng(0)
    devices = generator.integers(3, size=count)
    regions = generator.integers(20, size=count)
    ads = generator.integers(7, size=count)
    chances = 0.05 + 0.2 * (ads == devices) + 0.3 * (ads == regions)
    columns = {
        "device": [f"device{device}" for device in devices],
        "region": [f"region{region}" for region in regions],
        "ad": [_ADS[ad] for ad in ads],
        "Clicked": generator.binomial(1, chances),
    }
    return pd.DataFrame(columns)


def _measure(case: Case, visitors: list[dict[str, str]]) -> dict[str, float]:
    shutil.rmtree("adclick-data", ignore_errors=True)
    bodies = [case.body(visitor, number) for number, visitor in enumerate(visitors)]
    port = harness.free_port()
    learning = "--learn" if case.learns else "--no-learn"
    command = harness.serve_command(port, "--record", learning, "--models", case.models)
    with harness.started(command, port) as server, ThreadPoolExecutor(1) as clicker:
        server.wait_for(case.path, bodies[0])
        cpu_before = server.cpu_seconds()
        # Only /rank has a second caller, so that the rate of /predict is its best.
        clicking = clicker.submit(_click, server, bodies if case.path == "/rank" else [])
        load = server.load(case.path, InTurn(bodies), SECONDS)
        clicking.result()
        figures = {_RATE: load.per_second, "p99, ms": load.p99_ms}
        figures[_CPU] = (server.cpu_seconds() - cpu_before) / load.requests * 1e6
        harness.require(not server.unrecorded(), "some answers got no id")
        if case.path == "/rank" and case.learns:
            figures["Seconds to catch up"] = _seconds_to_catch_up(server)
        return figures | {"Memory, MB": server.megabytes()}


def _click(server: Server, bodies: list[dict[str, Any]]) -> None:
    """wrk cannot read its answers' ids, so this caller sends the clicks."""
    until = time.monotonic() + SECONDS
    for body in bodies:
        if time.monotonic() > until:
            return
        id_ = server.ask("/rank", body)["id"]
        harness.require(id_, "some answers got no id")
        server.ask("/feedback", {"id": id_, "clicked": True})
        time.sleep(0.02)


def _seconds_to_catch_up(server: Server) -> float:
    began = time.monotonic()
    while time.monotonic() < began + _LONGEST_CATCH_UP_SECONDS:
        metrics = server.ask("/metrics")
        if metrics["learning"]["rows"] >= metrics["service"]["predictions"]:
            return time.monotonic() - began
        time.sleep(0.01)
    raise SystemExit("The benchmark failed: the learner did not catch up.")


def _print_ratio(
    name: str, above: list[dict[str, float]], below: list[dict[str, float]], title: str
) -> None:
    """Prints the median and range, over the rounds, of one figure divided by another."""
    ratios = [ours[title] / theirs[title] for ours, theirs in zip(above, below, strict=True)]
    print(f"  {name:<26}{median(ratios):>14.2f}  ({min(ratios):.2f} to {max(ratios):.2f})")
