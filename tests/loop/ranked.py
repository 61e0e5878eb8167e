"""Choices of `/rank` written straight into the database, and learners that read them."""

import numpy as np

import adclick
from adclick.loop.policy.learner import Learner
from adclick.loop.store import writes
from adclick.loop.store.choice import Choice, Choices
from adclick.loop.store.totals import FIELDS, GROUPS, together
from adclick.registry.folder import ModelFolder

CLICK_WINDOW = 3600


def declared(folder="models"):
    adclick.declare(categorical=["device", "ad"], models=folder)
    return ModelFolder(folder).load().model


def shown_row(model, visitor, ad):
    choice = Choice({"ad": ad}, probability=0.1, propensity=0.5)
    (row,) = writes.chosen_rows(model, Choices(visitor, [choice], among=2, shown=True), 0.5)
    return row


def show(store, model, count):
    """Records impressions, one commit for them all, and returns their ids."""
    rows = []
    for number in range(count):
        rows.append(shown_row(model, {"device": "Mobile"}, "AB"[number % 2]))
    writes.commit(store, rows, [], [])
    return [row["id"] for row in rows]


def click(store, ids):
    writes.commit(store, [], [(id_, True) for id_ in ids], [])


def caught_up(store, model):
    """A learner that has just started, as after a restart."""
    learner = Learner(store, CLICK_WINDOW)
    learner.catch_up([model])
    return learner


def summed(shown, clicks, weights, worth=1.0):
    """The database's sums for these counts, whose first axis gives the group."""
    parts = []
    for clicked, counts in enumerate([shown - clicks, clicks]):
        sums = np.zeros(counts.shape, FIELDS)
        sums["group"] = np.indices(counts.shape)[0] % GROUPS
        sums["clicked"] = clicked
        sums["impressions"] = sums["choices"] = counts
        sums["weight"] = counts * weights
        sums["squared_weight"] = counts * weights**2
        sums["largest_weight"] = weights
        sums["worth_chosen"] = clicked * counts * worth
        sums["worth_squared"] = clicked * counts * worth**2
        sums["worth_weighted"] = clicked * counts * weights * worth
        sums["worth_largest"] = clicked * weights * worth
        parts.append(sums[counts > 0])
    return together(parts)
