"""Workbooks (xlsx, xls and ods), read by calamine and checked for what it passes over."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile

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
_FILLED = re.compile(rb'<c r="([A-Z]+\d+)"[^>/]*><(?:v|f|is)\b')
# A formula whose result is an empty text has t="str".
_NO_RESULT = rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>/]*><f\b[^>]*>(?:[^<]*</f>)?(?:%b)?</c>'
_SPARSE_CELLS = 5_000_000


class WorkbookFile(Source):
    """A workbook's named sheet, or else the one whose header has the most wanted columns."""

    def __init__(self, file: StoredFile, wanted: Sequence[Wanted], sheet_name: str | None) -> None:
        sheets = _read_sheets(file, sheet_name)
        if not sheets:
            raise DataError(f"{file.name} is empty.")
        tops = [sheet.top_rows() for sheet in sheets]
        guesses = [guess_header(top, wanted) for top in tops]
        complete = [
            sheet.name
            for sheet, guess in zip(sheets, guesses, strict=True)
            if guess.columns_found == len(wanted)
        ]
        if len(complete) > 1:
            raise DataError(
                f"The sheets {listed(complete)} all hold the columns. "
                f"Choose one with {option('sheet')}."
            )
        best = guesses.index(max(guesses))
        self._sheet, self._header_row = sheets[best], guesses[best].row + 1
        self.header = tops[best][guesses[best].row]
        self.description = f"workbook, sheet {quoted(self._sheet.name)}"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        return with_labelled_totals(without_filler(self._blocks(), self.header))

    def _blocks(self) -> Iterator[Block]:
        rows = islice(self._sheet.rows(), self._header_row, None)
        line = self._header_row + 1
        while chunk := list(islice(rows, _BLOCK_CELLS // len(self.header))):
            columns = {i: Cells(list(cells)) for i, cells in enumerate(zip(*chunk, strict=True))}
            end = line + len(chunk)
            yield Block(np.arange(line, end), columns, end / (self._sheet.cells.total_height + 2))
            line = end


@dataclass(frozen=True)
class _Sheet:
    name: str
    uncalculated: dict[int, list[int]]
    cells: CalamineSheet

    def rows(self) -> Iterator[list[Any]]:
        # By default calamine reads #DIV/0! as an empty cell, which would be imputed without a word.
        left = (self.cells.start or (0, 0))[1]
        right = max([self.cells.total_width, *(max(at) for at in self.uncalculated.values())])
        rows: Iterator[list[Any]] = self.cells.iter_rows(preserve_errors=True)
        for number, row in enumerate(rows):
            cells = [cell.value if isinstance(cell, CellError) else cell for cell in row]
            cells += [""] * (right + 1 - left - len(cells))
            for column in self.uncalculated.get(number, ()):
                if column >= left:
                    cells[column - left] = UNCALCULATED
            yield cells

    def top_rows(self) -> list[list[str]]:
        return [Cells(row).text.to_pylist() for row in islice(self.rows(), TOP_ROWS)]


def _read_sheets(file: StoredFile, chosen: str | None) -> list[_Sheet]:
    """Reads the chosen sheet, or else every visible one, and leaves out any that is empty."""
    try:
        with file.seekable() as stream:
            archive = zipfile.ZipFile(stream) if file.start.startswith(ZIP) else None
            size = sum(m.file_size for m in archive.infolist()) if archive else stream.seek(0, 2)
            limits.check_size(f"Unpacked, {file.name}", size, limits.WORKBOOK_BYTES)
            stream.seek(0)
            with CalamineWorkbook.from_filelike(stream) as workbook:
                sheets = [
                    _Sheet(
                        name,
                        _inspect_sheet(archive, name) if archive else {},
                        workbook.get_sheet_by_name(name, load_merged_cells=False),
                    )
                    for name in _sheet_names(workbook, chosen)
                ]
    except (zipfile.BadZipFile, CalamineError, ParseError, KeyError) as error:
        locked = isinstance(error, PasswordError)
        cause = "has a password" if locked else "is damaged, has a password, or is no workbook"
        raise DataError(f"{file.name} {cause}. Save it as plain .xlsx, or as CSV.") from error
    return [sheet for sheet in sheets if sheet.cells.height]


def _sheet_names(workbook: CalamineWorkbook, chosen: str | None) -> list[str]:
    if not chosen:
        return [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if names := [name for name in workbook.sheet_names if name.casefold() == chosen.casefold()]:
        return names
    raise DataError(
        f"There is no sheet {quoted(chosen)}. The sheets are {listed(workbook.sheet_names)}."
    )


def _inspect_sheet(archive: ZipFile, name: str) -> dict[int, list[int]]:
    """Returns the columns of formulas with no stored result, by row. Refuses a far stray cell."""
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    book = archive.read("xl/workbook.xml")
    sheet = next(
        e for e in ElementTree.fromstring(book).iterfind(".//{*}sheet") if e.get("name") == name
    )
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
    xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    _refuse_stray_cell(xml, name)
    places = defaultdict(list)
    if b"</f>" in xml:
        # A program that cannot calculate stores no result, or stores 0 and asks for a calculation.
        results = b"<v ?/>|<v></v>" + (b"|<v>0</v>" if b'fullCalcOnLoad="1"' in book else b"")
        for row, column in _places(re.findall(_NO_RESULT % results, xml)):
            places[row].append(column)
    return places


def _refuse_stray_cell(xml: bytes, name: str) -> None:
    """Refuses a cell far from the table, since calamine takes memory for every cell up to it."""
    most = max(_SPARSE_CELLS, len(xml))
    corner = re.search(rb'<dimension ref="\w+:([A-Z]+\d+)"', xml[:4096])
    if corner and _area([corner[1]]) > most and _area(cells := _FILLED.findall(xml)) > most:
        raise DataError(
            f"The sheet {quoted(name)} has a stray cell far from its table, at "
            f"{max(cells, key=lambda cell: _area([cell])).decode()}. Delete it."
        )


def _area(cells: list[bytes]) -> int:
    rows, columns = zip((0, 0), *_places(cells), strict=True)
    return int((max(rows) + 1) * (max(columns) + 1))


def _places(cells: list[bytes]) -> list[tuple[int, int]]:
    return [xl_cell_to_rowcol(cell.decode()) for cell in cells]
