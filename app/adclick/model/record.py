"""The base of all that a model card holds."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """It never changes, and holds no NaN."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
