"""A Spark DataFrame. Whoever passes one has PySpark, which adclick does not install."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pyspark.sql import functions

from adclick.tables.formats.engine import Batch, Engine
from adclick.tables.sampling import MOST_OUTCOMES

_BATCH_ROWS = 50_000


class SparkTable(Engine):
    """A Spark DataFrame as a source. Inside, its columns are named c0, c1 and so on."""

    description = "a Spark DataFrame"

    def __init__(self, frame: Any) -> None:
        self.header = list(frame.columns)
        # Spark would read a dot in a name as a path into a record.
        self._frame = frame.toDF(*(f"c{place}" for place in range(len(self.header))))

    def count(self, outcome: int | None) -> Mapping[Any, int]:
        counts = self._frame.groupBy(self._outcome_column(outcome)).count()
        commonest = counts.orderBy("count", ascending=False).limit(MOST_OUTCOMES)
        return dict(commonest.collect())

    def batches(
        self, places: Sequence[int], outcome: int | None, shares: Mapping[Any, float], seed: int
    ) -> Iterator[Batch]:
        drawn = self._frame
        if shares:
            # Numbering the rows would take them all through one machine, so Spark draws at random.
            drawn = drawn.where(functions.rand(seed) < self._share_to_draw(outcome, shares))
        table = drawn.select([f"c{place}" for place in places]).toArrow()
        for start in range(0, len(table), _BATCH_ROWS):
            rows = table[start : start + _BATCH_ROWS]
            lines = start + 1 + np.arange(len(rows))
            yield Batch(lines, [column.combine_chunks() for column in rows.columns])

    def first_rows(self, count: int) -> "SparkTable":
        return SparkTable(self._frame.limit(count))

    def _share_to_draw(self, outcome: int | None, shares: Mapping[Any, float]) -> Any:
        """Returns a column of each row's chance to be drawn, which depends on its outcome."""
        chance = functions.lit(1.0)
        for value, share in shares.items():
            has_value = self._outcome_column(outcome).eqNullSafe(value)
            chance = functions.when(has_value, share).otherwise(chance)
        return chance

    def _outcome_column(self, outcome: int | None) -> Any:
        if outcome is None:
            return functions.lit(None).cast("string")
        return self._frame[outcome]
