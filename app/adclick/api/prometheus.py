"""The metrics in Prometheus's text format."""

from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, get_args

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from adclick.api.answers import Metrics, TrialFigures
from adclick.api.predictor import Predictor
from adclick.api.telemetry import PROBABILITIES, SECONDS, Histogram, Totals
from adclick.evaluation.drift import Drift, Status
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.uncertainty import Interval
from adclick.loop.results.figures import Ad, PlacementResults
from adclick.loop.results.trials import Duel, Result
from adclick.text import shortened

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Callers name the ads, so their labels must be bounded.
_MOST_ADS = 20

# A metric's values, by the value of its one label or by a tuple of those of several.
# A figure that is undefined has no sample.
Samples = Mapping[Any, float | None]
_NO_LABELS = ()

_ARM_FIGURES = {
    "visitors": "Settled since the trial began.",
    "impressions": "Ads shown to those visitors.",
    "value": "The sum of the values in their feedback.",
    "click_rate": "Clicks for each ad shown.",
    "shown_per_visitor": "Ads shown for each visitor.",
    "clicks_per_visitor": "Clicks for each visitor.",
    "won_per_visitor": "Clicks, value or profit for each visitor.",
}


def text(metrics: Metrics, totals: Totals, predictor: Predictor) -> bytes:
    families = list(_traffic(totals))
    families += _model(metrics, model_failed=bool(predictor.versions.problem))
    if predictor.recorder:
        families += _recording(metrics, predictor.recorder.healthy)
    families += _earnings(metrics)
    families += _trial(metrics)
    families += _learning(predictor)
    if metrics.placements:
        families += _ads(metrics.placements)
    # Of a registry, the library needs only `collect`.
    return generate_latest(SimpleNamespace(collect=lambda: families))


def _traffic(totals: Totals) -> Iterator[Metric]:
    usage = totals.usage
    requests = {}
    for route, by_status in usage.requests.items():
        for status, count in by_status.items():
            requests[route, status] = count
    seconds = totals.seconds_by_route
    outside = usage.out_of_range
    yield _counter_by("requests", "Requests answered.", requests, "route", "status")
    yield _histogram("request_duration_seconds", "Time to answer.", SECONDS, seconds, "route")
    yield _counter("predictions", "Rows scored.", usage.predictions)
    probabilities = {_NO_LABELS: totals.probabilities}
    yield _histogram("probability", "Probabilities given.", PROBABILITIES, probabilities)
    yield _counter_by("out_of_range", "Values that training did not see.", outside, "feature")


def _model(metrics: Metrics, model_failed: bool) -> Iterator[Metric]:
    version = metrics.model_version
    figures = _figures(metrics.evaluation) if metrics.evaluation else {}
    yield _gauge_by("model_info", "The version that is serving.", {version: 1}, "version")
    yield _gauge("model_load_failed", "1 while the current version cannot load.", model_failed)
    yield _gauge_by("evaluation", "The model on its held-out rows.", figures, "metric")


def _recording(metrics: Metrics, recording_up: bool) -> Iterator[Metric]:
    live = metrics.live
    yield _gauge("recording_up", "1 while predictions are stored.", recording_up)
    yield _counter("unrecorded_predictions", "Rows that got no id.", metrics.service.unrecorded)
    if live:
        rows = {
            "predictions": live.predictions,
            "shown": live.shown,
            "clicked": live.clicked,
            "pending": live.pending,
        }
        yield _gauge_by("live_rows", "Recent recorded rows.", rows, "state")
    if live and live.evaluation:
        figures = _figures(live.evaluation)
        yield _gauge_by("live_evaluation", "The model on settled rows.", figures, "metric")
    if metrics.click_only is not None:
        kinds = len(metrics.click_only)
        yield _gauge("click_only_kinds", "Kinds of visitor whose feedback is only clicks.", kinds)
    yield from _drift(metrics.drift or {})


def _drift(by_feature: Mapping[str, Drift]) -> Iterator[Metric]:
    psi = {}
    statuses = {}
    for feature, drift in by_feature.items():
        psi[feature] = drift.psi
        for status in get_args(Status):
            statuses[feature, status] = drift.status == status
    yield _gauge_by("drift_psi", "Population stability index.", psi, "feature")
    yield _gauge_by("drift_status", "1 for the status that holds.", statuses, "feature", "status")


def _earnings(metrics: Metrics) -> Iterator[Metric]:
    earned = metrics.earned
    if earned:
        rates = {"model": earned.click_rate, "random": earned.random_click_rate}
        yield _gauge_by("ranked_click_rate", "Of the ads that /rank chose.", rates, "choice")

    lifts = {}
    for found in metrics.placements or []:
        if found.interval:
            for bound, value in _by_bound(found.lift, found.interval).items():
                lifts[bound, found.placement] = value
    if lifts:
        meaning = "In value, or else clicks, over random choice."
        yield _gauge_by("lift", meaning, lifts, "bound", "placement")


def _trial(metrics: Metrics) -> Iterator[Metric]:
    trial = metrics.trial
    if trial:
        yield _gauge_by("trial_share", "Of the requests.", {trial.version: trial.share}, "version")
    if not isinstance(trial, TrialFigures):
        return
    for name, meaning in _ARM_FIGURES.items():
        by_arm = {arm.version: getattr(arm, name) for arm in trial.arms}
        yield _gauge_by(f"trial_{name}", meaning, by_arm, "version")
    yield _gauge_by("trial_measure", "1 for what is won.", {trial.measure: 1}, "measure")
    difference = _by_bound(trial.difference, trial.interval)
    yield _gauge_by("trial_difference", "In what is won for each visitor.", difference, "bound")
    if trial.models:
        yield from _saved_models(trial.models)


def _saved_models(duel: Duel) -> Iterator[Metric]:
    results = {result: duel.result == result for result in get_args(Result)}
    meaning = "1 for the verdict on the tried model."
    yield _gauge_by("trial_model_result", meaning, results, "result")
    gain = _by_bound(duel.log_loss.gain, duel.log_loss.interval)
    yield _gauge_by("trial_model_gain", "In log loss, on the same rows.", gain, "bound")


def _learning(predictor: Predictor) -> Iterator[Metric]:
    learner = predictor.learner
    if learner:
        age = learner.seconds_behind
        yield _gauge("learning_rows", "Impressions that /rank has taken in.", learner.impressions)
        yield _gauge("learning_age_seconds", "Since it last had read all feedback.", age)


class _AdLabels(NamedTuple):
    ad: str
    placement: str | None


def _ads(placements: Sequence[PlacementResults]) -> Iterator[Metric]:
    ads = _most_shown_ads(placements)
    meaning = "Of the ads that /rank showed most."
    for name in ("impressions", "clicks", "value", "click_rate", "share"):
        by_ad = {labels: getattr(ad, name) for labels, ad in ads.items()}
        yield _gauge_by(f"ad_{name}", meaning, by_ad, "ad", "placement")

    ends = {}
    for labels, ad in ads.items():
        if ad.interval:
            low, high = ad.interval
            ends[labels.ad, "low", labels.placement] = low
            ends[labels.ad, "high", labels.placement] = high
    yield _gauge_by("ad_click_rate_interval", "At 95%.", ends, "ad", "bound", "placement")


def _most_shown_ads(placements: Sequence[PlacementResults]) -> dict[_AdLabels, Ad]:
    ads: dict[_AdLabels, Ad] = {}
    for found in placements:
        # Of two ads whose names are cut to the same text, the one that was shown more stays.
        for ad in reversed(found.ads[:_MOST_ADS]):
            name = " / ".join(map(str, ad.candidate.values()))
            labels = _AdLabels(shortened(name), found.placement)
            ads[labels] = ad
    return ads


def _by_bound(estimate: float | None, interval: Interval | None) -> Samples:
    low, high = interval or (None, None)
    return {"estimate": estimate, "low": low, "high": high}


def _figures(evaluation: Evaluation) -> Samples:
    """Returns each number of an evaluation, by its name."""
    fields = dict(evaluation) | dict(evaluation.confusion_matrix)
    for name, value in evaluation.baseline:
        fields[f"baseline_{name}"] = value
    return {name: value for name, value in fields.items() if isinstance(value, int | float)}


def _counter(name: str, meaning: str, value: float) -> Metric:
    return _counter_by(name, meaning, {_NO_LABELS: value})


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return _gauge_by(name, meaning, {_NO_LABELS: value})


def _counter_by(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    family = CounterMetricFamily(f"adclick_{name}", meaning, labels=labels)
    return _filled(family, samples)


def _gauge_by(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    family = GaugeMetricFamily(f"adclick_{name}", meaning, labels=labels)
    return _filled(family, samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Samples) -> Metric:
    for key, value in samples.items():
        if value is not None:
            family.add_metric(_label_values(key), value)
    return family


def _label_values(key: str | tuple[str | None, ...]) -> list[str]:
    """Returns a sample's labels. The last, `placement`, is left off where requests named none."""
    if isinstance(key, str):
        return [key]
    return [value for value in key if value is not None]


def _histogram(
    name: str,
    meaning: str,
    bounds: Sequence[float],
    samples: Mapping[Any, Histogram],
    *labels: str,
) -> Metric:
    family = HistogramMetricFamily(f"adclick_{name}", meaning, labels=labels)
    ends = [*map(floatToGoString, bounds), "+Inf"]
    for key, histogram in samples.items():
        # In Prometheus, a bucket counts all values up to its bound.
        cumulative_counts = histogram.counts.cumsum()
        buckets = list(zip(ends, cumulative_counts, strict=True))
        family.add_metric(_label_values(key), buckets, histogram.sum_of_values)
    return family
