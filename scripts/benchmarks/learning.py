"""A recorded /rank on one core, beside Vowpal Wabbit, and what its learning costs."""

import shutil
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Server

SECONDS = 3
RANKING = {
    "visitor": {"device": "mobile", "region": "north"},
    "candidates": [{"ad": ad} for ad in "ABCDEFG"],
    "shown": True,
}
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


def run(folder: Path, rounds: int) -> None:
    harness.adclick("declare", "--categorical=device", "--categorical=region", "--categorical=ad")
    python, results = harness.environment_with("vowpalwabbit==9.11.9"), defaultdict(list)
    for _ in range(rounds):
        for option in ("--learn", "--no-learn"):
            results[option].append(_measure(option))
        rate = subprocess.check_output(
            ["taskset", "-c", harness.SERVER_CORE, python, "-c", _WABBIT]
        )
        results["Vowpal Wabbit"].append({"Ranks/s": float(rate)})
    for rival in ("--no-learn", "Vowpal Wabbit"):
        harness.print_medians(results, rival)


def _measure(option: str) -> dict[str, float]:
    shutil.rmtree("adclick-data", ignore_errors=True)
    port = harness.free_port()
    command = harness.serve_command(port, "--record", option)
    with harness.started(command, port) as server, ThreadPoolExecutor(1) as clicker:
        server.wait_for("/rank", RANKING)
        clicking = clicker.submit(_click, server, time.monotonic() + SECONDS)
        load = server.load("/rank", RANKING, SECONDS)
        clicking.result()
        ended, figures = time.monotonic(), {"Ranks/s": load.per_second, "p99, ms": load.p99_ms}
        harness.require(not server.unrecorded(), "some choices got no id")
        while (metrics := server.ask("/metrics"))["learning"]:
            if metrics["learning"]["rows"] == metrics["service"]["predictions"]:
                figures["Seconds to catch up"] = time.monotonic() - ended
                break
        return figures | {"Memory, MB": server.megabytes()}


def _click(server: Server, until: float) -> None:
    """wrk cannot read its answers' ids, so this caller sends the clicks."""
    while time.monotonic() < until:
        server.ask("/feedback", {"id": server.ask("/rank", RANKING)["id"], "clicked": True})
        time.sleep(0.02)
