"""The one way into a user's table, whatever its format."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from adclick.errors import DataError, option
from adclick.files import checksum
from adclick.ingest import limits
from adclick.ingest.blocks import Block, Source
from adclick.ingest.formats.archives import ZIP, StoredFile, is_table
from adclick.ingest.formats.delimited import DelimitedFile
from adclick.ingest.formats.frame import TableFrame
from adclick.ingest.formats.json_lines import JsonLinesFile
from adclick.ingest.formats.parquet import ParquetFile
from adclick.ingest.formats.text import TextFile
from adclick.ingest.formats.workbook import XLS, WorkbookFile
from adclick.ingest.header import Wanted
from adclick.text import counted

# Told the name of the step under way, and the share of it that is done, where that is known.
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
        """A file's SHA-256, or that of the checksums of a folder's parts."""
        sums = "".join(map(checksum, self._files()))
        return hashlib.sha256(sums.encode()).hexdigest() if self.path.is_dir() else sums

    def open(self, wanted: Sequence[Wanted]) -> Source:
        """The opened table. The `wanted` columns help to find its sheet, separator and header."""
        try:
            files = self._files()
            limits.check_size(self.name, sum(f.stat().st_size for f in files), limits.FILE_BYTES)
            parts = [(file.name, self._reader(StoredFile(file), wanted)) for file in files]
        except OSError as error:
            raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error
        source = _Parts(parts) if self.path.is_dir() else parts[0][1]
        limits.check_columns(len(source.header))
        return source

    def _files(self) -> list[Path]:
        if not self.path.exists():
            raise DataError(f"There is no file {self.path}.")
        if self.path.is_file():
            return [self.path]
        if not self.path.is_dir():
            raise DataError(f"{self.path} is a pipe or a device. Name a saved file.")
        found = (file for file in self.path.rglob("*") if is_table(file.relative_to(self.path)))
        if files := sorted(file for file in found if file.is_file() and file.stat().st_size):
            return files
        raise DataError(f"The folder {self.path} holds no table.")

    def _reader(self, file: StoredFile, wanted: Sequence[Wanted]) -> Source:
        # The first bytes decide, for exports often have the wrong ending.
        if file.start.startswith((ZIP, XLS)):
            return WorkbookFile(file, wanted, self.sheet)
        if self.sheet is not None:
            raise DataError(f"{option('sheet')} is for workbooks, and {file.name} is not one.")
        if file.start.startswith(b"PAR1"):
            return ParquetFile(file)
        text = TextFile(file, self.encoding)
        start = file.start.decode(text.encoding, "replace").lstrip("\ufeff \t\r\n")
        if re.match(r"%PDF|<(\?xml|!doctype|html|table)", start, re.IGNORECASE):
            raise DataError(f"{file.name} is a web page, XML or PDF. Save its table as CSV.")
        if re.search(r'^(\[\s*)?\{\s*"[^"]', start, re.MULTILINE):
            return JsonLinesFile(text)
        return DelimitedFile(text, wanted)


Table = TableFile | TableFrame


class _Parts:
    """The files of a folder, read one after another as one table."""

    def __init__(self, parts: Sequence[tuple[str, Source]]) -> None:
        self._parts, (first_name, first) = parts, parts[0]
        if other := next((name for name, part in parts if part.header != first.header), None):
            raise DataError(
                f"{first_name} and {other} have different headers, so the folder is not one "
                "table. Name one file, or give every part the same header."
            )
        self.header, self.locate = first.header, first.locate
        self.comma_separated = all(part.comma_separated for _, part in parts)
        self.description = f"{counted(len(parts), 'part')}, {first.description}"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """The blocks of all parts, whose lines are counted on from one part to the next."""
        last = 0
        for done, (_, part) in enumerate(self._parts):
            before = last
            for block in part.blocks(needed):
                last = before + int(block.lines[-1])
                yield replace(
                    block,
                    lines=before + block.lines,
                    share_read=(done + block.share_read) / len(self._parts),
                    misshapen={before + line: why for line, why in block.misshapen.items()},
                    totals=tuple(before + line for line in block.totals),
                )
