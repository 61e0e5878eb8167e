"""Reading what release 0.3.0 learned.

It had one bank of twelve filters, whose weights added to the saved model that it stored with them.
Their blend becomes the free bank, and that model stays as the free bank's fixed base.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from adclick.loop.policy.banks import BLANK, Banks, features_of, fingerprint
from adclick.loop.policy.delays import Delays
from adclick.loop.policy.filters import Filters
from adclick.loop.policy.hashing import GROUPS_OF_A_KIND, OVERALL, Crossed, Ranges, kinds_of_slots
from adclick.loop.policy.newton import Design, Outcomes
from adclick.loop.policy.policy import Knowledge
from adclick.loop.policy.rows import Base, Encoder, Rows
from adclick.loop.policy.waiting import OpenRows, Suspects
from adclick.registry.card import Definition

# The prior deviations by kind of weight. Each came with each of three memories, in clicks.
_DEVIATIONS = [(2, 0.3, 0.03, 0.02), (2, 0.3, 0.4, 0.03), (2, 0.3, 0.35, 0.2), (2, 0.3, 0.3, 0.45)]
_MEMORIES = [math.inf, 3000, 700]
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
    slots = arrays["used"]
    kinds = kinds_of_slots(slots)
    clicks = float(arrays["clicks"])

    # These have the shape (slots, filters).
    priors = np.repeat(_DEVIATIONS, len(_MEMORIES), axis=0).T[kinds] ** -2.0
    clicks_since = np.where(kinds == OVERALL, 0, clicks + 1 - arrays["as_of"])
    remaining = np.exp(-clicks_since[:, None] / np.tile(_MEMORIES, len(_DEVIATIONS)))
    evidence = arrays["evidence"][:, 0] * remaining
    means = arrays["evidence"][:, 1] * remaining / (evidence + priors)

    trust = np.exp(arrays["losses"].min() - arrays["losses"])
    trust /= trust.sum()
    return Filters.knowing(slots, kinds * GROUPS_OF_A_KIND, means @ trust, evidence @ trust, clicks)


def _learn_waiting_rows(filters: Filters, arrays: Mapping[str, Any], width: int) -> None:
    """Learns the impressions that were waiting for their clicks. Suspect clicks are left out."""
    is_impression = ~arrays[f"clicked_{width}"]
    all_slots = arrays[f"slots_{width}"][is_impression]
    all_offsets = arrays[f"offsets_{width}"][is_impression]
    for start in range(0, len(all_slots), _STEP_ROWS):
        slots = all_slots[start : start + _STEP_ROWS]
        offsets = all_offsets[start : start + _STEP_ROWS]
        groups = kinds_of_slots(slots[0]) * GROUPS_OF_A_KIND
        design = Design(Crossed(slots, np.ones(slots.shape, np.float32), groups))
        zeros = np.zeros(len(slots))
        filters.learn(design, Outcomes(offsets, zeros + 1, clicks=zeros, stragglers=zeros))
