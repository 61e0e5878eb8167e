"""What every kind of term can do."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Numeric
from adclick.model.record import Record
from adclick.model.steps import Step

# By input's name: its value in one row, or an array of its values in many.
Values = Mapping[str, Any]


class Term(Record):
    inputs: tuple[str, ...]

    @property
    @abstractmethod
    def width(self) -> int:
        """How many coefficients a fit finds for it."""

    @abstractmethod
    def one(self, row: Values) -> float:
        """What the term adds to the log-odds of a row."""

    @abstractmethod
    def many(self, columns: Values) -> Floats: ...

    @abstractmethod
    def design(self, columns: Values) -> Any:
        """A matrix, dense or sparse, with a column for each coefficient."""

    def penalty(self) -> Any:
        """The quadratic form of the coefficients that a fit keeps small."""
        from scipy.sparse import eye_array  # only training needs SciPy

        return eye_array(self.width)

    @abstractmethod
    def fitted(self, coefficients: Floats) -> Self: ...

    @abstractmethod
    def exported(self) -> tuple[Step, list[float]]:
        """The pipeline's transformer for the inputs' values, and the weights of its columns."""

    def rounded(self) -> tuple[Self, float]:
        """Without any visitor's exact value; and how much less it then adds to every row."""
        return self, 0.0


def indicators(codes: Codes, width: int, values: Any = True) -> Any:
    """A sparse matrix with one value in each row, in the column of its code."""
    from scipy.sparse import csr_array

    starts = np.arange(len(codes) + 1, dtype=np.int32)  # SGDClassifier takes no wider indices
    content = np.ones(len(codes), bool) * values, codes.astype(np.int32), starts
    return csr_array(content, (len(codes), width))


def rounded_quantiles(number: Numeric, values: Floats, weights: Floats, parts: int) -> list[float]:
    """The cuts into equal parts. Each would otherwise be a visitor's exact value."""
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows := rows[:: len(rows) // 200_000 + 1]):
        return []
    shares = np.arange(1, parts) / parts
    cuts = np.quantile(values[rows], shares, weights=weights[rows], method="inverted_cdf")
    return sorted(set(map(number.shown, cuts)))
