"""The rivals in a generated world. It prints the share of the best possible clicks that one wins.

Arguments: the world's name, the seed, and Vowpal Wabbit's options or else "beta".
"""

import sys
from collections import defaultdict
from typing import Any

import numpy as np
from vowpalwabbit import Workspace

from benchmarks.worlds import WORLDS, Codes, Floats, Play, Round


class Wabbit:
    def __init__(self, options: str) -> None:
        self._workspace = Workspace(f"--cb_explore_adf -q UA --quiet {options}")

    def chances(self, during: Round, visitor: dict[str, Any]) -> Floats:
        return np.array(self._workspace.predict(_example(during, visitor)))

    def learn(self, during: Round, row: int, ad: int, chance: float, won: float) -> None:
        example = _example(during, during.visitors[row])
        example[ad + 1] = f"0:{-won}:{chance} {example[ad + 1]}"
        self._workspace.learn(example)


class BetaThompson:
    """It keeps a Beta distribution for each ad, and does not look at the visitor."""

    def __init__(self) -> None:
        self._counts: dict[str, Floats] = defaultdict(lambda: np.ones(2))
        self._generator = np.random.default_rng(0)
        self._latest: tuple[int, Floats] = 0, np.empty(0)

    def chances(self, during: Round, visitor: dict[str, Any]) -> Floats:
        if self._latest[0] != during.start + 1:
            counts = np.array([self._counts[one["ad"]] for one in during.candidates])
            draws = (
                self._generator.beta(counts[:, 0], counts[:, 1], (1000, len(counts)))
                * during.values
            )
            wins = np.bincount(draws.argmax(axis=1), minlength=len(counts))
            self._latest = during.start + 1, wins.astype(float)
        return self._latest[1]

    def learn(self, during: Round, row: int, ad: int, chance: float, won: float) -> None:
        self._counts[during.candidates[ad]["ad"]][int(not won)] += 1


def _example(during: Round, visitor: dict[str, Any]) -> list[str]:
    # Its one number is scaled as its docs advise.
    cells = (
        f"{k}={v}" if isinstance(v, str) else f"{k}:{(v - 40) / 12}" for k, v in visitor.items()
    )
    ads = (" ".join(f"{name}={level}" for name, level in ad.items()) for ad in during.candidates)
    return [f"shared |User {' '.join(cells)}", *(f"|Action {ad}" for ad in ads)]


def share_won(play: Play, rival: Wabbit | BetaThompson) -> float:
    """A rival takes no late click, so it is told each outcome once, when a click would come."""
    waiting: dict[int, list[Any]] = defaultdict(list)

    def report(during: Round, chosen: Codes, chances: Floats) -> None:
        won = during.clicked(chosen) * during.values[chosen]
        for row, ad in enumerate(chosen.tolist()):
            waiting[during.number + during.delays[row]].append(
                (during, row, ad, chances[row], won[row])
            )
        for outcome in waiting.pop(during.number, ()):
            rival.learn(*outcome)

    if first := play.first_round():
        chosen = play.at_random(first)
        report(first, chosen, np.full(len(chosen), 1 / len(first.candidates)))
    return play.share_won(lambda during: play.draw(during, rival.chances), report)


name, seed, options = sys.argv[1:]
print(
    share_won(
        Play(WORLDS[name], int(seed)), BetaThompson() if options == "beta" else Wabbit(options)
    )
)
