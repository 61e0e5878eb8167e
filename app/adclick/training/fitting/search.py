"""A forward search for the penalty, the curves and the pairs.

Each is taken only where a paired test shows that it gains on rows that the fit did not see.
"""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations

import numpy as np
from scipy.special import expit, logit

from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import Z, compare
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Numeric
from adclick.model.terms import AnyTerm
from adclick.tables.dataset import Dataset
from adclick.training.fitting.design import Design, Matrix, Part, Shape
from adclick.training.fitting.solvers import minimise
from adclick.training.split import folds_in_time, folds_of_stretches, random_folds

# Trying shapes of a model in folds of the training rows, on a sample where those are many.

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


# A shape for each fold. They differ in their pairs alone, which each fold finds for itself.
Shapes = tuple[Shape, ...]

_STANDARD_ERRORS = 1.28  # This is a one-sided test at 90%.
_SMALLEST_GAIN = 0.0005  # This is a share of the log loss.
# With fewer of either outcome, a curve or a pair that bends to one odd row can win in the folds.
_FEWEST_OUTCOMES = 15
_LARGEST_C = {"c": 1, "curve_c": 10, "pair_c": 3}
_PAIR_COUNTS = 1, 3, 10


def best_shape(design: Design, seed: int) -> Shape:
    """Returns the shape that cross-validation chooses, on a sample where the rows are many."""
    sample = sample_for_search(design.data)
    shape = _search(folds_for(design.on(sample), seed))
    if shape.c < 1 and _has_levels_of_one_row(sample):
        # Folds of whole rows never test such a level, and would flatten it for no loss.
        halves = folds_for(design.on(sample.halved()), seed)
        if halves.parts:
            return _tuned(halves, (replace(shape, c=1),) * len(halves.parts), "c")[0]
    return shape


def shape_like(design: Design, shape: Shape) -> Shape:
    """Returns the shape with its pairs screened anew on these rows, since luck picks among many."""
    if not shape.pairs:
        return shape
    every_row = np.arange(len(design.data))
    folds = Folds(design, [(every_row, every_row[:0])])
    log_odds = folds.log_odds(0, replace(shape, pairs=()))
    return replace(shape, pairs=_best_pairs(folds, every_row, log_odds)[: len(shape.pairs)])


def _has_levels_of_one_row(data: Dataset) -> bool:
    """Tells whether rows count impressions, and a fifth of some category's levels have just one."""
    if not data.counts_impressions:
        return False
    categories = data.features[data.starts_a_row].select_dtypes("category")
    counts = (values.value_counts() for _, values in categories.items())
    return any((rows == 1).sum() > (rows > 0).sum() / 5 for rows in counts)


def _search(folds: Folds) -> Shape:
    if len(folds.parts) == 0:
        return Shape()
    shapes: Shapes = (Shape(),) * len(folds.parts)
    shapes = _if_better(folds, _tuned(folds, shapes, "c"), shapes)
    data = folds.design.data
    if min(data.weights @ data.clicked, data.weights @ ~data.clicked) < _FEWEST_OUTCOMES:
        return shapes[0]
    shapes = _if_better(folds, _with_curves(folds, shapes), shapes)
    paired = _if_better(folds, _with_pairs(folds, shapes), shapes)
    # Each fold's fit has seen most rows, so their mean stands in for a fit on all of them.
    log_odds = np.mean([folds.log_odds(n, shape) for n, shape in enumerate(shapes)], axis=0)
    count, every_row = len(paired[0].pairs), np.arange(len(log_odds))
    return replace(
        paired[0], pairs=_best_pairs(folds, every_row, log_odds)[:count] if count else ()
    )


def _with_curves(folds: Folds, shapes: Shapes) -> Shapes:
    features = folds.design.features.values()
    if not (numbers := tuple(f.name for f in features if isinstance(f, Numeric))):
        return shapes
    curved = _tuned(folds, tuple(replace(s, curves=numbers) for s in shapes), "curve_c")
    return _tuned(folds, curved, "c")


def _with_pairs(folds: Folds, shapes: Shapes) -> Shapes:
    ranked = [
        _best_pairs(folds, fold.train, folds.log_odds(number, shapes[number]))
        for number, fold in enumerate(folds.parts)
    ]
    best = shapes
    for count in sorted({min(count, len(ranked[0])) for count in _PAIR_COUNTS} - {0}):
        tried = tuple(
            replace(s, pairs=pairs[:count]) for s, pairs in zip(best, ranked, strict=True)
        )
        tried = _tuned(folds, tried, "pair_c")
        best = tried if best is shapes or _loss(folds, tried) < _loss(folds, best) else best
    return best


def _best_pairs(folds: Folds, rows: Codes, log_odds: Floats) -> tuple[tuple[str, str], ...]:
    """Returns all pairs, ranked by how far their cells' clicks are from what the fit expects."""
    residuals = _residuals(folds, rows, log_odds)
    places = {name: cells[rows] for name, cells in folds.design.places_to_screen.items()}
    sizes = {name: cells.max() + 1 for name, cells in places.items()}

    def surprise(pair: tuple[str, str]) -> float:
        return _surprise(places[pair[0]] * sizes[pair[1]] + places[pair[1]], *residuals)

    return tuple(sorted(combinations(places, 2), key=surprise, reverse=True))


def _residuals(folds: Folds, rows: Codes, log_odds: Floats) -> tuple[Floats, Floats]:
    """Returns each row's clicks beyond those expected, and the variance of that."""
    data, chances = folds.design.data, expit(log_odds[rows])
    weights = data.weights[rows]
    return weights * (data.clicked[rows] - chances), weights * chances * (1 - chances)


def _surprise(cells: Codes, errors: Floats, variances: Floats) -> float:
    """Returns the cells' chi-square as a z-score, in which a small cell counts for little."""
    error, variance = np.bincount(cells, errors), np.bincount(cells, variances)
    counts_for = variance / (variance + 5)
    excess = (error**2 / (variance + 5)).sum() - counts_for.sum()
    return float(excess / np.sqrt(2 * counts_for @ counts_for + 1e-12))


def _tuned(folds: Folds, shapes: Shapes, field: str) -> Shapes:
    """Returns the shapes with one C moved by factors of 3, down or else up, while loss falls."""
    for factor in (1 / 3, 3):
        start = shapes
        while 1e-6 < (value := getattr(shapes[0], field) * factor) <= _LARGEST_C[field]:
            tried = tuple(replace(shape, **{field: value}) for shape in shapes)
            if _loss(folds, tried) > _loss(folds, shapes) * (1 - _SMALLEST_GAIN / 5):
                break
            shapes = tried
        if shapes is not start:
            break
    return shapes


def _if_better(folds: Folds, tried: Shapes, kept: Shapes) -> Shapes:
    comparison = compare(folds.scores(tried), folds.scores(kept))
    if comparison.gain is None or comparison.interval is None:
        return kept
    standard_error = (comparison.gain - comparison.interval[0]) / Z
    needed = max(_STANDARD_ERRORS * standard_error, _SMALLEST_GAIN * _loss(folds, kept))
    return tried if comparison.gain > needed else kept


def _loss(folds: Folds, shapes: Shapes) -> float:
    scores = folds.scores(shapes)
    return scores.mean(scores.losses) or 0
