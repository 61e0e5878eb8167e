"""A cell keeps its meaning, or the message says why it has none."""

from pathlib import Path

import pandas as pd
import pytest

from adclick.errors import DataError
from adclick.model.inputs import Target, choose_features
from adclick.tables.source import TableFile
from adclick.tables.table import read_table
from tests.support import saved

COLUMNS = {"Value": [1, 2, 3, 4], "Kind": list("abab"), "Clicked": [1, 0, 1, 0]}


def read(file=None, positive=None, skip=False, **columns):
    file = TableFile(file or saved(pd.DataFrame(COLUMNS | columns)))
    features = choose_features(["Value"], ["Kind"])
    return read_table(file, features, Target(positive=positive), skip_bad_rows=skip)


def test_durations_are_minutes_and_the_summary_says_so():
    table = read(Value=["00:47:15", "31m", "1h 2m 30s", "0:00:01.5"])
    assert table.features["value"].tolist() == [47.25, 31, 62.5, 0.025]
    assert 'durations in "Value" as minutes' in table.notes[0]


def test_a_databases_null_is_empty_in_any_column():
    table = read(Value=[r"\N", "?", 3, 4], Kind=[r"\N", "?", "a", "b"], Clicked=[1, 0, 1, r"\N"])
    assert table.features.isna().to_numpy().tolist() == [[1, 1], [1, 0], [0, 0]]
    assert table.skipped == 1


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("Value", "12:30", "reads two ways"),
        ("Value", "5m", "minutes or millions"),
        ("Value", "$5m", "not a usable number"),
        ("Kind", "1.2021E+17", "spreadsheet rounded"),
        *((column, "#UNCALCULATED =A1", "open and save") for column in COLUMNS),
    ],
)
def test_a_bad_cell_names_its_cause(column, cell, cause):
    with pytest.raises(DataError, match=f"1 bad row:\n  line 2: .*{cause}"):
        read(**{column: [cell, *COLUMNS[column][1:]]})


@pytest.mark.parametrize("bound", [">110000", "≤ $20", "100k+"])
def test_nobody_is_advised_to_drop_the_top_earners(bound):
    with pytest.raises(DataError, match="is a bound") as refusal:
        read(Value=[bound, 2, 3, 4])
    assert "--skip-bad-rows" not in str(refusal.value)


@pytest.mark.parametrize(("tick", "positive"), [("1", None), ("x", None), ("Won", "won")])
def test_blanks_among_ticks_are_no_click(tick, positive):
    table = read(positive=positive, Clicked=[tick, "", "", tick])
    assert table.clicked.tolist() == [True, False, False, True]
    assert "read 2 blanks as no click" in table.notes[-1]


def test_a_second_header_is_one_bad_row():
    columns = {"Value": ["minutes", 2, 3, 4], "Clicked": ["how it ended", "Won", "Lost", "Won"]}
    with pytest.raises(DataError, match="line 2"):
        read(positive="won", **columns)
    assert read(positive="won", skip=True, **columns).clicked.tolist() == [True, False, True]


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("cell", [[1], {"a": 1}, b"\xff"])
def test_a_type_with_no_reading_is_refused(column, cell):
    pd.DataFrame(COLUMNS | {column: [cell] * 4}).to_parquet("table.parquet")
    with pytest.raises(DataError, match=f'"{column}" holds (a list or a record|raw bytes)'):
        read(Path("table.parquet"))


def test_an_id_too_long_for_a_float_is_no_level():
    pd.DataFrame(COLUMNS | {"Kind": [120210000000000013.0, 1, 2, 1]}).to_parquet("table.parquet")
    with pytest.raises(DataError, match="rounded"):
        read(Path("table.parquet"))


def test_a_lone_2_is_a_bad_row_and_many_are_counts():
    columns = {"Value": range(400), "Kind": "a"}
    with pytest.raises(DataError, match=r'(?s)line 2: "2" in "Clicked".*skip.bad.rows'):
        read(**columns, Clicked=[2, 0] + [1, 0] * 199)
    assert read(skip=True, **columns, Clicked=[2, 0] + [1, 0] * 199).clicked.sum() == 199
    with pytest.raises(DataError, match="If it counts clicks"):
        read(skip=True, **columns, Clicked=[2] * 5 + [1] * 45 + [0] * 350)
