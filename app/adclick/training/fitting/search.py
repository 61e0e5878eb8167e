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
from adclick.training.split import Fold, folds_in_time, folds_of_stretches, random_folds

# A shape for each fold. They differ in their pairs alone, which each fold finds for itself.
Shapes = tuple[Shape, ...]
# Pairs of features, by their names.
Pairs = tuple[tuple[str, str], ...]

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
_SMALLEST_TUNING_GAIN = _SMALLEST_GAIN / 5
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
    no_row = np.arange(0)
    one_fit = _Folds(design, [Fold(train=every_row, test=no_row)])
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
        levels = (rows_by_level > 0).sum()
        levels_of_one_row = (rows_by_level == 1).sum()
        if levels_of_one_row > levels / 5:
            return True
    return False


@dataclass
class _Fold:
    train: Codes
    test: Codes
    # The latest coefficients by the term's identity, from which the next fit starts.
    latest: dict[int, Floats] = field(default_factory=dict)

    def warm_start(self, keys: list[int], widths: list[int]) -> Floats:
        """Returns these terms' latest coefficients in one array, with zeros for a new term."""
        by_term = []
        for key, width in zip(keys, widths, strict=True):
            by_term.append(self.latest.get(key, np.zeros(width)))
        return np.concatenate(by_term)

    def remember(self, keys: list[int], widths: list[int], coefficients: Floats) -> None:
        ends = np.cumsum(widths)
        by_term = np.split(coefficients, ends[:-1])
        self.latest.update(zip(keys, by_term, strict=True))


def _first_folds(splits: Iterable[Fold], features: int) -> list[_Fold]:
    """Returns the folds up to the one with which enough rows are tested."""
    enough_rows = min(_ENOUGH_ROWS, _ENOUGH_CELLS / features)
    folds = []
    tested_rows = 0
    for split in splits:
        if tested_rows < enough_rows:
            folds.append(_Fold(split.train, split.test))
            tested_rows += len(split.test)
    return folds


def _offsets_of(data: Dataset) -> Floats:
    """Returns the log-odds that each row's fit adds to: its own, or those of the click rate."""
    if data.offsets is not None:
        return data.offsets
    click_rate = np.average(data.clicked, weights=data.weights)
    return np.full(len(data), logit(click_rate))


def _is_large(matrix: Matrix) -> bool:
    return bool(matrix.columns.size > _LARGE_CELLS)


class _Folds:
    """Cross-validation of one design, in which each shape is fitted once in each fold."""

    def __init__(self, design: Design, splits: Iterable[Fold]) -> None:
        self.design = design
        self.parts = _first_folds(splits, len(design.features))
        self._offsets = _offsets_of(design.data)
        tested = np.arange(0)
        for fold in self.parts:
            tested = np.concatenate([tested, fold.test])
        self._tested = design.data.take(tested)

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
        are_large = all(map(_is_large, matrices))
        fold_numbers = range(len(shapes))
        held_out = []
        with ThreadPoolExecutor(_THREADS) as pool:
            for_each = pool.map if are_large else map
            fits = for_each(self.log_odds, fold_numbers, shapes)
            for fold, log_odds in zip(self.parts, fits, strict=True):
                held_out.append(log_odds[fold.test])
        probabilities = expit(np.concatenate(held_out))
        return self._tested.scored(probabilities)

    def _log_odds(self, number: int, shape: Shape) -> Floats:
        """Returns the log-odds of every row, from a fit on the training rows of one fold."""
        fold = self.parts[number]
        data = self.design.data
        terms = self.design.terms(shape)
        matrix = self._matrix(terms)
        keys = [id(None), *map(id, terms)]  # The intercept comes first, and has no term.
        cs = [shape.c_of(term) for term in terms]
        rows = fold.train
        coefficients = minimise(
            matrix.columns[rows],
            matrix.penalty(cs),
            data.clicked[rows],
            data.weights[rows],
            start=fold.warm_start(keys, matrix.widths),
            tolerance=_LARGE_TOLERANCE if _is_large(matrix) else _TOLERANCE,
            offsets=self._offsets[rows],
        )
        fold.remember(keys, matrix.widths, coefficients)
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
    plain = folds.in_each(Shape())
    tuned = _tuned(folds, plain, "c")
    shapes = _if_better(folds, tuned, plain)
    if _rarer_outcomes(folds.design.data) < _FEWEST_OUTCOMES:
        return shapes[0]

    curved = _with_curves(folds, shapes)
    shapes = _if_better(folds, curved, shapes)

    paired = _with_pairs(folds, shapes)
    best = _if_better(folds, paired, shapes)[0]
    if not best.pairs:
        return best
    # The folds have shown how many pairs gain. All rows now decide which ones.
    ranked = _ranked_on_all_rows(folds, shapes)
    return replace(best, pairs=ranked[: len(best.pairs)])


def _rarer_outcomes(data: Dataset) -> float:
    """Returns the count of the clicks or of the non-clicks, whichever are fewer."""
    clicks = data.weights @ data.clicked
    non_clicks = data.weights @ ~data.clicked
    return float(min(clicks, non_clicks))


def _ranked_on_all_rows(folds: _Folds, shapes: Shapes) -> Pairs:
    """Ranks the pairs. Each fold's fit saw most rows, so their mean stands in for one on all."""
    fits = [folds.log_odds(number, shape) for number, shape in enumerate(shapes)]
    log_odds = np.mean(fits, axis=0)
    every_row = np.arange(len(log_odds))
    return _ranked_pairs(folds.design, every_row, log_odds)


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

    counts = {min(count, available) for count in _PAIR_COUNTS}
    best = shapes
    for count in sorted(counts):
        tried = tuple(
            replace(shape, pairs=ranking[:count])
            for shape, ranking in zip(best, rankings, strict=True)
        )
        tried = _tuned(folds, tried, "pair_c")
        if best is shapes or folds.loss(tried) < folds.loss(best):
            best = tried
    return best


def _ranked_pairs(design: Design, rows: Codes, log_odds: Floats) -> Pairs:
    """Returns all pairs, ranked by how far their cells' clicks are from what the fit expects."""
    chances = expit(log_odds[rows])
    weights = design.data.weights[rows]
    clicked = design.data.clicked[rows]
    residuals = weights * (clicked - chances)
    variances = weights * chances * (1 - chances)

    # By feature: each row's level or range, and how many of those there are.
    places = {}
    sizes = {}
    for name, of_all_rows in design.places_to_screen.items():
        places[name] = of_all_rows[rows]
        sizes[name] = places[name].max() + 1

    def lack_of_fit(pair: tuple[str, str]) -> float:
        first, second = pair
        cells = places[first] * sizes[second] + places[second]
        return _chi_square_as_z(_sums(cells, residuals), _sums(cells, variances))

    pairs = combinations(places, 2)
    return tuple(sorted(pairs, key=lack_of_fit, reverse=True))


def _sums(cell_of_row: Codes, values: Floats) -> Floats:
    """Returns the sum of the rows' values in each cell."""
    return np.bincount(cell_of_row, values).astype(float, copy=False)


def _chi_square_as_z(residuals: Floats, variances: Floats) -> float:
    """Returns Pearson's chi-square as a z-score, in which a small cell counts for little.

    Both arrays have a value for each cell. A cell's r² / v has the mean 1 and the variance 2 by
    chance, and gets the weight k = v / (v + 5):

        z = (sum(k r² / v) - sum(k)) / sqrt(2 sum(k²))
    """
    padded = variances + _HALF_WEIGHT_VARIANCE
    weights = variances / padded
    excess = (residuals**2 / padded).sum() - weights.sum()
    variance_by_chance = 2 * weights @ weights
    return float(excess / np.sqrt(variance_by_chance + 1e-12))


def _tuned(folds: _Folds, start: Shapes, which_c: str) -> Shapes:
    """Returns the shapes with one C moved by factors of 3, down or else up, while loss falls."""
    for factor in (1 / 3, 3):
        best = start
        c = getattr(start[0], which_c) * factor
        while _SMALLEST_C < c <= _LARGEST_C[which_c]:
            tried = tuple(replace(shape, **{which_c: c}) for shape in best)
            if folds.loss(tried) > folds.loss(best) * (1 - _SMALLEST_TUNING_GAIN):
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
    low, _ = comparison.interval
    standard_error = (comparison.gain - low) / Z
    beyond_chance = _STANDARD_ERRORS * standard_error
    worth_having = _SMALLEST_GAIN * folds.loss(kept)
    return tried if comparison.gain > max(beyond_chance, worth_having) else kept
