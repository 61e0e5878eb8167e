import json
from functools import partial

import numpy as np
import pytest
from prometheus_client import Histogram

from adclick.api.telemetry import PROBABILITIES, Counters, Telemetry
from tests.support import VISITOR, Server, eventually, free_port, program, run


@pytest.mark.parametrize(
    ("accept", "answered"),
    [
        ("*/*", "application/json"),
        ("application/json, text/plain, */*", "application/json"),
        ("text/html,application/xhtml+xml,*/*;q=0.8", "application/json"),
        ("text/plain", "text/plain"),
        ("application/openmetrics-text; version=1.0.0", "text/plain"),
    ],
)
def test_the_accept_header_chooses_the_form(service, accept, answered):
    response = service.get("/metrics", headers={"accept": accept})
    assert response.headers["content-type"].startswith(answered)


@pytest.mark.slow
def test_a_real_prometheus_scrapes_it(models, serve, stopping, tmp_path):
    server, port = serve("--record", "--click-window=0"), free_port()
    batch = server.answer("/predict/batch", {"instances": [VISITOR] * 120})
    server.answer("/feedback", [{"id": id_, "clicked": True} for id_ in batch["ids"][:7]])
    server.answer("/predict", {"time_on_site": 0, "salary": 30000})
    server.get("/one"), server.get("/another")
    run(
        program("promtool"), "check", "metrics", input=server.get("/metrics?format=prometheus").text
    )

    job = {"job_name": "adclick", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    command = program("prometheus"), "--config.file=config.yml", "--storage.tsdb.path=tsdb"
    command += (f"--web.listen-address=127.0.0.1:{port}",)
    prometheus = stopping(Server(command, port, tmp_path / "prometheus.log", ready="/-/ready"))

    def value(query):
        results = prometheus.get("/api/v1/query", params={"query": query}).json()["data"]["result"]
        return results and float(results[0]["value"][1])

    eventually(lambda: value("up"))
    expected = {
        "adclick_predictions_total": 121,
        'adclick_requests_total{route="other",status="404"}': 2,
        'adclick_request_duration_seconds_count{route="/predict/batch"}': 1,
        'adclick_probability_bucket{le="0.5"}': 1,
        'adclick_out_of_range_total{feature="time_on_site"}': 1,
        'adclick_model_info{version="v1"}': 1,
        'adclick_evaluation{metric="roc_auc"}': server.answer("/model")["evaluation"]["roc_auc"],
        'adclick_live_rows{state="clicked"}': 7,
        'adclick_live_evaluation{metric="recall"}': 1,
        'adclick_drift_status{feature="salary",status="drifted"}': 1,
        "adclick_recording_up": 1,
    }
    # After a scrape that took too long, Prometheus has no values until the next.
    assert {query: eventually(partial(value, query)) for query in expected} == expected


def test_a_batch_fills_the_buckets_as_prometheus_client_does():
    bounds = np.array([0, *PROBABILITIES, 1])
    near = np.r_[bounds, np.nextafter(bounds, 0), np.nextafter(bounds, 1)]
    probabilities = np.r_[near, np.random.default_rng(0).random(500) ** 4]
    theirs = Histogram("p", "", buckets=PROBABILITIES, registry=None)
    for probability in probabilities:
        theirs.observe(probability)
    expected = [s.value for s in theirs.collect()[0].samples if s.name == "p_bucket"]
    ours = Telemetry(Counters())
    ours.count_rows(probabilities, {})
    assert ours.totals().probabilities.counts.cumsum().tolist() == expected
