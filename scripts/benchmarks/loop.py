"""The clicks that /rank's policy wins in generated worlds, beside Vowpal Wabbit."""

import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pandas as pd

import adclick
from adclick.learning.policy import Feedback, Policy
from adclick.model.inputs import FeatureSpec, choose_features
from adclick.model.scorer import Scorer
from adclick.registry.card import Definition
from adclick.serving.exploration import thompson
from adclick.settings import Settings
from adclick.training.declare import blank
from benchmarks import harness
from benchmarks.worlds import HELD_OUT, TUNED, WORLDS, Codes, Floats, Play, Round

RIVALS = {"Beta-Thompson": "beta", "Wabbit": "--squarecb", "-l 0.05": "--squarecb -l 0.05"}
SERVED = "No first impressions", "An ad replaced each 5,000", "Late clicks"
# The policy was tuned on the seeds 0 to 2.
FIRST_SEED = 100
_CALLERS, _SECONDS_TO_LEARN = 5, 0.3


def run(folder: Path, rounds: int) -> None:
    python, seeds = harness.environment_with("vowpalwabbit==9.11.9"), range(rounds)
    players: dict[str, Callable[[str, int], float]] = {
        who: partial(_rival, python, options) for who, options in RIVALS.items()
    }
    players["adclick"] = in_process
    print(f"{'':<36}", *(f"{who:>14}" for who in players))
    with ProcessPoolExecutor(2) as pool:
        runs = {
            name: [
                [pool.submit(play, name, FIRST_SEED + s) for s in seeds]
                for play in players.values()
            ]
            for name in WORLDS
        }
        for title, worlds in {"Mean": TUNED, "Mean of those never tuned on": HELD_OUT}.items():
            shares = []
            for name in worlds:
                shares.append([np.mean([one.result() for one in ones]) for ones in runs[name]])
                print(f"{name:<36}", *(f"{share:14.1%}" for share in shares[-1]), flush=True)
            print(f"{title:<36}", *(f"{share:14.1%}" for share in np.mean(shares, axis=0)), "\n")
    print("Through the service, on the first seed; then in-process, and the rivals, on that seed")
    with ProcessPoolExecutor(len(SERVED)) as pool:
        for name, share in zip(SERVED, pool.map(served, SERVED), strict=True):
            others = (f"{ones[0].result():14.1%}" for ones in reversed(runs[name]))
            print(f"{name:<36}{share:14.1%}", *others, flush=True)


def _rival(python: str, options: str, name: str, seed: int) -> float:
    command = [python, "-m", "benchmarks.wabbit", name, str(seed), options]
    return float(subprocess.check_output(command))


def in_process(name: str, seed: int) -> float:
    """The service's own policy and choice, with a second for each round."""
    play = Play(WORLDS[name], seed)
    first, model = play.first_round(), blank(_features(play), "v1")
    if first and play.world.has_export:
        model, first = _trained(first, play.at_random(first)), None
    policy, scorer = Policy(model), Scorer(model.features, model.parameters)
    late: dict[int, list[tuple[dict[str, Any], float]]] = defaultdict(list)

    def chances(during: Round, visitor: dict[str, Any]) -> Floats:
        columns = {key: [ad[key] for ad in during.candidates] for key in during.candidates[0]}
        scored = scorer.score_candidates(visitor, columns, len(during.candidates))
        learned, deviations = policy.estimate(visitor, columns, scorer.new_among(scored))
        values = during.values if play.world.topics else None
        explore = Settings.model_fields["explore"].default
        return thompson(scored.log_odds + learned, deviations, values, explore)

    def report(during: Round, chosen: Codes, _: object = None) -> None:
        rows, clicked = during.rows(chosen), during.clicked(chosen)
        for row in np.flatnonzero(clicked & (during.delays > 0)):
            late[during.number + during.delays[row]].append((rows[row], during.delays[row]))
        clicks = late.pop(during.number, [])
        delays = np.array([0.0] * len(rows) + [delay for _, delay in clicks])
        rows += [row for row, _ in clicks]
        policy.learn(
            Feedback(
                columns={key: [row[key] for row in rows] for key in rows[0]},
                candidate_features=list(during.candidates[0]),
                times=np.full(len(rows), float(during.number)),
                shown=delays == 0,
                clicked=np.append(clicked & (during.delays == 0), np.ones(len(clicks), bool)),
                delays=delays,
            )
        )

    if first:
        report(first, play.at_random(first))
    return play.share_won(lambda during: play.draw(during, chances), report)


def served(name: str) -> float:
    """`declare` and `serve --record`, with default settings."""
    play, port = Play(WORLDS[name], FIRST_SEED), harness.free_port()
    ids: list[str] = []
    late: dict[int, list[str]] = defaultdict(list)
    with ExitStack() as stack:
        stack.enter_context(chdir(mkdtemp(dir=".")))
        harness.adclick("declare", *(f"--categorical={spec.name}" for spec in _features(play)))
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


def _features(play: Play) -> list[FeatureSpec]:
    (row,) = Play(play.world, play.seed).round_at(0, 1).rows(np.zeros(1, np.intp))
    levels = [name for name, value in row.items() if isinstance(value, str)]
    return choose_features([name for name in row if name not in levels], levels)


def _trained(during: Round, chosen: Codes) -> Definition:
    """A model of the impressions' totals for ten days, as an ad platform would export them."""
    log = pd.DataFrame(during.rows(chosen))
    names = list(log)
    log = log.assign(day=log.index % 10, clicks=during.clicked(chosen), impressions=1)
    export = log.groupby(["day", *names], as_index=False).sum()
    return adclick.train(export, target="clicks", impressions="impressions", categorical=names).card
