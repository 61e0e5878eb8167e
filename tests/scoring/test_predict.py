import csv
import io
import os
import re
import resource
import subprocess
from functools import partial
from pathlib import Path

import joblib
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from adclick.scoring import writers
from adclick.scoring.writers import write_table
from adclick.tables.blocks import Cells
from adclick.tables.formats import delimited
from tests.support import ADCLICK, COLUMNS, VISITOR, mixed, pipeline_probabilities, saved, visitors

pytestmark = pytest.mark.usefixtures("models")

NOTES = ["007", "=1+1", "@SUM(A1)", "-1", "+cmd", 'say "hi", twice', "two\nlines", "1e5"]


def expected(table, version="v1"):
    pipeline = joblib.load(f"models/{version}/pipeline.joblib")
    return pipeline.predict_proba(table.set_axis(pipeline.feature_names_in_, axis=1))[:, 1]


def printed_rows(cli, file, *options):
    return list(csv.DictReader(io.StringIO(cli("predict", file, *options).out)))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("o.csv", pd.read_csv),
        ("o.csv.gz", pd.read_csv),
        ("o.xlsx", partial(pd.read_excel, engine="openpyxl")),
        ("o.parquet", pd.read_parquet),
    ],
)
def test_each_format_holds_every_row_in_order(cli, name, read):
    table = visitors(50, seed=3)
    cli("predict", saved(table), "--output", name, "--threshold", 0.3)
    scored, probabilities = read(name), expected(table[COLUMNS])
    assert scored["Salary"].astype(float).tolist() == table["Salary"].tolist()
    assert scored["probability"].to_numpy() == pytest.approx(probabilities, abs=1e-9)
    assert scored["prediction"].tolist() == (probabilities >= 0.3).tolist()


@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_codes_and_gaps_score_alike_from_a_workbook(cli):
    cli("promote", "v3")
    table = mixed(60, seed=5).drop(columns="Clicked")
    table.assign(Device=table["Device"].replace("3", 3)).to_excel("table.xlsx", index=False)
    found = [float(row["probability"]) for row in printed_rows(cli, "table.xlsx")]
    assert found == pytest.approx(expected(table, "v3"), abs=1e-9)


def test_text_stays_text_and_runs_as_no_formula(cli):
    file = saved(pd.DataFrame({"=Note": NOTES, **VISITOR}))
    escaped = ["007", "'=1+1", "'@SUM(A1)", "-1", "'+cmd", *NOTES[5:]]
    assert [row["'=Note"] for row in printed_rows(cli, file)] == escaped
    cli("predict", file, "--output", "scored.xlsx")
    cells = openpyxl.load_workbook("scored.xlsx").active["A"]
    assert [str(cell.value) for cell in cells] == ["=Note", *NOTES]
    assert "f" not in {cell.data_type for cell in cells}


@pytest.mark.parametrize("decimal", ".,")
def test_a_workbook_holds_a_price_as_a_number_and_a_code_as_text(decimal, cli):
    expected = {
        "35": (35, "General"),
        "35.0": (35, "0.0"),
        "1.50": (1.5, "0.00"),
        "-2.25": (-2.25, "General"),
        "12,500": (12_500, "#,##0"),
        "1,234.50": (1_234.5, "#,##0.00"),
        "0.3333333333333333": (1 / 3, "General"),
    }
    codes = ["007", "00.50", "120210000000000001", "1234567890.1234567890"]
    signs = str.maketrans(".,", ",.") if decimal == "," else {}
    prices = [text.translate(signs) for text in expected]
    table = pd.DataFrame({"Price": prices + codes, **VISITOR})
    cli("predict", saved(table, sep=";"), "--output", "scored.xlsx")
    _, *cells = openpyxl.load_workbook("scored.xlsx").active["A"]
    found = [(cell.value, cell.number_format) for cell in cells]
    assert found == [*expected.values(), *((code, "General") for code in codes)]


@given(st.lists(st.text('a1-+=@ ",;\t\r\n\u00e9', max_size=4), min_size=1), st.integers(0, 3))
def test_any_cells_come_back_from_a_csv_reader_and_none_opens_a_formula(cells, skipped):
    column = Cells(pa.array(["x"] * skipped + cells)[skipped:])
    write_table(Path("out.csv"), ["a", "b"], [[column, column]])
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    assert [[cell.removeprefix("'") for cell in row] for row in rows] == [[c, c] for c in cells]
    assert not any(re.match(r"\s*([=@]|[-+].*a)", row[0]) for row in rows)


def test_a_second_currency_is_not_scored_however_late_it_comes(cli, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_LENGTH", 200)
    salaries = ["€60000", "60000 EUR", "60000"] * 30 + ["£60000"] * 90
    rows = printed_rows(cli, saved(pd.DataFrame({"time_on_site": 35, "salary": salaries})))
    assert [bool(row["probability"]) for row in rows] == [True] * 90 + [False] * 90
    assert "not in the column's currency, €" in rows[-1]["not_scored"]


def test_a_row_that_cannot_be_scored_stays_with_its_reason(cli):
    file = saved(pd.DataFrame({"time_on_site": [35, "soon", 30, -1], "salary": [1, 2, None, 4]}))
    rows = printed_rows(cli, file)
    assert [bool(row["probability"]) for row in rows] == [True, False, False, False]
    for row, reason in zip(
        rows[1:], ["not a usable number", "is empty", "below zero"], strict=True
    ):
        assert reason in row["not_scored"]
    assert "Could not score 3 rows" in cli("predict", file).err


def test_each_row_names_its_features_that_are_out_of_range(cli):
    table = pd.DataFrame({"time_on_site": ["soon", 35, 900, 900], "salary": [1, 5e4, 5e4, 9e5]})
    rows = printed_rows(cli, saved(table))
    assert list(rows[0])[-2:] == ["not_scored", "out_of_range"]
    assert [row["out_of_range"] for row in rows] == ["", "", "time_on_site", "time_on_site salary"]


def test_a_rounded_id_is_not_scored_and_a_typo_is_marked(cli):
    table = visitors().assign(Ad=lambda rows: 120210000000000011 + rows.index % 2)
    cli("train", saved(table), "--categorical", "Ad", "--models", "ads")
    ads = ["120210000000000011", "1.2021E+17", "120210000000000000", "Mobil"]
    rows = printed_rows(cli, saved(pd.DataFrame({"Ad": ads})), "--models", "ads")
    assert ["spreadsheet rounded" in row["not_scored"] for row in rows] == [0, 1, 1, 0]
    assert [row["out_of_range"] for row in rows] == ["", "", "", "ad"]


def test_neither_the_input_nor_its_columns_are_overwritten(cli):
    file = saved(pd.DataFrame([{**VISITOR, "probability": "mine"}]))
    assert "overwrite the input" in cli.refusal("predict", file, "--output", file.name)
    [row] = printed_rows(cli, file)
    assert row["probability"] == "mine"
    assert 0 < float(row["probability_2"]) < 1


def test_a_failure_leaves_the_earlier_output(cli, tmp_path):
    file = saved(visitors(150_000))
    with file.open("a") as text:
        text.write('"1,2,0\n3,4,1\n')
    Path("scored.csv").write_text("earlier")
    assert "opens a quote" in cli.refusal("predict", file, "--output", "scored.csv")
    assert "opens a quote" in cli.refusal("predict", file)
    assert Path("scored.csv").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"models", "scored.csv", "table.csv"}


def test_text_shaped_like_a_workbooks_own_xml_stays_text(cli):
    note = "<r><t>a</t></r></is><f>1+1</f><is><r><t>b</t></r>"
    cli("predict", saved(pd.DataFrame([{"note": note, **VISITOR}])), "--output", "scored.xlsx")
    assert openpyxl.load_workbook("scored.xlsx").active["A2"].value == note


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 400])  # full while the workbook is packed, or before
def test_a_full_disk_under_a_workbook_gets_one_line_and_leaves_nothing(rows, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    done = subprocess.run(
        [*ADCLICK, "predict", saved(visitors(rows)), "--output", "scored.xlsx"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)),
        env={**os.environ, "TMPDIR": str(scratch), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.stderr == "Error: Cannot write scored.xlsx: File too large.\n"
    assert {path.name for path in tmp_path.iterdir()} == {"models", "scratch", "table.csv"}
    assert list(scratch.iterdir()) == []


def test_more_rows_than_a_workbook_holds_are_refused(cli):
    file = saved(pd.DataFrame(VISITOR, index=range(writers.WORKBOOK_ROWS)))
    assert "1,048,575 rows" in cli.refusal("predict", file, "--output", "scored.xlsx")


def test_evaluate_tests_the_current_model_on_a_file(cli):
    table = visitors(300, seed=9)
    answer = cli.json("evaluate", saved(table))
    assert (answer["model_version"], answer["evaluation"]["rows"]) == ("v1", 300)
    loss = log_loss(table["Clicked"], expected(table[COLUMNS]))
    assert answer["evaluation"]["log_loss"] == pytest.approx(loss)
    assert "trained on this very file" in cli("evaluate", saved(visitors())).out


@pytest.mark.parametrize(("name", "rows"), [("people.csv", 250_000), ("people.xlsx", 300)])
def test_the_likeliest_rows_with_their_bids_from_a_crms_own_header(cli, models, name, rows):
    table = visitors(rows, seed=3).drop(columns="Clicked")
    table.loc[5, "Salary"] = None
    crm = table.rename(columns={"Salary": "Annual income"}).reset_index()
    getattr(crm, "to_csv" if name.endswith("csv") else "to_excel")(name, index=False)
    assert "--column salary=COLUMN" in cli.refusal("predict", name)
    predict = "predict", name, "--column=salary=Annual income"
    printed = cli(*predict, "--top=25", "--click-value=0.4")
    found, table = pd.read_csv(io.StringIO(printed.out)), table.dropna()
    expected = pd.Series(pipeline_probabilities("models/v1", table), table.index).nlargest(25)
    assert found["index"].tolist() == expected.index.tolist()
    assert found["max_bid"].tolist() == pytest.approx((0.4 * expected).tolist())
    assert "Could not score 1 row" in printed.err
    assert '"time_on_site", "salary"' in cli.refusal("predict", name, "--column=wage=Income")
    assert "0 or more" in cli.refusal(*predict, "--click-value=-1")


def test_evaluate_takes_the_tables_own_names(cli, models):
    usual = cli.json("evaluate", saved(visitors(seed=3)))
    renamed = visitors(seed=3).rename(columns={"Salary": "Pay", "Clicked": "Won"})
    assert (
        cli.json("evaluate", saved(renamed), "--column=Salary=Pay", "--column=Clicked=Won") == usual
    )


def test_no_part_of_the_input_is_overwritten(cli):
    Path("parts").mkdir()
    part = saved(pd.DataFrame([VISITOR]), "parts/0.csv")
    before = part.read_bytes()
    assert "overwrite the input" in cli.refusal("predict", "parts", "--output", part)
    assert part.read_bytes() == before
