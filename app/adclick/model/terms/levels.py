"""A category, with a weight for each level."""

from array import array
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Categorical
from adclick.model.steps import Step, one_hot
from adclick.model.terms.term import Term, Values, indicators


class Levels(Term):
    """`weights` follows the input's levels, and ends with an empty cell's and any other level's."""

    kind: Literal["levels"] = "levels"
    # Whether empty cells were too few for a weight of their own.
    pools_empty: bool
    weights: list[float]

    @classmethod
    def of(cls, category: Categorical, pools_empty: bool) -> Self:
        weights = [0.0] * (len(category.levels) + 2)
        return cls(inputs=(category.name,), pools_empty=pools_empty, weights=weights)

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

    def design(self, columns: Values) -> Any:
        return indicators(np.minimum(columns[self.inputs[0]], self.width - 1), self.width)

    def fitted(self, coefficients: Floats) -> Self:
        weights = np.pad(coefficients, (0, int(self.pools_empty)), "edge").tolist()
        return type(self)(inputs=self.inputs, pools_empty=self.pools_empty, weights=weights)

    def exported(self) -> tuple[Step, list[float]]:
        return one_hot(list(range(len(self.weights)))), self.weights
