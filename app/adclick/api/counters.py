"""Counters that cost one addition in memory, and that any worker can total over all workers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from adclick.model.arrays import Floats

Key = tuple[Any, ...]

_VALUE_BYTES = _INDEX_BYTES = 2**19
BLOCK_BYTES = _VALUE_BYTES + _INDEX_BYTES


class Counters:
    """Counters in `blocks` of memory. Each worker adds to one, which its replacement takes over.

    A block holds the numbers, and then a line of JSON for each key, with its place among them.
    """

    def __init__(self, blocks: Sequence[Any] = (), own: int = 0) -> None:
        self._blocks = [memoryview(b).cast("B") for b in blocks or [bytearray(BLOCK_BYTES)]]
        self._own = self._blocks[own]
        self._values = self._own[:_VALUE_BYTES].cast("d")
        self._places = _places_in(self._own)
        self._index_end = _VALUE_BYTES + len(_index_of(self._own))

    def cells(self, key: Key, count: int = 1) -> "memoryview[float]":
        """Returns a view of this worker's `count` numbers under `key`, for the caller to add to."""
        if key not in self._places:
            start = next(reversed(self._places.values())).stop if self._places else 0
            line = json.dumps([key, start, start + count]).encode() + b"\n"
            if start + count > len(self._values) or self._index_end + len(line) > BLOCK_BYTES:
                # The block is full, and losing a count is better than failing a request.
                return memoryview(bytearray(8 * count)).cast("d")
            self._own[self._index_end : self._index_end + len(line)] = line
            self._index_end += len(line)
            self._places[key] = slice(start, start + count)
        return self._values[self._places[key]]

    def totals(self) -> dict[Key, Floats]:
        totals: dict[Key, Floats] = {}
        for block in self._blocks:
            values = np.frombuffer(block[:_VALUE_BYTES])
            for key, place in _places_in(block).items():
                totals[key] = totals.get(key, 0) + values[place]
        return totals


def _index_of(block: memoryview) -> bytes:
    """Returns the block's lines of JSON, without one that its worker is still writing."""
    written = bytes(block[_VALUE_BYTES:]).partition(b"\0")[0]
    return written[: written.rfind(b"\n") + 1]


def _places_in(block: memoryview) -> dict[Key, slice]:
    entries = map(json.loads, _index_of(block).splitlines())
    return {tuple(key): slice(start, end) for key, start, end in entries}
