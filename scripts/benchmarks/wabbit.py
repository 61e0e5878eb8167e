"""Vowpal Wabbit in a generated world, learning after each visitor. It prints each round's clicks.

Arguments: the world's seed, whether its taste changes, then Vowpal Wabbit's options.
"""

import json
import sys

import numpy as np
from vowpalwabbit import Workspace

from benchmarks.world import ADS, SEGMENTS, Round, generate_world

seed, changes, *options = sys.argv[1:]
first, *rounds = generate_world(int(seed), changes == "True")
wabbit = Workspace(f"--cb_explore_adf -q UA --quiet {' '.join(options)}")
generator = np.random.default_rng(0)


def show(during: Round, visitor: int, at_random: bool) -> int:
    segment = SEGMENTS[during.segments[visitor]]
    shared = f"shared |User device={segment['device']} region={segment['region']}"
    ads = [f"|Action ad={ad}" for ad in ADS[: during.chances.shape[1]]]
    chances = np.ones(len(ads)) if at_random else np.array(wabbit.predict([shared, *ads]))
    chances /= chances.sum()
    ad = int(generator.choice(len(ads), p=chances))
    ads[ad] = f"0:{-int(during.clicks(visitor, ad))}:{chances[ad]} {ads[ad]}"
    wabbit.learn([shared, *ads])
    return ad


def play(during: Round, at_random: bool = False) -> float:
    ads = [show(during, visitor, at_random) for visitor in range(len(during.segments))]
    return during.expected_clicks(np.array(ads))


play(first, at_random=True)
print(json.dumps(list(map(play, rounds))))
