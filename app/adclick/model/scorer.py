"""A model's probabilities from plain weights: one row, many rows, and each input's part.

The model is a logistic regression on a sum of terms:

    log_odds = intercept + the sum of what each term adds
    probability = 1 / (1 + exp(-log_odds))

Each feature first reads its cells into values: floats for a number, and codes for a category.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adclick.model.arrays import Bools, Codes, Column, Floats
from adclick.model.inputs import Categorical, Feature
from adclick.model.names import Value
from adclick.model.record import Record
from adclick.model.terms import AnyTerm
from adclick.model.terms.pair_sum import with_pairs_summed
from adclick.model.terms.term import Values

# `exp` overflows a little above this.
_LARGEST_EXPONENT = 700


class Parameters(Record):
    intercept: float
    terms: list[AnyTerm]

    def log_odds(self, values: Values) -> Floats:
        """Returns the log-odds of many rows, whose cells the inputs have already read."""
        added = sum(term.many(values) for term in self.terms)
        return np.asarray(self.intercept + added)


class _BoundTerm(NamedTuple):
    """What scoring needs of a term."""

    inputs: tuple[str, ...]
    one: Callable[[Values], float]
    many: Callable[[Values], Floats]


class Candidates(NamedTuple):
    """What the model makes of a list of candidates, whoever the visitor is.

    Each array has the shape (candidates,).
    """

    # By feature: the candidates' values.
    values: dict[str, Any]
    # By feature, where any are: which candidates are out of range, and how many.
    flags: dict[str, Bools]
    out_of_range: dict[str, int]
    # Which candidates have a level that the model has not seen.
    is_new: Bools
    # What the terms of the candidates alone add.
    added: Floats
    # The terms that are left: those of the visitor alone, and those of both.
    visitor_terms: list[_BoundTerm]
    joint_terms: list[_BoundTerm]


class CandidateScores(NamedTuple):
    """One visitor's candidates, scored."""

    log_odds: Floats  # (candidates,)
    # By feature: how many candidates are out of range. A visitor's value counts for all.
    out_of_range: dict[str, int]


def odds(log_odds: float) -> float | None:
    """Returns the odds, or None where a float cannot hold them."""
    return math.exp(log_odds) if abs(log_odds) < _LARGEST_EXPONENT else None


class Scorer:
    """A scorer that gives the pipeline's probabilities without pandas or scikit-learn."""

    def __init__(self, features: Sequence[Feature], parameters: Parameters) -> None:
        self._features = {feature.name: feature for feature in features}
        self._parameters = parameters
        self._intercept = parameters.intercept
        terms = with_pairs_summed(parameters.terms, self._features)
        # Methods are bound once: a lookup on a pydantic model takes as long as the call.
        self._readers = [(feature.name, feature.read) for feature in features]
        self._terms = [_BoundTerm(term.inputs, term.one, term.many) for term in terms]

    def score_row(self, row: Mapping[str, Value]) -> tuple[float, list[str]]:
        """Returns the probability, and the features that are out of range."""
        values = {}
        out_of_range = []
        for name, read in self._readers:
            values[name], is_outside = read(row.get(name))
            if is_outside:
                out_of_range.append(name)
        log_odds = self._intercept
        for term in self._terms:
            log_odds += term.one(values)
        if log_odds > -_LARGEST_EXPONENT:
            return 1 / (1 + math.exp(-log_odds)), out_of_range
        return 0.0, out_of_range

    def score_columns(self, columns: Mapping[str, Column]) -> tuple[Floats, dict[str, int]]:
        """Returns the probabilities, and how many rows of each feature are out of range."""
        probabilities, flags = self.score_and_flag(columns)
        out_of_range = {}
        for name, outside in flags.items():
            rows = np.count_nonzero(outside)
            if rows:
                out_of_range[name] = int(rows)
        return probabilities, out_of_range

    def score_and_flag(self, columns: Mapping[str, Column]) -> tuple[Floats, dict[str, Bools]]:
        """Returns the probabilities, and which rows of each feature are out of range."""
        values: dict[str, Any] = {}
        out_of_range = {}
        for name, feature in self._features.items():
            values[name], out_of_range[name] = feature.read_all(columns[name])
        log_odds: Any = self._intercept
        for term in self._terms:
            log_odds += term.many(values)
        return probabilities_of(log_odds), out_of_range

    def log_odds(self, columns: Mapping[str, Column]) -> Floats:
        values = values_of(self._features.values(), columns)
        return self._parameters.log_odds(values)

    def read_candidates(self, columns: Mapping[str, Column], count: int) -> Candidates:
        """Does the part of scoring `count` candidates that needs only their own features."""
        values: dict[str, Any] = {}
        flags = {}
        out_of_range = {}
        is_new = np.zeros(count, bool)
        for name, column in columns.items():
            feature = self._features[name]
            values[name], outside = feature.read_all(column)
            rows = int(np.count_nonzero(outside))
            if rows:
                flags[name] = outside
                out_of_range[name] = rows
                if feature.kind == "categorical":
                    is_new |= outside

        names = set(columns)
        added = np.zeros(count)
        visitor_terms = []
        joint_terms = []
        for term in self._terms:
            if names.isdisjoint(term.inputs):
                visitor_terms.append(term)
            elif names.issuperset(term.inputs):
                added += term.many(values)
            else:
                joint_terms.append(term)
        return Candidates(values, flags, out_of_range, is_new, added, visitor_terms, joint_terms)

    def score_candidates(
        self, visitor: Mapping[str, Value], candidates: Candidates
    ) -> CandidateScores:
        """Scores one visitor with each candidate."""
        # A visitor's feature has one value, and a candidates' feature has an array of them.
        values = dict(candidates.values)
        out_of_range = {}
        for name, read in self._readers:
            if name not in values:
                values[name], is_outside = read(visitor.get(name))
                if is_outside:
                    out_of_range[name] = len(candidates.added)
            elif name in candidates.out_of_range:
                out_of_range[name] = candidates.out_of_range[name]

        visitor_part = self._intercept
        for term in candidates.visitor_terms:
            visitor_part += term.one(values)
        log_odds = candidates.added + visitor_part
        for term in candidates.joint_terms:
            log_odds += term.many(values)
        return CandidateScores(log_odds, out_of_range)

    def best_levels(self, columns: Mapping[str, Column], category: Categorical) -> Codes:
        """Returns the category's best-scoring level, as a code, for each row of other inputs."""
        values = self._values_in(columns)
        terms = [term for term in self._parameters.terms if category.name in term.inputs]
        best_codes: Any = 0
        highest: Any = -np.inf
        for code in range(len(category.levels)):
            values[category.name] = code
            added: Any = sum(term.many(values) for term in terms)
            best_codes = np.where(added > highest, code, best_codes)
            highest = np.maximum(added, highest)
        return np.asarray(best_codes)

    def row_parts(self, row: Mapping[str, Value]) -> dict[str, float]:
        """Does as `parts` does, for one row."""
        values = {}
        for name, read in self._readers:
            values[name], _ = read(row.get(name))
        parts = dict.fromkeys(values, 0.0)
        for term in self._parameters.terms:
            share = term.one(values) / len(term.inputs)
            for name in term.inputs:
                parts[name] += share
        return parts

    def parts(self, columns: Mapping[str, Column]) -> dict[str, Floats]:
        """Returns what each input adds to the log-odds. A term's inputs share it equally.

        A term is left out unless `columns` has all of its inputs.
        """
        values = self._values_in(columns)
        parts = {name: np.zeros(column.shape) for name, column in values.items()}
        for term in self._parameters.terms:
            if set(term.inputs) <= parts.keys():
                share = term.many(values) / len(term.inputs)
                for name in term.inputs:
                    parts[name] += share
        return parts

    def _values_in(self, columns: Mapping[str, Column]) -> dict[str, Any]:
        """Reads columns that hold only some of the features."""
        features = [self._features[name] for name in columns]
        return values_of(features, columns)


def values_of(features: Iterable[Feature], columns: Mapping[str, Column]) -> dict[str, Any]:
    """Returns these features' cells as the terms take them: floats, or the codes of levels."""
    values: dict[str, Any] = {}
    for feature in features:
        values[feature.name], _ = feature.read_all(columns[feature.name])
    return values


def probabilities_of(log_odds: Floats) -> Floats:
    """Returns the logistic function of the log-odds."""
    return np.asarray(1 / (1 + np.exp(np.minimum(-log_odds, _LARGEST_EXPONENT))))
