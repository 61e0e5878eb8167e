"""A first look at a table, for a person who has yet to say what its columns are."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from python_calamine import CalamineError, CalamineWorkbook

from adclick.model.inputs import Target
from adclick.model.names import level_of
from adclick.tables.columns import known_names
from adclick.tables.columns.outcome import choose_target
from adclick.tables.formats.stored import StoredFile
from adclick.tables.header import Wanted, check_named
from adclick.tables.source import TableFile

_FIRST_ROWS, _ROWS_LOOKED_AT = 5, 2_000
# An outcome has two values. A few more are kept, since some may be slips.
_FEW_VALUES = 6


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
        return list(dict.fromkeys(filter(None, self.header)))

    def find(self, column: str, name: str = "") -> str | None:
        """Returns the header that reading the table would take for this column or feature."""
        return next((self.header[at] for at in Wanted(column, name).places(self.header)), None)

    def likely_outcome(self) -> tuple[str | None, str | None]:
        """Returns the likely outcome column, and the impressions column if it counts clicks.

        It is a guess, for a person to confirm.
        """
        if usual := self.find(Target().column):
            return usual, None
        yes_or_no = list(filter(self._is_yes_or_no, self.columns))
        clicks = known_names.likeliest(known_names.counts_clicks, self.columns)
        shown = known_names.likeliest(known_names.counts_impressions, self.columns)
        if clicks and shown and clicks not in yes_or_no:
            return clicks, shown
        named = [column for column in yes_or_no if known_names.counts_clicks(column)]
        return next(iter([*named, *reversed(yes_or_no)]), clicks), None

    def _is_yes_or_no(self, column: str) -> bool:
        values = self.values.get(column, [])
        return len(values) == 2 and any(choose_target(column, v).positive is None for v in values)


def preview(table: TableFile, wanted: Sequence[Wanted]) -> Preview:
    """Reads the top of the table. The `wanted` columns help to find its sheet and its header."""
    source = table.open(wanted)
    check_named(source.header, wanted)
    header = [name.strip() for name in source.header]
    block = next(source.blocks(range(len(header))), None)
    if block is None:
        return Preview(header)
    columns = [block.columns[at].text[:_ROWS_LOOKED_AT].to_pylist() for at in range(len(header))]
    values = {}
    for name, cells in zip(header, columns, strict=True):
        if len(levels := set(filter(None, map(level_of, set(cells))))) <= _FEW_VALUES:
            values[name] = sorted(levels)
    rows = zip(*(cells[:_FIRST_ROWS] for cells in columns), strict=True)
    return Preview(header, list(map(list, rows)), values)


def sheet_names(table: TableFile) -> list[str]:
    """Returns the names of a workbook's sheets, and none for a damaged one or any other file."""
    file = StoredFile(table.path)
    if file.is_workbook:
        with suppress(CalamineError), file.seekable() as stream:
            return CalamineWorkbook.from_filelike(stream).sheet_names
    return []
