"""A text file, decoded in bounded memory."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO

import chardet

from adclick.errors import DataError, option
from adclick.tables import limits
from adclick.tables.formats.archives import StoredFile
from adclick.text import quoted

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
