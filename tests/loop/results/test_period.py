"""The results of a period, on generated rows whose truth is known."""

import hashlib
import json
import secrets

import numpy as np
import pytest
from sqlalchemy import insert

from adclick.loop.results.period import read_results
from adclick.loop.store import pruning, writes
from adclick.loop.store.schema import predictions
from adclick.loop.store.totals import DAY, GROUPS
from adclick.registry.folder import ModelFolder
from tests.loop.ranked import CLICK_WINDOW, declared
from tests.support import visitors

# Each ad's click rate on mobile and on desktop, and a policy that has found the best for each.
RATES = {"A": (0.10, 0.01), "B": (0.08, 0.05), "dud": (0.01, 0.01)}
CHANCES = {"A": (0.9, 0.05), "B": (0.05, 0.9), "dud": (0.05, 0.05)}


@pytest.fixture
def site(store):
    return Site(store)


class Site:
    def __init__(self, store):
        self.store = store
        self.model = declared()
        self.generator = np.random.default_rng(0)

    def visit(self, count, rates=RATES, chances=CHANCES, days_ago=(3, 0.1), worth=None, **columns):
        """Stores generated impressions, and returns their rows."""
        ads = list(chances)
        # A row's time decides its group, and these give the same groups on every run.
        now = self.store.now() // GROUPS * GROUPS
        times = now - DAY * np.linspace(*days_ago, count)
        rows = []
        for number, time in enumerate(times.tolist()):
            device = number % 2
            (ad,) = self.generator.multinomial(1, [chances[ad][device] for ad in ads]).nonzero()[0]
            ad = ads[ad]
            clicked = bool(self.generator.random() < rates[ad][device])
            row = {
                "id": secrets.token_hex(22),
                "predicted_at": time,
                "version": self.model.version,
                "contract": self.model.feedback_key,
                "features": "{}",
                "probability": 0.1,
                "threshold": 0.5,
                "clicked": clicked,
                "propensity": chances[ad][device],
                "candidates": len(ads),
                "candidate": json.dumps({"ad": ad}),
                "revenue": worth[ad] if worth and clicked else None,
            }
            rows.append(row | columns)
        self.store_rows(rows)
        return rows

    def store_rows(self, rows):
        with self.store.transaction(writing=True) as connection:
            connection.execute(insert(predictions), rows)

    def results(self, **options):
        return read_results(self.store, self.model, CLICK_WINDOW, **options).placements

    def advice(self):
        return {ad.candidate["ad"]: ad.advice for ad in self.results()[0].ads}


def test_an_ad_that_is_best_for_some_is_kept_and_a_dud_is_dropped(site):
    rows = site.visit(12_000)
    assert site.advice() == {"A": "keep", "B": "keep", "dud": "drop"}
    (found,) = site.results()
    clicked = [row["clicked"] for row in rows]
    at_random = np.average(clicked, weights=[1 / row["propensity"] for row in rows])
    assert (found.impressions, found.clicks) == (12_000, sum(clicked))
    assert found.lift == pytest.approx(np.mean(clicked) / at_random)
    truth = (0.9 * 0.15 + 0.05 * 0.11) / 2 / (0.26 / 6)
    assert found.interval[0] < truth < found.interval[1]
    assert (found.measure, found.waiting_for) == ("clicks", None)


def test_wholly_random_traffic_also_keeps_both(site):
    site.visit(20_000, chances={"A": (0.5, 0.5), "B": (0.5, 0.5)})
    assert "drop" not in site.advice().values()


def test_a_winner_that_is_no_longer_offered_has_ended(site):
    site.visit(3000, days_ago=(3, 1))
    site.visit(1000, chances={"B": (0.95, 0.95), "dud": (0.05, 0.05)}, days_ago=(1, 0.1))
    assert site.advice()["A"] == "ended"
    assert site.advice()["B"] == "keep"


def test_it_says_what_it_waits_for(site):
    site.visit(600, placement="small")
    site.visit(5000, placement="fresh", days_ago=(0.01, 0))
    site.visit(50, placement="fixed", candidates=1, propensity=1.0)
    site.visit(4000, placement="bot", visitor="0123456789abcdef")
    fresh, bot, small, fixed = site.results()
    assert {found.lift for found in (fresh, bot, small, fixed)} == {None}
    assert "click window" in fresh.waiting_for
    assert "a few people" in bot.waiting_for
    assert "two or more candidates" in fixed.waiting_for
    assert "drop" not in {ad.advice for found in (fresh, bot, small) for ad in found.ads}
    # Kish's formula makes 600 rows worth 131, and 20 clicks at 7% take 285.
    more = int(small.waiting_for.split()[1].replace(",", ""))
    assert 400 < more < 1400
    assert [found.placement for found in site.results(placement="small")] == ["small"]


def test_value_decides_where_it_is_reported_and_a_later_one_replaces_it(site):
    even = {"A": (0.5, 0.5), "B": (0.5, 0.5)}
    rates = {"A": (0.3, 0.3), "B": (0.1, 0.1)}
    rows = site.visit(3000, rates, even, worth={"A": 1.0, "B": 30.0})
    (before,) = site.results()
    assert before.measure == "value"
    assert before.value == sum(row["revenue"] or 0 for row in rows)
    assert site.advice() == {"A": "drop", "B": "keep"}
    refunded = next(row["id"] for row in rows if row["revenue"] == 30)
    writes.commit(site.store, [], [(refunded, True)], [], {refunded: 0.0})
    assert site.results()[0].value == before.value - 30


@pytest.mark.parametrize("unit", ["visitor", "batch"])
def test_a_person_or_a_row_that_repeats_itself_narrows_no_interval(site, sql, unit):
    rows = site.visit(2500)
    sql("DELETE FROM adclick_predictions")
    for number, row in enumerate(rows):
        digest = hashlib.sha256(str(number).encode()).hexdigest()
        row[unit] = digest if unit == "visitor" else int(digest[:15], 16)
    site.store_rows(rows)
    (once,) = site.results()
    for repeat in (1, 2):
        again = [row | {"id": f"{row['id']}{repeat}"} for row in rows]
        site.store_rows([row | {"predicted_at": row["predicted_at"] - repeat} for row in again])
    (thrice,) = site.results()
    assert thrice.impressions == 7500
    assert np.ptp(thrice.interval) > 0.8 * np.ptp(once.interval)


def test_prune_changes_no_figure(site, sql, monkeypatch):
    monkeypatch.setattr(pruning, "_AT_ONCE", 700)
    site.visit(4000, days_ago=(5, 0.1), worth={"A": 2.0, "B": 3.0, "dud": 5e-324}, placement="top")
    site.visit(300, days_ago=(20, 10))

    def figures(days):
        numbers = []
        for found in site.results(days=days):
            numbers += [found.impressions, found.clicks, found.value, *(found.interval or [])]
            numbers += [ad.impressions for ad in found.ads]
        return numbers

    week = figures(7)
    month = figures(30)
    assert week[0] == 4000
    assert len(month) > len(week)
    for days_kept in (2, 0):
        pruning.prune(site.store, site.model.feedback_key, site.store.now() - days_kept * DAY, None)
        assert figures(7) == pytest.approx(week)
        assert figures(30) == pytest.approx(month)
    assert sql("SELECT count(*) FROM adclick_predictions") == [(0,)]


@pytest.mark.slow
def test_the_route_the_command_and_the_metrics_agree(cli, serve, site):
    site.visit(3000, days_ago=(0.9, 0.1), placement='a "b"', worth={"A": 2.0, "B": 3.0, "dud": 1.0})
    server = serve("--record")
    answer = server.answer("/results")
    assert answer["placements"][0]["lift"] > 1
    assert json.loads(cli("results", "--json").out)["placements"] == answer["placements"]
    assert "in value over random choice" in cli("results").out
    assert server.answer("/metrics")["placements"] == answer["placements"]
    scrape = server.get("/metrics?format=prometheus").text
    assert r'adclick_lift{bound="low",placement="a \"b\""}' in scrape
    assert r'adclick_ad_value{ad="A",placement="a \"b\""}' in scrape
    assert server.answer("/results?placement=other")["placements"] == []
    for query in ["days=0", "days=nan", "days=1e9", "days=x", "day=7", "placement="]:
        assert server.get(f"/results?{query}").status_code == 422


def test_the_command_speaks_of_the_models_own_outcome(cli, site):
    table = visitors().rename(columns={"Clicked": "Subscribed"})
    cli.train(table, "--target=Subscribed", "--plain", "--models=other")
    site.model = ModelFolder("other").load().model
    site.visit(3000, placement="large")
    site.visit(60, placement="small")
    printed = cli("results", "--models=other").out
    assert 'in cases of "Subscribed" over random choice' in printed
    assert "more impressions" in printed
    assert "click" not in printed.lower()
