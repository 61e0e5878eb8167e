"""The metrics in Prometheus's text format."""

from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, get_args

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
from adclick.api.telemetry import PROBABILITIES, SECONDS, Totals
from adclick.evaluation.drift import Status
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.uncertainty import Interval
from adclick.loop.results.period import PlacementResults
from adclick.loop.results.trials import Duel, Result
from adclick.model.arrays import Floats
from adclick.text import shortened

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Callers name the ads, so their labels must be bounded.
_MOST_ADS = 20

# A metric's values, by the tuple of their labels' values, which is () where it has no label.
# A figure that is undefined has no sample.
Samples = Mapping[Any, float | None]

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
    families += _ads(metrics)
    # Of a registry, the library needs only `collect`.
    return generate_latest(SimpleNamespace(collect=lambda: families))


def _traffic(totals: Totals) -> Iterator[Metric]:
    usage = totals.usage
    requests = {}
    for route, by_status in usage.requests.items():
        for status, count in by_status.items():
            requests[route, status] = count
    seconds = {(route,): cells for route, cells in totals.seconds_by_route.items()}
    outside = {(name,): rows for name, rows in usage.out_of_range.items()}
    yield _counter("requests", "Requests answered.", requests, "route", "status")
    yield _histogram("request_duration_seconds", "Time to answer.", SECONDS, seconds, "route")
    yield _counter("predictions", "Rows scored.", {(): usage.predictions})
    yield _histogram(
        "probability", "Probabilities given.", PROBABILITIES, {(): totals.probabilities}
    )
    yield _counter("out_of_range", "Values that training did not see.", outside, "feature")


def _model(metrics: Metrics, model_failed: bool) -> Iterator[Metric]:
    version = metrics.model_version
    figures = _figures(metrics.evaluation) if metrics.evaluation else {}
    yield _gauge("model_info", "The version that is serving.", {(version,): 1}, "version")
    yield _gauge(
        "model_load_failed", "1 while the current version cannot load.", {(): model_failed}
    )
    yield _gauge("evaluation", "The model on its held-out rows.", figures, "metric")


def _recording(metrics: Metrics, recording_up: bool) -> Iterator[Metric]:
    live = metrics.live
    yield _gauge("recording_up", "1 while predictions are stored.", {(): recording_up})
    yield _counter(
        "unrecorded_predictions", "Rows that got no id.", {(): metrics.service.unrecorded}
    )
    if live:
        states = "predictions", "shown", "clicked", "pending"
        rows = {(state,): getattr(live, state) for state in states}
        yield _gauge("live_rows", "Recent recorded rows.", rows, "state")
    if live and live.evaluation:
        figures = _figures(live.evaluation)
        yield _gauge("live_evaluation", "The model on settled rows.", figures, "metric")
    if metrics.click_only is not None:
        kinds = {(): len(metrics.click_only)}
        yield _gauge("click_only_kinds", "Kinds of visitor whose feedback is only clicks.", kinds)

    psi = {}
    statuses = {}
    for feature, drift in (metrics.drift or {}).items():
        psi[(feature,)] = drift.psi
        for status in get_args(Status):
            statuses[feature, status] = drift.status == status
    yield _gauge("drift_psi", "Population stability index.", psi, "feature")
    yield _gauge("drift_status", "1 for the status that holds.", statuses, "feature", "status")


def _earnings(metrics: Metrics) -> Iterator[Metric]:
    earned = metrics.earned
    if earned:
        rates = {("model",): earned.click_rate, ("random",): earned.random_click_rate}
        yield _gauge("ranked_click_rate", "Of the ads that /rank chose.", rates, "choice")

    lifts = {}
    for found in metrics.placements or []:
        if found.interval:
            low, high = found.interval
            for bound, value in [("estimate", found.lift), ("low", low), ("high", high)]:
                lifts[bound, *_label_of(found)] = value
    if lifts:
        meaning = "In value, or else clicks, over random choice."
        yield _gauge("lift", meaning, lifts, "bound", "placement")


def _label_of(found: PlacementResults) -> tuple[str, ...]:
    """Returns the value of the last label, `placement`. Requests that named none have no label."""
    return () if found.placement is None else (found.placement,)


def _trial(metrics: Metrics) -> Iterator[Metric]:
    trial = metrics.trial
    if trial:
        yield _gauge("trial_share", "Of the requests.", {(trial.version,): trial.share}, "version")
    if isinstance(trial, TrialFigures):
        for name, meaning in _ARM_FIGURES.items():
            by_arm = {(arm.version,): getattr(arm, name) for arm in trial.arms}
            yield _gauge(f"trial_{name}", meaning, by_arm, "version")
        yield _gauge("trial_measure", "1 for what is won.", {(trial.measure,): 1}, "measure")
        yield _estimate(
            "trial_difference", "In what is won for each visitor.", trial.difference, trial.interval
        )
        if trial.models:
            yield from _saved_models(trial.models)


def _saved_models(duel: Duel) -> Iterator[Metric]:
    results = {(result,): duel.result == result for result in get_args(Result)}
    yield _gauge("trial_model_result", "1 for the verdict on the tried model.", results, "result")
    gain = duel.log_loss
    yield _estimate("trial_model_gain", "In log loss, on the same rows.", gain.gain, gain.interval)


def _learning(predictor: Predictor) -> Iterator[Metric]:
    learner = predictor.learner
    if learner:
        rows = {(): learner.impressions}
        age = {(): learner.seconds_behind}
        yield _gauge("learning_rows", "Impressions that /rank has taken in.", rows)
        yield _gauge("learning_age_seconds", "Since it last had read all feedback.", age)


def _ads(metrics: Metrics) -> Iterator[Metric]:
    if not metrics.placements:
        return
    # Of two ads whose labels are cut to the same text, the one that was shown more stays.
    ads = {}
    for found in metrics.placements:
        for ad in reversed(found.ads[:_MOST_ADS]):
            label = " / ".join(map(str, ad.candidate.values()))
            ads[shortened(label), *_label_of(found)] = ad
    for name in ("impressions", "clicks", "value", "click_rate", "share"):
        by_ad = {labels: getattr(ad, name) for labels, ad in ads.items()}
        yield _gauge(f"ad_{name}", "Of the ads that /rank showed most.", by_ad, "ad", "placement")

    ends = {}
    for (label, *placement), ad in ads.items():
        if ad.interval:
            low, high = ad.interval
            ends[label, "low", *placement] = low
            ends[label, "high", *placement] = high
    yield _gauge("ad_click_rate_interval", "At 95%.", ends, "ad", "bound", "placement")


def _estimate(name: str, meaning: str, value: float | None, interval: Interval | None) -> Metric:
    low, high = interval or (None, None)
    return _gauge(name, meaning, {("estimate",): value, ("low",): low, ("high",): high}, "bound")


def _figures(evaluation: Evaluation) -> Samples:
    """Returns each number of an evaluation. A pydantic model yields (name, value) pairs."""
    fields = [*evaluation, *evaluation.confusion_matrix]
    fields += [(f"baseline_{name}", value) for name, value in evaluation.baseline]
    return {(name,): value for name, value in fields if isinstance(value, int | float)}


def _counter(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"adclick_{name}", meaning, labels=labels), samples)


def _gauge(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"adclick_{name}", meaning, labels=labels), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Samples) -> Metric:
    for labels, value in samples.items():
        if value is not None:
            family.add_metric(labels, value)
    return family


def _histogram(
    name: str,
    meaning: str,
    bounds: Sequence[float],
    samples: Mapping[Any, Floats],
    *labels: str,
) -> Metric:
    family = HistogramMetricFamily(f"adclick_{name}", meaning, labels=labels)
    ends = [*map(floatToGoString, bounds), "+Inf"]
    for label_values, cells in samples.items():
        # In Prometheus, a bucket counts all values up to its bound. The last cell is their sum.
        cumulative_counts = cells[:-1].cumsum()
        buckets = list(zip(ends, cumulative_counts, strict=True))
        family.add_metric(label_values, buckets, sum_value=cells[-1])
    return family
