"""The comparison of a trial's saved models, on generated rows whose truth is known."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from adclick.evaluation.scores import Scores
from adclick.loop.results.trials import compare_models


def duel(tried, current, clicked):
    return compare_models(Scores(tried, clicked), Scores(current, clicked))


def choices(count, of_a, of_b, share_of_b=0.5, seed=0):
    generator = np.random.default_rng(seed)
    is_b = generator.random(count) < share_of_b
    return is_b, generator.random(count) < np.where(is_b, of_b, of_a)


def test_the_gain_is_the_difference_in_log_loss():
    is_b, clicked = choices(2000, 0.2, 0.05)
    right, inverted = np.where(is_b, 0.05, 0.2), np.where(is_b, 0.2, 0.05)
    found = duel(inverted, right, clicked)
    expected = log_loss(clicked, right) - log_loss(clicked, inverted)
    assert (found.result, found.log_loss.gain) == ("worse", pytest.approx(expected))
    assert duel(right, inverted, clicked).result == "better"


def test_a_better_overall_rate_does_not_hide_inverted_tastes():
    is_b, clicked = choices(20_000, 0.05, 0.01, share_of_b=0.1)
    found = duel(np.where(is_b, 0.05, 0.02), np.where(is_b, 0.1, 0.4), clicked)
    assert (found.log_loss.result, found.result) == ("better", "worse")


def test_the_same_ranking_at_a_better_rate_is_better():
    is_b, clicked = choices(20_000, 0.2, 0.1)
    found = duel(np.where(is_b, 1 / 10, 1 / 5), np.where(is_b, 1 / 4, 3 / 7), clicked)
    assert (found.ranking.result, found.result) == ("not_shown", "better")


def test_there_is_no_verdict_without_a_click():
    assert duel(np.full(900, 0.1), np.full(900, 0.2), np.zeros(900, bool)) is None


def false_alarm(generator, rate, looks):
    """Tells whether any look tells apart two models that are as wrong as each other."""
    is_b, clicked = choices(looks[-1], rate, rate, seed=generator)
    tried, current = rate * np.where(is_b, 1.5, 0.6), rate * np.where(is_b, 0.6, 1.5)
    duels = (duel(tried[:rows], current[:rows], clicked[:rows]) for rows in looks)
    return any(found and found.result != "not_shown" for found in duels)


def test_daily_looks_seldom_tell_equal_models_apart():
    generator = np.random.default_rng(0)
    assert np.mean([false_alarm(generator, 0.1, range(50, 1501, 50)) for _ in range(60)]) <= 0.05
