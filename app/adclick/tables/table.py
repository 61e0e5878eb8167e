"""A labelled table, or a sample of it, read into a checked Dataset.

The table's blocks lose their totals (`totals.py`), are sampled if they are too many
(`sampling.py`), and go to a reader for each column (`columns/`). Only then are whole columns
checked, and the bad rows refused or skipped.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError, option, switch_on
from adclick.model.arrays import Bools
from adclick.model.inputs import FeatureSpec, Numeric, Target
from adclick.registry.card import Coverage
from adclick.tables.blocks import Block, Complain, Faults, Lines, Why
from adclick.tables.columns.context import ContextColumns
from adclick.tables.columns.dates import TimeColumn
from adclick.tables.columns.ids import IdColumns
from adclick.tables.columns.numbers import WOULD_BIAS, why_negative
from adclick.tables.columns.outcome import CountColumns, OutcomeColumn, Outcomes
from adclick.tables.columns.outliers import (
    absurd_values,
    on_unknown_codes,
    plausible_bounds,
    unknown_codes,
    why_absurd,
)
from adclick.tables.columns.spend import spend_column
from adclick.tables.dataset import Dataset, single_impressions
from adclick.tables.features import FeatureColumns, check_filled
from adclick.tables.formats.engine import Engine, Fetched
from adclick.tables.overlaps import header_lines, refuse_stacked
from adclick.tables.sampling import Budget, OverBudgetError, Sample, count_outcomes
from adclick.tables.source import Progress, Table, no_progress
from adclick.tables.totals import CountedOnce, without_double_counts
from adclick.text import figure, listed, quoted


def read_table(
    table: Table,
    features: Sequence[FeatureSpec],
    target: Target,
    budget: Budget | None = None,
    **keywords: Any,
) -> Dataset:
    """Returns the table's usable rows within the budget. `_Reading` has the other keywords."""
    budget = budget or Budget.of(features, None, plain=True)
    new_reading = partial(_Reading, table, features, target, budget, **keywords)
    rows = None
    # Most files fit, and are spared a first reading that only counts.
    with suppress(OverBudgetError):
        rows = new_reading().dataset(is_over_budget=False)
    # In an `except` clause, the traceback would hold on to all that the first reading took.
    if rows is None:
        rows = new_reading().dataset(is_over_budget=True)
    pa.default_memory_pool().release_unused()  # Arrow would keep all that the reading took.
    return rows


@dataclass
class _Reading:
    """One pass over a table, in which each column's reader gets every block."""

    table: Table
    features: Sequence[FeatureSpec]
    target: Target
    budget: Budget
    # With this column, the target counts clicks.
    impressions: str | None = None
    # The column of costs. If none is named, `find_spend` looks for one by its header.
    spend: str | None = None
    find_spend: bool = True
    time_column: str | None = None
    # Either names the column of ids. The table must have `group`, but may lack `likely_group`.
    group: str | None = None
    likely_group: str | None = None
    skip_bad_rows: bool = False
    # The advice that ends the error message about a missing column.
    advice: str | None = None
    progress: Progress = no_progress

    def __post_init__(self) -> None:
        self._open()
        self._faults = Faults(self._source.locate)
        self._notes: list[str] = []
        self._total_lines: list[int] = []
        # The lines that look like the header of another table.
        self._header_lines: list[int] = []
        self._sample: Sample | None = None
        self._make_readers()

    def _open(self) -> None:
        """Opens the table, and finds the columns that have a role."""
        outcome = self.target.column
        optional = [self.time_column, self.group, self.impressions]
        others = [outcome] + [column for column in optional if column]
        self._count_names = [outcome, self.impressions] if self.impressions else []
        self._columns = FeatureColumns(
            self.table, self.features, others, self.advice, self._count_names
        )
        self._source = self._columns.source
        self._place_of = dict(zip(others, self._columns.other_places, strict=True))
        self._outcome_place = self._place_of[outcome]
        self._count_places = [self._place_of[column] for column in self._count_names]
        self._check_target()

    def _check_target(self) -> None:
        """Refuses a target that is given a second role."""
        if self._outcome_place in self._columns.places.values():
            outcome = quoted(self.target.column)
            raise DataError(f"{outcome} is the outcome, so it cannot be a feature too.")
        if not self.impressions:
            return
        if self._place_of[self.impressions] == self._outcome_place:
            impressions = quoted(self.impressions)
            raise DataError(f"{impressions} cannot count both the clicks and the impressions.")
        if self.target.positive:
            raise DataError(
                f"With {option('impressions')} the target counts clicks, so no value of it can be "
                f"{option('positive')}."
            )

    def _make_readers(self) -> None:
        """Makes a reader for each column that is no feature."""
        source = self._source
        decimal = self._columns.decimal
        self._outcome: CountColumns | OutcomeColumn
        if self.impressions:
            self._outcome = CountColumns(
                self._count_names, self._count_places, decimal, self._faults
            )
        else:
            self._outcome = OutcomeColumn(
                self.target, self._outcome_place, source.header, self._faults
            )
        self._time = None
        if self.time_column:
            self._time = TimeColumn(self.time_column, self._place_of[self.time_column])
        self._ids = IdColumns(source.header, self.group or self.likely_group)
        self._context = None
        if self.impressions:
            impressions_place = self._place_of[self.impressions]
            self._context = ContextColumns(source, self._outcome_place, impressions_place, decimal)
        self._costs = None
        if self.spend or self.find_spend:
            self._costs = spend_column(
                source, self.spend, self.table.decimal, self._count_places, self._notes
            )

    def dataset(self, is_over_budget: bool) -> Dataset:
        """Returns the usable rows, with notes on how they were read and on what was left out."""
        lines = self._gather(self._blocks(is_over_budget))
        self.progress("Checking", None)
        frame = pd.DataFrame(self._columns.take(), copy=False)
        outcomes = self._outcomes(lines, frame)

        def complain(at_fault: Bools, why: Why) -> None:
            # A row with no outcome is left out anyway, so its other cells do not matter.
            self._faults.add(lines, at_fault & outcomes.labelled, why)

        codes = _empty_the_codes(self.features, frame, self._notes)
        _check_values(self.features, frame, outcomes.labelled, complain)
        times = self._time.read(complain, self._notes) if self._time else None
        is_bad = self._faults.among(lines)
        keep = self._usable(outcomes, is_bad)

        rows = replace(
            self._kept_rows(frame, outcomes, keep),
            times=None if times is None else times[keep],
            left_out=self._left_out(outcomes, is_bad),
            unknown_codes=codes,
        )
        rows = self._with_spend(rows, lines, keep)
        if self._context:
            rows = replace(rows, context=self._context.read(lines, keep))
        if outcomes.counts:
            clicks, impressions = outcomes.counts
            rows = rows.counting(clicks[keep], impressions[keep])
        return self._marked_if_sampled(rows, outcomes.clicked, keep)

    # Reading the blocks

    def _blocks(self, is_over_budget: bool) -> Iterable[Block]:
        """Returns the rows to read, without their totals. It sets `_sample` if they are one."""
        places = self._needed_places()
        # A row of counts holds both outcomes, so all such rows are sampled alike.
        sampled_by = None if self.impressions else self._outcome_place
        if isinstance(self._source, Engine):
            self.progress("Fetching", None)
            # The search for totals looks at every column.
            every_place = range(len(self._source.header))
            to_fetch = every_place if self.impressions else places
            fetched = Fetched(self._source, to_fetch, sampled_by, self.budget)
            self._source = fetched
            self._sample = fetched.sample
        self._source = without_double_counts(
            self._source, self._count_places, self._columns.decimal, self._columns.categories
        )

        blocks = _without_totals(self._source.blocks(places), self._total_lines)
        if is_over_budget:
            self._sample = self._planned_sample(sampled_by)
            blocks = self._sample.drawn(blocks)
        if self._sample:
            return self._sample.capped(blocks)
        return self.budget.enforced(blocks)

    def _needed_places(self) -> list[int]:
        places = list(self._columns.places.values())
        places += self._columns.other_places
        places += self._ids.places
        if self._costs:
            places += self._costs.places
        if self._context:
            places += self._context.places
        return places

    def _planned_sample(self, sampled_by: int | None) -> Sample:
        """Reads the whole table once only to count its outcomes."""
        blocks = self._source.blocks([self._outcome_place])
        blocks = _without_totals(blocks, total_lines=[])
        counts = count_outcomes(self._with_progress(blocks, "Counting"), sampled_by)
        return Sample(counts, sampled_by, self.budget)

    def _with_progress(self, blocks: Iterable[Block], step: str) -> Iterator[Block]:
        for block in blocks:
            self.progress(step, block.share_read)
            yield block

    def _gather(self, blocks: Iterable[Block]) -> Lines:
        """Gives each block to the columns' readers, and returns the lines of the rows."""
        readers = (self._outcome, self._ids, self._costs, self._time, self._context)
        lines_by_block = []
        for block in self._with_progress(blocks, "Reading"):
            lines_by_block.append(block.lines)
            # In a table of counts, the search for totals has refused any further header.
            if not self.impressions:
                headers = header_lines(block, self._source.header, [self._outcome_place])
                self._header_lines += headers.tolist()
            complain = partial(self._faults.add, block.lines)
            self._columns.add(block, complain)
            for reader in readers:
                if reader:
                    reader.add(block)
        if not any(len(lines) for lines in lines_by_block):
            raise DataError(f"{self.table.name} has a header but no rows.")
        self._note_the_reading()
        return np.concatenate(lines_by_block)

    def _note_the_reading(self) -> None:
        spend = self._costs.amounts if self._costs else None
        self._notes.append(f"Read as {self._columns.description(spend)}.")
        if self._total_lines:
            count = len(self._total_lines)
            which = "the total" if count == 1 else f"{count:,} totals, the first"
            where = self._faults.locate(min(self._total_lines))
            self._notes.append(f"Left out {which} on {where}.")
        if isinstance(self._source, CountedOnce) and self._source.filled_columns:
            columns = listed(self._source.filled_columns)
            self._notes.append(f"Read an empty cell in {columns} as the name above it.")

    # Checking the rows

    def _outcomes(self, lines: Lines, frame: pd.DataFrame) -> Outcomes:
        if isinstance(self._outcome, CountColumns):
            categories = {
                feature.column: frame[feature.name]
                for feature in self.features
                if feature.kind == "categorical"
            }
            return self._outcome.read(lines, self._notes, categories)
        outcomes = self._outcome.read(lines, self._notes)
        # A survey writes a ticked box as its column's name, but such a row has an outcome.
        has_no_outcome = ~outcomes.labelled | self._faults.among(lines)
        further_tables = np.intersect1d(self._header_lines, lines[has_no_outcome])
        refuse_stacked(self._source, further_tables.tolist())
        return outcomes

    def _usable(self, outcomes: Outcomes, is_bad: Bools) -> Bools:
        """Returns which rows have an outcome and no fault, and raises an error if none has."""
        if is_bad.any():
            self._skip_or_refuse(all_are_bad=bool(is_bad.all()))
        keep = outcomes.labelled & ~is_bad
        if not keep.any():
            needed = "an impression and a value" if outcomes.counts else "a value"
            raise DataError(f"No usable row has {needed} in {quoted(self.target.column)}.")
        return keep

    def _skip_or_refuse(self, all_are_bad: bool) -> None:
        """Notes that the bad rows are skipped, or raises an error if they may not be."""
        described = self._faults.describe()
        if self.skip_bad_rows and not all_are_bad:
            self._notes.append(f"Skipped {described}")
            return
        advice = "Mend them"
        if not all_are_bad and WOULD_BIAS not in described:
            advice += f", or {switch_on('skip_bad_rows')} to go on without them"
        raise DataError(f"{self.table.name} has {described}\n{advice}.")

    # Making the dataset. `keep` is a mask over all the rows that were read.

    def _kept_rows(self, frame: pd.DataFrame, outcomes: Outcomes, keep: Bools) -> Dataset:
        groups, group_column = self._ids.groups(keep)
        header = self._columns.source.header
        columns = {name: header[place].strip() for name, place in self._columns.places.items()}
        units = {}
        plausible = {}
        for name, reader in self._columns.numbers.items():
            units[name] = reader.unit
            plausible[name] = plausible_bounds(frame[name].to_numpy()[keep])
        return Dataset(
            features=frame if keep.all() else frame[keep].reset_index(drop=True),
            clicked=outcomes.clicked[keep],
            weights=single_impressions(keep.sum()),
            skipped=int((~keep).sum()),
            coverage=self._coverage(),
            notes=self._notes,
            groups=groups,
            group_column=group_column,
            columns=columns,
            spellings=self._columns.spellings(),
            click_word=outcomes.click_word,
            units=units,
            plausible=plausible,
        )

    def _with_spend(self, rows: Dataset, lines: Lines, keep: Bools) -> Dataset:
        costs = self._costs
        if not costs:
            return rows
        amounts = costs.read(lines[keep], self._notes)
        rows = replace(rows, spend_column=costs.name, currency=costs.currency)
        if amounts is None:
            return rows
        in_skipped_rows = amounts[~keep].sum()
        if in_skipped_rows:
            amount = f"{figure(in_skipped_rows)} of {quoted(costs.name)}"
            self._notes.append(f"The costs leave out the {amount} in skipped rows.")
        return replace(rows, spend=amounts[keep])

    def _marked_if_sampled(self, rows: Dataset, clicked: Bools, keep: Bools) -> Dataset:
        sample = self._sample
        if sample is None or sample.is_whole:
            return rows
        rows = replace(rows, sampled_from=sample.table_rows)
        return rows.having_kept(
            non_clicks=sample.share_kept(keep & ~clicked),
            clicks=sample.share_kept(keep & clicked),
        )

    def _coverage(self) -> Coverage | None:
        if not isinstance(self._source, CountedOnce):
            return None
        # A database gives only its sample, which falls short of any total.
        is_sampled = self._sample is not None and not self._sample.is_whole
        if is_sampled and isinstance(self._columns.source, Engine):
            return None
        return self._source.coverage

    def _left_out(self, outcomes: Outcomes, is_bad: Bools) -> dict[str, int]:
        """Returns how many rows are left out for each reason. The first that fits a row counts."""
        rows_by_reason = {"with a bad cell": is_bad}
        if isinstance(self._outcome, CountColumns):
            rows_by_reason |= self._outcome.unmeasured
        rows_by_reason[f"with no {quoted(self.target.column)}"] = outcomes.blank
        rows_by_reason["with no impression"] = ~outcomes.labelled

        counts = {"with a total of other rows": len(self._total_lines)}
        is_counted = np.zeros_like(is_bad)
        for reason, rows in rows_by_reason.items():
            counts[reason] = int((rows & ~is_counted).sum())
            is_counted |= rows
        return {reason: count for reason, count in counts.items() if count}


def _without_totals(blocks: Iterable[Block], total_lines: list[int]) -> Iterator[Block]:
    """Yields the blocks without their total rows, and adds those rows' lines to `total_lines`."""
    for block in blocks:
        total_lines.extend(block.totals)
        yield block.where(~block.is_total) if block.totals else block


def _empty_the_codes(
    features: Sequence[FeatureSpec], frame: pd.DataFrame, notes: list[str]
) -> dict[str, list[float]]:
    """Empties the cells that hold a code for unknown, and returns the codes by feature."""
    found = {}
    for feature in features:
        # A trained model reads only the codes that its training found.
        if feature.kind != "numeric" or isinstance(feature, Numeric):
            continue
        values = frame[feature.name]
        codes = unknown_codes(values.to_numpy())
        if codes:
            is_code = values.isin(codes)
            frame[feature.name] = values.mask(is_code)
            notes.append(on_unknown_codes(feature.column, codes, int(is_code.sum())))
            found[feature.name] = codes
    return found


def _check_values(
    features: Sequence[FeatureSpec], frame: pd.DataFrame, labelled: Bools, complain: Complain
) -> None:
    """Complains of missing values, and of the negative and absurd numbers that are no codes."""
    for feature in features:
        values = frame[feature.name].where(labelled)
        if feature.kind == "numeric":
            is_negative = np.asarray(values < feature.lowest)
            complain(is_negative, partial(why_negative, feature.column, values.to_numpy()))
            values = values.mask(is_negative)
            is_absurd = absurd_values(values.to_numpy())
            complain(is_absurd, partial(_why_absurd, feature.column, values))
        check_filled(feature, values, complain)


def _why_absurd(column: str, values: pd.Series, row: int) -> str:
    return why_absurd(column, values[row], usual=values.median())
