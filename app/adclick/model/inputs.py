"""What a caller sends: each input's name, kind and range, and how a cell becomes its value.

The value of a number is a float, with NaN for an empty cell. That of a category is a code: its
level's index. After those come a code for an empty cell, and a code for any other level.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from functools import cached_property
from itertools import repeat
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from adclick.errors import AdclickError, options_with
from adclick.model.arrays import Bools, Codes, Column, Floats
from adclick.model.names import (
    EMPTY_WORDS,
    Value,
    are_plain_ids,
    level_of,
    level_steps,
    names_clicks,
    places_by_spelling,
    snake_case,
)
from adclick.model.record import Record
from adclick.model.steps import Step, applying, in_turn
from adclick.text import quoted

Kind = Literal["numeric", "categorical"]

# Far beyond any real value, yet small enough that no weighted sum overflows.
LARGEST_NUMBER = 1e100
# Beside the features, a request holds `threshold`, and the drift figures hold `probability`.
RESERVED_NAMES = ("threshold", "probability")


class FeatureSpec(Record):
    """A column that the user chose to learn from."""

    name: str
    column: str
    kind: Kind
    never_negative: bool = False
    # Whether a caller may leave it out, which counts as an empty cell.
    optional: bool = False

    @classmethod
    def parse(cls, option: str, kind: Kind) -> Self:
        """Reads `COLUMN` or `NAME=COLUMN`."""
        named = re.fullmatch(r"(\w+)=(.+)", option, re.DOTALL)
        name = named[1] if named else snake_case(option)
        column = named[2] if named else option
        if not name:
            raise AdclickError(f"Give the column {quoted(option)} a name, as in NAME=COLUMN.")
        return cls(name=name, column=column, kind=kind)

    def spec(self) -> "FeatureSpec":
        """Returns the choice of the column, without what training saw in it."""
        return FeatureSpec(**{name: getattr(self, name) for name in FeatureSpec.model_fields})

    @property
    def lowest(self) -> float:
        """Returns the least value that a caller may send for a number."""
        return 0 if self.never_negative else -LARGEST_NUMBER

    def as_option(self) -> str:
        """Returns the shortest text from which `parse` makes this choice."""
        if self.name == snake_case(self.column) and "=" not in self.column:
            return self.column
        return f"{self.name}={self.column}"


class Bounds(Record):
    """The least and the greatest value that a table's cell may hold without being absurd."""

    low: float = -LARGEST_NUMBER
    high: float = LARGEST_NUMBER

    @classmethod
    def around(cls, center: float, reach: float) -> Self:
        """Returns bounds that are rounded outward, so that they give no visitor's value away."""
        low = rounded(center - reach, ROUND_FLOOR, reach)
        high = rounded(center + reach, ROUND_CEILING, reach)
        return cls(low=max(low, -LARGEST_NUMBER), high=min(high, LARGEST_NUMBER))

    def joined(self, other: "Bounds") -> "Bounds":
        """Returns the narrowest bounds that hold both."""
        return Bounds(low=min(self.low, other.low), high=max(self.high, other.high))

    def exclude(self, values: Floats) -> Bools:
        """Tells which values lie past the bounds. An empty cell does not."""
        return (values < self.low) | (values > self.high)


class Numeric(FeatureSpec):
    """A number, as training saw it."""

    kind: Literal["numeric"] = "numeric"
    accepts_null: bool
    # Whether it was declared, and no training has seen it yet. No value is then out of range.
    untrained: bool = False
    minimum: float
    median: float
    maximum: float
    # The unit, where the table showed one: minutes, or a currency.
    unit: str | None = None
    # Values that stand for unknown, such as -999. Each counts as an empty cell.
    unknown_codes: list[float] = Field(default_factory=list)
    # A table's row with a value past these is not scored. Before format 4, no model had any.
    plausible: Bounds = Bounds()

    @cached_property
    def shown_range(self) -> tuple[float, float]:
        """Returns the training range, rounded outward.

        It also decides what is out of range, or a caller could search for the exact ends.
        """
        if self.untrained:
            return -LARGEST_NUMBER, LARGEST_NUMBER
        low = self.shown(self.minimum, ROUND_FLOOR)
        high = self.shown(self.maximum, ROUND_CEILING)
        return low, high

    def shown(self, value: float, way: str = ROUND_HALF_EVEN) -> float:
        """Returns a value of this feature, rounded as callers may see it."""
        return rounded(value, way, span=self.maximum - self.minimum)

    def read(self, cell: Any) -> tuple[float, bool]:
        """Returns the value, and whether it lies outside what training saw."""
        if cell is None or cell in self.unknown_codes:
            return math.nan, False
        low, high = self.shown_range
        return cell, not low <= cell <= high

    def read_all(self, column: Column) -> tuple[Floats, Bools]:
        """Does as `read` does, for each cell of a column."""
        if isinstance(column, list):  # `asarray` would go through it twice.
            column = np.fromiter(column, np.float64, len(column))
        values = self.without_codes(np.asarray(column, dtype=np.float64))
        low, high = self.shown_range
        return values, (values < low) | (values > high)

    def without_codes(self, values: Floats) -> Floats:
        """Returns the values, with NaN for each code for unknown."""
        if not self.unknown_codes:
            return values
        return np.where(np.isin(values, self.unknown_codes), np.nan, values)

    def step(self) -> Step:
        """Returns the pipeline's step that gives the same values as `read_all`."""
        as_floats = applying("numpy.asarray", dtype=float)
        if not self.unknown_codes:
            return as_floats
        # The last step makes NaN of None. A stored NaN equals nothing, so it could not be checked.
        as_empty = dict.fromkeys(self.unknown_codes)
        emptied = applying("pandas.DataFrame.replace", checked=True, to_replace=as_empty)
        return in_turn(as_floats, applying("pandas.DataFrame"), emptied, as_floats)

    def rounded(self) -> Self:
        """Returns the feature with no visitor's exact value."""
        low, high = (0, 0) if self.untrained else self.shown_range
        values = {"minimum": low, "median": self.shown(self.median), "maximum": high}
        return self.model_copy(update=values)


class Categorical(FeatureSpec):
    """A category, as training saw it. `levels` has the commonest first, and no pooled ones."""

    kind: Literal["categorical"] = "categorical"
    accepts_null: bool
    untrained: bool = False
    levels: list[str]

    @cached_property
    def _codes(self) -> dict[Value, int]:
        """Returns each spelling's code. True would pass for 1 as a key, so it must come as text."""
        codes = places_by_spelling(self.levels)
        if self.accepts_null:
            codes[None] = len(self.levels)
        return codes

    def read(self, cell: Any) -> tuple[int, bool]:
        """Returns the cell's code, and whether it lies outside what training saw."""
        code = self._codes.get(cell)
        if code is not None:
            return code, False
        empty_code = len(self.levels)
        level = level_of(cell)
        if level is None:
            return empty_code, not self.accepts_null
        other_code = empty_code + 1
        code = self._codes.get(level.casefold(), other_code)
        return code, code == other_code and not self.untrained

    def read_all(self, column: Column) -> tuple[Codes, Bools]:
        """Does as `read` does, for each cell of a column."""
        if hasattr(column, "cat"):
            return self._read_pandas_categorical(column)
        cells = column if isinstance(column, list) else list(column)
        # Most cells are spelled as `_codes` has them, and need only be looked up.
        other_code = len(self.levels) + 1
        looked_up = map(self._codes.get, cells, repeat(other_code))
        codes = np.fromiter(looked_up, np.intp, len(cells))
        outside = codes == other_code
        # The others may be known levels in another spelling, unless they are plain ids.
        missed_rows = outside.nonzero()[0].tolist()
        if missed_rows:
            missed_cells = [cells[row] for row in missed_rows]
            if not are_plain_ids(missed_cells):
                readings = map(self.read, missed_cells)
                codes[missed_rows], outside[missed_rows] = zip(*readings, strict=True)
        if self.untrained:
            return codes, np.zeros_like(outside)
        return codes, outside

    def other_spellings(self, texts: list[str]) -> list[str]:
        """Returns the texts that stand for a level or an empty cell, and are not its own name."""
        other_code = len(self.levels) + 1
        others = set(texts).difference(self.levels, EMPTY_WORDS)
        return sorted(text for text in others if self.read(text)[0] != other_code)

    def _read_pandas_categorical(self, column: Column) -> tuple[Codes, Bools]:
        """Reads each distinct level once. pandas gives an empty cell the index -1, the last."""
        codes, outside = self.read_all([*column.cat.categories, None])
        indices = column.cat.codes
        return codes[indices], outside[indices]

    def step(self) -> Step:
        """Returns the pipeline's step that gives the same codes as `read_all`."""
        return in_turn(*level_steps(self.levels, self.accepts_null))

    def rounded(self) -> Self:
        return self


Feature = Annotated[Numeric | Categorical, Field(discriminator="kind")]


# A name such as "Post-click conversions" speaks of clicks, but counts something else.
_AFTER_A_CLICK = re.compile(r"conv|purchase|order|lead|install", re.IGNORECASE)


@dataclass(frozen=True)
class OutcomeWords:
    """The outcome in each form that a sentence or a table needs."""

    one: str = "a click"
    many: str = "clicks"
    others: str = "non-clicks"
    rate: str = "click rate"
    yes: str = "Clicked"
    no: str = "Did not click"
    answer_yes: str = "click"
    answer_no: str = "no click"
    who: str = "Who clicks"
    those: str = "those who click"

    @classmethod
    def named(cls, name: str, is_count: bool) -> "OutcomeWords":
        """Returns the words for a quoted name. Its grammar is unknown, so it is never inflected."""
        many = name if is_count else f"cases of {name}"
        return cls(
            one=name,
            many=many,
            others="other cases",
            rate=f"rate of {name}",
            yes=name,
            no=f"No {name}" if is_count else f"Not {name}",
            answer_yes="yes",
            answer_no="no",
            who=f"Who brings {name}" if is_count else f"Who has {name}",
            those=f"all {many}",
        )

    @property
    def rate_heading(self) -> str:
        return self.rate[0].upper() + self.rate[1:]

    @property
    def many_heading(self) -> str:
        return self.many[0].upper() + self.many[1:]

    def counted(self, count: int) -> str:
        return "1 click" if count == 1 and self.are_clicks else f"{count:,} {self.many}"

    @property
    def are_clicks(self) -> bool:
        return self == OutcomeWords()


class Target(Record):
    """The outcome's column. `positive` is None where a click is written 1, yes, true or pass."""

    column: str = "Clicked"
    positive: str | None = None
    # A click, as the training table spelled it.
    written_as: str | None = None

    @property
    def words(self) -> OutcomeWords:
        """Returns the words for the outcome: a click's, or else the table's own."""
        value = self.written_as or self.positive
        says_more_than_yes = self.positive or (value or "").casefold() == "pass"
        if value and says_more_than_yes:
            return OutcomeWords.named(quoted(value), is_count=False)
        if names_clicks(self.column) and not _AFTER_A_CLICK.search(self.column):
            return OutcomeWords()
        return OutcomeWords.named(quoted(self.column), is_count=value is None)

    @property
    def meaning(self) -> str:
        """Returns a sentence on what the model predicts."""
        value = self.written_as or self.positive
        if value:
            return f"It predicts whether {quoted(self.column)} is {quoted(value)}."
        return f"It predicts {quoted(self.column)}."


DEFAULT_FEATURES = (
    FeatureSpec(
        name="time_on_site", column="Time Spent on Site", kind="numeric", never_negative=True
    ),
    FeatureSpec(name="salary", column="Salary", kind="numeric", never_negative=True),
)


def choose_features(numeric: Sequence[str], categorical: Sequence[str]) -> list[FeatureSpec]:
    """Reads the options that choose features, and refuses a name that is taken."""
    specs = [FeatureSpec.parse(option, "numeric") for option in numeric]
    specs += [FeatureSpec.parse(option, "categorical") for option in categorical]
    taken = set(RESERVED_NAMES)
    for spec in specs:
        if spec.name in taken:
            owner = "the service" if spec.name in RESERVED_NAMES else "another feature"
            raise AdclickError(
                f"The column {quoted(spec.column)} would be named {spec.name}, a name that "
                f"{owner} uses. Give it another, as in NAME=COLUMN."
            )
        taken.add(spec.name)
    return specs


def as_options(features: Sequence[FeatureSpec]) -> str:
    """Returns the options that choose these features, ready to paste."""
    return options_with(
        features=[feature.as_option() for feature in features if feature.kind == "numeric"],
        categorical=[feature.as_option() for feature in features if feature.kind != "numeric"],
    )


def rounded(value: float, way: str = ROUND_HALF_EVEN, span: float = 0) -> float:
    """Rounds a value to three significant digits, since it may be one visitor's own.

    Values that `span` a narrow range, as years do, keep enough digits to tell a tenth of it.
    """
    exact = Decimal(repr(float(value)))
    digits = 3
    if span > 0:
        # These are the powers of ten of the first digit, and of the last one that must be kept.
        first_power = exact.adjusted()
        last_power = math.floor(math.log10(span)) - 1
        digits = max(digits, first_power - last_power + 1)
    context = Context(prec=digits, rounding=way)
    return float(context.create_decimal(exact))
