"""The likeliest rows of a table, and whether the model knows enough to put them in order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import Categorical, Feature
from adclick.registry.card import Card
from adclick.scoring.writers import as_type, common_type
from adclick.tables.blocks import Cells
from adclick.text import exact, listed, quoted

_SHOWN = 5
# A value that this share of the rows has, such as a new ad, moves them all alike.
_NEARLY_ALL = 0.9
_ROUNDING_ERROR = 1e-9


def likeliest(blocks: Iterable[Sequence[Cells]], count: int, by: int) -> Iterator[Sequence[Cells]]:
    """Yields one block of the `count` rows with the highest probabilities, read from column `by`.

    Only those and one block are held at once. Ties keep their order, and unscored rows are dropped.
    """
    kept: Sequence[Cells] = []
    for block in blocks:
        kept = list(map(_joined, kept, block)) if kept else block
        probabilities = np.asarray(kept[by].values, float)
        order = np.argsort(-probabilities, kind="stable")[:count]
        best = order[~np.isnan(probabilities[order])]
        kept = [cells.take(best) for cells in kept]
    if kept:
        yield kept


def _joined(first: Cells, second: Cells) -> Cells:
    """Returns one column of both. Whole numbers stay numbers when fractions follow them."""
    parts = [first.values, second.values]
    has_list = any(isinstance(part, list) for part in parts)
    if has_list or first.values.type == second.values.type:
        return first.followed_by(second)
    wanted = common_type(lambda: parts)
    return Cells(pa.concat_arrays([as_type(part, wanted) for part in parts]))


class OrderCheck:
    """A check that the model can still rank rows when some features' values are mostly unseen.

    It compares two variances of the log-odds: what those features gave in training, and what these
    scores have. So a column that hardly matters, or that training mostly pooled too, is no fault.
    """

    def __init__(self, card: Card, column_names: Mapping[str, str]) -> None:
        self._card = card
        self._column_names = column_names
        self._rows = 0
        # These are sums of the scored rows' log-odds.
        self._sum = 0.0
        self._sum_of_squares = 0.0
        # These are keyed by the feature's name.
        self._unseen_rows = Counter[str]()
        self._commonest_unseen = defaultdict[str, Counter[Any]](Counter)

    def add(self, values: pd.DataFrame, probabilities: Floats, unseen: Mapping[str, Bools]) -> None:
        """Takes in the probabilities of a block's scored rows, and its unseen values."""
        # A probability of exactly 0 or 1 would have infinite log-odds.
        chances = probabilities.clip(1e-300, 1 - 1e-15)
        log_odds = np.log(chances / (1 - chances))
        self._rows += len(log_odds)
        self._sum += log_odds.sum()
        self._sum_of_squares += np.square(log_odds).sum()
        for name, flagged in unseen.items():
            self._unseen_rows[name] += int(flagged.sum())
            # Adding counters drops the levels that have no row.
            commonest = values[name][flagged].value_counts().head(_SHOWN)
            self._commonest_unseen[name] += Counter(commonest.to_dict())

    def refuse_if_unordered(self) -> None:
        """Raises if the variance lost with the unseen features is twice what is left, or more.

        A feature's sway is the standard deviation of what it added to the log-odds in training:

            lost = sum of sway^2 over the unseen features that vary between rows
            left = mean(log_odds^2) - mean(log_odds)^2
        """
        unknown = [feature for feature in self._card.by_sway() if self._is_mostly_unseen(feature)]
        if not unknown or self._rows == 1:
            return
        varying = filter(self._varies, unknown)
        lost = sum(self._card.sway.get(feature.name, 0) ** 2 for feature in varying)
        mean = self._sum / self._rows
        left = self._sum_of_squares / self._rows - mean**2
        if left > lost / 2 + _ROUNDING_ERROR:
            return
        lines = [
            f"{self._card.version} cannot tell which rows are the likeliest, since it never saw "
            "most of their values. Nothing was written.",
            *map(self._both_spellings, unknown),
            "Write the values as the model knows them, or train on a table that has the new ones.",
        ]
        raise DataError("\n".join(lines))

    def _is_mostly_unseen(self, feature: Feature) -> bool:
        return self._unseen_rows[feature.name] > self._rows / 2

    def _varies(self, feature: Feature) -> bool:
        rows_by_value = self._commonest_unseen[feature.name]
        return max(rows_by_value.values()) < _NEARLY_ALL * self._rows

    def _both_spellings(self, feature: Feature) -> str:
        values = [value for value, _ in self._commonest_unseen[feature.name].most_common(_SHOWN)]
        if isinstance(feature, Categorical):
            found = listed(values)
            known = listed(feature.levels, _SHOWN) or "no value"
        else:
            found = "; ".join(map(exact, values))
            known = " to ".join(map(exact, feature.shown_range))
        column = quoted(self._column_names[feature.name])
        return f"{column} has values such as {found}, where the model knows {known}."
