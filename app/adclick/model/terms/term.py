"""The base class of a model's terms, and what the kinds of term share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from pydantic import Field

from adclick.model.arrays import Codes, Floats, spread_over
from adclick.model.inputs import Feature, Numeric
from adclick.model.record import Record
from adclick.model.steps import Step

# For each input's name, its value in one row, or an array of its values in many.
Values = Mapping[str, Any]
# One cell in each row of a matrix: its column and its value. Either may be one for all rows.
Entry = tuple[Any, Any]
# In SQL, a place or a code: an expression, or a number that holds for every row.
Key = str | int

# With fewer impressions, a level or a cell of a pair gets no weight of its own.
FEWEST_LEVEL_ROWS = 10


@dataclass(frozen=True)
class NewRows:
    """Rows that a fitted model is about to learn from, and its inputs widened to take them in."""

    features: Mapping[str, Feature]
    values: Values
    weights: Floats
    # By category: for each of its codes, the code that the level had before.
    former_codes: Mapping[str, Codes]


@dataclass(frozen=True)
class Average:
    """A category's average level: each code's share of the visitors, and the codes that get it."""

    shares: Floats
    unseen: list[int]


class SqlRow(Protocol):
    """A row of a table in a database. Each method returns an SQL expression."""

    def number(self, name: str) -> str: ...

    def has_number(self, name: str) -> str: ...

    def code(self, name: str) -> Key: ...

    def look_up(self, table: Mapping[tuple[int, ...], float], *keys: Key) -> str:
        """Returns the table's value at these keys, or 0 where it has none."""


class Term(Record):
    inputs: tuple[str, ...]
    # How sure the fit is of each coefficient, as the inverse of a variance; 0 where it is new.
    # `retrain` moves a coefficient less, the surer it is. Models from before 0.3.0 have none.
    precisions: list[float] = Field(default_factory=list)

    @property
    @abstractmethod
    def width(self) -> int:
        """Returns how many coefficients a fit finds for the term."""

    @abstractmethod
    def one(self, row: Values) -> float:
        """Returns what the term adds to the log-odds of a row."""

    @abstractmethod
    def many(self, columns: Values) -> Floats: ...

    @abstractmethod
    def design(self, columns: Values) -> list[Entry]:
        """Returns the term's part of the design matrix, with a column for each coefficient."""

    def penalty(self) -> Any:
        """Returns the matrix of the quadratic penalty on the coefficients, or just its diagonal."""
        return np.ones(self.width)

    @abstractmethod
    def fitted(self, coefficients: Floats) -> Self:
        """Returns the term with these coefficients, one for each column of its design."""

    @abstractmethod
    def coefficients(self) -> Floats:
        """Returns the coefficients that `fitted` was given."""

    @abstractmethod
    def widened(self, rows: NewRows) -> Self:
        """Returns a term that scores as this one does, with coefficients for what `rows` add."""

    def averaging(self, name: str, average: Average) -> Self:
        """Returns the term with that category's unseen levels at the average of its known ones."""
        return self

    def prior(self, variances: Floats, change: float) -> Any:
        """Returns an update's `penalty`: the precision of a prior around the old coefficients.

        They were known to within `variances`, and `change` is the variance of their move since.
        """
        return 1 / (variances + change)

    @abstractmethod
    def exported(self) -> tuple[Step, list[float]]:
        """Returns the pipeline's transformer for the inputs' values, and its columns' weights."""

    @abstractmethod
    def sql(self, row: SqlRow) -> str:
        """Returns what `one` computes, as an expression of standard SQL."""

    def rounded(self) -> tuple[Self, float]:
        """Returns the term with no visitor's exact value, and how much less it adds to each row."""
        return self, 0.0


def double(value: float) -> str:
    """Returns a number as SQL. Without an exponent, most engines would take it for a decimal."""
    return text if "e" in (text := repr(float(value))) else f"{text}e0"


def rounded_quantiles(number: Numeric, values: Floats, weights: Floats, parts: int) -> list[float]:
    """Returns the weighted quantiles, rounded so that none is a visitor's exact value."""
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows := rows[spread_over(len(rows), 200_000)]):
        return []
    shares = np.arange(1, parts) / parts
    cuts = np.quantile(values[rows], shares, weights=weights[rows], method="inverted_cdf")
    return sorted(set(map(number.shown, cuts)))
