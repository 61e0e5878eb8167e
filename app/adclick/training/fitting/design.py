"""A dataset's values, and the terms that can be made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from adclick.model.arrays import Codes
from adclick.model.inputs import Feature, Numeric
from adclick.model.terms import AnyTerm, Curve, Levels, Line, Pair
from adclick.model.terms.line import Scaler
from adclick.model.terms.pair import Side
from adclick.model.terms.term import Values
from adclick.tables.dataset import Dataset

_MOST_PAIRED, _MOST_SCREENED_LEVELS = 40, 300


@dataclass(frozen=True)
class Shape:
    """A model's choice of terms, with each kind's inverse penalty, which is scikit-learn's C."""

    c: float = 1
    curves: tuple[str, ...] = ()
    curve_c: float = 1 / 9
    pairs: tuple[tuple[str, str], ...] = ()
    pair_c: float = 1 / 9

    def c_of(self, term: AnyTerm) -> float:
        return {"curve": self.curve_c, "pair": self.pair_c}.get(term.kind, self.c)


class Design:
    """Each input's values in a dataset, from which the terms of any shape are made."""

    def __init__(self, features: Sequence[Feature], data: Dataset, scaler: Scaler) -> None:
        self.data, self.scaler = data, scaler
        self.features = {feature.name: feature for feature in features}
        self.values: Values = {f.name: _values(f, data) for f in features}
        # Each term is made once, so that its identity can name its part of a matrix.
        self._main_term, self._pair = cache(self._new_main_term), cache(self._new_pair)
        self.side = cache(
            lambda name: Side.of(self.features[name], self.values[name], data.weights)
        )

    def on(self, data: Dataset) -> "Design":
        """Returns a design of the same inputs on other rows."""
        return self if data is self.data else Design([*self.features.values()], data, self.scaler)

    @cached_property
    def places_to_screen(self) -> dict[str, Codes]:
        """Returns each row's level or range in the most varied inputs, where pairs are sought."""
        places = {
            name: np.minimum(self.side(name).places(self.values), _MOST_SCREENED_LEVELS)
            for name in self.features
        }
        counts = {name: np.count_nonzero(np.bincount(places[name])) for name in places}
        varied = [name for name in sorted(counts, key=lambda n: -counts[n]) if counts[name] > 1]
        return {name: places[name] for name in places if name in varied[:_MOST_PAIRED]}

    def terms(self, shape: Shape) -> list[AnyTerm]:
        curves = set(shape.curves)
        main = [self._main_term(name, name in curves) for name in self.features]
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


def _values(feature: Feature, data: Dataset) -> Any:
    """Returns a feature's values, with codes in the smallest type, since a long table has many."""
    values = feature.read_all(data.features[feature.name])[0]
    if isinstance(feature, Numeric):
        return values
    return values.astype(np.min_scalar_type(len(feature.levels) + 1))
