"""Telling rows that were copied, as a join does, from rows that are alike by nature."""

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools, Codes

_MOST_ROWS = 200_000
_FEWEST_ORIGINALS = 30
_NOTABLE_SHARE = 0.02


def groups_of_copies(features: pd.DataFrame, clicked: Bools) -> Codes | None:
    """Returns a code for each row, shared by its copies, or None where the table has no copies.

    Visitors who are merely alike often differ in their outcome, and are about as many when each
    column is shuffled. Copies agree, and shuffling parts them.
    """
    keys = pd.util.hash_pandas_object(features, index=False).to_numpy()
    # Sampling by key keeps rows that are alike together.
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
    mixed = {name: features[name].array[generator.permutation(len(keys))] for name in features}
    shuffled = pd.util.hash_pandas_object(pd.DataFrame(mixed), index=False).nunique()
    excess = shuffled - len(originals)
    # Shuffling a single column changes nothing, so there the outcomes alone must tell.
    lone_number = len(features.columns) == 1 and features.dtypes.iloc[0].kind == "f"
    if excess > min(len(keys) - shuffled, len(originals)) or (lone_number and not differing):
        return np.asarray(groups)
    return None
