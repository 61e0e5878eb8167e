"""Arrays that hold a value for each row."""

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
    return slice(None, None, max(1, -(-rows // most)) | 1)
