"""A table of counts with its other columns as codes, and what sets a row apart from others."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.names import EMPTY_WORDS
from adclick.tables.blocks import matching
from adclick.tables.labels import total_labels

# The columns of an array of counts.
IMPRESSIONS = 0
CLICKS = 1
# The code of an empty cell.
GAP = -1
_NUMBER = r"^[-+<>\p{Sc}\s]*\d[\d.,'\s\p{Zs}]*([eE][-+]?\d+)?[%\p{Sc}]?$"
# A label's first part ends at a colon or a bracket, of either width, or at a dash between spaces.
_PREFIX = r"^(?P<prefix>\D+?)(?:[:(\x{ff1a}\x{ff08}]| [-\x{2013}\x{2014}] )"


@dataclass(frozen=True)
class CodedColumn:
    """A column as codes, with what the search asks of its cells.

    Each array has a value for each row. A gap is an empty cell, or one such as "--".
    """

    # Equal cells have equal codes, and a gap has `GAP`.
    codes: Codes
    is_number: Bools
    # A word starts with a letter, so it is no gap, number or date.
    is_word: Bools
    # The rows that are labelled as the last one is, like Google's "Total: Search" beside "Total:
    # Account", or Microsoft's "Search total" beside "Overall total".
    has_closing_label: Bools
    # The cell reads like a total's name, as "Subtotal" does. A brand may be called so too.
    says_total: Bools

    @classmethod
    def of(cls, cells: pa.DictionaryArray, last_row: int = -1) -> Self:
        """Codes the cells. `last_row` is the table's last, above any notes that follow it."""
        codes = np.asarray(cells.indices)
        # These have an entry for each distinct cell, and `codes` spreads them over the rows.
        values = pc.utf8_trim_whitespace(cells.dictionary)
        lowered = pc.utf8_lower(values)
        is_gap = np.asarray(pc.is_in(lowered, pa.array(EMPTY_WORDS)))
        is_number = matching(values, _NUMBER)
        is_word = matching(values, r"^\pL") & ~is_gap
        last = codes[last_row]
        ends_in_total = matching(lowered, r"\S total$")
        is_like_last = _begins_like(values, last) | (ends_in_total & ends_in_total[last])
        says_total = total_labels(lowered) | ends_in_total
        return cls(
            codes=np.where(is_gap[codes], GAP, codes),
            is_number=is_number[codes],
            is_word=is_word[codes],
            has_closing_label=is_like_last[codes],
            says_total=says_total[codes],
        )

    @property
    def gaps(self) -> Bools:
        return np.asarray(self.codes == GAP)

    @property
    def holds_names(self) -> bool:
        """Tells whether most of the filled cells are text."""
        return bool(2 * self.is_number.sum() < (~self.gaps).sum())

    def is_mostly_filled_in(self, rows: Bools) -> bool:
        return bool(2 * self.gaps[rows].sum() < rows.sum())

    def varies_in(self, rows: Bools) -> bool:
        codes = self.codes[rows]
        return bool((codes != codes[:1]).any())

    def foreign_to(self, rows: Bools) -> Bools:
        """Returns which rows have a text or a gap that none of the `rows` has."""
        return ~np.isin(self.codes, self.codes[rows]) & ~self.is_number


@dataclass(frozen=True)
class CountedTable:
    """A table to search for totals. Every mask that its methods take or give covers all rows."""

    # Shape (rows, 2): the impressions and the clicks, with NaN for an empty or a bad cell.
    cells: Floats
    # The table's other columns.
    columns: list[CodedColumn]
    # The rows with a bad cell among their counts.
    unreadable: Bools

    @cached_property
    def name_columns(self) -> list[CodedColumn]:
        return [column for column in self.columns if column.holds_names]

    @cached_property
    def says_total(self) -> Bools:
        """Returns which rows have a name that reads like a total's, in any column."""
        says_total = np.zeros_like(self.unreadable)
        for column in self.name_columns:
            says_total |= column.says_total
        return says_total

    def name_columns_filled_in(self, rows: Bools) -> list[CodedColumn]:
        return [column for column in self.name_columns if column.is_mostly_filled_in(rows)]

    def stands_apart_from(self, rows: Bools) -> Bools:
        """Returns which rows have a text or a gap of their own where the `rows` are mostly full."""
        stands_apart = np.zeros_like(rows)
        for column in self.columns:
            if column.is_mostly_filled_in(rows):
                stands_apart |= column.foreign_to(rows)
        return stands_apart

    def names_one_of_many(self, rows: Bools, others: Bools) -> bool:
        """Tells whether the first of the `rows` names a thing that only some `others` name."""
        row = rows.argmax()
        for column in self.name_columns:
            if column.is_word[row] and column.is_mostly_filled_in(others):
                is_same = column.codes[others] == column.codes[row]
                if is_same.any() and not is_same.all():
                    return True
        return False


def _begins_like(labels: pa.Array, place: int) -> Bools:
    """Returns which labels have a first part, and the same one as the label at `place`."""
    found = pc.extract_regex(labels, _PREFIX)
    prefixes = pc.struct_field(found, "prefix")
    is_same = pc.equal(prefixes, prefixes[place])
    return np.asarray(is_same.fill_null(False))


def gaps_unlike(rows: Bools, columns: list[CodedColumn]) -> Bools:
    """Returns which rows have a gap in a column that all of the `rows` fill."""
    has_gap = np.zeros_like(rows)
    for column in columns:
        if not column.gaps[rows].any():
            has_gap |= column.gaps
    return has_gap
