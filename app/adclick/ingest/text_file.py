"""A text file, plain or gzipped, decoded in bounded memory."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import chardet

from adclick.errors import DataError
from adclick.ingest import limits
from adclick.text import quoted

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


class TextFile:
    def __init__(self, path: Path, encoding: str | None, gzipped: bool) -> None:
        self.path, self._gzipped = path, gzipped
        self._size = path.stat().st_size
        self.encoding = encoding or self._detect_encoding()
        try:
            "".encode(self.encoding)
        except LookupError:
            raise DataError(
                f"{quoted(self.encoding)} is not an encoding. Try utf-8, utf-16 or cp1252."
            ) from None

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with (
                self._bytes() as stream,
                io.TextIOWrapper(stream, self.encoding, newline="") as text,
            ):
                yield text
        except UnicodeError as error:
            raise DataError(
                f"{self.path.name} is not {self.encoding} text throughout. Save it as "
                '"CSV UTF-8", or name its encoding with --encoding.'
            ) from error

    def share_read(self) -> float:
        """How far the open file has been read. Refuses one that unpacks past the limit."""
        share = self._raw.tell() / self._size
        # gzip does not record a large size, so it is projected from the part read so far.
        if (unpacked := self._stream.tell()) > 2**27:
            limits.check_size(f"Unpacked, {self.path.name}", unpacked / share, limits.FILE_BYTES)
        return share

    def _detect_encoding(self) -> str:
        # ASCII tells nothing, so the sample starts at the first piece that holds anything else.
        with self._bytes() as stream:
            for piece in iter(partial(stream.read, 2**16), b""):
                self.share_read()
                if not piece.isascii() or b"\0" in piece:
                    found = chardet.detect(piece + stream.read(2**16), include_encodings=_ENCODINGS)
                    return found["encoding"] or "utf-8"
        return "utf-8"

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        try:
            with self.path.open("rb") as self._raw:
                self._stream = gzip.GzipFile(fileobj=self._raw) if self._gzipped else self._raw
                yield self._stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{self.path.name} is a damaged gzip file: {error}.") from error


def lines_of(text: TextIO) -> Iterator[str]:
    while line := text.readline(limits.LINE_LENGTH):
        if len(line) == limits.LINE_LENGTH:
            raise DataError(f"A line is over the limit of {limits.LINE_LENGTH:,} characters.")
        yield line
