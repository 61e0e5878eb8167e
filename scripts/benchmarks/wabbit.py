"""Vowpal Wabbit in one world. It prints the share of the best possible clicks that it wins.

Arguments: the world's name, the seed, and Vowpal Wabbit's options.
"""

import sys
from urllib.parse import quote

import numpy as np
from vowpalwabbit import Workspace

from benchmarks.bandits import Outcome, linear_inputs, share_won
from benchmarks.play import Floats, Play, Round, Scale, Visitor
from benchmarks.worlds import WORLDS


class Wabbit:
    def __init__(self, scales: dict[str, Scale], options: str) -> None:
        self._scales = scales
        self._workspace = Workspace(f"--cb_explore_adf -q UA --quiet {options}")

    def chances(self, during: Round, visitor: Visitor) -> Floats:
        return np.array(self._workspace.predict(self._example(during, visitor)))

    def learn(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            example = self._example(outcome.during, outcome.visitor)
            line = 1 + outcome.chosen
            example[line] = f"0:{-outcome.reward}:{outcome.chance} {example[line]}"
            self._workspace.learn(example)

    def _example(self, during: Round, visitor: Visitor) -> list[str]:
        """Returns a line for the visitor, and one for each candidate."""
        # Its docs advise scaled numbers. A space, colon or bar in a level would end the name.
        inputs = linear_inputs(visitor, self._scales)
        shared = " ".join(f"{quote(name, safe='=')}:{value}" for name, value in inputs.items())
        ads = (" ".join(map("=".join, ad.items())) for ad in during.candidates)
        return [f"shared |User {shared}", *(f"|Action {ad}" for ad in ads)]


if __name__ == "__main__":
    name, seed, options = sys.argv[1:]
    play = Play(WORLDS[name], int(seed))
    print(share_won(play, Wabbit(play.audience.scales, options)))
