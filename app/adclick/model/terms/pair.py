"""An interaction of two inputs, with a weight for each cell of their table.

Each input is a side of the table, on which a row has a place. A category's places are its codes.
A number's are its ranges, and then one for an empty cell. Two places make a cell.
"""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.inputs import Feature, Numeric
from adclick.model.record import Record
from adclick.model.steps import Step, applying, in_turn, one_hot, side_by_side
from adclick.model.terms.term import (
    FEWEST_LEVEL_ROWS,
    Average,
    Entry,
    Exported,
    Key,
    NewRows,
    SqlRow,
    Term,
    Values,
    double,
    rounded_quantiles,
    unless_empty,
)
from adclick.text import exact, ranges_between

# The places of both sides.
Cell = tuple[int, int]

# A number is usually cut into at most so many ranges.
RANGES = 5
# A cell's key is `first * _STRIDE + second`. No category has so many levels, so each is distinct.
_STRIDE = 2**21
# This stands for the former code of a level that inherits nothing.
_NO_CODE = -1
# So many rounds take nearly all of each side's own effect out of a pair's weights.
_BACKFITTING_ROUNDS = 10


class Side(Record):
    """One input of a pair. A row's place is its level's code, or its range between `edges`."""

    input: str
    edges: list[float] | None

    def __hash__(self) -> int:
        return hash((self.input, *(self.edges or ())))

    @classmethod
    def of(cls, feature: Feature, values: Any, weights: Floats, ranges: int = RANGES) -> Self:
        """Returns a side for these rows. A number is cut at its quantiles into up to `ranges`."""
        if not isinstance(feature, Numeric):
            return cls(input=feature.name, edges=None)
        # Each range ends just above its edge, so a number that is mostly 0 is still parted.
        cuts = rounded_quantiles(feature, values, weights, ranges)
        edges = [cut for cut in cuts if cut < feature.maximum]
        return cls(input=feature.name, edges=edges)

    def names(self, feature: Feature) -> list[str]:
        """Returns a phrase for each place, such as "is empty", except that of the pooled levels."""
        if not isinstance(feature, Numeric):
            levels = [f"is {level}" for level in feature.levels]
            return [*levels, "is empty"]
        if not self.edges:
            return ["is filled", "is empty"]
        edges = [exact(edge) for edge in self.edges]
        return [f"is {place}" for place in [*ranges_between(edges), "empty"]]

    def size(self, feature: Feature) -> int:
        """Returns how many places there are."""
        if isinstance(feature, Numeric):
            ranges = len(self.edges or ()) + 1
            return ranges + 1  # An empty cell has a place too.
        return len(feature.levels) + 2  # So have an empty cell and the pooled levels.

    def place(self, row: Values) -> int:
        value = row[self.input]
        if self.edges is None:
            return int(value)
        if math.isnan(value):
            return len(self.edges) + 1
        return bisect_left(self.edges, value)

    def places(self, columns: Values) -> Codes:
        values: Codes = columns[self.input]
        if self.edges is None:
            return np.asarray(values, np.intp)
        # NaN sorts after infinity, so an empty cell gets the last place.
        return np.array([*self.edges, math.inf]).searchsorted(values)

    def step(self) -> Step:
        """Returns the pipeline's step that does as `places` does."""
        if self.edges is None:
            return applying("numpy.asarray")
        return applying("numpy.digitize", checked=True, bins=[*self.edges, math.inf], right=True)

    def sql(self, row: SqlRow) -> Key:
        """Returns the place in SQL. A number's is the count of the edges below it."""
        if self.edges is None:
            return row.code(self.input)
        number = row.number(self.input)
        above = [f"CASE WHEN {number} > {double(edge)} THEN 1 ELSE 0 END" for edge in self.edges]
        place = " + ".join(above) or "0"
        empty_place = len(self.edges) + 1
        place_or_empty = unless_empty(row, self.input, place, empty_place)
        return row.as_code(place_or_empty, count=empty_place + 1)

    def penalty(self, size: int) -> Any:
        """Returns the penalty on the first `size` places, of the shape (size, size).

        Levels get a ridge. Ranges get D'D + I / ranges, where D takes first differences, so that
        adjacent ones are tied.
        """
        from scipy import sparse

        if self.edges is None:
            return sparse.eye_array(size)
        ranges = len(self.edges) + 1
        ridge = np.eye(ranges) / ranges
        differences = np.diff(np.eye(ranges), axis=0)
        penalty = np.eye(ranges + 1)  # The last place, an empty cell's, is tied to none.
        penalty[:-1, :-1] = differences.T @ differences + ridge
        return penalty[:size, :size]


class Pair(Term):
    """Adds a weight for each of `cells`, which hold a place on both sides. Others add nothing."""

    kind: Literal["pair"] = "pair"
    sides: tuple[Side, Side]
    cells: list[Cell]
    weights: list[float]

    @classmethod
    def of(cls, sides: tuple[Side, Side], columns: Values, weights: Floats) -> Self:
        """Returns a pair with the cells that these rows fill, not yet fitted."""
        keys, cell_of_row = np.unique(_keys_of_rows(sides, columns), return_inverse=True)
        has_a_category = any(side.edges is None for side in sides)
        if has_a_category:
            rows_in_cell = np.bincount(cell_of_row, weights)
            keys = keys[rows_in_cell >= FEWEST_LEVEL_ROWS]
        cells = [divmod(key, _STRIDE) for key in keys.tolist()]
        if not cells:  # A term needs at least one coefficient.
            cells = [(0, 0)]
        inputs = tuple(side.input for side in sides)
        return cls(inputs=inputs, sides=sides, cells=cells, weights=[0.0] * len(cells))

    @property
    def width(self) -> int:
        return len(self.cells)

    @cached_property
    def _weights_by_cell(self) -> dict[Cell, float]:
        return dict(zip(self.cells, self.weights, strict=True))

    @property
    def _precisions_by_cell(self) -> dict[Cell, float]:
        return dict(zip(self.cells, self.precisions, strict=True))

    # These two are buffers, since a cached NumPy array would break the term's `==`.
    @cached_property
    def _keys(self) -> "array[int]":
        """Returns the cells' keys, which ascend."""
        return array("q", [first * _STRIDE + second for first, second in self.cells])

    @cached_property
    def _table(self) -> "array[float]":
        return array("d", self.weights)

    def one(self, row: Values) -> float:
        first, second = self.sides
        cell = first.place(row), second.place(row)
        return self._weights_by_cell.get(cell, 0.0)

    def many(self, columns: Values) -> Floats:
        indices, has_cell = self._find(columns)
        added: Floats = np.frombuffer(self._table)[indices] * has_cell
        return added

    def strength(self, columns: Values, weights: Floats) -> float:
        """Returns how far the two inputs together move these rows' log-odds, beyond each alone.

        That is the standard deviation of the weights, once backfitting has taken out the mean at
        each place of either side. Rows whose cell has no weight count as unmoved.
        """
        indices, has_cell = self._find(columns)
        shares = np.bincount(indices, weights * has_cell, self.width) / weights.sum()
        places_by_side = np.array(self.cells).T
        joint = self.coefficients()
        for _ in range(_BACKFITTING_ROUNDS):
            for places in places_by_side:
                totals = np.bincount(places, shares * joint)
                place_shares = np.bincount(places, shares)
                means = np.divide(totals, place_shares, out=totals, where=place_shares > 0)
                joint -= means[places]
        return math.sqrt(shares @ joint**2)

    def design(self, columns: Values) -> list[Entry]:
        indices, has_cell = self._find(columns)
        smallest_type = np.min_scalar_type(self.width)
        return [Entry(column=indices.astype(smallest_type), value=has_cell)]

    def penalty(self) -> Any:
        """Returns the Kronecker product of the sides' penalties, at the cells that have weights."""
        from scipy import sparse

        first, second = self.sides
        if first.edges is None and second.edges is None:
            return super().penalty()
        first_places, second_places = np.array(self.cells).T
        first_size = first_places.max() + 1
        second_size = second_places.max() + 1
        whole_table = sparse.kron(first.penalty(first_size), second.penalty(second_size), "csr")
        kept = first_places * second_size + second_places
        return whole_table[kept][:, kept]

    def fitted(self, coefficients: Floats) -> Self:
        return self.replacing(weights=coefficients.tolist())

    def coefficients(self) -> Floats:
        return np.array(self.weights)

    def widened(self, rows: NewRows) -> Self:
        """Adds cells for the new rows. A level that leaves the pool starts with the pool's."""
        weights = self._weights_by_cell
        precisions = self._precisions_by_cell
        for side, name in enumerate(self.inputs):
            former_codes = rows.former_codes.get(name)
            if former_codes is None:  # A number keeps its ranges.
                continue
            weights = _recoded(weights, side, former_codes)
            precisions = _recoded(precisions, side, _known_codes(former_codes))
        filled_cells = self.of(self.sides, rows.values, rows.weights).cells
        weights = dict.fromkeys(filled_cells, 0.0) | weights
        return self._with_cells(weights, precisions)

    def averaging(self, name: str, average: Average) -> Self:
        side = self.inputs.index(name)
        shares = average.shares.tolist()
        weights: dict[Cell, float] = defaultdict(float)
        for cell, weight in self._weights_by_cell.items():
            code = cell[side]
            if code not in average.unseen:
                weights[cell] = weight
            for unseen_code in average.unseen:
                unseen_cell = _moved(cell, side, unseen_code)
                weights[unseen_cell] += shares[code] * weight
        return self._with_cells(weights, self._precisions_by_cell)

    def exported(self) -> Exported:
        first, second = self.sides
        to_places = side_by_side([first.step(), second.step()], columns=[[0], [1]])
        to_key = applying("numpy.dot", checked=True, b=[[_STRIDE], [1]])
        to_cells = one_hot(self._keys.tolist())
        return Exported(in_turn(to_places, to_key, to_cells), self.weights)

    def sql(self, row: SqlRow) -> str:
        first, second = self.sides
        table: dict[Any, float] = self._weights_by_cell
        return row.look_up(table, first.sql(row), second.sql(row))

    def _with_cells(self, weights: dict[Cell, float], precisions: dict[Cell, float]) -> Self:
        cells = sorted(weights)
        return self.replacing(
            cells=cells,
            weights=[weights[cell] for cell in cells],
            precisions=[precisions.get(cell, 0) for cell in cells],
        )

    def _find(self, columns: Values) -> tuple[Codes, Bools]:
        """Returns each row's index among the cells, and whether it has a cell at all."""
        keys = np.frombuffer(self._keys, np.int64)
        wanted = _keys_of_rows(self.sides, columns)
        # Without the last key, the search gives a valid index even for a key past all of them.
        indices = keys[:-1].searchsorted(wanted)
        return indices, keys[indices] == wanted


def _keys_of_rows(sides: tuple[Side, Side], columns: Values) -> Codes:
    first, second = sides
    return first.places(columns) * _STRIDE + second.places(columns)


def _known_codes(former_codes: Codes) -> Codes:
    """Returns the former codes, but none for a level that left the pool: nothing is known of it."""
    pool_code = former_codes[-1]
    has_left_pool = former_codes == pool_code
    has_left_pool[-1] = False  # This is the pool itself.
    return np.where(has_left_pool, _NO_CODE, former_codes)


def _recoded(by_cell: dict[Cell, float], side: int, former_codes: Codes) -> dict[Cell, float]:
    """Returns the figures under one side's new codes, of which several may share a former one."""
    new_codes = defaultdict(list)
    for code, former in enumerate(former_codes.tolist()):
        new_codes[former].append(code)
    recoded = {}
    for cell, figure in by_cell.items():
        for code in new_codes[cell[side]]:
            recoded[_moved(cell, side, code)] = figure
    return recoded


def _moved(cell: Cell, side: int, place: int) -> Cell:
    """Returns the cell with another place on side 0 or 1."""
    first, second = cell
    return (place, second) if side == 0 else (first, place)
