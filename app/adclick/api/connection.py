"""uvicorn's HTTP connection, with the limits that it lacks on slow or endless requests."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Longer than the 60 s of most load balancers, so that they are the ones to close.
KEEP_ALIVE = 75
_LARGEST_HEAD = 2**16


class Connection(HttpToolsProtocol):
    def __init__(self, request_timeout: float, **options: Any) -> None:
        super().__init__(**options)
        self._request_timeout = request_timeout
        self._since, self._receiving = self.loop.time(), True
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._drop_if_stalled()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._receiving and not (self.cycle and self.cycle.scope is self.scope):
            self._head_bytes += len(data)
            if self._head_bytes > _LARGEST_HEAD and not self.transport.is_closing():
                self.send_400_response(f"The headers are over {_LARGEST_HEAD:,} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._since, self._receiving, self._head_bytes = self.loop.time(), True, 0

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._since, self._receiving = self.loop.time(), False

    def _drop_if_stalled(self) -> None:
        busy = self._receiving or self.transport.get_write_buffer_size()
        if self.loop.time() - self._since > (self._request_timeout if busy else KEEP_ALIVE):
            self.transport.abort()
        self._watch = self.loop.call_later(1, self._drop_if_stalled)
