"""What the tests share: generated tables, real servers, and outside programs."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ROOT = Path(__file__).parents[1]
ADCLICK = [sys.executable, "-m", "adclick"]
# Python's arguments for a service that waits for its database, and the service as users run it.
PATIENT_SERVE = ["-P", ROOT / "tests/patient.py", "serve"]
REAL_SERVE = [*ADCLICK, "serve"]
COLUMNS = ["Time Spent on Site", "Salary"]
VISITOR = {"time_on_site": 35, "salary": 60000}
HEAD = b"POST /predict HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 32\r\n"
BODY = b'{"time_on_site": 1, "salary": 2}'
MIXED_OPTIONS = ["--feature", "Age", "--feature", "Visits", "--categorical", "Device"]

# A port stays free until its server has started, and meanwhile the system could hand it out again.
# So each process of the tests has 200 ports of its own, below those that the system hands out.
# They start above 10080, the last port that Chromium refuses.
_FIRST_PORT = 11_000 + 200 * (os.getpid() % 101)
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 200))


def visitors(count=400, seed=0, intercept=-16.0):
    """Generated rows with the default columns."""
    generator = np.random.default_rng(seed)
    minutes = generator.normal(33, 8, count).clip(1).round(2)
    salary = generator.normal(53_000, 15_000, count).clip(1_000).round(2)
    clicked = generator.random(count) < expit(intercept + 0.28 * minutes + 0.00013 * salary)
    return pd.DataFrame({COLUMNS[0]: minutes, COLUMNS[1]: salary, "Clicked": clicked.astype(int)})


def mixed(count=600, seed=0):
    """Generated rows with gaps in a number, and a category with gaps, a code and rare levels."""
    generator = np.random.default_rng(seed)
    age = generator.integers(18, 80, count).astype(float)
    device = generator.choice(["phone", "desktop", "3"], count).astype(object)
    clicked = generator.random(count) < expit((age - 50) / 10 + (device == "phone"))
    age[::17], device[::23] = np.nan, None
    device[1:7] = ["watch", "fridge"] * 3
    visits = generator.poisson(3, count)
    return pd.DataFrame({"Age": age, "Visits": visits, "Device": device, "Clicked": clicked * 1})


def crossed(count, seed):
    """Mobile clicks ad A and desktop ad B."""
    generator = np.random.default_rng(seed)
    device, ad = generator.choice(["Mobile", "Desktop"], count), generator.choice(["A", "B"], count)
    chance = np.where((device == "Mobile") == (ad == "A"), 0.2, 0.03)
    return pd.DataFrame({"device": device, "ad": ad, "Clicked": generator.random(count) < chance})


def shaped(count=6000):
    """`mixed`, where age has a hill, and visits count on phones alone."""
    table = mixed(count)
    log_odds = 1 - ((table["Age"].fillna(30) - 45) / 15) ** 2
    log_odds += (table["Device"] == "phone") * (table["Visits"] - 3)
    return table.assign(Clicked=np.random.default_rng(1).random(count) < expit(log_odds))


def plain_pipeline():
    return make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=10_000))


def pipeline_probabilities(version, rows):
    """What scikit-learn itself makes of the rows, with the pipeline in a version's folder."""
    return joblib.load(Path(version, "pipeline.joblib")).predict_proba(pd.DataFrame(rows))[:, 1]


def saved(table, name="table.csv", **options):
    table.to_csv(name, index=False, **options)
    return Path(name).absolute()


def unavailable(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name, path=None):
    return shutil.which(name, path=path) or unavailable(name)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_port():
    for port in itertools.islice(_PORTS, 200):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("no port is free")


def free_ports(count):
    return [free_port() for _ in range(count)]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(check, seconds=60):
    """The first true result of `check`. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := check():
                return result
        time.sleep(0.05)
    pytest.fail("the awaited state never came")


class Server(httpx.Client):
    """A process that listens on loopback, and a client of it."""

    def __init__(self, command, port, log, env=None, ready="/health"):
        self.url, self.port, self._log, self._ready = f"http://127.0.0.1:{port}", port, log, ready
        super().__init__(base_url=self.url, trust_env=False, timeout=30)
        with log.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=file, stderr=file, env=os.environ | (env or {})
            )

    def ready(self):
        def answers():
            assert self.process.poll() is None, self.log()
            return self.get(self._ready).is_success

        eventually(answers)
        return self

    def stop(self):
        self.close()
        self.process.terminate()
        return self.process.wait(60)

    def raw_connection(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def log(self):
        return self._log.read_text()

    def lines(self):
        return [json.loads(line) for line in self.log().splitlines()]

    def answer(self, path, body=None):
        response = self.get(path) if body is None else self.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()


def serving(folder, *options, command=None, **settings):
    """A service that records is patient, unless the test is about its deadlines and says so."""
    if command is None:
        command = [sys.executable, *PATIENT_SERVE] if "--record" in options else REAL_SERVE
    port = free_port()
    env = {f"ADCLICK_{name.upper()}": str(value) for name, value in settings.items()}
    return Server([*command, "--port", port, *options], port, folder / f"{port}.log", env)
