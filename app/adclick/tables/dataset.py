"""Checked rows with their outcomes, whether from a file, a DataFrame or the database."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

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


class KeptShares(NamedTuple):
    """The share of each outcome's rows that a sample kept."""

    non_clicks: float
    clicks: float


_ALL_KEPT = KeptShares(non_clicks=1, clicks=1)


class TableRows(NamedTuple):
    """The rows as the user's table has them, each with its clicks."""

    features: pd.DataFrame
    clicks: Floats
    # A table that lists single visitors has none.
    impressions: Floats | None


class DrawnRows(NamedTuple):
    """The positions of a sample's rows, and the chance that each had of being drawn."""

    rows: Codes
    chances: Floats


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
    kept: KeptShares = _ALL_KEPT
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
    # Each category's distinct cells, just as the table spells them.
    spellings: dict[str, list[str]] = field(default_factory=dict)
    # The number of rows that were skipped, for a bad cell or for want of an outcome.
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
        """Returns how many of the table's own rows these come from."""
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
        is_empty = self.features.isna()
        if self.counts_impressions:
            is_empty = is_empty[self.starts_a_row]
        counts = is_empty.sum()
        return {name: int(count) for name, count in counts.items() if count}

    def by_table_row(self) -> TableRows:
        """Returns the table's own rows. It undoes `counting`."""
        if self.origins is None:
            return TableRows(self.features, self.clicked.astype(float), impressions=None)
        _, first_rows, table_row = np.unique(self.origins, return_index=True, return_inverse=True)
        clicks = np.bincount(table_row, self.weights * self.clicked)
        impressions = np.bincount(table_row, self.weights)
        return TableRows(
            features=self.features.iloc[first_rows],
            clicks=clicks.astype(float),
            impressions=impressions.astype(float),
        )

    def thinned(self, most: int) -> DrawnRows:
        """Draws about `most` rows, for work that would take too long on all of them.

        Groups stay whole, unless the sample would then lack an outcome. Where single rows are
        drawn, each outcome gets about a quarter of `most` at least, or else all of its rows.
        """
        generator = np.random.default_rng(0)
        share = min(1, most / len(self))
        if self.groups is not None:
            draw_of_group = generator.random(self.groups.max() + 1)
            rows = np.flatnonzero(draw_of_group[self.groups] < share)
            if has_both_outcomes(self.clicked[rows]):
                return DrawnRows(rows, np.full(len(rows), share))

        return self._drawn_by_outcome(generator, least_share=share, least_rows=most / 4)

    def _drawn_by_outcome(
        self, generator: np.random.Generator, least_share: float, least_rows: float
    ) -> DrawnRows:
        """Draws single rows, with the chance clip(least_rows / outcome's rows, least_share, 1)."""
        clicks = np.count_nonzero(self.clicked)
        rows_by_outcome = np.array([clicks, len(self) - clicks])
        shares = np.clip(least_rows / rows_by_outcome, least_share, 1)
        click_share: np.float64 = shares[0]
        non_click_share: np.float64 = shares[1]
        draws = generator.random(len(self), np.float32)
        is_drawn = np.where(self.clicked, draws < click_share, draws < non_click_share)
        rows = np.flatnonzero(is_drawn)
        chances = np.where(self.clicked[rows], click_share, non_click_share)
        return DrawnRows(rows, chances)

    def halved(self) -> Self:
        """Returns rows of counts with their impressions dealt at random into two groups.

        This is binomial thinning: of a row's n impressions, Binomial(n, 1/2) go to the first group.
        """
        counts = np.round(self.weights).astype(np.int64)
        in_first_half = np.random.default_rng(0).binomial(counts, 0.5)
        # Shape (rows, 2): each row's impressions in either half.
        by_half = np.column_stack([in_first_half, counts - in_first_half])
        rows, halves = np.nonzero(by_half)
        weights = by_half[rows, halves].astype(float)
        return replace(self.take(rows), weights=weights, groups=halves, times=None)

    def every_nth(self, most: int) -> Self:
        """Returns up to `most` rows, evenly spaced."""
        return self.take(spread_over(len(self), most))

    def take(self, rows: Codes | Bools | slice) -> Self:
        """Returns these rows of the features and of every array."""
        arrays: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                arrays[name] = value[rows]
        return replace(self, features=self.features.iloc[rows], **arrays)

    def counting(self, clicks: Floats, impressions: Floats) -> Self:
        """Splits each row into a row of its clicks and one of its non-clicks, where it has any."""
        # Shape (rows, 2): the clicks, then the non-clicks.
        counts = np.column_stack([clicks, impressions - clicks])
        origins, outcomes = np.nonzero(counts)
        weights = counts[origins, outcomes]
        rows = self.take(origins)
        spend = rows.spend
        if spend is not None:
            # The two rows share the cost by their impressions.
            spend = spend * weights / impressions[origins]
        return replace(
            rows,
            features=rows.features.reset_index(drop=True),
            clicked=outcomes == 0,
            weights=weights,
            spend=spend,
            groups=origins if rows.groups is None else rows.groups,
            origins=origins,
        )

    def having_kept(self, non_clicks: float, clicks: float) -> Self:
        """Returns these rows, marked as a sample that kept these shares of the two outcomes."""
        kept = KeptShares(
            non_clicks=self.kept.non_clicks * non_clicks,
            clicks=self.kept.clicks * clicks,
        )
        if kept == _ALL_KEPT:
            return self
        chances = np.where(self.clicked, kept.clicks, kept.non_clicks)
        return replace(self, kept=kept, chances=chances)

    def for_all_visitors(self) -> Self:
        """Returns the rows with inverse probability weights, so they stand for all visitors.

        A row that had the chance p of being here counts 1 / p times.
        """
        if self.chances is None:
            return self
        return replace(
            self,
            weights=self.weights / self.chances,
            spend=None if self.spend is None else self.spend / self.chances,
            chances=None,
            kept=_ALL_KEPT,
        )

    def scored(self, probabilities: Floats) -> Scores:
        """Returns the rows' outcomes beside a model's probabilities, ready to be measured."""
        weights = np.ascontiguousarray(self.weights)
        return Scores(probabilities, self.clicked, weights, self.groups, self.table_rows)


def single_impressions(rows: int) -> Floats:
    """Returns a weight of 1 for each row, as a read-only view that takes no memory."""
    return np.broadcast_to(1.0, rows)


def has_both_outcomes(clicked: Bools) -> bool:
    return bool(clicked.any() and not clicked.all())
