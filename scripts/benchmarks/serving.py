"""adclick beside MLServer, a DataFrame app and a constant, each on one core."""

import json
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from adclick.training.sample import generate_visitors
from benchmarks import harness
from benchmarks.harness import VISITOR

MLSERVER = "1.7.1"
BATCH_ROWS = 1_000
SECONDS = 5

ONE = pd.DataFrame([VISITOR])
MANY = generate_visitors(BATCH_ROWS, seed=1).iloc[:, :2].set_axis(list(VISITOR), axis=1)


@dataclass(frozen=True)
class Call:
    path: str
    body: Any
    # Finds the probabilities in an answer.
    read: Callable[[Any], Any] | None


@dataclass(frozen=True)
class Contender:
    command: Callable[[int], list[str]]
    single: Call
    batches: dict[str, Call]


def run(folder: Path, rounds: int) -> None:
    harness.train_model()
    contenders = _contenders()
    results = defaultdict(list)
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}", file=sys.stderr)
        for name, contender in contenders.items():
            results[name].append(_measure(contender))
    harness.print_medians(results, "MLServer")


def _contenders() -> dict[str, Contender]:
    def ours(*options: str) -> Callable[[int], list[str]]:
        return lambda port: harness.serve_command(port, *options)

    def plain(factory: str) -> Callable[[int], list[str]]:
        command = f"-m uvicorn benchmarks.rivals:{factory} --factory --no-access-log"
        quick = "--no-proxy-headers --no-server-header --lifespan off"
        return lambda port: [sys.executable, *f"{command} {quick} --port {port}".split()]

    def batch(body: Any) -> Call:
        return Call("/predict/batch", body, lambda answer: answer["probabilities"])

    single = Call("/predict", VISITOR, lambda answer: [answer["probability"]])
    columns = {"Rows/s in batches": batch({"columns": MANY.to_dict("list")})}
    instances = {"Rows/s in batches of instances": batch({"instances": MANY.to_dict("records")})}
    return {
        "adclick": Contender(ours(), single, columns | instances),
        "MLServer": Contender(_mlserver(), _infer(ONE), dict.fromkeys(columns, _infer(MANY))),
        "adclick --record": Contender(ours("--record"), single, {}),
        "FastAPI with a DataFrame": Contender(plain("dataframe"), single, columns),
        "uvicorn, a constant": Contender(plain("constant"), Call("/predict", VISITOR, None), {}),
    }


def _measure(contender: Contender) -> dict[str, float]:
    shutil.rmtree("adclick-data", ignore_errors=True)
    port, single = harness.free_port(), contender.single
    command, began = contender.command(port), time.perf_counter()
    with harness.started(command, port) as server:
        answer = server.wait_for(single.path, single.body)
        start = time.perf_counter() - began
        _check(single, answer, ONE)
        server.load(single.path, single.body, 1)  # to warm up
        load = server.load(single.path, single.body, SECONDS)
        figures = {"Requests/s": load.per_second, "p50, ms": load.p50_ms, "p99, ms": load.p99_ms}
        for title, call in contender.batches.items():
            _check(call, server.ask(call.path, call.body), MANY)
            figures[title] = server.load(call.path, call.body, SECONDS).per_second * BATCH_ROWS
        if "--record" in command:
            unrecorded = server.unrecorded()
            harness.require(not unrecorded, f"{unrecorded} predictions got no id")
        return {**figures, "Memory, MB": server.megabytes(), "Seconds to first answer": start}


def _check(call: Call, answer: Any, rows: pd.DataFrame) -> None:
    if call.read:
        expected = joblib.load("models/v1/pipeline.joblib").predict_proba(rows)[:, 1]
        harness.require(np.allclose(call.read(answer), expected, 0, 1e-9), "an answer was wrong")


def _mlserver() -> Callable[[int], list[str]]:
    # With httptools, it has the same HTTP parser as adclick.
    harness.environment_with(f"mlserver=={MLSERVER}", f"mlserver-sklearn=={MLSERVER}", "httptools")
    model = {
        "name": "clicks",
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "pipeline.joblib"},
        "max_batch_size": 32,
        "max_batch_time": 0.002,
    }
    folder = Path(shutil.copytree("models/v1", "mlserver-model"))
    (folder / "model-settings.json").write_text(json.dumps(model))

    def command(port: int) -> list[str]:
        ports = {"grpc_port": harness.free_port(), "metrics_port": harness.free_port()}
        settings = {"host": "127.0.0.1", "http_port": port, "parallel_workers": 0, "debug": False}
        (folder / "settings.json").write_text(json.dumps(settings | ports))
        # It is given arrays, its fastest form, and scikit-learn would warn of each.
        return ["env", "PYTHONWARNINGS=ignore", "rival/bin/mlserver", "start", str(folder)]

    return command


def _infer(rows: pd.DataFrame) -> Call:
    data = rows.to_numpy(float).ravel().tolist()
    body = {
        "inputs": [{"name": "rows", "shape": rows.shape, "datatype": "FP64", "data": data}],
        "outputs": [{"name": "predict_proba"}],
    }
    return Call("/v2/models/clicks/infer", body, lambda answer: answer["outputs"][0]["data"][1::2])
