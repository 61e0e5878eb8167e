"""What `/rank` hands to the recorder. It stands apart so that it loads without SQLAlchemy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from adclick.model.names import Value

# Each placement has weights of its own in every worker's memory.
MOST_PLACEMENTS = 32


class Choice(NamedTuple):
    """The candidate that `/rank` chose for one slot."""

    features: Mapping[str, Value]
    probability: float
    propensity: float
    # What the request said that a click on it is worth.
    value: float | None = None


class Choices(NamedTuple):
    """All that one request chose, the first slot first."""

    visitor: Mapping[str, Value]
    slots: Sequence[Choice]
    # How many candidates had any chance.
    among: int
    # Whether the caller said that it shows the choices, which saves it the feedback.
    shown: bool = False
    request_id: str | None = None
    visitor_id: str | None = None
    placement: str | None = None
