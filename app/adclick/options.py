"""The options of `train` and `evaluate`, spelled once for the commands and for the library.

A field is an option on the command line, and a keyword in Python.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Option

from adclick.errors import AdclickError, option

# The headings under which `--help` lists these options.
COLUMNS = "Which columns to use"
READING = "Reading the table"
TESTING = "Testing the model"
THRESHOLD = "Where to cut"
FITTING = "Fitting"


def _option(heading: str, metavar: str | None, help: str, flag: str | None = None) -> Any:
    """Describes a field for the command line. By default its flag comes from its name."""
    flags = [flag] if flag else []
    return Option(*flags, metavar=metavar, help=help, rich_help_panel=heading)


Impressions = Annotated[
    str | None,
    _option(COLUMNS, "COLUMN", "Each row is this many impressions, and the target counts clicks."),
]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """The options that settle what a file leaves in doubt."""

    sheet: Annotated[
        str | None,
        _option(READING, "NAME", "A workbook's sheet, where several hold the columns."),
    ] = None
    encoding: Annotated[
        str | None,
        _option(READING, "NAME", "The text encoding, such as cp1250, where it is in doubt."),
    ] = None
    decimal: Annotated[
        str | None,
        _option(READING, "CHAR", 'The decimal sign, "." or ",", where it is in doubt.'),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TableOptions(FileOptions):
    """The options that say which rows to read, of a table whose outcomes are known."""

    table: Annotated[
        str | None,
        _option(READING, "NAME", "The database's table to read."),
    ] = None
    query: Annotated[
        str | None,
        _option(READING, "SQL", "The SELECT that gives the rows."),
    ] = None
    max_rows: Annotated[
        int | None,
        _option(READING, "N", "Sample a longer table down to N rows. [default: what fits 2 GB]"),
    ] = None
    skip_bad_rows: Annotated[
        bool,
        _option(
            READING,
            None,
            "Go on without rows that have unreadable or absurd cells.",
            flag="--skip-bad-rows",
        ),
    ] = False


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(TableOptions):
    """The options that give columns their roles, and say how a model is fitted, tested and cut."""

    target: Annotated[
        str | None, _option(COLUMNS, "COLUMN", "The outcome's column. [default: Clicked]")
    ] = None
    positive: Annotated[
        str | None, _option(COLUMNS, "VALUE", "The outcome that counts as a click.")
    ] = None
    features: Annotated[
        list[str] | None,
        _option(
            COLUMNS,
            "[NAME=]COLUMN",
            "A column of numbers to learn from; repeat for more. "
            '[default: "Time Spent on Site" and "Salary"; without those, adclick chooses]',
            flag="--feature",
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        _option(COLUMNS, "[NAME=]COLUMN", "A column of categories; repeat for more."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        _option(COLUMNS, "COLUMN", "Leave it out, where adclick chooses; repeat for more."),
    ] = None
    impressions: Impressions = None
    spend: Annotated[
        str | None,
        _option(COLUMNS, "COLUMN", "What each row cost. [default: in an export, by its name]"),
    ] = None
    time_column: Annotated[
        str | None, _option(TESTING, "COLUMN", "Test on the latest rows, by this column.")
    ] = None
    group: Annotated[
        str | None,
        _option(
            TESTING,
            "COLUMN",
            "Keep rows with one value on one side of every split. "
            "[default: a visitor's id that repeats]",
        ),
    ] = None
    test_size: Annotated[
        float, _option(TESTING, "SHARE", "The rows to test on. 0 cross-validates instead.")
    ] = 0.2
    seed: Annotated[int, _option(TESTING, "NUMBER", "Seeds the split.")] = 0
    threshold: Annotated[
        str | None,
        _option(
            THRESHOLD,
            "NUMBER|f1",
            "Predict a click from this probability up; f1 tunes it. "
            "[default: 0.5, or the click rate where 0.5 would reach few]",
        ),
    ] = None
    click_value: Annotated[
        float | None, _option(THRESHOLD, "AMOUNT", "What a click earns. Sets the threshold.")
    ] = None
    impression_cost: Annotated[
        float | None, _option(THRESHOLD, "AMOUNT", "What showing the ad once costs.")
    ] = None
    negative_sample_rate: Annotated[
        float, _option(READING, "SHARE", "The share of its non-clicks that the file kept.")
    ] = 1
    baseline: Annotated[
        list[str] | None,
        _option(FITTING, "NAME=LEVEL", "Compare a category's other levels with this one."),
    ] = None
    scaler: Annotated[
        Literal["standard", "minmax"],
        _option(FITTING, None, "How numbers are scaled."),
    ] = "standard"
    solver: Annotated[
        Literal["lbfgs", "sgd"],
        _option(FITTING, None, "sgd fits by gradient descent."),
    ] = "lbfgs"
    plain: Annotated[
        bool,
        _option(
            FITTING, None, "Straight lines, no pairs, and the default penalty.", flag="--plain"
        ),
    ] = False

    def __post_init__(self) -> None:
        if not 0 <= self.test_size < 1:
            raise AdclickError(
                f"{option('test_size')} is a share, from 0 to below 1: 0.2 tests on a fifth."
            )
        if not 0 <= self.seed < 2**32:
            raise AdclickError(f"{option('seed')} must be from 0 to {2**32 - 1}.")
        if not 1e-6 <= self.negative_sample_rate <= 1:
            raise AdclickError(
                f"{option('negative_sample_rate')} is the share of non-clicks that the table "
                "kept: from 0.000001 to 1."
            )
        if self.exclude and (self.features or self.categorical):
            raise AdclickError(
                f"{option('exclude')} is for when adclick chooses the columns. Where you name "
                "them, just leave one out."
            )
