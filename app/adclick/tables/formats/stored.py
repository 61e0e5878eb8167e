"""A file on disk, unpacked and decoded in bounded memory."""

import bz2
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any, TextIO

import chardet

from adclick.errors import DataError, option
from adclick.tables import limits
from adclick.text import listed, quoted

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


_ENCODINGS = ["utf-16", "utf-16-le", "utf-16-be", "cp874", "cp932", "cp949", "gb18030", "big5"]
_ENCODINGS += [f"cp{page}" for page in range(1250, 1258)]
_NOT_ASCII = re.compile("[^\0-\x7f]")
# What Turkish and Central European letters turn into when they are read as Windows-1252.
_GARBLED = re.compile("[ðþýÐÞÝŸ\ufffd]|[£¥³¹ªº¼¾Œ][a-zà-ÿ]")
_ADVICE = 'Save it as "CSV UTF-8", or name its encoding with'


class TextFile:
    def __init__(self, file: StoredFile, encoding: str | None) -> None:
        self._file, self.name, self.share_read = file, file.name, file.share_read
        self.encoding = encoding or self._detect_encoding()
        try:
            "".encode(self.encoding)
        except LookupError:
            raise DataError(
                f"{quoted(self.encoding)} is not an encoding. Try utf-8, utf-16 or cp1252."
            ) from None

    @contextmanager
    def open(self, errors: str = "strict") -> Iterator[TextIO]:
        try:
            with (
                self._file.open() as stream,
                io.TextIOWrapper(stream, self.encoding, errors, newline="") as text,
            ):
                yield text
        except UnicodeError as error:
            line = 1
            if errors == "strict":
                with self.open("replace") as text:
                    line = next((n for n, s in enumerate(lines_of(text), 1) if "\ufffd" in s), 1)
            raise DataError(
                f"Line {line:,} of {self.name} is not {self.encoding} text: a character is cut, "
                f"or the file has another encoding. {_ADVICE} {option('encoding')}."
            ) from error

    def _detect_encoding(self) -> str:
        # ASCII tells nothing, so the sample starts at the first piece that holds anything else.
        with self._file.open() as stream:
            for piece in iter(partial(stream.read, 2**16), b""):
                self.share_read()
                if not piece.isascii() or b"\0" in piece:
                    return _encoding_of(piece + stream.read(2**16), self.name)
        return "utf-8"


def _encoding_of(sample: bytes, name: str) -> str:
    if b"\0" not in sample:
        # Digits and repeats drown the few words that tell one code page from another.
        cells = dict.fromkeys(re.split(rb"[,;\t\r\n]", sample))
        sample = b" ".join(cell for cell in cells if not cell.isascii()) + b" "
        # UTF-8 with a cut character is still UTF-8, and is refused at that line.
        text = sample.decode(errors="surrogateescape")
        if 2 * len(re.findall("[\udc80-\udcff]", text)) <= len(_NOT_ASCII.findall(text)):
            return "utf-8"
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS)
    scores = {guess["encoding"]: guess["confidence"] for guess in guesses}
    best = guesses[0]["encoding"]
    if best is None:
        raise DataError(f"{name} is not text, a workbook or Parquet. Export the table as CSV.")
    top = scores.pop(best)
    if top >= max(0.08, 3 * max(scores.values(), default=0)):
        return best
    # A few accents fit many code pages. Windows-1252 is by far the commonest, so it wins a tie.
    western = sample.decode("cp1252", "replace")
    tied = western == sample.decode(best, "replace") or scores.get("Windows-1252", -1) >= top / 2
    if (tied or len(set(_NOT_ASCII.findall(western))) == 1) and not _GARBLED.search(western):
        return "Windows-1252"
    raise DataError(
        f"The encoding of {name} is unsure. {_ADVICE} {option('encoding')}, such as cp1252 "
        "(Western), cp1250 (Central European), cp1254 (Turkish), gbk (Chinese) "
        "or cp932 (Japanese)."
    )


def lines_of(text: TextIO) -> Iterator[str]:
    while line := text.readline(limits.LINE_LENGTH):
        if len(line) == limits.LINE_LENGTH:
            raise DataError(f"A line is over the limit of {limits.LINE_LENGTH:,} characters.")
        yield line
