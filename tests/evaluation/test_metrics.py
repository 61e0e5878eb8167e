import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from adclick.evaluation.metrics import evaluate
from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import compare
from tests.support import plain_pipeline


def drawn(seed, rows=200):
    generator = np.random.default_rng(seed)
    probabilities = generator.integers(1, 50, rows) / 50  # with ties
    return probabilities, generator.random(rows) < probabilities


@given(st.integers(0, 10_000), st.sampled_from([0, 0.2, 0.5, 0.9]), st.sampled_from([1, 20]))
def test_figures_are_scikit_learns(seed, threshold, weight):
    scores, clicked = drawn(seed)
    weights = np.random.default_rng(seed).integers(1, weight + 1, 200).astype(float)
    found = evaluate(Scores(scores, clicked, weights), threshold, "file", 0.3, None)
    for name, measure, given_as in [
        ("accuracy", metrics.accuracy_score, scores >= threshold),
        ("precision", metrics.precision_score, scores >= threshold),
        ("recall", metrics.recall_score, scores >= threshold),
        ("f1", metrics.f1_score, scores >= threshold),
        ("roc_auc", metrics.roc_auc_score, scores),
        ("average_precision", metrics.average_precision_score, scores),
        ("log_loss", metrics.log_loss, scores),
        ("brier_score", metrics.brier_score_loss, scores),
    ]:
        assert getattr(found, name) == pytest.approx(
            measure(clicked, given_as, sample_weight=weights)
        )
    constant = metrics.log_loss(clicked, np.full(200, 0.3), sample_weight=weights)
    assert found.baseline.log_loss == pytest.approx(constant)
    assert found.calibration == pytest.approx(weights @ scores / (weights @ clicked))
    assert found.normalized_entropy == pytest.approx(found.log_loss / constant)


def test_lift_by_decile():
    clicked = np.isin(np.arange(100), [99, 98, 97, 55])
    found = evaluate(Scores(np.arange(100) / 100, clicked), 0.5, "file", 0.04, None)
    assert found.lift_by_decile == pytest.approx([7.5, 0, 0, 0, 2.5, 0, 0, 0, 0, 0])


def test_intervals():
    scores, clicked = drawn(0, rows=25)
    found = evaluate(Scores(scores, clicked), 0.5, "file", 0.3, None)
    right = ((scores >= 0.5) == clicked).sum()
    assert found.intervals["accuracy"] == pytest.approx(
        proportion_confint(right, 25, method="wilson")
    )
    paired = stats.ttest_rel(
        stats.bernoulli.logpmf(clicked, scores), stats.bernoulli.logpmf(clicked, 0.3)
    )
    assert found.verdict.interval == pytest.approx(tuple(paired.confidence_interval()))


def test_the_interval_of_the_area_is_as_wide_as_the_bootstraps():
    scores, clicked = drawn(0, rows=400)
    draws = np.random.default_rng(0).integers(0, 400, (300, 400))
    spread = np.std([metrics.roc_auc_score(clicked[rows], scores[rows]) for rows in draws])
    for groups in (None, np.arange(400)):
        found = evaluate(Scores(scores, clicked, None, groups), 0.5, "file", 0.3, None)
        assert np.ptp(found.intervals["roc_auc"]) == pytest.approx(2 * 1.96 * spread, rel=0.15)


def test_copies_count_as_one_in_every_interval():
    scores, clicked = drawn(0)
    once = evaluate(Scores(scores, clicked), 0.5, "file", 0.3, None)
    rows = np.tile(np.arange(200), 5)
    copied = evaluate(Scores(scores[rows], clicked[rows], None, rows), 0.5, "file", 0.3, None)
    assert copied.verdict.interval == pytest.approx(once.verdict.interval)
    for name, interval in once.intervals.items():
        assert copied.intervals[name] == pytest.approx(interval, abs=0.005)


def test_undefined_figures_are_none():
    found = evaluate(Scores(np.array([0.1, 0.2]), np.array([False, False])), 0.5, "file", 0.3, None)
    assert (found.precision, found.recall, found.f1, found.roc_auc, found.calibration) == (
        None,
    ) * 5
    assert found.verdict.result == "not_shown"


@pytest.mark.parametrize(("answer", "rival"), [(0.04, 0.04 + 1e-6), (0.04 + 1e-6, 0.04)])
def test_a_gain_as_small_as_rounding_is_not_shown(answer, rival):
    """Each of 36 rows has 4 clicks in 100 impressions, so all gain alike."""
    clicked, weights = np.tile([True, False], 36), np.tile([4.0, 96.0], 36)
    scores = Scores(np.full(72, answer), clicked, weights, np.arange(72) // 2)
    assert compare(scores, scores.answering(rival)).result == "not_shown"


def test_noise_is_seldom_called_better():
    generator, better = np.random.default_rng(0), 0
    for _ in range(100):
        rows, clicked = generator.normal(size=(500, 2)), generator.random(500) < 0.3
        model = plain_pipeline().fit(rows[:400], clicked[:400])
        scores = Scores(model.predict_proba(rows[400:])[:, 1], clicked[400:])
        better += compare(scores, scores.answering(clicked[:400].mean())).result == "better"
    assert better <= 5
