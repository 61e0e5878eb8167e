"""Between the body of a request to `/rank`, the policy that chooses, and the recorder."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adclick.loop.policy.choosing import Ranked, Wishes
from adclick.loop.store.choice import Choice, Choices
from adclick.model.names import Value
from adclick.model.scorer import Candidates


def wishes_of(body: Mapping[str, Any]) -> Wishes:
    person = None
    if "visitor_id" in body:
        # A person's luck differs by placement, or a page would try all of its ads at once.
        person = f"{body.get('placement', '')}\n{body['visitor_id']}"
    return Wishes(
        slots=body.get("slots", 1),
        values=np.array(body["values"]) if "values" in body else None,
        request_id=body.get("request_id"),
        person=person,
    )


def choices_of(
    body: Mapping[str, Any], columns: Mapping[str, Sequence[Value]], ranked: Ranked, among: int
) -> Choices:
    slots = [
        Choice(
            features={name: column[chosen] for name, column in columns.items()},
            probability=ranked.probabilities.item(chosen),
            propensity=propensity,
            value=body["values"][chosen] if "values" in body else None,
        )
        for chosen, propensity in ranked.row
    ]
    return Choices(
        visitor=body["visitor"],
        slots=slots,
        among=among,
        shown=body.get("shown", False),
        request_id=body.get("request_id"),
        visitor_id=body.get("visitor_id"),
        placement=body.get("placement"),
    )


def out_of_range(scored: Candidates, chosen: int) -> list[str]:
    """Returns the features that are out of range for the visitor, or for this candidate."""
    flags = scored.flags
    return [name for name in scored.out_of_range if name not in flags or flags[name][chosen]]
