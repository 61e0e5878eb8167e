"""However a table is stored, and whatever stands around it, the same rows come out."""

import bz2
import gzip
import hashlib
import io
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
import xlsxwriter

from adclick.errors import DataError
from adclick.tables import limits
from adclick.tables.formats import delimited
from adclick.tables.formats.frame import TableFrame
from adclick.tables.header import Wanted
from adclick.tables.source import TableFile

TABLE = pa.table({"Brand": ["Shell", "Esso", "Aral"] * 10, "Cost": range(10, 40)})
FRAME = TABLE.to_pandas()
ROWS = [[brand, str(cost)] for brand, cost in FRAME.to_numpy()]
CSV = FRAME.to_csv(index=False, lineterminator="\n").encode()
HEADER, BODY = CSV.split(b"\n", 1)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(source):
    places = Wanted("Brand").places(source.header) + Wanted("Cost").places(source.header)
    return [
        [block.columns[place].text[row].as_py() for place in places]
        for block in source.blocks(places)
        for row, line in enumerate(block.lines)
        if line not in block.totals
    ]


def read(content=None, name="table", **options):
    if content is not None:
        Path(name).write_bytes(content)
    return rows_of(TableFile(Path(name), **options).open([Wanted("Brand"), Wanted("Cost")]))


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def xlsx():
    FRAME.to_excel(content := io.BytesIO(), index=False)
    return content.getvalue()


def ods():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>"
        for row in [["Brand", "Cost"], *ROWS]
    )
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f'<table:table table:name="Ads">{rows}</table:table>',
        }
    )


FORMATS = {
    "csv": lambda: CSV,
    "jsonl": lambda: FRAME.to_json(orient="records", lines=True).encode(),
    "parquet": FRAME.to_parquet,
    "xlsx": xlsx,
    "ods": ods,
}
PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "zip": lambda table: zipped({"a/t": table, "__MACOSX/a/._t": "x", "README.txt": "Hello"}),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("form", FORMATS)
def test_any_format_in_any_packing(form, packing):
    assert read(PACKINGS[packing](FORMATS[form]())) == ROWS


@pytest.mark.parametrize("packing", ["gzip", "bz2", "zip"])
@pytest.mark.parametrize("line", [b"Shell,10\n", b'{"Brand": "Shell", "Cost": 10}\n', b"PAR1 "])
def test_the_limit_holds_unpacked(packing, line, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 10_000)
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 10_000)
    with pytest.raises(DataError, match="Unpacked, table is over the limit"):
        read(PACKINGS[packing](line * 5_000))


def test_a_zip_of_several_tables_names_them():
    with pytest.raises(DataError, match=r"may\.csv.*june\.csv"):
        read(zipped({"may.csv": CSV, "june.csv": CSV}))


def test_a_json_key_may_first_come_late():
    rows = read(b'{"Brand": "Esso"}\n' * 500 + b'\n{"Cost": 21234567891234567, "Brand": 7}')
    assert rows == [["Esso", ""]] * 500 + [["7", "21234567891234567"]]


def test_a_frame_is_a_source():
    assert rows_of(TableFrame(FRAME).open([])) == ROWS


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_folder_of_parts(write):
    (folder := Path("table")).mkdir()
    for number, part in enumerate([FRAME[:12], FRAME[:0], FRAME[12:]]):
        getattr(part, write)(folder / f"part-{number}", index=False)
    before = TableFile(folder).checksum()
    (folder / "_SUCCESS").write_text("{}")
    assert read() == ROWS
    assert TableFile(folder).checksum() == before
    lines = [n for block in TableFile(folder).open([]).blocks([0]) for n in block.lines]
    assert lines == sorted(set(lines))

    (folder / "other.csv").write_text("Name,Age\nAnn,3\n")
    assert TableFile(folder).checksum() != before
    with pytest.raises(DataError, match=r"other\.csv and part-0 have different headers"):
        read()


def test_a_files_checksum_is_its_sha256():
    Path("table").write_bytes(CSV)
    assert TableFile(Path("table")).checksum() == hashlib.sha256(CSV).hexdigest()


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_files_joined_with_their_headers(mark):
    assert read((mark + CSV) * 2) == ROWS * 2


@pytest.mark.parametrize("chunk_length", [delimited.CHUNK_LENGTH, len(BODY) - 3])
@pytest.mark.parametrize(
    "total", [b"Total,735\n", b",735,Grand total\n", b",Total: Search\n,Total: Search\n"]
)
def test_totals_at_either_end_are_marked(total, chunk_length, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_LENGTH", chunk_length)
    assert read(HEADER + b"\n" + total + BODY) == ROWS
    assert read(CSV + total) == ROWS


@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize("brand", ["Total", "Total (France)", "Average"])
def test_a_brand_called_total_stays(brand, times):
    added, rows = f"{brand},25\n".encode() * times, [[brand, "25"]] * times
    assert read(CSV + added) == ROWS + rows
    assert read(HEADER + b"\n" + added + BODY) == rows + ROWS


def with_brands(brands, encoding):
    return CSV + "".join(f"{brand},10\n" for brand in brands).encode(encoding)


@pytest.mark.parametrize(
    "brand",
    [
        *("José", "Zürich", "España", "Curaçao", "São Paulo", "Køge", "Crème", "Malmö", "Città"),
        *("£5", "€5", "1\xa0234", "it\u2019s", "Åland", "Côte d'Ivoire", "Straße", "Muñoz", "Île"),
        *("Genève", "Tromsø", "Brasília", "Montréal", "Västerås", "Nº 5", "20 °C", "Acme®"),
    ],
)
def test_one_accent_in_windows_1252(brand):
    assert read(with_brands([brand], "cp1252"))[-1][0] == brand


@pytest.mark.parametrize(
    ("encoding", "brands", "sure"),
    [
        ("cp1250", ["Przedmieście", "Wieś", "Łąka"], True),
        ("cp1251", ["Восток", "Запад", "Север", "Юг"], True),
        ("cp1250", ["Białystok"], False),
        ("cp1254", ["Muğla", "Eskişehir"], False),
        ("gbk", ["西区", "北区", "南区", "东区"], False),
        ("cp932", ["南", "北", "西", "東"], False),
    ],
)
def test_other_code_pages_are_read_or_refused(encoding, brands, sure):
    rows = ROWS + [[brand, "10"] for brand in brands]
    assert read(with_brands(brands, encoding), encoding=encoding) == rows
    if sure:
        assert read() == rows
    else:
        with pytest.raises(DataError, match="with encoding"):
            read()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("brands", [["Esso\0"], ["Köln\0", "São Paulo"]])
def test_a_stray_null_character_does_not_hide_the_encoding(encoding, brands):
    content = with_brands(brands, "utf-8").decode().encode(encoding)
    assert read(content) == ROWS + [[brand, "10"] for brand in brands]


def test_a_cut_character_is_named_by_its_line():
    with pytest.raises(DataError, match="Line 33 of table is not utf-8"):
        read(with_brands(["España"], "utf-8") + b"caf\xc3,10\nEsso,10\n")


def test_formulas_with_no_result_are_not_empty_or_zero():
    book = openpyxl.Workbook()
    for row in [[], [None, "Brand", "Cost"], [None, "Esso", 5], [None, "Aral", "=C3*2"]]:
        book.active.append(row)
    book.save("table")
    assert read() == [["Esso", "5"], ["Aral", "#UNCALCULATED"]]

    with xlsxwriter.Workbook("table") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["Brand", "Esso", "Aral"])
        sheet.write_column("B1", ["Cost", "=2*3"])
        sheet.write_formula("B3", "=2*4", value=8)
    assert read() == [["Esso", "#UNCALCULATED"], ["Aral", "8"]]


def test_a_stray_cell_is_named_and_a_far_format_is_harmless():
    book = openpyxl.load_workbook(io.BytesIO(xlsx()))
    book.active["AZ1048576"].number_format = "0.00"
    book.save("table")
    assert read() == ROWS
    book.active["AZ1048576"] = "x"
    book.save("table")
    with pytest.raises(DataError, match="at AZ1048576"):
        read()
