"""What was learned holds through every change of version."""

import itertools
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import adclick
from adclick.loop.policy.learner import Learner
from adclick.loop.store import writes
from adclick.loop.store.database import Database
from adclick.registry.card import CARD, Definition
from adclick.registry.folder import ModelFolder
from adclick.settings import Settings
from tests.loop.policy.support import HOUR, Site, blank_model, chances
from tests.loop.ranked import shown_row
from tests.support import crossed

ON_MOBILE = pytest.approx([0.2, 0.03], abs=0.03)


def inverted(table):
    return table.assign(ad=table["ad"].map({"A": "B", "B": "A"}))


@pytest.mark.parametrize("taste", [lambda table: table, inverted])
def test_a_new_version_changes_nothing_that_is_well_learned(taste):
    table = crossed(10_000, seed=0)
    site = Site().report(table)
    before = site.on_mobile()
    site.serve(adclick.train(taste(table)).card)
    assert site.on_mobile() == pytest.approx(before, rel=0.02)
    for seed in range(1, 6):
        assert site.report(crossed(2000, seed=seed), at=60 * seed).on_mobile() == ON_MOBILE


def test_a_version_that_is_a_moment_old_gets_the_free_banks_weights():
    site = Site().report(crossed(10_000, seed=0))
    before = site.on_mobile()
    model = adclick.train(inverted(crossed(3000, seed=1))).card
    found = chances(site.policy.estimator(model), model, {"device": "Mobile"}, ad=["A", "B"])
    assert found == pytest.approx(before)


def test_a_version_has_its_say_where_little_was_learned():
    site = Site().report(crossed(30, seed=0))
    assert site.serve(adclick.train(crossed(10_000, seed=1)).card).on_mobile() == ON_MOBILE


def test_a_day_that_the_latest_feedback_lacks_keeps_its_rates_through_a_retrain():
    saturday = crossed(6000, seed=0).assign(day="sat")
    monday = inverted(crossed(24_000, seed=1)).assign(day="mon")
    both = pd.concat([saturday, monday]).query("device == 'Mobile'").drop(columns="device")
    site = Site(blank_model(levels=["day", "ad"]))
    for number, part in enumerate(np.array_split(np.arange(len(both)), 15)):
        site.report(both.iloc[part], at=60 * number)
    site.serve(adclick.train(both, categorical=["day", "ad"]).card)
    assert site.chances({"day": "sat"}, ad=["A", "B"]) == pytest.approx([0.2, 0.03], abs=0.04)


@pytest.mark.parametrize("declared", [{"region": None}, {"region": "DE"}, {"topic": "ad"}])
def test_what_was_learned_with_a_feature_outlasts_a_version_that_lacks_it(declared):
    first = adclick.declare(categorical=["device", "ad"])
    second = adclick.declare(categorical=list(declared))
    table = crossed(10_000, seed=0).assign(**declared)
    if "topic" in declared:
        table["topic"] = table["ad"]
    site = Site(second, own=["ad", "topic"]).report(table)
    assert site.serve(first).on_mobile() == ON_MOBILE


class Service:
    """A model folder, a database and a learner, whose visitors never change their taste."""

    RATES = pd.Series({"A": 0.28, "B": 0.09})

    def __init__(self, cli, database):
        self.cli = cli
        self.database = database
        self.generator = np.random.default_rng(0)
        self.names = (f"extra{number}" for number in itertools.count())
        cli("declare", "--categorical=device", "--categorical=ad")
        self.restart()

    @property
    def model(self):
        return ModelFolder("models").load().model

    def visitor(self, model):
        return {feature.name: "same" for feature in model.features if feature.name != "ad"}

    def chances(self):
        model = self.model
        self.learner.catch_up([model])
        return chances(
            self.learner.learned(model).clicks, model, self.visitor(model), ad=["A", "B"]
        )

    def traffic(self, count=1000):
        """Each ad gets exactly its rate of clicks, so that only a change can move a probability."""
        model = self.model
        rows = []
        clicks = []
        for ad, rate in self.RATES.items():
            of_the_ad = [shown_row(model, self.visitor(model), ad) for _ in range(count // 2)]
            clicked = self.generator.choice(of_the_ad, round(rate * len(of_the_ad)), replace=False)
            rows += of_the_ad
            clicks += [(row["id"], True) for row in clicked]
        writes.commit(self.database, rows, [], [])
        writes.commit(self.database, [], clicks, [])

    def outage(self):
        """The worker is cut off, while others record, prune and promote."""
        self.traffic()
        self.prune()
        self.promotion()

    def restart(self):
        self.learner = Learner(self.database, HOUR)

    def prune(self):
        self.cli("prune", "--older-than=0")

    def declare(self):
        self.cli("declare", f"--categorical={next(self.names)}")

    def retrain(self):
        self.traffic()
        if adclick.retrain(click_window=0).objection:
            self.cli("promote", ModelFolder("models").versions()[-1])

    def promotion(self):
        """A version with the same features, whose weights are far off."""
        folder = ModelFolder("models")
        model = self.model
        fields = {name: getattr(model, name) for name in Definition.model_fields}
        fields["parameters"] = model.parameters.replacing(intercept=self.generator.uniform(-6, 2))
        with folder.locked():
            name = fields["version"] = folder.next_version()
            folder.add(name, {CARD: Definition(**fields).model_dump_json().encode()})
            folder.promote(name)

    def rollback(self):
        self.cli("rollback")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_order_of_changes_moves_a_well_learned_probability_by_a_fifth(cli, seed):
    generator = np.random.default_rng(seed)
    events = ["promotion", "declare", "retrain", "rollback", "rollback"]
    events += ["prune", "restart", "outage", "traffic"]
    with closing(Database(Settings())) as database:
        service = Service(cli, database)
        service.traffic(8000)
        service.chances()
        service.promotion()
        service.promotion()
        for event in generator.permutation(events):
            getattr(service, event)()
            assert service.chances() == pytest.approx(service.RATES.to_list(), rel=0.2), event
