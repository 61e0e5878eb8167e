"""The search for an export's totals: rows that stand apart and add up other rows.

A "look" is a trait that some rows share, such as a gap (an empty cell) or the word "All". It only
makes them suspects. Their counts decide, so the language does not matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.names import EMPTY_WORDS

# Platforms' own totals can be this far from the sum of their rows.
_TOLERANCE = 0.01
# Evidence is in bits: with 14, chance would give such sums once in 2**14 tables.
_BITS_WITH_GAP, _BITS_WITHOUT_GAP, _BITS_OF_NEAR_SUM = 9, 14, 4
# Among round figures, one row is often the sum of two or three others.
_MANY_ADDITIONS = 4
_MOST_GROUPINGS = 32
_NUMBER = r"^[-+<>\p{Sc}\s]*\d[\d.,'\s\p{Zs}]*([eE][-+]?\d+)?[%\p{Sc}]?$"


@dataclass(frozen=True)
class CodedColumn:
    """A column as each row's code for its value (-1 for a gap), and the kind of that value."""

    codes: Codes
    is_number: Bools
    # The rows whose value starts with a letter, and so is not a gap, a number or a date.
    is_word: Bools
    # The rows that begin as the last one does, up to a colon or bracket, as Google's totals do.
    like_last: Bools

    @classmethod
    def of(cls, cells: pa.DictionaryArray) -> Self:
        values, codes = pc.utf8_trim_whitespace(cells.dictionary), np.asarray(cells.indices)
        is_gap = np.asarray(pc.is_in(pc.utf8_lower(values), pa.array(EMPTY_WORDS)))
        is_number = np.asarray(pc.match_substring_regex(values, _NUMBER))
        is_word = np.asarray(pc.match_substring_regex(values, r"^\pL")) & ~is_gap
        prefixes = pc.struct_field(
            pc.extract_regex(values, r"^(?P<prefix>\D+?)[:(\x{ff1a}\x{ff08}]"), 0
        )
        like_last = np.asarray(pc.equal(prefixes, prefixes[codes[-1]]).fill_null(False))
        return cls(
            np.where(is_gap[codes], -1, codes), is_number[codes], is_word[codes], like_last[codes]
        )

    @property
    def gaps(self) -> Bools:
        return self.codes < 0

    def foreign_to(self, rows: Bools) -> Bools:
        """Returns which rows have a word or a gap that none of the `rows` has."""
        return ~np.isin(self.codes, self.codes[rows]) & ~self.is_number


@dataclass(frozen=True)
class Finding:
    """The rows that are totals, those that may be, and the evidence for them."""

    totals: Bools
    unsure: Bools
    bits: float = 0


class CountedTable:
    """A table to search for totals. The rows that a total adds up are called its parts.

    `counts` has each row's impressions and clicks, and `columns` are the table's other ones. In an
    `unreadable` row, a count is NaN because its cell is bad.
    """

    def __init__(self, counts: Floats, columns: list[CodedColumn], unreadable: Bools) -> None:
        self._counts, self._no_clicks = np.nan_to_num(counts), np.isnan(counts[:, 1])
        self._shown, self._columns = self._counts[:, 0], columns
        self._names = [c for c in columns if c.is_number.sum() < (~c.gaps).sum() / 2]
        # A bad cell leaves the sum of the impressions, or that of the clicks, short of a term.
        self._lacks_term = np.isnan(counts[unreadable]).any(axis=0)
        self._none = np.zeros(len(counts), dtype=bool)

    def find_totals(self, known: Bools) -> Finding:
        """Returns the best finding among all looks. The `known` rows always count as totals."""
        marks = [mark for column in self._names for mark in (column.gaps, column.like_last)]
        ends = [mark for mark in marks if mark.any() and (_at_ends(mark) == mark).all()]
        largest = self._shown == self._shown[~known].max(initial=0)
        ends.append(_at_ends(largest | known) & largest)
        # The rows at the ends may be grand totals, so the subtotals are tried without them too.
        outer = {rows.tobytes(): rows for rows in (known, *(known | end for end in ends))}
        looks = {
            rows.tobytes(): rows for rows in (largest, *self._looks(known | ends[-1])) if rows.any()
        }
        suspects = [look for look in looks.values() if (look & ~known).any()]
        findings = [self._judge(look, rows) for look in suspects for rows in outer.values()]
        best = max(findings, key=lambda found: found.bits, default=Finding(self._none, self._none))
        totals, unsure = known | best.totals, best.unsure
        for end in ends:
            signs = self._signs_of_wider_total(end, ~(totals | end))
            if signs > 1:
                totals = totals | end
            elif signs:
                unsure = unsure | end
        unsure = unsure & ~totals
        # A sum that was added in a spreadsheet hides the export's own total.
        if (totals & ~known).sum() == 1 and not known.any() and not unsure.any():
            return self.find_totals(totals)
        return Finding(totals, unsure)

    def _looks(self, outer: Bools) -> Iterator[Bools]:
        """Yields sets of rows that have something in common, and so might be the totals."""
        yield self._running_totals(step=1)
        yield self._running_totals(step=-1)
        for column in self._columns:
            yield column.gaps
            yield column.like_last
            # Subtotals hold half of all impressions, or more.
            weights = np.where(outer | column.gaps, 0, self._shown)
            by_word = np.bincount(column.codes + 1, weights * ~column.is_number)
            for code in np.flatnonzero(by_word > 0.4 * weights.sum()) - 1:
                yield column.codes == code
                yield (column.codes == code) | column.gaps

    def _running_totals(self, step: int) -> Bools:
        """Returns which rows equal the running sum since the start or since an earlier total."""
        totals, starts, shown, clicks = self._none.copy(), {(0.0, 0.0)}, 0.0, 0.0
        since_total, most = 0.0, self._shown.max()
        for row in range(len(totals))[::step]:
            more_shown, more_clicks = self._counts[row].tolist()
            if more_shown and (shown - more_shown, clicks - more_clicks) in starts:
                totals[row], since_total = True, 0
                starts.add((shown, clicks))
            elif (since_total := since_total + more_shown) > most:
                break
            else:
                shown, clicks = shown + more_shown, clicks + more_clicks
        return totals

    def _judge(self, look: Bools, outer: Bools) -> Finding:
        """Judges whether the rows with a `look` add up the others, apart from the `outer` ones."""
        nothing, parts = Finding(self._none, self._none), ~(look | outer)
        apart = [c for c in self._columns if c.foreign_to(parts)[look].all()]
        if not apart or not self._shown[parts].any():
            return nothing
        # Beside the counts, a column of ones counts the rows in each sum.
        terms = np.column_stack([self._counts, self._shown > 0]) * parts[:, None]
        has_gap = any(column.gaps[look].all() for column in apart)
        ways = [self._sums_by_name(terms, parts, look)]
        if has_gap or look.sum() > 1 or not self._names_one_of_many(look.argmax(), parts):
            ways += [self._sums_of_blocks(terms, parts, step) for step in (1, -1)]
        closing = has_gap or any(column.like_last[look].all() for column in apart)
        findings = (self._weigh(look, outer, sums, has_gap, closing) for sums in ways)
        return max([nothing, *findings], key=lambda found: found.bits)

    def _weigh(
        self, look: Bools, outer: Bools, sums: Floats, has_gap: bool, closing: bool
    ) -> Finding:
        """Weighs the evidence that the rows with the `look` are totals, given their `sums`.

        Each row's `sums` are of impressions, clicks and rows. Large counts that match exactly are
        strong evidence, and so are many terms. `closing` rows look like a report's last lines.
        """
        errors = np.abs(sums[:, :2] - self._counts)
        errors[self._no_clicks, 1] = 0
        fits = (look | outer) & (errors <= _TOLERANCE * self._counts).all(axis=1)
        # That a row equals one other row proves nothing.
        telling = fits & look & (sums[:, 2] > 1)
        exact = telling & ~errors.any(axis=1)
        additions = (sums[exact, 2] - 1).sum()
        bits = np.log2(np.unique(self._counts[exact], axis=0) + 1).sum()
        bits += (sums[exact, 2] - 1).max(initial=0) - np.log2(look.sum())
        bits += _BITS_OF_NEAR_SUM * (telling & ~exact).sum()
        if closing:  # Google follows the sum with totals of rows that it does not list.
            runs = np.cumsum(~look)
            fits |= look & np.isin(runs, runs[exact])
        misfits = look & ~fits & ~outer & (self._shown > 0)
        enough = _BITS_WITH_GAP if has_gap else _BITS_WITHOUT_GAP
        if bits < enough or 2 * misfits.sum() > telling.sum():
            return Finding(self._none, self._none)
        if has_gap or additions >= _MANY_ADDITIONS or telling.sum() >= _MANY_ADDITIONS:
            totals = (look & ~misfits) | (fits & (self._shown > 0))
            return Finding(totals, misfits, bits * telling.sum() / (telling | misfits).sum())
        sums_all = additions > 1 and sums[exact, 0].max() == self._shown[~look].sum()
        return Finding(self._none, _at_ends(look) & sums_all, bits * sums_all)

    def _sums_of_blocks(self, terms: Floats, parts: Bools, step: int) -> Floats:
        """Returns for each row the sum of the parts above it, or below it if `step` is -1.

        The sum runs back to whichever other total, or end, brings it nearest the row's impressions.
        """
        running = np.cumsum(terms[::step], axis=0)
        starts = np.vstack([np.zeros(3), running[~parts[::step]]])
        wanted = running[:, 0] - self._shown[::step]
        halfway = (starts[1:, 0] + starts[:-1, 0]) / 2
        return np.asarray(running - starts[np.searchsorted(halfway, wanted)])[::step]

    def _sums_by_name(self, terms: Floats, parts: Bools, look: Bools) -> Floats:
        """Returns, for each row with the `look`, the sum of all the parts that share its names."""
        sums, rows = np.zeros_like(terms), np.flatnonzero(look)
        named = np.array([~(c.foreign_to(parts) | c.gaps)[rows] for c in self._names]).T
        groupings = pd.DataFrame(named).drop_duplicates().to_numpy()
        for grouping in groupings if len(groupings) <= _MOST_GROUPINGS else ():
            keys = [self._names[at].codes for at in np.flatnonzero(grouping)]
            by_group = pd.DataFrame(terms).groupby(keys or [self._none]).transform("sum")
            alike = rows[(named == grouping).all(axis=1)]
            sums[alike] = by_group.to_numpy()[alike]
        return sums

    def _signs_of_wider_total(self, end: Bools, parts: Bools) -> int:
        """Counts the ways in which a row at the `end` stands apart, if it outweighs the `parts`.

        An account's total also counts the rows that a filter hid, so it equals no sum.
        """
        whole, row = self._counts[parts].sum(axis=0), np.argmax(self._shown * end)
        shown, clicks = self._counts[row]
        too_few_clicks = 2 * clicks < whole[1] and not self._no_clicks[row]
        too_few_rows = np.count_nonzero(self._shown[parts]) <= _MANY_ADDITIONS
        if not end.any() or shown < (1 - _TOLERANCE) * whole[0] or too_few_clicks or too_few_rows:
            return 0
        apart = [column for column in self._names if column.foreign_to(parts)[end].all()]
        gaps = sum(bool(column.gaps[row]) for column in apart)
        has_label = any(column.like_last[row] for column in apart)
        is_near = np.isclose(self._counts[end], whole, rtol=_TOLERANCE)
        has_sum = (is_near | (self._lacks_term & (self._counts[end] > whole))).all(axis=1).any()
        signs = gaps + has_label + bool(apart and has_sum)
        return 0 if signs == 1 and self._names_one_of_many(row, parts) else signs

    def _names_one_of_many(self, row: np.intp, parts: Bools) -> bool:
        """Tells whether the row names a thing, such as a device, that only some `parts` name."""
        return any(
            column.is_word[row] and 0 < (column.codes[parts] == column.codes[row]).mean() < 1
            for column in self._names
        )


def _at_ends(rows: Bools) -> Bools:
    """Returns those of the `rows` that form an unbroken run at the table's start or end."""
    return np.logical_and.accumulate(rows) | np.logical_and.accumulate(rows[::-1])[::-1]
