"""The requests that cost a worker the most memory, all sent at once, for the soak benchmark."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from adclick.api.connection import MOST_CONNECTIONS
from benchmarks.harness import Server

_BODY_BYTES = 4 * 2**20
_HEALTH = b"GET /health HTTP/1.1\r\n"


def _post(body: bytes) -> bytes:
    head = b"POST /predict HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


def flood(server: Server) -> None:
    """No connection reads its answers, and each stays open to the end."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    for process in (0, server.pid):
        resource.prlimit(process, resource.RLIMIT_NOFILE, (most_files, most_files))
    nested = b"[%s]" % b",".join([b"[" * 100 + b"]" * 100] * (_BODY_BYTES // 202))
    keys = json.dumps(dict.fromkeys(map(str, range(330_000)), 0)).encode()
    floods = {
        "small unfinished requests": (MOST_CONNECTIONS - 600, _post(bytes(8_000))[:-1]),
        "pipelines": (100, (_HEALTH + b"\r\n") * 40_000),
        "unfinished heads": (200, _HEALTH + b"ab:cd\r\n" * 40_000),
        "bodies of unknown keys": (5, _post(keys)),
        "bodies of nested lists": (5, _post(nested)),
        "unfinished bodies of 4 MiB": (200, _post(bytes(_BODY_BYTES))[:-1]),
    }
    with ExitStack() as stack, ThreadPoolExecutor(50) as pool:

        def send(request: bytes) -> None:
            with suppress(OSError):
                connection = socket.create_connection(("127.0.0.1", server.port), timeout=1)
                stack.enter_context(connection).sendall(request)

        for title, (count, request) in floods.items():
            list(pool.map(send, [request] * count))
            server.ask("/health")
            print(f"With {count:,} {title} too: {server.megabytes('VmHWM'):.0f} MB at the peak")
