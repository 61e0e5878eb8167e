"""A forward search for the penalties, the curves and the pairs.

Each is taken only where it gains on rows that the fit did not see.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from adclick.evaluation.uncertainty import Z, compare
from adclick.model.inputs import Numeric
from adclick.tables.dataset import Dataset
from adclick.training.fitting.design import Design, Pairs, Shape
from adclick.training.fitting.folds import Fits, Folds, Shapes
from adclick.training.fitting.screening import ranked_pairs

# A larger table is searched on a sample.
_MOST_CELLS = 1_200_000
_MOST_ROWS = 120_000

_STANDARD_ERRORS = 1.28  # This is a one-sided test at 90%.
_SMALLEST_GAIN = 0.0005  # This is a share of the log loss.
_SMALLEST_TUNING_GAIN = _SMALLEST_GAIN / 5
# With fewer of either outcome, a curve or a pair that bends to one odd row can win in the folds.
_FEWEST_OUTCOMES = 15
_SMALLEST_C = 1e-6
_LARGEST_C = {"c": 1, "curve_c": 10, "pair_c": 3}
MOST_PAIRS = 300
# All of the first counts are tried. The later ones are tried for as long as each gains.
_FIRST_PAIR_COUNTS = 1, 3, 10
_LATER_PAIR_COUNTS = 30, 100, MOST_PAIRS
_FINER_RANGES = 10
# Each pair adds a cell to each row of the final fit, so this bounds its memory.
MOST_PAIR_CELLS = 20_000_000
# The slowest steps are judged in this many folds, once those test so many rows.
_FEW_FOLDS = 2
_ROWS_FOR_FEW_FOLDS = 2_000


def best_shape(design: Design, seed: int) -> Shape:
    """Returns the shape that cross-validation chooses, on a sample where the rows are many."""
    sample = sample_for_search(design.data)
    folds = Folds(design.on(sample), seed)
    if not folds.fits:
        return Shape()
    shapes = _search(folds)
    if shapes[0].c < 1 and _has_levels_of_one_row(sample):
        # Folds of whole rows never test such a level, and would flatten it for no loss.
        halves = Folds(design.on(sample.halved()), seed)
        if halves.fits:
            shape = replace(_on_all_rows(folds, shapes[0]), c=1)
            return _tuned(halves, halves.in_each(shape), "c")[0]

    # An update, whose rows have offsets, only adds a little to the terms that it has.
    is_first_fit = sample.offsets is None
    if is_first_fit and shapes[0] != Shape() and _rarer_outcomes(sample) >= _FEWEST_OUTCOMES:
        return _refined(folds, shapes, most_pairs=MOST_PAIR_CELLS // len(design.data))
    return _on_all_rows(folds, shapes[0])


def shape_like(design: Design, shape: Shape) -> Shape:
    """Returns the shape with its pairs and own penalties found anew, since luck sways both."""
    fits = Fits(design, np.arange(len(design.data)))
    like = replace(shape, own_cs=())
    if shape.pairs:
        ranked = ranked_pairs(design, fits.rows, fits.log_odds(shape.unpaired))
        like = replace(like, pairs=ranked[: len(shape.pairs)])
    return fits.with_own_penalties(like) if shape.own_cs else like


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


def _search(folds: Folds) -> Shapes:
    """Returns the shapes after three steps of forward selection: the penalty, curves, and pairs."""
    plain = folds.in_each(Shape())
    tuned = _tuned(folds, plain, "c")
    shapes = _if_better(folds, tuned, plain)
    if _rarer_outcomes(folds.design.data) < _FEWEST_OUTCOMES:
        return shapes

    curved = _with_curves(folds, shapes)
    shapes = _if_better(folds, curved, shapes)

    paired = _with_pairs(folds, shapes)
    return _if_better(folds, paired, shapes)


def _refined(folds: Folds, shapes: Shapes, most_pairs: int) -> Shape:
    """Returns the shape after two more steps: a penalty for each term, and more pairs."""
    few = shapes[:_FEW_FOLDS]
    if len(folds.scores(few).clicked) >= _ROWS_FOR_FEW_FOLDS:
        shapes = few
    best = _if_better(folds, folds.with_own_penalties(shapes), shapes)
    for wider in _with_more_pairs(folds, shapes, most_pairs):
        tried = folds.with_own_penalties(wider)
        if folds.loss(tried) > folds.loss(best) * (1 - _SMALLEST_GAIN):
            break
        shapes = wider
        best = tried

    shape = _on_all_rows(folds, shapes[0])
    folds.free_matrices()  # With many pairs, the fits on all rows need the room.
    if not best[0].own_cs:
        return shape
    every_row = np.arange(len(folds.design.data))
    return Fits(folds.design, every_row).with_own_penalties(shape)


def _with_more_pairs(folds: Folds, shapes: Shapes, most_pairs: int) -> Iterator[Shapes]:
    """Yields the shapes with ever more pairs, where the most that were tried so far did best."""
    first_count = len(shapes[0].pairs)
    if first_count < _FIRST_PAIR_COUNTS[-1]:
        return
    rankings = _rankings(folds, shapes)
    most_pairs = min(most_pairs, len(rankings[0]))
    counts = {min(count, most_pairs) for count in _LATER_PAIR_COUNTS}
    for count in sorted(counts):
        if count > first_count:
            # Later pairs are weaker, so they start from a stronger penalty.
            pair_c = shapes[0].pair_c * (first_count / count) ** 0.75
            wider = _with_first_pairs(shapes, rankings, count)
            yield tuple(replace(shape, pair_c=pair_c) for shape in wider)


def _rarer_outcomes(data: Dataset) -> float:
    """Returns the count of the clicks or of the non-clicks, whichever are fewer."""
    clicks = data.weights @ data.clicked
    non_clicks = data.weights @ ~data.clicked
    return float(min(clicks, non_clicks))


def _on_all_rows(folds: Folds, shape: Shape) -> Shape:
    """The folds have shown how many pairs gain. All rows now decide which ones."""
    if not shape.pairs:
        return shape
    # Each fold's fit saw most rows, so their mean stands in for one on all.
    log_odds = np.mean([fits.log_odds(shape.unpaired) for fits in folds.fits], axis=0)
    ranked = ranked_pairs(folds.design, np.arange(len(log_odds)), log_odds)
    return replace(shape, pairs=ranked[: len(shape.pairs)])


def _with_curves(folds: Folds, shapes: Shapes) -> Shapes:
    features = folds.design.features.values()
    numbers = tuple(feature.name for feature in features if isinstance(feature, Numeric))
    if not numbers:
        return shapes
    curved = tuple(replace(shape, curves=numbers) for shape in shapes)
    curved = _tuned(folds, curved, "curve_c")
    return _tuned(folds, curved, "c")


def _with_pairs(folds: Folds, shapes: Shapes) -> Shapes:
    """Returns the shapes with the best of the first numbers of pairs."""
    rankings = _rankings(folds, shapes)
    available = len(rankings[0])
    if not available:
        return shapes

    counts = {min(count, available) for count in _FIRST_PAIR_COUNTS}
    best = shapes
    for count in sorted(counts):
        tried = _tuned(folds, _with_first_pairs(best, rankings, count), "pair_c")
        if best is shapes or folds.loss(tried) < folds.loss(best):
            best = tried
    return _with_finer_ranges(folds, best)


def _with_finer_ranges(folds: Folds, shapes: Shapes) -> Shapes:
    features = folds.design.features.values()
    if not any(isinstance(feature, Numeric) for feature in features):
        return shapes
    finer = tuple(replace(shape, ranges=_FINER_RANGES) for shape in shapes)
    return min(shapes, finer, key=folds.loss)


def _rankings(folds: Folds, shapes: Shapes) -> list[Pairs]:
    """Returns each fold's ranking of all pairs, by its own training rows."""
    rankings = []
    for fits, shape in zip(folds.fits, shapes, strict=False):
        log_odds = fits.log_odds(shape.unpaired)
        rankings.append(ranked_pairs(folds.design, fits.rows, log_odds))
    return rankings


def _with_first_pairs(shapes: Shapes, rankings: list[Pairs], count: int) -> Shapes:
    paired = zip(shapes, rankings, strict=True)
    return tuple(replace(shape, pairs=ranking[:count]) for shape, ranking in paired)


def _tuned(folds: Folds, start: Shapes, which_c: str) -> Shapes:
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


def _if_better(folds: Folds, tried: Shapes, kept: Shapes) -> Shapes:
    """Returns `tried` if a paired test shows a gain in log loss that matters, or else `kept`."""
    comparison = compare(folds.scores(tried), folds.scores(kept))
    if comparison.gain is None or comparison.interval is None:
        return kept
    low, _ = comparison.interval
    standard_error = (comparison.gain - low) / Z
    beyond_chance = _STANDARD_ERRORS * standard_error
    worth_having = _SMALLEST_GAIN * folds.loss(kept)
    return tried if comparison.gain > max(beyond_chance, worth_having) else kept
