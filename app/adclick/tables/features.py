"""A model's feature columns in an opened table, and what is wrong with their cells."""

from collections.abc import Sequence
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
        wanted += [Wanted(column) for column in others]
        wanted = renamed(wanted, table.renamed)
        self.source = table.open(wanted)
        if isinstance(table, TableFile):
            check_named(self.source.header, wanted)

        wanted_features = wanted[: len(features)]
        wanted_others = wanted[len(features) :]
        # A trained model's optional features may have no column, which counts as empty cells.
        self._absent: list[FeatureSpec] = []
        present: list[FeatureSpec] = []
        to_find: list[Wanted] = []
        for feature, one in zip(features, wanted_features, strict=True):
            is_only_one_left = len(self._absent) == len(features) - 1
            if self._is_left_out(feature, one) and not is_only_one_left:
                self._absent.append(feature)
            else:
                present.append(feature.model_copy(update={"column": one.column}))
                to_find.append(one)

        places = self._find(to_find + wanted_others, advice)
        # Each feature's place by its name, and the places of the `others` in their order.
        self.places = {feature.name: places[index] for index, feature in enumerate(present)}
        self.other_places = places[len(present) :]
        count_places = [self.other_places[others.index(column)] for column in counts]
        self.decimal = table.decimal or self._decimal_sign(present, count_places)
        self._make_readers(present)

    def _is_left_out(self, feature: FeatureSpec, wanted: Wanted) -> bool:
        """Tells whether the table has no column for the feature, and need not have one."""
        # A column that the user renamed has no feature's name, and so must be found.
        if not feature.optional or not wanted.name:
            return False
        return not wanted.places(self.source.header)

    def _find(self, wanted: Sequence[Wanted], advice: str | None) -> list[int]:
        header = self.source.header
        if any(len(places) > 1 for places in places_of(wanted, header)):
            header = header_without_copies(self.source)
        return find_columns(header, wanted, advice)

    def _decimal_sign(self, features: Sequence[FeatureSpec], count_places: list[int]) -> str:
        numeric = [feature for feature in features if feature.kind == "numeric"]
        number_places = [self.places[feature.name] for feature in numeric]
        return decide_decimal(self.source, number_places + count_places, count_places)

    def _make_readers(self, features: Sequence[FeatureSpec]) -> None:
        self._readers: dict[str, NumberColumn | CategoryColumn] = {}
        # The readers of the numeric features, by name.
        self.numbers: dict[str, NumberColumn] = {}
        # A trained model's categories, by their places.
        self.categories: dict[int, Categorical] = {}
        for feature in features:
            name = feature.name
            if feature.kind == "numeric":
                self.numbers[name] = number_column(feature, self.decimal)
                self._readers[name] = self.numbers[name]
            else:
                self._readers[name] = CategoryColumn(feature)
            if isinstance(feature, Categorical):
                self.categories[self.places[name]] = feature

    def description(self, spend: NumberColumn | None = None) -> str:
        """Returns a phrase that tells the user how the blocks so far were read."""
        timed = [column.column for column in self.numbers.values() if column.has_durations]
        minutes = f", durations in {listed(timed)} as minutes" if timed else ""
        sign = on_decimal_sign(self.decimal, self.numbers.values(), spend)
        return f"{self.source.description}, {sign}{minutes}"

    def add(self, block: Block, complain: Complain) -> None:
        complain(block.is_misshapen, lambda row: block.misshapen[block.lines[row]])
        for place in [*self.places.values(), *self.other_places]:
            self._check_types(block, place, complain)
        for name, reader in self._readers.items():
            cells = block.columns[self.places[name]]
            reader.add(cells, complain)

    def take(self) -> dict[str, Any]:
        """Returns floats or a pandas category for each feature, with NaN for no usable value."""
        values: dict[str, Any] = {name: reader.take() for name, reader in self._readers.items()}
        first_column = next(iter(values.values()))
        empty = np.full(len(first_column), np.nan)
        for feature in self._absent:
            if feature.kind == "numeric":
                values[feature.name] = empty
            else:
                values[feature.name] = pd.Categorical(empty, categories=[])
        return values

    def spellings(self) -> dict[str, list[str]]:
        """Returns each category's distinct cells in the blocks that were last taken."""
        spellings = {}
        for name, reader in self._readers.items():
            if isinstance(reader, CategoryColumn):
                spellings[name] = reader.texts
        return spellings

    def _check_types(self, block: Block, place: int, complain: Complain) -> None:
        cells = block.columns[place]
        column = quoted(self.source.header[place].strip())
        unreadable = cells.first_without_reading()
        if unreadable:
            where = self.source.locate(block.lines[unreadable.row])
            raise DataError(
                f"{column} holds {unreadable.content} on {where}. A cell "
                "must be one number, text, date, duration, or true or false."
            )
        complain(
            cells.uncalculated(),
            lambda row: f"{column} is a formula with no stored result; open and save the workbook",
        )


def renamed(wanted: list[Wanted], pairs: Sequence[str]) -> list[Wanted]:
    """Returns the wanted columns, under the names that the user's NAME=COLUMN pairs give them."""
    wanted = list(wanted)
    for pair in pairs:
        name, _, column = pair.partition("=")
        meant = [index for index, one in enumerate(wanted) if one.places([name])]
        if not meant or not column:
            names = listed([one.name or one.column for one in wanted])
            raise DataError(f"{option('column')} takes NAME=COLUMN, where NAME is one of {names}.")
        wanted[meant[0]] = Wanted(column)
    return wanted


def check_filled(feature: FeatureSpec, values: pd.Series, complain: Complain) -> None:
    """Complains of the empty cells in a trained model's feature, if training saw none."""
    if isinstance(feature, Numeric | Categorical) and not feature.accepts_null:
        why = "is empty, and the model saw no empty cell there in training"
        complain(values.isna().to_numpy(), lambda row: f"{quoted(feature.column)} {why}")
