"""uvicorn's HTTP connection, with limits on slow or endless requests, and fewer system calls."""

import asyncio
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Longer than the 60 s of most load balancers, so that they are the ones to close.
KEEP_ALIVE = 75
_LARGEST_HEAD = 2**20


class _JoinedWrites:
    """Sends a response's head and body in one system call. uvicorn writes them one by one."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._call_soon = transport, loop.call_soon
        self._held: list[bytes] = []
        self.is_closing, self.abort = transport.is_closing, transport.abort
        self.get_write_buffer_size = transport.get_write_buffer_size

    def write(self, data: bytes) -> None:
        if not self._held:
            self._call_soon(self._flush)
        self._held.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if not self.is_closing():
            self._transport.write(b"".join(self._held))
        self._held.clear()


class Connection(HttpToolsProtocol):
    def __init__(self, request_timeout: float, **options: Any) -> None:
        super().__init__(**options)
        self._request_timeout = request_timeout
        self._since, self._receiving = self.loop.time(), True
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _JoinedWrites(transport, self.loop))
        self._drop_if_stalled()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            try:
                self.parser.feed_data(data)
            except HttpParserUpgrade as upgrade:
                self.parser.feed_data(self._head_without_upgrade() + data[upgrade.args[0] :])
        except (HttpParserError, HttpParserUpgrade):
            self.send_400_response("The request is not valid HTTP/1.1.")
        if self._receiving and not (self.cycle and self.cycle.scope is self.scope):
            self._head_bytes += len(data)
            if self._head_bytes > _LARGEST_HEAD:
                self.transport.close()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._since, self._receiving, self._head_bytes = self.loop.time(), True, 0

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._since, self._receiving = self.loop.time(), False

    def on_response_complete(self) -> None:
        # Else uvicorn would only start a keep-alive timer, which `_drop_if_stalled` replaces.
        if self.pipeline or self.flow.read_paused:
            super().on_response_complete()

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from answering such a request: `data_received` feeds it in again."""
        return True

    def _head_without_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 with each request, and httptools then drops the body."""
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        start = b"%s %s HTTP/1.1" % (self.scope["method"].encode(), self.url)
        return b"\r\n".join([start, *headers, b"", b""])

    def _drop_if_stalled(self) -> None:
        busy = self._receiving or self.transport.get_write_buffer_size()
        if self.loop.time() - self._since > (self._request_timeout if busy else KEEP_ALIVE):
            self.transport.abort()
        self._watch = self.loop.call_later(1, self._drop_if_stalled)
