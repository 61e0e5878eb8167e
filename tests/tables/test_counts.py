"""Rows that count impressions, as ad platforms export them."""

from pathlib import Path

import pytest

import adclick
from adclick.model.inputs import Target, choose_features
from adclick.tables.source import TableFile
from adclick.tables.table import read_table


def read(path, feature="Ad", impressions="Impr.", **options):
    features, target = choose_features([], [feature]), Target(column="Clicks")
    return read_table(TableFile(path), features, target, impressions=impressions, **options)


def report(*rows):
    path = Path("report.csv")
    path.write_text("\n".join(["Ad;Impr.;Clicks", *rows]), encoding="utf-8")
    return path


def test_a_row_becomes_its_clicks_and_then_its_non_clicks():
    rows = read(report("a;10;3", "b;0;0", "c;5;0", "d;2;2", "e;--;--", "f;9;"))
    assert rows.features.ad.tolist() == ["a", "a", "c", "d"]
    assert rows.clicked.tolist() == [True, False, False, True]
    assert rows.weights.tolist() == [3, 7, 5, 2]
    assert rows.origins.tolist() == rows.groups.tolist() == [0, 0, 1, 2]
    assert rows.skipped == 3
    assert rows.left_out == {"with no impression": 2, 'with no "Clicks"': 1}


def test_ids_group_the_rows():
    rows = read(report("a;10;3", "b;4;0", "a;5;0"), group="Ad")
    assert rows.groups[0] == rows.groups[1] == rows.groups[3] != rows.groups[2]


@pytest.mark.parametrize("count", ["218,463", "218.463", "218 463", "218463.0", "218.463,00"])
def test_counts_read_in_every_style_and_are_never_absurd(count):
    rows = read(report(*(f"a;{n};0" for n in range(1, 21)), f"b;{count};0"))
    assert rows.weights.sum() == 210 + 218_463


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b;3;4", '4 in "Clicks" is more than the 3 in "Impr."'),
        ("a;;4", "more than the 0"),
        ("b;-3;0", "below zero"),
        ("b;3;0.5", "whole number"),
        ("b;many;0", "not a usable number"),
    ],
)
def test_a_bad_count_is_a_bad_row(row, cause):
    with pytest.raises(adclick.AdclickError, match=f"line 3: .*{cause}"):
        read(report("a;10;3", row))
    assert read(report("a;10;3", row), skip_bad_rows=True).weights.tolist() == [3, 7]


@pytest.mark.parametrize("count", ["5.000E+03", "5,000E+03"])
def test_a_sign_before_an_exponent_is_the_decimal_sign(count):
    assert read(report(f"a;{count};3")).weights.sum() == 5_000


def test_a_few_rows_may_have_more_clicks_than_impressions():
    rows = read(report(*["a;10;1"] * 50, "b;1;2", "c;0;1"))
    assert (rows.weights.sum(), rows.weights[rows.clicked].sum()) == (503, 53)
    assert "Raised the impressions to the clicks in 2 rows" in rows.notes[1]
    with pytest.raises(adclick.AdclickError, match="swapped"):
        read(report(*["a;1;2"] * 50, "b;2;1"))
    with pytest.raises(adclick.AdclickError, match="line 52: 900"):
        read(report(*["a;10;1"] * 50, "b;10;900"))


def test_other_outcomes_in_words_are_not_taken_for_counts():
    path = report(*(f"a;1;{stage}" for stage in ["Won", "Lost", "Open", "Open"]))
    with pytest.raises(adclick.AdclickError, match=r'Besides "Won".*"Open", "Lost".*empty') as why:
        read_table(
            TableFile(path), choose_features([], ["Ad"]), Target(column="Clicks", positive="won")
        )
    assert "impressions" not in str(why.value)


def test_metas_blank_zeros_and_unlabelled_total():
    rows = read(report(";60;5", "a;10;3", "b;20;", "c;30;2"))
    assert rows.weights.tolist() == [3, 7, 20, 2, 28]


def test_the_refusal_of_counts_names_the_option_and_the_column():
    with pytest.raises(adclick.AdclickError, match=r'with impressions: probably "Impr\."'):
        read(report("a;10;3", "b;20;0", "c;30;2"), impressions=None)


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("facebook_campaigns.csv", ("age", "Impressions"), (1_143, 0, 38_165, 213_434_828)),
        ("google_keywords.csv", ("Device", "Impr."), (146, 529, 1_643, 43_665)),
    ],
)
def test_real_exports(real, name, columns, expected):
    rows = read(real / name, *columns)
    clicks = rows.weights[rows.clicked].sum()
    assert (rows.table_rows, rows.skipped, clicks, rows.weights.sum()) == expected
