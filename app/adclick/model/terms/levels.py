"""A category, with a weight for each level."""

from array import array
from functools import cached_property
from typing import Literal, Self

import numpy as np

from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Categorical
from adclick.model.steps import Step, one_hot
from adclick.model.terms.term import (
    FEWEST_LEVEL_ROWS,
    Average,
    Entry,
    NewRows,
    SqlRow,
    Term,
    Values,
)


class Levels(Term):
    """A category's `weights`: one for each level, then an empty cell's, then any other level's."""

    kind: Literal["levels"] = "levels"
    # Whether empty cells were too few for a weight of their own.
    pools_empty: bool
    # Whether the last weight was learned from rare levels. Otherwise it is the average level's.
    has_learned_pool: bool = False
    weights: list[float]

    @classmethod
    def of(cls, category: Categorical, codes: Codes, weights: Floats) -> Self:
        empty = len(category.levels)
        pools_empty = bool(weights[codes == empty].sum() < FEWEST_LEVEL_ROWS)
        return cls(inputs=(category.name,), pools_empty=pools_empty, weights=[0.0] * (empty + 2))

    @property
    def width(self) -> int:
        return len(self.weights) - self.pools_empty

    @cached_property
    def _table(self) -> "array[float]":
        return array("d", self.weights)

    def one(self, row: Values) -> float:
        code: int = row[self.inputs[0]]
        return self.weights[code]

    def many(self, columns: Values) -> Floats:
        codes: Codes = columns[self.inputs[0]]
        return np.frombuffer(self._table)[codes]

    def design(self, columns: Values) -> list[Entry]:
        return [(np.minimum(columns[self.inputs[0]], self.width - 1), 1)]

    def fitted(self, coefficients: Floats) -> Self:
        weights = np.pad(coefficients, (0, int(self.pools_empty)), "edge").tolist()
        return self.replacing(weights=weights)

    def coefficients(self) -> Floats:
        return np.array(self.weights[: self.width])

    def widened(self, rows: NewRows) -> Self:
        name, pool = self.inputs[0], self.width - 1
        former = rows.former_codes[name]
        empty_rows = rows.weights[rows.values[name] == len(former) - 2].sum()
        pools_empty = self.pools_empty and bool(empty_rows < FEWEST_LEVEL_ROWS)
        # A level that leaves the pool starts at the pool's weight, but nothing is known of it.
        precisions = np.append(self.precisions[:pool], 0)[np.minimum(former, pool)]
        precisions[len(former) - 1 - pools_empty] = self.precisions[pool]
        return self.replacing(
            pools_empty=pools_empty,
            weights=np.take(self.weights, former).tolist(),
            precisions=precisions[: len(former) - pools_empty].tolist(),
        )

    def averaging(self, name: str, average: Average) -> Self:
        weights = np.array(self.weights)
        weights[average.unseen] = average.shares @ weights
        return self.replacing(weights=weights.tolist())

    def exported(self) -> tuple[Step, list[float]]:
        return one_hot(list(range(len(self.weights)))), self.weights

    def sql(self, row: SqlRow) -> str:
        table: dict[tuple[int, ...], float] = {(code,): w for code, w in enumerate(self.weights)}
        return row.look_up(table, row.code(self.inputs[0]))
