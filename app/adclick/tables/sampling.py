"""The budget of rows, and the one rule by which a longer table is sampled.

Each outcome gets an equal part of the budget. One that needs less is kept whole, and leaves the
rest to the other. That is case-control sampling, which for a logistic regression moves only the
intercept, by a known amount (Prentice and Pyke, 1979).
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adclick.errors import AdclickError, DataError, option
from adclick.model.arrays import Bools, Codes
from adclick.model.inputs import FeatureSpec
from adclick.tables.blocks import Block, Cells
from adclick.tables.columns.outcome import meaning_of
from adclick.tables.dataset import Dataset
from adclick.text import percent

# The bytes that training takes for a row, may take in all, and takes for each term of a row.
_ROW_BYTES, _ALL_BYTES = 70, 1_450_000_000
_LEVEL_BYTES, _LINE_BYTES, _CURVE_BYTES, _PAIR_BYTES = 19, 35, 75, 14
_MOST_PAIRS = 10
_FEWEST_ROWS = 100
# Counting stops at this many distinct values, since no real outcome has so many.
MOST_OUTCOMES = 1_000
# A prime and its golden section, whose multiples spread evenly whatever period a table has.
_MODULUS, _STEP = 2**31 - 1, 1_327_217_884


class OverBudgetError(Exception):
    """A table that was being read whole has turned out to need a sample."""


@dataclass(frozen=True)
class Budget:
    rows: int
    seed: int = 0

    @classmethod
    def of(
        cls, features: Sequence[FeatureSpec], max_rows: int | None, plain: bool, seed: int = 0
    ) -> "Budget":
        """Returns a budget of `max_rows`, or else of as many rows as train within 2 GB."""
        if max_rows is not None and max_rows < _FEWEST_ROWS:
            raise AdclickError(f"{option('max_rows')} takes {_FEWEST_ROWS} or more.")
        number = _LINE_BYTES if plain else _CURVE_BYTES
        row = _ROW_BYTES + sum(number if f.kind == "numeric" else _LEVEL_BYTES for f in features)
        row += 0 if plain else _PAIR_BYTES * min(math.comb(len(features), 2), _MOST_PAIRS)
        return cls(max_rows or _ALL_BYTES // row, seed)

    def enforced(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yields the blocks, but raises `OverBudgetError` as soon as the table looks too long."""
        rows = 0
        for block in blocks:
            rows += len(block.lines)
            if rows > self.rows or rows > 1.1 * self.rows * block.share_read:
                raise OverBudgetError
            yield block


def is_drawn(row: Any, seed: int, share: Any) -> Any:
    """Tells whether a row's number falls in a sample of that share, in NumPy and in SQL alike."""
    return (row + seed) % _MODULUS * _STEP % _MODULUS < share * _MODULUS


def count_outcomes(blocks: Iterable[Block], place: int | None) -> Counter[Any]:
    """Counts the rows for each value of the outcome. With no column, all count as one value."""
    counts: Counter[Any] = Counter()
    for block in blocks:
        values, codes = _values(block, place)
        rows = np.bincount(codes, minlength=len(values)).tolist()
        counts.update(dict(zip(values, rows, strict=True)))
        if len(counts) >= MOST_OUTCOMES:
            break
    return counts


class Sample:
    """A sample that keeps a share of each outcome, set by how many rows have each value."""

    def __init__(self, counts: Mapping[Any, int], place: int | None, budget: Budget) -> None:
        if len(counts) >= MOST_OUTCOMES:
            raise DataError(
                f"The outcome's column holds {MOST_OUTCOMES:,} different values or more, and must "
                f"hold yes or no. If it counts clicks, name {option('impressions')} too."
            )
        self._place, self._seed, self._values = place, budget.seed, list(counts)
        meanings = list(map(meaning_of, Cells(self._values).text.to_pylist()))
        self._numbers = {meaning: number for number, meaning in enumerate(dict.fromkeys(meanings))}
        self._of_values = np.array([self._numbers[meaning] for meaning in meanings], np.intp)
        # The last total is for values that were not counted, such as one that a live table gains.
        self._totals = np.bincount(self._of_values, [*counts.values()], len(self._numbers) + 1)
        self._quotas, room = np.zeros_like(self._totals), budget.rows
        for done, outcome in enumerate(self._totals.argsort()):
            equal_part = max(1, room // (len(self._totals) - done))
            self._quotas[outcome] = min(self._totals[outcome], equal_part)
            room -= int(self._quotas[outcome])
        self._shares = np.where(self._totals, self._quotas / self._totals.clip(1), 1)
        self.table_rows, self.is_whole = int(self._totals.sum()), bool(self._shares.min() == 1)
        self._kept = np.zeros_like(self._totals)
        self._outcomes_kept: list[Codes] = []

    @property
    def shares(self) -> dict[Any, float]:
        """Returns the share to keep of each of the outcome's values that is not kept whole."""
        shares = zip(self._values, self._shares[self._of_values].tolist(), strict=True)
        return {value: share for value, share in shares if share < 1}

    def drawn(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yields the rows that fall in the sample, drawn by the same rule as in a database."""
        before = 0
        for block in blocks:
            numbers = before + 1 + np.arange(len(block.lines))
            before += len(numbers)
            yield block.where(is_drawn(numbers, self._seed, self._shares[self._outcomes(block)]))

    def capped(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yields the drawn rows, without the few that chance has put over an outcome's quota."""
        for block in blocks:
            outcomes, keep = self._outcomes(block), np.ones(len(block.lines), bool)
            for outcome in np.flatnonzero(self._shares < 1):
                rows = np.flatnonzero(outcomes == outcome)
                room = int(self._quotas[outcome] - self._kept[outcome])
                keep[rows[room:]] = False
                self._kept[outcome] += len(rows[:room])
            if keep.any():
                self._outcomes_kept.append(outcomes[keep])
                yield block if keep.all() else block.where(keep)

    def share_kept(self, rows: Bools) -> float:
        """Returns the share that was kept of the outcome that all these `rows` have."""
        outcome = np.concatenate(self._outcomes_kept)[rows.argmax()]
        return 1 if self._shares[outcome] == 1 else self._kept[outcome] / self._totals[outcome]

    def _outcomes(self, block: Block) -> Codes:
        values, codes = _values(block, self._place)
        numbers = [self._numbers.get(meaning_of(value), len(self._numbers)) for value in values]
        return np.array(numbers, np.intp)[codes]


def _values(block: Block, place: int | None) -> tuple[list[str | None], Codes]:
    """Returns the distinct values of the outcome's column, and each row's place among them."""
    if place is None:
        return [None], np.zeros(len(block.lines), np.intp)
    encoded = block.columns[place].encoded
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def on_sample(data: Dataset, negative_sample_rate: float = 1) -> str:
    """Returns the note that says how a table was sampled."""
    shares = data.kept[1], data.kept[0] / negative_sample_rate
    clicks, others = ("all" if share > 1 - 1e-9 else percent(share) for share in shares)
    parts = f", with {clicks} of the clicks and {others} of the other rows"
    parts = "" if data.counts_impressions else parts
    return (
        f"The table has {data.sampled_from:,} rows, so a sample of {data.table_rows:,} was read"
        f"{parts}. The probabilities and figures are weighted to hold for the whole table."
    )
