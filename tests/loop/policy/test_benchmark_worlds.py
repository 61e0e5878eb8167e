"""The worlds and rivals of `scripts/benchmark loop`, on which the docs' figures rest."""

import os
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from benchmarks import bandits, loop
from benchmarks.generated_world import GeneratedWorld
from benchmarks.play import Play, Scale
from benchmarks.real_world import TABLES, RealWorld
from benchmarks.worlds import REAL_HELD_OUT, REAL_TUNED, WORLDS


@pytest.fixture
def shoppers(tmp_path, monkeypatch):
    """A world in which the young like shoes, and the old like hats."""
    rows = ["Age,Town,Likes", "20,Old Town,shoes", "30,,shoes", "60,Port,hats", ",Port,hats"]
    (tmp_path / "shoppers.csv").write_text("\n".join(rows))
    monkeypatch.setenv(TABLES, str(tmp_path))
    return RealWorld(
        file="shoppers.csv", hidden="Likes", numbers=("Age",), categories=("Town",), visitors=4_000
    )


def test_a_real_visitor_likes_the_ad_of_the_hidden_level(shoppers):
    audience = shoppers.audience(0)
    during = audience.round_at(300, 100)
    seen = {(visitor["age"], visitor["town"]) for visitor in during.visitors}
    likes_hats = np.array([visitor["town"] == "Port" for visitor in during.visitors])
    hats = during.chances[likes_hats][0].argmax()

    assert during.number == 3
    assert list(during.visitors[0]) == ["age", "town"]
    assert seen == {(20, "Old Town"), (30, None), (60, "Port"), (None, "Port")}
    assert (during.chances[:, hats] == np.where(likes_hats, 0.08, 0.02)).all()
    assert (during.chances[:, 1 - hats] == np.where(likes_hats, 0.02, 0.08)).all()
    assert audience.scales["age"].mean == pytest.approx(110 / 3)


def test_only_a_player_that_looks_at_the_visitor_beats_chance(shoppers):
    by_chance = (0.08 + 0.02) / 2 / 0.08
    for blind in (bandits.AtRandom(), bandits.BetaThompson()):
        assert bandits.share_won(Play(shoppers, 0), blind) == pytest.approx(by_chance, abs=0.02)
    play = Play(shoppers, 0)
    assert bandits.share_won(play, bandits.LinUCB(play.audience.scales)) > 0.9


def test_linucb_is_a_ridge_regression_for_each_ad():
    during = WORLDS["A number matters"].audience(0).round_at(0, 600)
    chosen = np.arange(600) % 3
    clicked = during.clicked(chosen)
    linucb = bandits.LinUCB({"f1": Scale(40, 12)})
    outcomes = zip(during.visitors, chosen, clicked, strict=True)
    linucb.learn([bandits.Outcome(during, one, ad, 1, click, click) for one, ad, click in outcomes])

    levels = [[one["f0"] == f"v{level}" for level in range(3)] for one in during.visitors]
    numbers = [(one["f1"] - 40) / 12 for one in during.visitors]
    inputs = np.column_stack([np.ones(600), levels, numbers])
    x = inputs[0]
    bounds = linucb.upper_bounds(during, during.visitors[0])
    for ad in range(3):
        shown = inputs[chosen == ad]
        ridge = Ridge(alpha=20, fit_intercept=False).fit(shown, clicked[chosen == ad])
        variance = x @ np.linalg.solve(shown.T @ shown + 20 * np.eye(5), x)
        assert bounds[ad] == pytest.approx(ridge.predict([x])[0] + 0.15 * np.sqrt(variance))
    assert bounds[3:] == pytest.approx(0.15 * np.sqrt(x @ x / 20))  # These were never shown.


@pytest.mark.parametrize("starts_stale", [False, True])
def test_only_a_stale_start_has_another_taste(starts_stale):
    world = GeneratedWorld(levels=(1,), sways=(0.5,), ads=200, arrival=0, starts_stale=starts_stale)
    audience = world.audience(0)
    before = audience.before_the_start(1).chances[0]
    after = audience.round_at(0, 1).chances[0]
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(0 if starts_stale else 1, abs=0.2)


@pytest.mark.skipif(TABLES not in os.environ, reason=f"{TABLES} is not set")
@pytest.mark.parametrize("name", REAL_TUNED | REAL_HELD_OUT)
def test_adclick_can_play_each_real_world(name, monkeypatch):
    monkeypatch.setitem(WORLDS, name, replace(WORLDS[name], visitors=200))
    assert 0.25 < loop.in_process(name, 0) < 1
