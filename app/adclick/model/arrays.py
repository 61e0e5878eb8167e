"""Names for the arrays that hold a value for each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
# The numbers of levels, of groups or of rows.
Codes = NDArray[np.intp]
# A list, an array or a pandas column. None and NaN are empty cells.
Column = Any
