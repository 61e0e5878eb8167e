"""A generated world in which each kind of visitor has a favourite ad."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Not adclick's own names, since the rival's environment runs this too.
Floats = NDArray[np.float64]
Codes = NDArray[np.intp]

DEVICES, REGIONS = ["mobile", "desktop"], ["north", "east", "south", "west"]
ADS = list("ABCDEFG")
SEGMENTS = [{"device": device, "region": region} for device in DEVICES for region in REGIONS]
ROUNDS, VISITORS, FIRST_IMPRESSIONS = 10, 10_000, 5_000
# Rounds count from 0.
_LAST_AD_ARRIVES, _TASTE_CHANGES = 3, 5


@dataclass(frozen=True)
class Round:
    segments: Codes
    # By segment, then by ad, for the ads that there are.
    chances: Floats
    # A visitor clicks any ad whose chance is above this.
    luck: Floats

    def clicks(self, visitor: int, ad: int) -> bool:
        return bool(self.luck[visitor] < self.chances[self.segments[visitor], ad])

    def expected_clicks(self, ads: Codes | int) -> float:
        return float(self.chances[self.segments, ads].sum())

    def best_clicks(self) -> float:
        return float(self.chances.max(axis=1)[self.segments].sum())


def generate_world(seed: int, changes: bool) -> list[Round]:
    """First the impressions to start from, and then the rounds."""
    generator = np.random.default_rng(seed)

    def taste() -> Floats:
        by_device = generator.normal(0, 0.5, (len(DEVICES), 1, len(ADS)))
        by_region = generator.normal(0, 0.5, (len(REGIONS), len(ADS)))
        log_odds = -3.2 + generator.normal(0, 0.3, len(ADS)) + by_device + by_region
        log_odds[..., -1] += 0.7
        return np.reshape(1 / (1 + np.exp(-log_odds)), (len(SEGMENTS), len(ADS)))

    early, late, rounds = taste(), taste(), []
    for number in range(-1, ROUNDS):
        chances = late if changes and number >= _TASTE_CHANGES else early
        chances = chances if number >= _LAST_AD_ARRIVES else chances[:, :-1]
        count = VISITORS if number >= 0 else FIRST_IMPRESSIONS
        segments = generator.integers(0, len(SEGMENTS), count)
        rounds.append(Round(segments, chances, generator.random(count)))
    return rounds
