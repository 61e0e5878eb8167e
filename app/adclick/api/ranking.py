"""Between the body of a request to `/rank`, the policy that chooses, and the recorder."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from adclick.loop.policy.choosing import Ranked, Wishes
from adclick.loop.store.choice import Choice, Choices
from adclick.model.names import Value
from adclick.model.scorer import Candidates, CandidateScores

if TYPE_CHECKING:
    from adclick.api.recorder import Receipt

# The indexes of a request's candidates, by their features together with the visitor's.
Places = Mapping[bytes, list[int]]
# One entry of an answer's `slots`.
SlotAnswer = dict[str, Any]


def empty_unknowns(
    codes: Mapping[str, list[float]], visitor: dict[str, Value], columns: dict[str, list[Value]]
) -> None:
    """Empties each cell that holds one of its feature's codes for unknown.

    The choice is recorded so too. Its impression and a late click then teach the same weights, even
    if a version with other codes comes in between.
    """
    for name, unknown in codes.items():
        if name in columns:
            columns[name] = [None if cell in unknown else cell for cell in columns[name]]
        elif visitor.get(name) in unknown:
            visitor[name] = None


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


def as_recorded(
    slots: Sequence[SlotAnswer], receipts: Sequence["Receipt"], find_places: Callable[[], Places]
) -> list[SlotAnswer]:
    """Returns the slots with their ids. A stored choice stands while its candidate is offered.

    Any other slot has no id, and gets one of this request's choices that is not yet in the row.
    """
    # Usually each choice was stored just as it was made.
    row: dict[int, SlotAnswer] = {}
    for position, receipt in enumerate(receipts):
        if receipt.id and not receipt.earlier:
            row[position] = slots[position] | {"id": receipt.id}
    if len(row) == len(slots):
        return list(row.values())

    # A retry finds the choices of the first try under its ids.
    if any(receipt.earlier for receipt in receipts):
        row |= _earlier_choices(receipts, find_places(), taken=_chosen_in(row))

    taken = _chosen_in(row)
    spares = [slot for slot in slots if slot["chosen"] not in taken]
    for position in range(len(slots)):
        if position not in row:
            row[position] = spares.pop(0) | {"id": None}
    return [row[position] for position in range(len(slots))]


def _earlier_choices(
    receipts: Sequence["Receipt"], places: Places, taken: set[int]
) -> dict[int, SlotAnswer]:
    """Returns by position what an earlier request chose, where that is offered and not taken."""
    row: dict[int, SlotAnswer] = {}
    for position, receipt in enumerate(receipts):
        earlier = receipt.earlier
        if earlier is None:
            continue
        alike = places.get(earlier.features, [])
        free = [place for place in alike if place not in taken]
        if free:
            row[position] = {"chosen": free[0], "propensity": earlier.propensity, "id": receipt.id}
            taken = taken | {free[0]}
    return row


def _chosen_in(row: Mapping[int, SlotAnswer]) -> set[int]:
    return {slot["chosen"] for slot in row.values()}


def out_of_range(scored: CandidateScores, candidates: Candidates, chosen: int) -> list[str]:
    """Returns the features that are out of range for the visitor, or for this candidate."""
    flags = candidates.flags
    return [name for name in scored.out_of_range if name not in flags or flags[name][chosen]]
