"""Trials with returning visitors, and with revenue."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from adclick.api.live import FolderState, LiveVersion
from adclick.evaluation.scores import Scores
from adclick.loop.results.recent import read_recent
from adclick.loop.results.trials import Units, compare_arms, compare_models
from adclick.registry.folder import ModelFolder, Trial
from adclick.settings import Settings
from tests.loop.policy.support import blank_model
from tests.loop.results.test_arms import ever_excludes, singles
from tests.loop.results.test_figures import ADS, RECORD, fresh_metrics, start_trial
from tests.loop.results.test_trials import figures
from tests.loop.test_choosing_ads import answers
from tests.loop.worlds import record
from tests.support import crossed, program, run


@pytest.fixture
def two_versions(cli):
    cli.train(crossed(2000, seed=0))
    cli.train(crossed(2000, seed=1), "--no-promote")


def looks(generator, by_person, people=600, days=20):
    """Yields each day's interval of equal arms. People differ in how often they come and click."""
    visits = generator.poisson(generator.lognormal(-0.5, 1.2, people), (days, people))
    clicks = generator.binomial(visits, generator.beta(0.3, 5, people))
    is_tried = generator.random(people) < 0.3
    for seen, won in zip(visits.cumsum(axis=0), clicks.cumsum(axis=0), strict=True):
        arms = {}
        for name, is_in_arm in [("v1", ~is_tried), ("v2", is_tried)]:
            own = is_in_arm & (seen > 0)
            sums = [np.ones(people), seen, seen, won, won, 0 * won]
            arms[name] = Units(*np.array(sums)[:, own])
            if not by_person:
                arms[name] = singles(seen[own].sum(), seen[own].sum(), won[own].sum())
        yield compare_arms(arms, None, False).interval


def false_alarms(by_person, trials=100):
    generator = np.random.default_rng(0)
    return np.mean([ever_excludes(0, looks(generator, by_person)) for _ in range(trials)])


def test_returning_visitors_raise_false_alarms_unless_each_counts_once():
    assert false_alarms(by_person=True) <= 0.05
    assert false_alarms(by_person=False, trials=30) > 0.2


def false_duels(by_person, trials=60):
    """Each model is as wrong as the other, about a trait that a person keeps."""
    generator = np.random.default_rng(0)
    results = []
    for _ in range(trials):
        people = np.repeat(np.arange(200), generator.geometric(0.03, 200))
        clicked = generator.random(len(people)) < generator.beta(0.3, 2.7, 200)[people]
        groups = people if by_person else None
        tried = Scores(np.where(people % 2, 0.15, 0.06), clicked, groups=groups)
        current = tried.answering(np.where(people % 2, 0.06, 0.15))
        results.append(compare_models(tried, current).result)
    return np.mean(np.array(results) != "not_shown")


def test_a_person_counts_once_where_the_saved_models_meet():
    assert false_duels(by_person=True) <= 0.05 < false_duels(by_person=False)


def test_a_person_weighs_as_one_request_with_all_their_visits(cli, two_versions, sql):
    cli("promote", "v2", "--share=0.5")
    person = np.arange(800) % 40
    for version, clickers in [("v1", 5), ("v2", 9)]:
        names = [f"{version}-{number}" for number in person]
        rows = crossed(40, seed=1)[["device", "ad"]].iloc[person]
        record(rows, person < clickers, version=version, visitor=names, batch=person)
    by_person = figures(cli)
    assert by_person["interval"][0] < 0 < by_person["difference"]
    sql("UPDATE adclick_predictions SET visitor = NULL")
    by_visit = figures(cli)
    assert by_visit["interval"][0] > 0
    widths = [np.ptp(one["models"]["log_loss"]["interval"]) for one in (by_person, by_visit)]
    assert widths[0] > 3 * widths[1]
    latest = "SELECT max(predicted_at) FROM adclick_predictions"
    sql(f"UPDATE adclick_predictions SET predicted_at = {sql(latest)[0][0]!r}")
    assert figures(cli)["interval"] == pytest.approx(by_person["interval"])


@pytest.mark.slow
@pytest.mark.parametrize("tried_rows", [1, 300])
def test_people_batches_and_lone_rows_are_summed_as_pandas_does(cli, two_versions, sql, tried_rows):
    cli("promote", "v2", "--share=0.5")
    generator = np.random.default_rng(0)
    units = {}
    for version, count in [("v1", 300), ("v2", tried_rows)]:
        # Some units have one row, and some several. The even ones are people.
        unit = generator.integers(0, 200, count)
        shown = generator.random(count) < 0.7
        clicked = shown & (generator.random(count) < 0.3)
        record(
            crossed(count, seed=1)[["device", "ad"]],
            clicked,
            has_feedback=shown,
            version=version,
            visitor=np.where(unit % 2, None, unit.astype(str)),
            batch=np.where(unit % 2, unit, None),
        )
        rows = {"visitors": 1, "shown": shown, "clicks": clicked, "value": clicked, "revenue": 0}
        sums = pd.DataFrame(rows).groupby(unit).sum().to_numpy(float)
        units[version] = Units(np.ones(len(sums)), *sums.T)
    # The rows of a batch share their time.
    latest = "SELECT max(predicted_at) FROM adclick_predictions"
    sql(f"UPDATE adclick_predictions SET predicted_at = ({latest})")
    expected = compare_arms(units, None, False)
    found = figures(cli)
    assert found["arms"] == [pytest.approx(arm.model_dump()) for arm in expected.arms]
    assert found["interval"] == pytest.approx(expected.interval)


def test_revenue_decides_and_one_huge_order_does_not(cli, two_versions, sql):
    cli("promote", "v2", "--share=0.5")
    rows = crossed(1000, seed=1)[["device", "ad"]]
    number = np.arange(1000)
    record(rows, number < 300, version="v1", batch=number)
    record(rows, number < 100, version="v2", batch=number)
    assert figures(cli)["interval"][1] < 0
    set_revenue = "UPDATE adclick_predictions SET revenue = {} WHERE version = '{}' AND batch < {}"
    for revenue, version, count in [(40, "v2", 80), (40, "v1", 10), (1e6, "v1", 1)]:
        sql(set_revenue.format(revenue, version, count))
    trial = figures(cli)
    assert (trial["measure"], trial["value_cap"]) == ("value", 40)
    assert [arm["value"] for arm in trial["arms"]] == [1_000_360, 3200]
    assert trial["difference"] == pytest.approx(3.2 - 0.4)
    printed = " ".join(cli("versions", "--click-window=0").out.split())
    assert "v2 is better" in printed
    assert "1,000,360.00" in printed


def test_a_large_trial_is_not_read_again_at_each_scrape(cli, two_versions, store, monkeypatch):
    cli("promote", "v2", "--share=0.5")
    folder = ModelFolder("models")
    versions = folder.load().model, folder.trial(), folder.load("v2").model

    def scrape(earlier):
        record(crossed(100, seed=1)[["device", "ad"]], [False] * 100)
        return read_recent(store, *versions, 0, earlier)

    small = scrape(scrape(None))
    assert small.arms.arms[0].visitors == 200
    monkeypatch.setattr("adclick.loop.results.arms._LARGE_TRIAL", 100)
    monkeypatch.setattr("adclick.loop.results.arms._ROWS_FOR_A_SECOND", 1)
    assert scrape(small).arms.arms[0].visitors == 200
    aged = small.arms.replacing(until=small.arms.until - timedelta(seconds=200))
    assert scrape(replace(small, arms=aged)).arms.arms[0].visitors == 400


def tried_people(version, share):
    """Returns those of 2,000 people to whom a new replica gives the version on trial."""
    current = blank_model()
    trial = Trial(version=version, share=share, against="v1", since=current.created_at)
    tried = current.model_copy(update={"version": version})
    live = LiveVersion(FolderState(current, trial, tried), Settings())
    return {person for person in range(2000) if live.arm(f"u-{person}") is live.tried}


def test_each_trial_draws_its_people_anew():
    first = tried_people("v2", 0.5)
    assert first == tried_people("v2", 0.5)
    assert first > tried_people("v2", 0.1)
    # Two independent halves of 2,000 people share 500, with a standard deviation of 19.
    assert len(first & tried_people("v3", 0.5)) == pytest.approx(500, abs=60)


@pytest.mark.slow
def test_a_person_stays_in_one_arm_of_a_service(cli, two_versions, serve, database):
    server = serve(*RECORD)
    start_trial(cli, server)
    people = [{"visitor_id": f"u-{number}"} for number in range(40)]
    visits = []
    for visit, placement in enumerate(["home", "mail"]):
        ranking = {"visitor": {"device": "Mobile"}, "candidates": ADS, "placement": placement}
        for route, body in [("/rank", ranking), ("/predict", {"device": "Mobile", "ad": "A"})]:
            bodies = [
                body | person | {"request_id": f"{route[1:]}-{visit}-{person['visitor_id']}"}
                for person in people
            ]
            visits.append(answers(server, route, bodies))
    arms = [[answer["model_version"] for answer in visit] for visit in visits]
    assert arms == [arms[0]] * 4
    assert set(arms[0]) == {"v1", "v2"}

    orders = [{"id": answer["id"], "value": 5} for answer in visits[0] + visits[1]]
    server.answer("/feedback", orders)
    trial = fresh_metrics(server)["trial"]
    values = [10 * arms[0].count(version) for version in ("v1", "v2")]
    assert [arm["value"] for arm in trial["arms"]] == values
    scraped = server.get("/metrics?format=prometheus").text
    assert f'adclick_trial_value{{version="v2"}} {values[1]}' in scraped
    run(program("promtool"), "check", "metrics", input=scraped)
