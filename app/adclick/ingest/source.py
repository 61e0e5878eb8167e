"""The one way into a user's file, whatever its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from adclick.errors import DataError
from adclick.ingest import limits
from adclick.ingest.blocks import Source
from adclick.ingest.delimited import DelimitedFile
from adclick.ingest.header import Wanted
from adclick.ingest.parquet import ParquetFile
from adclick.ingest.text_file import TextFile
from adclick.ingest.workbook import WorkbookFile

# Told the name of the step under way, and the share of it that is done, where that is known.
Progress = Callable[[str, float | None], None]


def no_progress(step: str, share: float | None) -> None:
    pass


@dataclass(frozen=True)
class TableFile:
    path: Path
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None

    def open(self, wanted: Sequence[Wanted]) -> Source:
        if self.decimal not in (None, ".", ","):
            raise DataError('--decimal takes "." or ",".')
        source = self._reader(wanted)
        limits.check_columns(len(source.header))
        return source

    def _reader(self, wanted: Sequence[Wanted]) -> Source:
        # The first bytes decide, for exports often have the wrong ending.
        start = self._first_bytes()
        if start == b"PK\x03\x04":
            return WorkbookFile(self.path, wanted, self.sheet)
        if start == b"\xd0\xcf\x11\xe0":
            raise DataError(
                f"{self.path.name} is an old .xls workbook, or has a password. "
                "Save it as .xlsx with no password, or as CSV."
            )
        if self.sheet is not None:
            raise DataError(f"--sheet is for workbooks, and {self.path.name} is not one.")
        if start == b"PAR1":
            return ParquetFile(self.path)
        gzipped = start.startswith(b"\x1f\x8b")
        return DelimitedFile(TextFile(self.path, self.encoding, gzipped), wanted)

    def _first_bytes(self) -> bytes:
        try:
            if not self.path.exists():
                raise DataError(f"There is no file {self.path}.")
            if not self.path.is_file():
                raise DataError(f"{self.path} is a folder or a pipe. Name a saved file.")
            limits.check_size(self.path.name, self.path.stat().st_size, limits.FILE_BYTES)
            with self.path.open("rb") as file:
                return file.read(4)
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}.") from error
