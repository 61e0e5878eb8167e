"""The rows that the banks learn from, and how reports of feedback are encoded as such rows."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from adclick.loop.policy.hashing import (
    CELL,
    FIRST_VALUES,
    NO_FEATURE,
    Feature,
    Features,
    Hashes,
    Input,
    Ranges,
    Side,
    encoded_column,
    features_of,
    inputs_of,
)
from adclick.loop.policy.newton import LARGEST_LOG_ODDS
from adclick.loop.policy.offers import Ad, ads_of
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.names import Value
from adclick.model.scorer import Scorer
from adclick.registry.card import Definition

REPORT = np.dtype(
    [
        # When the impression was reported. A late click has the time of its impression here.
        ("shown_at", np.float64),
        ("ad", np.uint64),
        # Where it stood in a row of ads, from 0.
        ("position", np.int16),
        # How many impressions the row stands for. For a late click that is none.
        ("impressions", np.float64),
        # Whether their exposure up to some time has been learned for good, and that time.
        ("is_partly_settled", np.bool_),
        ("settled_at", np.float64),
        ("clicks", np.float64),
        # How many of the clicks came after their impression had settled as not clicked.
        ("stragglers", np.float64),
        # A random number from 0 to 1, by which rows are shuffled the same way each time.
        ("lot", np.float64),
    ]
)
# The golden ratio in 64 bits, which mixes a hash well.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Rows:
    """Each array has an entry for each row. An impression and its late click are two rows."""

    reports: NDArray[np.void]
    # An input counts for nothing in a row where its value is 0.
    cells: dict[Input, NDArray[np.void]]
    # By fingerprint, a saved model's log-odds. They are NaN in rows from before the model came.
    offsets: dict[str, Floats]

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, REPORT), {}, {})

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        """Returns the parts' rows in turn. An input or a model that a part lacks is blank in it."""
        full = [part for part in parts if len(part)]
        if not full:
            return cls.none()
        inputs = dict.fromkeys(input_ for part in full for input_ in part.cells)
        models = dict.fromkeys(model for part in full for model in part.offsets)
        joined = cls(np.concatenate([part.reports for part in full]), cells={}, offsets={})
        for input_ in inputs:
            joined.cells[input_] = np.concatenate([part.cells_of(input_) for part in full])
        for model in models:
            joined.offsets[model] = np.concatenate([part.offsets_of(model) for part in full])
        return joined

    def __len__(self) -> int:
        return len(self.reports)

    def __getitem__(self, chosen: Any) -> Self:
        """Returns a copy of the rows that a mask or an array of indices chooses."""
        # On records, `take` is many times as fast as an index in brackets.
        places = np.arange(len(self))[chosen]
        return type(self)(
            self.reports.take(places),
            {input_: cells.take(places) for input_, cells in self.cells.items()},
            {model: offsets.take(places) for model, offsets in self.offsets.items()},
        )

    def cells_of(self, input_: Input) -> NDArray[np.void]:
        return self.cells[input_] if input_ in self.cells else np.zeros(len(self), CELL)

    def offsets_of(self, model: str) -> Floats:
        return self.offsets[model] if model in self.offsets else np.full(len(self), np.nan)

    def side(self, inputs: Sequence[Input]) -> Side:
        """Returns the cells of the visitor's inputs, or of the candidate's, as one table."""
        cells = np.empty((len(self), 1 + len(inputs)), CELL)
        cells[:, 0] = NO_FEATURE
        for place, input_ in enumerate(inputs, start=1):
            cells[:, place] = self.cells_of(input_)
        return Side(cells["hash"], cells["value"])

    def weights_in_a_row(self) -> int:
        candidate_inputs = sum(input_.is_candidates for input_ in self.cells)
        visitor_inputs = len(self.cells) - candidate_inputs
        return (1 + candidate_inputs) * (1 + visitor_inputs)

    def split_at_new_models(self) -> Iterator[Self]:
        """Yields the rows in order of time, split wherever a saved model came."""
        # The later a row is, the more of the models have an offset for it.
        known_models = np.zeros(len(self), int)
        for offsets in self.offsets.values():
            known_models += ~np.isnan(offsets)
        for count in np.unique(known_models):
            yield self[known_models == count]

    def shuffled(self, parts: int) -> Iterator[Self]:
        """Yields the rows in random parts, each with an even share of the clicks.

        The overall weight follows the last part, so one that had more clicks by chance would raise
        every probability. The ads are left to chance: parts that were alike in those too would
        predict one another, and win undue trust for the filters that follow the latest rows most.
        """
        reports = self.reports
        # The non-clicks come first and then the clicks, each in a random order. They are dealt out.
        order = np.lexsort([reports["lot"], reports["clicks"] > 0])
        for part in range(parts):
            yield self[order[part::parts]]

    def merged(self) -> Self:
        """Returns rows that teach the same, where those that are alike are added up into one."""
        _, firsts, merged_into = np.unique(self._hashes(), return_index=True, return_inverse=True)
        merged = self[firsts]
        for count in ("impressions", "clicks", "stragglers"):
            merged.reports[count] = np.bincount(merged_into, weights=self.reports[count])
        return merged

    def _hashes(self) -> Hashes:
        """Returns a hash of each row's position, offsets and cells."""
        # A float counts as its bits.
        columns = [self.reports["position"].astype(np.uint64)]
        columns += [offsets.view(np.uint64) for offsets in self.offsets.values()]
        for cells in self.cells.values():
            columns.append(cells["hash"])
            columns.append(cells["value"].view(np.uint32))
        hashes = np.zeros(len(self), np.uint64)
        for column in columns:
            hashes = (hashes ^ column) * _MIXER
            hashes ^= hashes >> np.uint64(32)
        return hashes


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

    @property
    def is_impression(self) -> Bools:
        """Tells which reports are the first of their impression. The others are late clicks."""
        is_first: Bools = self.times == self.shown_at
        return is_first

    def column(self, feature: Feature) -> Sequence[Value]:
        cells = self.columns.get(feature.name, [None] * len(self.times))
        if feature.kind == "categorical":
            return cells
        # A version that was rolled back may have declared the same name as a category.
        return [None if isinstance(cell, str) else cell for cell in cells]

    def ads(self, features: Collection[Feature]) -> list[Ad]:
        of_candidate = [feature for feature in features if feature.name in self.candidate_features]
        candidates = {feature.name: self.column(feature) for feature in of_candidate}
        return ads_of(of_candidate, candidates, len(self.times))


class Base:
    """A saved model to which a bank adds."""

    def __init__(self, model: Definition, since: float) -> None:
        self.model = model
        self.scorer = Scorer(model.features, model.parameters)
        # The bank knows no impression up to this time, and so must learn none of their clicks.
        self.since = since

    def log_odds(self, feedback: Feedback) -> Floats:
        columns = {feature.name: feedback.column(feature) for feature in features_of(self.model)}
        # With this bound, no absurd number swamps the sums of the other rows.
        log_odds = self.scorer.log_odds(columns).clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
        return np.where(feedback.shown_at > self.since, log_odds, np.nan)


@dataclass
class Encoder:
    """Encodes a late click as its impression was, so that both add to the same weights."""

    # By fingerprint.
    bases: dict[str, Base] = field(default_factory=dict)
    # By the name of a numeric feature.
    ranges: dict[str, Ranges] = field(default_factory=dict)
    # For a feature that was declared later: the time up to which ads were learned without it.
    declared_at: dict[Feature, float] = field(default_factory=dict)
    # These are visitors' own values, so they are not stored: they would outlast `prune`.
    _first_values: dict[str, list[float]] = field(default_factory=dict)
    _generator: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def rows(self, feedback: Feedback, feature_sets: Iterable[Features]) -> Rows:
        # Each input is encoded once, however many banks read it. A dict keeps them in order.
        inputs: dict[Input, None] = {}
        for features in feature_sets:
            inputs |= dict.fromkeys(inputs_of(features, feedback.candidate_features))
        for input_ in inputs:
            if input_.form == "range" and input_.name not in self.ranges:
                self._collect_first_values(input_.feature, feedback)
        cells = {input_: self._cells(input_, feedback) for input_ in inputs}

        reports = np.zeros(len(feedback.times), REPORT)
        reports["shown_at"] = feedback.shown_at
        reports["impressions"] = feedback.is_impression
        reports["clicks"] = feedback.clicked
        reports["position"] = feedback.positions
        reports["lot"] = self._generator.random(len(reports))
        reports["ad"] = feedback.ads({input_.feature for input_ in inputs})
        offsets = {name: base.log_odds(feedback) for name, base in self.bases.items()}
        return Rows(reports, cells, offsets)

    def _collect_first_values(self, number: Feature, feedback: Feedback) -> None:
        """Notes a number's values, until there are enough to set its ranges by."""
        values = self._first_values.setdefault(number.name, [])
        values += (float(cell) for cell in feedback.column(number) if cell is not None)
        if len(values) >= FIRST_VALUES:
            self.ranges[number.name] = Ranges.of(values, since=float(feedback.times.min()))
            del self._first_values[number.name]

    def _cells(self, input_: Input, feedback: Feedback) -> NDArray[np.void]:
        """Returns an input's cells, each as it was or would have been when its ad was shown."""
        column = feedback.column(input_.feature)
        ranges = self.ranges.get(input_.name) if input_.form != "level" else None
        if ranges and feedback.shown_at.min() < ranges.since:
            had_ranges = (feedback.shown_at >= ranges.since).tolist()
            column = [cell if had else None for cell, had in zip(column, had_ranges, strict=True)]
        cells = encoded_column(input_, column, ranges)
        declared_at = self.declared_at.get(input_.feature, -math.inf)
        cells[feedback.shown_at <= declared_at] = 0
        return cells
