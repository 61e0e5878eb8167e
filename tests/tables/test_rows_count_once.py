"""No row is lost or doubled, and what is left out is said. All tables here are generated."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adclick
from adclick.errors import DataError
from adclick.model.inputs import Target, choose_features
from adclick.tables import totals
from adclick.tables.formats import delimited
from adclick.tables.formats.frame import TableFrame
from adclick.tables.source import TableFile
from adclick.tables.table import read_table

NAMES = ["Campaign", "Age", "Gender"]
COUNTS = ["Impressions", "Clicks"]
FLAGS = ["--target=Clicks", "--impressions=Impressions"]
SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]


def small_rows(seed, size=2_000):
    """Most rows have a few impressions and no click, and a few have thousands."""
    random = np.random.default_rng(seed)
    shown = np.ceil(random.lognormal(1 + seed % 3, 2, size)).astype(int)
    table = pd.DataFrame(
        {
            "Campaign": random.choice([f"Campaign {letter}" for letter in "ABCDEF"], size),
            "Age": random.choice(["young", "middle", "old"], size),
            "Gender": random.choice(["female", "male"], size),
            "Impressions": shown,
            "Clicks": random.binomial(shown, 0.01),
        }
    )
    order = [[], ["Impressions"], NAMES, ["Clicks"]][seed % 4]
    return table.sort_values(order, ascending=bool(seed % 3)).reset_index(drop=True)


def with_total(table, label="", times=1):
    total = pd.DataFrame([[label, "", "", *table[COUNTS].sum() * times]], columns=table.columns)
    return pd.concat([table, total], ignore_index=True)


def pivot(table):
    """As Meta writes it: subtotals above their rows, and a name only in its block's first row."""
    blocks = []
    for _, campaign in table.groupby("Campaign"):
        blocks.append([campaign.Campaign.iloc[0], "All", "All", *campaign[COUNTS].sum()])
        for age, rows in campaign.groupby("Age"):
            blocks.append(["", age, "All", *rows[COUNTS].sum()])
            blocks += [["", "", *row] for row in rows[["Gender", *COUNTS]].to_numpy()]
    return pd.DataFrame(blocks, columns=table.columns)


def idle_columns(size, seed):
    """Columns that are sparse, constant or unique, and so say nothing of totals."""
    random = np.random.default_rng(seed)
    rows = np.arange(size)
    for start in (0, *random.integers(size - 6, size=2), size - 6):
        yield np.where((rows >= start) & (rows < start + 6), "Buyers: 30 days", "")
    yield np.where(random.random(size) < 0.05, random.choice(["x", "y"], size), "")
    yield "EUR"
    yield [f"row {row}" for row in rows]
    yield rows


def read(table, features=NAMES, **options):
    source = TableFile(table) if isinstance(table, Path) else TableFrame(table)
    features = choose_features([], features)
    target = Target(column="Clicks")
    return read_table(source, features, target, impressions="Impressions", **options)


def counted(rows):
    return [rows.table_rows, rows.weights.sum(), rows.weights[rows.clicked].sum()]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("export", [pd.DataFrame, with_total, pivot])
def test_an_idle_column_never_changes_which_rows_count(export, seed):
    table = small_rows(seed)
    expected = [len(table), *table[COUNTS].sum()]
    exported = export(table)
    assert counted(read(exported)) == expected
    for number, column in enumerate(idle_columns(len(exported), seed)):
        wider = exported.copy()
        wider.insert(0 if (number + seed) % 2 else 5, "Idle", column)
        assert counted(read(wider)) == expected


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("gaps", [1, 6, 600, 1_400])
def test_a_table_with_no_total_loses_no_row(gaps, seed):
    table = small_rows(seed)
    start = np.random.default_rng(seed).integers(len(table) - gaps)
    table.loc[start : start + gaps - 1, ["Age", "Gender"]] = ""
    assert counted(read(table)) == [len(table), *table[COUNTS].sum()]


def test_a_huge_last_row_with_a_name_and_gaps_is_refused_and_not_lost():
    with pytest.raises(DataError, match=r"may be totals.*: index 50\."):
        read(with_total(small_rows(0, 50), "Performance Max", times=3))


@pytest.mark.parametrize("export", [with_total, pivot])
def test_a_table_that_trains_is_scored_by_its_own_model(export, cli):
    table = small_rows(2, 600)
    exported = export(table)
    exported.to_csv("ads.csv", index=False)
    cli("train", "ads.csv", *FLAGS, *(f"--categorical={name}" for name in NAMES))
    model = adclick.load()
    expected = model.predict(table[NAMES]).probability.tolist()

    cli("predict", "ads.csv", "--output=scored.csv")
    scored = pd.read_csv("scored.csv")
    assert scored.probability.dropna().tolist() == pytest.approx(expected, abs=1e-6)
    assert scored.not_scored.count() == len(exported) - len(table)
    assert model.predict(exported).probability.dropna().tolist() == pytest.approx(expected)


def test_a_level_that_the_model_knows_is_no_totals_label(cli):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Credit": random.choice(["Good", "Average", "Poor"], 200),
            "Salary": random.integers(5_000, 150_000, 200),
            "Clicked": random.integers(2, size=200),
        }
    )
    model = adclick.train(table, features=["Salary"], categorical=["Credit"])
    visitors = pd.DataFrame({"Credit": ["Average", "Good"], "Salary": [60_000, 120_000]})
    each = [model.predict(visitors[row : row + 1]).probability.item() for row in (0, 1)]
    assert model.predict(visitors).probability.tolist() == pytest.approx(each)
    with pytest.raises(adclick.AdclickError, match="a total"):
        model.predict(visitors.replace("Average", "Total"))


def breakdown(header, letter, shift):
    rows = zip("abcd", np.roll([1_000, 1_100, 1_400, 2_500], shift), strict=True)
    return "\n".join([header, *(f"{letter}{name},{shown},{shown // 50}" for name, shown in rows)])


@pytest.mark.parametrize("first_rows", [3, 5_000])
@pytest.mark.parametrize(
    "header",
    ["Role,Impressions,Clicks", "Role,Clicks,Impressions", "Role,Sessions,Users"],
)
def test_stacked_tables_are_never_added_up(header, first_rows, monkeypatch):
    monkeypatch.setattr(totals, "_FIRST_ROWS", first_rows)
    monkeypatch.setattr(delimited, "CHUNK_LENGTH", 500)
    tables = [breakdown("Region,Impressions,Clicks", "x", 0), *[breakdown(header, "y", 1)] * 2]
    Path("ads.csv").write_text("\n\n".join(tables))
    with pytest.raises(DataError, match=r"holds 3 tables.*line 7, line 13\."):
        read(Path("ads.csv"), ["Region"], skip_bad_rows=True)


def test_breakdowns_under_one_header_are_told_from_joined_files():
    header = "Segment,Impressions,Clicks"
    path = Path("ads.csv")
    path.write_text(f"{breakdown(header, 'x', 0)}\n{breakdown(header, 'y', 1)}")
    with pytest.raises(DataError, match="holds 2 tables"):
        read(path, ["Segment"])
    path.write_text(f"{breakdown(header, 'x', 0)}\n{breakdown(header, 'x', 1)}")
    assert counted(read(path, ["Segment"])) == [8, 12_000, 240]


def test_stacked_lists_of_visitors_are_refused():
    rows = [f"{age},{age % 7},{age % 2}" for age in range(20, 60)]
    Path("two.csv").write_text(
        "\n".join(["Age,Visits,Clicked", *rows, "Visits,Age,Clicked", *rows])
    )
    with pytest.raises(adclick.AdclickError, match=r"holds 2 tables.*line 42\."):
        adclick.train("two.csv", features=["Age"], skip_bad_rows=True)


def with_partners(table, impressions=0):
    rows = [["Partners", "old", "male", impressions, clicks] for clicks in (2, 20, 0, 1)]
    return pd.concat([table, pd.DataFrame(rows, columns=table.columns)], ignore_index=True)


@pytest.mark.parametrize("impressions", [0, None])
def test_a_channel_with_no_impressions_gets_none(impressions):
    table = small_rows(0, 200)
    expected = [len(table), *table[COUNTS].sum()]
    export = with_partners(table, impressions)
    rows = read(export)
    assert counted(rows) == expected
    reason = 'whose "Campaign" is "Partners", with 23 in "Clicks" but no "Impressions"'
    assert rows.left_out == {reason: 4}
    assert counted(read(export, ["Age"], skip_bad_rows=True)) == expected


def test_the_summary_the_report_and_the_card_say_what_is_left_out(cli):
    table = small_rows(2, 200)
    with_total(with_partners(table), "Total: Account", times=4).to_csv("ads.csv", index=False)
    printed = " ".join(cli("train", "ads.csv", *FLAGS, "--categorical=Campaign").out.split())
    report = Path("models/v1/report.html").read_text(encoding="utf-8")
    shown = table.Impressions.sum()
    assert printed.startswith("Left out 5 rows")
    for text in (printed, report):
        assert "Left out 5 rows: 1 with a total of other rows; 4 whose" in text
        assert f"{shown:,} of its {4 * shown:,} impressions (25" in text
    rows = adclick.load().card.rows
    assert list(rows.left_out.values()) == [1, 4]
    assert rows.coverage.total_impressions == 4 * shown


def test_rows_that_reach_their_total_cover_it():
    assert read(with_total(small_rows(0, 50))).coverage is None
