"""Pivots and mixed levels are counted once, or else refused. All tables here are generated."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adclick.errors import DataError
from tests.tables.test_totals import COUNTS, NAMES, ads, assert_counts, followed_by, pivot, read


def grid(seed=0):
    """Every campaign has the same ads, and every ad the same devices."""
    names = product(["Nord", "Süd", "West"], ["Video", "Bild"], ["Handy", "PC", "Tablet"])
    table = pd.DataFrame(names, columns=NAMES)
    random = np.random.default_rng(seed)
    table["Impressions"] = random.integers(100, 3_000, len(table))
    table["Clicks"] = random.binomial(table.Impressions, 0.05)
    return table.assign(Cost=table.Clicks * 2)


def sums_by(table, *names):
    return table.groupby(list(names), as_index=False)[COUNTS].sum()


def compact(table, label):
    """Excel's default: every level in one column, with each subtotal above its rows."""
    rows = pivot(table, "", above=True)[1:]
    innermost = rows[NAMES].replace("", None).ffill(axis="columns").Device
    return followed_by(rows[COUNTS].assign(Device=innermost), [*table[COUNTS].sum(), label])


@pytest.mark.parametrize("label", ["Grand Total", "Total général"])
@pytest.mark.parametrize("table", [grid(), ads(1)])
def test_a_compact_pivot_counts_its_innermost_rows(table, label):
    assert_counts(read(compact(table, label), ["Device"]), table, "Device")


def test_a_compact_pivot_with_an_unknown_word_for_its_total_is_not_added_up():
    with pytest.raises(DataError, match="may be totals"):
        read(compact(grid(), "Kaikki yhteensä"), ["Device"])


@pytest.mark.parametrize("seed", range(6))
def test_a_compact_pivot_full_of_coincidences_is_counted_once_or_refused(seed):
    table = ads(seed, most=8)
    try:
        rows = read(compact(table, "Grand Total"), ["Device"])
    except DataError as error:
        refusal = str(error)
    else:
        assert_counts(rows, table, "Device")
        return
    assert "3 times the total" in refusal


def test_rows_that_hold_their_total_twice_are_refused():
    table = grid()
    by_ad = sums_by(table, "Ad").rename(columns={"Ad": "Device"})
    both = pd.concat([sums_by(table, "Device"), by_ad]).sort_values("Device")
    export = followed_by(both, ["Total", *table[COUNTS].sum()])
    with pytest.raises(DataError, match=r"2 times the total on index 5\."):
        read(export, ["Device"], skip=True)


def test_equal_halves_with_a_subtotal_each_are_no_overlap():
    half = grid()[:6]
    table = pd.concat([half, half.assign(Campaign="Süd")])
    assert_counts(read(pivot(table, "", above=False)[:-1]), table)


def test_kinds_of_row_with_the_same_sums_are_refused():
    table = grid()
    export = pd.concat([sums_by(table, "Ad"), sums_by(table, "Device")], ignore_index=True)
    with pytest.raises(DataError, match=f"the same {table.Impressions.sum():,} impressions"):
        read(export, ["Ad", "Device"], skip=True)


def test_an_outlines_subtotals_and_rows_are_no_overlap():
    table = sums_by(grid(), "Campaign", "Device")
    blocks = []
    for _, rows in table.groupby("Campaign"):
        blocks += [sums_by(rows, "Campaign"), rows.assign(Campaign=None)]
    export = pd.concat(blocks)[table.columns]
    assert_counts(read(export, ["Campaign", "Device"]), table)


@pytest.mark.parametrize("has_total", [False, True])
def test_names_reach_their_blocks_without_subtotals(has_total):
    table = grid()
    repeats = (table[NAMES] == table[NAMES].shift()).cummin(axis="columns")
    export = table.assign(**table[NAMES].mask(repeats))
    if has_total:
        export = followed_by(export, ["Grand Total", "", "", *table[COUNTS].sum()])
    rows = read(export)
    for name in NAMES:
        assert_counts(rows, table, name)
    assert 'Read an empty cell in "Campaign", "Ad" as the name above it.' in rows.notes


@pytest.mark.parametrize(
    "notes", [{0: "new"}, {0: "new", 6: "new", 12: "new"}, {0: "new", 9: "old"}, {3: "a", 6: "b"}]
)
def test_a_sparse_first_column_is_not_filled_down(notes):
    table = grid()[["Device", *COUNTS]]
    table.insert(0, "Note", pd.Series(notes))
    rows = read(table, ["Note"])
    is_noted = rows.features["note"].notna()
    assert rows.weights[is_noted].sum() == table.Impressions[list(notes)].sum()


def test_microsofts_closing_totals_are_left_out():
    table = grid()
    parts = {"Search": table[:11], "Audience": table[11:], "Deleted items": table[:0]}
    closing = [
        [f"{name} total", "-", "-", *rows[COUNTS].sum()]
        for name, rows in {**parts, "Overall": table}.items()
    ]
    assert_counts(read(followed_by(table, *closing)), table)


def test_a_note_hides_no_labelled_row():
    table = grid()
    export = followed_by(
        table,
        ["Total", "", "", *table[:9][COUNTS].sum()],
        ["Average", "", "", *table[COUNTS].mean().round()],
        ["Source: our ad server", "", "", None, None, None],
    )
    assert_counts(read(export), table)


def test_a_figure_below_the_total_is_in_doubt():
    whole = grid()[COUNTS].sum()
    export = followed_by(grid(), ["Total", "", "", *whole], ["Per day", "", "", *whole // 30])
    with pytest.raises(DataError, match=r"may be totals.*: index 19\."):
        read(export)


def test_the_segments_of_a_comparison_are_not_added_up():
    everyone = sums_by(grid(), "Ad").to_csv(index=False)
    on_phones = sums_by(grid().query("Device == 'Handy'"), "Ad").to_csv(index=False)
    Path("ads.csv").write_text(f"# All Users\n{everyone}\n# Phones\n{on_phones}")
    with pytest.raises(DataError, match=r"holds 2 tables.*line 7\."):
        read(Path("ads.csv"), ["Ad"], skip=True)


def test_a_narrower_table_below_is_not_added():
    by_ad = sums_by(grid(), "Ad").to_csv(index=False)
    Path("ads.csv").write_text(f"{by_ad},,,\nDay,Impressions,,\n1,500,,\n2,700,,\n")
    with pytest.raises(DataError, match=r"holds 2 tables.*line 5\."):
        read(Path("ads.csv"), ["Ad"], skip=True)
