"""An export in which nothing is counted twice."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adclick.errors import DataError
from adclick.ingest.blocks import Block, Lines, Source
from adclick.ingest.cells import Cells
from adclick.ingest.columns.numbers import NumberColumn, decide_decimal
from adclick.ingest.sums import Column, Export
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import FeatureSpec
from adclick.model.names import EMPTY_WORDS

# A longer table is searched whole only if these first rows, or a very large row, give cause.
_FIRST_ROWS = 5_000
_NUMBER = r"^[-+<>\p{Sc}\s]*\d[\d.,'\s\p{Zs}]*([eE][-+]?\d+)?[%\p{Sc}]?$"


def without_double_counts(source: Source, counts: Sequence[int], decimal: str | None) -> Source:
    """The same table, whose blocks have their `totals` marked and a pivot's names filled down.

    `counts` has the places of the clicks and the impressions, and is empty for other tables.
    """
    if not counts:
        return source
    return _CountedOnce(source, counts, decimal or decide_decimal(source, counts, counts))


@dataclass(frozen=True)
class _Layout:
    lines: Lines
    is_total: Bools
    is_unsure: Bools
    # By place: the columns in which a name was filled down its block.
    filled: dict[int, Cells]

    def applied_to(self, block: Block) -> Block:
        rows = np.searchsorted(self.lines, block.lines)
        filled = {place: cells.take(rows) for place, cells in self.filled.items()}
        totals = tuple(block.lines[self.is_total[rows]].tolist())
        return replace(block, columns=block.columns | filled, totals=totals)


class _CountedOnce:
    def __init__(self, source: Source, counts: Sequence[int], decimal: str) -> None:
        self.header, self.description = source.header, source.description
        self.locate, self.comma_separated = source.locate, source.comma_separated
        self._source, self._decimal = source, decimal
        self._clicks, self._impressions = counts

    def blocks(self, needed: Sequence[int]) -> Iterator[Block]:
        # A file allows one reading at a time, so each loop ends before the next starts.
        needed, passed = list(dict.fromkeys([*needed, self._impressions])), -1
        if not (first := self._first_blocks()):
            return
        layout = self._layout(first)
        is_long = len(layout.lines) > _FIRST_ROWS
        if is_long and not (layout.is_total | layout.is_unsure).any():
            before = 0.0
            for block in self._source.blocks(needed):
                shown = np.nan_to_num(self._numbers(block, self._impressions))
                # A total that the first rows did not show adds up thousands of others.
                if 4 * shown.max() > before + shown.sum():
                    break
                before, passed = shown.sum(), int(block.lines[-1])
                yield block
            else:
                return
        if is_long:
            layout = self._layout(self._whole_blocks())
        self._refuse_doubt(layout)
        for block in self._source.blocks(needed):
            if block.lines[0] > passed:
                yield layout.applied_to(block)

    def _whole_blocks(self) -> Iterator[Block]:
        unique = [place for place, name in enumerate(self.header) if self.header.count(name) == 1]
        return self._source.blocks(unique)

    def _first_blocks(self) -> list[Block]:
        """The first rows, and one more if the table goes on."""
        first, room = [], _FIRST_ROWS + 1
        for block in self._whole_blocks():
            first.append(block.where(np.arange(len(block.lines)) < room))
            if (room := room - len(block.lines)) <= 0:
                break
        return first

    def _layout(self, blocks: Iterable[Block]) -> _Layout:
        lines, counts, known = [], [], []
        texts: dict[int, list[pa.Array]] = {}
        for block in blocks:
            lines.append(block.lines)
            known.append(np.isin(block.lines, block.totals))
            counts.append([self._numbers(block, at) for at in (self._impressions, self._clicks)])
            for place in sorted(block.columns.keys() - {self._impressions, self._clicks}):
                texts.setdefault(place, []).append(block.columns[place].encoded)
        encoded = {at: pa.chunked_array(parts).combine_chunks() for at, parts in texts.items()}
        columns = {place: _column(cells) for place, cells in encoded.items()}
        export = Export(np.hstack(counts).T, list(columns.values()))
        found = export.find_totals(np.concatenate(known))
        filled = {
            place: Cells(encoded[place].take(_rows_that_name(columns[place])))
            for place in _outline(columns, found.totals, min(self._impressions, self._clicks))
        }
        return _Layout(np.concatenate(lines), found.totals, found.unsure, filled)

    def _numbers(self, block: Block, place: int) -> Floats:
        """An unreadable count is NaN here, and is reported where the table is read."""
        column = NumberColumn(FeatureSpec(name="n", column="n", kind="numeric"), self._decimal)
        column.add(block.columns[place], lambda at_fault, why: None)
        return column.take().clip(min=0)

    def _refuse_doubt(self, layout: _Layout) -> None:
        if unsure := layout.lines[layout.is_unsure].tolist():
            more = f" and {len(unsure) - 10:,} more" if len(unsure) > 10 else ""
            raise DataError(
                "These rows may be totals, which would count other rows twice: "
                f"{', '.join(map(self.locate, unsure[:10]))}{more}.\nDelete those that are. "
                "Fill the empty cells of any other, and move it among the rows like it."
            )


def _column(cells: pa.DictionaryArray) -> Column:
    values, codes = pc.utf8_trim_whitespace(cells.dictionary), np.asarray(cells.indices)
    is_gap = np.asarray(pc.is_in(pc.utf8_lower(values), pa.array(EMPTY_WORDS)))
    is_number = np.asarray(pc.match_substring_regex(values, _NUMBER))
    is_word = np.asarray(pc.match_substring_regex(values, r"^\pL")) & ~is_gap
    prefixes = pc.struct_field(
        pc.extract_regex(values, r"^(?P<prefix>\D+?)[:(\x{ff1a}\x{ff08}]"), 0
    )
    like_last = np.asarray(pc.equal(prefixes, prefixes[codes[-1]]).fill_null(False))
    return Column(
        np.where(is_gap[codes], -1, codes), is_number[codes], is_word[codes], like_last[codes]
    )


def _outline(columns: dict[int, Column], totals: Bools, first_count: int) -> list[int]:
    """The places of a pivot's outer columns, where a name stands only in a block's first row."""
    parts = ~totals
    continues_block = parts & np.append(False, parts[:-1])
    if totals.sum() < 2:
        return []
    complete = [at for at in columns if at < first_count and not columns[at].gaps[parts].any()]
    return [
        place
        for place, column in columns.items()
        if place < max(complete, default=0)
        and column.gaps[parts].any()
        and column.gaps[continues_block].all()
    ]


def _rows_that_name(column: Column) -> Lines:
    """For each row, the last one up to it that has no gap."""
    return np.maximum.accumulate(np.where(column.gaps, 0, np.arange(len(column.codes))))
