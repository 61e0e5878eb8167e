"""Choices of `/rank` written straight into the database, and learners that read them."""

import adclick
from adclick.loop.policy.learner import Learner
from adclick.loop.store import writes
from adclick.loop.store.choice import Choice
from adclick.registry.folder import ModelFolder

CLICK_WINDOW = 3600


def declared(folder="models"):
    adclick.declare(categorical=["device", "ad"], models=folder)
    return ModelFolder(folder).load().model


def show(store, model, count):
    """Records impressions, one commit for them all, and returns their ids."""
    rows = []
    for number in range(count):
        ad = {"ad": "AB"[number % 2]}
        scored = [({"device": "Mobile"} | ad, 0.1, None)]
        rows += writes.new_rows(model, scored, 0.5, Choice(ad, None, 0.5, 2, shown=True))
    writes.commit(store, rows, [], [])
    return [row["id"] for row in rows]


def click(store, ids):
    writes.commit(store, [], [(id_, True) for id_ in ids], [])


def caught_up(store, model):
    """A learner that has just started, as after a restart."""
    learner = Learner(store, CLICK_WINDOW)
    learner.catch_up([model])
    return learner
