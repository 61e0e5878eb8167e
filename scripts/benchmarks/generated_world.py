"""Worlds of generated visitors, whose log odds of a click are a sum of random tastes."""

from dataclasses import dataclass

import numpy as np

from benchmarks.play import Codes, Floats, Round, Scale, World

# A visitor's one number is like an age.
_NUMBER = Scale(mean=40, deviation=12)


@dataclass(frozen=True)
class GeneratedWorld(World):
    # How many levels each of a visitor's features has, and how much each sways the taste in ads.
    levels: tuple[int, ...] = (2, 4)
    sways: tuple[float, ...] = (0.5, 0.5)
    ads: int = 7
    log_odds: float = -3.2
    # Whether the first impressions follow a taste that is unrelated to the visitors' own.
    starts_stale: bool = False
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

    @property
    def has_values(self) -> bool:
        return self.topics > 0

    def audience(self, seed: int) -> "GeneratedAudience":
        return GeneratedAudience(self, seed)


@dataclass(frozen=True)
class _Taste:
    # Each ad's appeal to all, in log odds.
    appeal: Floats
    # For each feature, what its levels add to that, of shape (levels, ads).
    effects: list[Floats]

    def log_odds(self, codes: list[Codes], factors: Floats) -> Floats:
        """Takes levels and their factors as (features, visitors), and returns (visitors, ads)."""
        features = zip(self.effects, codes, factors, strict=True)
        return self.appeal + sum(effect[code] * by[:, None] for effect, code, by in features)


class GeneratedAudience:
    def __init__(self, world: GeneratedWorld, seed: int) -> None:
        self._world = world
        self._generator = np.random.default_rng(seed)
        replacements = world.visitors // world.replace_every if world.replace_every else 0
        self._ads = world.ads + replacements
        self._topics = np.arange(self._ads) % (world.topics or self._ads)
        self._taste = self._new_taste()
        self._other_taste = self._new_taste()
        spread = 0.4 if world.has_values else 0
        self._values = self._generator.lognormal(0, spread, self._ads).round(2)
        self._names = [f"f{number}" for number in range(len(world.levels))]
        self.scales = {self._names[-1]: _NUMBER} if world.has_number else {}

    def round_at(self, start: int, count: int) -> Round:
        world = self._world
        turn = start / world.drift if world.drift else float(0 < world.changes_at <= start)
        return self._round(start, count, turn)

    def before_the_start(self, count: int) -> Round:
        return self._round(0, count, turn=float(self._world.starts_stale))

    def _round(self, start: int, count: int, turn: float) -> Round:
        """Draws visitors whose taste has turned that far to the other one, from 0 to 1."""
        world = self._world
        first = start // world.replace_every if world.replace_every else 0
        ads = np.arange(first, first + world.ads - (start < world.arrival))

        codes = [self._generator.integers(0, levels, count) for levels in world.levels]
        columns = [[f"v{code}" for code in column.tolist()] for column in codes]
        factors = np.ones((len(codes), count))
        if world.has_number:
            factors[-1] = self._generator.normal(size=count)
            columns[-1] = (_NUMBER.mean + _NUMBER.deviation * factors[-1]).round(1).tolist()

        # A rotation keeps the mixed taste as strong as either of the two.
        angle = turn * np.pi / 2
        log_odds = (
            world.log_odds
            + self._taste.log_odds(codes, factors) * np.cos(angle)
            + self._other_taste.log_odds(codes, factors) * np.sin(angle)
        )
        if world.day:
            log_odds += np.log(2) * np.sin(2 * np.pi * start / world.day)

        luck = self._generator.random(count)
        delays = self._generator.exponential(world.click_delay, count) // world.round_size
        rows = zip(*columns, strict=True)
        return Round(
            number=start // world.round_size,
            visitors=[dict(zip(self._names, row, strict=True)) for row in rows],
            candidates=[self._candidate(ad) for ad in ads.tolist()],
            values=self._values[ads],
            chances=1 / (1 + np.exp(-log_odds[:, ads])),
            luck=luck,
            delays=delays.astype(np.intp),
        )

    def _candidate(self, ad: int) -> dict[str, str]:
        topic = {"topic": f"t{self._topics[ad]}"} if self._world.topics else {}
        return {"ad": f"ad{ad}"} | topic

    def _new_taste(self) -> _Taste:
        world = self._world
        appeal = self._generator.normal(0, 0.3, self._ads)
        appeal[-1] += 0.7 * (world.arrival > 0)
        effects = [
            self._generator.normal(0, sway, (levels, self._ads))[:, self._topics]
            for levels, sway in zip(world.levels, world.sways, strict=True)
        ]
        return _Taste(appeal, effects)
