"""A number as a linear spline: straight between its knots, and flat beyond them."""

import math
from bisect import bisect_right
from decimal import ROUND_CEILING, ROUND_FLOOR
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from adclick.model.arrays import Floats
from adclick.model.inputs import Numeric
from adclick.model.steps import Step, applying, in_turn
from adclick.model.terms.term import (
    Entry,
    NewRows,
    SqlRow,
    Term,
    Values,
    double,
    rounded_quantiles,
)

_PIECES = 12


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
        low = number.shown(number.minimum, ROUND_CEILING)
        high = number.shown(number.maximum, ROUND_FLOOR)
        inner = (
            knot
            for knot in rounded_quantiles(number, values, weights, _PIECES)
            if low < knot < high
        )
        knots = sorted({low, *inner, high})
        heights = [0.0] * len(knots)
        return cls(
            inputs=(number.name,), knots=knots, fill=number.shown(number.median), heights=heights
        )

    @property
    def width(self) -> int:
        return len(self.knots)

    def one(self, row: Values) -> float:
        value: float = row[self.inputs[0]]
        if math.isnan(value):
            return self.empty
        knots, heights = self.knots, self.heights
        right = bisect_right(knots, value)
        if right in (0, len(knots)):
            return heights[-1] if right else 0.0
        share = (value - knots[right - 1]) / (knots[right] - knots[right - 1])
        return heights[right - 1] + share * (heights[right] - heights[right - 1])

    def many(self, columns: Values) -> Floats:
        values = columns[self.inputs[0]]
        return np.where(np.isnan(values), self.empty, np.interp(values, self.knots, self.heights))

    def design(self, columns: Values) -> list[Entry]:
        """Splits each row between the knots on either side. Column 0 marks the empty cells."""
        is_empty, count = np.isnan(values := columns[self.inputs[0]]), self.width
        places = np.interp(np.where(is_empty, self.fill, values), self.knots, range(count))
        left = np.minimum(places.astype(np.int8), count - 2)
        split: list[Entry] = [(left, (left > 0) * (left + 1 - places)), (left + 1, places - left)]
        return [(0, is_empty), *split] if is_empty.any() else split

    def penalty(self) -> Any:
        """Returns the precision of a prior: a random walk over the knots, on a straight line."""
        steps, knots = np.arange(1, self.width), np.array(self.knots)
        line = (knots[1:] - knots[0]) / np.ptp(knots)
        prior = np.minimum.outer(steps, steps) + 4 * _PIECES * np.outer(line, line)
        penalty = np.eye(self.width)
        penalty[1:, 1:] = np.linalg.inv(prior)
        return penalty

    def fitted(self, coefficients: Floats) -> Self:
        for_being_empty, *rest = coefficients.tolist()
        heights = [0.0, *rest]
        empty = float(np.interp(self.fill, self.knots, heights)) + for_being_empty
        return self.replacing(heights=heights, empty=empty)

    def coefficients(self) -> Floats:
        for_being_empty = self.empty - np.interp(self.fill, self.knots, self.heights)
        return np.array([for_being_empty, *self.heights[1:]])

    def widened(self, rows: NewRows) -> Self:
        """Adds a flat piece at each end beyond which a piece's share of the new rows lies."""
        number, values = rows.features[self.inputs[0]], rows.values[self.inputs[0]]
        assert isinstance(number, Numeric)
        knots, heights, precisions = list(self.knots), list(self.heights), list(self.precisions)
        cuts = rounded_quantiles(number, values, rows.weights, _PIECES)
        if cuts and cuts[0] < knots[0]:
            knots.insert(0, min(cuts[0], number.shown(number.minimum, ROUND_CEILING)))
            heights.insert(0, 0)
            precisions.insert(1, 0)
        if cuts and cuts[-1] > knots[-1]:
            knots.append(max(cuts[-1], number.shown(number.maximum, ROUND_FLOOR)))
            heights.append(heights[-1])
            precisions.append(0)
        return self.replacing(knots=knots, heights=heights, precisions=precisions)

    def prior(self, variances: Floats, change: float) -> Any:
        """Assumes a move as smooth as the curve, with `change` as its mean variance at a knot."""
        smooth = np.linalg.inv(self.penalty())
        return np.linalg.inv(np.diag(variances) + change * smooth / smooth.diagonal().mean())

    def exported(self) -> tuple[Step, list[float]]:
        curve = applying("numpy.interp", True, xp=self.knots, fp=self.heights)
        return in_turn(curve, applying("numpy.nan_to_num", True, nan=self.empty)), [1.0]

    def sql(self, row: SqlRow) -> str:
        number = row.number(name := self.inputs[0])
        cases = [f"WHEN {number} <= {double(self.knots[0])} THEN 0e0"]
        for (left, start), (right, end) in pairwise(zip(self.knots, self.heights, strict=True)):
            rise = f"{double((end - start) / (right - left))} * ({number} - {double(left)})"
            cases.append(f"WHEN {number} <= {double(right)} THEN {double(start)} + {rise}")
        curve = f"CASE {' '.join(cases)} ELSE {double(self.heights[-1])} END"
        return f"CASE WHEN {row.has_number(name)} THEN {curve} ELSE {double(self.empty)} END"
