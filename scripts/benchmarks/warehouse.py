"""Training from, and scoring inside, DuckDB and Spark; and the memory and loss of a sample."""

import json
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb

import adclick
from benchmarks import harness
from benchmarks.ad_log import generate_ad_log
from benchmarks.harness import ADCLICK

DUCKDB_ROWS, FILE_ROWS, WHOLE_ROWS, SPARK_ROWS = 50_000_000, 20_000_000, 5_000_000, 5_000_000
_PART_ROWS = 2_500_000


def run(folder: Path, rounds: int) -> None:
    (folder / "log").mkdir()
    for part in range(DUCKDB_ROWS // _PART_ROWS):
        generate_ad_log(_PART_ROWS, seed=part).to_parquet(f"log/{part:02}.parquet")
    generate_ad_log(1_000_000, seed=1000).to_parquet("test.parquet")
    _files()
    _duckdb(rounds)
    _spark(folder, rounds)


def _files() -> None:
    for rows, options in [(FILE_ROWS, []), (WHOLE_ROWS, []), (WHOLE_ROWS, ["--max-rows=9999999"])]:
        duckdb.sql(f"COPY (FROM 'log/*.parquet' LIMIT {rows}) TO 'log.csv'")
        _train(f"{rows:,} rows of CSV {' '.join(options)}", "log.csv", *options)


def _duckdb(rounds: int) -> None:
    with duckdb.connect("ads.duckdb") as connection:
        connection.execute("CREATE TABLE log AS FROM 'log/*.parquet'")
    _train(f"{DUCKDB_ROWS:,} rows in DuckDB", "duckdb:///ads.duckdb", "--table=log")
    with duckdb.connect("ads.duckdb") as connection:
        _score(
            "duckdb",
            lambda query: connection.execute(f"CREATE OR REPLACE TABLE out AS {query}"),
            rounds,
        )


def _spark(folder: Path, rounds: int) -> None:
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    options = {
        "spark.ui.enabled": "false",
        "spark.driver.memory": "4g",
        "spark.executor.memory": "3g",
    }
    # Two executors, each a process with one core.
    spark = SparkSession.builder.master("local-cluster[2,1,3072]").config(map=options).getOrCreate()
    parts = sorted(map(str, folder.glob("log/*")))[: SPARK_ROWS // _PART_ROWS]
    (log := spark.read.parquet(*parts)).createOrReplaceTempView("log")
    began = time.perf_counter()
    adclick.train(log, models="models")
    print(f"\n{SPARK_ROWS:,} rows on Spark: {time.perf_counter() - began:.0f} s, {_gain()}")
    _score(
        "spark", lambda query: spark.sql(query).write.parquet(f"{folder}/out", "overwrite"), rounds
    )
    spark.stop()


def _train(title: str, *arguments: str) -> None:
    figures = harness.measure([*ADCLICK, "train", *arguments])
    print(f"\n{title}: {figures['Seconds']:.0f} s, {figures['Peak memory, MB']:,.0f} MB, {_gain()}")


def _gain() -> str:
    """The newest model's gain in log loss, on a million other rows."""
    command = [*ADCLICK, "evaluate", "test.parquet", "--json", f"--version={_newest()}"]
    found = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["evaluation"]
    return f"gain {found['baseline']['log_loss'] - found['log_loss']:.5f}"


def _score(dialect: str, store: Callable[[str], Any], rounds: int) -> None:
    scoring = adclick.load(version=_newest()).sql(dialect, "log")
    results = defaultdict(list)
    for _ in range(rounds):
        for name, query in {"copy": "SELECT * FROM log", "score": scoring}.items():
            began = time.perf_counter()
            store(query)
            results[name].append({"Seconds": time.perf_counter() - began})
    harness.print_medians(results, "copy")


def _newest() -> str:
    return Path("models/highest").read_text().strip()
