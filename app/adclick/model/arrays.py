"""Arrays that hold a value for each row."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
# Indices of levels, of groups or of rows.
Codes = NDArray[np.intp]
# A list, an array or a pandas column. None and NaN are empty cells.
Column = Any


def spread_over(rows: int, most: int) -> slice:
    """Returns a slice that takes at most `most` of the rows, evenly spaced.

    The step is odd, since rows that count impressions alternate in their outcome.
    """
    step = math.ceil(rows / most)
    if step % 2 == 0:
        step += 1
    return slice(None, None, step)


def are_alike(low: float, high: float) -> bool:
    """Tells whether two numbers differ by no more than rounding, or than a float can square."""
    return math.isclose(low, high, rel_tol=1e-12, abs_tol=1e-100)
