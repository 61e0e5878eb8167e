"""Splits and folds: which rows train the model, and which test it."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import RepeatedStratifiedKFold, ShuffleSplit

from adclick.errors import DataError, option
from adclick.evaluation.metrics import Method
from adclick.model.arrays import Bools, Codes
from adclick.options import TrainingOptions
from adclick.tables.dataset import Dataset, has_both_outcomes
from adclick.text import counted, quoted

# Copies are sought on a sample of about so many rows.
_MOST_ROWS = 200_000
_FEWEST_ORIGINALS = 30
_NOTABLE_SHARE = 0.02


class Fold(NamedTuple):
    """The positions of the rows that train a model, and of those that test it."""

    train: Codes
    test: Codes


@dataclass(frozen=True)
class Split:
    train: Codes
    test: Codes
    method: Method


def split_rows(data: Dataset, options: TrainingOptions, target: str) -> Split:
    """Splits by time if there is one, or else at random. With no row to spare, every row trains."""
    if not has_both_outcomes(data.clicked):
        outcome = "a click" if data.clicked[0] else "no click"
        raise DataError(
            f"{quoted(target)} has only one class: each of the "
            f"{counted(data.table_rows, 'row')} is {outcome}. A model needs both outcomes."
        )
    if data.times is not None and options.test_size:
        if not np.ptp(data.times):
            raise DataError(
                f"{quoted(options.time_column or '')} has one value in every row, so no row is "
                f"later than another. Name another column, or leave out {option('time_column')}."
            )
        test_rows = math.ceil(options.test_size * data.table_rows)
        training_rows = data.table_rows - test_rows
        return split_by_time(data, training_rows) if training_rows else _no_split(data)
    return _split_at_random(data, options.test_size, options.seed)


def _no_split(data: Dataset) -> Split:
    every_row = np.arange(len(data))
    return Split(train=every_row, test=np.arange(0), method="cross_validation")


def _split_at_random(data: Dataset, test_size: float, seed: int) -> Split:
    """Holds out a share of the groups, unless the table is too small to spare them."""
    group_of_row, groups = _numbered(data.groups, len(data))
    if not 0 < math.ceil(test_size * groups) < groups:
        return _no_split(data)
    # These are train_test_split's rows, but in the file's order, in which they copy faster.
    splitter = ShuffleSplit(1, test_size=test_size, random_state=seed)
    _, test_groups = next(splitter.split(np.empty(groups)))
    train, test = _holding_out(test_groups, group_of_row, groups)
    if not has_both_outcomes(data.clicked[train]):
        return _no_split(data)
    return Split(train, test, "random_split")


def random_folds(
    clicked: Bools, groups: Codes | None, most: int, repeats: int, seed: int
) -> Iterator[Fold]:
    """Yields stratified folds, at `most` so many in each repeat, in which a group stays whole."""
    group_of_row, count = _numbered(groups, len(clicked))
    has_click = np.bincount(group_of_row, clicked) > 0
    has_non_click = np.bincount(group_of_row, ~clicked) > 0
    splits = min(most, int(has_click.sum()), int(has_non_click.sum()))
    if splits < 2:
        return
    splitter = RepeatedStratifiedKFold(n_splits=splits, n_repeats=repeats, random_state=seed)
    # scikit-learn warns where few groups are without a click.
    with warnings.catch_warnings(action="ignore"):
        held_out = [test for _, test in splitter.split(has_click, has_click)]
    for test_groups in held_out:
        fold = _holding_out(test_groups, group_of_row, count)
        if has_both_outcomes(clicked[fold.train]):
            yield fold


def folds_in_time(data: Dataset, count: int) -> Iterator[Fold]:
    """Yields each stretch of the later half, latest first, with all earlier rows to train on.

    This is rolling-origin evaluation.
    """
    in_order = _in_order_of_time(data)
    cuts = np.linspace(len(data), len(data) // 2, count + 1).astype(int).tolist()
    for end, start in pairwise(cuts):
        fold = Fold(train=in_order[:start], test=in_order[start:end])
        if start < end and has_both_outcomes(data.clicked[fold.train]):
            yield fold


def folds_of_stretches(data: Dataset, count: int) -> Iterator[Fold]:
    """Yields folds that each test stretches from all over the period, given rows in time order.

    The rows are cut into count² stretches, which are dealt to the folds in turn.
    """
    stretch_of_row = np.arange(len(data)) * count**2 // len(data)
    fold_of_row = stretch_of_row % count
    for number in reversed(range(count)):
        is_tested = fold_of_row == number
        if has_both_outcomes(data.clicked[~is_tested]):
            yield Fold(train=np.flatnonzero(~is_tested), test=np.flatnonzero(is_tested))


def _numbered(groups: Codes | None, rows: int) -> tuple[Codes, int]:
    """Returns each row's group, numbered from 0, and the number of groups."""
    if groups is None:
        return np.arange(rows), rows
    codes, distinct = pd.factorize(groups)
    return codes, len(distinct)


def _holding_out(test_groups: Codes, group_of_row: Codes, groups: int) -> Fold:
    is_test_group = np.zeros(groups, dtype=bool)
    is_test_group[test_groups] = True
    # With as many groups as rows, each group has its row's number.
    is_tested = is_test_group if groups == len(group_of_row) else is_test_group[group_of_row]
    return Fold(train=np.flatnonzero(~is_tested), test=np.flatnonzero(is_tested))


def _in_order_of_time(data: Dataset) -> Codes:
    """Returns the rows' positions. Ties are shuffled, since a file may be sorted by outcome."""
    assert data.times is not None
    table_rows = np.arange(len(data)) if data.origins is None else data.origins
    # The clicks and the non-clicks of one row of counts share a draw, and so stay together.
    tie_breakers = np.random.default_rng(0).random(table_rows.max() + 1)
    return np.lexsort((tie_breakers[table_rows], data.times))


def split_by_time(data: Dataset, training_rows: int) -> Split:
    """Returns the split in which the table's earliest `training_rows` train."""
    in_order = _in_order_of_time(data)
    if data.origins is not None:
        # A table's row of counts is up to two rows here.
        rank_in_table, _ = pd.factorize(data.origins[in_order])
        training_rows = int((rank_in_table < training_rows).sum())
    train, test = np.split(in_order, [training_rows])
    if not has_both_outcomes(data.clicked[train]):
        raise DataError(
            "The earlier rows, which train the model, hold only one class. "
            "A model needs both clicks and non-clicks to learn from."
        )
    return Split(train, test, "time_split")


def groups_of_copies(features: pd.DataFrame, clicked: Bools) -> Codes | None:
    """Returns a code for each row, shared by its copies, or None where the table has no copies.

    A join makes copies, which must stay on one side of a split. Visitors who are merely alike often
    differ in their outcome, and are about as many when each column is shuffled. Copies agree, and
    shuffling parts them.
    """
    keys = _row_hashes(features).to_numpy()
    repeats = _repeats_in_a_sample(keys, clicked)
    if not repeats.are_notable or not repeats.agree_beyond_chance(clicked.mean()):
        return None

    groups, originals = pd.factorize(keys)
    distinct_by_chance = _distinct_rows_when_shuffled(features)
    repeats_by_chance = len(keys) - distinct_by_chance
    excess_repeats = distinct_by_chance - len(originals)
    if excess_repeats > min(repeats_by_chance, len(originals)):
        return np.asarray(groups)
    # Shuffling a single column changes nothing, so there the outcomes alone must tell.
    is_lone_number = len(features.columns) == 1 and features.dtypes.iloc[0].kind == "f"
    if is_lone_number and not repeats.differing:
        return np.asarray(groups)
    return None


@dataclass(frozen=True)
class _Repeats:
    """Counts of rows: the first with their features, and the later ones that repeat those."""

    originals: int
    repeats: int
    # The repeats whose outcome is not their original's.
    differing: int

    @property
    def are_notable(self) -> bool:
        rows = self.originals + self.repeats
        return self.originals >= _FEWEST_ORIGINALS and self.repeats >= _NOTABLE_SHARE * rows

    def agree_beyond_chance(self, rate: float) -> bool:
        """Compares them with independent rows, of which two differ with the chance 2 p (1 - p)."""
        differing_by_chance = self.repeats * 2 * rate * (1 - rate)
        return self.differing <= differing_by_chance / 3


def _repeats_in_a_sample(keys: NDArray[np.uint64], clicked: Bools) -> _Repeats:
    # Sampling by key keeps rows that are alike together.
    one_in = len(keys) // _MOST_ROWS + 1
    sample = keys <= np.iinfo(np.uint64).max // one_in
    _, first_rows, codes = np.unique(keys[sample], return_index=True, return_inverse=True)
    outcomes = clicked[sample]
    original_outcomes = outcomes[first_rows][codes]
    return _Repeats(
        originals=len(first_rows),
        repeats=len(codes) - len(first_rows),
        differing=int(np.count_nonzero(outcomes != original_outcomes)),
    )


def _distinct_rows_when_shuffled(features: pd.DataFrame) -> int:
    generator = np.random.default_rng(0)
    shuffled = {}
    for name in features:
        order = generator.permutation(len(features))
        shuffled[name] = features[name].array[order]
    return int(_row_hashes(pd.DataFrame(shuffled)).nunique())


def _row_hashes(table: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(table, index=False)
