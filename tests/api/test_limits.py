"""What a caller can make the service hold."""

import json
import re
import signal
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support import BODY, HEAD, REAL_SERVE, VISITOR, eventually

HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
JSON = {"content-type": "application/json"}


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


@pytest.fixture
def measured(models, serve):
    """A fresh server, and how far its memory has grown."""
    server = serve()
    before = peak_megabytes(server)
    return server, lambda: peak_megabytes(server) - before


def narrow_connection(server):
    """One whose kernel buffers take only a few kilobytes of an answer."""
    connection = socket.socket()
    connection.settimeout(30)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 128)
    connection.connect(("127.0.0.1", server.port))
    return connection


@pytest.mark.slow
def test_a_short_pipeline_is_answered_and_a_deep_one_is_closed(measured):
    server, growth = measured
    with server.raw_connection() as connection, connection.makefile("rb") as stream:
        connection.sendall(HEALTH * 32 + HEAD + b"connection: close\r\n\r\n" + BODY)
        answers = stream.read()
    assert answers.count(b"HTTP/1.1 200") == 33
    assert b"probability" in answers[-200:]
    for _ in range(50):
        with server.raw_connection() as connection, pytest.raises(ConnectionError):
            connection.sendall(HEALTH * 2_000_000)
    assert growth() < 15
    assert server.answer("/health")["status"] == "ok"
    assert {line["level"] for line in server.lines()} == {"info"}


@pytest.mark.parametrize(
    "start",
    [
        b"GET /health HTTP/1.1\r\n",
        b"GET /health HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n",
    ],
    ids=["headers", "trailers"],
)
def test_headers_and_trailers_end_at_the_limit(service, start):
    with service.raw_connection() as connection, pytest.raises(ConnectionError):
        connection.sendall(start + (b"a: " + b"b" * 1000 + b"\r\n") * 40_000)


def test_many_unfinished_heads_share_one_limit(measured):
    server, growth = measured
    with ExitStack() as stack:
        for _ in range(60):
            with suppress(ConnectionError):
                connection = stack.enter_context(server.raw_connection())
                connection.sendall(b"GET / HTTP/1.1\r\n" + b"ab:cd\r\n" * 40_000)
        assert server.answer("/predict", VISITOR)
        assert growth() < 100


@pytest.mark.slow
def test_a_flood_of_unknown_keys_builds_no_flood_of_faults(measured):
    server, growth = measured
    crowd = dict.fromkeys((f"{n:x}" for n in range(400_000)), 0)
    for path, body in [
        ("/predict", crowd),
        ("/predict/batch", {"columns": crowd}),
        ("/predict/batch", {"instances": [VISITOR, crowd]}),
    ]:
        response = server.post(path, json=body)
        assert (response.status_code, "400,000 fields" in response.text) == (422, True)
    assert growth() < 120


def test_bodies_past_the_room_get_503_and_small_ones_get_through(measured):
    server, growth = measured
    body = BODY.ljust(4 * 2**20)
    request = HEAD.replace(b"32", b"%d" % len(body)) + b"\r\n" + body
    with ExitStack() as stack:
        connections = [stack.enter_context(server.raw_connection()) for _ in range(60)]
        for connection in connections:
            connection.sendall(request[:-1])
        assert server.answer("/predict", VISITOR)
        for connection in connections:
            connection.sendall(request[-1:])
        answers = [connection.recv(1000) for connection in connections]
    assert {answer[9:12] for answer in answers} == {b"200", b"503"}
    assert all(b"retry-after: 1" in answer for answer in answers if answer[9:12] == b"503")
    assert growth() < 100
    assert server.post("/predict", content=body, headers=JSON).status_code == 200


def test_a_level_is_measured_as_it_would_be_stored(mixed_service):
    for level, status in [
        ("\ufdfa" * 55, 200),
        ("\ufdfa" * 56, 422),
        ("x" * 1000, 200),
        ("x" * 1001, 422),
        (10**999, 200),
        (10**4000, 422),
    ]:
        body = json.dumps({"age": 1, "visits": 1, "device": level})
        assert mixed_service.post("/predict", content=body, headers=JSON).status_code == status


@pytest.mark.slow
def test_callers_that_take_no_large_answer_hold_little_and_are_dropped(models, serve):
    server = serve(request_timeout=1)
    before, files = peak_megabytes(server), Path(f"/proc/{server.process.pid}/fd")
    at_rest = len(list(files.iterdir()))
    with ExitStack() as stack:
        for _ in range(40):
            connection = stack.enter_context(server.raw_connection())
            connection.sendall(b"GET /docs/swagger-ui-bundle.js HTTP/1.1\r\n\r\n" * 20)
            assert connection.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: len(list(files.iterdir())) <= at_rest)
    assert peak_megabytes(server) - before < 30


@pytest.mark.slow
def test_a_body_in_tiny_chunks_takes_no_more_than_its_bytes(measured):
    server, growth = measured
    head = b"GET /docs/swagger-ui-bundle.js HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
    with narrow_connection(server) as connection:  # the answer stalls, and nothing takes the body
        with suppress(TimeoutError):  # uvicorn stops reading what the app does not take
            connection.settimeout(1)
            connection.sendall(head + b"2\r\nab\r\n" * 2_500_000)
        assert server.answer("/health")["status"] == "ok"
        assert growth() < 30


@pytest.mark.slow
def test_a_last_answer_is_sent_whole_or_dropped_in_time(models, serve):
    server = serve(request_timeout=5)
    files = Path(f"/proc/{server.process.pid}/fd")
    at_rest = len(list(files.iterdir()))
    body = json.dumps({"instances": [VISITOR] * 10_000}).encode()
    head = HEAD.replace(b"32", b"%d" % len(body)).replace(b"/predict", b"/predict/batch")
    with narrow_connection(server) as taken, narrow_connection(server) as left:
        for connection in (taken, left):
            connection.sendall(head + b"connection: close\r\n\r\n" + body)
        with taken.makefile("rb") as stream:
            answer = json.loads(stream.read().partition(b"\r\n\r\n")[2])
        assert len(answer["predictions"]) == 10_000
        eventually(lambda: len(list(files.iterdir())) <= at_rest)


@pytest.mark.slow
def test_an_idle_connection_keeps_nothing_of_its_last_request(measured):
    server, growth = measured
    with ExitStack() as stack:
        for _ in range(400):
            connection = stack.enter_context(server.raw_connection())
            connection.sendall(b"GET /%s HTTP/1.1\r\n\r\n" % (b"a" * 60_000))
            assert connection.recv(12) == b"HTTP/1.1 404"
        assert growth() < 12


@pytest.mark.slow
@pytest.mark.parametrize(("options", "count", "most"), [([], 500, 60), (["--record"], 60, 250)])
def test_small_requests_for_large_answers_are_not_all_held_at_once(
    models, serve, options, count, most
):
    server = serve(*options, command=REAL_SERVE)
    before = peak_megabytes(server)
    size = {"binary_data_size": 20_000}
    rows = {"name": "rows", "shape": [10_000, 2], "datatype": "UINT8", "parameters": size}
    header = json.dumps({"inputs": [rows]}).encode()
    request = (
        b"POST /v2/models/adclick/infer HTTP/1.1\r\ncontent-length: %d\r\n"
        b"inference-header-content-length: %d\r\n\r\n" % (len(header) + 20_000, len(header))
    ) + header.ljust(len(header) + 20_000, b"\1")
    with ExitStack() as stack:
        connections = [stack.enter_context(server.raw_connection()) for _ in range(count)]
        assert server.answer("/health")
        server.process.send_signal(signal.SIGSTOP)  # so that all arrive in one pass of its loop
        try:
            for connection in connections:
                connection.sendall(request)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert {connection.recv(12) for connection in connections} == {b"HTTP/1.1 200"}
    assert peak_megabytes(server) - before < most
