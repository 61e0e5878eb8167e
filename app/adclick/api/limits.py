"""Limits on the time and the memory that callers can take, which uvicorn does not set."""

import asyncio
from dataclasses import dataclass
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from adclick.api.errors import refused
from adclick.settings import Settings

KIB = 2**10
MIB = 2**20
# This is longer than the 60 s of most load balancers, so that they are the ones to close.
KEEP_ALIVE = 75
MOST_CONNECTIONS = 4_000
MOST_PIPELINED = 32
LARGEST_HEAD = MIB
# A connection may hold this much however full the worker is, so that small requests get through.
_ALWAYS_ALLOWED = 24 * KIB
# Python's objects for a header, a request and an answer that waits take about this much.
_HEADER_SIZE = 150
_REQUEST_SIZE = 3 * KIB
_ANSWER_SIZE = 512 * KIB
# The limits are checked each time that so many bytes have been parsed.
_PIECE = 16 * KIB
# This key in a request's scope says that its body was dropped.
_NO_ROOM = "adclick.no_room"
_TOO_MANY_CONNECTIONS = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n"
    b'content-type: application/json\r\n\r\n{"detail":"The service has too many connections."}'
)


class Budget:
    """The bytes that a worker's connections hold together, and the time that each may take."""

    def __init__(self, settings: Settings) -> None:
        self.seconds = settings.request_timeout
        self.used = 0
        # Past the first mark a large body gets a 503. Past the second, its connection is cut.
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
        self.headers = []
        self._budget = budget
        # The bytes that this connection has charged to the budget.
        self._held = 0
        # The bytes of the head, or of the trailers, that is being parsed.
        self._head_bytes = 0
        # This has the size of each request that awaits its answer, the oldest first.
        self._unanswered: dict[RequestResponseCycle, int] = {}
        self._receiving = True
        self._seconds_waited = 0
        self._keep_alive = True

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
        self._held = 0
        self._unanswered = {}
        self.cycle = None  # type: ignore[assignment]

    def eof_received(self) -> bool:  # type: ignore[override]
        """Returns whether to stay open, for a caller who has sent all and still listens."""
        for cycle in reversed(self._unanswered):
            if not cycle.more_body:
                cycle.keep_alive = False  # The last whole request closes the connection.
                return True
        return False

    def shutdown(self) -> None:
        self._keep_alive = False
        super().shutdown()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_size()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data and not self.transport.is_closing():
            piece = data[:_PIECE]
            data = data[_PIECE:]
            self._head_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
            except HttpParserUpgrade as offer:
                end_of_head = offer.args[0]
                data = self._decline_upgrade() + piece[end_of_head:] + data
            except HttpParserError:
                self.send_400_response("The request is not valid HTTP/1.1.")
            if self._receiving or self.pipeline or len(piece) > KIB:
                self._check_size()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = True
        self._seconds_waited = 0

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()
        cycle = self.cycle
        size = len(self.url) + _REQUEST_SIZE
        for name, value in self.headers:
            size += len(name) + len(value) + _HEADER_SIZE
        self._unanswered[cycle] = size
        # The cycle has the head now. Trailers must not join it, nor an idle connection keep it.
        self._head_bytes = 0
        self.url = b""
        self.headers = []
        del self.scope
        # To close on an unread body resets the connection, and nginx then loses the refusal. So
        # it stays open until the body has passed, unless the caller waits to be asked for it.
        self._keep_alive = cycle.keep_alive
        cycle.keep_alive = not self.expect_100_continue

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        cycle = self.cycle
        budget = self._budget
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
        self._receiving = False
        self._seconds_waited = 0
        self._head_bytes = 0
        self.cycle.keep_alive = self._keep_alive
        if self.cycle.response_complete and not self._keep_alive:
            self.transport.close()

    def on_response_complete(self) -> None:
        answered = next(iter(self._unanswered))
        del self._unanswered[answered]
        # uvicorn keeps the last request for as long as the connection is idle.
        answered.body.clear()
        answered.scope = {}  # type: ignore[typeddict-item]
        self._seconds_waited = 0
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
        lines = [b"%s %s HTTP/1.1" % (method, self.url)]
        for name, value in self.headers:
            if name != b"upgrade":
                lines.append(b"%s: %s" % (name, value))
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def _check_size(self) -> None:
        """Charges the budget with what this connection holds, and cuts it if that is too much."""
        held = self._head_bytes + len(self.headers) * _HEADER_SIZE
        held += sum(self._unanswered.values())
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
                cycle = self.pipeline.pop()[0]
                del self._unanswered[cycle]

    def _check_each_second(self) -> None:
        """Cuts a connection that is idle for too long, or whose caller is slow to send or read."""
        self._check_size()
        waits_for_caller = self._receiving or self.transport.get_write_buffer_size() > 0
        seconds_allowed = self._budget.seconds if waits_for_caller else KEEP_ALIVE
        if self._unanswered and not waits_for_caller:
            self._seconds_waited = 0  # The service's own work is not held against the caller.
        elif self._seconds_waited >= seconds_allowed:
            self.transport.abort()
        self._seconds_waited += 1
        self._timer = self.loop.call_later(1, self._check_each_second)
