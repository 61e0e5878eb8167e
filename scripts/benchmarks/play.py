"""How a world is played: rounds of visitors, an ad for each, and the share of clicks won.

A rival's Python runs the worlds too, so they use NumPy alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]
# A level is a string, a number is a float, and an empty cell is None.
Visitor = dict[str, Any]


@dataclass(frozen=True)
class Scale:
    """A number's mean and standard deviation over all of a world's visitors."""

    mean: float
    deviation: float

    def standardised(self, value: float) -> float:
        return (value - self.mean) / self.deviation


@dataclass(frozen=True)
class Round:
    """Visitors who are all shown an ad before any feedback on them comes."""

    number: int
    visitors: list[Visitor]
    candidates: list[dict[str, str]]
    # What a click on each candidate is worth.
    values: Floats
    # The true chances of a click, of shape (visitors, candidates).
    chances: Floats
    # A visitor clicks any ad whose chance is above this, and does so that many rounds later.
    luck: Floats
    delays: Codes
    # What each visitor would spend after a click on each ad, where no player is told the values.
    orders: Floats | None = None

    def rows(self, chosen: Codes) -> list[dict[str, Any]]:
        pairs = zip(self.visitors, chosen.tolist(), strict=True)
        return [visitor | self.candidates[ad] for visitor, ad in pairs]

    def clicked(self, chosen: Codes) -> NDArray[np.bool_]:
        return self.luck < self.chances[np.arange(len(chosen)), chosen]

    def rewards(self, chosen: Codes) -> Floats:
        rows = np.arange(len(chosen))
        won = self.values[chosen] if self.orders is None else self.orders[rows, chosen]
        return won * self.clicked(chosen)

    def expected(self, chosen: Codes) -> float:
        return float((self.chances * self.values)[np.arange(len(chosen)), chosen].sum())

    def best(self) -> float:
        return float((self.chances * self.values).max(axis=1).sum())


class Audience(Protocol):
    """The visitors of one world under one seed, and their tastes."""

    # The visitors' features that are numbers. The others are categories.
    scales: dict[str, Scale]

    def round_at(self, start: int, count: int) -> Round:
        """Draws the `count` visitors who come after the first `start`."""

    def before_the_start(self, count: int) -> Round:
        """Draws the visitors of the first impressions."""


@dataclass(frozen=True, kw_only=True)
class World(ABC):
    visitors: int = 100_000
    # Feedback comes after each so many visitors.
    round_size: int = 250
    # Impressions at random, whose feedback is there from the start.
    first_impressions: int = 0
    # Whether adclick gets those as an export to train on.
    has_export: bool = False
    # The rounds between a click and its order.
    order_delay: int = 0

    @property
    def has_values(self) -> bool:
        """Whether the players are told what a click on each ad is worth."""
        return False

    @abstractmethod
    def audience(self, seed: int) -> Audience: ...


class Play:
    """One world under one seed."""

    def __init__(self, world: World, seed: int) -> None:
        self.world = world
        self.seed = seed
        self.audience = world.audience(seed)
        # These are apart from the audience's own, so that every player meets the same visitors.
        self._dice = np.random.default_rng([seed, 1])

    def first_round(self) -> Round | None:
        count = self.world.first_impressions
        return self.audience.before_the_start(count) if count else None

    def at_random(self, during: Round) -> Codes:
        return self._dice.integers(0, len(during.candidates), len(during.visitors))

    def draw(
        self, during: Round, chances_for: Callable[[Round, Visitor], Floats]
    ) -> tuple[Codes, Floats]:
        """Returns an ad for each visitor, and the chance with which it was drawn.

        Nothing is learned within a round, so the player is asked once for visitors who are alike.
        """
        kinds = {tuple(visitor.values()): visitor for visitor in during.visitors}
        by_kind = {kind: chances_for(during, visitor) for kind, visitor in kinds.items()}
        chances = np.array([by_kind[tuple(visitor.values())] for visitor in during.visitors])
        chances /= chances.sum(axis=1, keepdims=True)
        throws = self._dice.random((len(chances), 1))
        chosen = (chances.cumsum(axis=1)[:, :-1] <= throws).sum(axis=1)
        return chosen, chances[np.arange(len(chosen)), chosen]

    def share_won(
        self,
        choose: Callable[[Round], tuple[Codes, Floats]],
        report: Callable[[Round, Codes, Floats], None],
    ) -> float:
        """The clicks, or their value, that the choices can expect, over the best choices'."""
        won = best = 0.0
        for start in range(0, self.world.visitors, self.world.round_size):
            during = self.audience.round_at(start, self.world.round_size)
            chosen, chances = choose(during)
            won += during.expected(chosen)
            best += during.best()
            report(during, chosen, chances)
        return won / best
