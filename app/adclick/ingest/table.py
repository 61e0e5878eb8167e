"""A labelled file, read whole into a checked table."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from adclick.errors import DataError
from adclick.ingest.blocks import Block, Lines
from adclick.ingest.categories import LevelReader
from adclick.ingest.dataset import Dataset, single_impressions
from adclick.ingest.dates import read_times
from adclick.ingest.faults import Faults
from adclick.ingest.groups import group_codes, hashed, id_places
from adclick.ingest.labels import read_labels, sole_tick
from adclick.ingest.numbers import IS_A_BOUND
from adclick.ingest.outliers import absurd_values
from adclick.ingest.rows import FeatureColumns, why_required
from adclick.ingest.source import Progress, TableFile, no_progress
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import FeatureSpec, Target
from adclick.text import counted, figure, quoted

TRAINING_ADVICE = "Choose columns with --feature, --categorical and --target."


def read_table(
    file: TableFile,
    features: Sequence[FeatureSpec],
    target: Target,
    *,
    time_column: str | None = None,
    group: str | None = None,
    find_group: bool = False,
    skip_bad_rows: bool = False,
    required: Sequence[str] = (),
    advice: str = TRAINING_ADVICE,
    progress: Progress = no_progress,
) -> Dataset:
    """`required` names the features in which an empty cell makes a bad row.

    `group` names the column of ids. Without it, `find_group` looks for one.
    """
    others = [target.column, *filter(None, [time_column, group])]
    columns = FeatureColumns(file, features, others, advice)
    if columns.other_places[0] in columns.places.values():
        raise DataError(f"{quoted(target.column)} is the outcome, so it cannot be a feature too.")
    ids = columns.other_places[-1:] if group else []
    if find_group and not group:
        ids = id_places(columns.source.header)
    gathered = _Gathered(columns, features, target, bool(time_column), ids)
    for block in columns.source.blocks([*columns.places.values(), *columns.other_places, *ids]):
        progress("Reading", block.share_read)
        gathered.add(block)
    if not sum(map(len, gathered.lines)):
        raise DataError(f"{file.name} has a header but no rows.")

    progress("Checking", None)
    faults, notes = gathered.faults, gathered.notes()
    lines, frame = np.concatenate(gathered.lines), gathered.frame()
    clicked, labelled = _outcomes(gathered, target, lines, notes)
    for feature in features:
        values = frame[feature.name].where(labelled)
        if feature.kind == "numeric":
            faults.add(lines, absurd_values(values.to_numpy()), partial(_absurd, feature, values))
        if feature.name in required:
            faults.add(lines, values.isna().to_numpy() & labelled, partial(why_required, feature))
    times = None
    if time_column:
        time_text = pa.chunked_array(gathered.time_text)
        times, reading = read_times(time_text, time_column)
        notes.append(f"Read {quoted(time_column)} {reading}.")
        faults.add(
            lines,
            np.isnan(times) & labelled,
            lambda row: f"{quoted(time_text[row].as_py())} in {quoted(time_column)} is not a date",
        )

    bad = faults.among(lines)
    if bad.any():
        rows = counted(int(bad.sum()), "bad row")
        if not skip_bad_rows or bad.all():
            needed = bad.all() or IS_A_BOUND in faults.describe()
            way_on = "" if needed else ", or pass --skip-bad-rows to go on without them"
            raise DataError(f"{file.name} has {rows}:\n{faults.describe()}\nMend them{way_on}.")
        notes.append(f"Skipped {rows}:\n{faults.describe()}")
    if unlabelled := int((~labelled & ~bad).sum()):
        notes.append(f"Skipped {counted(unlabelled, 'row')} with no {quoted(target.column)}.")
    keep = labelled & ~bad
    if not keep.any():
        raise DataError(f"No usable row has a value in {quoted(target.column)}.")
    groups, group_column = gathered.groups(keep, chosen=bool(group))
    return Dataset(
        features=frame if keep.all() else frame[keep].reset_index(drop=True),
        clicked=clicked[keep],
        weights=single_impressions(keep.sum()),
        times=None if times is None else times[keep],
        skipped=int((~keep).sum()),
        notes=notes,
        groups=groups,
        group_column=group_column,
    )


def _outcomes(
    gathered: "_Gathered", target: Target, lines: Lines, notes: list[str]
) -> tuple[Bools, Bools]:
    """Which rows are clicks, and which have an outcome at all."""
    labels, faults, column = gathered.outcomes.levels(), gathered.faults, quoted(target.column)
    # A bad row's outcome may be another column's cell, or a second header. It counts only
    # where the good rows alone do not show both outcomes.
    bad = faults.among(lines)
    if bad.any() and (labels[~bad].value_counts() > 0).sum() > 1:
        labels[bad] = np.nan
    labels[np.isin(lines, gathered.untrusted)] = np.nan
    labelled = ~labels.isna()
    if (tick := sole_tick(labels, target)) and (blanks := int((~labelled & ~bad).sum())):
        notes.append(
            f"{column} holds only {quoted(tick)}: read {counted(blanks, 'blank')} as no click."
        )
        return labelled, labelled | ~bad
    clicked, strays = read_labels(labels, target, lines, faults.line_word)
    faults.add(
        lines, strays, lambda row: f"{quoted(labels[row])} in {column} is not a yes-or-no outcome"
    )
    return clicked, labelled


class _Gathered:
    """The needed columns of every block, and nothing else of the file."""

    def __init__(
        self,
        columns: FeatureColumns,
        features: Sequence[FeatureSpec],
        target: Target,
        timed: bool,
        id_places: Sequence[int],
    ) -> None:
        self._timed = timed
        self._ids = {place: bytearray() for place in id_places}  # grows in place
        self._columns = columns
        self._numbers: dict[str, list[Floats]] = defaultdict(list)
        self._levels = {f.name: LevelReader(f.column) for f in features if f.kind == "categorical"}
        self.outcomes = LevelReader(target.column)
        self._totals: list[int] = []
        # The lines whose outcome cell holds no outcome.
        self.untrusted: list[int] = []
        self.lines: list[Lines] = []
        self.time_text: list[pa.Array] = []
        self.faults = Faults(columns.source.line_word)

    def add(self, block: Block) -> None:
        columns = self._columns
        if block.totals:
            self._totals += block.totals
            block = block.where(~np.isin(block.lines, block.totals))
        self.lines.append(block.lines)
        for name, values in columns.numbers(block, partial(self.faults.add, block.lines)).items():
            self._numbers[name].append(values)
        for name, reader in self._levels.items():
            reader.add(block.columns[columns.places[name]])
        outcome = block.columns[columns.other_places[0]]
        self.outcomes.add(outcome)
        self.untrusted += [*block.misshapen, *block.lines[outcome.uncalculated()]]
        if self._timed:
            self.time_text.append(block.columns[columns.other_places[1]].text)
        for place, ids in self._ids.items():
            ids.extend(hashed(block.columns[place].text).data)

    def groups(self, keep: Bools, chosen: bool) -> tuple[NDArray[np.intp] | None, str | None]:
        """Of several id columns, the one with the largest groups: a visitor's, not an order's."""
        found = []
        for place in list(self._ids):
            ids = np.frombuffer(self._ids.pop(place), np.uint64)
            if (codes := group_codes(ids if keep.all() else ids[keep], chosen)) is not None:
                found.append((codes, self._columns.source.header[place].strip()))
        return min(found, key=lambda pair: pair[0].max()) if found else (None, None)

    def frame(self) -> pd.DataFrame:
        values = {
            name: self._levels[name].levels()
            if name in self._levels
            else np.concatenate(self._numbers.pop(name))
            for name in self._columns.places
        }
        return pd.DataFrame(values, copy=False)

    def notes(self) -> list[str]:
        notes = [f"Read as {self._columns.description()}."]
        if self._totals:
            where = f"on {self.faults.line_word} {min(self._totals)}"
            count = len(self._totals)
            totals = "the total" if count == 1 else f"{count:,} totals, the first"
            notes.append(f"Left out {totals} {where}.")
        return notes


def _absurd(feature: FeatureSpec, values: pd.Series, row: int) -> str:
    return (
        f"{figure(values[row])} in {quoted(feature.column)} is absurdly far from the usual "
        f"{figure(values.median())}; was a decimal point lost, or is it a code for unknown?"
    )
