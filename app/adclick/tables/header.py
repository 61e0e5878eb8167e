"""Finding the header row, and the wanted columns in it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from adclick.errors import DataError, MissingColumnError, options_with
from adclick.model.names import column_key
from adclick.tables.blocks import Source
from adclick.text import listed, quoted

# The number of rows at the top in which a header is looked for.
TOP_ROWS = 100
# `export` writes these after the outcome, each with a number where a feature has its name.
EXPORTED_COLUMNS = ["predicted_at", "id", "propensity", "placement", "slot", "value"]
# A file from before release 0.4.0 has only the first three.
_FORMER_EXPORTED_COLUMNS = EXPORTED_COLUMNS[:3]


@dataclass(frozen=True)
class Wanted:
    """A column to find, by its header or else by its feature's name."""

    column: str
    name: str = ""

    def places(self, header: Sequence[str]) -> list[int]:
        """Returns where the column stands in the header, which may be nowhere or twice."""
        return places_of([self], header)[0]


def places_of(wanted: Sequence[Wanted], header: Sequence[str]) -> list[list[int]]:
    """Returns the places of each wanted column in the header, which is indexed only once.

    The exact spelling comes first. Failing that, names are compared by their `column_key`.
    """
    by_text = defaultdict(list)
    by_key = defaultdict(list)
    for place, cell in enumerate(header):
        by_text[cell.strip()].append(place)
        key = column_key(cell)
        if key:
            by_key[key].append(place)
    return [
        by_text[one.column] or by_key[column_key(one.column)] or by_key[column_key(one.name)]
        for one in wanted
    ]


@dataclass(frozen=True, order=True)
class HeaderGuess:
    """A row that may be the header. Of two guesses, the greater is the likelier."""

    columns_found: int
    filled_cells: int
    row: int = field(compare=False)


def guess_header(rows: Sequence[Sequence[str]], wanted: Sequence[Wanted]) -> HeaderGuess:
    """Returns the first row that names the most wanted columns, so titles above it do no harm."""
    guesses = []
    for row, cells in enumerate(rows):
        found = sum(bool(places) for places in places_of(wanted, cells))
        guesses.append(HeaderGuess(found, len(_names_in(cells)), row))
        if found == len(wanted) and found > 2:  # No other row would name so many.
            break
    if not guesses:
        return HeaderGuess(columns_found=0, filled_cells=0, row=0)
    best = max(guesses)
    if best.columns_found:
        return best
    # With no name to go by, the first full row is taken. It may well have an empty corner cell.
    enough_cells = 0.75 * best.filled_cells
    return next(guess for guess in guesses if guess.filled_cells >= enough_cells)


def exported_places(header: Sequence[str]) -> range:
    """Returns the places of the columns in which `export` describes the record, not the visitor."""
    names = [re.sub(r"_\d+$", "", cell.strip()) for cell in header]
    for columns in (EXPORTED_COLUMNS, _FORMER_EXPORTED_COLUMNS):
        for start in range(len(names)):
            end = start + len(columns)
            if names[start:end] == columns:
                return range(start, end)
    return range(0)


def check_named(header: Sequence[str], wanted: Sequence[Wanted]) -> None:
    """Refuses a file that has no header row."""
    names = _names_in(header)
    numbers = [name for name in names if re.fullmatch(r"-?[\d.,]+", name)]
    is_mostly_numbers = bool(names) and 2 * len(numbers) >= len(names)
    if is_mostly_numbers and not any(places_of(wanted, header)):
        raise DataError(
            f"The first row holds values, not names: {listed(names)}. "
            "Add a row above it that names the columns."
        )


def header_without_copies(source: Source) -> list[str]:
    """Returns the header, with no name for a column that copies an earlier one's name and cells."""
    header = list(source.header)
    names = [cell.strip() for cell in header]
    # For each column that may be a copy, this holds the place of the first one with its name.
    originals = {}
    first_places: dict[str, int] = {}
    for place, name in enumerate(names):
        first_place = first_places.setdefault(name, place)
        if name and first_place != place:
            originals[place] = first_place
    if not originals:
        return header

    needed = [*originals, *set(originals.values())]
    for block in source.blocks(needed):
        for copy, original in list(originals.items()):
            if not block.columns[copy].text.equals(block.columns[original].text):
                del originals[copy]
    for copy in originals:
        header[copy] = ""
    return header


def find_columns(header: Sequence[str], wanted: Sequence[Wanted], advice: str | None) -> list[int]:
    """Returns the place of each wanted column, and refuses one that is missing or stands twice.

    `advice` ends the error about a missing column. The default assumes a trained model.
    """
    found = list(zip(wanted, places_of(wanted, header), strict=True))
    missing = [one for one, places in found if not places]
    if missing:
        raise _missing_columns(missing, _names_in(header), advice)
    for one, places in found:
        if len(places) > 1:
            raise DataError(
                f"Columns {places[0] + 1} and {places[1] + 1} are both called "
                f"{quoted(one.column)}. Rename or remove one."
            )
    return [places[0] for _, places in found]


def _names_in(header: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in header if cell.strip()]


def _missing_columns(
    missing: Sequence[Wanted], names: list[str], advice: str | None
) -> MissingColumnError:
    if not advice:
        pairs = [f"{one.name or one.column}=COLUMN" for one in missing[:3]]
        advice = (
            "The model needs the columns that it was trained on. Where the table calls one "
            f"otherwise, say so: {options_with(column=pairs)}"
        )
    columns = [one.column for one in missing]
    absences = " ".join(_on_absence(column, names) for column in columns)
    message = f"{absences}\nThe table's columns are {listed(names)}.\n{advice}"
    return MissingColumnError(message, columns)


def _on_absence(column: str, names: list[str]) -> str:
    """Says that the column is missing, and which of the names is most like it."""
    name_by_key = {column_key(name): name for name in names}
    close_keys = get_close_matches(column_key(column), name_by_key, n=1, cutoff=0.5)
    if not close_keys:
        return f"There is no column {quoted(column)}."
    closest = name_by_key[close_keys[0]]
    return f"There is no column {quoted(column)}; the closest is {quoted(closest)}."
