"""The one way into a user's table, whatever its format."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from adclick.errors import AdclickError, DataError, option
from adclick.files import checksum, no_such_file, refuse_url
from adclick.options import TableOptions
from adclick.tables import limits
from adclick.tables.blocks import Block, Cells, Source
from adclick.tables.formats.delimited import DelimitedFile
from adclick.tables.formats.engine import Engine
from adclick.tables.formats.frame import TableFrame
from adclick.tables.formats.records import JsonLinesFile, ParquetFile
from adclick.tables.formats.stored import StoredFile, TextFile, is_table
from adclick.tables.formats.workbook import WorkbookFile
from adclick.tables.header import Wanted
from adclick.text import counted

# These patterns tell a format from the start of its text.
_MARKUP = re.compile(r"%PDF|<(\?xml|!doctype|html|table)", re.IGNORECASE)
_JSON_RECORD = re.compile(r'^(\[\s*)?\{\s*"[^"]', re.MULTILINE)
# A scheme has two letters or more, unlike a Windows drive.
_URL = re.compile(r"[\w+]{2,}://")
# Hive writes this in a folder's name for an empty cell.
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

# A function that is told the step under way, and the share of it that is done, if that is known.
Progress = Callable[[str, float | None], None]


def no_progress(step: str, share: float | None) -> None:
    pass


@dataclass(frozen=True)
class TableFile:
    """A file, or a folder of part files."""

    path: Path
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    # NAME=COLUMN, for each column that the table calls otherwise than the model does.
    renamed: Sequence[str] = ()

    @property
    def name(self) -> str:
        return self.path.name or self.path.resolve().name

    def checksum(self) -> str:
        """Returns a file's SHA-256, or for a folder the SHA-256 of its parts' checksums."""
        of_files = "".join(map(checksum, self.files()))
        if self.path.is_dir():
            return hashlib.sha256(of_files.encode()).hexdigest()
        return of_files

    def open(self, wanted: Sequence[Wanted]) -> Source:
        """Opens the table. The `wanted` columns help to find its sheet, separator and header."""
        try:
            files = self.files()
            size = sum(file.stat().st_size for file in files)
            limits.check_size(self.name, size, limits.FILE_BYTES)
            parts = {file: self._reader(StoredFile(file), wanted) for file in files}
        except OSError as error:
            raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error
        source = _PartFiles(self.path, parts) if self.path.is_dir() else parts[self.path]
        limits.check_columns(len(source.header))
        return source

    def files(self) -> list[Path]:
        """Returns the file itself, or a folder's parts in the order of their paths."""
        refuse_url(self.path, "The table", ". `adclick sql` scores a table in a database")
        if not self.path.exists():
            raise DataError(no_such_file(self.path))
        if self.path.is_file():
            return [self.path]
        if not self.path.is_dir():
            raise DataError(f"{self.path} is a pipe or a device. Name a saved file.")
        parts = sorted(filter(self._is_part, self.path.rglob("*")))
        if not parts:
            raise DataError(f"The folder {self.path} holds no table.")
        return parts

    def _is_part(self, file: Path) -> bool:
        if not is_table(file.relative_to(self.path)):
            return False
        return file.is_file() and file.stat().st_size > 0

    def _reader(self, file: StoredFile, wanted: Sequence[Wanted]) -> Source:
        # The first bytes decide, for exports often have the wrong ending.
        if file.is_workbook:
            return WorkbookFile(file, wanted, self.sheet)
        if self.sheet is not None:
            raise DataError(f"{option('sheet')} is for workbooks, and {file.name} is not one.")
        if file.start.startswith(b"PAR1"):
            return ParquetFile(file)
        text = TextFile(file, self.encoding)
        start = file.start.decode(text.encoding, "replace").lstrip("\ufeff \t\r\n")
        if _MARKUP.match(start):
            raise DataError(f"{file.name} is a web page, XML or PDF. Save its table as CSV.")
        if _JSON_RECORD.search(start):
            return JsonLinesFile(text)
        return DelimitedFile(text, wanted)


class _Part(NamedTuple):
    source: Source
    # The cells that the part's folders give to each of its rows, by the column's name.
    partition: dict[str, str]


class _PartFiles(Source):
    """A folder's files as one table. As in Hive and Spark, a subfolder key=value adds a column."""

    def __init__(self, folder: Path, parts: Mapping[Path, Source]) -> None:
        sources = {file.relative_to(folder): source for file, source in parts.items()}
        first_file = next(iter(sources))
        first = sources[first_file]
        self._parts = []
        self._file_width = len(first.header)
        self.header = list(first.header)
        for file, source in sources.items():
            if source.header != first.header:
                raise DataError(
                    f"{first_file} and {file} have different headers, so the folder is not one "
                    "table. Name one file, or give every part the same header."
                )
            partition = _partition(file)
            self._parts.append(_Part(source, partition))
            self.header += [key for key in partition if key not in self.header]
        self.locate = first.locate
        self.comma_separated = all(source.comma_separated for source in parts.values())
        self.description = f"{counted(len(parts), 'part')}, {first.description}"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields the blocks of all parts, with line numbers that run on from part to part."""
        # Some column must be read, to know how many rows there are.
        in_the_files = [place for place in needed if place < self._file_width] or [0]
        last_line = 0
        for parts_done, part in enumerate(self._parts):
            offset = last_line
            for block in part.source.blocks(in_the_files):
                last_line = offset + int(block.lines[-1])
                from_folders = self._partition_columns(part, len(block.lines))
                yield Block(
                    lines=offset + block.lines,
                    columns=block.columns | from_folders,
                    share_read=(parts_done + block.share_read) / len(self._parts),
                    misshapen={offset + line: why for line, why in block.misshapen.items()},
                    totals=tuple(offset + line for line in block.totals),
                )

    def _partition_columns(self, part: _Part, rows: int) -> dict[int, Cells]:
        columns = {}
        for place in range(self._file_width, len(self.header)):
            cell = part.partition.get(self.header[place], "")
            columns[place] = Cells(pa.repeat(cell, rows))
        return columns


def _partition(file: Path) -> dict[str, str]:
    """Returns {"day": "2026-03-01"} for day=2026-03-01/part-0.csv."""
    partition = {}
    for folder in file.parts[:-1]:
        if "=" in folder[1:]:
            key, value = folder.split("=", 1)
            partition[unquote(key)] = "" if value == _HIVE_NULL else unquote(value)
    return partition


@dataclass(frozen=True)
class TableInEngine:
    """A database's table or query, or a Spark DataFrame."""

    engine: Engine
    name: str
    decimal: str | None = None
    renamed: Sequence[str] = ()

    def checksum(self) -> None:
        return None

    def open(self, wanted: Sequence[Wanted]) -> Source:
        limits.check_columns(len(self.engine.header))
        return self.engine


Table = TableFile | TableFrame | TableInEngine


def table_of(data: Any, options: TableOptions) -> Table:
    """Returns the table that a path, a database's URL or a DataFrame stands for."""
    is_url = isinstance(data, str) and bool(_URL.match(data))
    _check_database_options(options, is_url)
    if isinstance(data, str | os.PathLike) and not is_url:
        path = Path(data).expanduser()
        return TableFile(path, options.sheet, options.encoding, options.decimal)
    if options.sheet is not None or options.encoding is not None:
        raise AdclickError(f"{option('sheet')} and {option('encoding')} are only for files.")
    if isinstance(data, pd.DataFrame):
        return TableFrame(data, options.decimal)
    if is_url:
        from adclick.tables.formats.database import DatabaseTable

        engine = DatabaseTable(data, options.table, options.query)
        name = options.table or "The query's result"
        return TableInEngine(engine, name, options.decimal)

    # Spark may not be installed, so its DataFrame is known by the name of its class.
    kind = type(data)
    class_name = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
    if re.fullmatch(r"pyspark\.sql\..*\.DataFrame", class_name):
        from adclick.tables.formats.spark import SparkTable

        return TableInEngine(SparkTable(data), "Spark DataFrame", options.decimal)
    raise AdclickError(
        "The table must be a pandas DataFrame or a path, a database's URL or a Spark DataFrame, "
        f"not {class_name}."
    )


def _check_database_options(options: TableOptions, is_url: bool) -> None:
    """Refuses a database that lacks its one table or query, and either of them for a file."""
    has_table = options.table is not None
    has_query = options.query is not None
    choice = f"{option('table')} or {option('query')}"
    if is_url and has_table == has_query:
        raise AdclickError(f"For a database, give either {choice}. For a file, give a local path.")
    if not is_url and (has_table or has_query):
        raise AdclickError(f"{choice} needs a database's URL, such as sqlite:///shop.db.")
