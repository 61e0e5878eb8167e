"""A policy that is taught from tables, and asked as `/rank` asks it."""

import numpy as np
from scipy.special import expit

from adclick.loop.policy import stored
from adclick.loop.policy.choosing import Lottery, Luck, even_share, optimistic_orders
from adclick.loop.policy.estimates import Request
from adclick.loop.policy.offers import Offer
from adclick.loop.policy.placements import Placement
from adclick.loop.policy.policy import Knowledge, Policy
from adclick.loop.policy.rows import Feedback
from adclick.model.inputs import choose_features
from adclick.model.scorer import Scorer
from adclick.training.declare import blank

HOUR = 3600


def blank_model(numbers=(), levels=("device", "ad")):
    return blank(choose_features(numbers, levels), "v1")


def request_for(model, visitor, **candidates):
    count = len(next(iter(candidates.values())))
    scorer = Scorer(model.features, model.parameters)
    offer = Offer(model, scorer, candidates, count)
    return Request(visitor, offer, scorer.score_candidates(visitor, offer.candidates).log_odds)


def estimates(estimator, model, visitor, **candidates):
    return estimator.estimate(request_for(model, visitor, **candidates))


def chances(estimator, model, visitor, **candidates):
    return expit(estimates(estimator, model, visitor, **candidates).best.log_odds)


def optimistic_chances(estimates, values, explore):
    """The first slot's chances, on a site with much traffic."""
    orders = optimistic_orders(estimates, values, slots=1, luck=Luck(None))
    even = even_share(explore, weekly_impressions=10**9)
    return Lottery(orders, len(estimates.best.log_odds), even).chances()


def rates_on_mobile(table):
    """The click rates of ads A and B as they fell, which in a few thousand rows can be far off."""
    return table.query("device == 'Mobile'").groupby("ad")["Clicked"].mean().to_list()


class Site:
    def __init__(self, model=None, own=("ad",), click_window=HOUR):
        self.model = model or blank_model()
        self.own = own
        self.click_window = click_window
        self.policy = Policy(Knowledge.none(self.model), click_window)
        self.policy.serve([self.model])
        self.now = 0.0

    def report(self, table, at=None, shown_at=None):
        """Reports the rows at a time, or a second after the last. With `shown_at` they are late."""
        self.now = self.now + 1 if at is None else float(at)
        if len(table):
            times = np.full(len(table), self.now)
            feedback = Feedback(
                columns=table.drop(columns="Clicked").to_dict("list"),
                candidate_features=self.own,
                times=times,
                shown_at=times if shown_at is None else np.zeros(len(table)) + shown_at,
                clicked=table["Clicked"].to_numpy(bool),
            )
            self.policy.learn(feedback)
        self.policy.settle(self.now)
        return self

    def show(self, table, at=None):
        return self.report(table.assign(Clicked=False), at)

    def click(self, table, at, shown_at):
        is_clicked = table["Clicked"].to_numpy(bool)
        shown_at = np.broadcast_to(shown_at, len(table))
        return self.report(table[is_clicked], at, shown_at[is_clicked])

    def serve(self, model):
        self.model = model
        self.policy.serve([model])
        return self

    def as_bytes(self):
        return stored.as_bytes({None: Placement(self.policy.knowledge)})

    def restart(self):
        known = stored.from_bytes(self.as_bytes(), self.now)[None].clicks
        self.policy = Policy(known, self.click_window)
        return self.serve(self.model)

    def estimates(self, visitor, **candidates):
        self.policy.publish(self.now)
        return estimates(self.policy.estimator(self.model), self.model, visitor, **candidates)

    def chances(self, visitor, **candidates):
        return expit(self.estimates(visitor, **candidates).best.log_odds)

    def on_mobile(self):
        return self.chances({"device": "Mobile"}, ad=["A", "B"])
