"""Totals that say so. A list of visitors has no counts, so only a label at either end can tell."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.model.arrays import Bools
from adclick.model.inputs import Categorical
from adclick.tables.blocks import Block, matching

# These are Excel's names for a pivot's last row, and no brand has one.
_GRAND_TOTAL = re.compile(
    r"grand total|gesamtergebnis|total (général|general|geral)|totale complessivo|eindtotaal"
    r"|общий итог|総計|总计",
    re.IGNORECASE,
)
# Google Analytics puts the word beyond the last column, where it joins the last cell.
_LABEL = re.compile(
    r"(.*[,;\t|])?(grand )?"
    rf"(totals?|totale|totaal|sum|summe|gesamt(summe)?|average|{_GRAND_TOTAL.pattern})"
    r"\s*(:.*|\(.*\))?",
    re.IGNORECASE,
)
_MOST_NOTES = 10


class _End(Enum):
    TOP = auto()
    BOTTOM = auto()


def is_total_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(cell.strip()))


def total_labels(lowered: pa.Array) -> Bools:
    """Returns which of these trimmed, lower-case cells are a total's label, or a subtotal's."""
    return matching(lowered, f"^(sub-? ?)?({_LABEL.pattern})$")


def with_labelled_totals(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yields the blocks, and marks the rows at either end that are labelled as totals."""
    # Two blocks are held back, for the last may be too short to tell what a usual row is.
    held: list[Block] = []
    for block in blocks:
        if len(block.lines) == 0:
            continue
        if held:
            held.append(block)
        else:
            held = _marked_at(_End.TOP, [block])
        if len(held) > 2:
            yield held.pop(0)
    if held:
        yield from _marked_at(_End.BOTTOM, held)


def _marked_at(end: _End, blocks: list[Block]) -> list[Block]:
    """Returns the blocks, with the totals at that end marked."""
    if end is _End.TOP:
        has_label = _has_label(blocks[0], row=0)
        inwards = slice(None)
    else:
        notes = _notes_at_bottom(blocks[-1])
        has_label = _has_label(blocks[-1], row=len(blocks[-1].lines) - 1 - notes)
        inwards = slice(-1 - notes, None, -1)
    if not has_label:
        return blocks

    columns = []
    for place in blocks[0].columns:
        text = pa.concat_arrays([block.columns[place].text for block in blocks])
        columns.append(text[inwards])
    lines = np.concatenate([block.lines for block in blocks])[inwards]
    total_lines = lines[: _leading_totals(columns)]

    marked = []
    for block in blocks:
        own_totals = np.intersect1d(total_lines, block.lines).tolist()
        marked.append(replace(block, totals=(*block.totals, *own_totals)))
    return marked


def _notes_at_bottom(block: Block) -> int:
    """Counts the last rows that hold only one cell, such as a source or a copyright line."""
    last_row = len(block.lines) - 1
    notes = 0
    while notes < min(last_row, _MOST_NOTES):
        filled = _filled_cells(block, last_row - notes)
        if len(filled) != 1 or is_total_label(filled[0]):
            break
        notes += 1
    return notes


def _has_label(block: Block, row: int) -> bool:
    return any(map(is_total_label, _filled_cells(block, row)))


def _filled_cells(block: Block, row: int) -> list[str]:
    rows = np.array([row])
    cells = [column.take(rows).text[0].as_py() for column in block.columns.values()]
    return [cell for cell in cells if cell.strip()]


def _leading_totals(columns: Sequence[pa.Array]) -> int:
    """Returns how many rows, from the first on, are labelled as totals. The columns hold text.

    A brand may be called Total too. But it comes again, or stands in a row like any other.
    """
    label_places = _leading_label_places(columns)
    labelled = len(label_places)
    if labelled in (0, len(columns[0])):
        return 0
    usual_lengths = [_range_of_lengths(column[labelled:]) for column in columns]
    for row, label_place in enumerate(label_places):
        if _is_repeated_word(columns[label_place], row):
            return row
        if _GRAND_TOTAL.fullmatch(columns[label_place][row].as_py().strip()):
            continue
        # A total has a gap where the others have none, or a sum longer than any of its terms.
        is_like_any_other = all(
            len(column[row].as_py()) in usual_lengths[place]
            for place, column in enumerate(columns)
            if place != label_place
        )
        if is_like_any_other:
            return row
    return labelled


def _leading_label_places(columns: Sequence[pa.Array]) -> list[int]:
    """Returns the place of each row's first label, as far as the first row that has none."""
    label_places = []
    for row in range(len(columns[0])):
        is_label = [is_total_label(column[row].as_py()) for column in columns]
        if not any(is_label):
            break
        label_places.append(is_label.index(True))
    return label_places


def _range_of_lengths(text: pa.Array) -> range:
    extremes = pc.min_max(pc.utf8_length(text)).as_py()
    return range(extremes["min"], extremes["max"] + 1)


def _is_repeated_word(column: pa.Array, row: int) -> bool:
    """Tells whether the row's label is a bare word, unlike "Total: Search", and comes again."""
    label = column[row]
    if re.search(r"[:(]", label.as_py()):
        return False
    occurrences: int = pc.sum(pc.equal(column, label)).as_py()
    return occurrences > 1


def sparing_known_levels(block: Block, categories: Mapping[int, Categorical]) -> Block:
    """Unmarks the totals whose label is a level of a model's `categories`, given by place."""
    if not block.totals or not categories:
        return block
    marked = block.where(block.is_total)
    has_other_label = np.zeros(len(marked.lines), dtype=bool)
    for place, column in marked.columns.items():
        cells = column.text.to_pylist()
        is_label = np.array([is_total_label(cell) for cell in cells], dtype=bool)
        if place in categories:
            _, is_new = categories[place].read_all(cells)
            is_label &= is_new
        has_other_label |= is_label
    total_lines = marked.lines[has_other_label].tolist()
    return replace(block, totals=tuple(total_lines))
