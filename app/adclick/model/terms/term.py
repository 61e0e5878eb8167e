"""What every kind of term can do."""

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

# By input's name: its value in one row, or an array of its values in many.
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
    """A row of a table in a database. Each method gives an expression."""

    def number(self, name: str) -> str: ...

    def has_number(self, name: str) -> str: ...

    def code(self, name: str) -> Key: ...

    def look_up(self, table: Mapping[tuple[int, ...], float], *keys: Key) -> str:
        """The table's value at these keys, or 0 where it has none."""


class Term(Record):
    inputs: tuple[str, ...]
    # How sure the fit is of each coefficient, as the inverse of a variance; 0 where it is new.
    # `retrain` moves a coefficient less, the surer it is. Models from before 0.3.0 have none.
    precisions: list[float] = Field(default_factory=list)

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
    def design(self, columns: Values) -> list[Entry]:
        """Its part of a fit's matrix, which has a column for each coefficient."""

    def penalty(self) -> Any:
        """The quadratic form of the coefficients that a fit keeps small, or else its diagonal."""
        return np.ones(self.width)

    @abstractmethod
    def fitted(self, coefficients: Floats) -> Self:
        """The term with these coefficients, one for each column of its design."""

    @abstractmethod
    def coefficients(self) -> Floats:
        """The coefficients that `fitted` was given."""

    @abstractmethod
    def widened(self, rows: NewRows) -> Self:
        """A term that adds the same to every row, and has coefficients for what is new in these."""

    def averaging(self, name: str, average: Average) -> Self:
        """The term with that category's unseen levels set to the average of its known ones."""
        return self

    def prior(self, variances: Floats, change: float) -> Any:
        """The `penalty` on coefficients that were known so well, and may since have moved.

        `change` is the variance of that move.
        """
        return 1 / (variances + change)

    @abstractmethod
    def exported(self) -> tuple[Step, list[float]]:
        """The pipeline's transformer for the inputs' values, and the weights of its columns."""

    @abstractmethod
    def sql(self, row: SqlRow) -> str:
        """What `one` gives, as an expression of standard SQL."""

    def rounded(self) -> tuple[Self, float]:
        """Without any visitor's exact value; and how much less it then adds to every row."""
        return self, 0.0


def double(value: float) -> str:
    """The number in SQL. Without an exponent, most engines would take it for a decimal."""
    return text if "e" in (text := repr(float(value))) else f"{text}e0"


def rounded_quantiles(number: Numeric, values: Floats, weights: Floats, parts: int) -> list[float]:
    """The cuts into equal parts. Each would otherwise be a visitor's exact value."""
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows := rows[spread_over(len(rows), 200_000)]):
        return []
    shares = np.arange(1, parts) / parts
    cuts = np.quantile(values[rows], shares, weights=weights[rows], method="inverted_cdf")
    return sorted(set(map(number.shown, cuts)))
