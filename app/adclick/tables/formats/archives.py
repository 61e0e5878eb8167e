"""A table's bytes, plain or packed, read in bounded memory."""

import bz2
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import Any

from adclick.errors import DataError
from adclick.tables import limits
from adclick.text import listed

ZIP, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "META-INF/manifest.xml"}
_DAMAGE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError)


class StoredFile:
    """A file that is unpacked as it is read. `start` holds its first unpacked bytes."""

    def __init__(self, path: Path) -> None:
        self._path, self.name, self._size = path, path.name, path.stat().st_size
        with path.open("rb") as file:
            self._start = file.read(10)
        with self.open() as stream:
            self.start: bytes = stream.read(1024)
        self.is_workbook = self.start.startswith((ZIP, _XLS))

    @contextmanager
    def open(self) -> Iterator[Any]:
        kind = "plain"
        try:
            with self._path.open("rb") as self._raw, ExitStack() as stack:
                self._stream: Any = self._raw
                if self._start.startswith(b"\x1f\x8b"):
                    kind, self._stream = "gzip", gzip.GzipFile(fileobj=self._raw)
                elif re.match(rb"BZh\d1AY&SY", self._start):
                    kind, self._stream = "bz2", bz2.BZ2File(self._raw)
                elif self._start.startswith(ZIP):
                    kind = "zip or workbook"
                    archive = stack.enter_context(zipfile.ZipFile(self._raw))
                    self._raw.seek(0)
                    if not _WORKBOOK_MEMBERS.intersection(archive.namelist()):
                        self._stream = archive.open(self._only_table(archive))
                yield stack.enter_context(self._stream)
        except _DAMAGE as error:
            raise DataError(f"{self.name} is a damaged {kind} file: {error}.") from error

    @contextmanager
    def seekable(self) -> Iterator[Any]:
        """Yields a seekable stream. A packed file seeks too slowly, so it is unpacked first."""
        with self.open() as stream:
            if stream is not self._raw:
                stream = io.BytesIO()
                while stream.write(self._stream.read(2**24)):
                    self.share_read(limits.WORKBOOK_BYTES)
                stream.seek(0)
            yield stream

    def share_read(self, limit: int | None = None) -> float:
        """Returns the share of the open file read so far, or raises if it unpacks past `limit`."""
        share = self._raw.tell() / self._size
        # gzip and bz2 do not record a large size, so it is projected from the part read so far.
        if (unpacked := self._stream.tell()) > 2**27:
            unpacked /= share
        limits.check_size(f"Unpacked, {self.name}", unpacked, limit or limits.FILE_BYTES)
        return share

    def _only_table(self, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
        files = [m for m in archive.infolist() if m.file_size and is_table(PurePath(m.filename))]
        if not files:
            raise DataError(f"{self.name} holds no table.")
        if len(files) > 1:
            raise DataError(
                f"{self.name} holds several files: {listed([m.filename for m in files])}. "
                "Unpack it, and name one of them, or their folder if they are parts of one table."
            )
        if files[0].flag_bits & 1:
            raise DataError(f"{self.name} has a password. Unpack it first.")
        limits.check_size(f"Unpacked, {self.name}", files[0].file_size, limits.FILE_BYTES)
        return files[0]


def is_table(member: PurePath) -> bool:
    """Tells whether a file in a zip or folder may be a table, unlike _SUCCESS or a README."""
    hidden = any(part.startswith((".", "_")) for part in member.parts)
    return not hidden and member.stem.lower() not in ("readme", "license", "licence")
