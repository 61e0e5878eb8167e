"""Counters that cost one addition in memory, and that any worker can total over all workers."""

import json
import mmap
import secrets
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from adclick.files import replace_text
from adclick.scoring import Floats

Key = tuple[str, ...]

_BYTES = 2**20


class Counters:
    """Each worker maps a file of its own in `shared`. It stays when the worker dies."""

    def __init__(self, shared: Path | None) -> None:
        self._places: dict[Key, tuple[int, int]] = {}
        self._used = 0
        self._path = shared / f"{secrets.token_hex(8)}.counts" if shared else None
        if self._path:
            with self._path.open("w+b") as file:
                file.write(bytes(_BYTES))
                file.flush()
                memory = mmap.mmap(file.fileno(), _BYTES)
        else:
            memory = mmap.mmap(-1, _BYTES)
        self._values = memoryview(memory).cast("d")

    def cells(self, key: Key, count: int = 1) -> "memoryview[float]":
        """This worker's `count` numbers under `key`, to add to."""
        if key not in self._places:
            self._places[key] = self._used, self._used + count
            self._used += count
            if self._path:
                index = json.dumps(list(self._places.items()))
                replace_text(self._path.with_suffix(".index"), index)
        start, end = self._places[key]
        return self._values[start:end]

    def totals(self) -> dict[Key, Floats]:
        totals: dict[Key, Floats] = {}
        for key, values in self._of_every_worker():
            totals[key] = totals.get(key, 0) + values
        return totals

    def _of_every_worker(self) -> Iterator[tuple[Key, Floats]]:
        if not self._path:
            yield from ((key, np.array(self.cells(key))) for key in self._places)
            return
        for index in self._path.parent.glob("*.index"):
            places = json.loads(index.read_bytes())
            values = np.fromfile(index.with_suffix(".counts"), count=places[-1][1][1])
            yield from ((tuple(key), values[start:end]) for key, (start, end) in places)
