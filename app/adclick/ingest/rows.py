"""A model's feature columns in an opened file, and what is wrong with their cells."""

from collections.abc import Callable, Sequence

import numpy as np

from adclick.features import FeatureSpec
from adclick.ingest.blocks import Block, Source
from adclick.ingest.currency import ColumnCurrency
from adclick.ingest.header import Wanted, find_columns
from adclick.ingest.numbers import decide_decimal, read_numbers, why_unreadable
from adclick.ingest.source import TableFile
from adclick.scoring import Bools, Floats
from adclick.text import quoted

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
        self._numeric = [feature for feature in features if feature.kind == "numeric"]
        self._currencies = {feature.name: ColumnCurrency() for feature in self._numeric}
        self._decimal = file.decimal or decide_decimal(
            self.source, [self.places[feature.name] for feature in self._numeric]
        )
        self.description = f'{self.source.description}, decimal sign "{self._decimal}"'

    def numbers(self, block: Block, complain: Complain) -> dict[str, Floats]:
        """The block's numeric features. Cells that are empty or at fault are NaN."""
        complain(
            np.isin(block.lines, list(block.misshapen)),
            lambda row: block.misshapen[block.lines[row]],
        )
        return {feature.name: self._numbers(feature, block, complain) for feature in self._numeric}

    def _numbers(self, feature: FeatureSpec, block: Block, complain: Complain) -> Floats:
        cells = block.columns[self.places[feature.name]]
        values, unreadable, signs = read_numbers(cells, self._decimal)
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


def why_required(feature: FeatureSpec, row: int) -> str:
    return f"{quoted(feature.column)} is empty, and the model saw no empty cell there in training"
