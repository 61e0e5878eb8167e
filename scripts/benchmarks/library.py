"""`Model.predict` beside the saved scikit-learn pipeline, on one row and on many."""

import timeit
from collections import defaultdict
from functools import partial
from pathlib import Path

import joblib
import numpy as np

import adclick
from adclick.training.demo import generate_visitors
from benchmarks import harness
from benchmarks.ad_log import CATEGORIES, generate_ad_log


def run(folder: Path, rounds: int) -> None:
    ad_log = generate_ad_log(200_000).astype(dict.fromkeys(CATEGORIES, "str"))
    for title, table in {
        "two numbers": generate_visitors(200_000),
        "21 categories": ad_log,
    }.items():
        model = adclick.train(table[:20_000], models=title)
        pipeline = joblib.load(folder / title / "v1/pipeline.joblib")
        for rows in (table[-1:], table):
            ours, theirs = model.predict(rows)["probability"], pipeline.predict_proba(rows)[:, 1]
            harness.require(np.allclose(ours, theirs, 0, 1e-9), "the answers differ")
            results = defaultdict(list)
            for _ in range(rounds):
                for name, call in {
                    "pipeline": pipeline.predict_proba,
                    "adclick": model.predict,
                }.items():
                    calls, seconds = timeit.Timer(partial(call, rows)).autorange()
                    results[name].append({f"{len(rows):,} of {title}, ms": 1000 * seconds / calls})
            harness.print_medians(results, "pipeline")
