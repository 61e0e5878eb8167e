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
EXPORTED_COLUMNS = ["predicted_at", "id", "propensity"]


@dataclass(frozen=True)
class Wanted:
    """A column to find, by its header or else by its feature's name."""

    column: str
    name: str = ""

    def places(self, header: Sequence[str]) -> list[int]:
        return places_of([self], header)[0]


def places_of(wanted: Sequence[Wanted], header: Sequence[str]) -> list[list[int]]:
    """Returns the places of each wanted column in the header, which is indexed only once."""
    by_text, by_key = defaultdict(list), defaultdict(list)
    for place, cell in enumerate(header):
        by_text[cell.strip()].append(place)
        by_key[column_key(cell) or None].append(place)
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
        filled = sum(bool(cell.strip()) for cell in cells)
        guesses.append(HeaderGuess(sum(map(bool, places_of(wanted, cells))), filled, row))
        if guesses[-1].columns_found == len(wanted) > 2:  # No other row would name so many.
            break
    best = max(guesses, default=HeaderGuess(0, 0, 0))
    if best.columns_found or not guesses:
        return best
    # With no name to go by, a header may well have an empty corner cell.
    return next(guess for guess in guesses if guess.filled_cells >= 0.75 * best.filled_cells)


def exported_places(header: Sequence[str]) -> range:
    """Returns the places of the columns in which `export` describes the record, not the visitor."""
    names, count = [re.sub(r"_\d+$", "", cell.strip()) for cell in header], len(EXPORTED_COLUMNS)
    for start in range(len(names)):
        if names[start : start + count] == EXPORTED_COLUMNS:
            return range(start, start + count)
    return range(0)


def check_named(header: Sequence[str], wanted: Sequence[Wanted]) -> None:
    """Refuses a file that has no header row."""
    found = [cell.strip() for cell in header if cell.strip()]
    numbers = sum(bool(re.fullmatch(r"-?[\d.,]+", cell)) for cell in found)
    if 2 * numbers >= len(found) > 0 and not any(places_of(wanted, header)):
        raise DataError(
            f"The first row holds values, not names: {listed(found)}. "
            "Add a row above it that names the columns."
        )


def header_without_copies(source: Source) -> list[str]:
    """Returns the header, with no name for a column that copies an earlier one's name and cells."""
    names = [cell.strip() for cell in source.header]
    firsts = {name: place for place, name in reversed(list(enumerate(names)))}
    copies = {at: firsts[name] for at, name in enumerate(names) if name and at != firsts[name]}
    for block in source.blocks([*copies, *set(copies.values())]) if copies else ():
        cells = block.columns
        copies = {at: of for at, of in copies.items() if cells[at].text.equals(cells[of].text)}
    return ["" if place in copies else cell for place, cell in enumerate(source.header)]


def find_columns(header: Sequence[str], wanted: Sequence[Wanted], advice: str | None) -> list[int]:
    """Returns the place of each wanted column, and refuses one that is missing or stands twice."""
    found = [cell.strip() for cell in header if cell.strip()]
    places = places_of(wanted, header)
    if missing := [column for column, at in zip(wanted, places, strict=True) if not at]:
        absences = " ".join(_absence(column, found) for column in missing)
        pairs = [f"{column.name or column.column}=COLUMN" for column in missing[:3]]
        advice = advice or (
            "The model needs the columns that it was trained on. Where the table calls one "
            f"otherwise, say so: {options_with(column=pairs)}"
        )
        message = f"{absences}\nThe table's columns are {listed(found)}.\n{advice}"
        raise MissingColumnError(message, [column.column for column in missing])
    for column, at in zip(wanted, places, strict=True):
        if len(at) > 1:
            raise DataError(
                f"Columns {at[0] + 1} and {at[1] + 1} are both called {quoted(column.column)}. "
                "Rename or remove one."
            )
    return [at[0] for at in places]


def _absence(column: Wanted, found: list[str]) -> str:
    by_key = {column_key(name): name for name in found}
    closest = get_close_matches(column_key(column.column), by_key, n=1, cutoff=0.5)
    hint = f"; the closest is {quoted(by_key[closest[0]])}" if closest else ""
    return f"There is no column {quoted(column.column)}{hint}."
