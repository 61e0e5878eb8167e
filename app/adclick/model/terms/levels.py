"""A category, with a weight for each level.

The pool is the last code, which all rare and unseen levels share. The design is one-hot, with a
column for each code. Where empty cells are pooled too, they and the pool share the last column.
"""

from array import array
from functools import cached_property
from typing import Literal, Self

import numpy as np

from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Categorical
from adclick.model.steps import one_hot
from adclick.model.terms.term import (
    FEWEST_LEVEL_ROWS,
    Average,
    Entry,
    Exported,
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
        """Returns the term for these rows, not yet fitted."""
        empty_code = len(category.levels)
        empty_rows = weights[codes == empty_code].sum()
        return cls(
            inputs=(category.name,),
            pools_empty=bool(empty_rows < FEWEST_LEVEL_ROWS),
            weights=[0.0] * (len(category.levels) + 2),
        )

    @property
    def width(self) -> int:
        return len(self.weights) - 1 if self.pools_empty else len(self.weights)

    @cached_property
    def _table(self) -> "array[float]":
        """Returns the weights as a buffer. A cached NumPy array would break the term's `==`."""
        return array("d", self.weights)

    def one(self, row: Values) -> float:
        code: int = row[self.inputs[0]]
        return self.weights[code]

    def many(self, columns: Values) -> Floats:
        codes: Codes = columns[self.inputs[0]]
        return np.frombuffer(self._table)[codes]

    def design(self, columns: Values) -> list[Entry]:
        codes = columns[self.inputs[0]]
        pool_column = self.width - 1
        return [Entry(column=np.minimum(codes, pool_column), value=1)]

    def fitted(self, coefficients: Floats) -> Self:
        weights = coefficients.tolist()
        if self.pools_empty:
            weights.append(weights[-1])
        return self.replacing(weights=weights)

    def coefficients(self) -> Floats:
        return np.array(self.weights[: self.width])

    def widened(self, rows: NewRows) -> Self:
        """Gives a weight to each new level, and to empty cells once there are enough of them."""
        name = self.inputs[0]
        former_codes = rows.former_codes[name]
        empty_code = len(former_codes) - 2
        empty_rows = rows.weights[rows.values[name] == empty_code].sum()
        pools_empty = self.pools_empty and bool(empty_rows < FEWEST_LEVEL_ROWS)

        # A level that leaves the pool starts at the pool's weight, but nothing is known of it.
        weights = np.take(self.weights, former_codes)
        former_pool_column = self.width - 1
        former_columns = np.minimum(former_codes, former_pool_column)
        former_precisions = np.append(self.precisions[:former_pool_column], 0)
        precisions = former_precisions[former_columns]

        # The pool itself stays as well known as it was.
        pool_column = empty_code if pools_empty else empty_code + 1
        precisions[pool_column] = self.precisions[former_pool_column]
        return self.replacing(
            pools_empty=pools_empty,
            weights=weights.tolist(),
            precisions=precisions[: pool_column + 1].tolist(),
        )

    def averaging(self, name: str, average: Average) -> Self:
        weights = np.array(self.weights)
        weights[average.unseen] = average.shares @ weights
        return self.replacing(weights=weights.tolist())

    def exported(self) -> Exported:
        codes = list(range(len(self.weights)))
        return Exported(one_hot(codes), self.weights)

    def sql(self, row: SqlRow) -> str:
        table: dict[tuple[int, ...], float] = {
            (code,): weight for code, weight in enumerate(self.weights)
        }
        return row.look_up(table, row.code(self.inputs[0]))
