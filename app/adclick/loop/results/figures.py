"""The results of `/rank`, as the service answers them.

They stand apart from the code that reads them from the database, so that a service that records
nothing can describe them without loading SQLAlchemy.
"""

from datetime import datetime
from typing import Literal

from pydantic import Field

from adclick.evaluation.uncertainty import Interval
from adclick.model.names import Value
from adclick.model.record import Record

MOST_DAYS = 3650
MOST_ADS = 100

Advice = Literal["keep", "drop", "too_early", "ended"]


class Earned(Record):
    impressions: int
    click_rate: float
    random_click_rate: float = Field(description="Estimated, had each ad been chosen at random.")
    random_interval: Interval
    value_per_impression: float | None = Field(description="Only where clicks have values.")
    random_value_per_impression: float | None
    lift: float = Field(
        description="Value won, or else clicks, over random choice's. Above 1 is a gain."
    )
    interval: Interval = Field(description="Of the lift, at 95%.")


class Ad(Record):
    candidate: dict[str, Value]
    impressions: int = Field(description="Its choices that have feedback, settled or not.")
    clicks: int
    value: float = Field(description="What its clicks were worth. 0 where clicks have no values.")
    click_rate: float | None = Field(description="Among the visitors that it got, so not fair.")
    interval: Interval | None = Field(description="Of the click rate, at 95%.")
    share: float = Field(description="Its part of the latest impressions.")


class AdvisedAd(Ad):
    advice: Advice = Field(description="From a fair comparison within the placement.")


class PlacementResults(Record):
    placement: str | None = Field(description="null for the requests that named none.")
    measure: Literal["clicks", "value"] = Field(description="What the lift and the advice go by.")
    impressions: int = Field(description="The choices that have feedback, settled or not.")
    clicks: int
    value: float = Field(description="What the clicks were worth. 0 where they have no values.")
    lift: float | None = Field(description="Over random choice. Above 1 is a gain.")
    interval: Interval | None = Field(description="Of the lift, at 95%.")
    waiting_for: str | None = Field(description="Why there is no lift yet.")
    ads: list[AdvisedAd] = Field(description=f"The {MOST_ADS} that were shown most.")


class Results(Record):
    since: datetime
    until: datetime
    placements: list[PlacementResults] = Field(description="The one with most impressions first.")
