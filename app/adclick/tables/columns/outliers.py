"""Numbers that are no measurements: codes for unknown, and values absurdly far from the rest."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools, Floats, spread_over
from adclick.model.inputs import Bounds
from adclick.text import counted, exact, figure, quoted

# The bounds and the slope of the leap in `_reach`.
_LEAP_SLOPE = 15
_SMALLEST_LEAP = 50
_LARGEST_LEAP = 10_000
# With fewer values that differ from the median, nothing shows how far a column may reach.
_FEWEST_DISTANCES = 5
# A float holds so many digits exactly, beside two decimals.
_MOST_CODE_DIGITS = 13
_FEWEST_CODE_ROWS = 2
# A code is this many times the largest measurement, as 99 is on a scale of 0 to 10.
_CODE_FACTOR = 8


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
    # A leap is sought only in the farthest quarter.
    first = max(_FEWEST_DISTANCES, len(ranked) * 3 // 4)
    if len(ranked) <= first:
        return absurd
    # Each distance in `above` is the next one after its counterpart in `below`.
    below = ranked[first - 1 : -1]
    above = ranked[first:]
    usual = ranked[len(ranked) // 2]
    out_of_reach = above[above > _reach(below, usual)]
    if not len(out_of_reach):
        return absurd
    return np.asarray(distances >= out_of_reach[0])


def plausible_bounds(values: Floats) -> Bounds | None:
    """Returns the bounds past which one more value would be absurd, or None if none would be."""
    sample = _filled_sample(values, 200_000)
    if not len(sample):
        return None
    median = np.median(sample)
    distances = np.abs(sample[sample != median] - median)
    if len(distances) < _FEWEST_DISTANCES:
        return None
    farthest = max(np.nanmax(values) - median, median - np.nanmin(values))
    reach = _reach(farthest, usual=np.median(distances))
    return Bounds.around(float(median), float(reach))


def unknown_codes(values: Floats) -> list[float]:
    """Returns the values that stand for unknown, whatever share of the rows they fill.

    Such a value is written like a code, repeats, and lies where no measurement of the column could.
    """
    candidates = _repeated_like_codes(values)
    if not candidates:
        return []
    measured = values[~np.isnan(values) & ~np.isin(values, candidates)]
    measured = measured[~absurd_values(measured)]
    # A column of two values is a flag, whatever they are.
    if not len(measured) or measured.min() == measured.max():
        return []
    return [code for code in candidates if _is_out_of_place(code, measured)]


def on_unknown_codes(column: str, codes: list[float], cells: int) -> str:
    return (
        f"Read {' and '.join(map(exact, codes))} in {quoted(column)} as a code for unknown: "
        f"{counted(cells, 'cell')}."
    )


def why_absurd(column: str, value: float, usual: float) -> str:
    return (
        f"{figure(value)} in {quoted(column)} is absurdly far from the usual "
        f"{figure(usual)}; was a decimal point lost, or is it a code for unknown?"
    )


def _reach(distances: Floats | float, usual: float) -> Floats:
    """Returns how far from the median the next value may lie, after one at each distance.

    With `usual` as the median distance, a long tail earns a longer reach:

        reach = distance * clip(15 * distance / usual, 50, 10,000)
    """
    leaps = np.clip(_LEAP_SLOPE * distances / usual, _SMALLEST_LEAP, _LARGEST_LEAP)
    return np.asarray(leaps * distances)


def _repeated_like_codes(values: Floats) -> list[float]:
    """Returns the repeated values that are written like codes, in order."""
    column = pd.Series(values)
    rows = column[column.isin(_all_codes())].value_counts()
    return sorted(rows.index[rows >= _FEWEST_CODE_ROWS].tolist())


@cache
def _all_codes() -> list[float]:
    """Codes fill a field with one digit, as in -999 or 8888, or count down from that: 998."""
    wholes = []
    for digits in range(2, _MOST_CODE_DIGITS + 1):
        wholes += ["7" * digits, "8" * digits]
        wholes += ["9" * (digits - 1) + last for last in "6789"]
    spellings = product(["", "-"], wholes, ["", ".9", ".99"])
    return [float("".join(parts)) for parts in spellings]


def _is_out_of_place(code: float, measured: Floats) -> bool:
    lowest = measured.min()
    highest = measured.max()
    is_the_only_negative = code < 0 <= lowest
    largest = max(abs(lowest), abs(highest))
    if is_the_only_negative or abs(code) > _CODE_FACTOR * largest:
        return True
    if lowest <= code <= highest:
        return False
    bounds = plausible_bounds(measured)
    return bounds is not None and not bounds.low <= code <= bounds.high


def _plainly_fine(values: Floats) -> bool:
    """Tells whether the range is too narrow for any leap, which spares a long column the sort."""
    sample = _filled_sample(values, 10_000)
    if len(sample) < 1_000:
        return False
    usual_distance = np.median(np.abs(sample - np.median(sample)))
    whole_range = np.nanmax(values) - np.nanmin(values)
    return bool(whole_range < _SMALLEST_LEAP * usual_distance)


def _filled_sample(values: Floats, most: int) -> Floats:
    """Returns the values that are not NaN, among up to `most` evenly spaced ones."""
    sample = values[spread_over(len(values), most)]
    return sample[~np.isnan(sample)]
