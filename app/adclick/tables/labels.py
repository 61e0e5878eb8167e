"""Totals that say so. A list of visitors has no counts, so only a label at either end can tell."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.model.inputs import Categorical
from adclick.tables.blocks import Block

# Google Analytics puts the word beyond the last column, where it joins the last cell.
_LABEL = re.compile(
    r"(.*[,;\t|])?(grand )?(totals?|totale|totaal|sum|summe|gesamt(ergebnis|summe)?|average)"
    r"\s*(:.*|\(.*\))?",
    re.IGNORECASE,
)


def is_total_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(cell.strip()))


def with_labelled_totals(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yields the blocks, and marks the rows at either end that are labelled as totals."""
    # Two blocks are held back, for the last may be too short to tell what a usual row is.
    held: list[Block] = []
    for block in blocks:
        if len(block.lines):
            held += [block] if held else _marked_at_end([block], step=1)
            if len(held) > 2:
                yield held.pop(0)
    if held:
        yield from _marked_at_end(held, step=-1)


def _marked_at_end(blocks: Sequence[Block], step: int) -> list[Block]:
    """Returns the blocks with their opening totals marked, or the closing ones if `step` is -1."""
    outermost = np.array([0 if step > 0 else len(blocks[-1].lines) - 1])
    cells = (column.take(outermost).text[0].as_py() for column in blocks[-1].columns.values())
    if not any(map(is_total_label, cells)):
        return list(blocks)
    columns = [
        pa.concat_arrays([block.columns[place].text for block in blocks])[::step]
        for place in blocks[0].columns
    ]
    lines = np.concatenate([block.lines for block in blocks])[::step][: _leading_totals(columns)]
    return [
        replace(block, totals=(*block.totals, *np.intersect1d(lines, block.lines).tolist()))
        for block in blocks
    ]


def _leading_totals(columns: Sequence[pa.Array]) -> int:
    """Returns how many rows, from the first on, are labelled as totals. The columns hold text."""
    rows = len(columns[0])
    label_places: list[int] = []
    for row in range(rows):
        places = [at for at, column in enumerate(columns) if is_total_label(column[row].as_py())]
        if not places:
            break
        label_places.append(places[0])
    labelled = len(label_places)
    if labelled in (0, rows):
        return 0

    usual_lengths = [pc.min_max(pc.utf8_length(column[labelled:])).as_py() for column in columns]
    for row, label_place in enumerate(label_places):
        # A brand called Total comes again, or stands in a row like any other. A total has a
        # gap where the others have none, or a sum that is longer than any of its terms.
        label = columns[label_place][row]
        is_bare_word = not re.search(r"[:(]", label.as_py())
        comes_again = is_bare_word and pc.sum(pc.equal(columns[label_place], label)).as_py() > 1
        is_unusual = any(
            not usual["min"] <= len(columns[place][row].as_py()) <= usual["max"]
            for place, usual in enumerate(usual_lengths)
            if place != label_place
        )
        if comes_again or not is_unusual:
            return row
    return labelled


def sparing_known_levels(block: Block, categories: Mapping[int, Categorical]) -> Block:
    """Unmarks the totals whose label is a level of a model's `categories`, given by place."""
    if not block.totals or not categories:
        return block
    marked = block.where(np.isin(block.lines, block.totals))
    has_other_label = np.zeros(len(marked.lines), dtype=bool)
    for place, column in marked.columns.items():
        cells = column.text.to_pylist()
        is_label = np.array([is_total_label(cell) for cell in cells], dtype=bool)
        if place in categories:
            _, is_new = categories[place].read_all(cells)
            is_label &= is_new
        has_other_label |= is_label
    return replace(block, totals=tuple(marked.lines[has_other_label].tolist()))
