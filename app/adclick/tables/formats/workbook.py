"""Workbooks (xlsx, xls and ods), read by calamine and checked for what it passes over."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetVisibleEnum,
)
from xlsxwriter.utility import xl_cell_to_rowcol

from adclick.errors import DataError, option
from adclick.tables import limits
from adclick.tables.blocks import UNCALCULATED, Block, Cells, Source, without_filler
from adclick.tables.formats.stored import ZIP, StoredFile
from adclick.tables.header import TOP_ROWS, Wanted, guess_header
from adclick.tables.labels import with_labelled_totals
from adclick.text import listed, quoted

_BLOCK_CELLS = 200_000
# A cell with a value or a formula, in a sheet's XML.
_FILLED = re.compile(rb'<c r="([A-Z]+\d+)"[^>/]*><(?:v|f|is)\b')
# A formula with no stored result. One whose result is an empty text has t="str".
_NO_RESULT = rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>/]*><f\b[^>]*>(?:[^<]*</f>)?(?:%b)?</c>'
# A sheet may span this many cells, however few of them are filled.
_SPARSE_CELLS = 5_000_000


class WorkbookFile(Source):
    """A workbook's named sheet, or else the one whose header has the most wanted columns."""

    def __init__(self, file: StoredFile, wanted: Sequence[Wanted], sheet_name: str | None) -> None:
        sheets = _read_sheets(file, sheet_name)
        if not sheets:
            raise DataError(f"{file.name} is empty.")
        guesses = []
        # The names of the sheets that have every wanted column.
        complete = []
        for sheet in sheets:
            guess = guess_header(sheet.top_rows, wanted)
            guesses.append(guess)
            if guess.columns_found == len(wanted):
                complete.append(sheet.name)
        if len(complete) > 1:
            raise DataError(
                f"The sheets {listed(complete)} all hold the columns. "
                f"Choose one with {option('sheet')}."
            )
        best = guesses.index(max(guesses))
        self._sheet = sheets[best]
        header_row = guesses[best].row
        self._header_line = header_row + 1
        self.header = self._sheet.top_rows[header_row]
        self.description = f"workbook, sheet {quoted(self._sheet.name)}"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        return with_labelled_totals(without_filler(self._blocks(), self.header))

    def _blocks(self) -> Iterator[Block]:
        rows = islice(self._sheet.rows(), self._header_line, None)
        block_rows = _BLOCK_CELLS // len(self.header)
        # calamine's `total_height` is the index of the last row, from 0.
        line_after_last = self._sheet.cells.total_height + 2
        line = self._header_line + 1
        while True:
            chunk = list(islice(rows, block_rows))
            if not chunk:
                return
            columns = [Cells(list(cells)) for cells in zip(*chunk, strict=True)]
            end = line + len(chunk)
            yield Block(np.arange(line, end), dict(enumerate(columns)), end / line_after_last)
            line = end


class _Position(NamedTuple):
    """A cell's row and column, both from 0."""

    row: int
    column: int


@dataclass(frozen=True)
class _Sheet:
    name: str
    # For each row that has formulas with no stored result: their columns.
    uncalculated: dict[int, list[int]]
    cells: CalamineSheet

    def rows(self) -> Iterator[list[Any]]:
        """Yields all rows at one width, from the first column that holds anything."""
        _, first_column = self.cells.start or (0, 0)
        last_column = self.cells.total_width
        # calamine takes a formula with no result for an empty cell, so one may lie further right.
        for columns in self.uncalculated.values():
            last_column = max(last_column, *columns)
        width = last_column + 1 - first_column
        # By default calamine reads #DIV/0! as an empty cell, which would be imputed without a word.
        rows: Iterator[list[Any]] = self.cells.iter_rows(preserve_errors=True)
        for number, row in enumerate(rows):
            cells = [cell.value if isinstance(cell, CellError) else cell for cell in row]
            cells += [""] * (width - len(cells))
            for column in self.uncalculated.get(number, ()):
                if column >= first_column:
                    cells[column - first_column] = UNCALCULATED
            yield cells

    @cached_property
    def top_rows(self) -> list[list[str]]:
        return [Cells(row).text.to_pylist() for row in islice(self.rows(), TOP_ROWS)]


def _read_sheets(file: StoredFile, chosen: str | None) -> list[_Sheet]:
    """Reads the chosen sheet, or else every visible one, and leaves out any that is empty."""
    sheets = []
    try:
        with file.seekable() as stream:
            archive = None
            if file.start.startswith(ZIP):
                archive = ZipFile(stream)
                size = sum(member.file_size for member in archive.infolist())
            else:
                size = stream.seek(0, io.SEEK_END)
            limits.check_size(f"Unpacked, {file.name}", size, limits.WORKBOOK_BYTES)
            stream.seek(0)
            with CalamineWorkbook.from_filelike(stream) as workbook:
                for name in _sheet_names(workbook, chosen):
                    uncalculated = _inspect_sheet(archive, name) if archive else {}
                    cells = workbook.get_sheet_by_name(name, load_merged_cells=False)
                    sheets.append(_Sheet(name, uncalculated, cells))
    except (BadZipFile, CalamineError, ParseError, KeyError) as error:
        locked = isinstance(error, PasswordError)
        cause = "has a password" if locked else "is damaged, has a password, or is no workbook"
        raise DataError(f"{file.name} {cause}. Save it as plain .xlsx, or as CSV.") from error
    return [sheet for sheet in sheets if sheet.cells.height]


def _sheet_names(workbook: CalamineWorkbook, chosen: str | None) -> list[str]:
    if not chosen:
        sheets = workbook.sheets_metadata
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [name for name in workbook.sheet_names if name.casefold() == chosen.casefold()]
    if not names:
        raise DataError(
            f"There is no sheet {quoted(chosen)}. The sheets are {listed(workbook.sheet_names)}."
        )
    return names


def _inspect_sheet(archive: ZipFile, name: str) -> dict[int, list[int]]:
    """Returns the columns of formulas with no stored result, by row. Refuses a far stray cell."""
    is_xlsx = "xl/workbook.xml" in archive.namelist()
    if not is_xlsx:
        return {}
    book_xml = archive.read("xl/workbook.xml")
    sheet_xml = archive.read(_member_of_sheet(archive, book_xml, name))
    _refuse_stray_cell(sheet_xml, name)
    if b"</f>" not in sheet_xml:
        return {}
    # A program that cannot calculate stores no result, or stores 0 and asks for a calculation.
    placeholders = b"<v ?/>|<v></v>"
    if b'fullCalcOnLoad="1"' in book_xml:
        placeholders += b"|<v>0</v>"
    columns_by_row = defaultdict(list)
    for address in re.findall(_NO_RESULT % placeholders, sheet_xml):
        position = _position(address)
        columns_by_row[position.row].append(position.column)
    return columns_by_row


def _member_of_sheet(archive: ZipFile, book_xml: bytes, name: str) -> str:
    """Returns the name in the zip of a sheet's XML, to which the workbook links by an id."""
    sheets = ElementTree.fromstring(book_xml).iterfind(".//{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == name)
    # The attribute is r:id, whose namespace differs between the versions of the format.
    link_id = next(value for key, value in sheet.items() if key.endswith("}id"))

    links_xml = archive.read("xl/_rels/workbook.xml.rels")
    links = ElementTree.fromstring(links_xml)
    link = next(link for link in links if link.get("Id") == link_id)
    target = link.attrib["Target"]
    is_absolute = target.startswith("/")
    return target.removeprefix("/") if is_absolute else f"xl/{target}"


def _refuse_stray_cell(xml: bytes, name: str) -> None:
    """Refuses a cell far from the table, since calamine takes memory for every cell up to it."""
    most_cells = max(_SPARSE_CELLS, len(xml))
    # The stated corner is quick to find, but it may be a cell that is only formatted.
    corner = re.search(rb'<dimension ref="\w+:([A-Z]+\d+)"', xml[:4096])
    if not corner or _area([corner[1]]) <= most_cells:
        return
    filled = _FILLED.findall(xml)
    if _area(filled) > most_cells:
        farthest = max(filled, key=lambda address: _area([address]))
        raise DataError(
            f"The sheet {quoted(name)} has a stray cell far from its table, at "
            f"{farthest.decode()}. Delete it."
        )


def _area(addresses: list[bytes]) -> int:
    """Returns the number of cells in the rectangle from A1 that holds all of these."""
    positions = [_position(address) for address in addresses]
    last_row = max((position.row for position in positions), default=0)
    last_column = max((position.column for position in positions), default=0)
    return (last_row + 1) * (last_column + 1)


def _position(address: bytes) -> _Position:
    return _Position(*xl_cell_to_rowcol(address.decode()))
