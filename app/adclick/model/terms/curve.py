"""A number as a linear spline: straight between its knots, and flat beyond them.

The first knot's height is fixed at 0, so it needs no coefficient. Coefficient 0 is for a missing
indicator instead, and coefficient k is the height at knot k.
"""

import math
from bisect import bisect_right
from decimal import ROUND_CEILING, ROUND_FLOOR
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from adclick.model.arrays import Floats
from adclick.model.inputs import Numeric
from adclick.model.steps import applying, in_turn
from adclick.model.terms.term import (
    Entry,
    Exported,
    NewRows,
    SqlRow,
    Term,
    Values,
    double,
    rounded_quantiles,
    unless_empty,
)

# The knots lie at quantiles, so that each of so many pieces holds an equal share of the rows.
_PIECES = 12


class _Knot(NamedTuple):
    """A point at which a curve bends."""

    value: float
    height: float


class Curve(Term):
    """Adds `heights` at `knots`, of which the first is 0, and `empty` for an empty cell."""

    kind: Literal["curve"] = "curve"
    knots: list[float]
    # The value that the fit imputes for an empty cell.
    fill: float
    heights: list[float]
    empty: float = 0

    @classmethod
    def of(cls, number: Numeric, values: Floats, weights: Floats) -> Self:
        """Returns a curve with knots for these rows, not yet fitted."""
        low = number.shown(number.minimum, ROUND_CEILING)
        high = number.shown(number.maximum, ROUND_FLOOR)
        cuts = rounded_quantiles(number, values, weights, _PIECES)
        inner = [cut for cut in cuts if low < cut < high]
        knots = sorted({low, *inner, high})
        return cls(
            inputs=(number.name,),
            knots=knots,
            fill=number.shown(number.median),
            heights=[0.0] * len(knots),
        )

    @property
    def width(self) -> int:
        return len(self.knots)

    def one(self, row: Values) -> float:
        value: float = row[self.inputs[0]]
        if math.isnan(value):
            return self.empty
        knots = self.knots
        heights = self.heights
        right = bisect_right(knots, value)
        if right == 0:
            return 0.0
        if right == len(knots):
            return heights[-1]
        left = right - 1
        share = (value - knots[left]) / (knots[right] - knots[left])
        return heights[left] + share * (heights[right] - heights[left])

    def many(self, columns: Values) -> Floats:
        values = columns[self.inputs[0]]
        heights = np.interp(values, self.knots, self.heights)
        return np.where(np.isnan(values), self.empty, heights)

    def design(self, columns: Values) -> list[Entry]:
        """Returns the hat basis, which splits each row between the knots on either side."""
        values = columns[self.inputs[0]]
        is_empty = np.isnan(values)
        imputed = np.where(is_empty, self.fill, values)
        # A position of 2.25 lies a quarter of the way from knot 2 to knot 3.
        positions = np.interp(imputed, self.knots, range(self.width))
        last_piece = self.width - 2
        left = np.minimum(positions.astype(np.int8), last_piece)
        right = left + 1
        # The first knot takes no share, since column 0 marks the empty cells.
        left_share = (left > 0) * (right - positions)
        right_share = positions - left
        entries = [Entry(left, left_share), Entry(right, right_share)]
        if is_empty.any():
            entries.insert(0, Entry(0, is_empty))
        return entries

    def penalty(self) -> Any:
        """Returns the precision of a prior: a random walk over the knots, on a straight line.

        With t as a knot's share of the way from the first to the last, the heights at knots j and k
        have the covariance min(j, k) + 4 * pieces * t[j] * t[k]. The shape is (width, width).
        """
        steps = np.arange(1, self.width)
        random_walk = np.minimum.outer(steps, steps)
        knots = np.array(self.knots)
        shares = (knots[1:] - knots[0]) / np.ptp(knots)
        straight_line = 4 * _PIECES * np.outer(shares, shares)
        penalty = np.eye(self.width)
        penalty[1:, 1:] = np.linalg.inv(random_walk + straight_line)
        return penalty

    def fitted(self, coefficients: Floats) -> Self:
        for_being_empty, *later_heights = coefficients.tolist()
        heights = [0.0, *later_heights]
        at_fill = float(np.interp(self.fill, self.knots, heights))
        return self.replacing(heights=heights, empty=at_fill + for_being_empty)

    def coefficients(self) -> Floats:
        for_being_empty = self.empty - np.interp(self.fill, self.knots, self.heights)
        return np.array([for_being_empty, *self.heights[1:]])

    def widened(self, rows: NewRows) -> Self:
        """Adds a flat piece at each end beyond which a piece's share of the new rows lies."""
        name = self.inputs[0]
        number = rows.features[name]
        assert isinstance(number, Numeric)
        cuts = rounded_quantiles(number, rows.values[name], rows.weights, _PIECES)
        curve = self
        if cuts and cuts[0] < self.knots[0]:
            lowest = number.shown(number.minimum, ROUND_CEILING)
            curve = curve._starting_at(min(cuts[0], lowest))
        if cuts and cuts[-1] > self.knots[-1]:
            highest = number.shown(number.maximum, ROUND_FLOOR)
            curve = curve._ending_at(max(cuts[-1], highest))
        return curve

    def _starting_at(self, knot: float) -> Self:
        """Returns the curve with a flat piece before its first knot."""
        precisions = list(self.precisions)
        precisions.insert(1, 0)  # The new coefficient is that of the former first knot.
        return self.replacing(
            knots=[knot, *self.knots],
            heights=[0, *self.heights],
            precisions=precisions,
        )

    def _ending_at(self, knot: float) -> Self:
        """Returns the curve with a flat piece after its last knot."""
        return self.replacing(
            knots=[*self.knots, knot],
            heights=[*self.heights, self.heights[-1]],
            precisions=[*self.precisions, 0],
        )

    def prior(self, variances: Floats, change: float) -> Any:
        """Assumes a move as smooth as the curve, with `change` as its mean variance at a knot."""
        curve_covariance = np.linalg.inv(self.penalty())
        mean_variance = curve_covariance.diagonal().mean()
        move_covariance = change * curve_covariance / mean_variance
        return np.linalg.inv(np.diag(variances) + move_covariance)

    def exported(self) -> Exported:
        curve = applying("numpy.interp", checked=True, xp=self.knots, fp=self.heights)
        for_empty_cells = applying("numpy.nan_to_num", checked=True, nan=self.empty)
        return Exported(in_turn(curve, for_empty_cells), weights=[1.0])

    def sql(self, row: SqlRow) -> str:
        name = self.inputs[0]
        curve = self._sql_at(row.number(name))
        return unless_empty(row, name, curve, double(self.empty))

    def _sql_at(self, number: str) -> str:
        """Returns the height at a number: a case for each piece, between the two flat ends."""
        knots = list(map(_Knot, self.knots, self.heights))
        first = knots[0]
        last = knots[-1]
        cases = [f"WHEN {number} <= {double(first.value)} THEN 0e0"]
        for left, right in pairwise(knots):
            height = _sql_between(left, right, number)
            cases.append(f"WHEN {number} <= {double(right.value)} THEN {height}")
        return f"CASE {' '.join(cases)} ELSE {double(last.height)} END"


def _sql_between(left: _Knot, right: _Knot, number: str) -> str:
    """Returns the height at a number, on the straight line through two knots."""
    slope = (right.height - left.height) / (right.value - left.value)
    run = f"{number} - {double(left.value)}"
    return f"{double(left.height)} + {double(slope)} * ({run})"
