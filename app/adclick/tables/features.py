"""A model's feature columns in an opened table, and what is wrong with their cells."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from adclick.errors import DataError, option
from adclick.model.inputs import Categorical, FeatureSpec, Numeric
from adclick.tables.blocks import Block, Complain
from adclick.tables.columns.categories import CategoryColumn
from adclick.tables.columns.numbers import (
    NumberColumn,
    decide_decimal,
    number_column,
    on_decimal_sign,
)
from adclick.tables.header import (
    Wanted,
    check_named,
    find_columns,
    header_without_copies,
    places_of,
)
from adclick.tables.source import Table, TableFile
from adclick.text import listed, quoted


class FeatureColumns:
    """Opens a table, finds the features and the `others` in its header, and reads the features.

    `add` checks a block, and `take` hands over the values of the blocks that were added since.
    """

    def __init__(
        self,
        table: Table,
        features: Sequence[FeatureSpec],
        others: Sequence[str],
        advice: str | None = None,
        counts: Sequence[str] = (),
    ) -> None:
        """Opens the table. `counts` names those of the `others` that hold whole numbers.

        `advice` ends the error about a missing column. The default assumes a trained model.
        """
        if table.decimal not in (None, ".", ","):
            raise DataError(f'{option("decimal")} takes "." or ",".')
        wanted = [Wanted(feature.column, feature.name) for feature in features]
        wanted = renamed([*wanted, *map(Wanted, others)], table.renamed)
        features = [
            feature.model_copy(update={"column": found.column})
            for feature, found in zip(features, wanted, strict=False)
        ]
        self.source = table.open(wanted)
        if isinstance(table, TableFile):
            check_named(self.source.header, wanted)
        header = self.source.header
        # A trained model's optional features may have no column, which counts as empty cells.
        self._absent = [
            feature
            for feature, column in zip(features, wanted, strict=False)
            if feature.optional and column.name and not column.places(header)
        ][: len(features) - 1]
        wanted = [w for w, f in zip_longest(wanted, features) if f not in self._absent]
        features = [feature for feature in features if feature not in self._absent]
        if any(len(places) > 1 for places in places_of(wanted, header)):
            header = header_without_copies(self.source)
        places = find_columns(header, wanted, advice)
        self.places = {feature.name: at for feature, at in zip(features, places, strict=False)}
        self.other_places = places[len(features) :]
        numeric = [feature for feature in features if feature.kind == "numeric"]
        whole = [self.other_places[others.index(column)] for column in counts]
        self.decimal = table.decimal or decide_decimal(
            self.source, [*(self.places[feature.name] for feature in numeric), *whole], whole
        )
        self.numbers = {feature.name: number_column(feature, self.decimal) for feature in numeric}
        self._columns = {f.name: self.numbers.get(f.name) or CategoryColumn(f) for f in features}
        # A trained model's categories, by their places.
        self.categories = {self.places[f.name]: f for f in features if isinstance(f, Categorical)}

    def description(self, spend: NumberColumn | None = None) -> str:
        """Returns a phrase that tells the user how the blocks so far were read."""
        timed = [column.column for column in self.numbers.values() if column.has_durations]
        minutes = f", durations in {listed(timed)} as minutes" if timed else ""
        sign = on_decimal_sign(self.decimal, self.numbers.values(), spend)
        return f"{self.source.description}, {sign}{minutes}"

    def add(self, block: Block, complain: Complain) -> None:
        complain(
            np.isin(block.lines, list(block.misshapen)),
            lambda row: block.misshapen[block.lines[row]],
        )
        for place in [*self.places.values(), *self.other_places]:
            self._check_types(block, place, complain)
        for name, column in self._columns.items():
            column.add(block.columns[self.places[name]], complain)

    def take(self) -> dict[str, Any]:
        """Returns floats or a pandas category for each feature, with NaN for no usable value."""
        values = {name: column.take() for name, column in self._columns.items()}
        empty = np.full(len(next(iter(values.values()))), np.nan)
        return values | {
            f.name: empty if f.kind == "numeric" else pd.Categorical(empty, [])
            for f in self._absent
        }

    def _check_types(self, block: Block, place: int, complain: Complain) -> None:
        cells, column = block.columns[place], quoted(self.source.header[place].strip())
        if found := cells.first_without_reading():
            row, kind = found
            raise DataError(
                f"{column} holds {kind} on {self.source.locate(block.lines[row])}. A cell "
                "must be one number, text, date, duration, or true or false."
            )
        complain(
            cells.uncalculated(),
            lambda row: f"{column} is a formula with no stored result; open and save the workbook",
        )


def renamed(wanted: list[Wanted], pairs: Sequence[str]) -> list[Wanted]:
    """Returns the wanted columns, under the names that the user's NAME=COLUMN pairs give them."""
    for pair in pairs:
        name, _, column = pair.partition("=")
        place = next((n for n, one in enumerate(wanted) if one.places([name])), None)
        if place is None or not column:
            names = listed([one.name or one.column for one in wanted])
            raise DataError(f"{option('column')} takes NAME=COLUMN, where NAME is one of {names}.")
        wanted[place] = Wanted(column)
    return wanted


def check_filled(feature: FeatureSpec, values: pd.Series, complain: Complain) -> None:
    """Complains of the empty cells in a trained model's feature, if training saw none."""
    if isinstance(feature, Numeric | Categorical) and not feature.accepts_null:
        why = "is empty, and the model saw no empty cell there in training"
        complain(values.isna().to_numpy(), lambda row: f"{quoted(feature.column)} {why}")
