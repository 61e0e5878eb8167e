"""A labelled table, read whole into a checked Dataset."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError, option
from adclick.ingest.blocks import Lines, Source
from adclick.ingest.columns.counts import CountColumns
from adclick.ingest.columns.dates import read_times
from adclick.ingest.columns.ids import IdColumns
from adclick.ingest.columns.numbers import WOULD_BIAS
from adclick.ingest.columns.outcome import OutcomeColumn
from adclick.ingest.columns.outliers import absurd_values, why_absurd
from adclick.ingest.columns.spend import SpendColumn, spend_column
from adclick.ingest.dataset import Dataset, single_impressions
from adclick.ingest.faults import Complain, Faults, Why
from adclick.ingest.rows import FeatureColumns, why_required
from adclick.ingest.source import Progress, Table, no_progress
from adclick.ingest.totals import without_double_counts
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import FeatureSpec, Target
from adclick.text import counted, quoted


def read_table(
    file: Table,
    features: Sequence[FeatureSpec],
    target: Target,
    *,
    impressions: str | None = None,
    spend: str | None = None,
    find_spend: bool = False,
    time_column: str | None = None,
    group: str | None = None,
    find_group: bool = False,
    likely_group: str | None = None,
    skip_bad_rows: bool = False,
    required: Sequence[str] = (),
    advice: str | None = None,
    progress: Progress = no_progress,
) -> Dataset:
    """`required` names the features in which an empty cell makes a bad row.

    `group` names the column of ids, and `likely_group` one that the table may lack. Without
    either, `find_group` looks for one. With `impressions`, the target counts clicks.
    """
    others = [target.column, *filter(None, [time_column, group, impressions])]
    counts = [target.column, impressions] if impressions else []
    columns = FeatureColumns(file, features, others, advice, counts)
    if columns.other_places[0] in columns.places.values():
        raise DataError(f"{quoted(target.column)} is the outcome, so it cannot be a feature too.")
    if impressions and columns.other_places[-1] == columns.other_places[0]:
        raise DataError(f"{quoted(impressions)} cannot count both the clicks and the impressions.")
    if impressions and target.positive:
        raise DataError(
            f"With {option('impressions')} the target counts clicks, so no value of it can be "
            f"{option('positive')}."
        )
    counted_at = [columns.other_places[0], columns.other_places[-1]] if impressions else []
    source = without_double_counts(columns.source, counted_at, columns.decimal)
    ids = IdColumns(columns.source.header, group or likely_group, find_group)
    reading = _Reading(file.name, columns, target, time_column, impressions)
    costs = None
    if spend or find_spend:
        costs = spend_column(columns.source, spend, file.decimal, counted_at, reading.notes)
    lines = reading.gather(source, [ids, costs] if costs else [ids], progress)

    progress("Checking", None)
    frame = pd.DataFrame(columns.take(), copy=False)
    if isinstance(reading.outcomes, CountColumns):
        clicks, shown = reading.outcomes.read(lines, reading.notes)
        clicked, labelled, unlabelled = (
            clicks > 0,
            (shown > 0) & (clicks >= 0),
            (shown > 0) & np.isnan(clicks),
        )
    else:
        clicked, labelled = reading.outcomes.read(lines, reading.faults, reading.notes)
        unlabelled = ~labelled

    def complain(at_fault: Bools, why: Why) -> None:
        reading.faults.add(lines, at_fault & labelled, why)

    for feature in features:
        values = frame[feature.name].where(labelled)
        if feature.name in columns.numbers:
            complain(absurd_values(values.to_numpy()), partial(why_absurd, feature.column, values))
        if feature.name in required:
            complain(values.isna().to_numpy(), partial(why_required, feature))
    times = reading.times(complain)
    keep = reading.usable(lines, labelled, unlabelled, skip_bad_rows)
    groups, group_column = ids.groups(keep)
    amounts = costs.read(lines[keep], reading.notes) if costs else None
    rows = Dataset(
        features=frame if keep.all() else frame[keep].reset_index(drop=True),
        clicked=clicked[keep],
        weights=single_impressions(keep.sum()),
        times=None if times is None else times[keep],
        skipped=int((~keep).sum()),
        notes=reading.notes,
        groups=groups,
        group_column=group_column,
        spend=None if amounts is None else amounts[keep],
        spend_column=costs.name if costs else None,
        currency=costs.currency if costs else None,
        header=[name.strip() for name in columns.source.header],
        click_word=getattr(reading.outcomes, "click_word", None),
        units={name: column.unit for name, column in columns.numbers.items()},
    )
    return rows.counting(clicks[keep], shown[keep]) if impressions else rows


class _Reading:
    """The steps of `read_table`, with the bad rows that they find and the notes that they make."""

    def __init__(
        self,
        name: str,
        columns: FeatureColumns,
        target: Target,
        time_column: str | None,
        impressions: str | None,
    ) -> None:
        self._name, self._columns, self._target = name, columns, target
        self._time_column = time_column
        self._time_text: list[pa.Array] = []
        self.faults = Faults(columns.source.locate)
        self.outcomes: OutcomeColumn | CountColumns
        places = columns.other_places
        if impressions:
            counts = [(target.column, places[0]), (impressions, places[-1])]
            self.outcomes = CountColumns(counts, columns.decimal, self.faults)
        else:
            self.outcomes = OutcomeColumn(target, places[0], columns.source.header)
        self.notes: list[str] = []

    def gather(
        self, source: Source, extras: Sequence[IdColumns | SpendColumn], progress: Progress
    ) -> Lines:
        """Keeps the needed columns of every block, and nothing else of the table."""
        columns = self._columns
        lines: list[Lines] = []
        totals: list[int] = []
        places = [*columns.places.values(), *columns.other_places]
        for block in source.blocks(places + [at for extra in extras for at in extra.places]):
            progress("Reading", block.share_read)
            if block.totals:
                totals += block.totals
                block = block.where(~np.isin(block.lines, block.totals))
            lines.append(block.lines)
            columns.add(block, partial(self.faults.add, block.lines))
            self.outcomes.add(block)
            for extra in extras:
                extra.add(block)
            if self._time_column:
                self._time_text.append(block.columns[columns.other_places[1]].text)
        if not sum(map(len, lines)):
            raise DataError(f"{self._name} has a header but no rows.")
        self.notes.append(f"Read as {columns.description()}.")
        if totals:
            which = "the total" if len(totals) == 1 else f"{len(totals):,} totals, the first"
            self.notes.append(f"Left out {which} on {source.locate(min(totals))}.")
        return np.concatenate(lines)

    def times(self, complain: Complain) -> Floats | None:
        if not self._time_column:
            return None
        text, column = pa.chunked_array(self._time_text), quoted(self._time_column)
        times, how = read_times(text, self._time_column)
        self.notes.append(f"Read {column} {how}.")
        complain(
            np.isnan(times), lambda row: f"{quoted(text[row].as_py())} in {column} is not a date"
        )
        return times

    def usable(
        self, lines: Lines, labelled: Bools, unlabelled: Bools, skip_bad_rows: bool
    ) -> Bools:
        bad, outcome = self.faults.among(lines), quoted(self._target.column)
        if bad.any():
            faults = self.faults.describe()
            if not skip_bad_rows or bad.all():
                way_on = f", or pass {option('skip_bad_rows')} to go on without them"
                way_on = "" if bad.all() or WOULD_BIAS in faults else way_on
                raise DataError(f"{self._name} has {faults}\nMend them{way_on}.")
            self.notes.append(f"Skipped {faults}")
        if blanks := int((unlabelled & ~bad).sum()):
            self.notes.append(f"Skipped {counted(blanks, 'row')} with no {outcome}.")
        keep = labelled & ~bad
        if not keep.any():
            seen = " an impression and" if isinstance(self.outcomes, CountColumns) else ""
            raise DataError(f"No usable row has{seen} a value in {outcome}.")
        return keep
