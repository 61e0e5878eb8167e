"""A number as a straight line."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from adclick.model.arrays import Floats, are_alike
from adclick.model.inputs import Numeric, rounded
from adclick.model.steps import Step, applying, in_turn, side_by_side
from adclick.model.terms.term import Entry, NewRows, SqlRow, Term, Values, double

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
        center, scale = number.minimum, number.maximum - number.minimum
        if are_alike(number.minimum, number.maximum):
            scale = 1
        elif scaler == "standard":
            values = np.nan_to_num(values, nan=number.median) if number.accepts_null else values
            center = np.average(values, weights=weights)
            scale = math.sqrt(np.average(np.square(values - center), weights=weights))
        fill = number.median if number.accepts_null else None
        return cls(inputs=(number.name,), scaler=scaler, center=center, scale=scale or 1, fill=fill)

    @property
    def width(self) -> int:
        return 1 if self.fill is None else 2

    def one(self, row: Values) -> float:
        value: float = row[self.inputs[0]]
        return self.empty if math.isnan(value) else self.weight * (value - self.center)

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
            return [(0, (values - self.center) / self.scale)]
        is_empty = np.isnan(values)
        scaled = (np.where(is_empty, self.fill, values) - self.center) / self.scale
        # The indicator is not scaled: for a single blank it would be huge, and `null` would score
        # wildly.
        return [(0, scaled), (1, is_empty)]

    def fitted(self, coefficients: Floats) -> Self:
        slope, *for_being_empty = coefficients.tolist()
        weight = slope / self.scale
        empty = (
            0.0 if self.fill is None else weight * (self.fill - self.center) + for_being_empty[0]
        )
        return self.replacing(weight=weight, empty=empty)

    def coefficients(self) -> Floats:
        slope = self.weight * self.scale
        if self.fill is None:
            return np.array([slope])
        return np.array([slope, self.empty - self.weight * (self.fill - self.center)])

    def widened(self, rows: NewRows) -> Self:
        number, values = rows.features[self.inputs[0]], rows.values[self.inputs[0]]
        if isinstance(number, Numeric) and not (self.weight or self.empty or any(self.precisions)):
            # A declared number gets its scale from its first rows.
            line = self.of(number, values, rows.weights, self.scaler)
            return line.replacing(precisions=[0] * line.width)
        return self.taking_empty_cells() if number.accepts_null else self

    def taking_empty_cells(self) -> Self:
        """Returns the line with a `fill`. Where training saw no empty cell, that is the center."""
        if self.fill is not None:
            return self
        return self.replacing(
            fill=self.center, precisions=self.precisions and [*self.precisions, 0]
        )

    def exported(self) -> tuple[Step, list[float]]:
        if self.fill is None:
            return scaler_of([self]), [self.weight * self.scale]
        line = in_turn(applying("numpy.nan_to_num", True, nan=self.center), scaler_of([self]))
        step = side_by_side((line, [0]), (applying("numpy.isnan"), [0]))
        return step, [self.weight * self.scale, self.empty]

    def sql(self, row: SqlRow) -> str:
        name = self.inputs[0]
        line = f"{double(self.weight)} * ({row.number(name)} - {double(self.center)})"
        return f"CASE WHEN {row.has_number(name)} THEN {line} ELSE {double(self.empty)} END"

    def rounded(self) -> tuple[Self, float]:
        center = rounded(self.center)
        shift = self.weight * (center - self.center)
        fill = self.fill and rounded(self.fill)
        shown = {"center": center, "scale": rounded(self.scale), "fill": fill}
        return self.model_copy(update={**shown, "empty": self.empty - shift}), shift


def scaler_of(lines: Sequence[Line]) -> Step:
    centers, scales = [line.center for line in lines], [line.scale for line in lines]
    if lines[0].scaler == "standard":
        learned = {"mean_": centers, "scale_": scales, "var_": [scale * scale for scale in scales]}
        return Step("preprocessing.StandardScaler", learned=learned)
    learned = {
        "data_min_": centers,
        "data_max_": [line.center + line.scale for line in lines],
        "data_range_": scales,
        "min_": [-line.center / line.scale for line in lines],
        "scale_": [1 / scale for scale in scales],
    }
    return Step("preprocessing.MinMaxScaler", learned=learned)
