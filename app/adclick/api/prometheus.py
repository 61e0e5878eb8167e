"""The metrics in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from adclick.api.answers import Metrics
from adclick.api.telemetry import PROBABILITIES, SECONDS, Totals
from adclick.evaluation.drift import Status
from adclick.evaluation.metrics import Evaluation
from adclick.model.arrays import Floats

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# By the tuple of its labels' values. A figure that is undefined has no sample.
Samples = Mapping[Any, float | None]


@dataclass(frozen=True)
class Scrape:
    metrics: Metrics
    totals: Totals
    model_failed: bool
    # None where recording is off.
    recording_up: bool | None

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterable[Metric]:
        yield from self._traffic()
        yield from self._model()
        if self.recording_up is not None:
            yield from self._recording()

    def _traffic(self) -> Iterator[Metric]:
        usage = self.metrics.service
        requests = {
            (route, status): count
            for route, statuses in usage.requests.items()
            for status, count in statuses.items()
        }
        seconds = {(route,): cells for route, cells in self.totals.seconds_by_route.items()}
        outside = {(name,): rows for name, rows in usage.out_of_range.items()}
        yield _counter("requests", "Requests answered.", requests, "route", "status")
        yield _histogram("request_duration_seconds", "Time to answer.", SECONDS, seconds, "route")
        yield _counter("predictions", "Rows scored.", {(): usage.predictions})
        yield _histogram(
            "probability", "Probabilities given.", PROBABILITIES, {(): self.totals.probabilities}
        )
        yield _counter("out_of_range", "Values that training did not see.", outside, "feature")

    def _model(self) -> Iterator[Metric]:
        version, figures = self.metrics.model_version, _figures(self.metrics.evaluation)
        yield _gauge("model_info", "The version that is serving.", {(version,): 1}, "version")
        yield _gauge(
            "model_load_failed", "1 while the current version cannot load.", {(): self.model_failed}
        )
        yield _gauge("evaluation", "The model on its held-out rows.", figures, "metric")

    def _recording(self) -> Iterator[Metric]:
        live, drift = self.metrics.live, self.metrics.drift or {}
        yield _gauge("recording_up", "1 while predictions are stored.", {(): self.recording_up})
        yield _counter(
            "unrecorded_predictions", "Rows that got no id.", {(): self.metrics.service.unrecorded}
        )
        if live:
            states = "predictions", "shown", "clicked", "pending"
            rows = {(state,): getattr(live, state) for state in states}
            yield _gauge("live_rows", "Recent recorded rows.", rows, "state")
        if live and live.evaluation:
            figures = _figures(live.evaluation)
            yield _gauge("live_evaluation", "The model on settled rows.", figures, "metric")
        psi = {(name,): found.psi for name, found in drift.items()}
        statuses = {
            (name, status): found.status == status
            for name, found in drift.items()
            for status in get_args(Status)
        }
        yield _gauge("drift_psi", "Population stability index.", psi, "feature")
        yield _gauge("drift_status", "1 for the status that holds.", statuses, "feature", "status")


def _figures(evaluation: Evaluation) -> Samples:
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
    for values, cells in samples.items():
        family.add_metric(values, list(zip(ends, cells[:-1].cumsum(), strict=True)), cells[-1])
    return family
