"""A labelled table, or a sample of it, read into a checked Dataset."""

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
from adclick.tables.sampling import Budget, OverBudgetError, Sample, count_outcomes
from adclick.tables.source import Progress, Table, no_progress
from adclick.tables.totals import CountedOnce, header_lines, refuse_stacked, without_double_counts
from adclick.text import figure, quoted


def read_table(
    table: Table,
    features: Sequence[FeatureSpec],
    target: Target,
    budget: Budget | None = None,
    **keywords: Any,
) -> Dataset:
    """Returns the table's usable rows within the budget. `_Reading` has the other keywords."""
    budget = budget or Budget.of(features, None, plain=True)
    reading, rows = partial(_Reading, table, features, target, budget, **keywords), None
    # Most files fit, and are spared a first reading that only counts.
    with suppress(OverBudgetError):
        rows = reading().dataset(is_over_budget=False)
    if rows is None:
        rows = reading().dataset(is_over_budget=True)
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
        """Opens the table, and finds each role's column and reader."""
        outcome, time = self.target.column, self.time_column
        others = [outcome, *filter(None, [time, self.group, self.impressions])]
        counts = [outcome, self.impressions] if self.impressions else []
        self._columns = FeatureColumns(self.table, self.features, others, self.advice, counts)
        source, decimal = self._columns.source, self._columns.decimal
        place_of = dict(zip(others, self._columns.other_places, strict=True))
        _check_target(self.target, self.impressions, place_of, self._columns)
        self._outcome_place, self._count_places = place_of[outcome], [place_of[c] for c in counts]

        self._faults = Faults(source.locate)
        self._notes: list[str] = []
        # The lines of the totals, and of the rows that look like another table's header.
        self._totals: list[int] = []
        self._headers: list[int] = []
        self._outcome = (
            CountColumns(counts, self._count_places, decimal, self._faults)
            if counts
            else OutcomeColumn(self.target, self._outcome_place, source.header, self._faults)
        )
        self._time = TimeColumn(time, place_of[time]) if time else None
        self._ids = IdColumns(source.header, self.group or self.likely_group)
        self._context = None
        if counts:
            self._context = ContextColumns(source, place_of[outcome], place_of[counts[1]], decimal)
        self._costs = None
        if self.spend or self.find_spend:
            self._costs = spend_column(
                source, self.spend, self.table.decimal, self._count_places, self._notes
            )

    def dataset(self, is_over_budget: bool) -> Dataset:
        """Returns the usable rows, with notes on how they were read and on what was left out."""
        blocks, sample = self._blocks(is_over_budget)
        lines = self._gather(blocks)
        self.progress("Checking", None)
        frame = pd.DataFrame(self._columns.take(), copy=False)
        outcomes = self._outcomes(lines, frame)
        rows, keep = self._usable_rows(lines, frame, outcomes)
        rows = replace(rows, coverage=self._coverage(sample))
        if self._context:
            rows = replace(rows, context=self._context.read(lines, keep))
        if outcomes.counts:
            clicks, shown = outcomes.counts
            rows = rows.counting(clicks[keep], shown[keep])
        if sample is None or sample.is_whole:
            return rows
        shares = (sample.share_kept(keep & side) for side in (~outcomes.clicked, outcomes.clicked))
        return replace(rows, sampled_from=sample.table_rows).having_kept(*shares)

    def _blocks(self, is_over_budget: bool) -> tuple[Iterable[Block], Sample | None]:
        """Returns the rows to read, without their totals, and the sample that they may be."""
        columns, source, sample = self._columns, self._columns.source, None
        places = [*columns.places.values(), *columns.other_places, *self._ids.places]
        places += self._costs.places if self._costs else []
        places += self._context.places if self._context else []
        # A row of counts holds both outcomes, so all such rows are sampled alike.
        by = None if self.impressions else self._outcome_place
        if isinstance(source, Engine):
            self.progress("Fetching", None)
            # The search for totals looks at every column.
            fetched = range(len(source.header)) if self.impressions else places
            source = Fetched(source, fetched, by, self.budget)
            sample = source.sample
        source = without_double_counts(
            source, self._count_places, columns.decimal, columns.categories
        )
        self._source = source
        blocks = _without_totals(source.blocks(places), self._totals)
        if is_over_budget:
            every_row = _without_totals(source.blocks([self._outcome_place]), [])
            sample = Sample(count_outcomes(self._shown(every_row, "Counting"), by), by, self.budget)
            blocks = sample.drawn(blocks)
        return sample.capped(blocks) if sample else self.budget.enforced(blocks), sample

    def _gather(self, blocks: Iterable[Block]) -> Lines:
        """Gives each block to the columns' readers, and returns the lines of the rows."""
        lines = []
        for block in self._shown(blocks, "Reading"):
            lines.append(block.lines)
            if not self.impressions:  # The search for totals has refused any such header.
                header = self._source.header
                self._headers += header_lines(block, header, [self._outcome_place]).tolist()
            self._columns.add(block, partial(self._faults.add, block.lines))
            for reader in (self._outcome, self._ids, self._costs, self._time, self._context):
                if reader:
                    reader.add(block)
        if not any(map(len, lines)):
            raise DataError(f"{self.table.name} has a header but no rows.")
        spend = self._costs.amounts if self._costs else None
        self._notes.append(f"Read as {self._columns.description(spend)}.")
        if totals := self._totals:
            which = "the total" if len(totals) == 1 else f"{len(totals):,} totals, the first"
            self._notes.append(f"Left out {which} on {self._faults.locate(min(totals))}.")
        return np.concatenate(lines)

    def _outcomes(self, lines: Lines, frame: pd.DataFrame) -> Outcomes:
        if isinstance(self._outcome, CountColumns):
            categories = {f.column: frame[f.name] for f in self.features if f.kind == "categorical"}
            return self._outcome.read(lines, self._notes, categories)
        outcomes = self._outcome.read(lines, self._notes)
        # A survey writes a ticked box as its column's name, but such a row has an outcome.
        has_no_outcome = ~outcomes.labelled | self._faults.among(lines)
        refuse_stacked(self._source, np.intersect1d(self._headers, lines[has_no_outcome]).tolist())
        return outcomes

    def _coverage(self, sample: Sample | None) -> Coverage | None:
        # A database gives only its sample, which falls short of any total.
        is_sampled = sample is not None and not sample.is_whole
        if is_sampled and isinstance(self._columns.source, Engine):
            return None
        return self._source.coverage if isinstance(self._source, CountedOnce) else None

    def _left_out(self, outcomes: Outcomes, bad: Bools) -> dict[str, int]:
        """Returns how many rows are left out for each reason. The first that fits a row counts."""
        unmeasured = self._outcome.unmeasured if isinstance(self._outcome, CountColumns) else {}
        reasons = {
            "with a bad cell": bad,
            **unmeasured,
            f"with no {quoted(self.target.column)}": outcomes.blank,
            "with no impression": ~outcomes.labelled,
        }
        left_out = {"with a total of other rows": len(self._totals)}
        is_counted = np.zeros_like(bad)
        for reason, rows in reasons.items():
            left_out[reason] = int((rows & ~is_counted).sum())
            is_counted |= rows
        return {reason: rows for reason, rows in left_out.items() if rows}

    def _usable_rows(
        self, lines: Lines, frame: pd.DataFrame, outcomes: Outcomes
    ) -> tuple[Dataset, Bools]:
        """Returns the rows that have an outcome and no fault, and which of the lines they are."""
        columns, costs, faults, notes = self._columns, self._costs, self._faults, self._notes

        def complain(at_fault: Bools, why: Why) -> None:
            faults.add(lines, at_fault & outcomes.labelled, why)

        codes = _empty_the_codes(self.features, frame, notes)
        _check_values(self.features, frame, outcomes.labelled, complain)
        times = self._time.read(complain, notes) if self._time else None
        if (bad := faults.among(lines)).any():
            notes.append(_skip_or_refuse(self.table.name, faults, bad, self.skip_bad_rows))
        keep = _usable(outcomes, bad, self.target)
        groups, group_column = self._ids.groups(keep)
        amounts = costs.read(lines[keep], notes) if costs else None
        if costs and amounts is not None and (unused := amounts[~keep].sum()):
            amount = f"{figure(unused)} of {quoted(costs.name)}"
            notes.append(f"The costs leave out the {amount} in skipped rows.")
        header = [name.strip() for name in columns.source.header]
        rows = Dataset(
            features=frame if keep.all() else frame[keep].reset_index(drop=True),
            clicked=outcomes.clicked[keep],
            weights=single_impressions(keep.sum()),
            times=None if times is None else times[keep],
            skipped=int((~keep).sum()),
            left_out=self._left_out(outcomes, bad),
            notes=notes,
            groups=groups,
            group_column=group_column,
            spend=None if amounts is None else amounts[keep],
            spend_column=costs.name if costs else None,
            currency=costs.currency if costs else None,
            columns={name: header[place] for name, place in columns.places.items()},
            click_word=outcomes.click_word,
            units={name: column.unit for name, column in columns.numbers.items()},
            unknown_codes=codes,
            plausible={
                name: plausible_bounds(frame[name].to_numpy()[keep]) for name in columns.numbers
            },
        )
        return rows, keep

    def _shown(self, blocks: Iterable[Block], step: str) -> Iterator[Block]:
        for block in blocks:
            self.progress(step, block.share_read)
            yield block


def _without_totals(blocks: Iterable[Block], totals: list[int]) -> Iterator[Block]:
    """Yields the blocks without their total rows, and adds those rows' lines to `totals`."""
    for block in blocks:
        totals += block.totals
        yield block.where(~np.isin(block.lines, block.totals)) if block.totals else block


def _check_target(
    target: Target, impressions: str | None, place_of: dict[str, int], columns: FeatureColumns
) -> None:
    """Refuses a target that is given a second role."""
    if place_of[target.column] in columns.places.values():
        raise DataError(f"{quoted(target.column)} is the outcome, so it cannot be a feature too.")
    if impressions and place_of[impressions] == place_of[target.column]:
        raise DataError(f"{quoted(impressions)} cannot count both the clicks and the impressions.")
    if impressions and target.positive:
        raise DataError(
            f"With {option('impressions')} the target counts clicks, so no value of it can be "
            f"{option('positive')}."
        )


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
        if codes := unknown_codes(values.to_numpy()):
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
            negative = np.asarray(values < feature.lowest)
            complain(negative, partial(why_negative, feature.column, values.to_numpy()))
            values = values.mask(negative)
            complain(absurd_values(values.to_numpy()), partial(_why_absurd, feature.column, values))
        check_filled(feature, values, complain)


def _why_absurd(column: str, values: pd.Series, row: int) -> str:
    return why_absurd(column, values[row], usual=values.median())


def _skip_or_refuse(name: str, faults: Faults, bad: Bools, skip_bad_rows: bool) -> str:
    """Returns the note on the skipped bad rows, or raises an error if they may not be skipped."""
    described = faults.describe()
    if skip_bad_rows and not bad.all():
        return f"Skipped {described}"
    can_skip = not bad.all() and WOULD_BIAS not in described
    way_on = f", or {switch_on('skip_bad_rows')} to go on without them" if can_skip else ""
    raise DataError(f"{name} has {described}\nMend them{way_on}.")


def _usable(outcomes: Outcomes, bad: Bools, target: Target) -> Bools:
    """Returns which rows have an outcome and no fault, and raises an error if none has."""
    column = quoted(target.column)
    keep = outcomes.labelled & ~bad
    if not keep.any():
        seen = " an impression and" if outcomes.counts else ""
        raise DataError(f"No usable row has{seen} a value in {column}.")
    return keep
