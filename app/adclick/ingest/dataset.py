"""Checked rows with their outcomes, whether from a file, a DataFrame or the database."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Codes, Floats, spread_over


@dataclass(frozen=True)
class Dataset:
    """Each of its arrays has a value for each row. It owns their weights, and their samples."""

    # A column for each input's name: floats, or a pandas category. NaN is an empty cell.
    features: pd.DataFrame
    clicked: Bools
    # How many impressions each row stands for.
    weights: Floats
    times: Floats | None = None
    # Rows with one code are not independent: they share an id in `group_column`, or are copies.
    groups: Codes | None = None
    group_column: str | None = None
    # Where the table counts impressions, each of its rows is here as its clicks, and next as its
    # non-clicks. This numbers the table's row of each, and `groups` keeps the two together.
    origins: Codes | None = None
    # Each row's chance of being here, where only some visitors are: a file may have kept a share
    # of its non-clicks, and feedback covers mostly those who were likely to click.
    chances: Floats | None = None
    # Where those chances go by the outcome alone: that of a non-click, and that of a click.
    kept: tuple[float, float] = (1, 1)
    # Where the table was over the budget of rows: how many it has.
    sampled_from: int | None = None
    # The log-odds that an earlier model gives each row, for a fit that builds on that model.
    offsets: Floats | None = None
    # What each row cost, where the table has a column for that.
    spend: Floats | None = None
    spend_column: str | None = None
    currency: str | None = None
    header: list[str] = field(default_factory=list)
    # The table's header for each feature, which may be spelled otherwise than its `column`.
    columns: dict[str, str] = field(default_factory=dict)
    skipped: int = 0
    # As the table shows them: a click, and the unit of each number that has one.
    click_word: str | None = None
    units: dict[str, str | None] = field(default_factory=dict)
    # How the rows were read, and what was left out. They may quote cells.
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
        """Which of these rows are the first of their row of the table."""
        if self.origins is None:
            return np.ones(len(self), bool)
        return np.asarray(~pd.Index(self.origins).duplicated())

    def empty_cells(self) -> dict[str, int]:
        """How many of the table's cells are empty, for each feature that has any."""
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
        """Draws about so many rows, and returns them with each one's chance.

        Groups stay whole. Where there are none, the rarer outcome gets the higher chance.
        """
        generator, share = np.random.default_rng(0), min(1, most / len(self))
        if self.groups is not None:
            rows = np.flatnonzero(generator.random(self.groups.max() + 1)[self.groups] < share)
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
        """Each row as its clicks and then its non-clicks, without a side that has none."""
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
        """These rows, as such shares of those that there were."""
        kept = self.kept[0] * non_clicks, self.kept[1] * clicks
        if kept == (1, 1):
            return self
        return replace(self, kept=kept, chances=np.where(self.clicked, kept[1], kept[0]))

    def for_all_visitors(self) -> Self:
        """These rows, each of which also counts for the visitors like it that are not here."""
        if self.chances is None:
            return self
        weights, spend = self.weights / self.chances, self.spend
        spend = None if spend is None else spend / self.chances
        return replace(self, weights=weights, spend=spend, chances=None, kept=(1, 1))

    def scored(self, probabilities: Floats) -> Scores:
        weights = np.ascontiguousarray(self.weights)
        return Scores(probabilities, self.clicked, weights, self.groups, self.table_rows)


def single_impressions(rows: int) -> Floats:
    """Weights of 1, which take no memory."""
    return np.broadcast_to(1.0, rows)
