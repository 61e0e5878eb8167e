"""Cross-validation of many shapes of one design, in which each fit starts from the one before."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import expit, logit

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Codes, Floats
from adclick.model.terms import AnyTerm
from adclick.tables.dataset import Dataset
from adclick.training.fitting import penalties
from adclick.training.fitting.design import Design, Matrix, Shape
from adclick.training.fitting.solvers import minimise
from adclick.training.split import Fold, folds_in_time, folds_of_stretches, random_folds

# A shape for each fold, or for the first few. Each fold finds its pairs and penalties for itself.
Shapes = tuple[Shape, ...]
Result = TypeVar("Result")

_FOLDS = 5
# Further folds are left out once so many cells, or rows, are tested.
_ENOUGH_CELLS = 250_000
_ENOUGH_ROWS = 45_000
# A large fit stops sooner, and shares the cores with others. In a small one, a last step can tip a
# choice, and most of the time is Python's, which threads cannot share.
_LARGE_CELLS = 100_000
_THREADS = min(_FOLDS, os.cpu_count() or 1)
_TOLERANCE = 1e-4
_LARGE_TOLERANCE = 1e-3
# The terms' own penalties are corrected this many times. More rounds gained nothing.
_ROUNDS = 2


class _MatrixOfRows(NamedTuple):
    # The identity of each part's term.
    keys: list[int]
    whole: Matrix
    # The columns at the training rows alone.
    training: Any


class Fits:
    """The fits of many shapes to the same training rows."""

    def __init__(self, design: Design, rows: Codes) -> None:
        self.design = design
        self.rows = rows
        self._clicked = design.data.clicked[rows]
        self._weights = design.data.weights[rows]
        self._offsets = _offsets_of(design.data)
        # The latest coefficients by the term's identity, from which the next fit starts.
        self._latest: dict[int, Floats] = {}
        self._matrix: _MatrixOfRows | None = None
        # A cached method would be a cycle, which keeps the matrix until the next full collection.
        self._log_odds_by_shape: dict[Shape, Floats] = {}

    def log_odds(self, shape: Shape) -> Floats:
        """Returns the log-odds of every row of the design, from a fit on the training rows."""
        if shape not in self._log_odds_by_shape:
            self._log_odds_by_shape[shape] = self._new_log_odds(shape)
        return self._log_odds_by_shape[shape]

    def with_own_penalties(self, shape: Shape) -> Shape:
        """Returns the shape with a C for each term, and without the pairs that then add nothing."""
        terms = self.design.terms(shape)
        matrix = self._matrix_of(terms)
        cs = np.array([shape.c_of(term) for term in terms], float)
        for _ in range(_ROUNDS):
            coefficients = self._fitted(matrix, cs)
            chances = expit(self._offsets[self.rows] + matrix.training @ coefficients)
            curvatures = self._weights * chances * (1 - chances)
            freedoms = penalties.degrees_of_freedom(matrix.training, matrix.whole, curvatures, cs)
            cs = penalties.updated(cs, matrix.whole, coefficients, freedoms)

        are_flat = penalties.are_flat(matrix.training, matrix.whole, curvatures, coefficients)
        own_cs = {}
        for term, c, is_flat in zip(terms, cs.tolist(), are_flat, strict=True):
            if not (is_flat and term.kind == "pair"):
                own_cs[term.inputs] = c
        pairs = tuple(pair for pair in shape.pairs if pair in own_cs)
        return replace(shape, pairs=pairs, own_cs=tuple(own_cs.items()))

    def free_matrix(self) -> None:
        self._matrix = None

    def _new_log_odds(self, shape: Shape) -> Floats:
        terms = self.design.terms(shape)
        matrix = self._matrix_of(terms)
        coefficients = self._fitted(matrix, [shape.c_of(term) for term in terms])
        log_odds: Floats = self._offsets + matrix.whole.columns @ coefficients
        return log_odds

    def _matrix_of(self, terms: list[AnyTerm]) -> _MatrixOfRows:
        """Keeps only the latest matrix, since one with many pairs is large."""
        # The design makes each term only once. The intercept comes first, and has no term.
        keys = [id(None), *map(id, terms)]
        if self._matrix is None or self._matrix.keys != keys:
            self.free_matrix()  # The old one goes before the new one is made.
            whole = self.design.matrix(terms)
            self._matrix = _MatrixOfRows(keys, whole, whole.columns[self.rows])
        return self._matrix

    def _fitted(self, matrix: _MatrixOfRows, cs: Iterable[float]) -> Floats:
        widths = matrix.whole.widths
        start = []
        for key, width in zip(matrix.keys, widths, strict=True):
            start.append(self._latest.get(key, np.zeros(width)))
        is_large = matrix.whole.cells > _LARGE_CELLS
        coefficients = minimise(
            matrix.training,
            matrix.whole.penalty(list(cs)),
            self._clicked,
            self._weights,
            start=np.concatenate(start),
            tolerance=_LARGE_TOLERANCE if is_large else _TOLERANCE,
            offsets=self._offsets[self.rows],
        )
        by_term = np.split(coefficients, np.cumsum(widths)[:-1])
        self._latest.update(zip(matrix.keys, by_term, strict=True))
        return coefficients


class Folds:
    """Cross-validation that respects groups and time. Each shape is fitted once in each fold."""

    def __init__(self, design: Design, seed: int) -> None:
        self.design = design
        splits = _first_splits(_splits_of(design.data, seed), len(design.features))
        self.fits = [Fits(design, split.train) for split in splits]
        self._tests = [split.test for split in splits]
        self._tested = cache(self._rows_tested_by)
        self.scores = cache(self._scores)

    def in_each(self, shape: Shape) -> Shapes:
        return (shape,) * len(self.fits)

    def loss(self, shapes: Shapes) -> float:
        """Returns the mean log loss of the tested rows."""
        scores = self.scores(shapes)
        return scores.mean(scores.losses) or 0

    def with_own_penalties(self, shapes: Shapes) -> Shapes:
        return tuple(self._for_each(Fits.with_own_penalties, shapes))

    def free_matrices(self) -> None:
        """Frees each fold's latest matrix. The results of its fits are kept."""
        for fits in self.fits:
            fits.free_matrix()

    def _scores(self, shapes: Shapes) -> Scores:
        of_all_rows = self._for_each(Fits.log_odds, shapes)
        held_out = []
        for log_odds, test in zip(of_all_rows, self._tests, strict=False):
            held_out.append(log_odds[test])
        probabilities = expit(np.concatenate(held_out))
        return self._tested(len(shapes)).scored(probabilities)

    def _rows_tested_by(self, folds: int) -> Dataset:
        return self.design.data.take(np.concatenate(self._tests[:folds]))

    def _for_each(self, work: Callable[[Fits, Shape], Result], shapes: Shapes) -> list[Result]:
        # The terms and their parts are made here, so that no two threads make the same one.
        cells = [self.design.cells(shape) for shape in shapes]
        if min(cells) <= _LARGE_CELLS:
            return list(map(work, self.fits, shapes))
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(work, self.fits, shapes))


def _splits_of(data: Dataset, seed: int) -> Iterable[Fold]:
    if data.offsets is not None:
        return folds_of_stretches(data, _FOLDS)
    if data.times is not None:
        return folds_in_time(data, _FOLDS - 1)
    return random_folds(data.clicked, data.groups, _FOLDS, repeats=1, seed=seed)


def _first_splits(splits: Iterable[Fold], features: int) -> list[Fold]:
    """Returns the splits up to the one with which enough rows are tested."""
    enough_rows = min(_ENOUGH_ROWS, _ENOUGH_CELLS / features)
    first = []
    tested_rows = 0
    for split in splits:
        if tested_rows < enough_rows:
            first.append(split)
            tested_rows += len(split.test)
    return first


def _offsets_of(data: Dataset) -> Floats:
    """Returns the log-odds that each row's fit adds to: its own, or those of the click rate."""
    if data.offsets is not None:
        return data.offsets
    click_rate = np.average(data.clicked, weights=data.weights)
    return np.full(len(data), logit(click_rate))
