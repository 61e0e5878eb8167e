"""Columns of repeated words: categories, and the outcome before it is read as yes or no."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from adclick.errors import DataError, option
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import FeatureSpec
from adclick.model.names import level_of
from adclick.tables import limits
from adclick.tables.blocks import Cells, Complain
from adclick.text import quoted

_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
# A spreadsheet keeps this many digits of a number, and writes zeros for the rest.
_KEPT_DIGITS = 15
_WITH_EXPONENT = r"^-?\d([.,]\d+)?[eE]\+\d\d+$"
# pandas gives an empty cell this code.
_NO_LEVEL = -1


class LevelReader:
    """Gathers a column block by block, holding each distinct text once."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._codes_by_text: dict[str, int] = {}
        self._codes: list[NDArray[np.int32]] = []

    def add(self, cells: Cells) -> None:
        encoded = cells.encoded
        known = self._codes_by_text
        # A new text gets the next code.
        codes = [known.setdefault(text, len(known)) for text in encoded.dictionary.to_pylist()]
        row_codes = np.array(codes, dtype=np.int32)[encoded.indices.to_numpy()]
        self._codes.append(row_codes)
        if len(known) > limits.DISTINCT_VALUES:
            raise DataError(
                f"{quoted(self._column)} has over {limits.DISTINCT_VALUES:,} different values, "
                "which is the limit for a category. Group them, or leave the column out."
            )

    def texts(self) -> list[str]:
        """Returns each distinct cell, just as the table spells it."""
        return list(self._codes_by_text)

    def levels(self) -> pd.Categorical:
        """Returns each row's level. Spellings that differ only in case become the commonest one."""
        row_codes = np.concatenate(self._codes)
        rows_by_code = np.bincount(row_codes).tolist()
        # Both of these are keyed by the level without its case.
        level_codes: dict[str, int] = {}
        rows_by_spelling: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        new_codes = []
        for text, rows in zip(self._codes_by_text, rows_by_code, strict=True):
            spelling = level_of(text)
            if spelling is None:
                new_codes.append(_NO_LEVEL)
                continue
            key = spelling.casefold()
            rows_by_spelling[key][spelling] += rows
            level_code = level_codes.setdefault(key, len(level_codes))
            new_codes.append(level_code)
        names = [max(rows, key=rows.__getitem__) for rows in rows_by_spelling.values()]
        row_codes = np.array(new_codes, np.int32)[row_codes]
        return pd.Categorical.from_codes(row_codes, pd.Index(names, dtype=object))


class CategoryColumn:
    """Reads a feature's levels block by block, and complains of ids that were rounded."""

    def __init__(self, feature: FeatureSpec) -> None:
        self._column = feature.column
        self._reader = LevelReader(feature.column)
        self._known_levels = getattr(feature, "levels", [])  # Only a trained model has any.
        # The distinct cells behind the levels that `take` last returned.
        self.texts: list[str] = []

    def add(self, cells: Cells, complain: Complain) -> None:
        def why(row: int) -> str:
            return (
                f"{quoted(cells.text[row].as_py())} in {quoted(self._column)} is an id that a "
                "float or a spreadsheet rounded; get it from its source again, and keep it as text"
            )

        complain(_rounded_ids(cells, self._known_levels), why)
        self._reader.add(cells)

    def take(self) -> pd.Categorical:
        """Returns the levels of the blocks that were added since the last call."""
        levels = self._reader.levels()
        self.texts = self._reader.texts()
        self._reader = LevelReader(self._column)
        return levels


def may_be_a_rounded_id(unseen: str) -> bool:
    """Tells whether `_rounded_ids` could find fault with a cell that is not a known level."""
    return "+" in unseen or (len(unseen) > _KEPT_DIGITS and unseen.rstrip().endswith("0"))


def _rounded_ids(cells: Cells, levels: Sequence[str]) -> Bools:
    """Returns which cells are ids that a spreadsheet cut to 1.2021E+17 or zeroed past 15 digits."""
    encoded = cells.encoded
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    has_exponent = pc.match_substring_regex(texts, _WITH_EXPONENT)
    is_zeroed = pc.is_in(texts, pa.array(_zeroed_forms(levels), pa.string()))
    is_rounded = pc.or_(has_exponent, is_zeroed)
    return np.asarray(is_rounded.take(encoded.indices))


def _zeroed_forms(levels: Sequence[str]) -> set[str]:
    """Returns what a spreadsheet makes of the levels that are long ids, unless it is a level."""
    long_ids = [level for level in levels if len(level) > _KEPT_DIGITS and level.isdigit()]
    zeroed = {digits[:_KEPT_DIGITS].ljust(len(digits), "0") for digits in long_ids}
    return zeroed.difference(levels)


def holds_emails(rows: pd.Series) -> bool:
    """Tells whether most rows hold an e-mail address, given the count of rows for each level."""
    with_email = sum(count for level, count in rows.items() if _EMAIL.search(level))
    return bool(2 * with_email > rows.sum())


def check_learnable(column: str, values: pd.Series, impressions: Floats) -> None:
    """Refuses a column that identifies people or rows, since it leaks and teaches nothing."""
    by_level = pd.Series(impressions, values.index).groupby(values, observed=True)
    rows = by_level.sum().astype(int)
    if holds_emails(rows):
        raise DataError(
            f"{quoted(column)} holds e-mail addresses, which a model must not store. Leave it out."
        )
    if len(rows) > max(10, 0.8 * rows.sum()):
        raise DataError(
            f"{quoted(column)} has {len(rows):,} different values in {rows.sum():,} rows. Nearly "
            "unique values, like names or ids, say nothing of the next visitor. Leave it out, or "
            f"use {option('features')} if it is a quantity."
        )
