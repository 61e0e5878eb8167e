"""What a poll, a restart and a scrape cost after a year of /rank, beside their cost after a day."""

import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import psycopg
from sqlalchemy import make_url, text, update

from adclick.loop.policy.learner import Learner
from adclick.loop.policy.stored import as_bytes
from adclick.loop.results.period import read_results
from adclick.loop.results.recent import read_recent
from adclick.loop.store import policies, writes
from adclick.loop.store.choice import Choice, Choices
from adclick.loop.store.database import Database
from adclick.loop.store.schema import clock
from adclick.registry.card import Definition
from adclick.registry.folder import ModelFolder
from adclick.settings import Settings
from benchmarks import harness

ROWS = 10_000_000
# The live figures cover a day, so both databases have this many rows in their last one.
ROWS_OF_THE_DAY = 10_000
CLICK_WINDOW = 3600
DAY = 24 * 3600
_ROWS_AT_ONCE = 100_000
_POLLS = 20

# These are impressions at even intervals, of two ads. One in 25 is clicked a second later.
_GENERATE = text("""
    WITH RECURSIVE numbers (n) AS (
        SELECT CAST(:first AS INTEGER) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last
    ), impressions AS (
        SELECT n, :since + n * :interval AS at, n % 25 = 0 AS clicked,
            CASE WHEN n % 2 = 0 THEN '"ad":"A"' ELSE '"ad":"B"' END AS ad
        FROM numbers
    )
    INSERT INTO adclick_predictions (
        id, predicted_at, version, contract, features, probability, threshold, clicked,
        propensity, candidates, candidate, shown_at, clicked_at
    )
    SELECT :prefix || (1000000000 + n), at, :version, :key, '{' || ad || ',"device":"Mobile"}',
        0.04, 0.5, clicked, 0.5, 2, '{' || ad || '}', at, CASE WHEN clicked THEN at + 1 END
    FROM impressions
""")


def run(folder: Path, rounds: int, rows: int = ROWS) -> None:
    harness.adclick("declare", "--categorical=device", "--categorical=ad")
    model = ModelFolder(folder / "models").load().model
    places = {"SQLite": partial(_sqlite, folder)}
    if url := os.environ.get("ADCLICK_BENCHMARK_DATABASE_URL"):
        places["PostgreSQL"] = partial(_postgresql, url)
    for name, place in places.items():
        with ExitStack() as stack:
            sizes = {size: stack.enter_context(place()) for size in (ROWS_OF_THE_DAY, rows)}
            for size, settings in sizes.items():
                with closing(Database(settings)) as database:
                    fill(database, model, size - ROWS_OF_THE_DAY, ROWS_OF_THE_DAY)
            results = defaultdict(list)
            for _ in range(rounds):
                for size, settings in sizes.items():
                    results[f"{size:,} rows"].append(_measure(name, settings, model))
        harness.print_medians(results, f"{ROWS_OF_THE_DAY:,} rows")


def fill(database: Database, model: Definition, older_rows: int, rows_of_the_day: int) -> None:
    """Stores a generated year of `/rank`, and a policy that has learned its last day."""
    now = database.now()
    generate(database, model, older_rows, since=now - 365 * DAY, until=now - 2 * DAY)
    # To learn the older rows would take long, and would leave a policy of the same size.
    start = policies.StoredPolicy(now - 1.5 * DAY, as_bytes({}))
    policies.save(database, model.feedback_key, start, replacing=0)
    generate(database, model, rows_of_the_day, since=now - DAY, until=now - 60)
    with database.transaction(writing=True) as connection:
        connection.execute(update(clock).values(at=now))
        if connection.dialect.name == "postgresql":
            # Autovacuum would have done this by now. Nothing does it for SQLite.
            connection.exec_driver_sql("ANALYZE adclick_predictions")
    learner = Learner(database, CLICK_WINDOW)
    learner.catch_up([model])
    learner.save()


def generate(database: Database, model: Definition, rows: int, since: float, until: float) -> None:
    values = {
        "prefix": f"{since:.0f}-{secrets.token_hex(10)}-",
        "since": since,
        "interval": (until - since) / max(rows, 1),
        "version": model.version,
        "key": model.feedback_key,
    }
    for first in range(0, rows, _ROWS_AT_ONCE):
        part = {"first": first, "last": min(first + _ROWS_AT_ONCE, rows) - 1}
        with database.transaction(writing=True) as connection:
            connection.execute(_GENERATE, values | part)


def show_an_ad(database: Database, model: Definition) -> None:
    choice = Choice({"ad": "A"}, probability=0.04, propensity=0.5)
    choices = Choices({"device": "Mobile"}, [choice], among=2, shown=True)
    writes.commit(database, writes.chosen_rows(model, choices, 0.5), [], [])


def _measure(name: str, settings: Settings, model: Definition) -> dict[str, float]:
    with closing(Database(settings)) as database:
        learner = Learner(database, CLICK_WINDOW)
        catch_up = partial(learner.catch_up, [model])
        restart = _milliseconds(catch_up)
        polls = []
        for _ in range(_POLLS):
            show_an_ad(database, model)
            polls.append(_milliseconds(catch_up))
        # The live figures begin when their version was made.
        old_model = model.replacing(created_at=model.created_at.replace(year=2000, day=1))
        scrape = _milliseconds(partial(read_recent, database, old_model, None, None, CLICK_WINDOW))
        results = _milliseconds(partial(read_results, database, model, CLICK_WINDOW, days=366))
    return {
        f"{name}: a poll that finds an impression, ms": median(polls),
        f"{name}: a restart of the learner, ms": restart,
        f"{name}: the live figures of a scrape, ms": scrape,
        f"{name}: the results of every row, ms": results,
    }


def _milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


@contextmanager
def _sqlite(folder: Path) -> Iterator[Settings]:
    yield Settings(database_url=None, data_dir=folder / secrets.token_hex(4))


@contextmanager
def _postgresql(url: str) -> Iterator[Settings]:
    """Yields the settings for a new schema in that database, and drops it afterwards."""
    schema = f"adclick_year_{secrets.token_hex(4)}"
    in_schema = make_url(url).update_query_dict({"options": f"-csearch_path={schema}"})
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            yield Settings.from_options(database_url=in_schema.render_as_string(False))
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")
