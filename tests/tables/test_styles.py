"""One table, written in many styles, reads back the same."""

import csv
import gzip
import io
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adclick.model.inputs import DEFAULT_FEATURES, FeatureSpec, Target, choose_features
from adclick.tables.formats import delimited
from adclick.tables.source import TableFile
from adclick.tables.table import read_table
from tests.support import COLUMNS, saved, visitors

FEATURES = [*DEFAULT_FEATURES, FeatureSpec(name="country", column="Country", kind="categorical")]
TABLE = visitors(30).assign(
    Country=["Åland Islands", "Curaçao", "Korea, South", 'The "Gambia"', "Réunion"] * 6,
    Note=["", "two\r\nlines", "a;b"] * 10,
)


def read(path, **options):
    return read_table(TableFile(path, **options), FEATURES, Target())


def assert_is_the_table(table):
    assert table.features.iloc[:, :2].to_numpy().tolist() == TABLE[COLUMNS].to_numpy().tolist()
    assert table.features["country"].tolist() == TABLE["Country"].tolist()
    assert table.clicked.tolist() == TABLE["Clicked"].astype(bool).tolist()


@st.composite
def styled(draw):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    decimal, group = one_of(".|", ".|,", ",|", ",|.", ",|\u00a0", ".|'").split("|")
    money, labels = (
        one_of("{}", " ${} ", "{} €"),
        one_of("0 1", "0.0 1.0", "No YES", "fail Pass", "FALSE TRUE"),
    )
    header = one_of(str, str.upper, lambda name: name.lower().replace(" ", "_"), " {} ".format)

    def number(value):
        return f"{value:,.2f}".translate({ord(","): group, ord("."): decimal})

    rows = [list(map(header, TABLE.columns))] + [
        [number(minutes), money.format(number(salary)), labels.split()[clicked], country, note]
        for minutes, salary, clicked, country, note in TABLE.to_numpy()
    ]
    order = draw(st.permutations(range(5)))
    rows = [[row[place] for place in order] for row in rows]
    if one_of(False, True):
        rows.append(["Total", "", number(1234.5), "", ""])
    if one_of(False, True):
        rows = [["", *row, ""] for row in rows]
    rows.insert(draw(st.integers(1, len(rows))), one_of([], [""] * len(rows[0])))
    rows = one_of([], [["Ad report, 2024"], []]) + rows
    separator, ending, text = one_of(",", ";", "\t"), one_of("\n", "\r\n", "\r"), io.StringIO()
    text.write(one_of("", f"sep={separator}{ending}"))
    quoting = one_of(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    content = text.getvalue().encode(one_of("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    return one_of(bytes, gzip.compress)(content)


@pytest.mark.slow
@pytest.mark.parametrize("chunk_length", [delimited.CHUNK_LENGTH, 90])
def test_any_style_of_text(tmp_path, monkeypatch, chunk_length):
    monkeypatch.setattr(delimited, "CHUNK_LENGTH", chunk_length)

    @given(styled())
    def check(content):
        (tmp_path / "table.csv").write_bytes(content)
        assert_is_the_table(read(tmp_path / "table.csv"))

    check()


MINUTES = [47.25, 0.5, 1500.0]
AMOUNTS = [0.1, 61000.0, 0.0]
IDS = [21234567891, 21234567892, 7]
SPANS = [timedelta(minutes=minutes) for minutes in MINUTES]
TIMES = [1_700_000_000_002, 1_700_000_000_000, 1_700_000_000_001]


def decimals(values):
    return pa.array([Decimal(str(value)) for value in values], pa.decimal128(38, 9))


def as_types(values, *types):
    return [decimals(values), *(pa.array(values).cast(kind, safe=False) for kind in types)]


TYPED = {
    "Minutes": [
        *as_types(MINUTES, "double"),
        *(pa.array(SPANS, pa.duration(unit)) for unit in ("s", "us", "ns")),
        pa.array(["00:47:15", "0:00:30", "1 day, 1:00:00"]),
        pa.array(["47m 15s", "30 sec", "25h"]).dictionary_encode(),
    ],
    "Amount": [*as_types(AMOUNTS, "float", "double"), pa.array(["0.1", "$61k", "False"])],
    "Ad": as_types(IDS, "int64", "double", "large_string"),
    "Member": as_types([1, 0, 1], "bool", "int8"),
    "Clicked": as_types([1, 0, 1], "bool", "double", "string"),
    "Time": as_types(TIMES, "int64", "double", "timestamp[ms]"),
}


@pytest.mark.slow
@given(
    columns=st.fixed_dictionaries({name: st.sampled_from(TYPED[name]) for name in TYPED}),
    workbook=st.booleans(),
)
def test_any_type_of_cell(tmp_path_factory, columns, workbook):
    path = tmp_path_factory.mktemp("typed") / "table"
    if workbook:
        book = openpyxl.Workbook()
        columns["Amount"], columns["Time"] = pa.array(AMOUNTS), pa.array(TIMES)
        for row in [list(columns), *zip(*(c.to_pylist() for c in columns.values()), strict=True)]:
            book.active.append(row)
        book.save(path)
    else:
        pyarrow.parquet.write_table(pa.table(columns), path)
    features = choose_features(["Minutes", "Amount", "Member"], ["Ad"])
    table = read_table(TableFile(path), features, Target(), time_column="Time")
    assert table.features.to_dict("list") == {
        "minutes": MINUTES,
        "amount": AMOUNTS,
        "member": [1, 0, 1],
        "ad": list(map(str, IDS)),
    }
    assert table.clicked.tolist() == [True, False, True]
    assert np.argsort(table.times).tolist() == [1, 2, 0]


def test_parquet(tmp_path):
    TABLE.astype({"Clicked": bool, "Country": "category"}).to_parquet("table.parquet")
    assert_is_the_table(read(tmp_path / "table.parquet"))


def test_a_workbook_with_a_cover_sheet_a_title_and_a_margin(tmp_path):
    with pd.ExcelWriter("table.xlsx", engine="openpyxl") as writer:
        pd.DataFrame({"About": [datetime(2024, 1, 2)]}).to_excel(writer, sheet_name="Cover")
        TABLE.to_excel(writer, sheet_name="Data", index=False, startrow=4, startcol=2)
        writer.sheets["Data"]["C3"] = "Ad report"
    assert_is_the_table(read(tmp_path / "table.xlsx"))


def test_a_workbooks_fault_names_the_row_that_excel_shows(cli):
    visitors(30).to_excel("table.xlsx", index=False, startrow=3, startcol=1)
    workbook = openpyxl.load_workbook("table.xlsx")
    workbook.active["C9"] = "#DIV/0!"
    workbook.save("table.xlsx")
    assert 'row 9: "#DIV/0!" in "Salary" is a spreadsheet error' in cli.refusal(
        "train", "table.xlsx"
    )


def test_two_fitting_sheets_need_a_choice(cli, tmp_path):
    with pd.ExcelWriter("table.xlsx") as writer:
        TABLE[::-1].to_excel(writer, sheet_name="May", index=False)
        TABLE.to_excel(writer, sheet_name="June", index=False)
    assert "--sheet" in cli.refusal("train", "table.xlsx")
    assert_is_the_table(read(tmp_path / "table.xlsx", sheet="June"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_first_accent_may_come_late(encoding):
    table = visitors(150_000).assign(Country=["Peru"] * 149_999 + ["Curaçao"])
    assert read(saved(table, encoding=encoding)).features["country"].iloc[-1] == "Curaçao"


def test_gaps_are_empty_and_unlabelled_rows_are_counted():
    table = TABLE.astype(object)
    table.loc[:3, "Salary"] = ["", "N/A", "-", "--"]
    table.loc[10:11, "Clicked"] = ""
    found = read(saved(table))
    assert np.flatnonzero(found.features["salary"].isna()).tolist() == [0, 1, 2, 3]
    assert (len(found.clicked), found.skipped) == (28, 2)


def test_an_ambiguous_number_needs_the_decimal_sign(cli, tmp_path):
    file = tmp_path / "table.csv"
    file.write_text("Time Spent on Site;Salary;Clicked;Country\n3;1.250;1;a\n4;2.500;0;b\n")
    assert "--decimal" in cli.refusal("train", file)
    assert read(file, decimal=",").features["salary"].tolist() == [1250, 2500]
    assert read(file, decimal=".").features["salary"].tolist() == [1.25, 2.5]
