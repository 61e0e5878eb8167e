"""The options of `train` and `evaluate`, spelled once for the commands and for the library.

A field is an option on the command line, and a keyword in Python.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from typer import Option

from adclick.errors import AdclickError, option

Function = TypeVar("Function", bound=Callable[..., Any])

Impressions = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="Each row is this many impressions, and the target counts clicks."
    ),
]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """The options that settle what a file leaves in doubt."""

    sheet: Annotated[
        str | None,
        Option(metavar="NAME", help="A workbook's sheet, where several hold the columns."),
    ] = None
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="The text encoding, such as cp1250, where it is in doubt."),
    ] = None
    decimal: Annotated[
        str | None,
        Option(metavar="CHAR", help='The decimal sign, "." or ",", where it is in doubt.'),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TableOptions(FileOptions):
    """The options that say which rows to read, of a table whose outcomes are known."""

    table: Annotated[str | None, Option(metavar="NAME", help="The database's table to read.")] = (
        None
    )
    query: Annotated[str | None, Option(metavar="SQL", help="The SELECT that gives the rows.")] = (
        None
    )
    max_rows: Annotated[
        int | None,
        Option(metavar="N", help="Sample a longer table down to N rows. [default: what fits 2 GB]"),
    ] = None
    skip_bad_rows: Annotated[
        bool,
        Option("--skip-bad-rows", help="Go on without rows that have unreadable or absurd cells."),
    ] = False


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(TableOptions):
    """The options that give columns their roles, and say how a model is fitted, tested and cut."""

    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The outcome's column. [default: Clicked]")
    ] = None
    positive: Annotated[
        str | None, Option(metavar="VALUE", help="The outcome that counts as a click.")
    ] = None
    features: Annotated[
        list[str] | None,
        Option(
            "--feature",
            metavar="[NAME=]COLUMN",
            help="A column of numbers to learn from; repeat for more. "
            '[default: "Time Spent on Site" and "Salary"; without those, adclick chooses]',
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]COLUMN", help="A column of categories; repeat for more."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Leave it out, where adclick chooses; repeat for more."),
    ] = None
    impressions: Impressions = None
    spend: Annotated[
        str | None,
        Option(metavar="COLUMN", help="What each row cost. [default: in an export, by its name]"),
    ] = None
    time_column: Annotated[
        str | None, Option(metavar="COLUMN", help="Test on the latest rows, by this column.")
    ] = None
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Keep rows with one value on one side of every split. "
            "[default: a visitor's id that repeats]",
        ),
    ] = None
    test_size: Annotated[
        float, Option(metavar="SHARE", help="The rows to test on. 0 cross-validates instead.")
    ] = 0.2
    seed: Annotated[int, Option(metavar="NUMBER", help="Seeds the split.")] = 0
    threshold: Annotated[
        str | None,
        Option(
            metavar="NUMBER|f1",
            help="Predict a click from this probability up; f1 tunes it. "
            "[default: 0.5, or the click rate where 0.5 would reach few]",
        ),
    ] = None
    click_value: Annotated[
        float | None, Option(metavar="AMOUNT", help="What a click earns. Sets the threshold.")
    ] = None
    impression_cost: Annotated[
        float | None, Option(metavar="AMOUNT", help="What showing the ad once costs.")
    ] = None
    negative_sample_rate: Annotated[
        float, Option(metavar="SHARE", help="The share of its non-clicks that the file kept.")
    ] = 1
    baseline: Annotated[
        list[str] | None,
        Option(metavar="NAME=LEVEL", help="Compare a category's other levels with this one."),
    ] = None
    scaler: Annotated[Literal["standard", "minmax"], Option(help="How numbers are scaled.")] = (
        "standard"
    )
    solver: Annotated[Literal["lbfgs", "sgd"], Option(help="sgd fits by gradient descent.")] = (
        "lbfgs"
    )
    plain: Annotated[
        bool, Option("--plain", help="Straight lines, no pairs, and the default penalty.")
    ] = False

    @property
    def is_plain(self) -> bool:
        return self.plain or self.solver == "sgd"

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


def taking(options: type, annotated: bool = True) -> Callable[[Function], Function]:
    """Returns a decorator that spells out a function's `**options` as this dataclass's fields.

    Typer, `help` and a notebook's completion all go by that signature. Only Typer needs it
    `annotated`, since the library takes more types than a command line can give.
    """

    def spell_out(function: Any) -> Any:
        signature, fields = inspect.signature(function), inspect.signature(options).parameters
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        # A class's own fields matter most, so they come before those that it inherits.
        added = [fields[name] for kind in options.__mro__ for name in inspect.get_annotations(kind)]
        added = added if annotated else [p.replace(annotation=p.empty) for p in added]
        function.__signature__ = signature.replace(parameters=own + added)
        return function

    return spell_out
