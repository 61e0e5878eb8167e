"""Choosing the penalty, the curves and the pairs. Each is taken only where a paired test shows
that it gains on rows that the fit did not see.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import expit

from adclick.evaluation.uncertainty import Z, compare
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Numeric
from adclick.training.fitting.design import Shape
from adclick.training.fitting.folds import Trials

# A shape for each fold. They differ in their pairs alone, which each fold finds for itself.
Shapes = tuple[Shape, ...]

_STANDARD_ERRORS = 1.28  # one-sided, at 90%
_SMALLEST_GAIN = 0.0005  # of the log loss
# Of each outcome. With fewer, a curve or a pair that bends to one odd row can win in the folds.
_FEWEST_OUTCOMES = 15
_FREEDOM_LIMITS = {"freedom": 1, "curve_freedom": 10, "pair_freedom": 3}
_PAIR_COUNTS = 1, 3, 10
_MOST_PAIRED, _MOST_SCREENED_LEVELS = 40, 300


def choose_shape(trials: Trials) -> Shape:
    if len(trials.folds) == 0:
        return Shape()
    shapes: Shapes = (Shape(),) * len(trials.folds)
    shapes = _if_better(trials, _tuned(trials, shapes, "freedom"), shapes)
    data = trials.design.data
    if min(data.weights @ data.clicked, data.weights @ ~data.clicked) < _FEWEST_OUTCOMES:
        return shapes[0]
    shapes = _if_better(trials, _with_curves(trials, shapes), shapes)
    paired = _if_better(trials, _with_pairs(trials, shapes), shapes)
    # Each fold's fit has seen most rows, so their mean stands in for a fit on all of them.
    log_odds = np.mean([trials.log_odds(n, shape) for n, shape in enumerate(shapes)], axis=0)
    count, every_row = len(paired[0].pairs), np.arange(len(log_odds))
    return replace(
        paired[0], pairs=_best_pairs(trials, every_row, log_odds)[:count] if count else ()
    )


def with_penalty_retuned(trials: Trials, shape: Shape) -> Shape:
    """The same terms, under the penalty that does best in these trials."""
    if len(trials.folds) == 0:
        return shape
    return _tuned(trials, (replace(shape, freedom=1),) * len(trials.folds), "freedom")[0]


def _with_curves(trials: Trials, shapes: Shapes) -> Shapes:
    features = trials.design.features.values()
    if not (numbers := tuple(f.name for f in features if isinstance(f, Numeric))):
        return shapes
    curved = _tuned(trials, tuple(replace(s, curves=numbers) for s in shapes), "curve_freedom")
    return _tuned(trials, curved, "freedom")


def _with_pairs(trials: Trials, shapes: Shapes) -> Shapes:
    ranked = [
        _best_pairs(trials, fold.train, trials.log_odds(number, shapes[number]))
        for number, fold in enumerate(trials.folds)
    ]
    best = shapes
    for count in sorted({min(count, len(ranked[0])) for count in _PAIR_COUNTS} - {0}):
        tried = tuple(
            replace(s, pairs=pairs[:count]) for s, pairs in zip(best, ranked, strict=True)
        )
        tried = _tuned(trials, tried, "pair_freedom")
        best = tried if best is shapes or _loss(trials, tried) < _loss(trials, best) else best
    return best


def _best_pairs(trials: Trials, rows: Codes, log_odds: Floats) -> tuple[tuple[str, str], ...]:
    """Ranked by how far the clicks in their cells are from what the fit expects."""
    design, residuals = trials.design, _residuals(trials, rows, log_odds)
    places = {
        name: np.minimum(design.side(name).places(design.values)[rows], _MOST_SCREENED_LEVELS)
        for name in design.features
    }
    varied = sorted(places, key=lambda name: -len(np.unique(places[name])))[:_MOST_PAIRED]

    def surprise(pair: tuple[str, str]) -> float:
        first, second = places[pair[0]], places[pair[1]]
        return _surprise(first * (second.max() + 1) + second, *residuals)

    pairs = combinations([name for name in places if name in varied], 2)
    return tuple(sorted(pairs, key=surprise, reverse=True))


def _residuals(trials: Trials, rows: Codes, log_odds: Floats) -> tuple[Floats, Floats]:
    """Each row's clicks beyond those expected, and the variance of that."""
    data, chances = trials.design.data, expit(log_odds[rows])
    weights = data.weights[rows]
    return weights * (data.clicked[rows] - chances), weights * chances * (1 - chances)


def _surprise(cells: Codes, errors: Floats, variances: Floats) -> float:
    """A chi-square in standard deviations above chance, in which a small cell counts for little."""
    error, variance = np.bincount(cells, errors), np.bincount(cells, variances)
    counts_for = variance / (variance + 5)
    excess = (error**2 / (variance + 5)).sum() - counts_for.sum()
    return float(excess / np.sqrt(2 * counts_for @ counts_for + 1e-12))


def _tuned(trials: Trials, shapes: Shapes, freedom: str) -> Shapes:
    """By factors of 3, downward or else upward, for as long as the loss falls."""
    for factor in (1 / 3, 3):
        start = shapes
        while 1e-6 < (value := getattr(shapes[0], freedom) * factor) <= _FREEDOM_LIMITS[freedom]:
            tried = tuple(replace(shape, **{freedom: value}) for shape in shapes)
            if _loss(trials, tried) > _loss(trials, shapes) * (1 - _SMALLEST_GAIN / 5):
                break
            shapes = tried
        if shapes is not start:
            break
    return shapes


def _if_better(trials: Trials, tried: Shapes, kept: Shapes) -> Shapes:
    comparison = compare(trials.scores(tried), trials.scores(kept))
    if comparison.gain is None or comparison.interval is None:
        return kept
    standard_error = (comparison.gain - comparison.interval[0]) / Z
    needed = max(_STANDARD_ERRORS * standard_error, _SMALLEST_GAIN * _loss(trials, kept))
    return tried if comparison.gain > needed else kept


def _loss(trials: Trials, shapes: Shapes) -> float:
    scores = trials.scores(shapes)
    return scores.mean(scores.losses) or 0
