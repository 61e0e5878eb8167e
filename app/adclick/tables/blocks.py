"""What every file format is read into: blocks of numbered rows, and their faults by line.

A `Source` yields `Block`s, so that a long table is never in memory as text. A block holds `Cells`
for each column. Columns go by their *place* in the header, and rows by their *line* in the file.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from adclick.model.arrays import Bools, Codes, Floats
from adclick.text import counted

Lines = NDArray[np.int64]
# A function that says what is wrong with a row, given the row's position.
Why = Callable[[int], str]
# A function that a column's reader calls with the rows that are at fault, and with why they are.
Complain = Callable[[Bools, Why], None]

# The text that stands in for a workbook's formula that has no stored result.
UNCALCULATED = "#UNCALCULATED"

_FAULTS_SHOWN = 10


class UnreadableCell(NamedTuple):
    """A cell that is not a single value."""

    row: int
    # A phrase for what the cell holds.
    content: str


class Cells:
    """One column of a block: an Arrow array, or a list of mixed values.

    Whatever their type in the file, the cells read as the same table in CSV would.
    """

    def __init__(self, values: Any) -> None:
        self.values = values

    @cached_property
    def text(self) -> Any:
        """Returns each cell as an Arrow string, never null."""
        values = self._plain
        if not isinstance(values, list):
            text = _array_as_text(values)
        elif self._list_types <= {str}:
            text = pa.array(values, pa.string())
        else:
            text = pa.array(map(_value_as_text, values), pa.string())
        return text.fill_null("")

    @cached_property
    def encoded(self) -> Any:
        """Returns the text, dictionary-encoded so that each distinct value is held once."""
        return self.text.dictionary_encode()

    @property
    def are_numbers(self) -> bool:
        """Tells whether the column's type is numeric, so that it holds no text."""
        if isinstance(self.values, list):
            return bool(self._list_types) and self._list_types <= {int, float}
        return _is_numeric(self.values.type)

    def numbers_and_text(self) -> tuple[Floats, Any]:
        """Returns the cells stored as numbers, which need no parsing, and the others' text.

        Both have a value for each row: a text's number is NaN, and a number's text is empty.
        """
        values = self._plain
        if isinstance(values, list):
            return self._numbers_and_text_of_list()
        if not _is_numeric(values.type):
            return np.full(len(values), np.nan), self.text
        if pa.types.is_decimal(values.type) or values.type == pa.float32():
            values = values.cast(pa.string())  # A direct cast makes 0.1 into 0.10000000149.
        numbers = values.cast(pa.float64(), safe=False)
        return np.asarray(numbers), pa.repeat("", len(values))

    def first_without_reading(self) -> UnreadableCell | None:
        """Returns the first cell that is not a single value."""
        if self._list_types <= {str, int, float}:
            return None
        for row, value in enumerate(self._plain):
            if isinstance(value, bytes):
                return UnreadableCell(row, "raw bytes")
            if isinstance(value, list | tuple | dict):
                return UnreadableCell(row, "a list or a record")
        return None

    def uncalculated(self) -> Bools:
        """Returns which cells are formulas that have no stored result."""
        if isinstance(self._plain, list):
            holds_text = str in self._list_types
        else:
            holds_text = self._plain.type == pa.string()
        if not holds_text:
            return np.zeros(len(self.values), dtype=bool)
        return np.asarray(pc.starts_with(self.text, UNCALCULATED))

    def where(self, keep: Bools) -> "Cells":
        return self.take(np.flatnonzero(keep))

    def take(self, rows: Codes) -> "Cells":
        if isinstance(self.values, list):
            return Cells([self.values[row] for row in rows.tolist()])
        return Cells(self.values.take(rows))

    def followed_by(self, more: "Cells") -> "Cells":
        has_list = isinstance(self.values, list) or isinstance(more.values, list)
        if has_list or self.values.type != more.values.type:
            return Cells(_as_list(self.values) + _as_list(more.values))
        return Cells(pa.concat_arrays([self.values, more.values]))

    def _numbers_and_text_of_list(self) -> tuple[Floats, Any]:
        values = self._plain
        if self.are_numbers:
            with suppress(OverflowError):
                return np.array(values, dtype=float), pa.repeat("", len(values))
        numbers = [value if _is_number(value) else np.nan for value in values]
        others = [None if _is_number(value) else value for value in values]
        return np.array(numbers, dtype=float), Cells(others).text

    @cached_property
    def _list_types(self) -> set[type]:
        """Returns the types in a list. Most lists hold one, and so need no look at each cell."""
        if not isinstance(self._plain, list):
            return set()
        return set(map(type, self._plain)) - {NoneType}

    @cached_property
    def _plain(self) -> Any:
        """Returns an Arrow array of numbers, times or strings, or else a list of Python values."""
        values = self.values
        if isinstance(values, list):
            return values
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        kind = values.type
        if pa.types.is_duration(kind):
            return values.cast(pa.duration("us"), safe=False).to_pylist()
        if isinstance(kind, pa.BaseExtensionType) or pa.types.is_interval(kind):
            return values.to_pylist()  # A UUID is such a type.
        if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
            return values
        try:
            return values.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists, structs and raw bytes fail.
            return values.to_pylist()


def matching(text: Any, pattern: str) -> Bools:
    """Returns in which of Arrow's strings the pattern is found."""
    return np.asarray(pc.match_substring_regex(text, pattern))


def _as_list(values: Any) -> list[Any]:
    return values if isinstance(values, list) else values.to_pylist()


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _is_number(value: object) -> bool:
    if type(value) is int:
        # An integer beyond a float's range is left as text, to be refused as in any file.
        return value.bit_length() < 1000
    return isinstance(value, float | Decimal)


def _array_as_text(values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    if pa.types.is_decimal(values.type):
        # Arrow writes 1.000000000 and 0E-9, so the needless zeros go.
        return pc.replace_substring_regex(text, r"^(0)E-\d+$|\.0+$|(\.\d*[1-9])0+$", r"\1\2")
    if pa.types.is_floating(values.type):
        return _with_whole_numbers_in_full(np.asarray(values), text)
    return text


def _with_whole_numbers_in_full(floats: Floats, text: pa.Array) -> pa.Array:
    """Mends the floats' text, in which Arrow writes the id 21234567891 as 2.1234567891e+10."""
    # A float holds every whole number below this.
    exact_below = 2.0 ** (np.finfo(floats.dtype).nmant + 1)
    is_exact = np.abs(floats, dtype=float) < exact_below
    is_whole = is_exact & (floats == np.trunc(floats))
    if not is_whole.any():
        return text
    integers = np.where(is_whole, floats, 0).astype(np.int64)
    digits = pa.array(integers).cast(pa.string())
    return pc.if_else(is_whole, digits, text)


def _value_as_text(value: object) -> str:
    if isinstance(value, float):
        if abs(value) >= 1e15:  # A workbook keeps 15 digits, and more would pass for an exact id.
            return np.format_float_scientific(value, trim="-")
        return str(value).removesuffix(".0")
    if isinstance(value, timedelta):
        return _duration_as_text(value)
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)


def _duration_as_text(duration: timedelta) -> str:
    """Writes a duration as a spreadsheet does, with no days: 26:05:00."""
    sign = "-" if duration.days < 0 else ""
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    minutes_and_seconds = str(rest).removeprefix("0:")
    return f"{sign}{hours}:{minutes_and_seconds}"


@dataclass(frozen=True)
class Block:
    """Some rows of a table: the line of each, and their cells by the column's place."""

    lines: Lines
    columns: dict[int, Cells]
    # How much of the table has been read with this block, from 0 to 1.
    share_read: float
    # The lines whose cells may not stand under their headers, each with the reason.
    misshapen: dict[int, str] = field(default_factory=dict)
    # The lines of the total rows.
    totals: tuple[int, ...] = ()

    @property
    def is_misshapen(self) -> Bools:
        return np.isin(self.lines, list(self.misshapen))

    @property
    def is_total(self) -> Bools:
        return np.isin(self.lines, self.totals)

    def where(self, keep: Bools) -> "Block":
        columns = {place: cells.where(keep) for place, cells in self.columns.items()}
        return replace(self, lines=self.lines[keep], columns=columns)


class Source(ABC):
    """An opened table. It can be read more than once."""

    header: list[str]
    # A phrase that tells the user what the table was read as.
    description: str
    comma_separated = False
    # A function that names a row in a message, so that the user can find it.
    locate: Callable[[int], str] = "row {}".format

    @abstractmethod
    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        """Yields the rows below the header. A block holds at least the `needed` columns."""


def without_filler(blocks: Iterable[Block], header: Sequence[str]) -> Iterator[Block]:
    """Yields the blocks without a spreadsheet's empty rows and repeated headers."""
    spellings = [_spellings(cell.strip()) for cell in header]
    return (_block_without_filler(block, spellings) for block in blocks)


def _spellings(name: str) -> list[str]:
    # Files that were joined end to end bring their byte order marks along.
    return [name, f"\ufeff{name}", f'\ufeff"{name}"']


def _block_without_filler(block: Block, spellings: Sequence[Sequence[str]]) -> Block:
    """Drops the rows in which each cell is empty, or each spells its column's name."""
    is_empty = ~block.is_misshapen
    is_header = is_empty.copy()
    # The first column is often a long id, so the search starts at the last.
    for place, cells in reversed(block.columns.items()):
        text = pc.utf8_trim_whitespace(cells.text)
        names = pa.array(spellings[place])
        is_empty &= np.asarray(pc.equal(text, ""))
        is_header &= np.asarray(pc.is_in(text, names))
        if not is_empty.any() and not is_header.any():
            return block
    return block.where(~(is_empty | is_header))


class Faults:
    """The bad rows of a table. It keeps every line, but words only the first few reasons."""

    def __init__(self, locate: Callable[[int], str]) -> None:
        self.locate = locate
        self._lines: list[Lines] = [np.empty(0, dtype=np.int64)]
        self._reason_by_line: dict[int, str] = {}

    def add(self, lines: Lines, at_fault: Bools, why: Why) -> None:
        """Records which of the rows on these lines are at fault. A row keeps its first reason."""
        rows = np.flatnonzero(at_fault)
        self._lines.append(lines[rows])
        for row in rows[:_FAULTS_SHOWN].tolist():
            line = int(lines[row])
            self._reason_by_line.setdefault(line, why(row))

    def among(self, lines: Lines) -> Bools:
        """Returns which of the lines are bad."""
        return np.isin(lines, np.concatenate(self._lines))

    def describe(self) -> str:
        """Returns the number of bad rows, and below it the first few with their reasons."""
        bad_lines = np.unique(np.concatenate(self._lines))
        message = [f"{counted(len(bad_lines), 'bad row')}:"]
        for line in sorted(self._reason_by_line)[:_FAULTS_SHOWN]:
            message.append(f"  {self.locate(line)}: {self._reason_by_line[line]}")
        not_shown = len(bad_lines) - _FAULTS_SHOWN
        if not_shown > 0:
            message.append(f"  and {counted(not_shown, 'more row')}")
        return "\n".join(message)
