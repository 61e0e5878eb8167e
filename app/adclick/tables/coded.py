"""A column as codes, with what the search for totals asks of its cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.model.arrays import Bools, Codes
from adclick.model.names import EMPTY_WORDS

GAP = -1
_NUMBER = r"^[-+<>\p{Sc}\s]*\d[\d.,'\s\p{Zs}]*([eE][-+]?\d+)?[%\p{Sc}]?$"
# A label's first part ends at a colon or a bracket, of either width, or at a dash between spaces.
_PREFIX = r"^(?P<prefix>\D+?)(?:[:(\x{ff1a}\x{ff08}]| [-\x{2013}\x{2014}] )"


@dataclass(frozen=True)
class CodedColumn:
    """Each array has a value for each row. A gap is an empty cell, or one such as "--"."""

    # Equal cells have equal codes, and a gap has `GAP`.
    codes: Codes
    is_number: Bools
    # A word starts with a letter, so it is no gap, number or date.
    is_word: Bools
    # The rows that begin as the last one does, like Google's "Total: Search" and "Total: Account".
    has_closing_label: Bools

    @classmethod
    def of(cls, cells: pa.DictionaryArray, last_row: int = -1) -> Self:
        """Codes the cells. `last_row` is the table's last, above any notes that follow it."""
        values = pc.utf8_trim_whitespace(cells.dictionary)
        codes = np.asarray(cells.indices)
        is_gap = np.asarray(pc.is_in(pc.utf8_lower(values), pa.array(EMPTY_WORDS)))
        is_number = np.asarray(pc.match_substring_regex(values, _NUMBER))
        is_word = np.asarray(pc.match_substring_regex(values, r"^\pL")) & ~is_gap
        prefixes = pc.struct_field(pc.extract_regex(values, _PREFIX), 0)
        last_prefix = prefixes[codes[last_row]]
        begins_like_last = np.asarray(pc.equal(prefixes, last_prefix).fill_null(False))
        return cls(
            codes=np.where(is_gap[codes], GAP, codes),
            is_number=is_number[codes],
            is_word=is_word[codes],
            has_closing_label=begins_like_last[codes],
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
