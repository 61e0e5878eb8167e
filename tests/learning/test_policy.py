"""The policy behind /rank, in-process, on generated visitors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import adclick
from adclick.evaluation.earnings import Unclicked, earned
from adclick.learning.policy import Feedback, Policy
from adclick.model.inputs import choose_features
from adclick.model.scorer import Scorer
from adclick.serving.exploration import thompson
from adclick.training.declare import blank
from tests.support import crossed


def blank_policy(numbers=(), levels=("device", "ad")):
    return Policy(blank(choose_features(numbers, levels), "v1"))


def feedback(table, at=0.0, own=("ad",), shown=True, delay=0.0):
    rows = len(table)
    return Feedback(
        columns=table.drop(columns="Clicked").to_dict("list"),
        candidate_features=own,
        times=np.full(rows, at),
        shown=np.full(rows, shown),
        clicked=table["Clicked"].to_numpy(bool),
        delays=np.full(rows, delay),
    )


def taught(policy, table, **options):
    policy.learn(feedback(table, **options))
    policy.release(np.inf)
    return policy


def estimate(policy, visitor, **candidates):
    count = len(next(iter(candidates.values())))
    scorer = Scorer(policy.model.features, policy.model.parameters)
    scored = scorer.score_candidates(visitor, candidates, count)
    learned, deviations = policy.estimate(visitor, candidates, scorer.new_among(scored))
    return scored.log_odds + learned, deviations


def chances(policy, visitor, **candidates):
    return expit(estimate(policy, visitor, **candidates)[0])


def test_it_finds_each_devices_rates_in_any_spelling():
    policy = taught(blank_policy(), crossed(10_000, seed=0))
    assert policy.impressions == 10_000
    for device, expected in [("MOBILE", [0.2, 0.03]), ("Desktop", [0.03, 0.2])]:
        found = chances(policy, {"device": device}, ad=["a", "B"])
        assert found == pytest.approx(expected, abs=0.03)


def test_numbers_and_a_candidates_other_features_carry_to_a_new_ad():
    generator = np.random.default_rng(0)
    age, ad = generator.uniform(2000, 2020, 20_000), generator.integers(0, 20, 20_000)
    clicked = generator.random(20_000) < np.where((age > 2012) == (ad % 2 == 1), 0.2, 0.05)
    table = pd.DataFrame({"year": age, "ad": ad, "topic": ad % 2, "Clicked": clicked})
    policy = taught(blank_policy(["year"], ["ad", "topic"]), table, own=["ad", "topic"])
    for year, expected in [(2003, [0.2, 0.05]), (2018, [0.05, 0.2])]:
        found = chances(policy, {"year": year}, ad=["new", "newer"], topic=[0, 1])
        assert found == pytest.approx(expected, abs=0.05)


def test_a_new_ad_is_tried_beside_a_model_that_has_proved_right():
    table = crossed(20_000, seed=0).assign(Clicked=lambda t: t.index % 20 == 0)
    policy = taught(Policy(adclick.train(table, plain=True).card), table)
    log_odds, deviations = estimate(policy, {"device": "Mobile"}, ad=list("ABC"))
    # The filters that trust the saved model are sure of every ad, and must have no say on this one.
    assert deviations[2] > 0.3
    found = thompson(log_odds, deviations, None, 0.05)
    assert found[2] > 0.5
    assert (found.sum(), found.min() > 0) == (pytest.approx(1), True)


def test_clicks_on_their_way_do_not_count_against_a_fresh_ad():
    """Each second has 200 impressions, and every tenth is clicked 20 seconds later."""
    policy, rows = blank_policy(), pd.DataFrame({"device": ["Mobile"] * 200, "Clicked": False})
    for second in range(110):
        policy.learn(feedback(rows.assign(ad="old" if second < 100 else "fresh"), at=second))
        if second >= 20:
            clicks = rows[:20].assign(ad="old", Clicked=True)
            policy.learn(feedback(clicks, at=second, shown=False, delay=20))
    old, fresh = chances(policy, {"device": "Mobile"}, ad=["old", "fresh"])
    assert old == pytest.approx(0.1, abs=0.02)
    assert fresh > 0.7 * old


def test_a_caller_that_sends_only_clicks_teaches_nothing():
    generator, policy = np.random.default_rng(0), blank_policy()
    for second in range(100):
        table = pd.DataFrame({"device": ["app", "web"] * 250, "ad": "A"})
        table["Clicked"] = generator.random(500) < 0.03
        policy.learn(feedback(table[table["Clicked"] | (table["device"] == "web")], at=second))
    assert chances(policy, {"device": "app"}, ad=["A"]) < 0.15  # The first few clicks get through.


@pytest.mark.parametrize("first", [True, False])
def test_clicks_and_non_clicks_may_come_in_two_lists(first):
    table, policy = crossed(10_000, seed=0), blank_policy()
    policy.learn(feedback(table[table["Clicked"] == first], at=1))
    taught(policy, table[table["Clicked"] != first], at=2)
    found = chances(policy, {"device": "Mobile"}, ad=["A", "B"])
    assert found == pytest.approx([0.2, 0.03], abs=0.03)


def test_what_a_retrained_model_knows_does_not_count_twice():
    table = crossed(10_000, seed=0)
    policy = taught(blank_policy(), table).on(adclick.train(table).card, [feedback(table)])
    found = chances(policy, {"device": "Mobile"}, ad=["A", "B"])
    assert found == pytest.approx([0.2, 0.03], abs=0.03)


def test_a_stored_policy_goes_on_where_it_was_and_holds_no_level():
    table, policy = crossed(3000, seed=0), blank_policy()
    policy.learn(feedback(table))
    assert b"Mobile" not in policy.as_bytes()
    copy = Policy.from_bytes(policy.as_bytes())
    for one in (policy, copy):
        one.release(np.inf)
    found, expected = (chances(one, {"device": "Mobile"}, ad=["A", "B"]) for one in (copy, policy))
    assert (copy.impressions, list(found)) == (3000, pytest.approx(expected, abs=0.01))


@pytest.mark.slow
def test_the_best_of_12_000_ads_is_found_beside_24_features():
    generator, names = np.random.default_rng(0), [f"f{n}" for n in range(23)]
    table = pd.DataFrame(generator.integers(0, 5, (14_000, 23)), columns=names)
    table["ad"] = generator.permutation(np.r_[0:12_000, [7] * 2000])
    table["Clicked"] = generator.random(14_000) < np.where(table["ad"] == 7, 0.3, 0.03)
    policy = taught(blank_policy(levels=[*names, "ad"]), table)
    assert chances(policy, dict.fromkeys(names, 0), ad=list(range(1000))).argmax() == 7


@pytest.mark.slow
def test_earned_covers_the_truth_under_the_policys_own_chances():
    rates, covered = np.array([0.3, 0.2, 0.1, 0.15]), []
    for seed in range(40):
        generator, policy, rows = np.random.default_rng(seed), blank_policy(), []
        for second in range(20):
            offered = thompson(*estimate(policy, {"device": "x"}, ad=list(range(4))), None, 0.05)
            ad = generator.choice(4, 500, p=offered)
            table = pd.DataFrame({"device": "x", "ad": ad})
            table["Clicked"] = generator.random(500) < rates[ad]
            taught(policy, table, at=second)
            rows.append(table.assign(weight=1 / offered[ad] / 4))
        log = pd.concat(rows)
        others = log.loc[~log["Clicked"], "weight"]
        sums = Unclicked(len(others), others.sum(), (others**2).sum(), others.max())
        if found := earned(log.loc[log["Clicked"], "weight"].to_numpy(), None, sums):
            covered.append(found.random_interval[0] < rates.mean() < found.random_interval[1])
    assert len(covered) > 30
    assert np.mean(covered) >= 0.9


def test_clicks_in_one_batch_long_after_their_impressions_give_the_true_rates():
    table, policy = crossed(10_000, seed=0), blank_policy()
    for second, part in enumerate(np.array_split(np.arange(10_000), 20)):
        policy.learn(feedback(table.iloc[part].assign(Clicked=False), at=second))
    assert chances(policy, {"device": "Mobile"}, ad=["A", "B"]).max() < 0.01
    policy.learn(feedback(table[table["Clicked"]], at=30, shown=False, delay=20))
    found = chances(policy, {"device": "Mobile"}, ad=["A", "B"])
    assert found == pytest.approx([0.2, 0.03], abs=0.03)


def test_regular_batches_of_clicks_leave_the_rates_true_between_them():
    policy = blank_policy()
    for minute in range(4):
        table = crossed(3000, seed=minute)
        seconds = 1000 + 60 * minute + np.arange(3000) // 50
        for second, part in table.groupby(seconds):
            policy.learn(feedback(part.assign(Clicked=False), at=second))
        if minute > 1:
            assert chances(policy, {"device": "Mobile"}, ad=["A"]) == pytest.approx(0.2, abs=0.04)
        clicks, now = table["Clicked"], seconds[-1] + 0.5
        policy.learn(feedback(table[clicks], at=now, shown=False, delay=now - seconds[clicks]))
    policy.release(np.inf)
    assert chances(policy, {"device": "Mobile"}, ad=["A"]) == pytest.approx(0.2, abs=0.04)


def test_a_late_click_counts_for_its_impression_although_a_number_has_got_ranges_since():
    policy, table = blank_policy(["age"]), crossed(1000, seed=0).assign(age=None)
    table["Clicked"] = np.arange(1000) % 3 == 0
    table.loc[801:, "age"] = 30.0
    taught(policy, table.assign(Clicked=False), at=1)
    taught(policy, table[table["Clicked"]], at=2, shown=False, delay=1)
    for age in (None, 30):
        found = chances(policy, {"device": "Mobile", "age": age}, ad=["A"])
        assert found == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize("event", ["restart", "promotion"])
def test_a_batch_of_clicks_finds_its_impressions_after_a(event):
    table, policy = crossed(10_000, seed=0), blank_policy()
    impressions = feedback(table.assign(Clicked=False), at=1)
    policy.learn(impressions)
    if event == "restart":
        policy = Policy.from_bytes(policy.as_bytes())
    else:
        policy = policy.on(adclick.train(crossed(3000, seed=1)).card, [impressions])
    policy.learn(feedback(table[table["Clicked"]], at=30, shown=False, delay=29))
    found = chances(policy, {"device": "Mobile"}, ad=["A", "B"])
    assert found == pytest.approx([0.2, 0.03], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("absurd", [1e15, -1e43, 1e100])
def test_one_absurd_number_spoils_no_later_choice(absurd):
    table = crossed(3000, seed=0).assign(age=np.arange(3000) % 60.0)
    model, other = (
        adclick.train(
            table, features="age", categorical=["device", "ad"], plain=True, seed=seed
        ).card
        for seed in (0, 1)
    )
    odd = table[:20].assign(age=absurd)
    policy = taught(taught(Policy(model), odd), table, at=1.0)
    for one in (policy, policy.on(other, [feedback(odd), feedback(table)])):
        found = chances(one, {"device": "Mobile", "age": 30}, ad=["A", "B"])
        assert found == pytest.approx([0.2, 0.03], abs=0.05)


@pytest.mark.parametrize("sent", [None, "DE"])
def test_what_was_learned_with_a_feature_outlasts_a_version_that_lacks_it(sent):
    more = dict.fromkeys(["region", "plan", "page", "referrer"], sent)
    table = crossed(10_000, seed=0).assign(**more)
    table["Clicked"] = table.index % np.where(table["ad"] == "A", 2, 33) == 0
    policy = taught(blank_policy(levels=["device", "ad", *more]), table)
    rolled_back = policy.on(blank_policy().model, [feedback(table[:5000]), feedback(table[5000:])])
    found = chances(rolled_back, {"device": "Mobile"}, ad=["A", "B"])
    assert found == pytest.approx([0.5, 0.03], abs=0.03)


def test_steady_clicks_after_one_backlog_keep_the_rates_true():
    """The clicks of five minutes come at once, as after an outage of the caller's tracking."""
    policy, backlog = blank_policy(), crossed(6000, seed=0)
    policy.learn(feedback(backlog.assign(Clicked=False), at=1000.0))
    policy.learn(feedback(backlog[backlog["Clicked"]], at=1300.0, shown=False, delay=300.0))
    for second in range(1301, 1331):
        part = crossed(50, seed=second)
        policy.learn(feedback(part.assign(Clicked=False), at=float(second)))
        policy.learn(feedback(part[part["Clicked"]], at=second + 0.5, shown=False, delay=0.5))
        found = chances(policy, {"device": "Mobile"}, ad=["A", "B"])
        assert found == pytest.approx([0.2, 0.03], abs=0.05)
