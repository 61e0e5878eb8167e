"""HTTP/1.1 itself. The standard library's client reads the answers."""

import random
import socket
import time
from email.utils import parsedate_to_datetime
from http.client import HTTPResponse
from importlib.resources import files
from types import SimpleNamespace

import pytest

from tests.support import BODY, HEAD

POST = HEAD + b"\r\n" + BODY
CHUNKED = HEAD.replace(
    b"content-length: 32", b"transfer-encoding: chunked"
) + b"\r\n2\r\n%s\r\n1e\r\n%s\r\n0\r\n" % (BODY[:2], BODY[2:])
HEALTH = b"GET /health HTTP/1.1\r\n\r\n"


class Talk:
    def __init__(self, connection):
        self.send, self.stream = connection.sendall, connection.makefile("rb")
        self.stop_sending = lambda: connection.shutdown(socket.SHUT_WR)

    def answer(self, method="GET"):
        # The client closes its stream after each answer, and the next may be in it already.
        kept = SimpleNamespace(
            read=self.stream.read, readline=self.stream.readline, close=list, flush=list
        )
        response = HTTPResponse(SimpleNamespace(makefile=lambda mode: kept), method=method)
        response.begin()
        response.content = response.read()
        return response

    def statuses(self, count):
        return [self.answer().status for _ in range(count)]

    def has_ended(self):
        return self.stream.read(1) == b""


@pytest.fixture
def talk(service):
    with service.raw_connection() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        talk = Talk(connection)
        with talk.stream:
            yield talk


def test_requests_may_arrive_in_any_pieces(service, talk):
    expected = service.post("/predict", json={"time_on_site": 1, "salary": 2}).content
    padded = HEAD.replace(b"32", b"20000") + b"\r\n" + BODY.ljust(20_000)
    forms = [POST, POST + b"\r\n", CHUNKED + b"\r\n", CHUNKED + b"a: b\r\n\r\n", padded]
    generator = random.Random(0)
    for _ in range(60):
        stream = b"".join(generator.choices(forms, k=4))
        cuts = sorted(generator.choices(range(len(stream)), k=5))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            talk.send(stream[start:end])
            time.sleep(0.001)
        assert [talk.answer().content for _ in range(4)] == [expected] * 4


def test_an_answer_has_a_date_and_head_gets_no_body(talk):
    talk.send(HEALTH.replace(b"GET", b"HEAD") + b"GET http://ads.example/%68ealth HTTP/1.1\r\n\r\n")
    assert talk.answer("HEAD").status == 200
    answer = talk.answer()
    assert (answer.status, answer.will_close) == (200, False)
    assert abs(parsedate_to_datetime(answer.headers["date"]).timestamp() - time.time()) < 600


@pytest.mark.parametrize(
    "request_",
    [HEALTH.replace(b"1.1", b"1.0"), HEAD + b"connection: close\r\n\r\n" + BODY + HEALTH],
)
def test_a_caller_may_ask_for_one_answer_alone(talk, request_):
    talk.send(request_)
    answer = talk.answer()
    assert (answer.status, answer.headers["connection"], talk.has_ended()) == (200, "close", True)


def test_a_caller_that_has_stopped_sending_still_gets_its_answers(talk):
    talk.send(b"GET /metrics HTTP/1.1\r\n\r\n" * 2 + POST + HEAD + b"\r\n{")
    talk.stop_sending()
    assert (talk.statuses(3), talk.has_ended()) == ([200] * 3, True)


@pytest.mark.parametrize("path", [b"/predict", b"/elsewhere"])
def test_a_last_request_may_be_sent_whole_before_its_refusal_is_read(talk, path):
    head = HEAD.replace(b"32", b"30000000").replace(b"/predict", path).replace(b"1.1", b"1.0")
    talk.send(head + b"\r\n" + bytes(30_000_000))
    assert (talk.statuses(1), talk.has_ended()) == ([413 if path == b"/predict" else 404], True)


def test_a_refused_body_is_passed_over(talk):
    talk.send(HEAD.replace(b"json", b"xml") + b"\r\n")
    assert talk.statuses(1) == [415]
    talk.send(BODY + POST)
    assert talk.statuses(1) == [200]


def test_a_caller_that_waits_to_send_its_body_is_invited_or_sent_away(talk):
    talk.send(HEAD + b"Expect: 100-Continue\r\n\r\n")
    assert talk.stream.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
    talk.send(BODY + HEAD.replace(b"32", b"9000000") + b"expect: 100-continue\r\n\r\n")
    assert (talk.statuses(2), talk.has_ended()) == ([200, 413], True)


def test_a_trailer_is_no_header(talk):
    talk.send(CHUNKED + b"content-type: text/xml\r\n\r\n")
    assert talk.statuses(1) == [200]


def test_large_answers_reach_a_slow_reader_whole_and_in_order(talk):
    script = (files("fastapi_swagger.resources") / "swagger-ui-bundle.js").read_bytes()
    talk.send(b"GET /docs/swagger-ui-bundle.js HTTP/1.1\r\n\r\n" * 8 + POST)
    time.sleep(0.5)
    assert [talk.answer().content == script for _ in range(8)] == [True] * 8
    assert b"probability" in talk.answer().content


def test_offers_to_upgrade_are_passed_over(talk):
    offer = HEAD + b"upgrade: h2c\r\nconnection: Upgrade%s\r\n\r\n" + BODY
    talk.send(offer % b"" * 2 + offer % b", close")
    assert talk.statuses(3) == [200] * 3


@pytest.mark.parametrize(
    "request_",
    [
        b"\x16\x03\x01",
        b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\n\r\n",
        HEAD + b"content-length: 2\r\n\r\n" + BODY,
        HEAD + b"transfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        CHUNKED.replace(b"1e", b"zz"),
    ],
    ids=["TLS", "CONNECT", "path", "two lengths", "length and chunks", "chunk size"],
)
def test_what_is_not_http_gets_400_and_the_end(talk, request_):
    talk.send(request_)
    answer = talk.answer()
    assert (answer.status, answer.content) == (400, b"The request is not valid HTTP/1.1.")
    assert talk.has_ended()


def test_callers_that_leave_at_any_point_are_no_fault(models, serve):
    server = serve("--record")
    stream = POST * 2 + b"GET /docs/swagger-ui.css HTTP/1.1\r\n\r\n" + CHUNKED
    for end in range(0, len(stream), 5):
        with server.raw_connection() as connection:
            connection.sendall(stream[:end])
    assert server.answer("/health")["status"] == "ok"
    assert {line["level"] for line in server.lines()} == {"info"}
