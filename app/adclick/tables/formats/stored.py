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

# The first bytes of each kind of file.
ZIP = b"PK\x03\x04"
_XLS = b"\xd0\xcf\x11\xe0"
_GZIP = b"\x1f\x8b"
_BZ2 = re.compile(rb"BZh\d1AY&SY")
# A zip with one of these members is an xlsx or ods file.
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "META-INF/manifest.xml"}
_DAMAGE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError)
# Past this many unpacked bytes, the part read so far shows well enough how the rest will unpack.
_PROJECTED_FROM = 2**27


class StoredFile:
    """A file that is unpacked as it is read. `start` holds its first unpacked bytes."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._path = path
        self._size = path.stat().st_size
        with path.open("rb") as file:
            self._signature = file.read(10)
        with self.open() as stream:
            self.start: bytes = stream.read(1024)
        self.is_workbook = self.start.startswith((ZIP, _XLS))

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yields the unpacked bytes. It keeps both streams, whose positions `share_read` needs."""
        kind = "plain"
        try:
            with ExitStack() as stack:
                self._on_disk = stack.enter_context(self._path.open("rb"))
                self._unpacked: Any = self._on_disk
                if self._signature.startswith(_GZIP):
                    kind = "gzip"
                    self._unpacked = gzip.GzipFile(fileobj=self._on_disk)
                elif _BZ2.match(self._signature):
                    kind = "bz2"
                    self._unpacked = bz2.BZ2File(self._on_disk)
                elif self._signature.startswith(ZIP):
                    kind = "zip or workbook"
                    archive = stack.enter_context(zipfile.ZipFile(self._on_disk))
                    self._on_disk.seek(0)
                    if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                        self._unpacked = archive.open(self._only_table(archive))
                yield stack.enter_context(self._unpacked)
        except _DAMAGE as error:
            raise DataError(f"{self.name} is a damaged {kind} file: {error}.") from error

    @contextmanager
    def seekable(self) -> Iterator[Any]:
        """Yields a seekable stream. A packed file seeks too slowly, so it is unpacked first."""
        with self.open() as stream:
            if stream is self._on_disk:
                yield stream
                return
            in_memory = io.BytesIO()
            while in_memory.write(stream.read(2**24)):
                self.share_read(limits.WORKBOOK_BYTES)
            in_memory.seek(0)
            yield in_memory

    def share_read(self, limit: int | None = None) -> float:
        """Returns the share of the open file read so far, or raises if it unpacks past `limit`."""
        share = self._on_disk.tell() / self._size
        unpacked_size = self._unpacked.tell()
        # gzip and bz2 do not record a large size, so it is projected from the part read so far.
        if unpacked_size > _PROJECTED_FROM:
            unpacked_size /= share
        limits.check_size(f"Unpacked, {self.name}", unpacked_size, limit or limits.FILE_BYTES)
        return share

    def _only_table(self, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
        members = [
            member
            for member in archive.infolist()
            if member.file_size and is_table(PurePath(member.filename))
        ]
        if not members:
            raise DataError(f"{self.name} holds no table.")
        if len(members) > 1:
            names = [member.filename for member in members]
            raise DataError(
                f"{self.name} holds several files: {listed(names)}. "
                "Unpack it, and name one of them, or their folder if they are parts of one table."
            )
        table = members[0]
        is_encrypted = table.flag_bits & 1
        if is_encrypted:
            raise DataError(f"{self.name} has a password. Unpack it first.")
        limits.check_size(f"Unpacked, {self.name}", table.file_size, limits.FILE_BYTES)
        return table


def is_table(member: PurePath) -> bool:
    """Tells whether a file in a zip or folder may be a table, unlike _SUCCESS or a README."""
    hidden = any(part.startswith((".", "_")) for part in member.parts)
    return not hidden and member.stem.lower() not in ("readme", "license", "licence")


_ENCODINGS = ["utf-16", "utf-16-le", "utf-16-be", "cp874", "cp932", "cp949", "gb18030", "big5"]
_ENCODINGS += [f"cp{page}" for page in range(1250, 1258)]
_NOT_ASCII = re.compile("[^\0-\x7f]")
# What Turkish and Central European letters turn into when they are read as Windows-1252.
_GARBLED = re.compile("[ðþýÐÞÝŸ\ufffd]|[£¥³¹ªº¼¾Œ][a-zà-ÿ]")
# chardet's best guess is taken as sure with this confidence, and this many times the next one's.
_SURE_CONFIDENCE = 0.08
_SURE_LEAD = 3
_ADVICE = 'Save it as "CSV UTF-8", or name its encoding with'


class TextFile:
    """A stored file as text, in the given encoding or else in the one that its bytes show."""

    def __init__(self, file: StoredFile, encoding: str | None) -> None:
        self.name = file.name
        self.share_read = file.share_read
        self._file = file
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
            line = self._first_undecodable_line() if errors == "strict" else 1
            raise DataError(
                f"Line {line:,} of {self.name} is not {self.encoding} text: a character is cut, "
                f"or the file has another encoding. {_ADVICE} {option('encoding')}."
            ) from error

    def _first_undecodable_line(self) -> int:
        with self.open("replace") as text:
            for number, line in enumerate(lines_of(text), 1):
                if "\ufffd" in line:
                    return number
        return 1

    def _detect_encoding(self) -> str:
        # ASCII tells nothing, so the sample starts at the first piece that holds anything else.
        with self._file.open() as stream:
            for piece in iter(partial(stream.read, 2**16), b""):
                self.share_read()
                if not piece.isascii() or b"\0" in piece:
                    return _encoding_of(piece + stream.read(2**16), self.name)
        return "utf-8"


def _encoding_of(sample: bytes, name: str) -> str:
    """Returns the encoding of some bytes that are not all ASCII, or raises if it is unsure."""
    zeros = sample.count(b"\0")
    # UTF-16 has a zero byte in each line break, where a database's export may have a stray few.
    may_be_utf_16 = 2 * zeros >= len(sample.splitlines())
    if not zeros:
        sample = _distinct_cells_beyond_ascii(sample)
    if not may_be_utf_16 and _is_mostly_utf_8(sample):
        return "utf-8"

    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS)
    best = guesses[0]["encoding"]
    if best is None:
        raise DataError(f"{name} is not text, a workbook or Parquet. Export the table as CSV.")
    confidences = {guess["encoding"]: guess["confidence"] for guess in guesses}
    best_confidence = confidences.pop(best)
    next_confidence = max(confidences.values(), default=0)
    if best_confidence >= max(_SURE_CONFIDENCE, _SURE_LEAD * next_confidence):
        return best

    # A few accents fit many code pages. Windows-1252 is by far the commonest, so it wins a tie.
    western = sample.decode("cp1252", "replace")
    reads_alike = western == sample.decode(best, "replace")
    is_close = confidences.get("Windows-1252", -1) >= best_confidence / 2
    has_one_accent = len(set(_NOT_ASCII.findall(western))) == 1
    if (reads_alike or is_close or has_one_accent) and not _GARBLED.search(western):
        return "Windows-1252"
    raise DataError(
        f"The encoding of {name} is unsure. {_ADVICE} {option('encoding')}, such as cp1252 "
        "(Western), cp1250 (Central European), cp1254 (Turkish), gbk (Chinese) "
        "or cp932 (Japanese)."
    )


def _distinct_cells_beyond_ascii(sample: bytes) -> bytes:
    """Drops digits and repeats, which drown the few words that tell one code page from another."""
    cells = dict.fromkeys(re.split(rb"[,;\t\r\n]", sample))
    return b" ".join(cell for cell in cells if not cell.isascii()) + b" "


def _is_mostly_utf_8(sample: bytes) -> bool:
    """UTF-8 with a cut character is still UTF-8, and is later refused at that line."""
    text = sample.decode(errors="surrogateescape")
    bad_bytes = re.findall("[\udc80-\udcff]", text)
    return 2 * len(bad_bytes) <= len(_NOT_ASCII.findall(text))


def lines_of(text: TextIO) -> Iterator[str]:
    """Yields the lines, and refuses one that is too long before it fills the memory."""
    for line in iter(partial(text.readline, limits.LINE_LENGTH), ""):
        if len(line) == limits.LINE_LENGTH:
            raise DataError(f"A line is over the limit of {limits.LINE_LENGTH:,} characters.")
        yield line
