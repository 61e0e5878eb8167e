"""The learned weights: Bayesian logistic regressions that differ in their assumptions.

Each filter holds a Gaussian for every weight, which Newton's method moves after each few hundred
impressions (a diagonal Laplace update; Chapelle and Li, 2011). The filters differ in how much they
expect ads and tastes to differ, and in how fast they forget. Each is trusted by how well it
foretold the latest clicks, as in dynamic model averaging (Raftery et al., 2010). So nothing has to
be tuned to a site.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from adclick.loop.policy.hashing import (
    CANDIDATE,
    GROUPS,
    GROUPS_OF_A_KIND,
    PAIR,
    SLOTS,
    VISITOR,
    Crossed,
    Singles,
)
from adclick.loop.policy.newton import Design, Outcomes, newton
from adclick.model.arrays import Codes, Floats


class Assumptions(NamedTuple):
    # The prior standard deviations of a candidate's weight, and of a pair's.
    candidate: float
    pair: float
    # Whether each group's deviation is only a first guess, which the data then corrects.
    adapts: bool
    # The number of clicks over which the filter forgets toward its prior.
    memory: float

    @property
    def is_open_minded(self) -> bool:
        """Tells whether the filter expects the saved model to have missed much."""
        return self.candidate > 0.1


_FILTERS = [
    assumptions
    for memory in (np.inf, 3000, 700)
    for assumptions in (
        Assumptions(candidate=0.03, pair=0.02, adapts=False, memory=memory),
        Assumptions(candidate=0.4, pair=0.08, adapts=True, memory=memory),
        Assumptions(candidate=0.35, pair=0.2, adapts=False, memory=memory),
        Assumptions(candidate=0.3, pair=0.45, adapts=False, memory=memory),
        Assumptions(candidate=0.35, pair=0.2, adapts=True, memory=memory),
    )
]
_OVERALL_DEVIATION = 2.0
_VISITOR_DEVIATION = 0.3
# A group's first guess counts as much as this many well-known weights.
_GUESSED_WEIGHTS = 1
# A few lucky clicks could otherwise widen a prior, and that their weights, without end.
_WIDEST_DEVIATION = 0.7
_CLICKS_BETWEEN_ADAPTATIONS = 20
# Trust follows the log loss over this many clicks, and falls by a factor of e for each unit of it.
JUDGED_CLICKS = 3000

_IS_OPEN_MINDED = np.array([one.is_open_minded for one in _FILTERS])
_ADAPTING = np.flatnonzero([one.adapts for one in _FILTERS])
_KIND_OF_GROUP = np.arange(GROUPS) // GROUPS_OF_A_KIND


def _by_group(by_filter_and_kind: list[list[float]]) -> Singles:
    """Returns a table with the shape (groups, filters)."""
    return np.array(by_filter_and_kind, np.float32).T[_KIND_OF_GROUP]


_PRIOR_DEVIATIONS = _by_group(
    [[_OVERALL_DEVIATION, _VISITOR_DEVIATION, one.candidate, one.pair] for one in _FILTERS]
)
_FORGETTING = _by_group([[0, *[1 / one.memory] * 3] for one in _FILTERS])
# The overall weight is never surer than this many clicks make it, so it can follow day and night.
# If it forgot instead, clicks that come in bursts would leave a surplus with the ads shown most.
_MOST_EVIDENCE = _by_group(
    [[2000 if one.memory == np.inf else 80, *[np.inf] * 3] for one in _FILTERS]
)

# What is known of one slot's weight. Evidence and pull fade alike, so a slot is brought up to date
# only when it is read.
_WEIGHT = np.dtype(
    [
        ("slot", np.int32),
        ("group", np.int32),
        # The number of clicks that had been learned when it was last written.
        ("as_of", np.float64),
        # By filter: the precision that rows have added to the prior's.
        ("evidence", np.float32, len(_FILTERS)),
        # By filter: the mean, times the whole precision.
        ("pull", np.float32, len(_FILTERS)),
    ]
)


class Posterior(NamedTuple):
    """Each array has the shape (slots, filters)."""

    means: Singles
    precisions: Singles
    evidence: Singles


@dataclass(frozen=True)
class Blend:
    """The filters' weights, mixed by trust once, so that a request need only look them up."""

    places: NDArray[np.int32]
    means: Singles
    # A weight that all candidates share has 0 here, since its error changes no choice.
    variances: Singles

    def terms(self, crossed: Crossed) -> Singles:
        """Returns what each weight adds to each row's log-odds, and the variance of that.

        The shape is (2, rows, weights).
        """
        places = np.maximum(self.places.take(crossed.slots), crossed.groups)
        means = self.means.take(places) * crossed.values
        variances = self.variances.take(places) * crossed.values**2
        return np.array([means, variances])


class Filters:
    def __init__(self) -> None:
        # The weights lie in the order of their first use. The first ones stay blank, and each
        # stands for all unused slots of one group. Pages that are never used take no memory.
        self._weights = np.zeros(GROUPS + SLOTS, _WEIGHT)
        self._weights["group"][:GROUPS] = np.arange(GROUPS)
        self._used = GROUPS
        # By slot: its place among the weights, or 0 while it has none.
        self._places = np.zeros(SLOTS, np.int32)
        self._prior_precisions = _PRIOR_DEVIATIONS**-2
        self._losses = np.zeros(len(_FILTERS))
        self.clicks = 0.0

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._weights = np.zeros(GROUPS + SLOTS, _WEIGHT)
        twin._weights[: self._used] = self._weights[: self._used]
        twin._places = self._places.copy()
        twin._prior_precisions = self._prior_precisions.copy()
        return twin

    def blend(self, open_minded: bool) -> Blend:
        """Returns the mixture of all filters, or of the open-minded ones alone.

        It shares memory with these filters, which must learn no more.
        """
        weights = self._weights[: self._used]
        posterior = self._posterior(weights)
        trust = self._trust(open_minded)
        is_candidates = _KIND_OF_GROUP[weights["group"]] >= CANDIDATE
        variances = (1 / posterior.precisions) @ trust
        return Blend(self._places, posterior.means @ trust, variances * is_candidates)

    def add_up(self, design: Design) -> Singles:
        """Returns what the blend of all filters adds to each row's log-odds."""
        posterior = self._posterior(self._weights[self._places[design.slots]])
        added: Singles = design.times(posterior.means) @ self._trust(open_minded=False)
        return added

    def learn(self, design: Design, outcomes: Outcomes) -> Singles:
        """Moves the weights. Returns the log-odds that the blend gave these rows beforehand."""
        places = self._places_for(design.slots)
        weights = self._weights[places]
        weights["group"] = design.groups
        before = self._posterior(weights)
        log_odds = outcomes.offsets[:, None].astype(np.float32) + design.times(before.means)
        foretold: Singles = log_odds @ self._trust(open_minded=False)

        clicks = float(outcomes.clicks.sum())
        self._losses = self._losses * np.exp(-clicks / JUDGED_CLICKS) + outcomes.log_loss(log_odds)
        moves, curvatures = newton(design, outcomes, log_odds, before.precisions)
        evidence = before.evidence + design.diagonal(curvatures)
        self._write(places, design.groups, before.means + moves, evidence)

        period = self.clicks // _CLICKS_BETWEEN_ADAPTATIONS
        self.clicks += clicks
        if self.clicks // _CLICKS_BETWEEN_ADAPTATIONS > period:
            self._adapt_priors()
        return foretold

    def as_arrays(self) -> dict[str, Any]:
        return {
            "weights": self._weights[GROUPS : self._used],
            "prior_precisions": self._prior_precisions[:, _ADAPTING],
            "losses": self._losses,
            "clicks": self.clicks,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        filters = cls()
        weights = arrays["weights"]
        filters._weights[filters._places_for(weights["slot"])] = weights
        filters._prior_precisions[:, _ADAPTING] = arrays["prior_precisions"]
        filters._losses[:] = arrays["losses"]
        filters.clicks = float(arrays["clicks"])
        return filters

    @classmethod
    def knowing(
        cls, slots: Codes, groups: Codes, means: Floats, evidence: Floats, clicks: float
    ) -> Self:
        """Returns filters that all agree on these slots' weights."""
        filters = cls()
        filters.clicks = clicks
        filters._write(filters._places_for(slots), groups, means[:, None], evidence[:, None])
        return filters

    def _trust(self, open_minded: bool) -> Singles:
        """Returns each filter's share in the blend, which is in proportion to exp(-loss)."""
        losses = np.where(_IS_OPEN_MINDED, self._losses, np.inf) if open_minded else self._losses
        trust = np.exp(losses.min() - losses)
        return np.asarray(trust / trust.sum(), np.float32)

    def _places_for(self, slots: Codes) -> NDArray[np.int32]:
        """Returns the places of these distinct slots, and gives one to each that has none."""
        new = slots[self._places[slots] == 0]
        places = self._used + np.arange(len(new))
        self._places[new] = places
        self._weights["slot"][places] = new
        self._used += len(new)
        return self._places[slots]

    def _posterior(self, weights: NDArray[np.void]) -> Posterior:
        """Returns the weights as of now: what rows taught has faded by exp(-clicks / memory)."""
        groups = weights["group"]
        clicks_since = (self.clicks - weights["as_of"]).astype(np.float32)
        remaining = np.exp(-clicks_since[:, None] * _FORGETTING.take(groups, axis=0))
        evidence = weights["evidence"] * remaining
        precisions = evidence + self._prior_precisions.take(groups, axis=0)
        return Posterior(weights["pull"] * remaining / precisions, precisions, evidence)

    def _write(self, places: NDArray[np.int32], groups: Codes, means: Any, evidence: Any) -> None:
        evidence = np.minimum(evidence, _MOST_EVIDENCE[groups])
        self._weights["group"][places] = groups
        self._weights["as_of"][places] = self.clicks
        self._weights["evidence"][places] = evidence
        self._weights["pull"][places] = means * (evidence + self._prior_precisions[groups])

    def _adapt_priors(self) -> None:
        """Learns how much each group's weights differ, so that a useless feature adds no noise.

        This is automatic relevance determination, by MacKay's (1992) update. With n guessed
        weights, and sums over the group's weights,

            variance = (n * first guess + sum of mean²) / (n + sum of evidence / precision)
        """
        weights = self._weights[GROUPS : self._used]
        groups = weights["group"]
        posterior = self._posterior(weights)
        # The candidates' own prior stays wide, or a new ad would not be tried among alike ones.
        adapts = np.isin(_KIND_OF_GROUP, [VISITOR, PAIR])
        for column in _ADAPTING:
            squares = posterior.means[:, column] ** 2
            known_shares = posterior.evidence[:, column] / posterior.precisions[:, column]
            guess = _PRIOR_DEVIATIONS[:, column] ** 2
            spread = _GUESSED_WEIGHTS * guess + np.bincount(groups, squares, GROUPS)
            count = _GUESSED_WEIGHTS + np.bincount(groups, known_shares, GROUPS)
            precisions = np.maximum(count / spread, _WIDEST_DEVIATION**-2)
            self._prior_precisions[adapts, column] = precisions[adapts]
