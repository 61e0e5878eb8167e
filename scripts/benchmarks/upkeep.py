"""The console's pages and the commands on recorded feedback, on a small and a large database."""

import json
import shutil
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir, closing
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import urlencode

import httpx
import numpy as np
import pandas as pd
from sqlalchemy import update

from adclick.loop.policy.stored import as_bytes
from adclick.loop.store import policies
from adclick.loop.store.database import SQLITE_FILE, Database
from adclick.loop.store.schema import clock, predictions
from adclick.model.scorer import probabilities_of
from adclick.registry.card import CARD
from adclick.registry.folder import ModelFolder
from adclick.settings import Settings
from benchmarks import harness

FEW_ROWS = 10_000
ROWS = 1_000_000
# A workbook is slow to write, so `predict` gets no more rows than this.
MOST_SCORED_ROWS = 200_000
DAY = 24 * 3600
# Every row lies within the week that `results` and the console show by default.
_DAYS = 6.9
_TRIAL_SHARE = 0.1
_ADS = [f"ad-{letter}" for letter in "ABCDEFGH"]
_FEATURES = ["ad", "device", "minutes"]
_DATA = Path("adclick-data")
_RANK = {"visitor": {"device": "Mobile", "minutes": 30}, "candidates": [{"ad": ad} for ad in _ADS]}

_PAGES = {
    "Train": "/",
    "Model": "/model",
    "Report": "/report.html?version=v1",
    "Threshold": "/threshold?version=v1&threshold=0.1",
    "Score": "/score",
    "Versions": "/versions",
    "Retrain": "/change?action=retrain",
    "Watch": "/loop",
    "Watch, one placement": "/loop?placement=named-home",
    "Watch, its download": "/results.xlsx",
}
# A page that is sent in parts has the status 200 even where it ends in this.
_PROBLEM = b'<section class="notice problem"'
_COMMANDS = {
    "results": "results",
    "evaluate --recorded": "evaluate --recorded --version v2",
    "export, CSV": "export rows.csv",
    "retrain": "retrain --no-promote",
    "predict, CSV": "predict visitors.csv --output scored.csv",
    "predict, xlsx": "predict visitors.csv --output scored.xlsx",
}


class Timing(NamedTuple):
    task: str
    seconds: float
    peak_megabytes: float


def run(folder: Path, rounds: int, rows: int = ROWS) -> None:
    # These are the timings of every round, by the task and then by the number of rows.
    timings: dict[str, dict[int, list[Timing]]] = defaultdict(lambda: defaultdict(list))
    for size in (FEW_ROWS, rows):
        original = folder / str(size)
        original.mkdir()
        with chdir(original):
            prepare(size)
        for _ in range(rounds):
            copy = shutil.copytree(original, folder / "round")
            with chdir(copy):
                for timing in _round(size):
                    timings[timing.task][size].append(timing)
            shutil.rmtree(copy)
    _print_table(timings, [FEW_ROWS, rows])


def prepare(rows: int) -> None:
    """Fills the working folder with two versions, a week of `/rank`, and visitors to score."""
    now = time.time()
    since = now - _DAYS * DAY
    for seed, version in enumerate(["v1", "v2"]):
        _generate_impressions(5_000, seed).to_csv("training.csv", index=False)
        harness.adclick("train", "training.csv", "--target=Clicked", "--no-promote")
        _backdate(Path("models", version), since)
    ModelFolder("models").promote("v1")

    impressions = _generate_impressions(rows, seed=2)
    impressions[_FEATURES].head(MOST_SCORED_ROWS).to_csv("visitors.csv", index=False)
    recorded = _as_recorded(impressions, np.linspace(since, now - 60, rows))
    with closing(_database()) as database, database.transaction(writing=True) as connection:
        connection.execute(update(clock).values(at=now))
    with closing(sqlite3.connect(_DATA / SQLITE_FILE)) as file:
        file.execute("PRAGMA cache_size = -500000")  # The indexes then stay in memory.
        recorded.to_sql(predictions.name, file, if_exists="append", index=False, chunksize=50_000)


def _generate_impressions(count: int, seed: int) -> pd.DataFrame:
    """Returns visitors who each saw an ad. About one in 25 clicks, and later ads do better."""
    generator = np.random.default_rng(seed)
    # Half of the impressions go to the last ad, as if `/rank` had found that it is the best.
    chances = np.append(np.full(len(_ADS) - 1, 0.5 / (len(_ADS) - 1)), 0.5)
    ads = generator.choice(len(_ADS), count, p=chances)
    devices = generator.choice(["Mobile", "Desktop", "Tablet"], count)
    minutes = generator.gamma(4, 8, count).round(1)
    log_odds = -4.6 + 0.1 * ads + 0.4 * (devices == "Mobile") + 0.02 * minutes
    clicked = generator.random(count) < probabilities_of(log_odds)
    columns = {"ad": np.take(_ADS, ads), "device": devices, "minutes": minutes}
    return pd.DataFrame({**columns, "Clicked": clicked.astype(int)})


def _as_recorded(impressions: pd.DataFrame, times: np.ndarray) -> pd.DataFrame:
    """Returns the rows that the service would have stored, in two placements."""
    generator = np.random.default_rng(3)
    count = len(impressions)
    version = ModelFolder("models").load()
    probabilities, _ = version.scorer.score_columns(impressions)
    ads = impressions["ad"]
    return pd.DataFrame(
        {
            "id": [f"{int(at * 1000):012x}{generator.bytes(16).hex()}" for at in times],
            "predicted_at": times,
            "version": np.where(generator.random(count) < _TRIAL_SHARE, "v2", "v1"),
            "contract": version.card.feedback_key,
            "features": _as_json(impressions[_FEATURES]),
            "probability": probabilities,
            "threshold": version.card.threshold,
            "clicked": impressions["Clicked"],
            "propensity": ads.map(ads.value_counts(normalize=True)),
            "candidates": len(_ADS),
            "candidate": _as_json(impressions[["ad"]]),
            "batch": generator.integers(2**62, size=count),
            "shown_at": times,
            "clicked_at": np.where(impressions["Clicked"], times + 5, np.nan),
            "placement": generator.choice(["home", "article"], count),
        }
    )


def _as_json(rows: pd.DataFrame) -> list[str]:
    lines: str = rows.to_json(orient="records", lines=True)
    return lines.splitlines()


def _backdate(version: Path, to: float) -> None:
    """Makes a version older than the rows, since only newer ones test or retrain it."""
    file = version / CARD
    card = json.loads(file.read_text())
    card["created_at"] = datetime.fromtimestamp(to - 1, UTC).isoformat()
    file.write_text(json.dumps(card))


def _database() -> Database:
    return Database(Settings(database_url=None, data_dir=_DATA))


def _round(rows: int) -> Iterator[Timing]:
    yield from time_pages()
    for task, arguments in _COMMANDS.items():
        yield _time_command(task, arguments)
    yield from time_restart(rows)
    mark_as_learned()
    yield _time_command("prune, the oldest day", f"prune --older-than {_DAYS - 1}")


def time_pages() -> Iterator[Timing]:
    """Opens each page once in a new console. The memory is the console's peak up to then."""
    port = harness.free_port()
    command = [*harness.ADCLICK, "ui", "--no-browser", "--port", str(port)]
    with (
        harness.started(command, port, one_core=False) as console,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as browser,
    ):
        browser.get(_printed_link())
        for name, address in _pages():
            began = time.perf_counter()
            page = browser.get(address)
            seconds = time.perf_counter() - began
            harness.require(page.is_success, f"{address} answered {page.status_code}")
            harness.require(_PROBLEM not in page.content, f"{address} met a problem")
            yield Timing(f"Page: {name}", seconds, console.megabytes("VmHWM"))
        seconds = _time_upload(browser)
        yield Timing("Page: after an upload", seconds, console.megabytes("VmHWM"))


def _time_upload(browser: httpx.Client) -> float:
    """Returns the seconds from giving a file until a page shows its columns, or the progress."""
    content = Path("visitors.csv").read_bytes()
    began = time.perf_counter()
    answer = browser.post("/upload?purpose=score&name=visitors.csv", content=content).json()
    browser.get(answer["next"]).raise_for_status()
    return time.perf_counter() - began


def _pages() -> Iterator[tuple[str, str]]:
    """Yields each page's name and address. For the last two, a trial has run all week."""
    yield from _PAGES.items()
    folder = ModelFolder("models")
    trial = folder.start_trial("v2", _TRIAL_SHARE)
    trial = trial.replacing(since=folder.load("v2").card.created_at)
    folder.store.write("trial", trial.model_dump_json())
    yield "Watch, during a trial", "/loop"
    folder.rollback()
    yield "An ended trial", "/trial?" + urlencode({"since": trial.since.isoformat()})


def _printed_link() -> str:
    log = Path("server.log")
    deadline = time.monotonic() + 120
    while "?token=" not in log.read_text():
        harness.require(time.monotonic() < deadline, f"no console started: {log.read_text()}")
        time.sleep(0.05)
    return next(word for word in log.read_text().split() if "?token=" in word)


def _time_command(task: str, arguments: str) -> Timing:
    measured = harness.measure([*harness.ADCLICK, *arguments.split()])
    return Timing(task, measured["Seconds"], measured["Peak memory, MB"])


def time_restart(rows: int) -> Iterator[Timing]:
    """Starts a service that has no stored policy, and so has every row to learn."""
    port = harness.free_port()
    began = time.perf_counter()
    with harness.started(harness.serve_command(port, "--record"), port, one_core=False) as server:
        server.wait_for("/rank", _RANK)
        seconds = time.perf_counter() - began
        yield Timing("Restart, first answer", seconds, server.megabytes("VmHWM"))
        while not _has_learned(server, rows):
            harness.require(time.perf_counter() - began < 3600, "the learner never caught up")
            time.sleep(rows / ROWS * 2)
        seconds = time.perf_counter() - began
        yield Timing("Restart, caught up", seconds, server.megabytes("VmHWM"))


def _has_learned(server: harness.Server, rows: int) -> bool:
    # A look at /metrics takes time from the learner, so it waits while /health says "degraded".
    if server.ask("/health")["status"] != "ok":
        return False
    return bool(server.ask("/metrics")["learning"]["rows"] >= rows)


def mark_as_learned() -> None:
    """Stores a policy that is up to date, as a running service does. `prune` would learn first."""
    key = ModelFolder("models").load().model.feedback_key
    with closing(_database()) as database:
        stored = policies.load(database, key)
        policy = policies.StoredPolicy(database.now(), as_bytes({}))
        policies.save(database, key, policy, replacing=stored.until if stored else 0)


def _print_table(timings: dict[str, dict[int, list[Timing]]], sizes: list[int]) -> None:
    headings = [f"{size:,} rows".rjust(20) for size in sizes]
    print("Medians".ljust(28), *headings)
    for task, by_size in timings.items():
        cells = []
        for size in sizes:
            seconds = median(timing.seconds for timing in by_size[size])
            megabytes = median(timing.peak_megabytes for timing in by_size[size])
            cells.append(f"{seconds:9.2f} s {megabytes:5,.0f} MB")
        print(task.ljust(28), *cells)
    print(f"predict scores at most {MOST_SCORED_ROWS:,} rows.")
