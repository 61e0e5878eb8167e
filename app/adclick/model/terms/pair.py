"""An interaction of two inputs, with a weight for each cell of their table."""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Feature, Numeric
from adclick.model.record import Record
from adclick.model.steps import Step, applying, in_turn, one_hot, side_by_side
from adclick.model.terms.term import (
    FEWEST_LEVEL_ROWS,
    Average,
    Entry,
    Key,
    NewRows,
    SqlRow,
    Term,
    Values,
    double,
    rounded_quantiles,
)
from adclick.text import exact

# The places of both sides.
Cell = tuple[int, int]

_RANGES = 5
# This is more than any category has levels, so that two places make one key.
_STRIDE = 2**21


class Side(Record):
    """One input of a pair. A row's place is its level's code, or its range between `edges`."""

    input: str
    edges: list[float] | None

    @classmethod
    def of(cls, feature: Feature, values: Any, weights: Floats) -> Self:
        if not isinstance(feature, Numeric):
            return cls(input=feature.name, edges=None)
        # Each range ends just above its edge, so a number that is mostly 0 is still parted.
        cuts = rounded_quantiles(feature, values, weights, _RANGES)
        return cls(input=feature.name, edges=[cut for cut in cuts if cut < feature.maximum])

    def names(self, feature: Feature) -> list[str]:
        """Returns a phrase for each place, such as "is empty", except that of the pooled levels."""
        if not isinstance(feature, Numeric):
            return [*(f"is {level}" for level in feature.levels), "is empty"]
        if not (edges := list(map(exact, self.edges or ()))):
            return ["is filled", "is empty"]
        between = (f"is over {low}, up to {high}" for low, high in pairwise(edges))
        return [f"is up to {edges[0]}", *between, f"is over {edges[-1]}", "is empty"]

    def place(self, row: Values) -> int:
        value = row[self.input]
        if self.edges is None:
            return int(value)
        return len(self.edges) + 1 if math.isnan(value) else bisect_left(self.edges, value)

    def places(self, columns: Values) -> Codes:
        values: Codes = columns[self.input]
        if self.edges is None:
            return np.asarray(values, np.intp)
        return np.digitize(values, [*self.edges, math.inf], right=True)

    def step(self) -> Step:
        if self.edges is None:
            return applying("numpy.asarray")
        return applying("numpy.digitize", True, bins=[*self.edges, math.inf], right=True)

    def sql(self, row: SqlRow) -> Key:
        if self.edges is None:
            return row.code(self.input)
        number, edges = row.number(self.input), self.edges
        above = (f"CASE WHEN {number} > {double(edge)} THEN 1 ELSE 0 END" for edge in edges)
        place = " + ".join(above) or "0"
        return f"CASE WHEN {row.has_number(self.input)} THEN {place} ELSE {len(edges) + 1} END"

    def penalty(self, places: Codes) -> Any:
        """Returns the penalty up to the last of `places`. It ties adjacent ranges, not levels."""
        from scipy import sparse

        if self.edges is None:
            return sparse.eye_array(places.max() + 1)
        ranges = len(self.edges) + 1
        penalty, steps = np.eye(ranges + 1), np.diff(np.eye(ranges), axis=0)
        penalty[:-1, :-1] = steps.T @ steps + np.eye(ranges) / ranges
        return penalty[: places.max() + 1, : places.max() + 1]


class Pair(Term):
    """Adds a weight for each of `cells`, which hold a place on both sides. Others add nothing."""

    kind: Literal["pair"] = "pair"
    sides: tuple[Side, Side]
    cells: list[Cell]
    weights: list[float]

    @classmethod
    def of(cls, sides: tuple[Side, Side], columns: Values, weights: Floats) -> Self:
        first, second = (side.places(columns) for side in sides)
        keys, codes = np.unique(first * _STRIDE + second, return_inverse=True)
        if any(side.edges is None for side in sides):
            keys = keys[np.bincount(codes, weights) >= FEWEST_LEVEL_ROWS]
        cells = [divmod(key, _STRIDE) for key in keys.tolist()] or [(0, 0)]
        inputs = tuple(side.input for side in sides)
        return cls(inputs=inputs, sides=sides, cells=cells, weights=[0.0] * len(cells))

    @property
    def width(self) -> int:
        return len(self.cells)

    @cached_property
    def _by_cell(self) -> dict[Cell, float]:
        return dict(zip(self.cells, self.weights, strict=True))

    @cached_property
    def _tables(self) -> tuple["array[int]", "array[float]"]:
        keys = array("q", [first * _STRIDE + second for first, second in self.cells])
        return keys, array("d", self.weights)

    def one(self, row: Values) -> float:
        first, second = self.sides
        return self._by_cell.get((first.place(row), second.place(row)), 0.0)

    def many(self, columns: Values) -> Floats:
        cells, found = self._find(columns)
        added: Floats = np.frombuffer(self._tables[1])[cells] * found
        return added

    def design(self, columns: Values) -> list[Entry]:
        cells, found = self._find(columns)
        return [(cells.astype(np.min_scalar_type(self.width)), found)]

    def penalty(self) -> Any:
        from scipy import sparse

        if all(side.edges is None for side in self.sides):
            return super().penalty()
        first, second = np.array(self.cells).T
        grid = sparse.kron(self.sides[0].penalty(first), self.sides[1].penalty(second), "csr")
        cells = first * (second.max() + 1) + second
        return grid[cells][:, cells]

    def fitted(self, coefficients: Floats) -> Self:
        return self.replacing(weights=coefficients.tolist())

    def coefficients(self) -> Floats:
        return np.array(self.weights)

    def widened(self, rows: NewRows) -> Self:
        """Adds cells for the new rows. A level that leaves the pool starts with the pool's."""
        weights, precisions = self._by_cell, dict(zip(self.cells, self.precisions, strict=True))
        for side, name in enumerate(self.inputs):
            if (former := rows.former_codes.get(name)) is not None:
                has_left_pool = np.append(former[:-1] == former[-1], False)
                weights = _recoded(weights, side, former)
                precisions = _recoded(precisions, side, np.where(has_left_pool, -1, former))
        new_cells = self.of(self.sides, rows.values, rows.weights).cells
        return self._holding(dict.fromkeys(new_cells, 0.0) | weights, precisions)

    def averaging(self, name: str, average: Average) -> Self:
        side, shares = self.inputs.index(name), average.shares.tolist()
        weights: dict[Cell, float] = defaultdict(float)
        for cell, weight in self._by_cell.items():
            if cell[side] not in average.unseen:
                weights[cell] = weight
            for code in average.unseen:
                weights[_moved(cell, side, code)] += shares[cell[side]] * weight
        return self._holding(weights, dict(zip(self.cells, self.precisions, strict=True)))

    def exported(self) -> tuple[Step, list[float]]:
        places = side_by_side(*((side.step(), [n]) for n, side in enumerate(self.sides)))
        key = applying("numpy.dot", True, b=[[_STRIDE], [1]])
        return in_turn(places, key, one_hot(self._tables[0].tolist())), self.weights

    def sql(self, row: SqlRow) -> str:
        table: dict[Any, float] = self._by_cell
        return row.look_up(table, *(side.sql(row) for side in self.sides))

    def _holding(self, weights: dict[Cell, float], precisions: dict[Cell, float]) -> Self:
        cells = sorted(weights)
        return self.replacing(
            cells=cells,
            weights=[weights[cell] for cell in cells],
            precisions=[precisions.get(cell, 0) for cell in cells],
        )

    def _find(self, columns: Values) -> tuple[Codes, Any]:
        """Returns each row's index among the cells, and whether it has a cell at all."""
        first, second = self.sides
        keys = np.frombuffer(self._tables[0], np.int64)
        wanted = first.places(columns) * _STRIDE + second.places(columns)
        cells = keys[:-1].searchsorted(wanted)
        return cells, keys[cells] == wanted


def _recoded(by_cell: dict[Cell, float], side: int, former_codes: Codes) -> dict[Cell, float]:
    """Returns the figures under one side's new codes, of which several may share a former one."""
    new_codes = defaultdict(list)
    for code, former in enumerate(former_codes.tolist()):
        new_codes[former].append(code)
    return {
        _moved(cell, side, code): figure
        for cell, figure in by_cell.items()
        for code in new_codes[cell[side]]
    }


def _moved(cell: Cell, side: int, place: int) -> Cell:
    return (cell[0], place) if side else (place, cell[1])
