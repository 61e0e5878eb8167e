"""Stretches in which clicks were lost, in generated traffic whose truth is known."""

import numpy as np
import pandas as pd
import pytest

import adclick
from adclick.loop.retraining.outages import find_outages
from tests.loop.test_loop import RETRAIN
from tests.loop.worlds import record


def ads(count, seed, lost=()):
    """Ad A gets 16% of clicks and ad B 8%, but none in the `lost` stretches."""
    generator = np.random.default_rng(seed)
    ad = generator.choice(["A", "B"], count)
    clicked = generator.random(count) < np.where(ad == "A", 0.16, 0.08)
    for start, end in lost:
        clicked[start:end] = False
    return pd.DataFrame({"ad": ad}), clicked


def healthy_traffic(generator):
    """Returns clicks and a model's probabilities, with day and night, bursts and a lasting fall."""
    count = int(10 ** generator.uniform(2.5, 5))
    time = np.linspace(0, 1, count)
    probabilities = 10 ** generator.uniform(-2.3, -0.8) * generator.lognormal(-0.25, 0.7, count)
    days = generator.uniform(0.5, 14)
    factor = 1 + generator.uniform(0, 0.6) * np.sin(2 * np.pi * (days * time + generator.random()))
    for start in generator.random(generator.integers(0, 4)):
        is_burst = (start < time) & (time < start + generator.uniform(0.005, 0.05))
        factor[is_burst] *= generator.choice([0.4, 3, 8])
    factor[time > generator.random()] *= generator.choice([1, 0.5, 0.3])
    misjudged = generator.choice([0.5, 1, 4])
    return generator.random(count) < probabilities * factor, (misjudged * probabilities).clip(0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("is_blank", [False, True])
@pytest.mark.parametrize(
    "lost",
    [[(0, 8000)], [(2700, 10_700)], [(3000, 11_000)], [(0, 2000), (3000, 6000), (7000, 10_000)]],
)
def test_retraining_leaves_out_lost_clicks_and_says_so(cli, lost, is_blank):
    rows, clicked = ads(3000, seed=0)
    if is_blank:
        cli("declare", "--categorical=ad")
    else:
        adclick.train(rows.assign(Clicked=clicked), models="models")
    record(*ads(11_000, seed=1, lost=lost))
    model = adclick.retrain(click_window=0)
    assert model.predict(rows)["probability"].mean() == pytest.approx(0.12, rel=0.1)
    assert model.card.rows.skipped == pytest.approx(8000, abs=100)
    assert "clicks were lost" in " ".join(model.notes)


def test_an_outage_that_leaves_too_few_rows_is_named(cli):
    rows, clicked = ads(3000, seed=0)
    adclick.train(rows.assign(Clicked=clicked), models="models")
    record(*ads(3100, seed=1, lost=[(100, 3100)]))
    assert "Clicks have stopped arriving" in cli.refusal(*RETRAIN)


def test_stray_clicks_in_an_outage_since_the_last_retraining_teach_nothing(cli):
    cli("declare", "--categorical=ad")
    record(*ads(3000, seed=0))
    cli(*RETRAIN)
    rows, _ = ads(6000, seed=1)
    record(rows, np.arange(6000) % 1000 == 500)
    assert "clicks were lost" in cli.refusal(*RETRAIN)


@pytest.mark.parametrize("arriving", [0, 0.03])
def test_an_outage_is_found_to_within_a_few_clicks_in_a_long_log(arriving):
    generator = np.random.default_rng(0)
    chances = np.full(1_000_000, 0.05)
    chances[600_000:605_000] *= arriving
    clicked = generator.random(len(chances)) < chances
    (outage,) = find_outages(clicked, np.full(len(chances), 0.2), knows_the_rate=False)
    assert (outage.start, outage.end) == pytest.approx((600_000, 605_000), abs=300)


def test_healthy_traffic_has_no_outage():
    generator = np.random.default_rng(0)
    for _ in range(40):
        assert find_outages(*healthy_traffic(generator), knows_the_rate=False) == []


def test_the_turn_of_a_poor_or_misjudged_ad_is_no_outage():
    generator = np.random.default_rng(0)
    poor_at_first = np.repeat([0.005, 0.2], 5000)
    steady = np.full(10_000, 0.05)
    for truth, model in [(poor_at_first, poor_at_first), (steady, poor_at_first)]:
        assert find_outages(generator.random(10_000) < truth, model, knows_the_rate=True) == []


@pytest.mark.parametrize("command", [["retrain"], ["evaluate", "--recorded"], ["export", "a.csv"]])
def test_a_refusal_says_how_many_rows_wait_and_until_when(cli, command):
    rows, clicked = ads(300, seed=0)
    adclick.train(rows.assign(Clicked=clicked), plain=True, models="models")
    record(*ads(250, seed=1))
    said = " ".join(cli.refusal(*command, "--click-window=36000").split())
    assert "clicks may still come: 250 impressions. The wait ends in 10 hours" in said


def test_the_notes_call_another_outcome_by_its_name(cli):
    rows, sold = ads(1000, seed=0)
    adclick.train(rows.assign(Orders=sold), target="Orders", plain=True, models="models")
    record(*ads(1100, seed=1, lost=[(100, 1100)]))
    assert 'cases of "Orders" may still come' in " ".join(cli.refusal("retrain").split())
    said = " ".join(cli.refusal(*RETRAIN).split())
    assert '"Orders" have stopped arriving' in said
    assert "click" not in said.lower()
