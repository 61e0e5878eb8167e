"""A Spark DataFrame. Whoever passes one has PySpark, which adclick does not install."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pyspark.sql import functions

from adclick.tables.formats.engine import Batch, Engine
from adclick.tables.sampling import MOST_OUTCOMES

_BATCH_ROWS = 50_000


class SparkTable(Engine):
    description = "a Spark DataFrame"

    def __init__(self, frame: Any) -> None:
        self.header = list(frame.columns)
        # Spark would read a dot in a name as a path into a record.
        self._frame = frame.toDF(*(f"c{place}" for place in range(len(self.header))))

    def count(self, outcome: int | None) -> Mapping[Any, int]:
        counts = self._frame.groupBy(self._value(outcome)).count()
        return dict(counts.orderBy("count", ascending=False).limit(MOST_OUTCOMES).collect())

    def batches(
        self, places: Sequence[int], outcome: int | None, shares: Mapping[Any, float], seed: int
    ) -> Iterator[Batch]:
        share = functions.lit(1.0)
        for value, part in shares.items():
            share = functions.when(self._value(outcome).eqNullSafe(value), part).otherwise(share)
        # Numbering the rows would take them all through one machine, so Spark draws at random.
        drawn = self._frame.where(functions.rand(seed) < share) if shares else self._frame
        table = drawn.select([f"c{place}" for place in places]).toArrow()
        for start in range(0, len(table), _BATCH_ROWS):
            rows = table[start : start + _BATCH_ROWS]
            yield start + 1 + np.arange(len(rows)), [c.combine_chunks() for c in rows.columns]

    def first_rows(self, count: int) -> "SparkTable":
        return SparkTable(self._frame.limit(count))

    def _value(self, outcome: int | None) -> Any:
        return functions.lit(None).cast("string") if outcome is None else self._frame[outcome]
