"""What a request reads: the learned weights at one moment. Nothing here changes once it is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from adclick.loop.policy.banks import BLANK, Banks, Features, nearest
from adclick.loop.policy.encoding import Crossed, Layout, Ranges, Side, Singles, encoded, inputs_of
from adclick.loop.policy.filters import Blend
from adclick.model.arrays import Bools, Floats
from adclick.model.names import Value
from adclick.model.scorer import Scorer
from adclick.registry.card import BLANK_LOG_ODDS

Visitor = Mapping[str, Value]
Columns = Mapping[str, Sequence[Value]]


class Belief(NamedTuple):
    """Each candidate's log-odds of a click, and the standard deviation of that."""

    log_odds: Floats
    deviations: Floats


class Estimates(NamedTuple):
    best: Belief
    # The free bank's own view, where a saved model has a share in the best one.
    free: Belief | None


class Request(NamedTuple):
    visitor: Visitor
    candidates: Columns
    # For each candidate: the saved model's log-odds, and whether it has a level new to that model.
    log_odds: Floats
    is_new: Bools


@dataclass(frozen=True)
class _VersionBlends:
    share: float
    for_known_ads: Blend
    # A filter that takes the saved model as right can say nothing of an ad that the model lacks.
    for_new_ads: Blend

    def add_up(self, crossed: Crossed, is_new: Bools) -> tuple[Singles, Singles]:
        means, variances = self.for_known_ads.add_up(crossed)
        if is_new.any():
            new_means, new_variances = self.for_new_ads.add_up(crossed)
            return np.where(is_new, new_means, means), np.where(is_new, new_variances, variances)
        return means, variances


@dataclass(frozen=True)
class Estimator:
    """The learned weights for one saved model."""

    features: Features
    ranges: Mapping[str, Ranges]
    free: Blend
    # The model to which the free bank adds, unless that is blank.
    base: Scorer | None
    version: _VersionBlends | None

    def estimate(self, request: Request) -> Estimates:
        crossed = self._crossed(request)
        means, free_variances = self.free.add_up(crossed)
        free = Belief(self._base_log_odds(request) + means, np.sqrt(free_variances))
        if self.version is None:
            return Estimates(free, None)

        share = self.version.share
        means, variances = self.version.add_up(crossed, request.is_new)
        log_odds = share * (request.log_odds + means) + (1 - share) * free.log_odds
        deviations = np.sqrt(share * variances + (1 - share) * free_variances)
        return Estimates(Belief(log_odds, deviations), free)

    def _crossed(self, request: Request) -> Crossed:
        layout = _layout(self.features, frozenset(request.candidates))
        visitor_cells = (
            encoded(input_, [request.visitor.get(input_.name)], self.ranges.get(input_.name))
            for input_ in layout.visitor_inputs
        )
        candidate_cells = (
            encoded(input_, request.candidates[input_.name], self.ranges.get(input_.name))
            for input_ in layout.candidate_inputs
        )
        count = len(request.log_odds)
        return layout.crossed(Side.of(1, visitor_cells), Side.of(count, candidate_cells))

    def _base_log_odds(self, request: Request) -> Floats | np.float64:
        if self.base is None:
            return np.float64(BLANK_LOG_ODDS)
        count = len(request.log_odds)
        return self.base.score_candidates(request.visitor, request.candidates, count).log_odds


class Snapshot:
    """The blended weights of all banks."""

    def __init__(
        self, banks: Banks, ranges: Mapping[str, Ranges], scorers: Mapping[str, Scorer]
    ) -> None:
        self._ranges = dict(ranges)
        self._base = None if banks.base == BLANK else scorers[banks.base]
        self._free = {
            features: filters.blend(open_minded=True) for features, filters in banks.free.items()
        }
        self._versions = {
            (bank.model, bank.features): _VersionBlends(
                bank.share,
                for_known_ads=bank.filters.blend(open_minded=False),
                for_new_ads=bank.filters.blend(open_minded=True),
            )
            for bank in banks.versions
        }

    def estimator(self, features: Features, fingerprint: str | None) -> Estimator:
        version = self._versions.get((fingerprint, features)) if fingerprint else None
        features = nearest(self._free, features)
        return Estimator(features, self._ranges, self._free[features], self._base, version)


@lru_cache(256)
def _layout(features: Features, candidate_names: frozenset[str]) -> Layout:
    return Layout(inputs_of(features, candidate_names))
