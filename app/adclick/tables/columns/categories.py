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


class LevelReader:
    """Gathers a column block by block, holding each distinct text once."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._codes_by_text: dict[str, int] = {}
        self._codes: list[NDArray[np.int32]] = []

    def add(self, cells: Cells) -> None:
        encoded, known = cells.encoded, self._codes_by_text
        codes = [known.setdefault(text, len(known)) for text in encoded.dictionary.to_pylist()]
        self._codes.append(np.array(codes, dtype=np.int32)[encoded.indices.to_numpy()])
        if len(known) > limits.DISTINCT_VALUES:
            raise DataError(
                f"{quoted(self._column)} has over {limits.DISTINCT_VALUES:,} different values, "
                "which is the limit for a category. Group them, or leave the column out."
            )

    def levels(self) -> pd.Categorical:
        """Returns each row's level. Spellings that differ only in case become the commonest one."""
        codes = np.concatenate(self._codes)
        spellings: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        levels = [level_of(text) for text in self._codes_by_text]
        for level, rows in zip(levels, np.bincount(codes).tolist(), strict=True):
            if level is not None:
                spellings[level.casefold()][level] += rows
        places = {key: place for place, key in enumerate(spellings)}
        recoded = np.array([-1 if lv is None else places[lv.casefold()] for lv in levels], np.int32)
        names = [max(rows, key=rows.__getitem__) for rows in spellings.values()]
        return pd.Categorical.from_codes(recoded[codes], pd.Index(names, dtype=object))


class CategoryColumn:
    """Reads a feature's levels block by block, and complains of ids that were rounded."""

    def __init__(self, feature: FeatureSpec) -> None:
        self._column, self._reader = feature.column, LevelReader(feature.column)
        self._known_levels = getattr(feature, "levels", [])  # Only a trained model has any.

    def add(self, cells: Cells, complain: Complain) -> None:
        def why(row: int) -> str:
            return (
                f"{quoted(cells.text[row].as_py())} in {quoted(self._column)} is an id that a "
                "float or a spreadsheet rounded; get it from its source again, and keep it as text"
            )

        complain(_rounded_ids(cells, self._known_levels), why)
        self._reader.add(cells)

    def take(self) -> pd.Categorical:
        reader, self._reader = self._reader, LevelReader(self._column)
        return reader.levels()


def may_be_a_rounded_id(unseen: str) -> bool:
    """Tells whether `_rounded_ids` could find fault with a cell that is not a known level."""
    return "+" in unseen or (len(unseen) > 15 and unseen.rstrip().endswith("0"))


def _rounded_ids(cells: Cells, levels: Sequence[str]) -> Bools:
    """Returns which cells are ids that a spreadsheet cut to 1.2021E+17 or zeroed past 15 digits."""
    encoded = cells.encoded
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    cut = {lv[:15].ljust(len(lv), "0") for lv in levels if len(lv) > 15 and lv.isdigit()}
    rounded = pc.or_(
        pc.match_substring_regex(texts, r"^-?\d([.,]\d+)?[eE]\+\d\d+$"),
        pc.is_in(texts, pa.array(cut.difference(levels), pa.string())),
    )
    return np.asarray(rounded.take(encoded.indices))


def holds_emails(rows: pd.Series) -> bool:
    """Tells whether most rows hold an e-mail address, given the count of rows for each level."""
    return bool(2 * sum(n for level, n in rows.items() if _EMAIL.search(level)) > rows.sum())


def check_learnable(column: str, values: pd.Series, impressions: Floats) -> None:
    """Refuses a column that identifies people or rows, since it leaks and teaches nothing."""
    rows = pd.Series(impressions, values.index).groupby(values, observed=True).sum().astype(int)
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
