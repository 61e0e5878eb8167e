"""What is learned for each placement. Each has its own click rate, delays, tastes and worth."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adclick.loop.policy.estimates import Estimator
from adclick.loop.policy.offers import ads_of
from adclick.loop.policy.policy import Knowledge, Policy
from adclick.loop.policy.rows import Feedback
from adclick.loop.policy.worth import CLICK, Amount, Order, Worth, WorthEstimator
from adclick.loop.store.choice import MOST_PLACEMENTS
from adclick.registry.card import Definition

_DAY_SECONDS = 86_400
_DAYS_OF_A_WEEK = 7

# None stands for the requests that name no placement.
Name = str | None


@dataclass
class News:
    """All that was reported for one placement in a stretch of time."""

    feedback: list[Feedback] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    amounts: list[Amount] = field(default_factory=list)


class Learned(NamedTuple):
    """What a request reads of its placement."""

    clicks: Estimator
    # None unless the placement's feedback carries values.
    worth: WorthEstimator | None
    weekly_impressions: int


@dataclass
class Placement:
    """What is stored for one placement."""

    # What was learned of the chance of a click.
    clicks: Knowledge
    worth: Worth = field(default_factory=Worth)
    # By the day, counted from 1970.
    impressions: Counter[int] = field(default_factory=Counter)

    def count_traffic(self, feedback: Feedback) -> None:
        days = feedback.times[feedback.is_impression] // _DAY_SECONDS
        self.impressions.update(days.astype(int).tolist())

    def forget_old_traffic(self, now: float) -> None:
        """Keeps the impressions of a week that ends today."""
        first_day = now // _DAY_SECONDS - _DAYS_OF_A_WEEK + 1
        for day in [day for day in self.impressions if day < first_day]:
            del self.impressions[day]


class _Published(NamedTuple):
    policy: Policy
    worth: WorthEstimator | None
    weekly_impressions: int


def _published(placement: Placement, policy: Policy, now: float) -> _Published:
    return _Published(policy, placement.worth.estimator(now), placement.impressions.total())


class Placements:
    """One thread updates this, while others call `learned`."""

    def __init__(
        self, known: dict[Name, Placement], models: Sequence[Definition], click_window: float
    ) -> None:
        self.known = known
        self._models = models
        self._click_window = click_window
        self._changed: set[Name] = set()
        self._published = {name: self._started(one) for name, one in known.items()}
        # This stands in for any placement that has had no feedback yet.
        self._unknown = self._started(self._blank())

    @property
    def impressions(self) -> int:
        return sum(one.policy.impressions for one in list(self._published.values()))

    def learned(self, name: Name, model: Definition) -> Learned | None:
        """Returns what was learned, or None where the saved model alone is the best guess."""
        published = self._published.get(name, self._unknown)
        clicks = published.policy.estimator(model)
        return Learned(clicks, published.worth, published.weekly_impressions) if clicks else None

    def serve(self, models: Sequence[Definition]) -> None:
        """Keeps weights for these models: the current one, and then any on trial."""
        self._models = models
        for published in [self._unknown, *self._published.values()]:
            published.policy.serve(models)

    def learn(self, name: Name, news: News) -> None:
        if name not in self.known:
            self._add(name)
        self._changed.add(name)
        placement = self.known[name]
        clicks = [np.zeros(0, CLICK)]
        for feedback in news.feedback:
            self._published[name].policy.learn(feedback)
            clicks.append(self._clicks_in(feedback))
            placement.count_traffic(feedback)
        placement.worth.learn(np.concatenate(clicks), news.orders)
        placement.worth.note_amounts(news.amounts)

    def settle(self, now: float, everywhere: bool = False) -> None:
        """Learns for good where feedback has come, or everywhere, since time alone matters too."""
        if everywhere:
            self._changed = set(self.known)
        for name in self._changed:
            placement = self.known[name]
            placement.forget_old_traffic(now)
            self._published[name].policy.settle(now)
            placement.worth.settle(now)

    def publish(self, now: float) -> None:
        """Gives requests what has changed."""
        for name in self._changed:
            policy = self._published[name].policy
            policy.publish(now)
            self._published[name] = _published(self.known[name], policy, now)
        self._changed = set()

    def _add(self, name: Name) -> None:
        self._make_room()
        self.known[name] = self._blank()
        self._published[name] = self._started(self.known[name])

    def _make_room(self) -> None:
        """Forgets the quietest placement at the limit. Only `prune` can have freed its name."""
        named = [name for name in self.known if name is not None]
        if len(named) > MOST_PLACEMENTS:
            quietest = min(named, key=lambda name: self.known[name].clicks.until)
            del self.known[quietest]
            del self._published[quietest]
            self._changed.discard(quietest)

    def _blank(self) -> Placement:
        return Placement(Knowledge.none(self._models[0]))

    def _started(self, placement: Placement) -> _Published:
        policy = Policy(placement.clicks, self._click_window)
        policy.serve(self._models)
        return _published(placement, policy, now=placement.clicks.until)

    def _clicks_in(self, feedback: Feedback) -> NDArray[np.void]:
        rows = np.flatnonzero(feedback.clicked).tolist()
        candidates = {
            name: [feedback.columns[name][row] for row in rows]
            for name in feedback.candidate_features
        }
        clicks = np.zeros(len(rows), CLICK)
        clicks["ad"] = ads_of(self._models[0].features, candidates, len(rows))
        clicks["at"] = feedback.times[rows]
        return clicks
