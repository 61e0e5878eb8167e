"""What every kind of term can do."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from adclick.model.arrays import Codes, Floats
from adclick.model.record import Record
from adclick.model.steps import Step

# By input's name: its value in one row, or an array of its values in many.
Values = Mapping[str, Any]


class Term(Record):
    inputs: tuple[str, ...]

    @abstractmethod
    def one(self, row: Values) -> float:
        """What the term adds to the log-odds of a row."""

    @abstractmethod
    def many(self, columns: Values) -> Floats: ...

    @abstractmethod
    def design(self, columns: Values) -> Any:
        """The matrix, dense or sparse, for whose columns a fit finds coefficients."""

    @abstractmethod
    def fitted(self, coefficients: Floats) -> Self: ...

    @abstractmethod
    def exported(self) -> tuple[Step, list[float]]:
        """The pipeline's transformer for the inputs' values, and the weights of its columns."""

    def rounded(self) -> tuple[Self, float]:
        """Without any visitor's exact value; and how much less it then adds to every row."""
        return self, 0.0


def indicators(codes: Codes, width: int) -> Any:
    """A sparse matrix with a 1 in each row, in the column of its code."""
    from scipy.sparse import csr_array  # only training needs it

    starts = np.arange(len(codes) + 1, dtype=np.int32)  # SGDClassifier takes no wider indices
    return csr_array((np.ones(len(codes)), codes.astype(np.int32), starts), (len(codes), width))
