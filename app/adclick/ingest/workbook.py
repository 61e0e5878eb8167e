"""Excel workbooks."""

import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from adclick.errors import DataError
from adclick.ingest import limits
from adclick.ingest.blocks import Block, tidied
from adclick.ingest.cells import Cells
from adclick.ingest.header import TOP_ROWS, Wanted, guess_header
from adclick.text import listed, quoted

_BLOCK_CELLS = 200_000


class WorkbookFile:
    line_word = "row"
    comma_separated = False

    def __init__(self, path: Path, wanted: Sequence[Wanted], sheet_name: str | None) -> None:
        sheets = _read_sheets(path, sheet_name)
        if not sheets:
            raise DataError(f"{path.name} is empty.")
        tops = [_top_rows(sheet) for sheet in sheets]
        guesses = [guess_header(top, wanted) for top in tops]
        complete = [
            sheet.name
            for sheet, guess in zip(sheets, guesses, strict=True)
            if guess.columns_found == len(wanted)
        ]
        if len(complete) > 1:
            raise DataError(
                f"The sheets {listed(complete)} all hold the columns. Choose one with --sheet."
            )
        best = guesses.index(max(guesses))
        self._sheet, self._header_row = sheets[best], guesses[best].row + 1
        self.header = tops[best][guesses[best].row]
        self.description = f"workbook, sheet {quoted(self._sheet.name)}"

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        return tidied(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        rows = islice(_rows(self._sheet), self._header_row, None)
        line = self._header_row + 1
        while chunk := list(islice(rows, _BLOCK_CELLS // len(self.header))):
            columns = {i: Cells(list(cells)) for i, cells in enumerate(zip(*chunk, strict=True))}
            end = line + len(chunk)
            yield Block(np.arange(line, end), columns, end / (self._sheet.total_height + 2))
            line = end


def _read_sheets(path: Path, chosen: str | None) -> list[CalamineSheet]:
    """The chosen sheet, or else every visible one, unless it is empty."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_size(f"Unpacked, {path.name}", unpacked, limits.WORKBOOK_BYTES)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = [
                sheet.name
                for sheet in workbook.sheets_metadata
                if (
                    sheet.name.casefold() == chosen.casefold()
                    if chosen
                    else sheet.visible == SheetVisibleEnum.Visible
                )
            ]
            if chosen and not names:
                raise DataError(
                    f"There is no sheet {quoted(chosen)}. "
                    f"The sheets are {listed(workbook.sheet_names)}."
                )
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (zipfile.BadZipFile, CalamineError) as error:
        raise DataError(f"{path.name} cannot be read as an xlsx workbook: {error}.") from error
    return [sheet for sheet in sheets if sheet.height]


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    # By default calamine reads #DIV/0! as an empty cell, which would be imputed without a word.
    for row in sheet.iter_rows(preserve_errors=True):
        yield [cell.value if isinstance(cell, CellError) else cell for cell in row]


def _top_rows(sheet: CalamineSheet) -> list[list[str]]:
    return [Cells(row).text.to_pylist() for row in islice(_rows(sheet), TOP_ROWS)]
