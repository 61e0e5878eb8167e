"""One request and its answer, between an HTTP/1.1 connection and the app."""

import asyncio
from http import HTTPStatus
from typing import TYPE_CHECKING

from starlette.types import ASGIApp, Message, Scope

if TYPE_CHECKING:
    from adclick.api.connection import Connection

_STATUS_LINES = {s.value: b"HTTP/1.1 %d %s" % (s, s.phrase.encode()) for s in HTTPStatus}
# Each connection may hold this much for a moment, beside its room.
_SMALL_ANSWER = 24 * 2**10


class Exchange:
    """ASGI's `receive` and `send`. Each of the app's answers states its length."""

    def __init__(self, connection: "Connection", scope: Scope, keep_alive: bool) -> None:
        self._connection, self.scope, self.keep_alive = connection, scope, keep_alive
        self.head_size = self.body_size = 0
        self.is_whole = self.is_over = self._was_read = False
        self._unread = bytearray()  # a list of tiny chunks would take twenty times their size
        self._news: asyncio.Event | None = None
        self._head = b""

    async def run(self, app: ASGIApp) -> None:
        try:
            await app(self.scope, self.receive, self.send)
        finally:
            if not self.is_over:
                self._connection.transport.abort()

    def add_to_body(self, chunk: bytes) -> None:
        self._unread += chunk
        self.body_size += len(chunk)
        if self._news:
            self._news.set()

    def end_body(self) -> None:
        self.is_whole = True
        if self._news:
            self._news.set()

    def end(self) -> None:
        """It has been answered, or the caller has left."""
        self.is_over = True
        self._unread.clear()
        if self._news:
            self._news.set()

    async def receive(self) -> Message:
        while not (self.is_over or self._connection.transport.is_closing()):
            if self._unread or (self.is_whole and not self._was_read):
                body, self._was_read = bytes(self._unread), self.is_whole
                self._unread.clear()
                return {"type": "http.request", "body": body, "more_body": not self.is_whole}
            if self._awaits_invitation():
                self._connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._news = asyncio.Event()
            await self._news.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        connection = self._connection
        if self.is_over or connection.transport.is_closing():
            return
        if message["type"] == "http.response.start":
            self._head = self._head_of(message)  # to leave with the body, in one system call
            return
        body = b"" if self.scope["method"] == "HEAD" else message.get("body", b"")
        content, self._head = self._head + body, b""
        if message.get("more_body"):
            connection.transport.write(content)
            await connection.writable.wait()
            return
        self.end()
        if len(content) > _SMALL_ANSWER:
            connection.finish(self, content)
        else:  # written together, after the loop's pass, answers take a sixth less time
            connection.loop.call_soon(connection.finish, self, content)

    def _head_of(self, start: Message) -> bytes:
        headers = [*self._connection.server.default_headers, *start["headers"]]
        # A refused caller may leave its body unsent, and its next request would be taken for it.
        if self._awaits_invitation():
            self.keep_alive = False
        if not self.keep_alive:
            headers.append((b"connection", b"close"))
        return b"\r\n".join([_STATUS_LINES[start["status"]], *map(b": ".join, headers), b"", b""])

    def _awaits_invitation(self) -> bool:
        """As curl does before a large body. The first wait in `receive` has sent it."""
        if self.is_whole or self.body_size or self._news:
            return False
        wishes = (value.lower() for name, value in self.scope["headers"] if name == b"expect")
        return b"100-continue" in wishes
