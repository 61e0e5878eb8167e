"""Options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

Function = TypeVar("Function", bound=Callable[..., Any])

DEFAULT_MODELS = "models"
MODELS_VARIABLE = "ADCLICK_MODELS"

File = Annotated[
    Path, Argument(help="A CSV, workbook, Parquet or JSON Lines file, or a folder of parts.")
]
_DATA = "A CSV, workbook, Parquet or JSON Lines file, a folder of parts, or a database's URL."
Data = Annotated[str, Argument(metavar="FILE|URL", help=_DATA)]
OptionalData = Annotated[str | None, Argument(metavar="[FILE|URL]", help=_DATA)]
Models = Annotated[
    str,
    Option(
        metavar="DIR",
        envvar=MODELS_VARIABLE,
        help="The model folder, or a bucket: s3://BUCKET/PATH.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Threshold = Annotated[
    float | None,
    Option(
        metavar="NUMBER", help="Predict a click from this probability up. [default: the model's]"
    ),
]
ClickWindow = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How long after a prediction a click may come. [default: 3600]"),
]
NoPromote = Annotated[
    bool, Option("--no-promote", help="Save the model, but do not make it current.")
]
Version = Annotated[
    str | None,
    Option("--version", metavar="VERSION", help="Such as v2. [default: the current one]"),
]
Column = Annotated[
    list[str] | None,
    Option(metavar="NAME=COLUMN", help="The table's own name for a feature; repeat for more."),
]


def taking(options: type) -> Callable[[Function], Function]:
    """Returns a decorator that spells out a command's `**options` as this dataclass's fields.

    Typer makes a command's options from its signature.
    """

    def spell_out(function: Any) -> Any:
        signature = inspect.signature(function)
        parameters = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        fields = inspect.signature(options).parameters
        # A class's own fields matter most, so they come before those that it inherits.
        for ancestor in options.__mro__:
            parameters += [fields[name] for name in inspect.get_annotations(ancestor)]
        function.__signature__ = signature.replace(parameters=parameters)
        return function

    return spell_out
