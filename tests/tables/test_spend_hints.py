"""Money that is not taken as spend is named, and so is the decimal sign that it was read with."""

import numpy as np
import pandas as pd
import pytest

from adclick.model.inputs import Target, choose_features
from adclick.tables.source import TableFile
from adclick.tables.table import read_table
from tests.support import saved

SHOWN = np.arange(1, 41) * 100
AMOUNTS = [f"{shown / 70:.2f}" for shown in SHOWN]


def read(columns, **keywords):
    table = pd.DataFrame({"Ad": ["a", "b"] * 20, **columns, "Shown": SHOWN, "Clicks": 3})
    file = TableFile(saved(table, sep="\t"))
    features = choose_features([], ["Ad"])
    return read_table(file, features, Target(column="Clicks"), impressions="Shown", **keywords)


@pytest.mark.parametrize(
    ("column", "cells"),
    [("Net media cost", 5), ("Betalt", "12 €"), ("Betalt (SEK)", 5), ("Kulut", AMOUNTS)],
)
def test_a_column_that_looks_like_money_is_named_and_can_be_used(column, cells):
    others = {"Avg. CPC": "$0.50", "Conv. value": AMOUNTS, "Cost type": "cpc"}
    (hint,) = [note for note in read({**others, column: cells}).notes if "spend" in note]
    assert f'"{column}"' in hint
    assert read({**others, column: cells}, spend=column).spend.sum() > 0


@pytest.mark.parametrize("column", ["Sum of Cost", "Summe von Kosten"])
def test_a_pivots_sum_of_the_spend_is_taken_but_not_its_average(column):
    assert read({column: 2, "Average of Cost": 1}).spend.sum() == 80


@pytest.mark.parametrize("column", ["Start Date (in UTC)", "TimePeriod", "By Day"])
def test_the_days_of_other_platforms_date_the_spend(column):
    days = pd.date_range("2026-03-01", periods=40)
    dated = read({column: days, "Cost": 2}).from_context("last_day")
    assert pd.to_datetime(dated.max(), unit="s") == days[-1]


def test_rates_prices_and_zeros_get_no_hint():
    columns = {"CTR": "1.25%", "Toistot": "1.35", "Cost per click": AMOUNTS, "Net cost": "$0.00"}
    assert not [note for note in read(columns).notes if "spend" in note]


def test_the_summary_names_the_decimal_sign_of_the_spend():
    rows = read({"Gasto total": "18,25"})
    assert rows.spend.sum() == pytest.approx(40 * 18.25)
    assert any('decimal sign ","' in note for note in rows.notes)
