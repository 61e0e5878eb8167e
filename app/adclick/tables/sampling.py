"""The budget of rows, and the one rule by which a longer table is sampled.

Each outcome gets an equal part of the budget. One that needs less is kept whole, and leaves the
rest to the other. That is case-control sampling, which for a logistic regression moves only the
intercept, by a known amount (Prentice and Pyke, 1979).
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adclick.errors import AdclickError, DataError, option
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.inputs import FeatureSpec
from adclick.tables.blocks import Block, Cells
from adclick.tables.columns.outcome import meaning_of
from adclick.tables.dataset import Dataset
from adclick.text import percent

# The memory that training may take for its rows, and what it takes for each row.
_ALL_BYTES = 1_450_000_000
_BYTES_OF_ROW = 70
# What a row takes besides for each term of the model.
_BYTES_OF_CATEGORY = 19
_BYTES_OF_LINE = 35
_BYTES_OF_CURVE = 75
_BYTES_OF_PAIR = 14
_MOST_PAIRS = 10

_FEWEST_ROWS = 100
# Counting stops at this many distinct values, since no real outcome has so many.
MOST_OUTCOMES = 1_000
# A prime and its golden section, whose multiples spread evenly whatever period a table has.
_MODULUS = 2**31 - 1
_STEP = 1_327_217_884


class OverBudgetError(Exception):
    """A table that was being read whole has turned out to need a sample."""


@dataclass(frozen=True)
class Budget:
    """The most rows to read, and the seed by which a longer table is sampled."""

    rows: int
    seed: int = 0

    @classmethod
    def of(
        cls, features: Sequence[FeatureSpec], max_rows: int | None, plain: bool, seed: int = 0
    ) -> "Budget":
        """Returns a budget of `max_rows`, or else of as many rows as train within 2 GB."""
        if max_rows is not None and max_rows < _FEWEST_ROWS:
            raise AdclickError(f"{option('max_rows')} takes {_FEWEST_ROWS} or more.")
        rows = max_rows or _ALL_BYTES // _bytes_of_row(features, plain)
        return cls(rows, seed)

    def enforced(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yields the blocks, but raises `OverBudgetError` as soon as the table looks too long."""
        rows = 0
        for block in blocks:
            rows += len(block.lines)
            # The share of a file that has been read only roughly tells the share of its rows.
            will_not_fit = rows > 1.1 * self.rows * block.share_read
            if rows > self.rows or will_not_fit:
                raise OverBudgetError
            yield block


def _bytes_of_row(features: Sequence[FeatureSpec], plain: bool) -> int:
    """Returns the memory that training takes for a row. A plain model has no curves or pairs."""
    total = _BYTES_OF_ROW
    for feature in features:
        if feature.kind != "numeric":
            total += _BYTES_OF_CATEGORY
        elif plain:
            total += _BYTES_OF_LINE
        else:
            total += _BYTES_OF_CURVE
    if not plain:
        pairs = min(math.comb(len(features), 2), _MOST_PAIRS)
        total += _BYTES_OF_PAIR * pairs
    return total


def is_drawn(row: Any, seed: int, share: Any) -> Any:
    """Tells whether a row's number falls in a sample of that share, in NumPy and in SQL alike.

    This is Fibonacci hashing, in whole numbers. With g the golden section, a row is drawn if the
    fractional part of (row + seed) * g is below the share.
    """
    hashed = (row + seed) % _MODULUS * _STEP % _MODULUS
    return hashed < share * _MODULUS


class _EncodedOutcomes(NamedTuple):
    """The distinct values of the outcome's column, and each row's position among them."""

    values: list[str | None]
    codes: Codes


def _encoded_outcomes(block: Block, place: int | None) -> _EncodedOutcomes:
    if place is None:
        return _EncodedOutcomes([None], np.zeros(len(block.lines), np.intp))
    encoded = block.columns[place].encoded
    return _EncodedOutcomes(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())


def count_outcomes(blocks: Iterable[Block], place: int | None) -> Counter[Any]:
    """Counts the rows for each value of the outcome. With no column, all count as one value."""
    counts: Counter[Any] = Counter()
    for block in blocks:
        values, codes = _encoded_outcomes(block, place)
        rows_by_value = np.bincount(codes, minlength=len(values)).tolist()
        for value, rows in zip(values, rows_by_value, strict=True):
            counts[value] += rows
        if len(counts) >= MOST_OUTCOMES:
            break
    return counts


class _Strata:
    """An outcome's values, grouped by their meaning: "1" and "yes" form one stratum.

    A last stratum is for the values that were not counted, such as one that a live table gains.
    """

    def __init__(self, counts: Mapping[Any, int]) -> None:
        values = list(counts)
        meanings = [meaning_of(text) for text in Cells(values).text.to_pylist()]
        distinct = dict.fromkeys(meanings)
        self._by_meaning = {meaning: stratum for stratum, meaning in enumerate(distinct)}
        # The stratum of each counted value, as the table or the database holds that.
        self.of_value: dict[Any, int] = {}
        # The number of rows in each stratum.
        self.sizes = np.zeros(len(distinct) + 1)
        for value, meaning in zip(values, meanings, strict=True):
            stratum = self.of_meaning(meaning)
            self.of_value[value] = stratum
            self.sizes[stratum] += counts[value]

    def of_meaning(self, meaning: bool | str | None) -> int:
        return self._by_meaning.get(meaning, len(self._by_meaning))


class Sample:
    """A stratified sample, which keeps a share of each outcome. An uncounted one is kept whole."""

    def __init__(self, counts: Mapping[Any, int], place: int | None, budget: Budget) -> None:
        """Plans the sample. `counts` has the rows for each value of the column at `place`."""
        if len(counts) >= MOST_OUTCOMES:
            raise DataError(
                f"The outcome's column holds {MOST_OUTCOMES:,} different values or more, and must "
                f"hold yes or no. If it counts clicks, name {option('impressions')} too."
            )
        self._place = place
        self._seed = budget.seed
        self._strata = _Strata(counts)

        # These arrays have an entry for each stratum.
        sizes = self._strata.sizes
        self._quotas = _fair_quotas(sizes, budget.rows)
        self._shares = np.where(sizes > 0, self._quotas / sizes.clip(1), 1)
        self._rows_kept = np.zeros_like(sizes)
        # The stratum of each row that `capped` has yielded, block by block.
        self._strata_kept: list[Codes] = []

    @property
    def table_rows(self) -> int:
        return int(self._strata.sizes.sum())

    @property
    def is_whole(self) -> bool:
        return bool(self._shares.min() == 1)

    @property
    def shares(self) -> dict[Any, float]:
        """Returns the share to keep of each of the outcome's values that is not kept whole."""
        return {
            value: float(self._shares[stratum])
            for value, stratum in self._strata.of_value.items()
            if self._shares[stratum] < 1
        }

    def drawn(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yields the rows that fall in the sample, drawn by the same rule as in a database."""
        next_number = 1
        for block in blocks:
            row_numbers = next_number + np.arange(len(block.lines))
            next_number += len(row_numbers)
            shares = self._shares[self._strata_of(block)]
            yield block.where(is_drawn(row_numbers, self._seed, shares))

    def capped(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yields the drawn rows, without the few that chance has put over an outcome's quota."""
        for block in blocks:
            strata = self._strata_of(block)
            keep = np.ones(len(block.lines), bool)
            for stratum in np.flatnonzero(self._shares < 1):
                rows = np.flatnonzero(strata == stratum)
                room = int(self._quotas[stratum] - self._rows_kept[stratum])
                keep[rows[room:]] = False
                self._rows_kept[stratum] += min(len(rows), room)
            if keep.any():
                self._strata_kept.append(strata[keep])
                yield block if keep.all() else block.where(keep)

    def share_kept(self, rows: Bools) -> float:
        """Returns the share that was kept of the outcome that all these `rows` have.

        `rows` is a mask over all the rows that `capped` has yielded.
        """
        first_row = rows.argmax()
        stratum = np.concatenate(self._strata_kept)[first_row]
        if self._shares[stratum] == 1:
            return 1
        return float(self._rows_kept[stratum] / self._strata.sizes[stratum])

    def _strata_of(self, block: Block) -> Codes:
        """Returns each row's stratum."""
        values, codes = _encoded_outcomes(block, self._place)
        strata = [self._strata.of_meaning(meaning_of(value)) for value in values]
        return np.array(strata, np.intp)[codes]


def _fair_quotas(sizes: Floats, budget: int) -> Floats:
    """Returns how many rows to keep of each stratum, by max-min fairness.

    From the smallest stratum up, each takes an equal part of what is left, or all its rows.
    """
    quotas = np.zeros_like(sizes)
    rows_left = budget
    strata_left = len(sizes)
    for stratum in sizes.argsort():
        equal_part = max(1, rows_left // strata_left)
        quotas[stratum] = min(sizes[stratum], equal_part)
        rows_left -= int(quotas[stratum])
        strata_left -= 1
    return quotas


def on_sample(data: Dataset, negative_sample_rate: float = 1) -> str:
    """Returns the note that says how a table was sampled."""
    by_outcome = ""
    if not data.counts_impressions:
        clicks = _in_words(data.kept.clicks)
        # The note leaves out the sampling that the user did before saving the table.
        others = _in_words(data.kept.non_clicks / negative_sample_rate)
        by_outcome = f", with {clicks} of the clicks and {others} of the other rows"
    return (
        f"The table has {data.sampled_from:,} rows, so a sample of {data.table_rows:,} was read"
        f"{by_outcome}. The probabilities and figures are weighted to hold for the whole table."
    )


def _in_words(share: float) -> str:
    return "all" if share > 1 - 1e-9 else percent(share)
