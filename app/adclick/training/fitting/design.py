"""A dataset's values, the terms that can be made of them, and the matrices of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from adclick.ingest.dataset import Dataset
from adclick.model.inputs import Feature, Numeric
from adclick.model.terms import AnyTerm, Curve, Levels, Line, Pair
from adclick.model.terms.line import Scaler
from adclick.model.terms.pair import Side
from adclick.model.terms.term import Values

# Up to this many products, a dense step of the solver is quicker than a sparse one.
_DENSE_PRODUCTS = 20_000_000


@dataclass(frozen=True)
class Shape:
    """Which terms a model has, and for each kind the inverse of its penalty: scikit-learn's C."""

    c: float = 1
    curves: tuple[str, ...] = ()
    curve_c: float = 1 / 9
    pairs: tuple[tuple[str, str], ...] = ()
    pair_c: float = 1 / 9

    def c_of(self, term: AnyTerm) -> float:
        return {"curve": self.curve_c, "pair": self.pair_c}.get(term.kind, self.c)


class Design:
    """Each input's values in a dataset, from which it makes the terms of any shape."""

    def __init__(self, features: Sequence[Feature], data: Dataset, scaler: Scaler) -> None:
        self.data, self.scaler = data, scaler
        self.features = {feature.name: feature for feature in features}
        self.values: Values = {f.name: f.read_all(data.features[f.name])[0] for f in features}
        # Each is made once, so that a term's identity names its part of a matrix.
        self._main_term, self._pair = cache(self._new_main_term), cache(self._new_pair)
        self.side = cache(
            lambda name: Side.of(self.features[name], self.values[name], data.weights)
        )

    def on(self, data: Dataset) -> "Design":
        """The same inputs on other rows."""
        return self if data is self.data else Design([*self.features.values()], data, self.scaler)

    def terms(self, shape: Shape) -> list[AnyTerm]:
        main = [self._main_term(name, name in shape.curves) for name in self.features]
        return [*main, *(self._pair(*pair) for pair in shape.pairs)]

    def _new_main_term(self, name: str, curved: bool) -> AnyTerm:
        feature, values, weights = self.features[name], self.values[name], self.data.weights
        if not isinstance(feature, Numeric):
            return Levels.of(feature, values, weights)
        if curved and len((curve := Curve.of(feature, values, weights)).knots) > 2:
            return curve
        return Line.of(feature, values, weights, self.scaler)

    def _new_pair(self, first: str, second: str) -> Pair:
        sides = self.side(first), self.side(second)
        return Pair.of(sides, self.values, self.data.weights)


class Matrix:
    """The terms' columns side by side, after one for the intercept, and the penalty on them."""

    def __init__(self, blocks: Sequence[Any], penalties: Sequence[Any]) -> None:
        self.widths = [1, *(block.shape[1] for block in blocks)]
        rows = blocks[0].shape[0]
        blocks, penalties = [np.ones((rows, 1)), *blocks], [np.zeros((1, 1)), *penalties]
        if rows * sum(self.widths) ** 2 <= _DENSE_PRODUCTS:
            self.columns = np.hstack(list(map(_dense, blocks)))
            self._penalty = block_diag(*map(_dense, penalties))
        else:
            self.columns = stacked(blocks)
            self._penalty = sparse.block_diag(list(map(sparse.csr_array, penalties)), "csr")

    def penalty(self, cs: Sequence[float] = ()) -> Any:
        """Each term's part is divided by its C, where those are given."""
        if not cs:
            return self._penalty
        return self._penalty * np.repeat(1 / np.array([1, *cs]), self.widths)


def stacked(blocks: Sequence[Any]) -> Any:
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], "csr", float)
    return np.vstack([block.T for block in blocks]).T  # column by column is quicker to copy


def _dense(block: Any) -> Any:
    return block.toarray() if sparse.issparse(block) else block
