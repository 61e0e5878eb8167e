"""With a million recorded rows: a scrape of /metrics, and four workers that share SQLite."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from itertools import repeat
from pathlib import Path

from sqlalchemy import insert

from adclick.loop.store.database import Database
from adclick.loop.store.schema import predictions
from adclick.loop.store.writes import new_rows
from adclick.registry.folder import ModelFolder
from adclick.settings import Settings
from adclick.training.demo import generate_visitors
from benchmarks import harness
from benchmarks.harness import VISITOR, Server

ROWS, ROWS_AT_ONCE = 1_000_000, 50_000


def run(folder: Path, rounds: int) -> None:
    harness.train_model()
    _fill(folder)
    port = harness.free_port()
    serve = harness.serve_command(port, "--record", "--click-window", "0")
    with harness.started(serve, port, one_core=False) as server:
        server.wait_for("/health")
        print(f"Slowest idle scrape: {max(_scrape(server) for _ in range(rounds)):.2f} s")
        quiet = server.load("/predict", VISITOR, 5)
        with ThreadPoolExecutor() as pool:
            load = pool.submit(server.load, "/predict", VISITOR, 5)
            scrapes = []
            while not load.done():
                scrapes.append(_scrape(server))
        print(f"Slowest scrape under load: {max(scrapes):.2f} s")
        for title, seen in {"no scrape": quiet, "scrapes back to back": load.result()}.items():
            print(f"With {title}: {seen.per_second:,.0f} requests/s, p99 {seen.p99_ms:.1f} ms")
        harness.require(not server.unrecorded(), "an id was missing")
    with harness.started([*serve, "--workers", "4"], port, one_core=False) as server:
        server.wait_for("/health")
        time.sleep(10)  # for the other workers to start
        seen, unrecorded = server.load("/predict", VISITOR, 20, 64), server.unrecorded()
        print(f"Four workers: {unrecorded} of {seen.requests:,} predictions got no id")


def _fill(folder: Path) -> None:
    model = ModelFolder(folder / "models").load()
    settings = Settings(database_url=None, data_dir=folder / "adclick-data")
    with closing(Database(settings)) as database:
        for seed in range(ROWS // ROWS_AT_ONCE):
            table = generate_visitors(ROWS_AT_ONCE, seed).set_axis([*VISITOR, "clicked"], axis=1)
            visitors = table.to_dict("records")
            probabilities, _ = model.scorer.score_columns(table)
            rows = new_rows(model.card, zip(visitors, probabilities.tolist(), repeat(None)), 0.5)
            for row, visitor in zip(rows, visitors, strict=True):
                row["clicked"] = bool(visitor["clicked"])
            with database.transaction() as connection:
                connection.execute(insert(predictions), rows)


def _scrape(server: Server) -> float:
    began = datetime.now(UTC)
    live = server.ask("/metrics")["live"]
    fresh = live and live["shown"] == ROWS and datetime.fromisoformat(live["until"]) >= began
    harness.require(fresh, "a scrape had no fresh figures")
    return time.time() - began.timestamp()
