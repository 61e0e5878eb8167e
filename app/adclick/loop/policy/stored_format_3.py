"""Reading what release 0.3.0 learned.

It had one bank of twelve filters, whose weights added to the saved model that it stored with them.
Their blend becomes the free bank, and that model stays as the free bank's fixed base.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from adclick.loop.policy.banks import BLANK, Banks, fingerprint
from adclick.loop.policy.delays import Delays
from adclick.loop.policy.filters import Filters, Posterior
from adclick.loop.policy.hashing import (
    GROUPS_OF_A_KIND,
    OVERALL,
    Crossed,
    Ranges,
    features_of,
    kinds_of_slots,
)
from adclick.loop.policy.newton import Design, Outcomes
from adclick.loop.policy.policy import Knowledge
from adclick.loop.policy.rows import Base, Encoder, Rows
from adclick.loop.policy.waiting import OpenRows, Suspects
from adclick.model.arrays import Codes
from adclick.registry.card import Definition

# The prior deviations of the overall weight, a visitor's, a candidate's and a pair's.
_DEVIATIONS = [(2, 0.3, 0.03, 0.02), (2, 0.3, 0.4, 0.03), (2, 0.3, 0.35, 0.2), (2, 0.3, 0.3, 0.45)]
_MEMORIES = [math.inf, 3000, 700]
# Each set of deviations made a filter with each memory, in this order.
_FILTER_DEVIATIONS = np.repeat(_DEVIATIONS, len(_MEMORIES), axis=0)  # (filters, kinds)
_FILTER_MEMORIES = np.tile(_MEMORIES, len(_DEVIATIONS))  # (filters,)
_STEP_ROWS = 2000


def knowledge(facts: Mapping[str, Any], arrays: Mapping[str, Any], until: float) -> Knowledge:
    model = Definition.model_validate(facts["model"])
    base = fingerprint(model.parameters)
    filters = _blended(arrays)
    for width in facts["widths"]:
        _learn_waiting_rows(filters, arrays, width)

    ranges = {
        name: Ranges(edges, facts["ranged_since"][name]) for name, edges in facts["edges"].items()
    }
    bases = {} if base == BLANK else {base: Base(model, since=-math.inf)}
    return Knowledge(
        Encoder(bases, ranges),
        Suspects(),
        OpenRows(Delays(), Rows.none(), settled_until=until),
        Banks(base, free={features_of(model): filters}),
        impressions=facts["impressions"],
        clicks=int(filters.clicks),
        until=until,
    )


def _blended(arrays: Mapping[str, Any]) -> Filters:
    """Returns a bank in which every filter starts from the old filters' blend."""
    slots = arrays["used"]
    kinds = kinds_of_slots(slots)
    clicks = float(arrays["clicks"])
    posterior = _posterior(arrays, kinds, clicks)

    losses = arrays["losses"]
    trust = np.exp(losses.min() - losses)
    trust /= trust.sum()
    return Filters.from_weights(
        slots,
        groups=_groups(kinds),
        means=posterior.means @ trust,
        evidence=posterior.evidence @ trust,
        clicks=clicks,
    )


def _posterior(arrays: Mapping[str, Any], kinds: Codes, clicks: float) -> Posterior:
    """Returns the old filters' weights, faded as `Filters` fades its own."""
    # One array held both parameters of each Gaussian, with the shape (slots, 2, filters).
    written_evidence = arrays["evidence"][:, 0]
    weighted_means = arrays["evidence"][:, 1]
    # The overall weight did not fade, and "as_of" counted from 1.
    clicks_since = np.where(kinds == OVERALL, 0, clicks + 1 - arrays["as_of"])
    remaining = np.exp(-clicks_since[:, None] / _FILTER_MEMORIES)
    evidence = written_evidence * remaining
    prior_precisions = _FILTER_DEVIATIONS.T[kinds] ** -2.0
    precisions = evidence + prior_precisions
    means = weighted_means * remaining / precisions
    return Posterior(means, precisions, evidence)


def _groups(kinds: Codes) -> Codes:
    """Returns the first group of each kind, since the release knew no groups."""
    return kinds * GROUPS_OF_A_KIND


def _learn_waiting_rows(filters: Filters, arrays: Mapping[str, Any], width: int) -> None:
    """Learns the impressions that were waiting for their clicks. Suspect clicks are left out.

    The release kept them apart by their `width`, which is the number of weights in a row.
    """
    is_impression = ~arrays[f"clicked_{width}"]
    all_slots = arrays[f"slots_{width}"][is_impression]
    all_offsets = arrays[f"offsets_{width}"][is_impression]
    for start in range(0, len(all_slots), _STEP_ROWS):
        slots = all_slots[start : start + _STEP_ROWS]
        offsets = all_offsets[start : start + _STEP_ROWS]
        groups = _groups(kinds_of_slots(slots[0]))
        values = np.ones(slots.shape, np.float32)
        design = Design(Crossed(slots, values, groups))
        zeros = np.zeros(len(slots))
        outcomes = Outcomes(offsets, np.ones(len(slots)), clicks=zeros, stragglers=zeros)
        filters.learn(design, outcomes)
