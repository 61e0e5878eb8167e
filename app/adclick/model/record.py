"""The base of all that a model card holds."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable pydantic model that holds no NaN or infinity."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def replacing(self, **changes: Any) -> Self:
        """Returns a validated copy with these changes. `model_copy` would keep cached values."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**fields | changes)
