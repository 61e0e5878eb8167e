"""uvicorn's HTTP connection, with limits on the time and the memory that callers can take."""

import asyncio
from dataclasses import dataclass
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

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
_HEADER_SIZE, _REQUEST_SIZE = 150, 4_000
_SMALLEST_PIECE = 2**10
_TOO_MANY_CONNECTIONS = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n"
    b'content-type: application/json\r\n\r\n{"detail":"The service has too many connections."}'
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


class _JoinedWrites:
    """Sends a head and its body in one system call, after the loop's pass: a fifth less time."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._call_soon = transport, loop.call_soon
        self._held = b""
        self.is_closing, self.abort = transport.is_closing, transport.abort
        self.get_write_buffer_size = transport.get_write_buffer_size

    def write(self, data: bytes) -> None:
        if not self._held:
            self._call_soon(self._flush)
        self._held += data

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if not self.is_closing():
            self._transport.write(self._held)
        self._held = b""


class Connections:
    """Makes one worker's connections, which share its room for bodies and for all else."""

    def __init__(self, settings: Settings) -> None:
        self.request_timeout = settings.request_timeout
        self.bodies = _Room(max(_ROOM, 2 * settings.max_body_bytes))
        self.backlog = _Room(_ROOM)

    def __call__(self, **options: Any) -> asyncio.Protocol:
        return _Connection(self, **options)


class _Connection(HttpToolsProtocol):
    def __init__(self, worker: Connections, **options: Any) -> None:
        super().__init__(**options)
        self._request_timeout = worker.request_timeout
        self._body, self._backlog = _Claim(worker.bodies), _Claim(worker.backlog)
        self._since, self._receiving = self.loop.time(), True
        self._unparsed = b""
        # Parsed since the last answer, less the bodies; and since a request or a chunk began.
        self._framing_bytes = self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _JoinedWrites(transport, self.loop))
        self._watch()
        if len(self.connections) > MOST_CONNECTIONS:
            transport.write(_TOO_MANY_CONNECTIONS)
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._body.resize(0)
        self._backlog.resize(0)
        self._unparsed = b""
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Parses no further ahead than the answers, where uvicorn would queue without limit."""
        data, start = self._unparsed + data, 0
        while start < len(data) and not self._owes_an_answer():
            # Each head ends in an empty line, so such a piece starts few requests.
            empty_line = data.find(b"\r\n\r\n", start + _SMALLEST_PIECE)
            end = len(data) if empty_line < 0 else empty_line + 4
            self._parse(data[start:end])
            start = end
        self._unparsed = data[start:]
        if self._unparsed:
            self.flow.pause_reading()
        # One small, whole request adds next to nothing, and `_watch` counts it within a second.
        backed_up = self.pipeline or self.transport.get_write_buffer_size()
        if self._receiving or backed_up or len(data) > _SMALLEST_PIECE // 2:
            self._drop_if_too_large()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._since, self._receiving, self._head_bytes = self.loop.time(), True, 0

    def on_body(self, body: bytes) -> None:
        self._framing_bytes -= len(body)
        self._head_bytes = 0
        if self.cycle.response_complete:
            return
        if OVERLOADED in self.scope or not self._body.resize(self._body.size + len(body)):
            self.scope[OVERLOADED], body = True, b""  # type: ignore[literal-required]
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._since, self._receiving = self.loop.time(), False

    def on_response_complete(self) -> None:
        self._since = self.loop.time()
        if not self.pipeline:
            self._body.resize(0)
            self._framing_bytes = 0
        if self.pipeline or self.flow.read_paused:
            super().on_response_complete()
            self._unset_keepalive_if_required()  # `_watch` stands for that timer
            self.data_received(b"")

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        """Without uvicorn's set of tasks, which costs 3%. A shutdown waits for connections too."""
        self._task = self.loop.create_task(cycle.run_asgi(app))

    def _owes_an_answer(self) -> bool:
        cycle = self.cycle
        received_whole = cycle and not (cycle.more_body or cycle.response_complete)
        return bool(received_whole or self.pipeline or self.transport.is_closing())

    def _parse(self, piece: bytes) -> None:
        self._framing_bytes += len(piece)
        self._head_bytes += len(piece)
        while piece:
            try:
                self.parser.feed_data(piece)
                return
            except HttpParserUpgrade as upgrade:
                piece = self._head_without_upgrade() + piece[upgrade.args[0] :]
                self.parser = HttpRequestParser(self)  # the old one may take the talk to be over
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except HttpParserError:
                self.send_400_response("The request is not valid HTTP/1.1.")
                return

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from answering such a request: `_parse` feeds it in again."""
        return True

    def _head_without_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 with each request, and httptools then drops the body."""
        if self.scope["method"] == "CONNECT":  # always an upgrade, and no route's method
            return b"\0"
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        start = b"%s %s HTTP/1.1" % (self.scope["method"].encode(), self.url)
        return b"\r\n".join([start, *headers, b"", b""])

    def _drop_if_too_large(self) -> None:
        size = self._framing_bytes + len(self._unparsed) + len(self.pipeline) * _REQUEST_SIZE
        # An answer that is not taken may have the next one waiting behind it.
        size += len(self.headers or ()) * _HEADER_SIZE + 2 * self.transport.get_write_buffer_size()
        if self._head_bytes > _LARGEST_HEAD or not self._backlog.resize(size):
            self.transport.abort()

    def _watch(self) -> None:
        self._drop_if_too_large()
        busy = self._receiving or self.transport.get_write_buffer_size()
        if self.loop.time() - self._since > (self._request_timeout if busy else KEEP_ALIVE):
            self.transport.abort()
        self._timer = self.loop.call_later(1, self._watch)
