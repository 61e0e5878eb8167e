"""A model's feature columns in an opened file, and what is wrong with their cells."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from adclick.errors import DataError
from adclick.ingest.blocks import Block, Source
from adclick.ingest.categories import rounded_ids
from adclick.ingest.cells import Cells
from adclick.ingest.currency import ColumnCurrency
from adclick.ingest.header import Wanted, find_columns
from adclick.ingest.numbers import decide_decimal, read_numbers, why_unreadable
from adclick.ingest.source import TableFile
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import Categorical, FeatureSpec
from adclick.text import listed, quoted

MODEL_ADVICE = "The model needs the columns that it was trained on. Rename the file's to match."

# Told which rows of a block are at fault, and how to say why for one of them.
Complain = Callable[[Bools, Callable[[int], str]], None]


class FeatureColumns:
    def __init__(
        self, file: TableFile, features: Sequence[FeatureSpec], others: Sequence[str], advice: str
    ) -> None:
        wanted = [Wanted(feature.column, feature.name) for feature in features]
        wanted += map(Wanted, others)
        self.source: Source = file.open(wanted)
        places = find_columns(self.source.header, wanted, advice)
        self.places = {feature.name: at for feature, at in zip(features, places, strict=False)}
        self.other_places = places[len(features) :]
        self._categorical = [feature for feature in features if feature.kind == "categorical"]
        self._durations: list[str] = []
        self._numeric = [feature for feature in features if feature.kind == "numeric"]
        self._currencies = {feature.name: ColumnCurrency() for feature in self._numeric}
        self._decimal = file.decimal or decide_decimal(
            self.source, [self.places[feature.name] for feature in self._numeric]
        )

    def description(self) -> str:
        """How the blocks so far were read."""
        minutes = f", durations in {listed(self._durations)} as minutes" if self._durations else ""
        return f'{self.source.description}, decimal sign "{self._decimal}"{minutes}'

    def numbers(self, block: Block, complain: Complain) -> dict[str, Floats]:
        """Checks each used column, and gives the numeric ones, with NaN for no usable value."""
        complain(
            np.isin(block.lines, list(block.misshapen)),
            lambda row: block.misshapen[block.lines[row]],
        )
        for place in [*self.places.values(), *self.other_places]:
            self._check_types(block, place, complain)
        for feature in self._categorical:
            cells = block.columns[self.places[feature.name]]
            levels = feature.levels if isinstance(feature, Categorical) else []
            complain(rounded_ids(cells, levels), partial(_why_rounded, feature, cells))
        return {feature.name: self._numbers(feature, block, complain) for feature in self._numeric}

    def _check_types(self, block: Block, place: int, complain: Complain) -> None:
        cells, column = block.columns[place], quoted(self.source.header[place].strip())
        if found := cells.first_without_reading():
            row, kind = found
            raise DataError(
                f"{column} holds {kind} on {self.source.line_word} {block.lines[row]:,}. A cell "
                "must be one number, text, date, duration, or true or false."
            )
        complain(
            cells.uncalculated(),
            lambda row: f"{column} is a formula with no stored result; open and save the workbook",
        )

    def _numbers(self, feature: FeatureSpec, block: Block, complain: Complain) -> Floats:
        cells = block.columns[self.places[feature.name]]
        timed = feature.column in self._durations
        values, unreadable, signs, has_durations = read_numbers(cells, self._decimal, timed)
        if has_durations and not timed:
            self._durations.append(feature.column)
        currency = self._currencies[feature.name]
        foreign = currency.foreign(signs)
        negative = (values < 0) & feature.never_negative

        def why(row: int) -> str:
            text = cells.text[row].as_py().strip()
            if foreign[row]:
                cause = f"is not in the column's currency, {currency.sign}; convert it"
            else:
                cause = "is below zero" if negative[row] else why_unreadable(text, self._decimal)
            return f"{quoted(text)} in {quoted(feature.column)} {cause}"

        complain(unreadable | negative | foreign, why)
        return np.where(negative | foreign, np.nan, values)


def _why_rounded(feature: FeatureSpec, cells: Cells, row: int) -> str:
    return (
        f"{quoted(cells.text[row].as_py())} in {quoted(feature.column)} is an id that a "
        "spreadsheet rounded; export it again, and keep the column as text"
    )


def why_required(feature: FeatureSpec, row: int) -> str:
    return f"{quoted(feature.column)} is empty, and the model saw no empty cell there in training"
