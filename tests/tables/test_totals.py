"""Totals are known by their counts, in any language. All tables here are generated."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adclick.errors import DataError
from adclick.model.inputs import Target, choose_features
from adclick.tables import totals
from adclick.tables.formats import delimited
from adclick.tables.formats.frame import TableFrame
from adclick.tables.source import TableFile
from adclick.tables.table import read_table

NAMES, COUNTS = ["Campaign", "Ad", "Device"], ["Impressions", "Clicks", "Cost"]


def ads(seed=0, most=3_000):
    """Blocks of uneven size, some of one row."""
    random = np.random.default_rng(seed)
    names = [
        (campaign, f"{campaign} {ad}", device)
        for campaign in ("Nord", "Süd", "West")
        for ad in range(random.integers(2, 5))
        for device in ("Handy", "PC", "Tablet")[: random.integers(1, 4)]
    ]
    table = pd.DataFrame(names, columns=NAMES)
    table["Impressions"] = random.integers(1, most, len(table))
    table["Clicks"] = random.binomial(table.Impressions, 0.05)
    return table.assign(Cost=table.Clicks * 2)


def pivot(table, word, above, names=()):
    if len(names) == len(NAMES):
        return table
    groups = table.groupby(NAMES[len(names)])
    blocks = [pivot(rows, word, above, (*names, name)) for name, rows in groups]
    labels = [*names, *[word if names else ""] * (len(NAMES) - len(names))]
    total = pd.DataFrame([[*labels, *table[COUNTS].sum()]], columns=table.columns)
    return pd.concat([total, *blocks] if above else [*blocks, total], ignore_index=True)


def followed_by(table, *rows):
    return pd.concat([table, pd.DataFrame(rows, columns=table.columns)], ignore_index=True)


def read(table, names=NAMES, skip=False, **options):
    source = TableFile(table, **options) if isinstance(table, Path) else TableFrame(table)
    features, target = choose_features([], names), Target(column="Clicks")
    return read_table(source, features, target, impressions="Impressions", skip_bad_rows=skip)


def assert_counts(rows, table, name="Campaign"):
    shown = pd.Series(rows.weights).groupby(rows.features[name.lower()].astype(str)).sum()
    assert shown.to_dict() == table.groupby(name).Impressions.sum().to_dict()
    assert rows.weights[rows.clicked].sum() == table.Clicks.sum()


@pytest.mark.parametrize("most", [8, 3_000])
@pytest.mark.parametrize("above", [True, False])
@pytest.mark.parametrize("word", ["Alle", "すべて", ""])
def test_subtotals_at_every_depth_are_left_out_and_counted(word, above, most):
    table = ads(len(word), most)
    export = pivot(table, word, above)
    rows = read(export)
    assert_counts(rows, table)
    assert rows.spend.sum() == pytest.approx(table.Cost.sum())
    assert f"Left out {len(export) - len(table)} totals" in rows.notes[1]


@pytest.mark.parametrize("seed", [39, 117])
def test_a_pivot_full_of_coincidences(seed):
    table = ads(seed, most=4)
    assert_counts(read(pivot(table, "", bool(seed // 6 % 2))), table)


def test_a_pivot_that_was_sorted():
    assert_counts(read(pivot(ads(), "Tous", True).sample(frac=1, random_state=0)), ads())


@pytest.mark.parametrize("sheet", ["Formatted", "Raw"])
def test_a_name_in_the_first_row_of_its_block_reaches_the_rest(sheet, tmp_path):
    raw = pivot(ads(), "All", True)
    repeats = (raw[NAMES] == raw[NAMES].shift()).cummin(axis="columns")
    with pd.ExcelWriter(path := tmp_path / "meta.xlsx") as book:
        formatted = raw.assign(**raw[NAMES].mask(repeats))
        formatted.to_excel(book, sheet_name="Formatted", index=False, startrow=2, startcol=1)
        raw.to_excel(book, sheet_name="Raw", index=False)
    for name in NAMES:
        assert_counts(read(path, sheet=sheet), ads(), name)


def test_subtotals_in_one_column_with_names_of_their_own():
    export = pivot(ads(), "", False)
    export["Ad"] = np.where(export.Device == "", "Итог " + export.Campaign + export.Ad, export.Ad)
    assert_counts(read(export[["Ad", *COUNTS]], ["Ad"]), ads(), "Ad")


@pytest.mark.parametrize("names", [NAMES, ["Campaign"]])
@pytest.mark.parametrize(("label", "times"), [("合計: {}", 1), ("合計: {}", 2), ("Итого ({})", 1)])
def test_googles_closing_totals_overlap_and_count_unlisted_rows(names, label, times):
    whole = ads()[COUNTS].sum()
    closing = {"Ads": whole, "Account": whole * 3 + 1, "Video": whole // 7}
    rows = ([label.format(name), " --", " --", *sums] for name, sums in closing.items())
    export = followed_by(ads(), *rows)
    export = pd.concat([export[names + COUNTS]] * times)
    assert_counts(read(export, names), pd.concat([ads()] * times))


def test_a_note_may_follow_the_closing_totals():
    whole = ads()[COUNTS].sum()
    closing = [["合計: Ads", "", "", *whole], ["合計: Account", "", "", *whole * 3]]
    export = followed_by(ads(), *closing, ["All rights reserved", "", "", None, None, None])
    assert_counts(read(export), ads())


def test_a_small_total_of_three_rows_is_never_counted():
    rows = [["Nord", "a", "PC", 2, 0, 0], ["Nord", "b", "PC", 1, 0, 0], ["Süd", "c", "PC", 3, 0, 0]]
    with pytest.raises(DataError, match=r"may be totals.*: index 3\."):
        read(pd.DataFrame([*rows, ["", "", "", 6, 0, 0]], columns=NAMES + COUNTS))


def test_an_accounts_total_alone():
    export = followed_by(ads(), ["Toplam: Hesap", "", "", *ads()[COUNTS].sum() * 3])
    assert_counts(read(export), ads())


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("first_rows", [10, 5_000])
def test_a_total_with_no_gap_at_either_end_of_any_length(step, first_rows, monkeypatch, tmp_path):
    monkeypatch.setattr(totals, "_FIRST_ROWS", first_rows)
    monkeypatch.setattr(delimited, "CHUNK_LENGTH", 500)
    table = pd.concat(map(ads, range(8)))[["Campaign", *COUNTS]]
    export = followed_by(table, ["Suma de 240 resultados", *table[COUNTS].sum()])
    export[::step].to_csv(tmp_path / "ads.csv", index=False)
    assert_counts(read(tmp_path / "ads.csv", ["Campaign"]), table)


def test_a_folder_whose_parts_each_have_a_total(tmp_path):
    for part in range(3):
        export = followed_by(ads(part), ["", "", "", *ads(part)[COUNTS].sum()])
        export.to_parquet(tmp_path / f"{part}.parquet")
    assert_counts(read(tmp_path), pd.concat(map(ads, range(3))))


def test_a_total_that_a_spreadsheet_summed_once_more():
    table, whole = ads()[["Campaign", *COUNTS]], ads()[COUNTS].sum()
    export = followed_by(table, ["Suma", *whole], ["Total", *whole * 2])
    assert_counts(read(export, ["Campaign"]), table)


def test_doubt_is_refused_with_the_row():
    export = followed_by(ads(), ["Alles", "", "Alle", *ads()[COUNTS].sum() * 2])
    with pytest.raises(DataError, match=f"may be totals.*: index {len(ads())}\\."):
        read(export)


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("column", ["Impressions", "Clicks"])
@pytest.mark.parametrize("which", ["idxmin", "idxmax"])
def test_a_bad_count_that_hides_a_total_is_named(which, column, skip):
    table = pd.concat(map(ads, range(4)), ignore_index=True).query("Clicks > 0")
    table = table[["Campaign", *COUNTS]].reset_index(drop=True)
    export = followed_by(table, ["Suma", *table[COUNTS].sum()]).astype(object)
    export.loc[row := getattr(table[column], which)(), column] = "1O"
    with pytest.raises(DataError, match=f'1 bad row:\n  index {row}: "1O" in "{column}"'):
        read(export, ["Campaign"], skip)


def test_a_subtotal_that_is_far_from_its_sum_is_refused():
    export = pivot(ads(), "All", True)
    export.loc[2, "Impressions"] //= 2
    with pytest.raises(DataError, match=r"may be totals.*: index 2\."):
        read(export)


@pytest.mark.parametrize(
    ("name", "terms"), [("Nord 0", 99), ("Nord 0", 3), ("New", 2), ("New", 99)]
)
def test_an_ordinary_row_that_equals_a_sum_stays(name, terms):
    above, below = ads()[:terms], ads()[terms:]
    table = pd.concat([followed_by(above, ["Nord", name, "PC", *above[COUNTS].sum()]), below])
    assert_counts(read(table), table)


def test_a_row_that_equals_the_sum_of_all_others_stays_where_nothing_sets_it_apart():
    table = ads()[["Campaign", *COUNTS]].assign(Campaign="Nord")
    table = followed_by(table, ["Nord", *table[COUNTS].sum()])
    assert_counts(read(table, ["Campaign"]), table)


@pytest.mark.parametrize("terms", [2, 3])
def test_an_ad_with_a_name_of_its_own_that_equals_the_few_above_it_stays(terms):
    table = ads()[["Ad", *COUNTS]]
    above, below = table[:terms], table[terms:]
    table = pd.concat([followed_by(above, ["New", *above[COUNTS].sum()]), below])
    assert_counts(read(table, ["Ad"]), table, "Ad")


def random_table(seed):
    random = np.random.default_rng(seed)
    size = random.choice([6, 12, 40, 400])
    shown = [
        random.integers(1, 4, size),
        random.geometric(0.3, size),
        np.ceil(random.lognormal(5, 2, size)).astype(int),
        1_000 * random.integers(1, 4, size),
    ][seed % 4]
    table = pd.DataFrame(
        {
            "Campaign": random.choice(["a", "b", "All"], size),
            "Ad": [f"ad {number}" for number in range(size)],
            "Device": random.choice(["PC", "Handy", ""], size, p=[0.5, 0.4, 0.1]),
            "Impressions": shown,
            "Clicks": random.binomial(shown, random.choice([0.01, 0.2])),
        }
    )
    return table.sort_values(random.choice(table.columns), ascending=bool(seed % 3))


@pytest.mark.parametrize("seed", [*range(40), 122, 365, 890, 894, 1084])
def test_a_table_with_no_totals_loses_nothing(seed):
    table = random_table(seed)
    assert_counts(read(table, ["Campaign"]), table)


def with_one_subtotal(label, difference=0):
    """Returns 30 ads, and their export with a row below the first four that has their sums."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"Ad": [f"Ad {number}" for number in range(30)]})
    table["Impressions"] = random.integers(1_000, 9_000, len(table))
    table["Clicks"] = random.binomial(table.Impressions, 0.05)
    first = table[:4]
    row = [label, first.Impressions.sum() + difference, first.Clicks.sum()]
    return table, pd.concat([followed_by(first, row), table[4:]], ignore_index=True)


@pytest.mark.parametrize("label", ["Total", "Subtotal", "Brand Total", "Total: Brand", "Summe"])
def test_a_lone_subtotal_of_a_few_rows_is_known_by_its_label_and_its_sum(label):
    table, export = with_one_subtotal(label)
    assert_counts(read(export, names=["Ad"]), table, name="Ad")


@pytest.mark.parametrize(("label", "difference"), [("Total", 2_000), ("Tonal", 0)])
def test_a_label_alone_or_a_sum_alone_makes_no_subtotal(label, difference):
    _, export = with_one_subtotal(label, difference)
    assert_counts(read(export, names=["Ad"]), export, name="Ad")
