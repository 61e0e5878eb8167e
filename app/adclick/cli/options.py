"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEFAULT_MODELS = "models"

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
        envvar="ADCLICK_MODELS",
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
