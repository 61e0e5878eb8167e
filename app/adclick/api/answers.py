"""What the service answers. For speed, routes write plain dicts; these classes describe them."""

from datetime import datetime
from typing import Any, Literal

import orjson
from fastapi import Response
from pydantic import BaseModel, Field

from adclick.api.telemetry import Usage
from adclick.evaluation.drift import Drift
from adclick.evaluation.metrics import Evaluation
from adclick.loop.results.click_only import ClickOnly
from adclick.loop.results.figures import Ad, Earned, PlacementResults
from adclick.loop.results.trials import Arms
from adclick.registry.folder import Trial


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


class _Answer(BaseModel):
    model_version: str = Field(description="The version that gave this whole answer.")


class _Recorded(BaseModel):
    id: str | None = Field(
        None, description="Only when recording: for /feedback. null where it could not be stored."
    )


class _OneAnswer(_Answer):
    probability: float = Field(description="The chance of a click, from 0 to 1.")
    prediction: Literal[0, 1] = Field(description="1 where probability ≥ threshold.")
    threshold: float = Field(description="The threshold that was applied.")
    out_of_range: list[str] = Field(
        description="Features whose value training saw rarely or never. The answer is less sure."
    )


class Prediction(_Recorded, _OneAnswer):
    show: Literal[0, 1] = Field(
        0, description="Only when recording: the prediction, and 1 for a few others to learn from."
    )


class FilledSlot(_Recorded):
    chosen: int = Field(description="The candidate to show in this slot.")
    propensity: float = Field(description="The chance that it had to get this slot.")


class Ranking(_Recorded, _Answer):
    chosen: int = Field(description="The candidate to show. They count from 0.")
    order: list[int] = Field(
        description="By probability times value, given or learned, the highest first."
    )
    probabilities: list[float] = Field(description="Each candidate's chance of a click.")
    propensity: float = Field(description="The chance that the chosen one had. 1 unless recording.")
    slots: list[FilledSlot] | None = Field(
        None, description="Only where slots were asked for. The first is also given above."
    )
    out_of_range: dict[str, int] = Field(
        description="By feature: how many candidates have a value training saw rarely or never."
    )


class Explanation(_OneAnswer):
    base_log_odds: float = Field(description="The log-odds of the average training row.")
    contributions: dict[str, float] = Field(
        description="What each feature adds. With the base, they sum to the answer's log-odds."
    )


class Predictions(_Answer):
    probabilities: list[float] = Field(description="Each row's chance of a click, in order.")
    predictions: list[Literal[0, 1]] = Field(description="1 where probability ≥ threshold.")
    threshold: float = Field(description="The threshold that was applied.")
    out_of_range: dict[str, int] = Field(
        description="By feature: how many rows have a value that training saw rarely or never."
    )
    ids: list[str | None] = Field([], description="Only when recording: each row's id, or null.")
    shows: list[Literal[0, 1]] = Field([], description="Only when recording: as `show` is.")


class Receipt(BaseModel):
    stored: int = Field(description="How many items had a known id, and are now committed.")
    unknown: list[str] = Field(description="The ids that no recorded prediction has.")


class Health(BaseModel):
    status: Literal["ok", "degraded"] = Field(description="Predictions are served in both.")
    model_version: str = Field(description="The version that is serving.")
    problems: list[str] = Field([], description="Only when degraded: what is wrong.")


class Live(BaseModel):
    """The serving version's recorded predictions."""

    since: datetime
    until: datetime
    predictions: int
    shown: int = Field(description="Those with any feedback, pending or not.")
    clicked: int = Field(description="Those with a click, pending or not.")
    pending: int = Field(description="Those shown whose click window is still open.")
    evaluation: Evaluation | None = Field(description="On the latest settled rows, if any.")


class TrialFigures(Trial, Arms):
    """The visitors since the trial began whose click window has passed."""


class Learning(BaseModel):
    rows: int = Field(description="The impressions that the choices have taken in.")
    updated_at: datetime = Field(description="When this worker last had read all the feedback.")


class Metrics(BaseModel):
    model_version: str
    evaluation: Evaluation | None = Field(description="On the held-out rows; null while blank.")
    service: Usage
    live: Live | None = Field(None, description="Only when recording; null with no database.")
    drift: dict[str, Drift] | None = Field(None, description="By feature; present as `live` is.")
    click_only: list[ClickOnly] | None = Field(
        None, description="Kinds of visitor whose caller sends only clicks; present as `live` is."
    )
    earned: Earned | None = Field(None, description="By /rank; null until there are enough rows.")
    ads: list[Ad] | None = Field(None, description="Those that /rank showed most; as `live` is.")
    placements: list[PlacementResults] | None = Field(
        None, description="The last day as /results gives it; present as `live` is."
    )
    learning: Learning | None = Field(
        None, description="Only when recording; null with --no-learn."
    )
    trial: TrialFigures | Trial | None = Field(None, description="Its arms need recording.")


class Tensor(BaseModel):
    name: str
    datatype: str
    shape: list[int]
    data: list[float | str]


class Inference(_Answer):
    model_name: str
    id: str | None = Field(None, description="The request's own, where it had one.")
    parameters: dict[str, float | str] = Field(description="`threshold` and `out_of_range`.")
    outputs: list[Tensor]
