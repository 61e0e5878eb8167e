"""Turning reports of feedback into rows to learn from."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from adclick.loop.policy.ads import Ad, ads_of
from adclick.loop.policy.banks import Features
from adclick.loop.policy.encoding import (
    FIRST_VALUES,
    Feature,
    Input,
    Ranges,
    encoded_column,
    inputs_of,
)
from adclick.loop.policy.filters import CERTAIN
from adclick.loop.policy.rows import REPORT, Rows
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.names import Value
from adclick.model.scorer import Scorer
from adclick.registry.card import Definition


@dataclass(frozen=True)
class Feedback:
    """Reports on choices, in order of time. All had the same features in their candidates.

    A report tells of an impression, of a click, or of both at once.
    """

    # A feature that is missing here was empty, or was not declared yet.
    columns: Mapping[str, Sequence[Value]]
    candidate_features: Collection[str]
    # When each report came, and when its impression was first reported.
    times: Floats
    shown_at: Floats
    clicked: Bools
    # Where each ad stood in its row, from 0.
    positions: Codes | int = 0

    def column(self, feature: Feature) -> Sequence[Value]:
        cells = self.columns.get(feature.name, [None] * len(self.times))
        if feature.kind == "categorical":
            return cells
        # A version that was rolled back may have declared the same name as a category.
        return [None if isinstance(cell, str) else cell for cell in cells]

    def ads(self, features: Collection[Feature]) -> list[Ad]:
        own = [feature for feature in features if feature.name in self.candidate_features]
        candidates = {feature.name: self.column(feature) for feature in own}
        return ads_of(own, candidates, len(self.times))


class Base:
    """A saved model to which a bank adds."""

    def __init__(self, model: Definition, since: float) -> None:
        self.model = model
        self.scorer = Scorer(model.features, model.parameters)
        # The bank knows no impression up to this time, and so must learn none of their clicks.
        self.since = since

    def log_odds(self, feedback: Feedback) -> Floats:
        columns = {f.name: feedback.column(Feature(f.name, f.kind)) for f in self.model.features}
        # With this bound, no absurd number swamps the sums of the other rows.
        log_odds = self.scorer.log_odds(columns).clip(-CERTAIN, CERTAIN)
        return np.where(feedback.shown_at > self.since, log_odds, np.nan)


@dataclass
class Encoder:
    """Encodes a late click as its impression was, so that both add to the same weights."""

    # By fingerprint.
    bases: dict[str, Base] = field(default_factory=dict)
    ranges: dict[str, Ranges] = field(default_factory=dict)
    # For a feature that was declared later: the time up to which ads were learned without it.
    declared_at: dict[Feature, float] = field(default_factory=dict)
    _first_values: dict[str, list[float]] = field(default_factory=dict)
    _generator: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def rows(self, feedback: Feedback, feature_sets: Iterable[Features]) -> Rows:
        names = feedback.candidate_features
        inputs = dict.fromkeys(one for each in feature_sets for one in inputs_of(each, names))
        for input_ in inputs:
            if input_.form == "range" and input_.name not in self.ranges:
                self._watch(input_.feature, feedback)
        cells = {input_: self._cells(input_, feedback) for input_ in inputs}

        reports = np.zeros(len(feedback.times), REPORT)
        reports["shown_at"] = feedback.shown_at
        reports["impressions"] = feedback.times == feedback.shown_at
        reports["clicks"] = feedback.clicked
        reports["position"] = feedback.positions
        reports["lot"] = self._generator.random(len(reports))
        reports["ad"] = feedback.ads({input_.feature for input_ in inputs})
        offsets = {name: base.log_odds(feedback) for name, base in self.bases.items()}
        return Rows(reports, cells, offsets)

    def _watch(self, number: Feature, feedback: Feedback) -> None:
        """Notes a number's values, until there are enough to set its ranges by."""
        values = self._first_values.setdefault(number.name, [])
        values += (float(cell) for cell in feedback.column(number) if cell is not None)
        if len(values) >= FIRST_VALUES:
            self.ranges[number.name] = Ranges.of(values, since=float(feedback.times.min()))
            del self._first_values[number.name]

    def _cells(self, input_: Input, feedback: Feedback) -> NDArray[np.void]:
        column = feedback.column(input_.feature)
        ranges = self.ranges.get(input_.name) if input_.form != "level" else None
        if ranges and feedback.shown_at.min() < ranges.since:
            had_ranges = (feedback.shown_at >= ranges.since).tolist()
            column = [cell if had else None for cell, had in zip(column, had_ranges, strict=True)]
        cells = encoded_column(input_, column, ranges)
        cells[feedback.shown_at <= self.declared_at.get(input_.feature, -math.inf)] = 0
        return cells
