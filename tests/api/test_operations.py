"""Starting, guarding, changing and stopping the service."""

import os
import resource
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests import support
from tests.support import BODY, HEAD, VISITOR, eventually, pipeline_probabilities


def workers(server):
    """The processes that have said which model they serve."""
    return [line["process"] for line in server.lines() if line["message"].startswith("Serving")]


def refusal(stopping, tmp_path, *options, **settings):
    server = stopping(support.serving(tmp_path, *options, **settings), wait=False)
    assert server.process.wait(60) == 2
    assert "Traceback" not in server.log()
    return server.log()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"models": "absent"}, "adclick train FILE"),
        ({"models": "absent", "workers": 2}, "adclick train FILE"),
        ({"api_key": ""}, "ADCLICK_API_KEY is not valid: it is set but empty"),
        ({"threshold": 2}, "ADCLICK_THRESHOLD is not valid"),
        ({"record": True, "host": "0.0.0.0"}, "Set ADCLICK_API_KEY"),
        ({"record": True, "database_url": "mysql://me:hush@db/ads"}, "postgresql://"),
        ({"record": True, "data_dir": "models/data"}, "inside the model folder"),
    ],
)
def test_a_start_that_is_refused(models, stopping, tmp_path, settings, words):
    message = refusal(stopping, tmp_path, **settings)
    assert words in message
    assert "hush" not in message


@pytest.mark.slow
def test_a_damaged_model_or_a_taken_port_stops_the_start(models, service, stopping, tmp_path):
    command = [*support.ADCLICK, "serve", "--port", service.port]
    second = stopping(support.Server(command, service.port, tmp_path / "log"), wait=False)
    assert (second.process.wait(60), "--port" in second.log()) == (2, True)
    (models / "v1" / "pipeline.joblib").write_bytes(b"")
    assert "v1 is damaged" in refusal(stopping, tmp_path)


def test_the_key_guards_all_but_health_and_the_docs(models, serve):
    server = serve("--access-log", api_key="sesame\n")
    for path in ("/health", "/docs", "/openapi.json", "/docs/swagger-ui.css"):
        assert server.get(path).status_code == 200
    for header in ("", "Bearer", "Bearer sesam", "Basic sesame", "Bearer é".encode()):
        server.headers = httpx.Headers({"authorization": header})
        for path in ("/model", "/metrics", "/new"):
            assert server.get(path).status_code == 401
        for path in ("/predict", "/predict/batch", "/explain", "/feedback"):
            assert server.post(path, json=VISITOR).headers["www-authenticate"] == "Bearer"
    server.headers = httpx.Headers({"authorization": "bearer sesame"})
    server.answer("/predict", {**VISITOR, "salary": 76543210})
    server.get("/76543210?salary=76543210")
    assert "POST /predict 200" in server.log()
    assert [secret for secret in ("sesam", "76543210") if secret in server.log()] == []


@pytest.mark.slow
def test_promotions_under_load_fail_no_request_and_mix_no_versions(cli, models, serve):
    server, done, seen = serve("--workers=2"), threading.Event(), {}

    def call():
        while not done.is_set():
            answer = server.answer("/predict", VISITOR)
            seen[answer["model_version"], answer["probability"]] = True

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            eventually(lambda: len(workers(server)) == 2)
            for switches, command in enumerate(["promote v2", "rollback", "promote v2"], start=2):
                cli(*command.split())
                eventually(lambda switches=switches: len(workers(server)) == 2 * switches)
        finally:
            done.set()
    assert [caller.result() for caller in callers] == [None] * 3
    assert sorted(version for version, _ in seen) == ["v1", "v2"]
    for version, probability in seen:
        [expected] = pipeline_probabilities(models / version, [VISITOR])
        assert probability == pytest.approx(expected)


@pytest.mark.slow
def test_the_schema_follows_and_a_bad_version_leaves_the_old_one_serving(cli, models, serve):
    server = serve()
    assert "time_on_site" in server.get("/openapi.json").text
    cli("promote", "v3")
    eventually(lambda: server.answer("/health") == {"status": "ok", "model_version": "v3"})
    assert "time_on_site" not in server.get("/openapi.json").text

    (models / "v2" / "pipeline.joblib").write_bytes(b"")
    # Written in place, the file would be empty for a moment, which is another problem.
    (models / "next").write_text("v2")
    (models / "next").replace(models / "current")
    eventually(lambda: server.answer("/health")["status"] == "degraded")
    assert "adclick_model_load_failed 1.0" in server.get("/metrics?format=prometheus").text
    assert server.answer("/predict", {"age": 1, "visits": 1, "device": 3})["model_version"] == "v3"
    assert sum("v2 is damaged" in line["message"] for line in server.lines()) == 1
    cli("rollback")
    eventually(lambda: server.answer("/health") == {"status": "ok", "model_version": "v1"})


@pytest.mark.slow
def test_every_worker_counts_and_a_dead_one_is_replaced(models, serve, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    server = serve("--workers=3")
    eventually(lambda: len(workers(server)) == 3)
    shutil.rmtree(tmp_path / "temporary")
    server.headers["connection"] = "close"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: server.answer("/predict", VISITOR), range(1000)))
    # The replacement has nothing to load, and still joins the others.
    shutil.rmtree(models)
    os.kill(workers(server)[0], signal.SIGKILL)
    eventually(lambda: len(set(workers(server))) == 4)
    assert f"Worker {workers(server)[0]} died with exit code -9" in server.log()
    for _ in range(12):
        assert server.answer("/metrics")["service"]["predictions"] == 1000
        assert "adclick_predictions_total 1000.0" in server.get("/metrics?format=prometheus").text


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_sigterm_finishes_the_request_in_flight(models, serve, count):
    server = serve("--workers", count)
    eventually(lambda: len(workers(server)) == count)
    with server.raw_connection() as connection:
        connection.sendall(HEAD + b"expect: 100-continue\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        eventually(lambda: not support.listens(server.port))
        connection.sendall(BODY)
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")
    assert server.process.wait(60) == 0


@pytest.fixture
def heeding_hangups():
    """`nohup` makes the tests ignore SIGHUP, and a server that they start would inherit that."""
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, inherited)


@pytest.mark.slow
def test_closing_the_terminal_stops_every_worker(heeding_hangups, models, serve):
    server = serve("--workers=2")
    eventually(lambda: len(workers(server)) == 2)
    server.process.send_signal(signal.SIGHUP)
    assert eventually(lambda: not support.listens(server.port), seconds=20)


@pytest.mark.slow
def test_running_out_of_file_descriptors_is_no_damage(cli, models, serve):
    server = serve()
    limit = support.program("prlimit"), "--pid", server.process.pid
    support.run(*limit, "--nofile=3:")
    cli("promote", "v2")
    for _ in range(20):
        assert server.answer("/health") == {"status": "ok", "model_version": "v1"}
        time.sleep(0.05)
    support.run(*limit, "--nofile=1000:")
    eventually(lambda: server.answer("/health") == {"status": "ok", "model_version": "v2"})
    assert "damaged" not in server.log()


@pytest.mark.slow
@pytest.mark.parametrize(("hard", "raised_to"), [(5000, 4096), (1000, 1000)])
def test_a_low_limit_on_open_files_is_raised_or_reported(models, serve, hard, raised_to):
    limit = support.program("prlimit"), f"--nofile=200:{hard}"
    server = serve(command=[*limit, *support.ADCLICK, "serve"])
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (raised_to, hard)
    assert ("The limit on open files is 1000" in server.log()) == (hard == 1000)


@pytest.mark.slow
def test_a_stalled_client_is_dropped_and_an_idle_one_is_kept(models, serve):
    server = serve(request_timeout=0.5)
    with server.raw_connection() as idle:
        idle.sendall((HEAD + b"\r\n" + BODY) * 2)
        answers = b""
        while answers.count(b"probability") < 2:
            answers += idle.recv(1000)
        for start in (b"", HEAD[:20], HEAD + b"\r\n{"):
            with server.raw_connection() as stalled:
                stalled.sendall(start)
                assert stalled.recv(100) == b""
        idle.sendall(HEAD + b"\r\n" + BODY)
        assert idle.recv(1000).startswith(b"HTTP/1.1 200")
    assert [line["level"] for line in server.lines()] == ["info", "info"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--record"]])
def test_serving_loads_no_library_that_only_training_needs(models, serve, options):
    server = serve(*options)
    server.answer("/predict/batch", {"instances": [VISITOR] * 200})
    drift = server.answer("/metrics?threshold=0.3").get("drift")
    assert not options or drift["salary"]["status"] == "drifted"
    # Each of these has compiled parts, which the process maps once it imports them.
    mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
    heavy = "numpy", "sklearn", "scipy", "pandas", "pyarrow", "matplotlib", "python_calamine"
    assert [name for name in heavy if f"/{name}/" in mapped] == ["numpy"]
    assert ("sqlite3" in mapped) == Path("adclick-data").exists() == bool(options)
    assert ("/sqlalchemy/" in mapped) == bool(options)
