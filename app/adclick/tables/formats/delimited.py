"""CSV and TSV files."""

import csv
import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.csv

from adclick.background import one_ahead
from adclick.errors import DataError
from adclick.tables import limits
from adclick.tables.blocks import Block, Cells, Source, without_filler
from adclick.tables.formats.stored import TextFile, lines_of
from adclick.tables.header import TOP_ROWS, Wanted, guess_header
from adclick.tables.labels import with_labelled_totals
from adclick.text import counted

SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
CHUNK_LENGTH = 2**21

csv.field_size_limit(limits.LINE_LENGTH)


class DelimitedFile(Source):
    """A text table. Its separator is the one that shows the most of the wanted columns."""

    locate = "line {}".format

    def __init__(self, file: TextFile, wanted: Sequence[Wanted]) -> None:
        self._file = file
        with file.open() as text:
            top = "".join(islice(lines_of(text), TOP_ROWS)).removeprefix("\ufeff")
        rows = {separator: _top_rows(top, separator) for separator in SEPARATORS}
        guesses = {sep: guess_header([cells for cells, _ in rows[sep]], wanted) for sep in rows}
        self._separator = max(guesses, key=guesses.__getitem__)
        if not guesses[self._separator].filled_cells:
            raise DataError(f"{file.name} is empty.")
        (header, self._header_line), *below = rows[self._separator][guesses[self._separator].row :]
        # Some exports end each row with a separator, but not the header.
        padded = [len(cells) for cells, _ in below if not any(cells[len(header) :])]
        self.header = header + [""] * (min(padded, default=0) - len(header))
        self.comma_separated = self._separator == ","
        self.description = f"{file.encoding}, {SEPARATORS[self._separator]}-separated"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        return with_labelled_totals(without_filler(one_ahead(self._blocks()), self.header))

    def _blocks(self) -> Generator[Block]:
        with self._file.open() as text:
            line = 1 + len(list(islice(lines_of(text), self._header_line)))
            while chunk := text.read(CHUNK_LENGTH):
                chunk += next(lines_of(text), "")
                share_read = self._file.share_read()
                block, line = self._split_quickly(chunk, line, share_read) or self._split_by_row(
                    chunk, line, share_read, lines_of(text)
                )
                yield block

    def _split_quickly(self, chunk: str, line: int, share_read: float) -> tuple[Block, int] | None:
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
        rows = len(table) - 1
        columns = {i: Cells(column.combine_chunks()[:rows]) for i, column in enumerate(table)}
        return Block(np.arange(line, line + rows), columns, share_read), line + rows

    def _split_by_row(
        self, chunk: str, line: int, share_read: float, rest: Iterator[str]
    ) -> tuple[Block, int]:
        """Splits a chunk with the csv module, which takes ragged rows and line breaks in cells."""
        lines, width = list(io.StringIO(chunk, newline="")), len(self.header)
        split = partial(
            csv.reader, delimiter=self._separator, skipinitialspace=self._has_padded_quotes(chunk)
        )
        reader = split(chain(lines, rest), strict=True)
        rows, starts, misshapen = [[""] * width], [], {}
        while (start := reader.line_num) < len(lines):
            try:
                cells = next(reader)
            except csv.Error:
                if reader.line_num > start + 1:
                    raise DataError(
                        f'Line {line + start:,} opens a quote (") that is not closed, so the '
                        "lines below it would be lost. Close or remove it."
                    ) from None
                cells = next(split([lines[start]]))
            filled = [place for place, cell in enumerate(cells) if cell.strip()]
            # A lone first cell is a note under the table, not a row that lost its other cells.
            if filled and filled[-1] > 0 and (len(cells) < width or filled[-1] >= width):
                misshapen[line + start] = (
                    f"{counted(len(cells), 'cell')} where the header has {width}; a cell that "
                    f"holds a {SEPARATORS[self._separator]} needs quotes, and none may be left out"
                )
            if len(cells) > width:  # The surplus joins the last cell, so that no text is lost.
                last = max([width - 1, *filled])
                cells[width - 1 :] = [self._separator.join(cells[width - 1 : last + 1])]
            rows.append(cells)
            starts.append(line + start)
        columns = {
            place: Cells(pa.array(column[1:], pa.string()))
            for place, column in enumerate(zip_longest(*rows, fillvalue=""))
        }
        return Block(np.array(starts), columns, share_read, misshapen), line + reader.line_num

    def _has_padded_quotes(self, chunk: str) -> bool:
        return '"' in chunk and f'{self._separator} "' in chunk


def _count_lines(content: bytes) -> int:
    codes = np.frombuffer(content, np.uint8)
    feeds = codes == ord("\n")
    lone_returns = (codes[:-1] == ord("\r")) & ~feeds[1:]
    return int(np.count_nonzero(feeds) + np.count_nonzero(lone_returns))


def _top_rows(top: str, separator: str) -> list[tuple[list[str], int]]:
    """Returns each row's cells, with the number of the line that it ends on."""
    reader = csv.reader(io.StringIO(top, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in reader:
            limits.check_columns(len(cells))
            rows.append((cells, reader.line_num))
    return rows
