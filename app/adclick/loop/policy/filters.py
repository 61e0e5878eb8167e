"""The learned weights: Bayesian logistic regressions that differ in their assumptions.

Each regression is a *filter*. It holds a Gaussian for every weight, which Newton's method moves
after each few hundred impressions (a diagonal Laplace update; Chapelle and Li, 2011). The precision
that rows have added to a weight's prior is its *evidence*.

The filters differ in how much they expect ads and tastes to differ, and in how fast they forget.
Each is trusted by how well it predicted the latest clicks, as in dynamic model averaging (Raftery
et al., 2010). So nothing has to be tuned to a site.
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
    OVERALL,
    PAIR,
    SLOTS,
    VISITOR,
    Crossed,
    Singles,
)
from adclick.loop.policy.newton import Design, Outcomes, find_mode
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
    def is_wide(self) -> bool:
        """Tells whether the prior expects the saved model to have missed much."""
        return self.candidate > 0.1

    @property
    def deviations(self) -> list[float]:
        """Returns the prior standard deviation of each kind of weight."""
        return [_OVERALL_DEVIATION, _VISITOR_DEVIATION, self.candidate, self.pair]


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

_IS_WIDE = np.array([one.is_wide for one in _FILTERS])
_ADAPTING = np.flatnonzero([one.adapts for one in _FILTERS])
_MEMORIES = np.array([one.memory for one in _FILTERS])
_DEVIATIONS_BY_KIND = np.array([one.deviations for one in _FILTERS], np.float32).T
_KIND_OF_GROUP = np.arange(GROUPS) // GROUPS_OF_A_KIND
_IS_OVERALL = _KIND_OF_GROUP[:, None] == OVERALL
# The overall weight is never surer than this many clicks make it, so it can follow day and night.
# If it forgot instead, clicks that come in bursts would leave a surplus with the ads shown most.
_MOST_OVERALL_EVIDENCE = np.where(np.inf == _MEMORIES, 2000, 80)

# These tables have the shape (groups, filters).
_PRIOR_DEVIATIONS = _DEVIATIONS_BY_KIND[_KIND_OF_GROUP]
_FORGETTING_RATES = np.where(_IS_OVERALL, 0, 1 / _MEMORIES).astype(np.float32)
_MOST_EVIDENCE = np.where(_IS_OVERALL, _MOST_OVERALL_EVIDENCE, np.inf).astype(np.float32)

# One slot's Gaussians, in information form. Both of its parameters fade by the same factor, so a
# slot is brought up to date only when it is read.
_WEIGHT = np.dtype(
    [
        ("slot", np.int32),
        ("group", np.int32),
        # The number of clicks that had been learned when it was last written.
        ("as_of", np.float64),
        # By filter: the precision, less the prior's.
        ("evidence", np.float32, len(_FILTERS)),
        # By filter: the precision-weighted mean, which is mean * precision.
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

    # By slot: its place in the other two arrays, as in `Filters`.
    places: NDArray[np.int32]
    means: Singles
    # A weight that all candidates share has 0 here, since its error changes no choice.
    variances: Singles

    def terms(self, crossed: Crossed) -> Singles:
        """Returns what each weight adds to each row's log-odds, and the variance of that.

        The shape is (2, rows, weights).
        """
        # An unused slot has the place 0, so the maximum finds its group's blank weight.
        places = np.maximum(self.places.take(crossed.slots), crossed.groups)
        means = self.means.take(places) * crossed.values
        variances = self.variances.take(places) * crossed.values**2
        return np.array([means, variances])


class Filters:
    """A bank: all the filters, which learn from the same rows."""

    def __init__(self) -> None:
        # A weight's *place* is its index here. The first places stay blank, and each stands for all
        # unused slots of one group. The others are given out in turn, so the unused end of the
        # array takes no memory.
        self._weights = np.zeros(GROUPS + SLOTS, _WEIGHT)
        self._weights["group"][:GROUPS] = np.arange(GROUPS)
        self._used = GROUPS
        # By slot: its place among the weights, or 0 while it has none.
        self._places = np.zeros(SLOTS, np.int32)
        self._prior_precisions = _PRIOR_DEVIATIONS**-2
        # By filter: its log loss over the latest clicks.
        self._losses = np.zeros(len(_FILTERS))
        self.clicks = 0.0

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._weights = np.zeros(GROUPS + SLOTS, _WEIGHT)
        twin._weights[: self._used] = self._weights[: self._used]
        twin._places = self._places.copy()
        twin._prior_precisions = self._prior_precisions.copy()
        return twin

    def blend(self, only_wide: bool) -> Blend:
        """Returns the mixture of all filters, or of those with a wide prior alone.

        It shares memory with these filters, which must learn no more.
        """
        weights = self._weights[: self._used]
        posterior = self._posterior(weights)
        trust = self._trust(only_wide)
        means = posterior.means @ trust
        variances = (1 / posterior.precisions) @ trust
        differs_by_candidate = _KIND_OF_GROUP[weights["group"]] >= CANDIDATE
        return Blend(self._places, means, variances * differs_by_candidate)

    def added_log_odds(self, design: Design) -> Singles:
        """Returns what the blend of all filters adds to each row's log-odds."""
        places = self._places[design.slots]
        posterior = self._posterior(self._weights[places])
        added: Singles = design.times(posterior.means) @ self._trust(only_wide=False)
        return added

    def learn(self, design: Design, outcomes: Outcomes) -> Singles:
        """Moves the weights. Returns the log-odds that the blend gave these rows beforehand."""
        places = self._places_for(design.slots)
        weights = self._weights[places]
        weights["group"] = design.groups
        before = self._posterior(weights)

        # Each filter is judged on the rows before it has learned from them.
        offsets = outcomes.offsets[:, None].astype(np.float32)
        log_odds = offsets + design.times(before.means)  # (rows, filters)
        predicted: Singles = log_odds @ self._trust(only_wide=False)
        clicks = float(outcomes.clicks.sum())
        fading = np.exp(-clicks / JUDGED_CLICKS)
        self._losses = self._losses * fading + outcomes.log_loss(log_odds)

        # The Laplace approximation: the new means are the mode, and the diagonal of the rows'
        # Hessian there adds to the precisions.
        mode = find_mode(design, outcomes, log_odds, before.precisions)
        means = before.means + mode.moves
        evidence = before.evidence + design.diagonal(mode.curvatures)
        self._write(places, design.groups, means, evidence)

        period = self.clicks // _CLICKS_BETWEEN_ADAPTATIONS
        self.clicks += clicks
        if self.clicks // _CLICKS_BETWEEN_ADAPTATIONS > period:
            self._adapt_priors()
        return predicted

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
        places = filters._places_for(weights["slot"])
        filters._weights[places] = weights
        filters._prior_precisions[:, _ADAPTING] = arrays["prior_precisions"]
        filters._losses[:] = arrays["losses"]
        filters.clicks = float(arrays["clicks"])
        return filters

    @classmethod
    def from_weights(
        cls, slots: Codes, groups: Codes, means: Floats, evidence: Floats, clicks: float
    ) -> Self:
        """Returns filters that all agree on these slots' weights."""
        filters = cls()
        filters.clicks = clicks
        places = filters._places_for(slots)
        filters._write(places, groups, means[:, None], evidence[:, None])
        return filters

    def _trust(self, only_wide: bool) -> Singles:
        """Returns each filter's share in the blend, which is in proportion to exp(-loss)."""
        losses = np.where(_IS_WIDE, self._losses, np.inf) if only_wide else self._losses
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
        """Returns the weights as of now.

        What rows taught fades toward the prior, whose mean is 0:

            remaining = exp(-clicks since it was written / memory)
            precision = remaining * evidence + the prior's precision
            mean = remaining * precision-weighted mean / precision
        """
        groups = weights["group"]
        clicks_since = (self.clicks - weights["as_of"]).astype(np.float32)
        rates = _FORGETTING_RATES.take(groups, axis=0)
        remaining = np.exp(-clicks_since[:, None] * rates)
        evidence = weights["evidence"] * remaining
        precisions = evidence + self._prior_precisions.take(groups, axis=0)
        means = weights["pull"] * remaining / precisions
        return Posterior(means, precisions, evidence)

    def _write(self, places: NDArray[np.int32], groups: Codes, means: Any, evidence: Any) -> None:
        evidence = np.minimum(evidence, _MOST_EVIDENCE[groups])
        precisions = evidence + self._prior_precisions[groups]
        self._weights["group"][places] = groups
        self._weights["as_of"][places] = self.clicks
        self._weights["evidence"][places] = evidence
        self._weights["pull"][places] = means * precisions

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

        def sum_by_group(values: Singles) -> Any:
            return np.bincount(groups, weights=values, minlength=GROUPS)

        for filter_ in _ADAPTING:
            squares = posterior.means[:, filter_] ** 2
            # This is MacKay's gamma: how far the rows, and not the prior, determine each weight.
            determined = posterior.evidence[:, filter_] / posterior.precisions[:, filter_]
            first_guess = _PRIOR_DEVIATIONS[:, filter_] ** 2
            sum_of_squares = _GUESSED_WEIGHTS * first_guess + sum_by_group(squares)
            count = _GUESSED_WEIGHTS + sum_by_group(determined)
            precisions = np.maximum(count / sum_of_squares, _WIDEST_DEVIATION**-2)
            self._prior_precisions[adapts, filter_] = precisions[adapts]
