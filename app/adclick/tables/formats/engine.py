"""A table in an engine (a database or Spark), which counts and samples its rows itself."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from adclick.tables.blocks import Block, Cells, Lines, Source, without_filler
from adclick.tables.labels import with_labelled_totals
from adclick.tables.sampling import Budget, Sample

_FIRST_ROWS = 50_000


class Batch(NamedTuple):
    """Some rows as an engine gives them."""

    lines: Lines
    # An Arrow array, or a list of mixed values, for each of the wanted columns.
    columns: Sequence[Any]

    def as_block(self, places: Sequence[int], share_read: float) -> Block:
        cells = map(Cells, self.columns)
        return Block(self.lines, dict(zip(places, cells, strict=True)), share_read)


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
    def first_rows(self, count: int) -> "Engine":
        """Returns the same table, cut to so many rows."""

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields only the first rows, to show how numbers are written. `Fetched` reads the rest."""
        top = self.first_rows(_FIRST_ROWS)
        for batch in top.batches(needed, outcome=None, shares={}, seed=0):
            yield batch.as_block(needed, share_read=1)


class Fetched(Source):
    """An engine's rows, or a sample of them, held as a source that reads the same every time."""

    def __init__(
        self, engine: Engine, places: Sequence[int], outcome: int | None, budget: Budget
    ) -> None:
        self.header = engine.header
        self.description = engine.description
        self.locate = engine.locate
        self.sample = Sample(engine.count(outcome), outcome, budget)
        self._places = sorted(set(places))
        batches = engine.batches(self._places, outcome, self.sample.shares, budget.seed)
        self._batches = [
            Batch(batch.lines, [_packed(column) for column in batch.columns]) for batch in batches
        ]

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        return with_labelled_totals(without_filler(self._blocks(), self.header))

    def _blocks(self) -> Iterator[Block]:
        rows = sum(len(batch.lines) for batch in self._batches)
        rows_read = 0
        for batch in self._batches:
            rows_read += len(batch.lines)
            yield batch.as_block(self._places, rows_read / rows)


def _packed(column: Any) -> Any:
    """Dictionary-encodes a text column to hold each value once, and returns any other as it is."""
    is_text = not isinstance(column, list) and pa.types.is_string(column.type)
    return column.dictionary_encode() if is_text else column
