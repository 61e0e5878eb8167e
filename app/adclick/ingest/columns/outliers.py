"""Values absurdly far from the rest of their column, as a lost decimal point leaves them."""

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools, Floats, spread_over
from adclick.text import figure, quoted

_SMALLEST_LEAP, _LARGEST_LEAP = 50, 10_000


def absurd_values(values: Floats) -> Bools:
    """Returns which values lie beyond a great leap in the sorted distances from the median.

    An honest heavy tail thins out step by step. The heavier the tail below a leap, the greater
    the leap must be to count.
    """
    absurd = np.zeros(len(values), dtype=bool)
    if _plainly_fine(values) or np.isnan(values).all():
        return absurd
    distances = np.abs(values - np.nanmedian(values))
    ranked = np.sort(distances[distances > 0])
    first = max(5, len(ranked) * 3 // 4)
    if len(ranked) <= first:
        return absurd
    below, above = ranked[first - 1 : -1], ranked[first:]
    needed = (15 * below / ranked[len(ranked) // 2]).clip(_SMALLEST_LEAP, _LARGEST_LEAP)
    leaps = above[above > needed * below]
    return distances >= leaps[0] if len(leaps) else absurd


def why_absurd(column: str, values: pd.Series, row: int) -> str:
    return (
        f"{figure(values[row])} in {quoted(column)} is absurdly far from the usual "
        f"{figure(values.median())}; was a decimal point lost, or is it a code for unknown?"
    )


def _plainly_fine(values: Floats) -> bool:
    """Tells whether the range is too narrow for any leap, which spares a long column the sort."""
    sample = values[spread_over(len(values), 10_000)]
    sample = sample[~np.isnan(sample)]
    if len(sample) < 1_000:
        return False
    usual_distance = np.median(np.abs(sample - np.median(sample)))
    return bool(np.nanmax(values) - np.nanmin(values) < _SMALLEST_LEAP * usual_distance)
