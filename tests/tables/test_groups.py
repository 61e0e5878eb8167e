"""Which rows belong to one visitor."""

import pandas as pd
import pytest

from adclick.model.inputs import DEFAULT_FEATURES, Target
from adclick.tables.source import TableFile
from adclick.tables.table import read_table
from tests.support import saved, visitors

IDS = [f"visitor-{'x' * (row % 5 * 4)}{row % 50}" for row in range(200)]


def read(columns, **options):
    file = TableFile(saved(visitors(200).assign(**columns)))
    return read_table(file, DEFAULT_FEATURES, Target(), **options)


def partition(values):
    return pd.factorize(pd.Series(values))[0].tolist()


@pytest.mark.parametrize("name", ["Visitor", "Order", "User ID", "id", "E-mail", "user_pseudo_id"])
def test_a_repeating_id_is_found(name):
    table = read({name: IDS})
    assert (table.group_column, partition(table.groups)) == (name, partition(IDS))


@pytest.mark.parametrize("name", ["ad_id", "site_id", "device_id", "Order Value", "user_feature_0"])
def test_another_column_is_a_group_only_when_named(name):
    assert read({name: IDS}).groups is None
    assert partition(read({name: IDS}, group=name).groups) == partition(IDS)


@pytest.mark.parametrize("ids", [["new", "old"] * 100, [*range(196), 1, 2, 3, 4]])
def test_few_values_or_few_repeats_are_no_group(ids):
    assert read({"Customer": ids}).groups is None


@pytest.mark.parametrize("nobody", ["", "0", "Anonymous", "a99f214a"])
def test_an_id_that_stands_for_nobody_joins_no_rows(nobody):
    table = read({"Visitor": [nobody] * 100 + IDS[100:]})
    assert partition(table.groups) == partition([*range(100), *IDS[100:]])
    assert read({"Visitor": [nobody] * 100 + [*range(1, 101)]}).groups is None


def test_the_visitor_outranks_the_order_and_skipped_rows_have_no_code():
    orders = [row % 100 for row in range(200)]
    table = read({"Order": orders, "Visitor": IDS, "Clicked": ["", 0] + [0, 1] * 99})
    assert (table.group_column, partition(table.groups)) == ("Visitor", partition(IDS[1:]))
