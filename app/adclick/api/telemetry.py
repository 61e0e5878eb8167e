"""What the service counts, in memory that its workers share."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field

from adclick.model.arrays import Floats

# The upper bounds of the histograms' buckets.
SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
PROBABILITIES = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, *(tenth / 10 for tenth in range(1, 10)))
# Each bound is a whole number of these steps, so a probability's step tells its bucket.
_STEPS = 2_000
_BOUNDS_IN_STEPS = np.round(np.array(PROBABILITIES) * _STEPS)
_BUCKET_OF_STEP = np.searchsorted(_BOUNDS_IN_STEPS, range(_STEPS + 1))

# A histogram's cells hold a count for each bound, then the count beyond the last bound, and last
# the sum of the values.
_SECONDS_CELLS = len(SECONDS) + 2
_PROBABILITY_CELLS = len(PROBABILITIES) + 2
_SUM = -1

_CELL_BYTES = 8
_VALUE_BYTES = 2**19
_INDEX_BYTES = 2**19
BLOCK_BYTES = _VALUE_BYTES + _INDEX_BYTES

# A counter's name, and then its labels: ("requests", "/predict", 200).
Key = tuple[Any, ...]


class Counters:
    """Counters that cost one addition in memory, and that any worker can total over all workers.

    Each worker adds to its `own` one of the `blocks` of memory, which its replacement takes over.
    A block's first half holds the numbers. Its second half is their index: for each key, a line
    of JSON with [key, start, end].
    """

    def __init__(self, blocks: Sequence[Any] = (), own: int = 0) -> None:
        blocks = blocks or [bytearray(BLOCK_BYTES)]
        self._blocks = [memoryview(block).cast("B") for block in blocks]
        self._own = self._blocks[own]
        self._values = self._own[:_VALUE_BYTES].cast("d")
        self._places = _places_in(self._own)
        # A worker that replaces another goes on after the keys that it finds.
        ends = [place.stop for place in self._places.values()]
        self._values_end = max(ends, default=0)
        self._index_end = _VALUE_BYTES + len(_index_of(self._own))

    def cells(self, key: Key, count: int = 1) -> "memoryview[float]":
        """Returns a view of this worker's `count` numbers under `key`, for the caller to add to."""
        place = self._places.get(key) or self._add_key(key, count)
        if place is None:
            # Losing a count is better than failing a request.
            unshared = bytearray(count * _CELL_BYTES)
            return memoryview(unshared).cast("d")
        return self._values[place]

    def _add_key(self, key: Key, count: int) -> slice | None:
        """Enters a key in the index, and returns the place of its numbers; or None, if full."""
        start = self._values_end
        end = start + count
        line = json.dumps([key, start, end]).encode() + b"\n"
        index_end = self._index_end + len(line)
        if end > len(self._values) or index_end > BLOCK_BYTES:
            return None
        self._own[self._index_end : index_end] = line
        self._index_end = index_end
        self._values_end = end
        self._places[key] = slice(start, end)
        return self._places[key]

    def totals(self) -> dict[Key, Floats]:
        """Returns each key's numbers, summed over the workers."""
        totals: dict[Key, Floats] = {}
        for block in self._blocks:
            values = np.frombuffer(block[:_VALUE_BYTES])
            for key, place in _places_in(block).items():
                totals[key] = totals.get(key, 0) + values[place]
        return totals


def _index_of(block: memoryview) -> bytes:
    """Returns the block's lines of JSON, without one that its worker is still writing."""
    written, _, _ = bytes(block[_VALUE_BYTES:]).partition(b"\0")
    end_of_last_line = written.rfind(b"\n") + 1
    return written[:end_of_last_line]


def _places_in(block: memoryview) -> dict[Key, slice]:
    places = {}
    for line in _index_of(block).splitlines():
        key, start, end = json.loads(line)
        places[tuple(key)] = slice(start, end)
    return places


class Usage(BaseModel):
    """The counts since the service started, over all its workers."""

    predictions: int = Field(description="Rows scored.")
    unrecorded: int = Field(description="Rows that were to be recorded, but got no id.")
    requests: dict[str, dict[str, int]] = Field(description="By route, then by status.")
    out_of_range: dict[str, int] = Field(description="Rows, by feature.")


class Histogram(NamedTuple):
    counts: Floats  # (bounds + 1,); the last is of the values beyond every bound
    sum_of_values: float

    @classmethod
    def from_cells(cls, cells: Floats) -> Self:
        return cls(cells[:_SUM], cells[_SUM])

    @property
    def observations(self) -> int:
        return int(self.counts.sum())


@dataclass(frozen=True)
class Totals:
    """The counts of all workers, with their histograms."""

    usage: Usage
    seconds_by_route: dict[str, Histogram]
    probabilities: Histogram


class Telemetry:
    """One worker's counts of requests and of predictions."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._cells = cache(self._counters.cells)
        self._probabilities = self._cells(("probabilities",), _PROBABILITY_CELLS)
        self._unrecorded = self._cells(("unrecorded",))

    def count_request(self, route: str, status: int, seconds: float) -> None:
        histogram = self._cells(("requests", route, status), _SECONDS_CELLS)
        bucket = bisect_left(SECONDS, seconds)
        histogram[bucket] += 1
        histogram[_SUM] += seconds

    def count_row(self, probability: float, out_of_range: list[str]) -> None:
        bucket = bisect_left(PROBABILITIES, probability)
        self._probabilities[bucket] += 1
        self._probabilities[_SUM] += probability
        for feature in out_of_range:
            self._count_out_of_range(feature, rows=1)

    def count_rows(self, probabilities: Floats, out_of_range: Mapping[str, int]) -> None:
        # A search of the bounds for each row would take longer than scoring it does.
        steps = np.ceil(probabilities * _STEPS).astype(np.intp)
        buckets = _BUCKET_OF_STEP.take(steps)
        histogram = np.asarray(self._probabilities)
        histogram[:_SUM] += np.bincount(buckets, minlength=_PROBABILITY_CELLS - 1)
        histogram[_SUM] += probabilities.sum()
        for feature, rows in out_of_range.items():
            self._count_out_of_range(feature, rows)

    def _count_out_of_range(self, feature: str, rows: int) -> None:
        counter = self._cells(("out_of_range", feature))
        counter[0] += rows

    def count_unrecorded(self, rows: int) -> None:
        self._unrecorded[0] += rows

    def totals(self) -> Totals:
        totals = self._counters.totals()
        requests: dict[str, dict[str, int]] = defaultdict(dict)
        # By route: the cells of its histograms, summed over the statuses.
        route_cells: dict[str, Floats] = {}
        out_of_range = {}
        for key, cells in sorted(totals.items()):
            match key:
                case ("requests", route, status):
                    requests[route][str(status)] = Histogram.from_cells(cells).observations
                    route_cells[route] = route_cells.get(route, 0) + cells
                case ("out_of_range", feature):
                    out_of_range[feature] = int(cells[0])
        seconds = {route: Histogram.from_cells(cells) for route, cells in route_cells.items()}
        probabilities = Histogram.from_cells(totals[("probabilities",)])
        usage = Usage(
            predictions=probabilities.observations,
            unrecorded=int(totals[("unrecorded",)][0]),
            requests=requests,
            out_of_range=out_of_range,
        )
        return Totals(usage, seconds, probabilities)
