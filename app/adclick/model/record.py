"""The base of all that a model card holds."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """It never changes, and holds no NaN."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def replacing(self, **changes: Any) -> Self:
        """A checked copy with these fields changed. `model_copy` would keep cached values too."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**fields | changes)
