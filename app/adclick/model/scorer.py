"""A fitted pipeline folded into plain weights: one row, many rows, and each feature's part."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adclick.model.arrays import Bools, Column, Floats
from adclick.model.inputs import EMPTY_LEVEL, Categorical, Feature, Numeric, Value, level_of
from adclick.model.record import Record


class Slope(Record):
    """A number adds `weight * (value - center)` to the log-odds, and an empty cell adds `empty`."""

    center: float
    weight: float
    empty: float


class LevelWeights(Record):
    """A category adds its level's weight to the log-odds, and any other level adds `other`."""

    levels: dict[str, float]
    other: float


class Parameters(Record):
    intercept: float
    numeric: dict[str, Slope]
    categorical: dict[str, LevelWeights]


def sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds)) if log_odds > -700 else 0.0


def odds(log_odds: float) -> float | None:
    """None where a float cannot hold them."""
    return math.exp(log_odds) if abs(log_odds) < 700 else None


class _NumberTerm:
    def __init__(self, feature: Numeric, slope: Slope) -> None:
        # Or a caller could search for the exact ends, each of which is a visitor's value.
        shown = feature.rounded()
        self._low, self._high = shown.minimum, shown.maximum
        self._center, self._weight, self._empty = slope.center, slope.weight, slope.empty

    def one(self, value: Any) -> tuple[float, bool]:
        """The value's log-odds, and whether it lies outside what training saw."""
        if value is None:
            return self._empty, False
        return self._weight * (value - self._center), not self._low <= value <= self._high

    def many(self, column: Column) -> tuple[Floats, Bools]:
        values = np.asarray(column, dtype=np.float64)
        log_odds = np.where(np.isnan(values), self._empty, self._weight * (values - self._center))
        return log_odds, (values < self._low) | (values > self._high)


class _CategoryTerm:
    def __init__(self, feature: Categorical, weights: LevelWeights) -> None:
        self._unseen = weights.other, True
        self._empty = weights.levels.get(EMPTY_LEVEL, weights.other), not feature.accepts_null
        self._exact = {level: (weights.levels[level], False) for level in feature.levels}
        self._any_case = {level.casefold(): term for level, term in self._exact.items()}

    def one(self, value: Any) -> tuple[float, bool]:
        if term := self._exact.get(value):
            return term
        level = level_of(value)
        return self._empty if level is None else self._any_case.get(level.casefold(), self._unseen)

    def many(self, column: Column) -> tuple[Floats, Bools]:
        terms = np.fromiter(map(self.one, column), dtype="f8,?", count=len(column))
        return terms["f0"], terms["f1"]


class Scorer:
    """Gives the pipeline's probabilities without pandas or scikit-learn."""

    def __init__(self, features: Sequence[Feature], parameters: Parameters) -> None:
        self._intercept = parameters.intercept
        self._terms: dict[str, _NumberTerm | _CategoryTerm] = {
            feature.name: _NumberTerm(feature, parameters.numeric[feature.name])
            if isinstance(feature, Numeric)
            else _CategoryTerm(feature, parameters.categorical[feature.name])
            for feature in features
        }

    def score_row(self, row: Mapping[str, Value]) -> tuple[float, list[str]]:
        """The probability, and the features that are out of range."""
        log_odds = self._intercept
        out_of_range = []
        for name, term in self._terms.items():
            part, outside = term.one(row[name])
            log_odds += part
            if outside:
                out_of_range.append(name)
        return sigmoid(log_odds), out_of_range

    def score_columns(self, columns: Mapping[str, Column]) -> tuple[Floats, dict[str, int]]:
        """The probabilities, and how many rows of each feature are out of range."""
        probabilities, flags = self.score_and_flag(columns)
        return probabilities, {name: int(np.count_nonzero(rows)) for name, rows in flags.items()}

    def score_and_flag(self, columns: Mapping[str, Column]) -> tuple[Floats, dict[str, Bools]]:
        """The probabilities, and which rows are out of range, for each feature that has any."""
        log_odds: Any = self._intercept
        out_of_range = {}
        for name, term in self._terms.items():
            part, outside = term.many(columns[name])
            log_odds = log_odds + part
            if outside.any():
                out_of_range[name] = outside
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-log_odds)), out_of_range

    def row_parts(self, row: Mapping[str, Value]) -> dict[str, float]:
        """What each feature adds to the log-odds of one row."""
        return {name: term.one(row[name])[0] for name, term in self._terms.items()}

    def column_parts(self, name: str, column: Column) -> Floats:
        return self._terms[name].many(column)[0]
