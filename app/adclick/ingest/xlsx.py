"""What calamine does not tell of an xlsx sheet, taken from its XML."""

import re
from collections import defaultdict
from xml.etree import ElementTree
from zipfile import ZipFile

from xlsxwriter.utility import xl_cell_to_rowcol

from adclick.errors import DataError
from adclick.text import quoted

_FILLED = re.compile(rb'<c r="([A-Z]+\d+)"[^>/]*><(?:v|f|is)\b')
# A formula whose result is an empty text has t="str".
_NO_RESULT = rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>/]*><f\b[^>]*>(?:[^<]*</f>)?(?:%b)?</c>'
_SPARSE_CELLS = 5_000_000


def inspect_sheet(archive: ZipFile, name: str) -> dict[int, list[int]]:
    """By row, the columns of formulas with no stored result. Refuses a far stray cell."""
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
    """calamine takes memory for every cell up to the farthest one, filled or not."""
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
