"""A first look at a table, for a person who has yet to say what its columns are."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from python_calamine import CalamineError, CalamineWorkbook

from adclick.model.inputs import Target
from adclick.model.names import level_of
from adclick.tables.columns import known_names
from adclick.tables.columns.outcome import choose_target
from adclick.tables.formats.stored import StoredFile
from adclick.tables.header import Wanted, check_named
from adclick.tables.source import TableFile

_ROWS_SHOWN = 5
_ROWS_LOOKED_AT = 2_000
# An outcome has two values. A few more are kept, since some may be slips.
_FEW_VALUES = 6


class LikelyOutcome(NamedTuple):
    """A guess at the outcome's column, and at the impressions' if the outcome counts clicks."""

    target: str | None
    impressions: str | None = None


@dataclass(frozen=True)
class Preview:
    """A table's header and first rows. It is empty where the table could not be opened."""

    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    # The values near the top of each column that has only a few.
    values: dict[str, list[str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """Returns the names by which a column can be chosen."""
        return [name for name in dict.fromkeys(self.header) if name]

    def find(self, column: str, name: str = "") -> str | None:
        """Returns the header that reading the table would take for this column or feature."""
        places = Wanted(column, name).places(self.header)
        return self.header[places[0]] if places else None

    def likely_outcome(self) -> LikelyOutcome:
        """Returns a guess, for a person to confirm."""
        usual = self.find(Target().column)
        if usual:
            return LikelyOutcome(usual)
        yes_or_no = [column for column in self.columns if self._is_yes_or_no(column)]
        clicks = known_names.likeliest(known_names.counts_clicks, self.columns)
        impressions = known_names.likeliest(known_names.counts_impressions, self.columns)
        if clicks and impressions and clicks not in yes_or_no:
            return LikelyOutcome(clicks, impressions)
        if yes_or_no:
            # An outcome tends to stand last, so the last of equally likely names wins.
            return LikelyOutcome(max(reversed(yes_or_no), key=_likelihood_of_name))
        return LikelyOutcome(clicks)

    def _is_yes_or_no(self, column: str) -> bool:
        values = self.values.get(column, [])
        if len(values) != 2:
            return False
        # A target names no positive value where that is a usual word for yes.
        return any(choose_target(column, value).positive is None for value in values)


def _likelihood_of_name(column: str) -> int:
    """Ranks a yes-or-no column by how much its name sounds like the outcome."""
    if known_names.is_negation(column):
        return 0
    if known_names.counts_clicks(column):
        return 3
    return 2 if known_names.is_outcome(column) else 1


def preview(table: TableFile, wanted: Sequence[Wanted]) -> Preview:
    """Reads the top of the table. The `wanted` columns help to find its sheet and its header."""
    source = table.open(wanted)
    check_named(source.header, wanted)
    header = [name.strip() for name in source.header]
    every_place = range(len(header))
    block = next(source.blocks(every_place), None)
    if block is None:
        return Preview(header)

    first_cells = []
    values = {}
    for place, name in enumerate(header):
        cells = block.columns[place].text[:_ROWS_LOOKED_AT].to_pylist()
        first_cells.append(cells[:_ROWS_SHOWN])
        levels = _levels_in(cells)
        if len(levels) <= _FEW_VALUES:
            values[name] = sorted(levels)
    rows = [list(row) for row in zip(*first_cells, strict=True)]
    return Preview(header, rows, values)


def _levels_in(cells: Sequence[str]) -> set[str]:
    levels = map(level_of, set(cells))
    return {level for level in levels if level}


def sheet_names(table: TableFile) -> list[str]:
    """Returns the names of a workbook's sheets, and none for a damaged one or any other file."""
    file = StoredFile(table.path)
    if file.is_workbook:
        with suppress(CalamineError), file.seekable() as stream:
            return CalamineWorkbook.from_filelike(stream).sheet_names
    return []
