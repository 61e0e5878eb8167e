"""Checked rows with their outcomes, whether from a file, a DataFrame or the database."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Codes, Floats, spread_over
from adclick.model.inputs import Bounds
from adclick.registry.card import Coverage


@dataclass(frozen=True)
class Context:
    """What an export says of its rows besides their features, counts and spend."""

    # A row for each of the table's usable rows, which `Dataset.origins` numbers. A dated table has
    # `first_day`, `last_day` and `ran_until` in Unix time. Meta's "Results" add `result_kind`.
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    # Where the target counts clicks: the columns of conversions that could be trained on.
    conversion_columns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Dataset:
    """Checked rows, their weights, and ways to sample them. Each array has a value for each row."""

    # A column for each input's name: floats, or a pandas category. NaN is an empty cell.
    features: pd.DataFrame
    clicked: Bools
    # How many impressions each row stands for.
    weights: Floats
    times: Floats | None = None
    # Rows with one code are not independent: they share an id in `group_column`, or are copies.
    groups: Codes | None = None
    group_column: str | None = None
    # A table's row that counts impressions becomes two rows here: its clicks, then its non-clicks.
    # This holds the number of the table's row for each, and `groups` keeps the two together.
    origins: Codes | None = None
    # Each row's chance of being here, where only some visitors are: a file may have kept a share
    # of its non-clicks, and feedback covers mostly those who were likely to click.
    chances: Floats | None = None
    # The chances of a non-click and of a click, where `chances` depends on the outcome alone.
    kept: tuple[float, float] = (1, 1)
    # The number of rows in the whole table, if it was over the budget and so was sampled.
    sampled_from: int | None = None
    # The log-odds that an earlier model gives each row, for a fit that builds on that model.
    offsets: Floats | None = None
    # What each row cost, where the table has a column for that.
    spend: Floats | None = None
    spend_column: str | None = None
    currency: str | None = None
    context: Context = field(default_factory=Context)
    # The table's header for each feature, which may be spelled otherwise than its `column`.
    columns: dict[str, str] = field(default_factory=dict)
    skipped: int = 0
    # The skipped rows and the totals, by reason, and how much of its own total the table lists.
    left_out: dict[str, int] = field(default_factory=dict)
    coverage: Coverage | None = None
    # The table's own word for a click, and the unit of each numeric feature that shows one.
    click_word: str | None = None
    units: dict[str, str | None] = field(default_factory=dict)
    # By numeric feature: the codes that were read as empty, and the bounds of what is not absurd.
    unknown_codes: dict[str, list[float]] = field(default_factory=dict)
    plausible: dict[str, Bounds | None] = field(default_factory=dict)
    # Notes on how the rows were read, and on what was left out. They may quote cells.
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.clicked)

    @property
    def counts_impressions(self) -> bool:
        return self.origins is not None

    @property
    def table_rows(self) -> int:
        return len(self) if self.origins is None else len(pd.unique(self.origins))

    @property
    def starts_a_row(self) -> Bools:
        """Tells for each row whether it is the first that comes from its row of the table."""
        if self.origins is None:
            return np.ones(len(self), bool)
        return np.asarray(~pd.Index(self.origins).duplicated())

    def from_context(self, column: str) -> pd.Series | None:
        """Returns each row's value in a column of the context, if the table has that."""
        if self.origins is None or column not in self.context.rows:
            return None
        return self.context.rows[column].iloc[self.origins].reset_index(drop=True)

    def empty_cells(self) -> dict[str, int]:
        """Returns how many of the table's cells are empty, for each feature that has any."""
        empty = self.features.isna()
        empty = empty[self.starts_a_row] if self.counts_impressions else empty
        return {name: int(count) for name, count in empty.sum().items() if count}

    def by_table_row(self) -> tuple[pd.DataFrame, Floats, Floats | None]:
        """Returns the table's own rows: their features, their clicks and any impressions."""
        if self.origins is None:
            return self.features, self.clicked.astype(float), None
        _, first, row = np.unique(self.origins, return_index=True, return_inverse=True)
        clicks, shown = (np.bincount(row, self.weights * of) for of in (self.clicked, 1))
        return self.features.iloc[first], clicks.astype(float), shown.astype(float)

    def thinned(self, most: int) -> tuple[Codes, Floats]:
        """Draws about `most` rows, and returns their positions and their chances of being drawn.

        Groups stay whole, unless the sample would then lack an outcome. Where single rows are
        drawn, the rarer outcome gets the higher chance.
        """
        generator, share = np.random.default_rng(0), min(1, most / len(self))
        if self.groups is not None:
            rows = np.flatnonzero(generator.random(self.groups.max() + 1)[self.groups] < share)
            if has_both_outcomes(self.clicked[rows]):
                return rows, np.full(len(rows), share)
        clicks = np.count_nonzero(self.clicked)
        shares = np.clip(most / 4 / np.array([clicks, len(self) - clicks]), share, 1)
        draws = generator.random(len(self), np.float32)
        rows = np.flatnonzero(np.where(self.clicked, draws < shares[0], draws < shares[1]))
        return rows, np.where(self.clicked[rows], *shares)

    def halved(self) -> Self:
        """Returns rows of counts with their impressions dealt at random into two groups."""
        counts = np.round(self.weights).astype(np.int64)
        first = np.random.default_rng(0).binomial(counts, 0.5)
        parts = np.column_stack([first, counts - first])
        rows, halves = np.nonzero(parts)
        return replace(
            self.take(rows), weights=parts[rows, halves] * 1.0, groups=halves, times=None
        )

    def every_nth(self, most: int) -> Self:
        return self.take(spread_over(len(self), most))

    def take(self, rows: Codes | Bools | slice) -> Self:
        arrays: Any = {name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, features=self.features.iloc[rows], **arrays)

    def counting(self, clicks: Floats, impressions: Floats) -> Self:
        """Splits each row into a row of its clicks and one of its non-clicks, where it has any."""
        counts = np.column_stack([clicks, impressions - clicks])
        origins, sides = np.nonzero(counts)
        rows, weights = self.take(origins), counts[origins, sides]
        return replace(
            rows,
            features=rows.features.reset_index(drop=True),
            clicked=sides == 0,
            weights=weights,
            spend=None if rows.spend is None else rows.spend * weights / impressions[origins],
            groups=origins if rows.groups is None else rows.groups,
            origins=origins,
        )

    def having_kept(self, non_clicks: float, clicks: float) -> Self:
        """Returns these rows, marked as a sample that kept these shares of the two outcomes."""
        kept = self.kept[0] * non_clicks, self.kept[1] * clicks
        if kept == (1, 1):
            return self
        return replace(self, kept=kept, chances=np.where(self.clicked, kept[1], kept[0]))

    def for_all_visitors(self) -> Self:
        """Returns the rows with inverse probability weights, so they stand for all visitors."""
        if self.chances is None:
            return self
        weights, spend = self.weights / self.chances, self.spend
        spend = None if spend is None else spend / self.chances
        return replace(self, weights=weights, spend=spend, chances=None, kept=(1, 1))

    def scored(self, probabilities: Floats) -> Scores:
        weights = np.ascontiguousarray(self.weights)
        return Scores(probabilities, self.clicked, weights, self.groups, self.table_rows)


def single_impressions(rows: int) -> Floats:
    """Returns a weight of 1 for each row, as a read-only view that takes no memory."""
    return np.broadcast_to(1.0, rows)


def has_both_outcomes(clicked: Bools) -> bool:
    return bool(clicked.any() and not clicked.all())
