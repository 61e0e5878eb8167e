"""A number as a straight line.

A fit sees the scaled value, (value - center) / scale, and finds its slope. Where cells can be
empty, it imputes `fill` and has a second coefficient, for a missing indicator. So:

    weight = slope / scale
    empty = weight * (fill - center) + the indicator's coefficient
"""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from adclick.model.arrays import Floats, are_alike
from adclick.model.inputs import Numeric, rounded
from adclick.model.steps import Step, applying, in_turn, side_by_side
from adclick.model.terms.term import (
    Entry,
    Exported,
    NewRows,
    SqlRow,
    Term,
    Values,
    double,
    unless_empty,
)

Scaler = Literal["standard", "minmax"]


class Line(Term):
    """Adds `weight * (value - center)` to the log-odds, and `empty` for an empty cell."""

    kind: Literal["line"] = "line"
    scaler: Scaler
    center: float
    scale: float
    # The value that the fit imputes for an empty cell, or None where training saw no empty cell.
    fill: float | None
    weight: float = 0
    empty: float = 0

    @classmethod
    def of(cls, number: Numeric, values: Floats, weights: Floats, scaler: Scaler) -> Self:
        """Returns a line that is scaled to these rows, and not yet fitted."""
        fill = number.median if number.accepts_null else None
        if are_alike(number.minimum, number.maximum):
            center = number.minimum
            scale = 1.0
        elif scaler == "minmax":
            center = number.minimum
            scale = number.maximum - number.minimum
        else:
            if fill is not None:
                values = np.nan_to_num(values, nan=fill)
            center = np.average(values, weights=weights)
            variance = np.average(np.square(values - center), weights=weights)
            scale = math.sqrt(variance) or 1
        return cls(inputs=(number.name,), scaler=scaler, center=center, scale=scale, fill=fill)

    @property
    def width(self) -> int:
        return 1 if self.fill is None else 2

    def one(self, row: Values) -> float:
        value: float = row[self.inputs[0]]
        if math.isnan(value):
            return self.empty
        return self.weight * (value - self.center)

    def many(self, columns: Values) -> Floats:
        values = columns[self.inputs[0]]
        added: Floats = values - self.center
        added *= self.weight
        # Recorded rows may have gaps even where there is no `fill`.
        added[np.isnan(values)] = self.empty
        return added

    def design(self, columns: Values) -> list[Entry]:
        values: Floats = columns[self.inputs[0]]
        if self.fill is None:
            return [Entry(0, (values - self.center) / self.scale)]
        is_empty = np.isnan(values)
        imputed = np.where(is_empty, self.fill, values)
        scaled = (imputed - self.center) / self.scale
        # The indicator is not scaled: for a single blank it would be huge, and `null` would score
        # wildly.
        return [Entry(0, scaled), Entry(1, is_empty)]

    def fitted(self, coefficients: Floats) -> Self:
        slope = float(coefficients[0])
        weight = slope / self.scale
        if self.fill is None:
            return self.replacing(weight=weight, empty=0.0)
        at_fill = weight * (self.fill - self.center)
        for_being_empty = float(coefficients[1])
        return self.replacing(weight=weight, empty=at_fill + for_being_empty)

    def coefficients(self) -> Floats:
        slope = self.weight * self.scale
        if self.fill is None:
            return np.array([slope])
        at_fill = self.weight * (self.fill - self.center)
        for_being_empty = self.empty - at_fill
        return np.array([slope, for_being_empty])

    def widened(self, rows: NewRows) -> Self:
        name = self.inputs[0]
        number = rows.features[name]
        has_learned = self.weight or self.empty or any(self.precisions)
        if isinstance(number, Numeric) and not has_learned:
            # A declared number gets its scale from its first rows.
            line = self.of(number, rows.values[name], rows.weights, self.scaler)
            return line.replacing(precisions=[0] * line.width)
        return self.taking_empty_cells() if number.accepts_null else self

    def taking_empty_cells(self) -> Self:
        """Returns the line with a `fill`. Where training saw no empty cell, that is the center."""
        if self.fill is not None:
            return self
        precisions = [*self.precisions, 0] if self.precisions else []
        return self.replacing(fill=self.center, precisions=precisions)

    def exported(self) -> Exported:
        scaler = scaler_of([self])
        slope = self.weight * self.scale
        if self.fill is None:
            return Exported(scaler, [slope])
        # An empty cell is put at the center, where the line adds nothing.
        imputer = applying("numpy.nan_to_num", checked=True, nan=self.center)
        indicator = applying("numpy.isnan")
        step = side_by_side([in_turn(imputer, scaler), indicator], columns=[[0], [0]])
        return Exported(step, [slope, self.empty])

    def sql(self, row: SqlRow) -> str:
        name = self.inputs[0]
        centered = f"{row.number(name)} - {double(self.center)}"
        line = f"{double(self.weight)} * ({centered})"
        return unless_empty(row, name, line, double(self.empty))

    def rounded(self) -> tuple[Self, float]:
        center = rounded(self.center)
        shift = self.weight * (center - self.center)
        shown = {
            "center": center,
            "scale": rounded(self.scale),
            "fill": None if self.fill is None else rounded(self.fill),
            "empty": self.empty - shift,
        }
        return self.model_copy(update=shown), shift


def scaler_of(lines: Sequence[Line]) -> Step:
    """Returns the fitted scaler that has a column for each of these lines."""
    centers = [line.center for line in lines]
    scales = [line.scale for line in lines]
    if lines[0].scaler == "standard":
        variances = [scale * scale for scale in scales]
        learned = {"mean_": centers, "scale_": scales, "var_": variances}
        return Step("preprocessing.StandardScaler", learned=learned)
    learned = {
        "data_min_": centers,
        "data_max_": [line.center + line.scale for line in lines],
        "data_range_": scales,
        "min_": [-line.center / line.scale for line in lines],
        "scale_": [1 / scale for scale in scales],
    }
    return Step("preprocessing.MinMaxScaler", learned=learned)
