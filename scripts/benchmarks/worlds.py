"""Generated worlds in which to choose ads. A rival's Python runs them too, with NumPy alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]

# Feedback comes after each so many visitors.
ROUND = 250


@dataclass(frozen=True)
class World:
    # How many levels each of a visitor's features has, and how much each sways the taste in ads.
    levels: tuple[int, ...] = (2, 4)
    sways: tuple[float, ...] = (0.5, 0.5)
    ads: int = 7
    log_odds: float = -3.2
    visitors: int = 100_000
    # Impressions at random, whose feedback is there from the start.
    first_impressions: int = 0
    # Whether adclick gets those as an export to train on.
    has_export: bool = False
    # The last ad is a good one, and arrives after so many visitors.
    arrival: int = 30_000
    replace_every: int = 0
    changes_at: int = 0
    # The visitors over which a taste drifts to an unrelated one.
    drift: int = 0
    # The visitors of a day, over which the click rate swings fourfold.
    day: int = 0
    # The mean count of visitors between an impression and its click.
    click_delay: int = 0
    # Whether a visitor's last feature is a number, to which each ad's appeal is a straight line.
    has_number: bool = False
    # Ads then have a topic too, which sets the taste, and a click on each has a value.
    topics: int = 0


TUNED = {
    "Steady taste": World(first_impressions=5_000),
    "Taste changes halfway": World(first_impressions=5_000, changes_at=50_000),
    "No first impressions": World(),
    "Four features, one taste": World((2, 4, 3, 5), (0, 0, 0, 0), arrival=0),
    "Six features, two matter; 12 ads": World(
        (2, 4, 3, 5, 4, 6), (0.5, 0.5, 0, 0, 0, 0), 12, arrival=0
    ),
    "An ad replaced each 5,000": World(ads=6, arrival=0, replace_every=5_000),
    "Taste drifts": World(arrival=0, drift=100_000),
    "The rate swings fourfold": World(day=20_000),
    "0.5% click": World(log_odds=-5.5, visitors=300_000),
    "Late clicks": World(click_delay=5_000),
    "From a good export": World(arrival=0, first_impressions=200_000, has_export=True),
}
HELD_OUT = {
    "A number matters": World((3, 1), (0.3, 0.5), arrival=0, has_number=True),
    "40 ads in 5 topics, with values": World(ads=40, arrival=0, topics=5),
    "50 regions; 20% click": World((2, 50), (0.3, 0.4), 5, -1.4, arrival=0),
}
WORLDS = TUNED | HELD_OUT


@dataclass(frozen=True)
class Round:
    start: int
    visitors: list[dict[str, Any]]
    candidates: list[dict[str, str]]
    # What a click on each candidate is worth.
    values: Floats
    # By visitor, then by candidate.
    chances: Floats
    # A visitor clicks any ad whose chance is above this, and does so that many rounds later.
    luck: Floats
    delays: Codes

    @property
    def number(self) -> int:
        return self.start // ROUND

    def rows(self, chosen: Codes) -> list[dict[str, Any]]:
        return [
            v | self.candidates[ad] for v, ad in zip(self.visitors, chosen.tolist(), strict=True)
        ]

    def clicked(self, chosen: Codes) -> NDArray[np.bool_]:
        return self.luck < self.chances[np.arange(len(chosen)), chosen]

    def expected(self, chosen: Codes) -> float:
        return float((self.chances * self.values)[np.arange(len(chosen)), chosen].sum())

    def best(self) -> float:
        return float((self.chances * self.values).max(axis=1).sum())


@dataclass
class Play:
    """One world under one seed."""

    world: World
    seed: int
    _tastes: list[list[Floats]] = field(init=False)

    def __post_init__(self) -> None:
        world, self._generator = self.world, np.random.default_rng(self.seed)
        self._ads = world.ads + (
            world.visitors // world.replace_every if world.replace_every else 0
        )
        # Apart from the world's own, so that every player meets the same visitors.
        self._dice = np.random.default_rng([self.seed, 1])
        self._topics = np.arange(self._ads) % (world.topics or self._ads)
        self._tastes = [self._new_taste(), self._new_taste()]
        spread = 0.4 if world.topics else 0
        self._values = self._generator.lognormal(0, spread, self._ads).round(2)

    def first_round(self) -> Round | None:
        count = self.world.first_impressions
        return self.round_at(0, count) if count else None

    def at_random(self, during: Round) -> Codes:
        return self._dice.integers(0, len(during.candidates), len(during.visitors))

    def draw(
        self, during: Round, chances_for: Callable[[Round, dict[str, Any]], Floats]
    ) -> tuple[Codes, Floats]:
        """An ad for each visitor, and its chance. Nothing is learned within a round."""
        kinds = {tuple(visitor.values()): visitor for visitor in during.visitors}
        by_kind = {kind: chances_for(during, visitor) for kind, visitor in kinds.items()}
        chances = np.array([by_kind[tuple(visitor.values())] for visitor in during.visitors])
        chances /= chances.sum(axis=1, keepdims=True)
        chosen = (chances.cumsum(axis=1)[:, :-1] <= self._dice.random((len(chances), 1))).sum(
            axis=1
        )
        return chosen, chances[np.arange(len(chosen)), chosen]

    def share_won(
        self,
        choose: Callable[[Round], tuple[Codes, Floats]],
        report: Callable[[Round, Codes, Floats], None],
    ) -> float:
        """The clicks, or their value, that the choices can expect, over the best choices'."""
        won = best = 0.0
        for start in range(0, self.world.visitors, ROUND):
            chosen, chances = choose(during := self.round_at(start, ROUND))
            won, best = won + during.expected(chosen), best + during.best()
            report(during, chosen, chances)
        return won / best

    def round_at(self, start: int, count: int) -> Round:
        world, generator = self.world, self._generator
        first = start // world.replace_every if world.replace_every else 0
        ads = np.arange(first, first + world.ads - (start < world.arrival))
        codes = [generator.integers(0, levels, count) for levels in world.levels]
        cells = [[f"v{code}" for code in column.tolist()] for column in codes]
        factors = np.ones((len(codes), count))
        if world.has_number:
            factors[-1] = generator.normal(size=count)
            cells[-1] = (40 + 12 * factors[-1]).round(1).tolist()
        early, late = (
            appeal[ads]
            + sum(t[c][:, ads] * f[:, None] for t, c, f in zip(taste, codes, factors, strict=True))
            for appeal, *taste in self._tastes
        )
        turn = start / world.drift if world.drift else float(0 < world.changes_at <= start)
        log_odds = (
            world.log_odds + early * np.cos(turn * np.pi / 2) + late * np.sin(turn * np.pi / 2)
        )
        if world.day:
            log_odds += np.log(2) * np.sin(2 * np.pi * start / world.day)
        return Round(
            start=start,
            visitors=[{f"f{n}": c for n, c in enumerate(row)} for row in zip(*cells, strict=True)],
            candidates=[self._candidate(ad) for ad in ads.tolist()],
            values=self._values[ads],
            chances=1 / (1 + np.exp(-log_odds)),
            luck=generator.random(count),
            delays=(generator.exponential(world.click_delay, count) // ROUND).astype(np.intp),
        )

    def _candidate(self, ad: int) -> dict[str, str]:
        return {"ad": f"ad{ad}"} | ({"topic": f"t{self._topics[ad]}"} if self.world.topics else {})

    def _new_taste(self) -> list[Floats]:
        """Each ad's appeal to all; then for each feature, what each level adds to that."""
        world, normal = self.world, self._generator.normal
        appeal = normal(0, 0.3, self._ads)
        appeal[-1] += 0.7 * (world.arrival > 0)
        shapes = zip(world.levels, world.sways, strict=True)
        return [appeal, *(normal(0, sway, (n, self._ads))[:, self._topics] for n, sway in shapes)]
