"""An HTTP/1.1 connection, with limits on the time and the memory that its caller can take."""

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, parse_url
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from adclick.api.exchange import Exchange
from adclick.settings import Settings

# Longer than the 60 s of most load balancers, so that they are the ones to close.
KEEP_ALIVE = 75
# Set in the scope of a request whose body found no room, and was dropped.
OVERLOADED = "adclick.overloaded"
MOST_CONNECTIONS = 4_000
_ROOM = 48 * 2**20
# A connection may hold this much however full the worker is, so small requests get through.
_ALWAYS_ALLOWED = 8 * 2**10
_LARGEST_HEAD = 2**20
# What Python's objects for them take, in bytes.
_HEADER_SIZE, _REQUEST_SIZE = 150, 1_500
# So much is parsed at a time, and may hold a few hundred pipelined requests.
_PIECE = 8 * 2**10
_SMALL_REQUEST = 2**10
_ASGI = {"version": "3.0", "spec_version": "2.3"}
_TOO_MANY_CONNECTIONS = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n"
    b'content-type: application/json\r\n\r\n{"detail":"The service has too many connections."}'
)
_NOT_HTTP = (
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n"
    b"content-type: text/plain; charset=utf-8\r\n\r\nThe request is not valid HTTP/1.1."
)


@dataclass
class _Room:
    free: int


class _Claim:
    """One connection's part of a room."""

    def __init__(self, room: _Room) -> None:
        self._room, self.size = room, 0

    def resize(self, size: int) -> bool:
        """Whether that much fits."""
        self._room.free -= size - self.size
        self.size = size
        return size <= _ALWAYS_ALLOWED or self._room.free >= 0


class Connections:
    """Makes one worker's connections, which share its room for bodies and for all else."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.request_timeout = app, settings.request_timeout
        self.bodies = _Room(max(_ROOM, 2 * settings.max_body_bytes))
        self.backlog = _Room(_ROOM)

    def __call__(self, server_state: ServerState, **_: Any) -> asyncio.Protocol:
        return Connection(self, server_state)


class Connection(asyncio.Protocol):
    """httptools calls the methods named `on_`, uvicorn `shutdown`, and an exchange `finish`."""

    def __init__(self, worker: Connections, server: ServerState) -> None:
        self._worker, self.server, self.loop = worker, server, asyncio.get_running_loop()
        self._bodies, self._backlog = _Claim(worker.bodies), _Claim(worker.backlog)
        self._parser, self._unparsed = self._new_parser(), b""
        self._url, self._head_bytes = b"", 0
        self._headers: list[tuple[bytes, bytes]] = []
        # The one whose body is arriving; and those that have no answer yet, of which one runs.
        self._incoming: Exchange | None = None
        self._queue: deque[Exchange] = deque()
        self._running: asyncio.Task[None] | None = None
        self._receiving, self._seconds_waited = True, 0
        self.writable = asyncio.Event()
        self.writable.set()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        transport.set_write_buffer_limits(0)  # any byte that is not taken calls `pause_writing`
        self.server.connections.add(self)  # type: ignore[arg-type]
        self._watch()
        if len(self.server.connections) > MOST_CONNECTIONS:
            self._refuse(_TOO_MANY_CONNECTIONS)

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.discard(self)
        self._timer.cancel()
        self._bodies.resize(0)
        self._backlog.resize(0)
        while self._queue:
            self._queue.pop().end()
        self.writable.set()
        del self._parser, self._incoming  # both refer back, and would wait for the collector

    def data_received(self, data: bytes) -> None:
        """Parses no further ahead than the answers."""
        data, start = self._unparsed + data, 0
        queue, transport = self._queue, self.transport
        while start < len(data) and not ((queue and queue[0].is_whole) or transport.is_closing()):
            self._parse(data[start : start + _PIECE])
            start += _PIECE
        self._unparsed = data[start:]
        if self._unparsed:
            transport.pause_reading()
        # One small, whole request adds next to nothing, and `_watch` counts it within a second.
        if self._receiving or self._unparsed or len(queue) > 1 or len(data) > _SMALL_REQUEST:
            self._drop_if_too_large()

    def pause_writing(self) -> None:
        self.writable.clear()
        self._drop_if_too_large()

    def resume_writing(self) -> None:
        self.writable.set()
        self.loop.call_soon(self._run_next)

    def shutdown(self) -> None:
        if self._queue:
            self._queue[-1].keep_alive = False
        else:
            self.transport.close()

    def on_message_begin(self) -> None:
        self._url, self._headers, self._head_bytes = b"", [], 0
        self._receiving, self._seconds_waited = True, 0

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():  # `_parse` feeds it in again
            return
        url, version = parse_url(self._url), parser.get_http_version()
        path = url.path.decode("ascii")
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "method": parser.get_method().decode(),
            "path": unquote(path) if "%" in path else path,
            "query_string": url.query or b"",
            "headers": self._headers,
        }
        exchange = Exchange(self, scope, version == "1.1" and parser.should_keep_alive())
        exchange.head_size = self._head_bytes + len(self._headers) * _HEADER_SIZE
        self._url, self._headers, self._head_bytes = b"", [], 0  # the app sees no trailers
        self._incoming = exchange
        self._queue.append(exchange)
        self._run_next()

    def on_body(self, chunk: bytes) -> None:
        self._head_bytes = 0
        if not (exchange := self._incoming) or exchange.is_whole or exchange.is_over:
            return
        if self._bodies.resize(self._bodies.size + len(chunk)):
            exchange.add_to_body(chunk)
        else:
            exchange.scope[OVERLOADED] = True
            exchange.end_body()

    def on_message_complete(self) -> None:
        if self._incoming:
            self._incoming.end_body()
        self._incoming, self._receiving, self._seconds_waited = None, False, 0

    def finish(self, exchange: Exchange, rest_of_answer: bytes) -> None:
        if self.transport.is_closing():
            return
        self.transport.write(rest_of_answer)
        self._queue.popleft()
        self._running, self._seconds_waited = None, 0
        self._bodies.resize(self._bodies.size - exchange.body_size if self._queue else 0)
        if not exchange.keep_alive:
            self.transport.close()
        elif self._queue or self._unparsed:
            self._run_next()
            self.transport.resume_reading()
            self.data_received(b"")

    def _run_next(self) -> None:
        if self._queue and not self._running and self.writable.is_set():
            self._running = self.loop.create_task(self._queue[0].run(self._worker.app))

    def _new_parser(self) -> HttpRequestParser:
        parser = HttpRequestParser(self)
        # What follows a request with `Connection: close` must not cost it its answer.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _parse(self, piece: bytes) -> None:
        self._head_bytes += len(piece)
        while piece:
            try:
                self._parser.feed_data(piece)
                return
            except HttpParserUpgrade as upgrade:
                piece = self._head_without_upgrade() + piece[upgrade.args[0] :]
                self._parser = self._new_parser()  # the old one may take the talk to be over
            except HttpParserError:
                self._refuse(_NOT_HTTP)
                return

    def _head_without_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 with each request, and httptools then drops the body."""
        method = self._parser.get_method()
        if method == b"CONNECT":  # always an upgrade, and no route's method
            return b"\0"
        headers = [b"%s: %s" % header for header in self._headers if header[0] != b"upgrade"]
        return b"\r\n".join([b"%s %s HTTP/1.1" % (method, self._url), *headers, b"", b""])

    def _refuse(self, answer: bytes) -> None:
        self.transport.write(answer)
        self.transport.close()

    def _drop_if_too_large(self) -> None:
        size = self._head_bytes + len(self._headers) * _HEADER_SIZE + len(self._unparsed)
        size += self.transport.get_write_buffer_size()
        for exchange in self._queue:
            size += exchange.head_size + _REQUEST_SIZE
        if self._head_bytes > _LARGEST_HEAD or not self._backlog.resize(size):
            self.transport.abort()

    def _watch(self) -> None:
        self._drop_if_too_large()
        busy = self._receiving or not self.writable.is_set()
        if self._seconds_waited >= (self._worker.request_timeout if busy else KEEP_ALIVE):
            self.transport.abort()
        self._seconds_waited += 1
        self._timer = self.loop.call_later(1, self._watch)
