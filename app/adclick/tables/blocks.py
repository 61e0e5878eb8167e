"""What every file format is read into: blocks of numbered rows, and their faults by line."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from adclick.model.arrays import Bools, Codes, Floats
from adclick.text import counted

# A column's cells. Whatever their type in the file, they read as the same table in CSV would.

# The text that stands in for a workbook's formula that has no stored result.
UNCALCULATED = "#UNCALCULATED"


class Cells:
    """One column of a block: an Arrow array, or a list of mixed values."""

    def __init__(self, values: Any) -> None:
        self.values = values

    @cached_property
    def text(self) -> Any:
        """Returns each cell as an Arrow string, never null."""
        if not isinstance(self._plain, list):
            return _arrow_text(self._plain).fill_null("")
        is_text = self._types <= {str}
        return pa.array(
            self._plain if is_text else map(_as_text, self._plain), pa.string()
        ).fill_null("")

    @cached_property
    def encoded(self) -> Any:
        """Returns the text, dictionary-encoded so that each distinct value is held once."""
        return self.text.dictionary_encode()

    @property
    def are_numbers(self) -> bool:
        """Tells whether the column's type is numeric, so that it holds no text."""
        if isinstance(self.values, list):
            return bool(self._types) and self._types <= {int, float}
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        return any(kind(self.values.type) for kind in kinds)

    def numbers_and_text(self) -> tuple[Floats, Any]:
        """Returns the cells stored as numbers, which need no parsing, and the others' text."""
        values = self._plain
        if isinstance(values, list):
            with suppress(OverflowError):
                if self.are_numbers:
                    return np.array(values, dtype=float), pa.repeat("", len(values))
            stored = [value if _is_number(value) else np.nan for value in values]
            others = [None if _is_number(value) else value for value in values]
            return np.array(stored, dtype=float), Cells(others).text
        if pa.types.is_decimal(values.type) or values.type == pa.float32():
            values = values.cast(pa.string())  # A direct cast makes 0.1 into 0.10000000149.
        elif not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
            return np.full(len(values), np.nan), self.text
        return np.asarray(values.cast(pa.float64(), safe=False)), pa.repeat("", len(values))

    def first_without_reading(self) -> tuple[int, str] | None:
        """Returns the first row whose cell is not a single value, and what it holds instead."""
        for row, value in enumerate(() if self._types <= {str, int, float} else self._plain):
            if isinstance(value, list | tuple | dict | bytes):
                return row, "raw bytes" if isinstance(value, bytes) else "a list or a record"
        return None

    def uncalculated(self) -> Bools:
        if str in self._types or getattr(self._plain, "type", None) == pa.string():
            return np.asarray(pc.starts_with(self.text, UNCALCULATED))
        return np.zeros(len(self.values), dtype=bool)

    def where(self, keep: Bools) -> "Cells":
        return self.take(np.flatnonzero(keep))

    def take(self, rows: Codes) -> "Cells":
        if isinstance(self.values, list):
            return Cells([self.values[row] for row in rows.tolist()])
        return Cells(self.values.take(rows))

    def followed_by(self, more: "Cells") -> "Cells":
        parts = self.values, more.values
        if any(isinstance(part, list) for part in parts) or parts[0].type != parts[1].type:
            return Cells([v for p in parts for v in (p if isinstance(p, list) else p.to_pylist())])
        return Cells(pa.concat_arrays(parts))

    @cached_property
    def _types(self) -> set[type]:
        """Returns the types in a list. Most lists hold one, and so need no look at each cell."""
        return set(map(type, self._plain)) - {NoneType} if isinstance(self._plain, list) else set()

    @cached_property
    def _plain(self) -> Any:
        """Returns an Arrow array of numbers, times or strings, or else a list of Python values."""
        values = self.values
        if isinstance(values, list):
            return values
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if pa.types.is_duration(values.type):
            return values.cast(pa.duration("us"), safe=False).to_pylist()
        if isinstance(values.type, pa.BaseExtensionType) or pa.types.is_interval(values.type):
            return values.to_pylist()  # A UUID is such a type.
        if pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
            return values
        try:
            return values.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists, structs and raw bytes fail.
            return values.to_pylist()


def _arrow_text(values: Any) -> Any:
    text = values.cast(pa.string())
    if pa.types.is_decimal(values.type):  # Arrow writes 1.000000000 and 0E-9.
        return pc.replace_substring_regex(text, r"^(0)E-\d+$|\.0+$|(\.\d*[1-9])0+$", r"\1\2")
    if pa.types.is_floating(values.type):  # Arrow writes the id 21234567891 as 2.1234567891e+10.
        floats = np.asarray(values)
        exact = 2.0 ** (np.finfo(floats.dtype).nmant + 1)
        whole = (np.abs(floats, dtype=float) < exact) & (floats == np.trunc(floats))
        if whole.any():
            digits = pa.array(np.where(whole, floats, 0).astype(np.int64)).cast(pa.string())
            return pc.if_else(whole, digits, text)
    return text


def _is_number(value: object) -> bool:
    # An integer beyond a float's range is left as text, to be refused as in any file.
    return isinstance(value, float | Decimal) or (type(value) is int and value.bit_length() < 1000)


def _as_text(value: object) -> str:
    if isinstance(value, float):
        if abs(value) >= 1e15:  # A workbook keeps 15 digits, and more would pass for an exact id.
            return np.format_float_scientific(value, trim="-")
        return str(value).removesuffix(".0")
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' if value.days < 0 else ''}{hours}{str(rest)[1:]}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)


Lines = NDArray[np.int64]
# A function that says what is wrong with a row, given the row's position.
Why = Callable[[int], str]
# A function that a column's reader calls with the rows that are at fault, and with why they are.
Complain = Callable[[Bools, Why], None]

_SHOWN = 10


@dataclass(frozen=True)
class Block:
    """Some rows of a table: the line of each, and their cells by the column's place."""

    lines: Lines
    columns: dict[int, Cells]
    share_read: float
    # The lines whose cells may not stand under their headers, each with the reason.
    misshapen: dict[int, str] = field(default_factory=dict)
    # The lines of the total rows.
    totals: tuple[int, ...] = ()

    def where(self, keep: Bools) -> "Block":
        columns = {index: cells.where(keep) for index, cells in self.columns.items()}
        return replace(self, lines=self.lines[keep], columns=columns)


class Source(ABC):
    """An opened table. It can be read more than once."""

    header: list[str]
    description: str
    comma_separated = False
    # A function that names a row in a message, so that the user can find it.
    locate: Callable[[int], str] = "row {}".format

    @abstractmethod
    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields the rows below the header. A block holds at least the `needed` columns."""


def without_filler(blocks: Iterable[Block], header: Sequence[str]) -> Iterator[Block]:
    """Yields the blocks without a spreadsheet's empty rows and repeated headers."""
    # Files that were joined end to end bring their byte order marks along.
    names = [[name, f"\ufeff{name}", f'\ufeff"{name}"'] for name in map(str.strip, header)]
    return (_without_filler(block, names) for block in blocks)


def _without_filler(block: Block, names: Sequence[Sequence[str]]) -> Block:
    """Drops the rows in which each cell is empty, or each is one of its column's `names`."""
    is_empty = is_header = ~np.isin(block.lines, list(block.misshapen))
    # The first column is often a long id, so the search starts at the last.
    for place, cells in reversed(block.columns.items()):
        text = pc.utf8_trim_whitespace(cells.text)
        is_empty = is_empty & np.asarray(pc.equal(text, ""))
        is_header = is_header & np.asarray(pc.is_in(text, pa.array(names[place])))
        if not (is_empty.any() or is_header.any()):
            return block
    return block.where(~(is_empty | is_header))


class Faults:
    """The bad rows of a table. It keeps every line, but words only the first few reasons."""

    def __init__(self, locate: Callable[[int], str]) -> None:
        self.locate = locate
        self._lines: list[Lines] = [np.empty(0, dtype=np.int64)]
        self._reasons: dict[int, str] = {}

    def add(self, lines: Lines, at_fault: Bools, why: Why) -> None:
        rows = np.flatnonzero(at_fault)
        self._lines.append(lines[rows])
        for row in rows[:_SHOWN].tolist():
            self._reasons.setdefault(int(lines[row]), why(row))

    def among(self, lines: Lines) -> Bools:
        return np.isin(lines, np.concatenate(self._lines))

    def describe(self) -> str:
        count = len(np.unique(np.concatenate(self._lines)))
        shown = [
            f"  {self.locate(line)}: {reason}"
            for line, reason in sorted(self._reasons.items())[:_SHOWN]
        ]
        more = [f"  and {counted(count - _SHOWN, 'more row')}"] if count > _SHOWN else []
        return "\n".join([f"{counted(count, 'bad row')}:", *shown, *more])
