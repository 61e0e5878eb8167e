"""A labelled table, or a sample of it, read into a checked Dataset."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError, option
from adclick.ingest.blocks import Block, Complain, Faults, Lines, Why
from adclick.ingest.columns.counts import CountColumns
from adclick.ingest.columns.dates import TimeColumn
from adclick.ingest.columns.ids import IdColumns
from adclick.ingest.columns.numbers import WOULD_BIAS
from adclick.ingest.columns.outcome import OutcomeColumn, Outcomes
from adclick.ingest.columns.outliers import absurd_values, why_absurd
from adclick.ingest.columns.spend import SpendColumn, spend_column
from adclick.ingest.dataset import Dataset, single_impressions
from adclick.ingest.formats.engine import Engine, Fetched
from adclick.ingest.rows import FeatureColumns, check_filled
from adclick.ingest.sampling import Budget, OverBudgetError, Sample, count_outcomes
from adclick.ingest.source import Progress, Table, no_progress
from adclick.ingest.totals import without_double_counts
from adclick.model.arrays import Bools
from adclick.model.inputs import FeatureSpec, Target
from adclick.text import counted, quoted


def read_table(
    file: Table,
    features: Sequence[FeatureSpec],
    target: Target,
    budget: Budget | None = None,
    **reading: Any,
) -> Dataset:
    """The table's usable rows within the budget. `_read` has the other keywords."""
    budget = budget or Budget.of(features, None, plain=True)
    # Most files fit, and are spared a first reading that only counts.
    table = None
    with suppress(OverBudgetError):
        table = _read(file, features, target, budget, False, **reading)
    if table is None:
        table = _read(file, features, target, budget, True, **reading)
    pa.default_memory_pool().release_unused()  # Arrow would keep all that the reading took.
    return table


def _read(
    file: Table,
    features: Sequence[FeatureSpec],
    target: Target,
    budget: Budget,
    is_over_budget: bool,
    *,
    impressions: str | None = None,
    spend: str | None = None,
    find_spend: bool = True,
    time_column: str | None = None,
    group: str | None = None,
    likely_group: str | None = None,
    skip_bad_rows: bool = False,
    advice: str | None = None,
    progress: Progress = no_progress,
) -> Dataset:
    """The table's usable rows, with notes on how they were read and on what was left out.

    With `impressions`, the target counts clicks. `group` names the column of ids, and
    `likely_group` one that the table may lack. `advice` ends the message on a missing column.
    """
    others = [target.column, *filter(None, [time_column, group, impressions])]
    count_names = [target.column, impressions] if impressions else []
    columns = FeatureColumns(file, features, others, advice, count_names)
    source, place_of = columns.source, dict(zip(others, columns.other_places, strict=True))
    count_places = [place_of[name] for name in count_names]
    _check_target(target, impressions, place_of, columns)

    faults, notes = Faults(source.locate), list[str]()
    outcome = (
        CountColumns(count_names, count_places, columns.decimal, faults)
        if impressions
        else OutcomeColumn(target, place_of[target.column], source.header, faults)
    )
    time = TimeColumn(time_column, place_of[time_column]) if time_column else None
    ids = IdColumns(source.header, group or likely_group)
    costs = None
    if spend or find_spend:
        costs = spend_column(source, spend, file.decimal, count_places, notes)

    places = [*columns.places.values(), *columns.other_places, *ids.places]
    places += costs.places if costs else []
    # A row of counts holds both outcomes, so all such rows are sampled alike.
    by = None if impressions else place_of[target.column]
    sample, totals = None, list[int]()
    if isinstance(source, Engine):
        progress("Fetching", None)
        # The search for totals looks at every column.
        source = Fetched(source, range(len(source.header)) if impressions else places, by, budget)
        sample = source.sample
    counted_once = without_double_counts(source, count_places, columns.decimal)
    blocks = _without_totals(counted_once.blocks(places), totals)
    if is_over_budget:
        every_row = _without_totals(counted_once.blocks([place_of[target.column]]), [])
        sample = Sample(count_outcomes(_shown(every_row, "Counting", progress), by), by, budget)
        blocks = sample.drawn(blocks)
    blocks = sample.capped(blocks) if sample else budget.enforced(blocks)
    readers = [reader for reader in (outcome, ids, costs, time) if reader]
    lines = _gather(_shown(blocks, "Reading", progress), columns, readers, faults)
    if not len(lines):
        raise DataError(f"{file.name} has a header but no rows.")
    notes.append(f"Read as {columns.description()}.")
    if totals:
        which = "the total" if len(totals) == 1 else f"{len(totals):,} totals, the first"
        notes.append(f"Left out {which} on {source.locate(min(totals))}.")

    progress("Checking", None)
    frame = pd.DataFrame(columns.take(), copy=False)
    outcomes = outcome.read(lines, notes)

    def complain(at_fault: Bools, why: Why) -> None:
        faults.add(lines, at_fault & outcomes.labelled, why)

    _check_values(features, frame, outcomes.labelled, complain)
    times = time.read(complain, notes) if time else None
    bad = faults.among(lines)
    if bad.any():
        notes.append(_skip_or_refuse(file.name, faults, bad, skip_bad_rows))
    keep = _usable(outcomes, bad, target, notes)
    groups, group_column = ids.groups(keep)
    amounts = costs.read(lines[keep], notes) if costs else None
    rows = Dataset(
        features=frame if keep.all() else frame[keep].reset_index(drop=True),
        clicked=outcomes.clicked[keep],
        weights=single_impressions(keep.sum()),
        times=None if times is None else times[keep],
        skipped=int((~keep).sum()),
        notes=notes,
        groups=groups,
        group_column=group_column,
        spend=None if amounts is None else amounts[keep],
        spend_column=costs.name if costs else None,
        currency=costs.currency if costs else None,
        header=[name.strip() for name in source.header],
        columns={name: source.header[place].strip() for name, place in columns.places.items()},
        click_word=outcomes.click_word,
        units={name: column.unit for name, column in columns.numbers.items()},
    )
    if outcomes.counts:
        clicks, shown = outcomes.counts
        rows = rows.counting(clicks[keep], shown[keep])
    if sample and not sample.is_whole:
        shares = (sample.share_kept(keep & side) for side in (~outcomes.clicked, outcomes.clicked))
        return replace(rows, sampled_from=sample.table_rows).having_kept(*shares)
    return rows


def _shown(blocks: Iterable[Block], step: str, progress: Progress) -> Iterator[Block]:
    for block in blocks:
        progress(step, block.share_read)
        yield block


def _without_totals(blocks: Iterable[Block], totals: list[int]) -> Iterator[Block]:
    """The blocks without their total rows, whose lines are added to `totals`."""
    for block in blocks:
        totals += block.totals
        yield block.where(~np.isin(block.lines, block.totals)) if block.totals else block


def _gather(
    blocks: Iterable[Block],
    columns: FeatureColumns,
    others: Sequence[OutcomeColumn | CountColumns | IdColumns | SpendColumn | TimeColumn],
    faults: Faults,
) -> Lines:
    """Give each block to the columns' readers, and return the lines of the rows."""
    lines: list[Lines] = [np.empty(0, dtype=np.int64)]
    for block in blocks:
        lines.append(block.lines)
        columns.add(block, partial(faults.add, block.lines))
        for reader in others:
            reader.add(block)
    return np.concatenate(lines)


def _check_target(
    target: Target, impressions: str | None, place_of: dict[str, int], columns: FeatureColumns
) -> None:
    """Refuse a target that is given a second role."""
    if place_of[target.column] in columns.places.values():
        raise DataError(f"{quoted(target.column)} is the outcome, so it cannot be a feature too.")
    if impressions and place_of[impressions] == place_of[target.column]:
        raise DataError(f"{quoted(impressions)} cannot count both the clicks and the impressions.")
    if impressions and target.positive:
        raise DataError(
            f"With {option('impressions')} the target counts clicks, so no value of it can be "
            f"{option('positive')}."
        )


def _check_values(
    features: Sequence[FeatureSpec], frame: pd.DataFrame, labelled: Bools, complain: Complain
) -> None:
    """Complain of absurd numbers, which only a whole column shows, and of missing values."""
    for feature in features:
        values = frame[feature.name].where(labelled)
        if feature.kind == "numeric":
            complain(absurd_values(values.to_numpy()), partial(why_absurd, feature.column, values))
        check_filled(feature, values, complain)


def _skip_or_refuse(name: str, faults: Faults, bad: Bools, skip_bad_rows: bool) -> str:
    """The note on the bad rows. They are refused, unless the user lets them be skipped."""
    described = faults.describe()
    if skip_bad_rows and not bad.all():
        return f"Skipped {described}"
    can_skip = not bad.all() and WOULD_BIAS not in described
    way_on = f", or pass {option('skip_bad_rows')} to go on without them" if can_skip else ""
    raise DataError(f"{name} has {described}\nMend them{way_on}.")


def _usable(outcomes: Outcomes, bad: Bools, target: Target, notes: list[str]) -> Bools:
    """Which rows have an outcome and no fault."""
    column = quoted(target.column)
    if blanks := int((outcomes.blank & ~bad).sum()):
        notes.append(f"Skipped {counted(blanks, 'row')} with no {column}.")
    keep = outcomes.labelled & ~bad
    if not keep.any():
        seen = " an impression and" if outcomes.counts else ""
        raise DataError(f"No usable row has{seen} a value in {column}.")
    return keep
