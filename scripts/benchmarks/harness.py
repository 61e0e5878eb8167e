"""Starting a server on one core, loading it from another, and printing medians."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from importlib import metadata
from pathlib import Path
from statistics import median
from typing import Any

from adclick.training.demo import generate_visitors

ADCLICK = [sys.executable, "-m", "adclick"]
SERVER_CORE, *_, LOAD_CORE = map(str, sorted(os.sched_getaffinity(0)) * 2)
VISITOR = {"time_on_site": 35, "salary": 60000}
RIVALS = Path(__file__).parents[2] / ".benchmark_cache"
ENVIRONMENT = {name: value for name, value in os.environ.items() if "ADCLICK_" not in name}

# A child's peak memory starts at its parent's, so a small process stands between.
_PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
function done(summary, latency)
  local e = summary.errors
  io.stderr:write(summary.requests, " ", summary.duration, " ", latency:percentile(50), " ",
    latency:percentile(99), " ", e.connect + e.read + e.write + e.status + e.timeout)
end
"""
# With this, each line of the file is a body, and they are sent in turn.
_WRK_TURNS = """
local requests, turn = {}, 0
function init()
  for line in io.lines("body") do table.insert(requests, wrk.format(nil, nil, nil, line)) end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


@dataclass(frozen=True)
class InTurn:
    bodies: Sequence[Any]


@dataclass(frozen=True)
class Binary:
    content: bytes
    headers: dict[str, str]


@dataclass(frozen=True)
class Load:
    requests: int
    per_second: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    def ask(self, path: str, body: Any = None) -> Any:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            return ask(connection, path, body)

    def wait_for(self, path: str, body: Any = None) -> Any:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with suppress(OSError):
                return self.ask(path, body)
            time.sleep(0.02)
        raise SystemExit(f"The server did not start:\n{Path('server.log').read_text()}")

    def load(self, path: str, body: Any, seconds: int, connections: int = 32) -> Load:
        script = _WRK_SCRIPT
        if isinstance(body, InTurn):
            script += _WRK_TURNS
            content = "\n".join(map(json.dumps, body.bodies)).encode()
            body = body.bodies[0]
        else:
            content = _as_bytes(body).content
        sent = _as_bytes(body)
        Path("body").write_bytes(content)
        headers = [f"--header={name}: {value}" for name, value in sent.headers.items()]
        Path("post.lua").write_text(script)
        wrk = f"taskset -c {LOAD_CORE} wrk -t1 -c{connections} -d{seconds} --timeout 30 -s post.lua"
        command = [*wrk.split(), *headers, f"http://127.0.0.1:{self.port}{path}"]
        printed = subprocess.run(command, capture_output=True, check=True).stderr
        requests, microseconds, p50, p99, failed = map(float, printed.split())
        require(not failed, f"{failed:.0f} requests to {path} failed")
        self.ask(path, body)  # behind those that wrk left, which would slow the next load
        return Load(int(requests), requests / microseconds * 1e6, p50 / 1000, p99 / 1000)

    def unrecorded(self) -> int:
        return int(self.ask("/metrics")["service"]["unrecorded"])

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = map(int, fields[11:13])
        return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, measure: str = "VmRSS") -> float:
        resident = re.findall(rf"{measure}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return int(resident[0]) * 1024 / 1e6


def ask(connection: HTTPConnection, path: str, body: Any = None) -> Any:
    if body is None:
        connection.request("GET", path)
    else:
        sent = _as_bytes(body)
        connection.request("POST", path, sent.content, sent.headers)
    response = connection.getresponse()
    answer = response.read()
    if response.status != 200:
        raise ConnectionError(f"{path} answered {response.status}")
    return answer if isinstance(body, Binary) else json.loads(answer)


def _as_bytes(body: Any) -> Binary:
    if isinstance(body, Binary):
        return body
    return Binary(json.dumps(body).encode(), {"Content-Type": "application/json"})


@contextmanager
def started(command: Sequence[str], port: int, one_core: bool = True) -> Iterator[Server]:
    pinned = ["taskset", "-c", SERVER_CORE, *command] if one_core else command
    with (
        Path("server.log").open("w") as log,
        subprocess.Popen(pinned, stdout=log, stderr=log, env=ENVIRONMENT) as process,
    ):
        try:
            yield Server(port, process.pid)
        finally:
            process.terminate()


def serve_command(port: int, *options: str) -> list[str]:
    return [*ADCLICK, "serve", "--port", str(port), *options]


def free_port() -> int:
    return free_ports(1)[0]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def adclick(*arguments: str) -> None:
    subprocess.run([*ADCLICK, *arguments], check=True, stdout=subprocess.DEVNULL, env=ENVIRONMENT)


def measure(command: list[str]) -> dict[str, float]:
    began = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", _PEAK_OF, *command], env=ENVIRONMENT)
    return {"Seconds": time.perf_counter() - began, "Peak memory, MB": int(peak) * 1024 / 1e6}


def train_model(seed: int = 0) -> None:
    generate_visitors(seed=seed).to_csv("visitors.csv", index=False)
    adclick("train", "visitors.csv")


def environment_with(*packages: str) -> str:
    """The Python of an environment that has a rival, and our scikit-learn. It is built once."""
    wanted = [*packages, f"scikit-learn=={metadata.version('scikit-learn')}"]
    folder = RIVALS / "+".join(wanted).replace("==", "-")
    python, finished = folder / "bin/python", folder / "finished"
    if not finished.exists():
        print(f"Installing {', '.join(packages)} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        # pip's resolver gives up on MLServer's dependencies.
        subprocess.run([python, "-m", "pip", "install", "--quiet", "uv"], check=True)
        install = ["-m", "uv", "pip", "install", "--quiet", "--compile-bytecode"]
        subprocess.run([python, *install, *wanted], check=True)
        finished.touch()
    Path("rival").symlink_to(folder)
    return "rival/bin/python"


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise SystemExit(f"The benchmark failed: {otherwise}.")


def print_medians(rounds: Mapping[str, list[dict[str, float]]], rival: str) -> None:
    """Each figure's median, with the median and range of its ratio to the rival's by round."""
    for title in dict.fromkeys(title for results in rounds.values() for title in results[0]):
        print(f"\n{title}")
        for name, results in rounds.items():
            if title not in results[0]:
                continue
            line = f"  {name:<26}{median(result[title] for result in results):>14,.2f}"
            if name != rival and title in rounds[rival][0]:
                pairs = zip(results, rounds[rival], strict=True)
                ratios = [ours[title] / theirs[title] for ours, theirs in pairs]
                line += (
                    f"  {median(ratios):6.2f} x {rival} ({min(ratios):.2f} to {max(ratios):.2f})"
                )
            print(line)
