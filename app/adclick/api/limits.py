"""Limits on the time and the memory that callers can take, which uvicorn does not set."""

import asyncio
from dataclasses import dataclass
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from adclick.api.errors import refused
from adclick.settings import Settings

KIB, MIB = 2**10, 2**20
# This is longer than the 60 s of most load balancers, so that they are the ones to close.
KEEP_ALIVE = 75
MOST_CONNECTIONS, MOST_PIPELINED, LARGEST_HEAD = 4_000, 32, MIB
# A connection may hold this much however full the worker is, so that small requests get through.
_ALWAYS_ALLOWED = 24 * KIB
# Python's objects for a header, a request and an answer that waits take about this much.
_HEADER_SIZE, _REQUEST_SIZE, _ANSWER_SIZE = 150, 3 * KIB, 512 * KIB
# The limits are checked each time that so many bytes have been parsed.
_PIECE = 16 * KIB
_NO_ROOM = "adclick.no_room"
_TOO_MANY_CONNECTIONS = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n"
    b'content-type: application/json\r\n\r\n{"detail":"The service has too many connections."}'
)


class Budget:
    """The bytes that a worker's connections hold together, and the time that each may take."""

    def __init__(self, settings: Settings) -> None:
        self.used, self.seconds = 0, settings.request_timeout
        self.refuse_bodies_at = max(48 * MIB, 2 * settings.max_body_bytes + MIB)
        self.close_at = self.refuse_bodies_at + 48 * MIB


@dataclass
class RefuseWithoutRoom:
    """Middleware that answers 503 where the protocol dropped a body, whichever route reads it."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_or_refuse() -> Message:
            message = await receive()
            if _NO_ROOM in scope:
                raise refused(503, {"Retry-After": "1"})
            return message

        await self.app(scope, receive_or_refuse, send)


class LimitedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, held to a budget. uvicorn calls a request and its answer a cycle."""

    def __init__(self, budget: Budget, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._budget, self._held, self._head_bytes, self.headers = budget, 0, 0, []
        # This has the size of each request that awaits its answer, the oldest first.
        self._unanswered: dict[RequestResponseCycle, int] = {}
        self._receiving, self._seconds_waited, self._keep_alive = True, 0, True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_each_second()
        if len(self.connections) > MOST_CONNECTIONS:
            transport.write(_TOO_MANY_CONNECTIONS)
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        for cycle in self._unanswered:  # uvicorn tells only the last of them
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)
        self._timer.cancel()
        self._budget.used -= self._held
        self._unanswered, self._held, self.cycle = {}, 0, None  # type: ignore[assignment]

    def eof_received(self) -> bool:  # type: ignore[override]
        """Returns whether to stay open, for a caller who has sent all and still listens."""
        whole = [cycle for cycle in self._unanswered if not cycle.more_body]
        if whole:
            whole[-1].keep_alive = False
        return bool(whole)

    def shutdown(self) -> None:
        self._keep_alive = False
        super().shutdown()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_size()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data and not self.transport.is_closing():
            piece, data = data[:_PIECE], data[_PIECE:]
            self._head_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
            except HttpParserUpgrade as offer:
                data = self._decline_upgrade() + piece[offer.args[0] :] + data
            except HttpParserError:
                self.send_400_response("The request is not valid HTTP/1.1.")
            if self._receiving or self.pipeline or len(piece) > KIB:
                self._check_size()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving, self._seconds_waited = True, 0

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()
        cycle, size = self.cycle, len(self.url) + _REQUEST_SIZE
        for name, value in self.headers:
            size += len(name) + len(value) + _HEADER_SIZE
        self._unanswered[cycle] = size
        # The cycle has the head now. Trailers must not join it, nor an idle connection keep it.
        self._head_bytes, self.url, self.headers = 0, b"", []
        del self.scope
        # To close on an unread body resets the connection, and nginx then loses the refusal. So
        # it stays open until the body has passed, unless the caller waits to be asked for it.
        self._keep_alive, cycle.keep_alive = cycle.keep_alive, not self.expect_100_continue

    def on_body(self, body: bytes) -> None:
        cycle, budget, self._head_bytes = self.cycle, self._budget, 0
        if cycle.response_complete or _NO_ROOM in cycle.scope:
            return
        size = self._unanswered[cycle] + len(body)
        if size > _ALWAYS_ALLOWED and budget.used > budget.refuse_bodies_at:
            cycle.scope[_NO_ROOM] = True  # type: ignore[literal-required]
            cycle.message_event.set()
        else:
            self._unanswered[cycle] = size
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        self._receiving, self._seconds_waited, self._head_bytes = False, 0, 0
        self.cycle.keep_alive = self._keep_alive
        if self.cycle.response_complete and not self._keep_alive:
            self.transport.close()

    def on_response_complete(self) -> None:
        answered = next(iter(self._unanswered))
        del self._unanswered[answered]
        # uvicorn keeps the last request for as long as the connection is idle.
        answered.body.clear()
        answered.scope, self._seconds_waited = {}, 0  # type: ignore[typeddict-item]
        super().on_response_complete()
        if self._held > _ALWAYS_ALLOWED:
            self._check_size()

    def _decline_upgrade(self) -> bytes:
        """Returns the head without its offer of HTTP/2, after which httptools drops the body."""
        method = self.parser.get_method()
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        if method == b"CONNECT":  # It always counts as an upgrade, so make it a syntax error.
            return b"\0"
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([b"%s %s HTTP/1.1" % (method, self.url), *headers, b"", b""])

    def _check_size(self) -> None:
        held = self._head_bytes + len(self.headers) * _HEADER_SIZE + sum(self._unanswered.values())
        held += self.transport.get_write_buffer_size()
        if self.flow.write_paused and self._unanswered:
            held += _ANSWER_SIZE
        self._budget.used += held - self._held
        self._held = held
        no_room = held > _ALWAYS_ALLOWED and self._budget.used > self._budget.close_at
        if no_room or self._head_bytes > LARGEST_HEAD or len(self.pipeline) > MOST_PIPELINED:
            self.transport.abort()
            self.headers.clear()
            while self.pipeline:
                del self._unanswered[self.pipeline.pop()[0]]

    def _check_each_second(self) -> None:
        self._check_size()
        waits_for_caller = self._receiving or self.transport.get_write_buffer_size() > 0
        if self._unanswered and not waits_for_caller:
            self._seconds_waited = 0
        elif self._seconds_waited >= (self._budget.seconds if waits_for_caller else KEEP_ALIVE):
            self.transport.abort()
        self._seconds_waited += 1
        self._timer = self.loop.call_later(1, self._check_each_second)
