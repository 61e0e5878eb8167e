"""With a million recorded rows: a scrape of /metrics, and four workers that share SQLite."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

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


class _Scrape(NamedTuple):
    seconds: float
    # Where the database takes long, the service answers with the last figures that it finished.
    is_fresh: bool


def run(folder: Path, rounds: int) -> None:
    harness.train_model()
    _fill(folder)
    port = harness.free_port()
    serve = harness.serve_command(port, "--record", "--click-window", "0")
    with harness.started(serve, port, one_core=False) as server:
        server.wait_for("/health")
        _print_scrapes("Idle", [_scrape(server) for _ in range(rounds)])
        quiet = server.load("/predict", VISITOR, 5)
        with ThreadPoolExecutor() as pool:
            load = pool.submit(server.load, "/predict", VISITOR, 5)
            scrapes = []
            while not load.done():
                scrapes.append(_scrape(server))
        _print_scrapes("Under load", scrapes)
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


def _scrape(server: Server) -> _Scrape:
    began = datetime.now(UTC)
    live = server.ask("/metrics")["live"]
    harness.require(not live or live["shown"] == ROWS, "a scrape miscounted the rows")
    is_fresh = bool(live) and datetime.fromisoformat(live["until"]) >= began
    return _Scrape(time.time() - began.timestamp(), is_fresh)


def _print_scrapes(title: str, scrapes: list[_Scrape]) -> None:
    slowest = max(scrape.seconds for scrape in scrapes)
    fresh = sum(scrape.is_fresh for scrape in scrapes)
    print(f"{title}: the slowest scrape took {slowest:.2f} s; {fresh} of {len(scrapes)} were fresh")
