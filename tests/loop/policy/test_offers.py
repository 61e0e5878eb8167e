"""What is worked out once for a list of candidates changes no answer, and stays bounded."""

import tracemalloc
import weakref

import numpy as np
import pandas as pd

from adclick.loop.policy import estimates
from adclick.loop.policy.estimates import Request
from adclick.loop.policy.offers import Offers
from adclick.model.scorer import Scorer
from tests.loop.policy.support import Site, blank_model

MODEL = blank_model(numbers=["age"])


def new_offers():
    return Offers(MODEL, Scorer(MODEL.features, MODEL.parameters))


def impressions(count, liked):
    generator = np.random.default_rng(count)
    table = pd.DataFrame(
        {
            "age": generator.integers(18, 70, count).tolist(),
            "device": generator.choice(["Mobile", "Desktop"], count),
            "ad": generator.choice(list("ABC"), count),
        }
    )
    chances = np.where(table["ad"] == liked, table["age"] / 100, 0.1)
    return table.assign(Clicked=generator.random(count) < chances)


def latest_estimator(site):
    site.policy.publish(site.now)
    return site.policy.estimator(MODEL)


def test_an_answer_does_not_depend_on_who_asked_before():
    site = Site(MODEL)
    offers = new_offers()
    for liked in "AC":
        site.report(impressions(600, liked))
        estimator = latest_estimator(site)
        visitors = impressions(12, liked)[["age", "device"]].to_dict("records")
        for visitor, ads in zip(visitors, ["ABC", "CBA", "AB"] * 4, strict=True):
            offer = offers.of({"ad": list(ads)}, len(ads))
            found = estimator.estimate(Request(visitor, offer, np.zeros(len(ads))))
            np.testing.assert_array_equal(found.best, site.estimates(visitor, ad=list(ads)).best)


def test_only_the_latest_short_lists_are_kept():
    offers = new_offers()
    first = weakref.ref(offers.of({"ad": ["A", "B"]}, 2))
    assert offers.of({"ad": ["A", "B"]}, 2) is first()
    long = weakref.ref(offers.of({"ad": ["A" * 900] * 10}, 10))
    assert long() is None
    for ad in range(300):
        offers.of({"ad": [ad]}, 1)
    assert first() is None


def test_visitors_who_all_differ_fill_no_memory(monkeypatch):
    monkeypatch.setattr(estimates, "_MOST_PAIRS", 2000)
    estimator = latest_estimator(Site(MODEL))
    offer = new_offers().of({"ad": list(range(200))}, 200)
    tracemalloc.start()
    for device in range(100):
        estimator.estimate(Request({"device": device}, offer, np.zeros(200)))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # The parts of all these visitors would take 1.3 MB.
    assert held < 300_000
