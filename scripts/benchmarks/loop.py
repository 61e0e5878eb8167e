"""The clicks that /rank's policy wins in simulated worlds, beside Vowpal Wabbit and LinUCB."""

import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing
from functools import partial
from http.client import HTTPConnection
from itertools import repeat
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from benchmarks import bandits, harness, player
from benchmarks.play import Codes, Floats, Play, Round
from benchmarks.real_world import TABLES
from benchmarks.worlds import HELD_OUT, REAL_HELD_OUT, REAL_TUNED, TUNED, WORLDS

# A player takes a world's name and a seed, and returns its share of the best possible clicks.
Player = Callable[[str, int], float]

GENERATED = {"Mean": TUNED, "Mean of those never tuned on": HELD_OUT}
REAL = {"Mean of real visitors": REAL_TUNED, "Mean of real ones never tuned on": REAL_HELD_OUT}
SERVED = "No first impressions", "An ad replaced each 5,000", "Late clicks"
# The policy was tuned on the seeds 0 to 2.
FIRST_SEED = 100
_CALLERS = 5
_SECONDS_TO_LEARN = 0.3


def run(folder: Path, rounds: int) -> None:
    players = rivals(harness.environment_with("vowpalwabbit==9.11.9")) | {"adclick": in_process}
    seeds = range(FIRST_SEED, FIRST_SEED + rounds)
    groups = GENERATED | REAL
    if TABLES not in os.environ:
        print(f"{TABLES} is not set, so the worlds of real visitors are left out.")
        groups = GENERATED

    print(f"{'':<36}", *(f"{who:>14}" for who in players))
    shares: dict[str, Floats] = {}  # For each world, of shape (players, seeds).
    with ProcessPoolExecutor(2) as pool:
        for title, worlds in groups.items():
            for name in worlds:
                runs = [pool.map(one, repeat(name), seeds) for one in players.values()]
                shares[name] = np.array([list(by_seed) for by_seed in runs])
                print_row(name, shares[name].mean(axis=1))
            print_row(title, np.mean([shares[name] for name in worlds], axis=(0, 2)))
            print()

    print("On the first seed")
    print(f"{'':<36}", *(f"{who:>14}" for who in [*players, "As a service"]))
    with ProcessPoolExecutor(len(SERVED)) as pool:
        for name, share in zip(SERVED, pool.map(served, SERVED), strict=True):
            print_row(name, [*shares[name][:, 0], share])


def print_row(title: str, shares: Iterable[float]) -> None:
    print(f"{title:<36}", *(f"{share:14.1%}" for share in shares), flush=True)


def rivals(python: str) -> dict[str, Player]:
    """Takes the Python that has Vowpal Wabbit."""
    return {
        "Random": _at_random,
        "Beta-Thompson": _beta_thompson,
        "LinUCB": _linucb,
        "Wabbit": partial(_wabbit, python, "--squarecb"),
        "-l 0.05": partial(_wabbit, python, "--squarecb -l 0.05"),
    }


def _at_random(name: str, seed: int) -> float:
    return bandits.share_won(Play(WORLDS[name], seed), bandits.AtRandom())


def _beta_thompson(name: str, seed: int) -> float:
    return bandits.share_won(Play(WORLDS[name], seed), bandits.BetaThompson())


def _linucb(name: str, seed: int) -> float:
    play = Play(WORLDS[name], seed)
    return bandits.share_won(play, bandits.LinUCB(play.audience.scales))


def _wabbit(python: str, options: str, name: str, seed: int) -> float:
    command = [python, "-m", "benchmarks.wabbit", name, str(seed), options]
    return float(subprocess.check_output(command))


def in_process(name: str, seed: int) -> float:
    return player.share_won(Play(WORLDS[name], seed))


def served(name: str) -> float:
    """`declare` and `serve --record`, with default settings."""
    play = Play(WORLDS[name], FIRST_SEED)
    port = harness.free_port()
    ids: list[str] = []
    late: dict[int, list[str]] = defaultdict(list)
    with ExitStack() as stack:
        stack.enter_context(chdir(mkdtemp(dir=".")))
        harness.adclick(
            "declare", *(f"--categorical={spec.name}" for spec in player.features_of(play))
        )
        command = harness.serve_command(port, "--record")
        server = stack.enter_context(harness.started(command, port, one_core=False))
        server.wait_for("/health")
        pool = stack.enter_context(ThreadPoolExecutor(_CALLERS))

        def rank(during: Round, rows: Codes) -> list[Any]:
            with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
                rest = {"candidates": during.candidates, "shown": True}
                bodies = ({"visitor": during.visitors[row], **rest} for row in rows)
                return [harness.ask(connection, "/rank", body) for body in bodies]

        def choose(during: Round) -> tuple[Codes, Floats]:
            parts = np.array_split(np.arange(len(during.visitors)), _CALLERS)
            answers = [answer for part in pool.map(partial(rank, during), parts) for answer in part]
            ids[:] = [answer["id"] for answer in answers]
            chosen, chances = zip(*((a["chosen"], a["propensity"]) for a in answers), strict=True)
            return np.array(chosen), np.array(chances)

        def report(during: Round, chosen: Codes, _: object) -> None:
            for row in np.flatnonzero(during.clicked(chosen)):
                late[during.number + during.delays[row]].append(ids[row])
            if clicks := list(filter(None, late.pop(during.number, []))):
                server.ask("/feedback", [{"id": id_, "clicked": True} for id_ in clicks])
            time.sleep(_SECONDS_TO_LEARN)

        return play.share_won(choose, report)
