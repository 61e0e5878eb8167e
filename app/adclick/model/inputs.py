"""The one owner of feature names, kinds, ranges and levels."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context
from typing import Annotated, Literal, Self

from pydantic import Field

from adclick.errors import AdclickError
from adclick.model.record import Record
from adclick.text import quoted

Kind = Literal["numeric", "categorical"]
Value = float | str | None

# Far beyond any real value, yet small enough that no weighted sum overflows.
LARGEST_NUMBER = 1e100
# Beside the features, a request holds `threshold`, and the drift figures hold `probability`.
RESERVED_NAMES = ("threshold", "probability")
EMPTY_LEVEL = "(empty)"
POOLED_LEVEL = "(other)"
# "NA" and "None" are absent: as categories they are North America, and an answer.
EMPTY_WORDS = frozenset(
    {"", "-", "--", "\u2013", "—", "n/a", "#n/a", "null", "nan", r"\n", EMPTY_LEVEL}
)


class FeatureSpec(Record):
    """A column that the user chose to learn from."""

    name: str
    column: str
    kind: Kind
    never_negative: bool = False

    @classmethod
    def parse(cls, option: str, kind: Kind) -> Self:
        """Read `COLUMN` or `NAME=COLUMN`."""
        named = re.fullmatch(r"(\w+)=(.+)", option, re.DOTALL)
        name, column = named.groups() if named else (snake_case(option), option)
        if not name:
            raise AdclickError(f"Give the column {quoted(option)} a name, as in NAME=COLUMN.")
        return cls(name=name, column=column, kind=kind)


class Numeric(FeatureSpec):
    """A number, as training saw it."""

    kind: Literal["numeric"] = "numeric"
    accepts_null: bool
    minimum: float
    median: float
    maximum: float

    def rounded(self) -> Self:
        values = {
            "minimum": rounded(self.minimum, ROUND_FLOOR),
            "median": rounded(self.median),
            "maximum": rounded(self.maximum, ROUND_CEILING),
        }
        return self.model_copy(update=values)


class Categorical(FeatureSpec):
    """A category, as training saw it. `levels` has the commonest first, and no pooled ones."""

    kind: Literal["categorical"] = "categorical"
    accepts_null: bool
    levels: list[str]


Feature = Annotated[Numeric | Categorical, Field(discriminator="kind")]


class Target(Record):
    """The outcome's column. `positive` is None where a click is written 1, yes, true or pass."""

    column: str = "Clicked"
    positive: str | None = None


DEFAULT_FEATURES = (
    FeatureSpec(
        name="time_on_site", column="Time Spent on Site", kind="numeric", never_negative=True
    ),
    FeatureSpec(name="salary", column="Salary", kind="numeric", never_negative=True),
)


def choose_features(numeric: Sequence[str], categorical: Sequence[str]) -> list[FeatureSpec]:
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
    return specs or list(DEFAULT_FEATURES)


def rounded(value: float, way: str = ROUND_HALF_EVEN) -> float:
    """To three significant digits, for a value that may be one visitor's own."""
    return float(Context(prec=3, rounding=way).create_decimal(repr(float(value))))


def snake_case(column: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", column))
    return re.sub(r"[\W_]+", "_", words).strip("_").lower()


def column_key(column: str) -> str:
    """What stays of a header when its case and spacing are set aside."""
    return re.sub(r"[\s_.\ufeff-]+", "", unicodedata.normalize("NFKC", column)).casefold()


def level_of(value: Value) -> str | None:
    """A category's one spelling, whether it came from a CSV file, a workbook or JSON."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    if value is None or text.lower() in EMPTY_WORDS:
        return None
    if text.lower() in ("true", "false"):
        return text.lower()
    # Drop the zeros of 3.0, and the apostrophe that keeps a formula from running in a CSV file.
    return re.sub(r"^(-?\d+)(?:\.0+|,00?)$|^'(?=[-+=@])", r"\1", text)
