"""The columns of an export that advice depends on, though the model does not learn from them.

They say when a row ran, which kind of result it counts, and what else could be trained on. The
user named none of them, so one that cannot be read is passed over, and never stops training.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.names import level_of
from adclick.tables.blocks import Block, Faults, Lines, Source
from adclick.tables.columns import known_names as names
from adclick.tables.columns.dates import read_times
from adclick.tables.columns.outcome import CountColumns
from adclick.tables.dataset import Context

_BETWEEN_TWO_DATES = re.compile(r" [-\u2013] ")
# The places of the first and the last day in a cell that holds both.
_FIRST_DAY = 0
_LAST_DAY = -1
_UNIT = r"[%$€£¥₹₽]"
_FEWEST_ROWS_WITH_CONVERSIONS = 2


class _Distinct(NamedTuple):
    """A column as each row's code, and each code's text."""

    codes: Codes
    texts: list[str]


class ContextColumns:
    """Finds those columns by name, and gathers them block by block."""

    def __init__(self, source: Source, target: int, impressions: int, decimal: str) -> None:
        self._header = [name.strip() for name in source.header]
        target_name = self._header[target]

        # Each list has the columns that may give that date, with the likeliest first.
        self._first_days = self._first_of_each(names.is_day, names.is_period_start)
        self._last_days = self._first_of_each(
            names.is_day, names.is_period_end, names.is_period_start
        )
        self._scheduled_ends = self._first_of_each(names.is_scheduled_end)

        self._kinds: list[int] = []
        self._owners: list[int] = []
        if names.counts_results(target_name):
            self._kinds = self._first_of_each(names.is_result_kind)
            self._owners = self._first_of_each(names.is_campaign, names.is_ad_set, names.is_ad)

        self._conversions: dict[int, _Conversions] = {}
        if names.counts_clicks(target_name):
            for place in self._named(names.counts_conversions):
                self._conversions[place] = _Conversions(source, place, impressions, decimal)

        # The text of each block so far, by the column's place.
        self._text: dict[int, list[pa.Array]] = defaultdict(list)

    @property
    def places(self) -> list[int]:
        return [*self._text_places, *self._conversions]

    @property
    def _text_places(self) -> set[int]:
        dates = self._first_days + self._last_days + self._scheduled_ends
        return {*dates, *self._kinds, *self._owners}

    def add(self, block: Block) -> None:
        for place in self._text_places:
            self._text[place].append(block.columns[place].text)
        for column in self._conversions.values():
            column.add(block)

    def read(self, lines: Lines, keep: Bools) -> Context:
        """Returns the context of the rows to `keep`, among all that were added on these `lines`."""
        rows = pd.DataFrame(self._periods(), index=range(len(lines)))
        if self._kinds:
            rows["result_kind"] = self._result_kinds()
        conversions = []
        for place, column in self._conversions.items():
            if column.can_be_trained_on(lines, keep):
                conversions.append(self._header[place])
        return Context(rows[keep].reset_index(drop=True), conversions)

    def _periods(self) -> dict[str, Floats]:
        """Returns the context's columns of days, or none if the table has no sure dates."""
        first = self._dates(self._first_days, side=_FIRST_DAY)
        last = self._dates(self._last_days, side=_LAST_DAY)
        if first is None or last is None:
            return {}
        ran_until = last
        scheduled = self._dates(self._scheduled_ends, side=_LAST_DAY)
        if scheduled is not None:
            ended_early = scheduled < last
            ran_until = np.where(ended_early, np.maximum(scheduled, first), last)
        return {"first_day": first, "last_day": last, "ran_until": ran_until}

    def _named(self, is_named_so: Callable[[str], bool]) -> list[int]:
        """Returns the places of such columns, without those whose name another column has too."""
        return [
            place
            for place, name in enumerate(self._header)
            if is_named_so(name) and self._header.count(name) == 1
        ]

    def _first_of_each(self, *kinds: Callable[[str], bool]) -> list[int]:
        """Returns the place of the first column of each kind that the table has, in that order."""
        places = []
        for is_named_so in kinds:
            places += self._named(is_named_so)[:1]
        return places

    def _distinct(self, place: int) -> _Distinct:
        text = pa.chunked_array(self._text[place]).combine_chunks()
        encoded = text.dictionary_encode()
        return _Distinct(encoded.indices.to_numpy(), encoded.dictionary.to_pylist())

    def _levels(self, place: int) -> pd.Series:
        codes, texts = self._distinct(place)
        levels = np.array([level_of(text) for text in texts], dtype=object)
        return pd.Series(levels[codes])

    def _dates(self, places: list[int], side: int) -> Floats | None:
        """Returns each row's Unix time, from the first of these columns that surely holds dates.

        A cell may hold a week's first and last day, and `side` chooses between them.
        """
        for place in places:
            codes, texts = self._distinct(place)
            dates = [_BETWEEN_TWO_DATES.split(text)[side] for text in texts]
            try:
                times = read_times(dates, self._header[place])
            except DataError:
                continue
            if times.reading.gives_dates and not np.isnan(times.values).all():
                return times.values[codes]
        return None

    def _result_kinds(self) -> pd.Series:
        """Returns the kind of result that each row's money was spent on, or NaN for none.

        Meta leaves the kind blank in a row with no result. Such a row takes the one kind that its
        ad has in other rows, or else its ad set, or else its campaign.
        """
        stated = self._levels(self._kinds[0])
        owners = [self._levels(place).fillna("") for place in self._owners]
        # A table that names no campaign, ad set or ad is taken as one campaign.
        owners = owners or [pd.Series("", stated.index)]
        kinds = stated
        for depth in range(len(owners), 0, -1):
            of_owner = stated.groupby(owners[:depth])
            has_one_kind = of_owner.transform("nunique") == 1
            only_kind = of_owner.transform("first").where(has_one_kind)
            kinds = kinds.where(kinds.notna(), only_kind)
        return kinds


class _Conversions:
    """A column that is named like conversions, read as training would read it as the target."""

    def __init__(self, source: Source, place: int, impressions: int, decimal: str) -> None:
        self._place = place
        self._faults = Faults(source.locate)
        self._counts = CountColumns(
            names=[source.header[place], source.header[impressions]],
            places=[place, impressions],
            decimal=decimal,
            faults=self._faults,
        )
        self._reads_as_counts = True

    def add(self, block: Block) -> None:
        if not self._reads_as_counts:
            return
        texts = block.columns[self._place].encoded.dictionary.to_pylist()
        self._reads_as_counts = not any(re.search(_UNIT, text) for text in texts)
        try:
            self._counts.add(block)
        except DataError:
            self._reads_as_counts = False

    def can_be_trained_on(self, lines: Lines, keep: Bools) -> bool:
        if not self._reads_as_counts:
            return False
        try:
            outcomes = self._counts.read(lines, notes=[], categories={})
        except DataError:
            return False
        if self._faults.among(lines).any():
            return False
        return bool((outcomes.clicked & keep).sum() >= _FEWEST_ROWS_WITH_CONVERSIONS)
