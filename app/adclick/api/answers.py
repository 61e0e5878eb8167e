"""What the service answers. For speed, routes write plain dicts; these classes describe them."""

from datetime import datetime
from http import HTTPStatus
from typing import Any, Literal

import orjson
from fastapi import HTTPException, Response
from pydantic import BaseModel, Field

from adclick.evaluation.arms import Arms
from adclick.evaluation.click_only import ClickOnly
from adclick.evaluation.drift import Drift
from adclick.evaluation.earnings import Earned
from adclick.evaluation.metrics import Evaluation
from adclick.registry.trial import Trial
from adclick.serving.telemetry import Usage


class Json(Response):
    media_type = "application/json"

    def __init__(self, content: Any, status_code: int = 200) -> None:
        # All that Response.__init__ would do for JSON, in a third of the time.
        self.status_code, self.background = status_code, None
        self.body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
        self.raw_headers = [
            (b"content-length", b"%d" % len(self.body)),
            (b"content-type", b"application/json"),
        ]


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
        description="Features whose value training did not see, so that the answer is less sure."
    )


class Prediction(_Recorded, _OneAnswer):
    show: Literal[0, 1] = Field(
        0, description="Only when recording: the prediction, and 1 for a few others to learn from."
    )


class Ranking(_Recorded, _Answer):
    chosen: int = Field(description="The candidate to show. They count from 0.")
    order: list[int] = Field(description="By probability times value, the highest first.")
    probabilities: list[float] = Field(description="Each candidate's chance of a click.")
    propensity: float = Field(description="The chance that the chosen one had. 1 unless recording.")
    out_of_range: dict[str, int] = Field(
        description="By feature: how many candidates have a value that training did not see."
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
        description="By feature: how many rows have a value that training did not see."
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


class Metrics(BaseModel):
    model_version: str
    evaluation: Evaluation = Field(description="On the rows held out from training.")
    service: Usage
    live: Live | None = Field(None, description="Only when recording; null with no database.")
    drift: dict[str, Drift] | None = Field(None, description="By feature; present as `live` is.")
    click_only: list[ClickOnly] | None = Field(
        None, description="Kinds of visitor whose caller sends only clicks; present as `live` is."
    )
    earned: Earned | None = Field(None, description="By /rank; null until there are enough rows.")
    trial: TrialFigures | Trial | None = Field(None, description="Its arms need recording.")


class Fault(BaseModel):
    type: str
    loc: list[str | int] = Field(description="The way to the field. Rows count from 0.")
    msg: str


class Error(BaseModel):
    detail: str | list[Fault] = Field(description="A message; or, with 422, the first 20 faults.")


def too_many_rows(most: int) -> HTTPException:
    return HTTPException(
        413,
        f"The batch is over the limit of {most:,} rows (ADCLICK_MAX_BATCH_ROWS). "
        "Send smaller batches.",
    )


# Each status's usual message, which is also its example on the docs page.
MESSAGES = {
    400: "The body is not valid UTF-8 JSON.",
    401: "The API key is missing or wrong. Send the header Authorization: Bearer KEY.",
    403: "A threshold just above and just below a visitor's probability would give away whether "
    "they clicked. To use ?threshold= from other machines, set ADCLICK_API_KEY.",
    404: "No recorded prediction has this id. It may have been pruned.",
    409: "Recording is off, so no prediction has an id. Turn it on with `adclick serve --record`, "
    "or ADCLICK_RECORD=true.",
    413: too_many_rows(10_000).detail,
    415: "Send JSON, with the header Content-Type: application/json.",
    422: "A field is missing, unknown, of the wrong type or out of bounds.",
    503: "The service holds as many large requests as it has room for. Send this again.",
}
BODY_ERRORS = 400, 413, 415, 422, 503


def refused(status: int, headers: dict[str, str] | None = None) -> HTTPException:
    return HTTPException(status, MESSAGES[status], headers)


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        status: {
            "model": Error,
            "description": MESSAGES[422] if status == 422 else HTTPStatus(status).phrase,
            "content": {"application/json": {"example": {"detail": _example_of(status)}}},
        }
        for status in statuses
    }


def _example_of(status: int) -> Any:
    message = "threshold should be less than or equal to 1."
    fault = Fault(type="less_than_equal", loc=["query", "threshold"], msg=message)
    return [fault.model_dump()] if status == 422 else MESSAGES[status]
