"""The column that says what each row cost."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from adclick.errors import DataError, option
from adclick.model.arrays import Floats
from adclick.tables.blocks import Block, Cells, Faults, Lines, Source
from adclick.tables.columns.categories import LevelReader
from adclick.tables.columns.known_names import (
    currency_in,
    is_currency,
    is_other_money,
    is_spend,
    mentions_spend,
)
from adclick.tables.columns.numbers import NumberColumn, decide_decimal
from adclick.tables.header import Wanted, find_columns
from adclick.text import listed, quoted

_SAMPLE_ROWS = 200
# Spend rises with the impressions, by at least this Spearman correlation. A price does not.
_RISES = 0.5
_CENTS = r"\d[.,]\d\d$"
_CURRENCY_CODE = r"[$€£¥₹₽]|\b(USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|BRL|MXN|PLN|SEK)\b"


class SpendColumn:
    """Reads the spend from the column that the user chose, or else from one plainly named so.

    A fault in a chosen column stops the reading. A fault in one that was only found means that no
    costs are given, since the user did not ask for them.
    """

    def __init__(self, source: Source, place: int, is_chosen: bool, decimal: str) -> None:
        self.name = source.header[place].strip()
        self._place = place
        self._is_chosen = is_chosen
        self.amounts = NumberColumn(self.name, decimal)
        self._faults = Faults(source.locate)
        # Some exports name each row's currency in a column of its own.
        self._currencies: dict[int, LevelReader] = {}
        for other_place, name in enumerate(source.header):
            if is_currency(name):
                self._currencies[other_place] = LevelReader(name)
        self.places = [place, *self._currencies]
        self.currency = currency_in(self.name)

    def add(self, block: Block) -> None:
        self.amounts.add(block.columns[self._place], partial(self._faults.add, block.lines))
        for place, reader in self._currencies.items():
            reader.add(block.columns[place])

    def read(self, used: Lines, notes: list[str]) -> Floats | None:
        """Returns each row's amount, or None if all are 0 or the `used` lines cannot be trusted."""
        problem = None
        amounts = np.nan_to_num(self.amounts.take())
        self.currency = self.currency or self.amounts.unit
        for reader in self._currencies.values():
            currencies = reader.levels().categories.tolist()
            if len(currencies) > 1:
                problem = f"mixes the currencies {listed(currencies, 3)}. Convert it to one."
            if currencies and not self.currency:
                self.currency = currencies[0]
        if self._faults.among(used).any():
            problem = f"has {self._faults.describe()}"
        if problem is None:
            return amounts if amounts.any() else None
        if self._is_chosen:
            raise DataError(f"{quoted(self.name)} {problem}")
        notes.append(f"No costs are given, since {quoted(self.name)} {problem}")
        return None


def spend_column(
    source: Source, chosen: str | None, decimal: str | None, counts: Sequence[int], notes: list[str]
) -> SpendColumn | None:
    """Returns a reader for the table's spend, or None where it has no such column.

    Only a table with `counts` is searched for one: elsewhere it may be what a customer spent.
    """
    if chosen:
        places = find_columns(source.header, [Wanted(chosen)], f"Check {option('spend')}.")
    elif counts:
        places = [place for place, name in enumerate(source.header) if is_spend(name)]
    else:
        return None
    if len(places) > 1:
        names = listed([source.header[place] for place in places])
        notes.append(f"{names} may each be the spend. For costs, name one with {option('spend')}.")
        return None
    if not places:
        likely = _likely_money(source, counts)
        if likely:
            notes.append(
                f"No column is taken as the spend. If {quoted(likely)} holds it, name it with "
                f"{option('spend')} to see costs."
            )
        return None
    try:
        decimal = decimal or decide_decimal(source, [*places, *counts], counts)
    except DataError as error:
        if chosen:
            raise
        notes.append(f"No costs are given: {error}")
        return None
    return SpendColumn(source, places[0], is_chosen=bool(chosen), decimal=decimal)


class _Amounts(NamedTuple):
    values: pd.Series
    unit: str | None


def _likely_money(source: Source, counts: Sequence[int]) -> str | None:
    """Returns the column that looks most like spend in the first rows, if any looks like money."""
    every_place = range(len(source.header))
    block = next(source.blocks(every_place), None)
    if block is None:
        return None
    rows = np.flatnonzero(~block.is_total)[:_SAMPLE_ROWS]
    impressions_place = counts[-1]
    impressions = _amounts(block.columns[impressions_place].take(rows)).values
    signs_by_column = {}
    for place, name in enumerate(source.header):
        if place in counts or source.header.count(name) > 1 or is_other_money(name):
            continue
        cells = block.columns[place].take(rows)
        signs_by_column[name.strip()] = _signs_of_spend(name, cells, impressions)
    if not any(signs_by_column.values()):
        return None
    return max(signs_by_column, key=signs_by_column.__getitem__)


def _signs_of_spend(name: str, cells: Cells, impressions: pd.Series) -> int:
    """Counts the signs: a word for spend, a currency, and cents that rise with the impressions."""
    texts = pd.Series(cells.text.to_pylist(), dtype=str)
    has_digits = texts.str.contains(r"\d").any()
    has_rates_or_times = texts.str.contains("[%:]").any()
    if not has_digits or has_rates_or_times:
        return 0
    amounts, unit = _amounts(cells)
    may_be_costs = amounts.max() > 0 and amounts.min() >= 0
    if not may_be_costs or unit == "minutes":
        return 0

    has_currency = bool(unit or re.search(_CURRENCY_CODE, name))
    has_cents = texts.str.contains(_CENTS).mean() > 0.5
    rises = _rank_correlation(amounts, impressions) > _RISES
    return mentions_spend(name) + has_currency + int(has_cents and rises)


def _rank_correlation(first: pd.Series, second: pd.Series) -> float:
    """Returns Spearman's correlation, over the rows that have both values."""
    both = pd.DataFrame({"first": first, "second": second})
    return float(both.corr("spearman").at["first", "second"])


def _amounts(cells: Cells) -> _Amounts:
    """Returns the numbers and their unit, by the decimal sign that reads more of the cells."""
    readings = []
    for decimal in ".,":
        column = NumberColumn("", decimal)
        column.add(cells)
        readings.append(_Amounts(pd.Series(column.take()), column.unit))
    return max(readings, key=lambda reading: reading.values.count())
