"""Telling rows that were copied, as a join does, from rows that are alike by nature."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adclick.model.arrays import Bools, Codes

_MOST_ROWS = 200_000
_FEWEST_ORIGINALS = 30
_NOTABLE_SHARE = 0.02


def groups_of_copies(features: pd.DataFrame, clicked: Bools) -> Codes | None:
    """A code for each row, shared by its copies; or None, where the table has no copies.

    Visitors who are merely alike often differ in their outcome, and are about as many when each
    column is shuffled. Copies agree, and shuffling parts them.
    """
    columns = [_as_integers(features[name]) for name in features]
    keys = _keys(columns)
    # A sample by key keeps all the rows that are alike.
    sample = keys <= np.iinfo(np.uint64).max // (len(keys) // _MOST_ROWS + 1)
    _, first, codes = np.unique(keys[sample], return_index=True, return_inverse=True)
    repeats, rate = len(codes) - len(first), clicked.mean()
    if len(first) < _FEWEST_ORIGINALS or repeats < _NOTABLE_SHARE * len(codes):
        return None
    differing = np.count_nonzero(clicked[sample] != clicked[sample][first][codes])
    by_chance = repeats * 2 * rate * (1 - rate)
    if differing > by_chance / 3:
        return None

    groups, originals = pd.factorize(keys)
    generator = np.random.default_rng(0)
    shuffled = len(pd.unique(_keys([generator.permutation(column) for column in columns])))
    excess = shuffled - len(originals)
    # Shuffling a single column changes nothing, so there the outcomes alone must tell.
    lone_number = len(columns) == 1 and features.dtypes.iloc[0].kind == "f"
    if excess > min(len(keys) - shuffled, len(originals)) or (lone_number and not differing):
        return np.asarray(groups)
    return None


def _as_integers(column: pd.Series) -> NDArray[np.uint64]:
    numbers = column if column.dtype.kind == "f" else column.cat.codes.astype(float)
    return np.asarray(numbers).view(np.uint64)


def _keys(columns: list[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys ^= column
        keys ^= keys >> 32
        keys *= 0x94D049BB133111EB
    return keys
