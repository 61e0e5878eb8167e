"""What a request reads: the learned weights at one moment.

The weights that add up for a visitor and a candidate fall into *parts*, one for each cell of the
visitor. Visitors share their cells, so each part is worked out once for each moment and offer.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from adclick.loop.policy.banks import BLANK, Banks, nearest
from adclick.loop.policy.filters import Blend
from adclick.loop.policy.hashing import (
    NO_FEATURE,
    Cell,
    Crossed,
    Features,
    Layout,
    Ranges,
    Side,
    Singles,
    encoded,
    inputs_of,
)
from adclick.loop.policy.offers import Offer
from adclick.model.arrays import Bools, Floats
from adclick.model.names import Value
from adclick.model.scorer import Scorer
from adclick.registry.card import BLANK_LOG_ODDS

Visitor = Mapping[str, Value]

# An estimator forgets its parts once it has worked out one for this many pairs of cell and
# candidate. That bounds its memory, even where every visitor has a cell of their own.
_MOST_PAIRS = 20_000

# A part has the shape (2, beliefs, candidates). It is one array, so that a request adds it in one
# step. These are the indices along its first two axes. Without a version's bank, there is no _BEST.
_MEANS, _VARIANCES = range(2)
_FREE, _BEST = range(2)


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
    offer: Offer
    # The saved model's, for each candidate.
    log_odds: Floats


@dataclass(frozen=True)
class _VersionBlends:
    share: float
    for_known_ads: Blend
    # A filter that takes the saved model as right can say nothing of an ad that the model lacks.
    for_new_ads: Blend

    def terms(self, crossed: Crossed, is_new: Bools) -> Singles:
        terms = self.for_known_ads.terms(crossed)
        if is_new.any():
            return np.where(is_new[:, None], self.for_new_ads.terms(crossed), terms)
        return terms


class _EncodedOffer(NamedTuple):
    layout: Layout
    candidates: Side
    # By a visitor's cell: what it adds to the log-odds, and the variance of that.
    parts: dict[Cell, Floats]


@dataclass
class Estimator:
    """The learned weights for one saved model. Only one thread may ask it."""

    features: Features
    ranges: Mapping[str, Ranges]
    free: Blend
    # The model to which the free bank adds, unless that is blank.
    base: Scorer | None
    version: _VersionBlends | None
    _offers: WeakKeyDictionary[Offer, _EncodedOffer] = field(default_factory=WeakKeyDictionary)
    _pairs_worked_out: int = 0

    def estimate(self, request: Request) -> Estimates:
        """Adds up the weights. They are taken as independent, so their variances add up too.

        With s for the version's share:

            free = the base model's log-odds + the free bank's weights
            best = s * (the saved model's log-odds + its bank's weights) + (1 - s) * free
        """
        first, *others = self._parts(request)
        sums = sum(others, start=first)
        added = sums[_MEANS]
        deviations = np.sqrt(sums[_VARIANCES])

        base_log_odds = self._base_log_odds(request)
        free = Belief(base_log_odds + added[_FREE], deviations[_FREE])
        if self.version is None:
            return Estimates(free, None)
        share = self.version.share
        offsets = share * request.log_odds + (1 - share) * base_log_odds
        best = Belief(offsets + added[_BEST], deviations[_BEST])
        return Estimates(best, free)

    def _parts(self, request: Request) -> list[Floats]:
        """Returns the part of each of the visitor's cells."""
        offer = self._remembered(request.offer)
        cells = [NO_FEATURE]
        for input_ in offer.layout.visitor_inputs:
            name = input_.name
            cells.append(encoded(input_, request.visitor.get(name), self.ranges.get(name)))

        has_all_parts = offer.parts.keys() >= set(cells)
        if not has_all_parts:
            crossed = offer.layout.crossed(Side.of_one_row(cells), offer.candidates)
            terms = self._terms(crossed, request.offer)
            # A row's weights are a table of the candidate's cells (c) by the visitor's (v). The
            # sum over c leaves a part for each v.
            tables = terms.reshape(*terms.shape[:-1], -1, len(cells))  # (2, beliefs, rows, c, v)
            parts = np.einsum("...cv->v...", tables, dtype=float, order="C")
            offer.parts.update(zip(cells, parts, strict=True))
            self._pairs_worked_out += len(cells) * request.offer.count
        return [offer.parts[cell] for cell in cells]

    def _terms(self, crossed: Crossed, offer: Offer) -> Singles:
        """Returns each weight's mean and variance, with the shape (2, beliefs, rows, weights)."""
        free = self.free.terms(crossed)
        if self.version is None:
            return free[:, None]
        share = self.version.share
        of_version = self.version.terms(crossed, offer.candidates.is_new)
        best = share * of_version + (1 - share) * free
        return np.array([free, best]).swapaxes(0, 1)

    def _remembered(self, offer: Offer) -> _EncodedOffer:
        if self._pairs_worked_out > _MOST_PAIRS:
            self._offers.clear()
            self._pairs_worked_out = 0
        known = self._offers.get(offer)
        if known is None:
            known = self._encode(offer)
            self._offers[offer] = known
        return known

    def _encode(self, offer: Offer) -> _EncodedOffer:
        layout = _layout(self.features, frozenset(offer.columns))
        columns = [[NO_FEATURE] * offer.count]
        for input_ in layout.candidate_inputs:
            ranges = self.ranges.get(input_.name)
            cells = offer.columns[input_.name]
            columns.append([encoded(input_, cell, ranges) for cell in cells])
        return _EncodedOffer(layout, Side.of(columns), parts={})

    def _base_log_odds(self, request: Request) -> Floats | float:
        if self.base is None:
            return BLANK_LOG_ODDS
        candidates = self.base.read_candidates(request.offer.columns, request.offer.count)
        return self.base.score_candidates(request.visitor, candidates).log_odds


class Snapshot:
    """The blended weights of all banks."""

    def __init__(
        self, banks: Banks, ranges: Mapping[str, Ranges], scorers: Mapping[str, Scorer]
    ) -> None:
        self._ranges = dict(ranges)
        self._base = None if banks.base == BLANK else scorers[banks.base]
        self._free = {
            features: filters.blend(only_wide=True) for features, filters in banks.free.items()
        }
        self._versions = {
            (bank.model, bank.features): _VersionBlends(
                bank.share,
                for_known_ads=bank.filters.blend(only_wide=False),
                for_new_ads=bank.filters.blend(only_wide=True),
            )
            for bank in banks.versions
        }

    def estimator(self, features: Features, fingerprint: str | None) -> Estimator:
        """Returns the weights for a saved model. With no fingerprint, those of a free bank."""
        version = self._versions.get((fingerprint, features)) if fingerprint else None
        features = nearest(self._free, features)
        return Estimator(features, self._ranges, self._free[features], self._base, version)


@lru_cache(256)
def _layout(features: Features, candidate_names: frozenset[str]) -> Layout:
    return Layout(inputs_of(features, candidate_names))
