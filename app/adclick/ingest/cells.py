"""A column's cells, whatever their type in the file."""

from datetime import datetime, time
from functools import cached_property
from typing import Any

import pyarrow as pa

from adclick.scoring import Bools


class Cells:
    """One column of a block: an Arrow array, or a workbook's list of mixed values."""

    def __init__(self, values: Any) -> None:
        self.values = values

    @cached_property
    def text(self) -> Any:
        """Each cell as an Arrow string, never null."""
        if isinstance(self.values, list):
            return pa.array(map(_as_text, self.values), pa.string())
        try:
            return self.values.cast(pa.string()).fill_null("")
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs and raw bytes
            return Cells(self.values.to_pylist()).text

    def where(self, keep: Bools) -> "Cells":
        if isinstance(self.values, list):
            return Cells([value for value, kept in zip(self.values, keep, strict=True) if kept])
        return Cells(self.values.filter(keep))


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)
