"""A table in an engine (a database or Spark), which counts and samples its rows itself."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from adclick.tables.blocks import Block, Cells, Lines, Source, without_filler
from adclick.tables.labels import with_labelled_totals
from adclick.tables.sampling import Budget, Sample

# The numbers of some rows, and an Arrow array or a list for each of the wanted columns.
Batch = tuple[Lines, Sequence[Any]]

_FIRST_ROWS = 50_000


class Engine(Source):
    """A source that may give its rows in another order each time that it is read."""

    @abstractmethod
    def count(self, outcome: int | None) -> Mapping[Any, int]:
        """Counts the rows for each value of the outcome, as `count_outcomes` does for a file."""

    @abstractmethod
    def batches(
        self, places: Sequence[int], outcome: int | None, shares: Mapping[Any, float], seed: int
    ) -> Iterator[Batch]:
        """Yields the given share of the rows for each outcome in `shares`, and all other rows."""

    @abstractmethod
    def first_rows(self, count: int) -> "Engine": ...

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields only the first rows, to show how numbers are written. `Fetched` reads the rest."""
        for lines, columns in self.first_rows(_FIRST_ROWS).batches(needed, None, {}, 0):
            yield Block(lines, dict(zip(needed, map(Cells, columns), strict=True)), 1)


class Fetched(Source):
    """An engine's rows, or a sample of them, held as a source that reads the same every time."""

    def __init__(
        self, engine: Engine, places: Sequence[int], outcome: int | None, budget: Budget
    ) -> None:
        self.header, self.description = engine.header, engine.description
        self.locate = engine.locate
        self.sample = Sample(engine.count(outcome), outcome, budget)
        self._places = sorted(set(places))
        batches = engine.batches(self._places, outcome, self.sample.shares, budget.seed)
        self._batches = [(lines, list(map(_packed, columns))) for lines, columns in batches]

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        ends = np.cumsum([len(lines) for lines, _ in self._batches])
        blocks = (
            Block(lines, dict(zip(self._places, map(Cells, columns), strict=True)), end / ends[-1])
            for (lines, columns), end in zip(self._batches, ends, strict=True)
        )
        return with_labelled_totals(without_filler(blocks, self.header))


def _packed(column: Any) -> Any:
    """Dictionary-encodes a text column to hold each value once, and returns any other as it is."""
    is_text = not isinstance(column, list) and pa.types.is_string(column.type)
    return column.dictionary_encode() if is_text else column
