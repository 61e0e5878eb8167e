"""Scoring a file or a DataFrame. Every row gets a prediction, or the reason that it has none."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import AdclickError, DataError, option
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.inputs import Categorical, Numeric
from adclick.model.scorer import Scorer, probabilities_of
from adclick.registry.card import Card
from adclick.scoring.likeliest import OrderCheck, likeliest
from adclick.scoring.writers import Blocks, check_workbook_rows, in_slices, is_workbook, write_table
from adclick.tables.blocks import Block, Cells, Faults, Source, Why
from adclick.tables.columns.categories import may_be_a_rounded_id
from adclick.tables.columns.numbers import decide_decimal
from adclick.tables.features import FeatureColumns, check_filled
from adclick.tables.formats.frame import TableFrame, column_name
from adclick.tables.header import Wanted, places_of
from adclick.tables.labels import is_total_label
from adclick.tables.source import Progress, Table, TableFile, no_progress
from adclick.tables.totals import without_double_counts
from adclick.text import listed, quoted, unused_name

A_TOTAL = "a total, not a visitor"
# Up to so many rows, finding the distinct cells takes longer than reading them all.
_FEW_ROWS = 100
_ALWAYS_ADDED = {
    "probability": "float64",
    "prediction": "int8",
    "not_scored": "string",
    "out_of_range": "string",
}


class _Refusals:
    """The rows of a block that get no prediction, each with the first reason that was found."""

    def __init__(self, rows: int) -> None:
        self.mask = np.zeros(rows, dtype=bool)
        self.reasons: dict[int, str] = {}

    def add(self, at_fault: Bools, why: Why) -> None:
        for row in np.flatnonzero(at_fault & ~self.mask).tolist():
            self.reasons[row] = why(row)
            self.mask[row] = True


@dataclass(frozen=True)
class AddedColumns:
    """The names that the added columns have in the output, where the table may have taken some."""

    probability: str
    prediction: str
    not_scored: str
    out_of_range: str
    # Those that an option asked for: the best level, and the most to bid.
    optional: list[str]

    @classmethod
    def of(cls, schema: pa.Schema, header: Sequence[str] = ()) -> "AddedColumns":
        names = {name: unused_name(name, header) for name in schema.names}
        always = {name: names.pop(name) for name in _ALWAYS_ADDED}
        return cls(**always, optional=list(names.values()))

    @property
    def in_order(self) -> list[str]:
        always = [self.probability, self.prediction, self.not_scored, self.out_of_range]
        return always + self.optional


@dataclass
class Tally:
    """What was scored so far, for the summary that the user gets."""

    added_columns: AddedColumns
    description: str = ""
    rows: int = 0
    not_scored: int = 0
    # Why the first of those rows has no prediction.
    first_reason: str | None = None
    out_of_range: Counter[str] = field(default_factory=Counter)
    # This check is set only where the likeliest rows are asked for.
    order: OrderCheck | None = None

    def count(self, refusals: _Refusals, unseen: Mapping[str, Bools]) -> None:
        """Counts a block's rows. `unseen` has those out of range, by the feature's name."""
        self.rows += len(refusals.mask)
        self.not_scored += len(refusals.reasons)
        if refusals.reasons and self.first_reason is None:
            first_row = min(refusals.reasons)
            self.first_reason = refusals.reasons[first_row]
        for name, flagged in unseen.items():
            if flagged.any():
                self.out_of_range[name] += int(flagged.sum())


class Scoring:
    """Works out the columns that are added to each block of rows.

    `choose` names a category whose best level is wanted, and `click_value` adds a highest bid.
    """

    def __init__(
        self,
        card: Card,
        threshold: float,
        choose: str | None = None,
        click_value: float | None = None,
    ) -> None:
        if click_value is not None and not 0 <= click_value < 1e15:
            raise AdclickError(f"{option('click_value')} takes an amount of 0 or more.")
        self.card = card
        self._click_value = click_value
        self.threshold = threshold
        self._chosen = None if choose is None else category_named(card, choose)
        # The features that the table must hold.
        self.given = [feature for feature in card.features if feature is not self._chosen]
        added = dict(_ALWAYS_ADDED)
        if self._chosen:
            added[f"best_{self._chosen.name}"] = "string"
        if click_value is not None:
            added["max_bid"] = "float64"
        self.added = pa.schema(added)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.card.features, self.card.parameters)

    def score(self, block: Block, columns: FeatureColumns, tally: Tally) -> list[pa.Array]:
        """Returns the block's added columns, in the order of `added`, and updates the tally."""
        rows = len(block.lines)
        refusals = _Refusals(rows)
        values = self._read(block, columns, refusals)
        refused = refusals.mask

        optional_columns = []
        if self._chosen:
            best_levels = self._fill_in_best_levels(values, self._chosen, refused)
            optional_columns.append(best_levels)
        probabilities, flags = self._scorer.score_and_flag(values)
        if self._click_value is not None:
            bids = probabilities * self._click_value
            optional_columns.append(pa.array(bids, mask=refused))

        unseen = {name: flagged & ~refused for name, flagged in flags.items()}
        tally.count(refusals, unseen)
        if tally.order:
            tally.order.add(values, probabilities[~refused], unseen)
        predictions = (probabilities >= self.threshold).astype(np.int8)
        return [
            pa.array(probabilities, mask=refused),
            pa.array(predictions, mask=refused),
            _texts_at(refusals.reasons, rows),
            _texts_at(_flagged_names(unseen), rows),
            *optional_columns,
        ]

    def _read(self, block: Block, columns: FeatureColumns, refusals: _Refusals) -> pd.DataFrame:
        """Returns the features' values, and refuses each row that is a total or has a bad cell."""
        refusals.add(block.is_total, lambda row: A_TOTAL)
        columns.add(block, refusals.add)
        index = pd.RangeIndex(len(block.lines))
        values = pd.DataFrame(columns.take(), index, copy=False)
        for feature in self.given:
            check_filled(feature, values[feature.name], refusals.add)
        return values

    def _fill_in_best_levels(
        self, values: pd.DataFrame, category: Categorical, refused: Bools
    ) -> pa.Array:
        """Adds each row's best level to the `values`, and returns those levels as a column."""
        best = self._scorer.best_levels(values, category)
        codes = np.broadcast_to(best, len(values))
        values[category.name] = pd.Categorical.from_codes(codes, category.levels)
        names = pa.array(category.levels)
        return names.take(pa.array(codes, mask=refused))


def _flagged_names(flags: Mapping[str, Bools]) -> dict[int, str]:
    """Returns, for each row with any flag, the names of its flagged features as one text."""
    names: dict[int, str] = {}
    for name, flagged in flags.items():
        for row in np.flatnonzero(flagged).tolist():
            names[row] = f"{names[row]} {name}" if row in names else name
    return names


def _texts_at(by_row: dict[int, str], rows: int) -> pa.Array:
    """Returns a text column that is null in all but the few rows in `by_row`."""
    texts = pa.array(by_row.values(), pa.string())
    # Each row's place among the texts, or -1 for none.
    places = np.full(rows, -1, np.int32)
    places[list(by_row)] = np.arange(len(by_row))
    return texts.take(pa.array(places, mask=places < 0))


def category_named(card: Card, name: str) -> Categorical:
    categories = [
        feature for feature in card.features if isinstance(feature, Categorical) and feature.levels
    ]
    for category in categories:
        if Wanted(category.column, category.name).places([name]):
            return category
    known = listed([category.name for category in categories]) or "none"
    raise AdclickError(
        f"{option('choose')} takes a category of the model, not {quoted(name)}. It has {known}."
    )


def count_places(card: Card, header: Sequence[str]) -> list[int]:
    """Returns the places of the clicks and impressions that the model learned from, or none."""
    impressions = card.training.impressions_column
    if not impressions:
        return []
    found = _sole_places([Wanted(card.target.column), Wanted(impressions)], header)
    return found or []


def _sole_places(wanted: Sequence[Wanted], header: Sequence[str]) -> list[int] | None:
    """Returns the place of each wanted column, or None if one is missing or stands twice."""
    found = places_of(wanted, header)
    if any(len(places) != 1 for places in found):
        return None
    return [places[0] for places in found]


def _decimal_sign(
    table: Table, columns: FeatureColumns, places: Sequence[int], counts: Sequence[int]
) -> str:
    """Returns the decimal sign of the columns at `places`, or in doubt that of the features.

    No score depends on those columns, so doubt about their style must not stop the scoring.
    """
    if places and not table.decimal:
        with suppress(DataError):
            return decide_decimal(columns.source, places, counts)
    return columns.decimal


def as_in_training(table: Table, columns: FeatureColumns, card: Card) -> Source:
    """Returns the rows as training would see them: totals marked, a pivot's names filled down."""
    counts = count_places(card, columns.source.header)
    decimal = _decimal_sign(table, columns, counts, counts)
    return without_double_counts(
        columns.source, counts, decimal, columns.categories, refuses_doubt=False
    )


def predict_file(
    file: TableFile,
    output: Path | None,
    scoring: Scoring,
    top: int | None = None,
    progress: Progress = no_progress,
) -> Tally:
    """Writes every row, or the `top` likeliest, as it came and with its prediction added."""
    columns = FeatureColumns(file, scoring.given, [])
    if output:
        _refuse_overwriting(file, output)
    source = as_in_training(file, columns, scoring.card)
    header = source.header
    places = range(len(header))
    to_workbook = is_workbook(output)
    rows_to_write = top or 0
    if top is None and (output is None or to_workbook):
        # Faults are sought first, as printed rows cannot be taken back and workbooks write slowly.
        rows_to_write = _read_through(columns.source, progress, to_workbook)
    tally = Tally(AddedColumns.of(scoring.added, header))
    if top is not None:
        column_names = {name: header[place] for name, place in columns.places.items()}
        tally.order = OrderCheck(scoring.card, column_names)

    def scored_blocks() -> Iterator[list[Cells]]:
        for block in source.blocks(places):
            if top or not to_workbook:  # Otherwise nearly all of the time goes to writing.
                progress("Scoring", block.share_read)
            added = scoring.score(block, columns, tally)
            given = [block.columns[place] for place in places]
            yield given + [Cells(column) for column in added]
        if tally.order:  # None of the likeliest rows is written before the last block is in.
            tally.order.refuse_if_unordered()

    blocks: Blocks = scored_blocks()
    if top is not None:
        blocks = likeliest(blocks, top, by=len(header))  # The probability is the first added.
    decimal = columns.decimal
    if to_workbook:
        blocks = in_slices(blocks, rows_to_write, progress)
        # A workbook holds every column's numbers, and the features may have shown no sign.
        decimal = _decimal_sign(file, columns, places, count_places(scoring.card, header))
    write_table(output, header + tally.added_columns.in_order, blocks, decimal=decimal)
    tally.description = columns.description()
    return tally


def _refuse_overwriting(file: TableFile, output: Path) -> None:
    if output.exists() and any(map(output.samefile, file.files())):
        raise DataError(
            f"The output would overwrite the input. Give {option('output')} another name."
        )


def _read_through(source: Source, progress: Progress, to_workbook: bool) -> int:
    """Reads every row to raise any fault that the file has, and returns their count."""
    rows = 0
    for block in source.blocks(range(len(source.header))):
        progress("Checking", block.share_read)
        rows += len(block.lines)
        if to_workbook:
            check_workbook_rows(rows)
    return rows


def predict_frame(table: TableFrame, scoring: Scoring, details: bool) -> pd.DataFrame:
    """Returns each row's prediction. A bad row is refused, or with `details` gets its reason.

    An export's total is no fault, since its counts prove it. It gets no prediction.
    """
    values = None if details else _clean_values(table, scoring)
    if values is not None:
        return _predict_clean(values, scoring, table.frame.index)

    columns = FeatureColumns(table, scoring.given, [])
    source = as_in_training(table, columns, scoring.card)
    scored = _scored_rows(source, columns, scoring).set_axis(table.frame.index)
    if details:
        return scored.astype({"prediction": "Int64"})

    _refuse_bad_rows(scored["not_scored"], table.name, source, scoring.card)
    # A total's prediction is empty, and only the type with the capital can hold that.
    has_totals = scored["not_scored"].notna().any()
    whole_numbers = "Int64" if has_totals else "int64"
    return scored[["probability", "prediction"]].astype({"prediction": whole_numbers})


def _scored_rows(source: Source, columns: FeatureColumns, scoring: Scoring) -> pd.DataFrame:
    """Returns the added columns of every row."""
    tally = Tally(AddedColumns.of(scoring.added))
    needed = list(columns.places.values())
    batches = []
    for block in source.blocks(needed):
        added = scoring.score(block, columns, tally)
        batches.append(pa.record_batch(added, schema=scoring.added))
    return pa.Table.from_batches(batches, scoring.added).to_pandas()


def _refuse_bad_rows(reasons: pd.Series, name: str, source: Source, card: Card) -> None:
    is_bad = reasons.notna().to_numpy()
    if count_places(card, source.header):
        is_no_total = (reasons != A_TOTAL).to_numpy(bool)
        is_bad = is_bad & is_no_total
    if not is_bad.any():
        return
    faults = Faults(source.locate)
    lines = np.arange(len(reasons))
    faults.add(lines, is_bad, lambda row: reasons.iloc[row])
    raise DataError(
        f"{name} has {faults.describe()}\nMend them, or pass details=True to leave "
        "them unscored, with the reason in the column not_scored."
    )


def _predict_clean(values: dict[str, Any], scoring: Scoring, index: pd.Index) -> pd.DataFrame:
    log_odds = scoring.card.parameters.log_odds(values)
    probabilities = probabilities_of(log_odds)
    predictions = (probabilities >= scoring.threshold).astype(int)
    added = {"probability": probabilities, "prediction": predictions}
    return pd.DataFrame(added, index, copy=False)


def _clean_values(table: TableFrame, scoring: Scoring) -> dict[str, Any] | None:
    """Returns the inputs' values, or None if the reader may have anything to parse or to refuse.

    Most frames are clean, and the reader's set-up would take far longer than their scoring.
    """
    frame = table.frame
    has_options = table.renamed or table.decimal or any(frame.index.names)
    if has_options or not len(frame):
        return None
    header = list(map(column_name, frame.columns.tolist()))
    wanted = [Wanted(feature.column, feature.name) for feature in scoring.given]
    places = _sole_places(wanted, header)
    if places is None:
        return None
    may_hold_totals = len(frame) > 2 and count_places(scoring.card, header)
    columns = [column.array for _, column in frame.items()]
    if may_hold_totals or any(map(_has_total_label, columns)):
        return None

    values = {}
    for feature, place in zip(scoring.given, places, strict=True):
        clean: Floats | Codes | None
        if isinstance(feature, Numeric):
            clean = _clean_numbers(feature, columns[place])
        else:
            clean = _clean_codes(feature, columns[place])
        if clean is None:
            return None
        values[feature.name] = clean
    return values


def _has_total_label(column: Any) -> bool:
    """Tells whether the column's first or last cell is a word such as "Total"."""
    if column.dtype.kind != "O":
        return False
    ends = (column[0], column[-1])
    return any(isinstance(cell, str) and is_total_label(cell) for cell in ends)


def _clean_numbers(feature: Numeric, column: Any) -> Floats | None:
    if column.dtype.name not in ("float64", "int64"):
        return None
    numbers = feature.without_codes(np.asarray(column, float))
    lowest = max(feature.lowest, feature.plausible.low)
    in_range = (numbers >= lowest) & (numbers <= feature.plausible.high)
    if in_range.all():
        return numbers
    others_are_empty = np.isnan(numbers[~in_range]).all()
    return numbers if feature.accepts_null and others_are_empty else None


def _clean_codes(feature: Categorical, column: Any) -> Codes | None:
    if column.dtype.name not in ("str", "int64", "category"):
        return None
    if len(column) > _FEW_ROWS:
        rows, distinct = column.factorize(use_na_sentinel=False)
    else:
        rows = slice(None)
        distinct = column
    # Only NaN differs from itself.
    cells = [None if cell != cell else cell for cell in distinct.tolist()]
    if not {str, int, NoneType}.issuperset(map(type, cells)):
        return None
    codes, are_new = feature.read_all(cells)
    for place in np.flatnonzero(are_new):
        if may_be_a_rounded_id(str(cells[place])):
            return None
    empty_code = len(feature.levels)
    if not feature.accepts_null and empty_code in codes:
        return None
    return np.asarray(codes[rows])
