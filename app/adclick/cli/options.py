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
Table = Annotated[str | None, Option(metavar="NAME", help="The database's table to read.")]
Query = Annotated[str | None, Option(metavar="SQL", help="The SELECT that gives the rows.")]
MaxRows = Annotated[
    int | None,
    Option(metavar="N", help="Sample a longer table down to N rows. [default: what fits 2 GB]"),
]
Models = Annotated[
    str,
    Option(
        metavar="DIR",
        envvar="ADCLICK_MODELS",
        help="The model folder, or a bucket: s3://BUCKET/PATH.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Impressions = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="Each row is this many impressions, and the target counts clicks."
    ),
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="A workbook's sheet, where several hold the columns.")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The text encoding, such as cp1250, where it is in doubt."),
]
Decimal = Annotated[
    str | None, Option(metavar="CHAR", help='The decimal sign, "." or ",", where it is in doubt.')
]
SkipBadRows = Annotated[
    bool, Option("--skip-bad-rows", help="Go on without rows that have unreadable or absurd cells.")
]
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
