"""A version that takes a share of the traffic beside the current one."""

from datetime import datetime

from pydantic import Field

from adclick.errors import ModelError
from adclick.model.record import Record
from adclick.registry.card import Definition


class Trial(Record):
    version: str
    share: float = Field(gt=0, lt=1)
    # Once another version is current, the trial is over.
    against: str
    since: datetime


def check_rivals(tried: Definition, current: Definition) -> None:
    """Requests are checked as for the current version, whichever answers them."""
    if tried.version == current.version:
        raise ModelError(f"{tried.version} is the current model. A trial needs another version.")
    if tried.contract != current.contract:
        raise ModelError(
            f"{tried.version} takes other features than {current.version}, or predicts another "
            "outcome, so the two cannot share requests."
        )
