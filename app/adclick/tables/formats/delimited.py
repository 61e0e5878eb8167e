"""CSV and TSV files."""

import csv
import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from adclick.background import one_ahead
from adclick.errors import DataError
from adclick.tables import limits
from adclick.tables.blocks import Block, Cells, Source, without_filler
from adclick.tables.formats.stored import TextFile, lines_of
from adclick.tables.header import TOP_ROWS, HeaderGuess, Wanted, guess_header
from adclick.tables.labels import with_labelled_totals
from adclick.text import counted

SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
CHUNK_LENGTH = 2**21

csv.field_size_limit(limits.LINE_LENGTH)


class _TopRow(NamedTuple):
    cells: list[str]
    # A cell may hold line breaks, so a row may end below the line that it starts on.
    last_line: int


class _Trial(NamedTuple):
    """The top of a file as one separator splits it, and the likeliest header there."""

    separator: str
    rows: list[_TopRow]
    guess: HeaderGuess


class _SplitChunk(NamedTuple):
    block: Block
    next_line: int


class DelimitedFile(Source):
    """A text table. Its separator is the one that shows the most of the wanted columns."""

    locate = "line {}".format

    def __init__(self, file: TextFile, wanted: Sequence[Wanted]) -> None:
        self._file = file
        with file.open() as text:
            top = "".join(islice(lines_of(text), TOP_ROWS)).removeprefix("\ufeff")
        # Of equally good separators, the first wins.
        trials = [_try_separator(separator, top, wanted) for separator in SEPARATORS]
        best = max(trials, key=lambda trial: trial.guess)
        if not best.guess.filled_cells:
            raise DataError(f"{file.name} is empty.")
        header, *below = best.rows[best.guess.row :]
        self._separator = best.separator
        self._header_line = header.last_line
        self.header = _padded_like_rows(header.cells, below)
        self.comma_separated = self._separator == ","
        self.description = f"{file.encoding}, {SEPARATORS[self._separator]}-separated"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        return with_labelled_totals(without_filler(one_ahead(self._blocks()), self.header))

    def _blocks(self) -> Generator[Block]:
        with self._file.open() as text:
            skipped = list(islice(lines_of(text), self._header_line))
            line = len(skipped) + 1
            for chunk in iter(partial(text.read, CHUNK_LENGTH), ""):
                chunk += next(lines_of(text), "")  # This completes the chunk's last line.
                share_read = self._file.share_read()
                split = self._split_quickly(chunk, line, share_read)
                if split is None:
                    split = self._split_by_row(chunk, line, share_read, rest=lines_of(text))
                line = split.next_line
                yield split.block

    def _split_quickly(self, chunk: str, first_line: int, share_read: float) -> _SplitChunk | None:
        """Splits a chunk with Arrow, or returns None unless each line is plainly one whole row."""
        if self._has_padded_quotes(chunk):
            return None
        names = [str(place) for place in range(len(self.header))]
        # A quote that is still open swallows the added empty line, and the count below fails.
        content = (chunk.removesuffix("\n").removesuffix("\r") + "\n\n").encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self._separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        if b'"' in content and len(table) != _count_lines(content):
            return None
        rows = len(table) - 1  # The last row is the added empty line.
        columns = {
            place: Cells(column.combine_chunks()[:rows]) for place, column in enumerate(table)
        }
        next_line = first_line + rows
        block = Block(np.arange(first_line, next_line), columns, share_read)
        return _SplitChunk(block, next_line)

    def _split_by_row(
        self, chunk: str, first_line: int, share_read: float, rest: Iterator[str]
    ) -> _SplitChunk:
        """Splits a chunk with the csv module, which takes ragged rows and line breaks in cells.

        A quoted cell that runs past the chunk's end is completed from the `rest` of the file.
        """
        texts = list(io.StringIO(chunk, newline=""))
        width = len(self.header)
        new_reader = partial(
            csv.reader, delimiter=self._separator, skipinitialspace=self._has_padded_quotes(chunk)
        )
        reader = new_reader(chain(texts, rest), strict=True)
        rows = []
        lines = []
        misshapen = {}
        while reader.line_num < len(texts):
            start = reader.line_num
            line = first_line + start
            try:
                cells = next(reader)
            except csv.Error:
                if reader.line_num > start + 1:
                    raise DataError(
                        f'Line {line:,} opens a quote (") that is not closed, so the '
                        "lines below it would be lost. Close or remove it."
                    ) from None
                # A stray quote within one line loses nothing, so that line is read leniently.
                cells = next(new_reader([texts[start]]))
            if len(cells) != width:
                if _is_misshapen(cells, width):
                    misshapen[line] = self._why_misshapen(cells)
                cells = self._without_surplus(cells)
            rows.append(cells)
            lines.append(line)
        block = Block(np.array(lines), _as_columns(rows, width), share_read, misshapen)
        return _SplitChunk(block, first_line + reader.line_num)

    def _without_surplus(self, cells: list[str]) -> list[str]:
        """Joins the cells beyond the header's width to the last one, so that no text is lost."""
        width = len(self.header)
        if len(cells) <= width:
            return cells
        end = max(width, _filled_width(cells))
        last_cell = self._separator.join(cells[width - 1 : end])
        return [*cells[: width - 1], last_cell]

    def _why_misshapen(self, cells: Sequence[str]) -> str:
        return (
            f"{counted(len(cells), 'cell')} where the header has {len(self.header)}; a cell that "
            f"holds a {SEPARATORS[self._separator]} needs quotes, and none may be left out"
        )

    def _has_padded_quotes(self, chunk: str) -> bool:
        return '"' in chunk and f'{self._separator} "' in chunk


def _padded_like_rows(header: list[str], rows: Sequence[_TopRow]) -> list[str]:
    """Adds empty names to the header, where each row ends in a separator and it does not."""
    widths = [len(row.cells) for row in rows if not any(row.cells[len(header) :])]
    missing = min(widths, default=0) - len(header)
    return header + [""] * missing


def _is_misshapen(cells: Sequence[str], width: int) -> bool:
    """Tells whether a row lacks some of the header's `width` cells, or fills more."""
    filled_width = _filled_width(cells)
    # A lone first cell is a note under the table, not a row that lost its other cells.
    if filled_width <= 1:
        return False
    return len(cells) < width or filled_width > width


def _filled_width(cells: Sequence[str]) -> int:
    """Returns the number of cells, without the blank ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _as_columns(rows: Sequence[Sequence[str]], width: int) -> dict[int, Cells]:
    """Returns `width` columns of the rows, with empty cells where a row is short."""
    full_row = [""] * width
    columns = zip_longest(full_row, *rows, fillvalue="")
    return {place: Cells(pa.array(cells[1:], pa.string())) for place, cells in enumerate(columns)}


def _count_lines(content: bytes) -> int:
    codes = np.frombuffer(content, np.uint8)
    feeds = codes == ord("\n")
    lone_returns = (codes[:-1] == ord("\r")) & ~feeds[1:]
    return int(np.count_nonzero(feeds) + np.count_nonzero(lone_returns))


def _try_separator(separator: str, top: str, wanted: Sequence[Wanted]) -> _Trial:
    reader = csv.reader(io.StringIO(top, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in reader:
            limits.check_columns(len(cells))
            rows.append(_TopRow(cells, reader.line_num))
    guess = guess_header([row.cells for row in rows], wanted)
    return _Trial(separator, rows, guess)
