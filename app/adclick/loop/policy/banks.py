"""Banks of filters, so arranged that a change of version has nothing to correct.

A *free* bank ignores the saved model and never starts anew, so no promotion or rollback can
disturb it. A *version's* bank adds to one saved model, and starts from zero with it. Both learn
from all feedback. The version's share in the probabilities follows which of the two predicted the
latest clicks better.

The weights of some features are no good without those that they were learned with. So each bank
has a fixed set of features. `declare` starts a copy with more, and the original goes on learning,
ready for a rollback.
"""

import hashlib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np

from adclick.loop.policy.filters import JUDGED_CLICKS, Filters
from adclick.loop.policy.hashing import Feature, Features, Input, Layout, Singles, features_of
from adclick.loop.policy.newton import Design, Outcomes
from adclick.loop.policy.rows import Rows
from adclick.model.arrays import Floats
from adclick.model.scorer import Parameters
from adclick.registry.card import BLANK_LOG_ODDS, Definition

_MOST_FREE_BANKS = 4
# A new version starts level with a free bank that has learned this many clicks.
_CLICKS_TO_BE_LEVEL = 40
_LARGEST_HEAD_START = 4
_LARGEST_HANDICAP = 8


def fingerprint(parameters: Parameters) -> str:
    """Returns a name for a model's weights. A `declare` adds only zeros, and so keeps it."""
    coefficients = (term.coefficients() for term in parameters.terms)
    weights = np.concatenate([[parameters.intercept], *coefficients])
    return hashlib.sha256(weights[weights != 0].tobytes()).hexdigest()[:16]


BLANK = fingerprint(Parameters(intercept=BLANK_LOG_ODDS, terms=[]))


def head_start(clicks: float) -> float:
    """Returns a new version's log-odds of being better than a free bank with this many clicks.

    The more the free bank knows, the more a version must prove before it may change that:

        odds = (_CLICKS_TO_BE_LEVEL / clicks)³
    """
    log_odds = 3 * math.log(_CLICKS_TO_BE_LEVEL / max(clicks, 1))
    return max(-_LARGEST_HANDICAP, min(log_odds, _LARGEST_HEAD_START))


def nearest(known: Collection[Features], wanted: Features) -> Features:
    """Returns the known features that serve best for `wanted`: the most, with none beyond them."""
    wanted_features = set(wanted)

    def merit(features: Features) -> tuple[bool, int]:
        has_no_others = wanted_features.issuperset(features)
        shared = wanted_features.intersection(features)
        return has_no_others, len(shared)

    return max(known, key=merit)


@dataclass
class VersionBank:
    # The fingerprint of the saved model to which the weights add.
    model: str
    features: Features
    # The log-odds, before any evidence, that this bank predicts better than the free one.
    head_start: float
    # How much less log loss it had than the free one, over the latest clicks.
    lead: float = 0.0
    filters: Filters = field(default_factory=Filters)

    @property
    def share(self) -> float:
        """Returns the probability that it is the better one: expit(head start + lead)."""
        log_odds = self.head_start + self.lead
        # In this form, no log-odds can overflow.
        return (1 + math.tanh(log_odds / 2)) / 2

    def learn(self, design: Design, outcomes: Outcomes, rival: Singles) -> None:
        """Learns from some rows, to which the free bank had given the log-odds `rival`."""
        predicted = self.filters.learn(design, outcomes)
        self.lead *= math.exp(-outcomes.clicks.sum() / JUDGED_CLICKS)
        self.lead += float(outcomes.log_loss(rival) - outcomes.log_loss(predicted))


@dataclass
class Banks:
    # The fingerprint of the model to which the free banks add. That is the blank one, unless they
    # began under release 0.3.0.
    base: str
    # The bank that was served last comes last.
    free: dict[Features, Filters]
    versions: list[VersionBank] = field(default_factory=list)

    @property
    def features(self) -> set[Feature]:
        """Returns the features that any bank reads."""
        return set().union(*self.free)

    @property
    def models(self) -> set[str]:
        """Returns the fingerprints of the models to which any bank adds."""
        return {self.base, *(bank.model for bank in self.versions)}

    def copy(self) -> Self:
        return type(self)(
            self.base,
            {features: filters.copy() for features, filters in self.free.items()},
            [replace(bank, filters=bank.filters.copy()) for bank in self.versions],
        )

    def serve(self, models: Sequence[Definition], clicks: float) -> None:
        """Gives each model its banks. `clicks` is how many the free banks have to go by."""
        self._keep_free_banks(models)
        wanted = {(fingerprint(model.parameters), features_of(model)) for model in models}
        self.versions = [
            self._version_bank(model, features, clicks)
            for model, features in sorted(wanted)
            if model != BLANK
        ]

    def learn(self, rows: Rows) -> None:
        rows = rows.merged()
        for features, filters in self.free.items():
            design = _design(rows, features)
            predicted = filters.learn(design, _outcomes(rows, self.base))
            for bank in self.versions:
                if bank.features == features:
                    bank.learn(design, _outcomes(rows, bank.model), rival=predicted)

    def free_log_odds(self, rows: Rows) -> Floats:
        """Returns the rows' log-odds by the free bank that was served last."""
        features = next(reversed(self.free))
        added = self.free[features].added_log_odds(_design(rows, features))
        return _outcomes(rows, self.base).offsets + added

    def _keep_free_banks(self, models: Sequence[Definition]) -> None:
        """Keeps a bank for each model's features, and drops those that were served longest ago."""
        # No rollback drops a feature that is required, so those make a bank that always fits.
        required = tuple(Feature(f.name, f.kind) for f in models[0].features if not f.optional)
        feature_sets = [required, *map(features_of, models)]
        for features in filter(None, feature_sets):
            if features in self.free:
                filters = self.free.pop(features)
            else:
                filters = self.free[nearest(self.free, features)].copy()
            self.free[features] = filters
        latest = list(self.free)[-_MOST_FREE_BANKS:]
        self.free = {features: self.free[features] for features in latest}

    def _version_bank(self, model: str, features: Features, clicks: float) -> VersionBank:
        """Returns a model's bank: the one that it has, or had before a `declare`, or a new one."""
        for bank in self.versions:
            if bank.model == model and set(bank.features) <= set(features):
                return replace(bank, features=features, filters=bank.filters.copy())
        return VersionBank(model, features, head_start(clicks))


@lru_cache(64)
def _layout(inputs: tuple[Input, ...], features: Features) -> Layout:
    return Layout([input_ for input_ in inputs if input_.feature in features])


def _design(rows: Rows, features: Features) -> Design:
    layout = _layout(tuple(rows.cells), features)
    visitors = rows.side(layout.visitor_inputs)
    candidates = rows.side(layout.candidate_inputs)
    crossed = layout.crossed(visitors, candidates)
    positions = rows.reports["position"]
    if positions.any():
        crossed = crossed.with_positions(positions)
    return Design(crossed)


def _outcomes(rows: Rows, model: str) -> Outcomes:
    """Returns what the rows teach on top of a model. Rows from before it came teach nothing."""
    offsets = np.full(len(rows), BLANK_LOG_ODDS) if model == BLANK else rows.offsets_of(model)
    is_known = ~np.isnan(offsets)
    return Outcomes(
        offsets=np.where(is_known, offsets, 0),
        impressions=rows.reports["impressions"] * is_known,
        clicks=rows.reports["clicks"] * is_known,
        stragglers=rows.reports["stragglers"] * is_known,
    )
