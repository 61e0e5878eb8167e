"""adclick as a player: the service's own learning and choice, in-process.

A round takes a second.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import adclick
from adclick.loop.policy.choosing import Ranked, Wishes, rank
from adclick.loop.policy.estimates import Request
from adclick.loop.policy.offers import Offers, ads_of
from adclick.loop.policy.placements import News, Placements
from adclick.loop.policy.rows import Feedback
from adclick.loop.policy.worth import Amount, Order
from adclick.model.inputs import FeatureSpec, choose_features
from adclick.model.scorer import Scorer
from adclick.registry.card import Definition
from adclick.settings import Settings
from adclick.training.declare import blank
from benchmarks.play import Codes, Floats, Play, Round, Visitor

_EXPLORE = Settings.model_fields["explore"].default
_CLICK_WINDOW = Settings.model_fields["click_window"].default


class Report(NamedTuple):
    # The visitor's features and the ad's.
    row: dict[str, Any]
    shown_at: int
    clicked: bool
    position: int = 0


class Adclick:
    def __init__(self, model: Definition) -> None:
        self.model = model
        self._scorer = Scorer(model.features, model.parameters)
        self._offers = Offers(model, self._scorer)
        self._placements = Placements({}, [model], _CLICK_WINDOW)

    def rank(self, visitor: Visitor, candidates: list[dict[str, str]], wishes: Wishes) -> Ranked:
        offer = self._offers.of(_as_columns(candidates), len(candidates))
        scored = self._scorer.score_candidates(visitor, offer.candidates)
        request = Request(visitor, offer, scored.log_odds)
        learned = self._placements.learned(None, self.model)
        return rank(request, wishes, learned, _EXPLORE)

    def learn(self, during: Round, reports: list[Report], news: News) -> None:
        """Takes in the reports that came in a round, and any news of orders."""
        feedback = Feedback(
            columns=_as_columns([report.row for report in reports]),
            candidate_features=list(during.candidates[0]),
            times=np.full(len(reports), float(during.number)),
            shown_at=np.array([report.shown_at for report in reports], float),
            clicked=np.array([report.clicked for report in reports]),
            positions=np.array([report.position for report in reports]),
        )
        news.feedback.append(feedback)
        self._placements.learn(None, news)
        self._placements.settle(during.number)
        self._placements.publish(during.number)


def share_won(play: Play, reports_orders: bool = True) -> float:
    first = play.first_round()
    model = blank(features_of(play), "v1")
    if first and play.world.has_export:
        model = _trained(first, play.at_random(first))
        first = None
    player = Adclick(model)
    # Both are by the round in which they come.
    reports: dict[int, list[Report]] = defaultdict(list)
    news: dict[int, News] = defaultdict(News)

    def chances(during: Round, visitor: Visitor) -> Floats:
        wishes = Wishes(values=during.values if play.world.has_values else None)
        return player.rank(visitor, during.candidates, wishes).lottery.chances()

    def report(during: Round, chosen: Codes, _: object = None) -> None:
        now = during.number
        rows = during.rows(chosen)
        for row, clicked, delay in zip(rows, during.clicked(chosen), during.delays, strict=True):
            reports[now].append(Report(row, now, clicked=clicked and not delay))
            if clicked and delay:
                reports[now + delay].append(Report(row, now, clicked=True))
        if reports_orders and during.orders is not None:
            ordered_at = now + play.world.order_delay
            news[ordered_at] = _news_of_orders(model, during, chosen, ordered_at)
        player.learn(during, reports.pop(now), news.pop(now, News()))

    if first:
        report(first, play.at_random(first))
    return play.share_won(lambda during: play.draw(during, chances), report)


def features_of(play: Play) -> list[FeatureSpec]:
    # Another audience gives the sample, so that the play's own visitors stay as the rivals' are.
    sample = play.world.audience(play.seed).round_at(0, 1)
    numbers = list(play.audience.scales)
    names = [*sample.visitors[0], *sample.candidates[0]]
    return choose_features(numbers, [name for name in names if name not in numbers])


def _news_of_orders(model: Definition, during: Round, chosen: Codes, ordered_at: int) -> News:
    ads = ads_of(model.features, _as_columns(during.candidates), len(during.candidates))
    values = during.rewards(chosen)
    news = News()
    for row in np.flatnonzero(values):
        ad = ads[chosen[row]]
        news.orders.append(Order(ad, during.number, ordered_at))
        news.amounts.append(Amount(f"{during.number}-{row}", ad, values[row]))
    return news


def _as_columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row[name] for row in rows] for name in rows[0]}


def _trained(during: Round, chosen: Codes) -> Definition:
    """A model of the impressions' totals for ten days, as an ad platform would export them."""
    log = pd.DataFrame(during.rows(chosen))
    names = list(log)
    log = log.assign(day=log.index % 10, clicks=during.clicked(chosen), impressions=1)
    export = log.groupby(["day", *names], as_index=False).sum()
    return adclick.train(export, target="clicks", impressions="impressions", categorical=names).card
