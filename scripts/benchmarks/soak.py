"""Requests across promotions and rollbacks; memory and /health under load."""

import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from adclick.registry.folder import ModelFolder
from benchmarks import harness
from benchmarks.floods import check_limits, flood
from benchmarks.harness import VISITOR, Server

REQUESTS, CHANGES, CALLERS = 100_000, 20, 4
MEMORY_REQUESTS = 1_000_000


def run(folder: Path, rounds: int, brief: bool = False) -> None:
    share = 0.2 if brief else 1
    for seed in range(4):
        harness.train_model(seed)
    port = harness.free_port()
    serve = harness.serve_command(port)
    with harness.started(serve, port) as server:
        server.wait_for("/health")
        _watch_memory(server, share * MEMORY_REQUESTS)
        _watch_health(server)
    with harness.started(["env", "ADCLICK_REQUEST_TIMEOUT=2", *serve], port) as server:
        server.wait_for("/health")
        check_limits(server, timeout=2)
    # So that the first connections of the flood are still held when the last arrive.
    with harness.started(["env", "ADCLICK_REQUEST_TIMEOUT=300", *serve], port) as server:
        server.wait_for("/health")
        flood(server)
    with harness.started([*serve, "--workers", "2"], port, one_core=False) as server:
        server.wait_for("/health")
        _change_models(server, ModelFolder(folder / "models"), share * REQUESTS)


def _watch_memory(server: Server, requests: float) -> None:
    answered = 0
    while answered < requests:
        answered += server.load("/predict", VISITOR, 5).requests
        print(f"After {answered:,} requests: {server.megabytes():.1f} MB")


def _watch_health(server: Server) -> None:
    waits = []
    with ThreadPoolExecutor() as pool:
        batches = pool.submit(
            server.load, "/predict/batch", {"instances": [VISITOR] * 10_000}, 10, 64
        )
        while not batches.done():
            began = time.perf_counter()
            server.ask("/health")
            waits.append(time.perf_counter() - began)
            time.sleep(0.05)
    print(f"Slowest /health during {batches.result().requests:,} full batches: {max(waits):.3f} s")


def _change_models(server: Server, models: ModelFolder, requests: float) -> None:
    pipelines = {v: joblib.load(f"models/{v}/pipeline.joblib") for v in models.versions()}
    answers: list[tuple[dict[str, float], Any]] = []
    changing = True

    def call(seed: int) -> None:
        draw = random.Random(seed).uniform
        with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
            while changing or len(answers) < requests:
                visitor = {"time_on_site": draw(5, 60), "salary": draw(0, 100_000)}
                answers.append((visitor, harness.ask(connection, "/predict", visitor)))

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(call, seed) for seed in range(CALLERS)]
        try:
            statuses = Counter(_change(server, models, step) for step in range(CHANGES))
        finally:
            changing = False
    for caller in callers:
        caller.result()  # raises where any request failed

    by_version = defaultdict(list)
    for visitor, answer in answers:
        by_version[answer["model_version"]].append({**visitor, "given": answer["probability"]})
    for version, rows in sorted(by_version.items()):
        table = pd.DataFrame(rows)
        given = table.pop("given")
        right = np.allclose(given, pipelines[version].predict_proba(table)[:, 1], 0, 1e-9)
        harness.require(right, f"an answer from {version} was wrong")
        print(f"{version}: {len(rows):,} answers, all right")
    print(f"{len(answers):,} requests, none failed. /health after each change: {dict(statuses)}")


def _change(server: Server, models: ModelFolder, step: int) -> str:
    """Promote, promote, roll back, and so on; once, damage the version just promoted."""
    if step % 3 == 2:
        models.rollback()
    elif step == 10:
        models.promote("v1")
        Path("models/v1/pipeline.joblib").write_bytes(b"damaged")
    else:
        others = [version for version in ("v2", "v3", "v4") if version != models.current()]
        models.promote(random.Random(step).choice(others))
    time.sleep(2)
    health = server.ask("/health")
    harness.require(step == 10 or health["model_version"] == models.current(), "a switch was late")
    return str(health["status"])
