"""The rivals in choosing ads that need NumPy alone, and how any rival plays a world."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from benchmarks.play import Codes, Floats, Play, Round, Scale, Visitor


@dataclass(frozen=True)
class Outcome:
    during: Round
    visitor: Visitor
    # The index of the candidate that was shown, and the chance with which it was drawn.
    chosen: int
    chance: float
    clicked: bool
    reward: float

    @property
    def ad(self) -> str:
        return self.during.candidates[self.chosen]["ad"]


class Rival(Protocol):
    def chances(self, during: Round, visitor: Visitor) -> Floats:
        """Returns a weight for each candidate, in proportion to which one is drawn."""

    def learn(self, outcomes: list[Outcome]) -> None: ...


def share_won(play: Play, rival: Rival) -> float:
    """A rival takes no late click, so it is told each outcome once, when a click would come."""
    waiting: dict[int, list[Outcome]] = defaultdict(list)

    def report(during: Round, chosen: Codes, chances: Floats) -> None:
        clicked = during.clicked(chosen)
        rewards = during.rewards(chosen)
        due = during.number + during.delays + play.world.order_delay
        for row, visitor in enumerate(during.visitors):
            result = (bool(clicked[row]), float(rewards[row]))
            waiting[due[row]].append(Outcome(during, visitor, chosen[row], chances[row], *result))
        rival.learn(waiting.pop(during.number, []))

    first = play.first_round()
    if first:
        chosen = play.at_random(first)
        report(first, chosen, np.full(len(chosen), 1 / len(first.candidates)))
    return play.share_won(lambda during: play.draw(during, rival.chances), report)


def linear_inputs(visitor: Visitor, scales: dict[str, Scale]) -> dict[str, float]:
    """Returns standardised numbers and one-hot levels. An empty cell is a level of its own."""
    inputs = {}
    for name, cell in visitor.items():
        if name in scales and cell is not None:
            inputs[name] = scales[name].standardised(cell)
        else:
            inputs[f"{name}={cell or ''}"] = 1.0
    return inputs


class AtRandom:
    def chances(self, during: Round, visitor: Visitor) -> Floats:
        return np.ones(len(during.candidates))

    def learn(self, outcomes: list[Outcome]) -> None:
        pass


class BetaThompson:
    """It keeps a Beta distribution for each ad, and does not look at the visitor."""

    _DRAWS = 1000

    def __init__(self) -> None:
        # For each ad, one more than its clicks, and one more than its non-clicks.
        self._counts: dict[str, Floats] = defaultdict(lambda: np.ones(2))
        self._generator = np.random.default_rng(0)
        self._wins: Floats | None = None

    def chances(self, during: Round, visitor: Visitor) -> Floats:
        if self._wins is None:
            counts = np.array([self._counts[one["ad"]] for one in during.candidates])
            draws = self._generator.beta(counts[:, 0], counts[:, 1], (self._DRAWS, len(counts)))
            winners = (draws * during.values).argmax(axis=1)
            self._wins = np.bincount(winners, minlength=len(counts)).astype(float)
        return self._wins

    def learn(self, outcomes: list[Outcome]) -> None:
        self._wins = None
        for outcome in outcomes:
            self._counts[outcome.ad][int(not outcome.clicked)] += 1


class LinUCB:
    """A ridge regression of the click for each ad, and the ad with the highest upper bound.

    This is LinUCB with disjoint models (Li et al., "A Contextual-Bandit Approach to Personalized
    News Article Recommendation", 2010). With X an ad's past inputs and y their clicks,
    A = ridge * I + X'X, and the bound for a visitor x is x'A⁻¹X'y + width * sqrt(x'A⁻¹x).
    """

    def __init__(self, scales: dict[str, Scale], ridge: float = 20, width: float = 0.15) -> None:
        self._scales = scales
        self._ridge = ridge
        self._width = width
        # Ads and inputs get their positions as they first appear.
        self._ads: dict[str, int] = {}
        self._inputs: dict[str, int] = {}
        self._grams = np.zeros((0, 0, 0))  # X'X, of shape (ads, inputs, inputs)
        self._moments = np.zeros((0, 0))  # X'y, of shape (ads, inputs)
        self._solve()

    def chances(self, during: Round, visitor: Visitor) -> Floats:
        worth = self.upper_bounds(during, visitor) * during.values
        return np.where(np.isclose(worth, worth.max(), rtol=1e-9, atol=0), 1.0, 0.0)

    def upper_bounds(self, during: Round, visitor: Visitor) -> Floats:
        inputs = self._inputs_of(visitor)
        names = [candidate["ad"] for candidate in during.candidates]
        if self._make_room(names, [inputs]):
            self._solve()
        ads = [self._ads[name] for name in names]
        columns = [self._inputs[name] for name in inputs]
        x = np.array(list(inputs.values()))
        estimates = self._weights[np.ix_(ads, columns)] @ x
        variances = self._inverses[np.ix_(ads, columns, columns)] @ x @ x
        return np.asarray(estimates + self._width * np.sqrt(variances))

    def learn(self, outcomes: list[Outcome]) -> None:
        rows = [self._inputs_of(outcome.visitor) for outcome in outcomes]
        self._make_room([outcome.ad for outcome in outcomes], rows)
        for outcome, inputs in zip(outcomes, rows, strict=True):
            ad = self._ads[outcome.ad]
            columns = [self._inputs[name] for name in inputs]
            x = np.array(list(inputs.values()))
            self._grams[ad][np.ix_(columns, columns)] += np.outer(x, x)
            self._moments[ad, columns] += x * outcome.clicked
        self._solve()

    def _inputs_of(self, visitor: Visitor) -> dict[str, float]:
        return {"(intercept)": 1.0} | linear_inputs(visitor, self._scales)

    def _make_room(self, ads: list[str], rows: list[dict[str, float]]) -> bool:
        """Adds the ads and inputs that are new, and tells whether there were any."""
        for ad in ads:
            self._ads.setdefault(ad, len(self._ads))
        for inputs in rows:
            for name in inputs:
                self._inputs.setdefault(name, len(self._inputs))
        new_ads = len(self._ads) - self._moments.shape[0]
        new_inputs = len(self._inputs) - self._moments.shape[1]
        if not (new_ads or new_inputs):
            return False
        self._grams = np.pad(self._grams, [(0, new_ads), (0, new_inputs), (0, new_inputs)])
        self._moments = np.pad(self._moments, [(0, new_ads), (0, new_inputs)])
        return True

    def _solve(self) -> None:
        self._inverses = np.linalg.inv(self._grams + self._ridge * np.eye(len(self._inputs)))
        self._weights = np.einsum("aij,aj->ai", self._inverses, self._moments)
