"""What `/rank` hands to the recorder. It stands apart so that it loads without SQLAlchemy."""

from collections.abc import Mapping
from typing import NamedTuple

from adclick.model.names import Value


class Choice(NamedTuple):
    """The candidate that `/rank` chose."""

    features: Mapping[str, Value]
    value: float | None
    propensity: float
    # How many candidates had any chance.
    among: int
    # Whether the caller said that it shows the choice, which saves it the feedback.
    shown: bool = False
