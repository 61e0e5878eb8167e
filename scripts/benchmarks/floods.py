"""For the soak benchmark: the limits on one caller, and the requests that cost most memory."""

import json
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from adclick.api.limits import MOST_CONNECTIONS
from benchmarks.harness import VISITOR, Server, require

_BODY_BYTES = 4 * 2**20
_PROMISED_MEGABYTES = 650
_SCRIPT = b"GET /docs/swagger-ui-bundle.js HTTP/1.1\r\n\r\n"
_HEALTH = b"GET /health HTTP/1.1\r\n"


def _post(body: bytes) -> bytes:
    head = b"POST /predict HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


def check_limits(server: Server, timeout: int) -> None:
    """Shows the request timeout, the limit on headers, and the answer to an offer of HTTP/2."""
    address, request = ("127.0.0.1", server.port), _post(json.dumps(VISITOR).encode())
    with socket.create_connection(address, timeout + 5) as stalled:
        began = time.monotonic()
        stalled.sendall(request[:-1])
        require(stalled.recv(100) == b"", "a stalled request was answered")
        print(f"With a timeout of {timeout} s, a stall ended at {time.monotonic() - began:.1f} s")
    with socket.create_connection(address, 5) as endless:
        try:
            endless.sendall(_HEALTH + b"a: " + b"b" * 2**26)
        except ConnectionError:
            print(f"An endless header was closed: {server.megabytes('VmHWM'):.0f} MB at the peak")
        else:
            require(False, "an endless header was read")
    with socket.create_connection(address, 5) as offering:
        offer = b"\r\nconnection: Upgrade\r\nupgrade: h2c\r\n"
        offering.sendall(request.replace(b"\r\n", offer, 1))
        require(offering.recv(12) == b"HTTP/1.1 200", "an offer of HTTP/2 got no prediction")
        print("A caller that offered HTTP/2 got its prediction")


def flood(server: Server) -> None:
    """No connection reads its answers, and each stays open to the end."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    nested = b"[%s]" % b",".join([b"[" * 100 + b"]" * 100] * (_BODY_BYTES // 202))
    keys = json.dumps(dict.fromkeys(map(str, range(330_000)), 0)).encode()
    floods = {
        "small unfinished requests": (MOST_CONNECTIONS - 700, _post(bytes(8_000))[:-1]),
        # These come while there is still room for them to be parsed.
        "bodies of unknown keys": (5, _post(keys)),
        "bodies of nested lists": (5, _post(nested)),
        "pipelines of large answers": (100, _SCRIPT * 20),
        "deep pipelines": (100, (_HEALTH + b"\r\n") * 40_000),
        "unfinished heads": (200, _HEALTH + b"ab:cd\r\n" * 40_000),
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
    require(server.megabytes("VmHWM") < _PROMISED_MEGABYTES, "the worker took too much memory")
