"""adclick beside MLServer, a DataFrame app and a constant, each on one core."""

import json
import os
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import joblib
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from adclick.training.demo import generate_visitors
from benchmarks import calls, harness
from benchmarks.ad_log import CATEGORIES, CODES, generate_ad_log
from benchmarks.calls import Call
from benchmarks.harness import VISITOR

MLSERVER, SECONDS = "1.7.1", 3
SINGLES, CELLS, RANKS = "Requests/s", "Cells/s in JSON batches", "Ranks/s"
FASTEST = "Cells/s in binary batches, or MLServer's fastest"
POSTGRESQL = "ADCLICK_BENCHMARK_DATABASE_URL"

Command = Callable[[int], list[str]]


@dataclass(frozen=True)
class Contender:
    command: Command
    # What its answers must agree with.
    pipeline: str
    single: Call
    more: dict[str, Call] = field(default_factory=dict)


def run(folder: Path, rounds: int, brief: bool = False) -> None:
    # With httptools, it has the same HTTP parser as adclick.
    harness.environment_with(f"mlserver=={MLSERVER}", f"mlserver-sklearn=={MLSERVER}", "httptools")
    narrow, wide = _on_two_numbers(), _on_categories()
    results = defaultdict(list)
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}", file=sys.stderr)
        for name, contender in (narrow | wide).items():
            results[name].append(_measure(contender, 1 if brief else SECONDS))
    for group, rival in ((narrow, "MLServer"), (wide, "MLServer, wide")):
        harness.print_medians({name: results[name] for name in group}, rival)
    print("\nOver adclick's own rate on two numbers")
    for name in wide:
        for title, base in {SINGLES: SINGLES, CELLS: CELLS, RANKS: SINGLES}.items():
            if name.startswith("adclick") and title in results[name][0]:
                pairs = zip(results[name], results["adclick"], strict=True)
                ratios = [ours[title] / usual[base] for ours, usual in pairs]
                spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
                print(f"  {name:<26}{title:<26}{median(ratios):6.2f} ({spread})")


def _on_two_numbers() -> dict[str, Contender]:
    harness.train_model()
    table = generate_visitors(seed=0).set_axis([*VISITOR, "Clicked"], axis=1)
    plain = make_pipeline(StandardScaler(), LogisticRegression())
    mlserver = _mlserver("narrow", plain.fit(table[[*VISITOR]], table["Clicked"]))
    ours, theirs = "models/v1/pipeline.joblib", "narrow/pipeline.joblib"
    rows = generate_visitors(1_000, seed=1).iloc[:, :2].set_axis([*VISITOR], axis=1)
    single, as_json = calls.single(rows), calls.batch(rows)
    as_array = calls.to_mlserver(rows, "FP64")
    batches = {CELLS: as_json, "Cells/s as instances": calls.batch(rows, "instances")}
    contenders = {
        "adclick": Contender(_adclick(), ours, single, {**batches, FASTEST: calls.binary(rows)}),
        "MLServer": Contender(
            mlserver,
            theirs,
            calls.to_mlserver(rows[:1], "FP64"),
            {CELLS: as_array, FASTEST: as_array},
        ),
        "adclick --record": Contender(_adclick("--record"), ours, single),
        "FastAPI with a DataFrame": Contender(_app("dataframe"), theirs, single, {CELLS: as_json}),
        "uvicorn, a constant": Contender(_app("constant"), ours, replace(single, read=None)),
    }
    if url := os.environ.get(POSTGRESQL):
        with_url = ["env", f"ADCLICK_DATABASE_URL={url}"]
        contenders["adclick on PostgreSQL"] = Contender(
            lambda port: [*with_url, *_adclick("--record")(port)], ours, single
        )
    else:
        print(
            f"To measure PostgreSQL too, set {POSTGRESQL} to a scratch database.", file=sys.stderr
        )
    return contenders


def _on_categories() -> dict[str, Contender]:
    contenders = {
        "adclick, wide": _trained_on("wide-model", generate_ad_log),
        "adclick, many levels": _trained_on("large-model", generate_ad_log, 500_000),
        "adclick, codes as numbers": _trained_on("coded-model", _with_numbers_for_codes),
    }
    rows = contenders["adclick, wide"].more[CELLS].rows
    table = generate_ad_log(15_000)
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=10)
    plain = make_pipeline(encoder, LogisticRegression(max_iter=1_000))
    mlserver = _mlserver("wide", plain.fit(table[CATEGORIES].astype(str), table["Clicked"]))
    one, many = (calls.to_mlserver(some, "BYTES") for some in (rows[:1], rows))
    contenders["MLServer, wide"] = Contender(
        mlserver, "wide/pipeline.joblib", one, {CELLS: many, FASTEST: many}
    )
    return contenders


def _trained_on(folder: str, log: Callable[..., pd.DataFrame], count: int = 15_000) -> Contender:
    log(count).to_csv("log.csv", index=False)
    categories = (f"--categorical={name}" for name in CATEGORIES)
    harness.adclick("train", "log.csv", f"--models={folder}", *categories)
    card = json.loads(Path(f"{folder}/v1/model.json").read_text())
    levels = sum(len(feature["levels"]) for feature in card["features"])
    print(f"{folder}: {levels:,} levels in {len(card['parameters']['terms'])} terms")
    rows = log(1_000, seed=1)[CATEGORIES].astype(object)
    ranking = calls.rank(rows[:50], ["c2", "c13", "c16"])
    more = {CELLS: calls.batch(rows), FASTEST: calls.binary(rows), RANKS: ranking}
    pipeline = f"{folder}/v1/pipeline.joblib"
    return Contender(_adclick(f"--models={folder}"), pipeline, calls.single(rows), more)


def _with_numbers_for_codes(rows: int, seed: int = 0) -> pd.DataFrame:
    log = generate_ad_log(rows, seed)
    return log.assign(**{name: log[name].cat.codes.astype(int) + 1_000 for name in CODES})


def _measure(contender: Contender, seconds: int) -> dict[str, float]:
    shutil.rmtree("adclick-data", ignore_errors=True)
    port, single = harness.free_port(), contender.single
    command, began = contender.command(port), time.perf_counter()
    with harness.started(command, port) as server:
        server.wait_for(single.path, single.body)
        start, pipeline = time.perf_counter() - began, joblib.load(contender.pipeline)
        for call in (single, *contender.more.values()):
            if call.read:
                found = call.read(server.ask(call.path, call.body))
                expected = pipeline.predict_proba(call.rows)[:, 1]
                harness.require(np.allclose(found, expected, 0, 1e-9), "an answer was wrong")
        server.load(single.path, single.body, 1)  # to warm up
        load = server.load(single.path, single.body, seconds)
        figures = {SINGLES: load.per_second, "p50, ms": load.p50_ms, "p99, ms": load.p99_ms}
        for title, call in contender.more.items():
            rate = server.load(call.path, call.body, seconds).per_second
            figures[title] = rate if title == RANKS else rate * call.rows.size
        if "--record" in command:
            unrecorded = server.unrecorded()
            harness.require(not unrecorded, f"{unrecorded} predictions got no id")
        return {**figures, "Memory, MB": server.megabytes(), "Seconds to first answer": start}


def _adclick(*options: str) -> Command:
    return lambda port: harness.serve_command(port, *options)


def _app(factory: str) -> Command:
    command = f"-m uvicorn benchmarks.rivals:{factory} --factory --no-access-log"
    quick = "--no-proxy-headers --no-server-header --lifespan off"
    return lambda port: [sys.executable, *f"{command} {quick} --port {port}".split()]


def _mlserver(name: str, pipeline: Pipeline) -> Command:
    """It gets the plainest pipeline for the task, which is quicker than ours."""
    folder = Path(name)
    folder.mkdir()
    joblib.dump(pipeline, folder / "pipeline.joblib")
    model = {
        "name": "clicks",
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "pipeline.joblib"},
        "max_batch_size": 32,
        "max_batch_time": 0.002,
    }
    (folder / "model-settings.json").write_text(json.dumps(model))

    def command(port: int) -> list[str]:
        grpc, metrics, *_ = (other for other in harness.free_ports(3) if other != port)
        ports = {"grpc_port": grpc, "metrics_port": metrics}
        settings = {"host": "127.0.0.1", "http_port": port, "parallel_workers": 0, "debug": False}
        (folder / "settings.json").write_text(json.dumps(settings | ports))
        # scikit-learn would warn of each array.
        return ["env", "PYTHONWARNINGS=ignore", "rival/bin/mlserver", "start", name]

    return command
