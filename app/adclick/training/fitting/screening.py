"""Screening: which pairs of features are the likeliest to act together."""

from itertools import combinations

import numpy as np
from scipy.special import expit

from adclick.model.arrays import Codes, Floats
from adclick.training.fitting.design import Design, Pairs

# A cell whose clicks have this variance counts half.
_HALF_WEIGHT_VARIANCE = 5


def ranked_pairs(design: Design, rows: Codes, log_odds: Floats) -> Pairs:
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
