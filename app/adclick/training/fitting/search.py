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

# A shape for each fold. They differ in their pairs alone, which each fold finds for itself.
Shapes = tuple[Shape, ...]

_FOLDS = 5
# Further folds are left out once so many cells, or rows, are tested.
_ENOUGH_CELLS = 250_000
_ENOUGH_ROWS = 45_000
# A larger table is searched on a sample.
_MOST_CELLS = 1_200_000
_MOST_ROWS = 120_000
# A large fit stops sooner, and shares the cores with others. In a small one, a last step can tip a
# choice, and most of the time is Python's, which threads cannot share.
_LARGE_CELLS = 100_000
_THREADS = min(_FOLDS, os.cpu_count() or 1)
_TOLERANCE = 1e-4
_LARGE_TOLERANCE = 1e-3

_STANDARD_ERRORS = 1.28  # This is a one-sided test at 90%.
_SMALLEST_GAIN = 0.0005  # This is a share of the log loss.
# With fewer of either outcome, a curve or a pair that bends to one odd row can win in the folds.
_FEWEST_OUTCOMES = 15
_SMALLEST_C = 1e-6
_LARGEST_C = {"c": 1, "curve_c": 10, "pair_c": 3}
_PAIR_COUNTS = 1, 3, 10
# In the screening of pairs, a cell whose clicks have this variance counts half.
_HALF_WEIGHT_VARIANCE = 5


def best_shape(design: Design, seed: int) -> Shape:
    """Returns the shape that cross-validation chooses, on a sample where the rows are many."""
    sample = sample_for_search(design.data)
    shape = _search(_folds_for(design.on(sample), seed))
    if shape.c < 1 and _has_levels_of_one_row(sample):
        # Folds of whole rows never test such a level, and would flatten it for no loss.
        halves = _folds_for(design.on(sample.halved()), seed)
        if halves.parts:
            start = halves.in_each(replace(shape, c=1))
            return _tuned(halves, start, "c")[0]
    return shape


def shape_like(design: Design, shape: Shape) -> Shape:
    """Returns the shape with its pairs screened anew on these rows, since luck picks among many."""
    if not shape.pairs:
        return shape
    every_row = np.arange(len(design.data))
    one_fit = _Folds(design, [(every_row, every_row[:0])])
    log_odds = one_fit.log_odds(0, replace(shape, pairs=()))
    ranked = _ranked_pairs(design, every_row, log_odds)
    return replace(shape, pairs=ranked[: len(shape.pairs)])


def sample_for_search(data: Dataset) -> Dataset:
    """Returns few enough rows to search on, reweighted so that the click rate stays the same."""
    rows_for_the_cells = max(_MOST_CELLS // data.features.shape[1], 10_000)
    rows, shares = data.thinned(min(_MOST_ROWS, rows_for_the_cells))
    if len(rows) == len(data):
        return data
    weights = data.weights[rows] * shares.max() / shares
    return replace(data.take(rows), weights=weights)


def _has_levels_of_one_row(data: Dataset) -> bool:
    """Tells whether rows count impressions, and a fifth of some category's levels have just one."""
    if not data.counts_impressions:
        return False
    categories = data.features[data.starts_a_row].select_dtypes("category")
    for name in categories:
        rows_by_level = categories[name].value_counts()
        if (rows_by_level == 1).sum() > (rows_by_level > 0).sum() / 5:
            return True
    return False


@dataclass
class _Fold:
    train: Codes
    test: Codes
    # The latest coefficients by the term's identity, from which the next fit starts.
    latest: dict[int, Floats] = field(default_factory=dict)


class _Folds:
    """Cross-validation of one design, in which each shape is fitted once in each fold."""

    def __init__(self, design: Design, splits: Iterable[tuple[Codes, Codes]]) -> None:
        self.design = design
        data = design.data
        overall = logit(np.average(data.clicked, weights=data.weights))
        self._offsets = np.full(len(data), overall) if data.offsets is None else data.offsets

        self.parts: list[_Fold] = []
        enough = min(_ENOUGH_ROWS, _ENOUGH_CELLS / len(design.features))
        tested = np.arange(0)
        for train, test in splits:
            if len(tested) < enough:
                self.parts.append(_Fold(train, test))
                tested = np.concatenate([tested, test])
        self._tested = data.take(tested)

        # The keys are the identities of terms, which the design makes only once.
        self._blocks: dict[int, Part] = {}
        self._matrices: dict[tuple[int, ...], Matrix] = {}
        self.log_odds = cache(self._log_odds)
        self.scores = cache(self._scores)

    def in_each(self, shape: Shape) -> Shapes:
        return (shape,) * len(self.parts)

    def loss(self, shapes: Shapes) -> float:
        """Returns the mean log loss of the tested rows."""
        scores = self.scores(shapes)
        return scores.mean(scores.losses) or 0

    def _scores(self, shapes: Shapes) -> Scores:
        """Returns the scores of the tested rows, given a shape for each fold."""
        # The matrices are made here, so that the threads share nothing that changes.
        matrices = [self._matrix(self.design.terms(shape)) for shape in shapes]
        are_large = all(matrix.columns.size > _LARGE_CELLS for matrix in matrices)
        with ThreadPoolExecutor(_THREADS) as pool:
            for_each = pool.map if are_large else map
            fits = for_each(self.log_odds, range(len(shapes)), shapes)
            held_out = [fit[fold.test] for fit, fold in zip(fits, self.parts, strict=True)]
        return self._tested.scored(expit(np.concatenate(held_out)))

    def _log_odds(self, number: int, shape: Shape) -> Floats:
        """Returns the log-odds of every row, from a fit on the training rows of one fold."""
        fold = self.parts[number]
        data = self.design.data
        terms = self.design.terms(shape)
        matrix = self._matrix(terms)
        keys = [id(None), *map(id, terms)]  # The intercept comes first, and has no term.
        warm_start = [
            fold.latest.get(key, np.zeros(width))
            for key, width in zip(keys, matrix.widths, strict=True)
        ]
        coefficients = minimise(
            matrix.columns[fold.train],
            matrix.penalty([shape.c_of(term) for term in terms]),
            data.clicked[fold.train],
            data.weights[fold.train],
            start=np.concatenate(warm_start),
            tolerance=_LARGE_TOLERANCE if matrix.columns.size > _LARGE_CELLS else _TOLERANCE,
            offsets=self._offsets[fold.train],
        )
        by_term = np.split(coefficients, np.cumsum(matrix.widths[:-1]))
        fold.latest.update(zip(keys, by_term, strict=True))
        log_odds: Floats = self._offsets + matrix.columns @ coefficients
        return log_odds

    def _matrix(self, terms: list[AnyTerm]) -> Matrix:
        key = tuple(map(id, terms))
        if key not in self._matrices:
            blocks = [self._block(term) for term in terms]
            self._matrices[key] = Matrix(blocks, len(self.design.data))
        return self._matrices[key]

    def _block(self, term: AnyTerm) -> Part:
        if id(term) not in self._blocks:
            self._blocks[id(term)] = Part.of(term, self.design.values)
        return self._blocks[id(term)]


def _folds_for(design: Design, seed: int) -> _Folds:
    data = design.data
    if data.offsets is not None:
        splits = folds_of_stretches(data, _FOLDS)
    elif data.times is not None:
        splits = folds_in_time(data, _FOLDS - 1)
    else:
        splits = random_folds(data.clicked, data.groups, _FOLDS, repeats=1, seed=seed)
    return _Folds(design, splits)


def _search(folds: _Folds) -> Shape:
    """Returns the shape after three steps of forward selection: the penalty, curves, and pairs."""
    if not folds.parts:
        return Shape()
    shapes = folds.in_each(Shape())
    shapes = _if_better(folds, _tuned(folds, shapes, "c"), shapes)

    data = folds.design.data
    clicks = data.weights @ data.clicked
    non_clicks = data.weights @ ~data.clicked
    if min(clicks, non_clicks) < _FEWEST_OUTCOMES:
        return shapes[0]
    shapes = _if_better(folds, _with_curves(folds, shapes), shapes)
    paired = _if_better(folds, _with_pairs(folds, shapes), shapes)[0]
    if not paired.pairs:
        return paired

    # The folds have shown how many pairs gain. All rows now decide which ones.
    # Each fold's fit has seen most rows, so their mean stands in for a fit on all of them.
    fits = [folds.log_odds(number, shape) for number, shape in enumerate(shapes)]
    ranked = _ranked_pairs(folds.design, np.arange(len(data)), np.mean(fits, axis=0))
    return replace(paired, pairs=ranked[: len(paired.pairs)])


def _with_curves(folds: _Folds, shapes: Shapes) -> Shapes:
    features = folds.design.features.values()
    numbers = tuple(feature.name for feature in features if isinstance(feature, Numeric))
    if not numbers:
        return shapes
    curved = tuple(replace(shape, curves=numbers) for shape in shapes)
    curved = _tuned(folds, curved, "curve_c")
    return _tuned(folds, curved, "c")


def _with_pairs(folds: _Folds, shapes: Shapes) -> Shapes:
    """Returns the shapes with the best number of pairs. A fold ranks them on its training rows."""
    rankings = []
    for number, fold in enumerate(folds.parts):
        log_odds = folds.log_odds(number, shapes[number])
        rankings.append(_ranked_pairs(folds.design, fold.train, log_odds))
    available = len(rankings[0])
    if not available:
        return shapes

    best = shapes
    for count in sorted({min(count, available) for count in _PAIR_COUNTS}):
        tried = tuple(
            replace(shape, pairs=ranking[:count])
            for shape, ranking in zip(best, rankings, strict=True)
        )
        tried = _tuned(folds, tried, "pair_c")
        if best is shapes or folds.loss(tried) < folds.loss(best):
            best = tried
    return best


def _ranked_pairs(design: Design, rows: Codes, log_odds: Floats) -> tuple[tuple[str, str], ...]:
    """Returns all pairs, ranked by how far their cells' clicks are from what the fit expects."""
    chances = expit(log_odds[rows])
    weights = design.data.weights[rows]
    residuals = weights * (design.data.clicked[rows] - chances)
    variances = weights * chances * (1 - chances)
    places = {name: of_all[rows] for name, of_all in design.places_to_screen.items()}
    sizes = {name: places[name].max() + 1 for name in places}

    def lack_of_fit(pair: tuple[str, str]) -> float:
        first, second = pair
        cells = places[first] * sizes[second] + places[second]
        cell_residuals = np.bincount(cells, residuals).astype(float, copy=False)
        cell_variances = np.bincount(cells, variances).astype(float, copy=False)
        return _chi_square_as_z(cell_residuals, cell_variances)

    return tuple(sorted(combinations(places, 2), key=lack_of_fit, reverse=True))


def _chi_square_as_z(residuals: Floats, variances: Floats) -> float:
    """Returns Pearson's chi-square as a z-score, in which a small cell counts for little.

    Both arrays have a value for each cell. A cell's r² / v has the mean 1 and the variance 2 by
    chance, and gets the weight k = v / (v + 5):

        z = (sum(k r² / v) - sum(k)) / sqrt(2 sum(k²))
    """
    padded = variances + _HALF_WEIGHT_VARIANCE
    weights = variances / padded
    excess = (residuals**2 / padded).sum() - weights.sum()
    return float(excess / np.sqrt(2 * weights @ weights + 1e-12))


def _tuned(folds: _Folds, start: Shapes, which_c: str) -> Shapes:
    """Returns the shapes with one C moved by factors of 3, down or else up, while loss falls."""
    for factor in (1 / 3, 3):
        best = start
        c = getattr(start[0], which_c) * factor
        while _SMALLEST_C < c <= _LARGEST_C[which_c]:
            tried = tuple(replace(shape, **{which_c: c}) for shape in best)
            if folds.loss(tried) > folds.loss(best) * (1 - _SMALLEST_GAIN / 5):
                break
            best = tried
            c *= factor
        if best is not start:
            return best
    return start


def _if_better(folds: _Folds, tried: Shapes, kept: Shapes) -> Shapes:
    """Returns `tried` if a paired test shows a gain in log loss that matters, or else `kept`."""
    comparison = compare(folds.scores(tried), folds.scores(kept))
    if comparison.gain is None or comparison.interval is None:
        return kept
    standard_error = (comparison.gain - comparison.interval[0]) / Z
    needed = max(_STANDARD_ERRORS * standard_error, _SMALLEST_GAIN * folds.loss(kept))
    return tried if comparison.gain > needed else kept
