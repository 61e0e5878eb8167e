"""Splits and folds: which rows train the model, and which test it."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold, ShuffleSplit

from adclick.errors import DataError, option
from adclick.evaluation.metrics import Method
from adclick.model.arrays import Bools, Codes
from adclick.options import TrainingOptions
from adclick.tables.dataset import Dataset, has_both_outcomes
from adclick.text import counted, quoted


@dataclass(frozen=True)
class Split:
    train: Codes
    test: Codes
    method: Method


def split_rows(data: Dataset, options: TrainingOptions, target: str) -> Split:
    count = len(data.clicked)
    if not has_both_outcomes(data.clicked):
        outcome = "a click" if data.clicked[0] else "no click"
        raise DataError(
            f"{quoted(target)} has only one class: each of the "
            f"{counted(data.table_rows, 'row')} is {outcome}. A model needs both outcomes."
        )
    everything = Split(np.arange(count), np.arange(0), "cross_validation")
    if data.times is not None and options.test_size:
        if not np.ptp(data.times):
            raise DataError(
                f"{quoted(options.time_column or '')} has one value in every row, so no row is "
                f"later than another. Name another column, or leave out {option('time_column')}."
            )
        training_rows = data.table_rows - math.ceil(options.test_size * data.table_rows)
        return split_by_time(data, training_rows) if training_rows else everything
    group_of_row, groups = _numbered(data.groups, count)
    if not 0 < math.ceil(options.test_size * groups) < groups:
        return everything
    # These are train_test_split's rows, but in the file's order, in which they copy faster.
    splitter = ShuffleSplit(1, test_size=options.test_size, random_state=options.seed)
    train, test = _parted(group_of_row, groups, next(splitter.split(np.empty(groups)))[1])
    # A tiny table may have no row to spare.
    fits = has_both_outcomes(data.clicked[train])
    return Split(train, test, "random_split") if fits else everything


def random_folds(
    clicked: Bools, groups: Codes | None, most: int, repeats: int, seed: int
) -> Iterator[tuple[Codes, Codes]]:
    """Yields the training and test rows of stratified folds, in which a group stays whole."""
    group_of_row, count = _numbered(groups, len(clicked))
    has_click, has_other = (np.bincount(group_of_row, rows) > 0 for rows in (clicked, ~clicked))
    if (splits := min(most, int(has_click.sum()), int(has_other.sum()))) < 2:
        return
    splitter = RepeatedStratifiedKFold(n_splits=splits, n_repeats=repeats, random_state=seed)
    # scikit-learn warns where few groups are without a click.
    with warnings.catch_warnings(action="ignore"):
        held_out = [test for _, test in splitter.split(has_click, has_click)]
    for chosen in held_out:
        train, test = _parted(group_of_row, count, chosen)
        if has_both_outcomes(clicked[train]):
            yield train, test


def folds_in_time(data: Dataset, count: int) -> Iterator[tuple[Codes, Codes]]:
    """Yields each stretch of the later half, latest first, with all earlier rows to train on."""
    in_order = _in_order_of_time(data)
    cuts = np.linspace(len(data), len(data) // 2, count + 1).astype(int).tolist()
    for end, start in pairwise(cuts):
        if start < end and has_both_outcomes(data.clicked[in_order[:start]]):
            yield in_order[:start], in_order[start:end]


def folds_of_stretches(data: Dataset, count: int) -> Iterator[tuple[Codes, Codes]]:
    """Yields folds that each test stretches from all over the period, given rows in time order."""
    fold_of_row = np.arange(len(data)) * count**2 // len(data) % count
    for fold in reversed(range(count)):
        if has_both_outcomes(data.clicked[fold_of_row != fold]):
            yield np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)


def _numbered(groups: Codes | None, rows: int) -> tuple[Codes, int]:
    """Returns each row's group, numbered from 0, and the number of groups."""
    if groups is None:
        return np.arange(rows), rows
    codes, distinct = pd.factorize(groups)
    return codes, len(distinct)


def _parted(group_of_row: Codes, groups: int, chosen: Codes) -> tuple[Codes, Codes]:
    is_chosen = np.zeros(groups, dtype=bool)
    is_chosen[chosen] = True
    # With as many groups as rows, each group has its row's number.
    held_out = is_chosen if groups == len(group_of_row) else is_chosen[group_of_row]
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def _in_order_of_time(data: Dataset) -> Codes:
    """Returns the rows' positions. Ties are shuffled, since a file may be sorted by outcome."""
    assert data.times is not None
    table_rows = np.arange(len(data)) if data.origins is None else data.origins
    lots = np.random.default_rng(0).random(table_rows.max() + 1)
    return np.lexsort((lots[table_rows], data.times))


def split_by_time(data: Dataset, training_rows: int) -> Split:
    in_order = _in_order_of_time(data)
    if data.origins is not None:
        training_rows = int((pd.factorize(data.origins[in_order])[0] < training_rows).sum())
    train, test = np.split(in_order, [training_rows])
    if not has_both_outcomes(data.clicked[train]):
        raise DataError(
            "The earlier rows, which train the model, hold only one class. "
            "A model needs both clicks and non-clicks to learn from."
        )
    return Split(train, test, "time_split")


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
