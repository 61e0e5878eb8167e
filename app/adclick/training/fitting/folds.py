"""Trying shapes of a model in folds of the training rows, on a sample where those are many."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from scipy.special import expit, logit

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Codes, Floats
from adclick.model.terms import AnyTerm
from adclick.tables.dataset import Dataset
from adclick.training.fitting.design import Design, Shape
from adclick.training.fitting.matrix import Matrix, Part
from adclick.training.fitting.solvers import minimise
from adclick.training.split import folds_in_time, folds_of_stretches, random_folds

_FOLDS = 5
# Further folds are left out once so many cells, or rows, are tested.
_ENOUGH_CELLS, _ENOUGH_ROWS = 250_000, 45_000
_MOST_CELLS, _MOST_ROWS = 1_200_000, 120_000
# A large fit stops sooner, and shares the cores with others. In a small one, a last step can tip a
# choice, and most of the time is Python's, which threads cannot share.
_LARGE_CELLS, _THREADS = 100_000, min(_FOLDS, os.cpu_count() or 1)
_TOLERANCE, _LARGE_TOLERANCE = 1e-4, 1e-3


@dataclass
class Fold:
    train: Codes
    test: Codes
    # The latest coefficients by the term's identity, from which the next fit starts.
    latest: dict[int, Floats] = field(default_factory=dict)


class Folds:
    """Cross-validation of one design, in which each shape is fitted once in each fold."""

    def __init__(self, design: Design, splits: Iterable[tuple[Codes, Codes]]) -> None:
        self.design, data = design, design.data
        overall = logit(np.average(data.clicked, weights=data.weights))
        self._offsets = np.full(len(data), overall) if data.offsets is None else data.offsets
        self.parts: list[Fold] = []
        enough = min(_ENOUGH_ROWS, _ENOUGH_CELLS / len(design.features))
        for train, test in splits:
            if sum(len(fold.test) for fold in self.parts) < enough:
                self.parts.append(Fold(train, test))
        self._tested = data.take(np.concatenate([np.arange(0), *(f.test for f in self.parts)]))
        self._blocks: dict[int, Part] = {}
        self._matrices: dict[tuple[int, ...], Matrix] = {}
        self.log_odds, self.scores = cache(self._log_odds), cache(self._scores)

    def _scores(self, shapes: tuple[Shape, ...]) -> Scores:
        """Returns the scores of the tested rows, given a shape for each fold."""
        # The matrices are made here, so that the threads share nothing that changes.
        sizes = [self._matrix(self.design.terms(shape)).columns.size for shape in shapes]
        with ThreadPoolExecutor(_THREADS) as pool:
            each = pool.map if min(sizes) > _LARGE_CELLS else map
            fits = each(self.log_odds, range(len(shapes)), shapes)
            found = [log_odds[fold.test] for log_odds, fold in zip(fits, self.parts, strict=True)]
        return self._tested.scored(expit(np.concatenate(found)))

    def _log_odds(self, number: int, shape: Shape) -> Floats:
        """Returns the log-odds of every row, from a fit on the training rows of one fold."""
        fold, data, terms = self.parts[number], self.design.data, self.design.terms(shape)
        matrix, keys = self._matrix(terms), [0, *map(id, terms)]
        start = [fold.latest.get(k, np.zeros(n)) for k, n in zip(keys, matrix.widths, strict=True)]
        coefficients = minimise(
            matrix.columns[fold.train],
            matrix.penalty(list(map(shape.c_of, terms))),
            data.clicked[fold.train],
            data.weights[fold.train],
            np.concatenate(start),
            _LARGE_TOLERANCE if matrix.columns.size > _LARGE_CELLS else _TOLERANCE,
            self._offsets[fold.train],
        )
        fold.latest.update(
            zip(keys, np.split(coefficients, np.cumsum(matrix.widths)), strict=False)
        )
        log_odds: Floats = self._offsets + matrix.columns @ coefficients
        return log_odds

    def _matrix(self, terms: list[AnyTerm]) -> Matrix:
        if (key := tuple(map(id, terms))) not in self._matrices:
            for term in terms:
                if id(term) not in self._blocks:
                    self._blocks[id(term)] = Part.of(term, self.design.values)
            self._matrices[key] = Matrix(
                [self._blocks[place] for place in key], len(self.design.data)
            )
        return self._matrices[key]


def folds_for(design: Design, seed: int) -> Folds:
    data = design.data
    if data.offsets is not None:
        return Folds(design, folds_of_stretches(data, _FOLDS))
    if data.times is None:
        return Folds(design, random_folds(data.clicked, data.groups, _FOLDS, 1, seed))
    return Folds(design, folds_in_time(data, _FOLDS - 1))


def sample_for_search(data: Dataset) -> Dataset:
    rows_for_the_cells = max(_MOST_CELLS // data.features.shape[1], 10_000)
    rows, shares = data.thinned(min(_MOST_ROWS, rows_for_the_cells))
    if len(rows) == len(data):
        return data
    return replace(data.take(rows), weights=data.weights[rows] * shares.max() / shares)
