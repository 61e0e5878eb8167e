"""Worlds whose visitors are the rows of a public table, and whose clicks are generated.

One categorical column is hidden, and its commonest levels are the ads. A visitor likes the ad of
their own hidden level. The other columns tell only part of that, so no player can win every click.
This is the usual way to turn classification into a bandit (Dudík et al., "Doubly Robust Policy
Evaluation and Learning", 2011), with noisy rewards.
"""

import csv
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.play import Round, Scale, Visitor, World

# The environment variable that names the tables' folder.
TABLES = "ADCLICK_TEST_DATA"
_MOST_ADS = 10
_CHANCE_IF_LIKED = 0.08
_CHANCE_OTHERWISE = 0.02


@dataclass(frozen=True, kw_only=True)
class RealWorld(World):
    file: str
    hidden: str
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    visitors: int = 40_000
    round_size: int = 100

    def audience(self, seed: int) -> "RealAudience":
        return RealAudience(self, seed)

    def rows(self) -> list[dict[str, str]]:
        path = Path(os.environ[TABLES], self.file)
        with path.open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))

    def visitor(self, row: dict[str, str]) -> Visitor:
        numbers = {name.lower(): float(row[name]) if row[name] else None for name in self.numbers}
        return numbers | {name.lower(): row[name] or None for name in self.categories}


class RealAudience:
    def __init__(self, world: RealWorld, seed: int) -> None:
        self._world = world
        self._generator = np.random.default_rng(seed)
        rows = world.rows()
        self._visitors = [world.visitor(row) for row in rows]
        self.scales = {name.lower(): self._scale_of(name.lower()) for name in world.numbers}

        hidden = [row[world.hidden] for row in rows]
        ads = [level for level, _ in Counter(hidden).most_common(_MOST_ADS)]
        # Otherwise a player that favours the first candidate would start on the best one.
        self._generator.shuffle(ads)
        self._candidates = [{"ad": f"ad{number}"} for number in range(len(ads))]
        is_liked = np.array(hidden)[:, None] == np.array(ads)  # (rows, ads)
        self._chances = np.where(is_liked, _CHANCE_IF_LIKED, _CHANCE_OTHERWISE)

    def round_at(self, start: int, count: int) -> Round:
        rows = self._generator.integers(0, len(self._visitors), count)
        return Round(
            number=start // self._world.round_size,
            visitors=[self._visitors[row] for row in rows.tolist()],
            candidates=self._candidates,
            values=np.ones(len(self._candidates)),
            chances=self._chances[rows],
            luck=self._generator.random(count),
            delays=np.zeros(count, np.intp),
        )

    def before_the_start(self, count: int) -> Round:
        return self.round_at(0, count)

    def _scale_of(self, name: str) -> Scale:
        values = [visitor[name] for visitor in self._visitors if visitor[name] is not None]
        return Scale(mean=float(np.mean(values)), deviation=float(np.std(values)))
