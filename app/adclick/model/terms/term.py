"""The base class of a model's terms, and what the kinds of term share.

A term adds something to a row's log-odds, from one or two of its inputs. Each kind can:

- score: `one` for a row, and `many` for columns;
- be fitted: `design` and `penalty` pose a linear problem, and `fitted` takes its solution;
- learn on from new rows: `widened` makes room for them, and `prior` holds what it knew;
- be written for other programs: `exported` for scikit-learn, and `sql` for a database.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from pydantic import Field

from adclick.model.arrays import Codes, Floats, spread_over
from adclick.model.inputs import Feature, Numeric
from adclick.model.record import Record
from adclick.model.steps import Step

# For each input's name, its value in one row, or an array of its values in many.
Values = Mapping[str, Any]
# In SQL, a place or a code: an expression, or a number that holds for every row.
Key = str | int

# With fewer impressions, a level or a cell of a pair gets no weight of its own.
FEWEST_LEVEL_ROWS = 10
# Quantiles are taken from a sample of at most so many rows.
_MOST_QUANTILE_ROWS = 200_000


class Entry(NamedTuple):
    """One cell in each row of a design matrix.

    Each field is an array of the shape (rows,), or one number that holds for all rows.
    """

    column: Any
    value: Any


class Exported(NamedTuple):
    """A term in a pipeline: a transformer of its inputs' values, and a weight for each output."""

    step: Step
    weights: list[float]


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

    def number(self, name: str) -> str:
        """Returns a numeric input's value."""

    def has_number(self, name: str) -> str:
        """Returns the condition that a numeric input's cell is not empty."""

    def code(self, name: str) -> Key:
        """Returns the code of a category's level."""

    def as_code(self, place: str, count: int) -> str:
        """Returns a key for `look_up`, from an expression that gives one of `count` places."""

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
    def many(self, columns: Values) -> Floats:
        """Does as `one` does, for each row of these columns."""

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
    def exported(self) -> Exported:
        """Returns the term as a part of a scikit-learn pipeline."""

    @abstractmethod
    def sql(self, row: SqlRow) -> str:
        """Returns what `one` computes, as an expression of standard SQL."""

    def rounded(self) -> tuple[Self, float]:
        """Returns the term with no visitor's exact value, and how much less it adds to each row."""
        return self, 0.0


def double(value: float) -> str:
    """Returns a number as SQL. Without an exponent, most engines would take it for a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def unless_empty(row: SqlRow, name: str, if_filled: str, if_empty: Key) -> str:
    """Returns SQL that chooses between two expressions, by whether a number's cell is filled."""
    return f"CASE WHEN {row.has_number(name)} THEN {if_filled} ELSE {if_empty} END"


def rounded_quantiles(number: Numeric, values: Floats, weights: Floats, parts: int) -> list[float]:
    """Returns the distinct cuts that divide the rows into `parts` of equal weight.

    They are rounded, so that none is a visitor's exact value.
    """
    filled_rows = np.flatnonzero(~np.isnan(values))
    if not len(filled_rows):
        return []
    sample = filled_rows[spread_over(len(filled_rows), _MOST_QUANTILE_ROWS)]
    shares = np.arange(1, parts) / parts
    cuts = np.quantile(values[sample], shares, weights=weights[sample], method="inverted_cdf")
    return sorted({number.shown(cut) for cut in cuts})
