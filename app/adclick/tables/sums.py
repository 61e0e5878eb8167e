"""The search for an export's totals, by their counts, so that the language does not matter.

Rows that share a mark, such as a gap or the word "All", are *suspects*. The other rows are their
*parts*. A mark alone proves nothing. The search keeps to these rules:

1. A row is a total only by its own evidence. It stands apart from the parts, and it equals a sum
   of them or bears a total's label.
2. The totals are few beside their parts.
3. The parts explain the totals: most suspects equal a sum, and chance would not give those sums.
4. A row that meets only some of this is in doubt, and is neither counted nor left out.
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

# The columns of an array of counts. A sum also has the number of rows that it adds up.
IMPRESSIONS = 0
CLICKS = 1
TERMS = 2
# Platforms' own totals can be this far from the sum of their rows.
TOLERANCE = 0.01

# A pivot repeats a lone row as a total at each of its levels, and has no more levels than this.
_MOST_TOTALS_FOR_A_PART = 8
_MOST_CLOSING_ROWS = 100
_MOST_GROUPINGS = 32
# Among round figures, one row is often the sum of two or three others.
_MANY_ADDITIONS = 4

# `_evidence` explains these.
_BITS_OF_NEAR_SUM = 4
_MOST_BITS_OF_LONG_SUM = 8

# The code of an empty cell.
GAP = -1
_NUMBER = r"^[-+<>\p{Sc}\s]*\d[\d.,'\s\p{Zs}]*([eE][-+]?\d+)?[%\p{Sc}]?$"
# A label's first part ends at a colon or a bracket, of either width, or at a dash between spaces.
_PREFIX = r"^(?P<prefix>\D+?)(?:[:(\x{ff1a}\x{ff08}]| [-\x{2013}\x{2014}] )"


@dataclass(frozen=True)
class CodedColumn:
    """A column as codes, with what the search asks of its cells.

    Each array has a value for each row. A gap is an empty cell, or one such as "--".
    """

    # Equal cells have equal codes, and a gap has `GAP`.
    codes: Codes
    is_number: Bools
    # A word starts with a letter, so it is no gap, number or date.
    is_word: Bools
    # The rows that begin as the last one does, like Google's "Total: Search" and "Total: Account".
    has_closing_label: Bools

    @classmethod
    def of(cls, cells: pa.DictionaryArray, last_row: int = -1) -> Self:
        """Codes the cells. `last_row` is the table's last, above any notes that follow it."""
        values = pc.utf8_trim_whitespace(cells.dictionary)
        codes = np.asarray(cells.indices)
        is_gap = np.asarray(pc.is_in(pc.utf8_lower(values), pa.array(EMPTY_WORDS)))
        is_number = np.asarray(pc.match_substring_regex(values, _NUMBER))
        is_word = np.asarray(pc.match_substring_regex(values, r"^\pL")) & ~is_gap
        prefixes = pc.struct_field(pc.extract_regex(values, _PREFIX), 0)
        last_prefix = prefixes[codes[last_row]]
        begins_like_last = np.asarray(pc.equal(prefixes, last_prefix).fill_null(False))
        return cls(
            codes=np.where(is_gap[codes], GAP, codes),
            is_number=is_number[codes],
            is_word=is_word[codes],
            has_closing_label=begins_like_last[codes],
        )

    @property
    def gaps(self) -> Bools:
        return np.asarray(self.codes == GAP)

    @property
    def holds_names(self) -> bool:
        """Tells whether most of the filled cells are text."""
        return bool(2 * self.is_number.sum() < (~self.gaps).sum())

    def is_mostly_filled_in(self, rows: Bools) -> bool:
        return bool(2 * self.gaps[rows].sum() < rows.sum())

    def varies_in(self, rows: Bools) -> bool:
        codes = self.codes[rows]
        return bool((codes != codes[:1]).any())

    def foreign_to(self, rows: Bools) -> Bools:
        """Returns which rows have a text or a gap that none of the `rows` has."""
        return ~np.isin(self.codes, self.codes[rows]) & ~self.is_number


@dataclass(frozen=True)
class CountedTable:
    """A table to search for totals."""

    # Shape (rows, 2): the impressions and the clicks, with NaN for an empty or a bad cell.
    cells: Floats
    # The table's other columns.
    columns: list[CodedColumn]
    # The rows with a bad cell among their counts.
    unreadable: Bools


@dataclass(frozen=True)
class Finding:
    """The rows that are totals, those that are in doubt, and the evidence in bits."""

    totals: Bools
    doubtful: Bools
    evidence: float = 0


def find_totals(table: CountedTable, labelled: Bools) -> Finding:
    """Returns the table's totals. The `labelled` rows say that they are, and so count as such."""
    found = _Search(table, labelled).run()
    # A sum that was added in a spreadsheet hides the export's own total.
    if found.totals.sum() == 1 and not labelled.any() and not found.doubtful.any():
        return _Search(table, found.totals).run()
    return found


class _Search:
    """One search of a table, in which some totals are known already."""

    def __init__(self, table: CountedTable, known: Bools) -> None:
        self._table = table
        self._known = known
        self._counts = np.nan_to_num(table.cells)
        self._impressions = self._counts[:, IMPRESSIONS]
        self._was_shown = self._impressions > 0
        self._name_columns = [column for column in table.columns if column.holds_names]
        self._no_rows = np.zeros_like(known)
        self._nothing = Finding(self._no_rows, self._no_rows)

        self._has_closing_label = self._no_rows
        for column in self._name_columns:
            has_label = column.has_closing_label
            if column.is_mostly_filled_in(self._was_shown) and not has_label[self._was_shown].all():
                self._has_closing_label = self._has_closing_label | has_label
        is_largest = self._impressions == self._impressions[~known].max(initial=0)
        self._is_largest = is_largest & ~known
        self._is_largest_at_end = _at_ends(is_largest | known) & self._is_largest

    def run(self) -> Finding:
        findings = [self._judge(suspects) for suspects in self._suspects()]
        best = max([self._nothing, *findings], key=lambda finding: finding.evidence)
        totals = self._known | best.totals
        doubtful = best.doubtful
        for end in self._ends():
            wider = self._judge_wider_total(end & ~totals, parts=~(end | totals))
            totals = totals | wider.totals
            doubtful = doubtful | wider.doubtful
        return Finding(totals, doubtful & ~totals, best.evidence)

    # Which rows to suspect

    def _suspects(self) -> list[Bools]:
        """Returns each mark's rows, alone and with the rows that may be the grand totals."""
        grand_totals = [self._no_rows, self._is_largest_at_end, _at_ends(self._has_closing_label)]
        distinct = {}
        for marked in self._marks():
            for grand in grand_totals:
                suspects = (marked | grand) & ~self._known
                distinct[suspects.tobytes()] = suspects
        return [suspects for suspects in distinct.values() if suspects.any()]

    def _marks(self) -> Iterator[Bools]:
        """Yields sets of rows that have something in common which totals often have."""
        yield self._no_rows
        yield self._is_largest
        yield self._running_totals(step=1)
        yield self._running_totals(step=-1)
        for column in self._table.columns:
            yield column.gaps
            yield column.has_closing_label
            # Subtotals that share a word hold about half of the impressions, or more.
            is_left_aside = self._known | self._is_largest_at_end | column.gaps
            impressions = np.where(is_left_aside, 0, self._impressions)
            by_word = np.bincount(column.codes.clip(0), impressions * ~column.is_number)
            for code in np.flatnonzero(by_word > 0.4 * impressions.sum()):
                yield column.codes == code
                yield (column.codes == code) | column.gaps

    def _running_totals(self, step: int) -> Bools:
        """Returns the rows that equal the sum since the start, or since an earlier such row.

        This finds subtotals that each have a name of their own. A `step` of -1 reads upwards.
        """
        totals = self._no_rows.copy()
        largest = self._impressions.max()
        impressions_so_far = 0.0
        clicks_so_far = 0.0
        since_last_total = 0.0
        starts = {(0.0, 0.0)}
        for row in range(len(totals))[::step]:
            impressions, clicks = self._counts[row].tolist()
            start = (impressions_so_far - impressions, clicks_so_far - clicks)
            if impressions and start in starts:
                totals[row] = True
                starts.add((impressions_so_far, clicks_so_far))
                since_last_total = 0
                continue
            impressions_so_far += impressions
            clicks_so_far += clicks
            since_last_total += impressions
            if since_last_total > largest:
                break
        return totals

    def _ends(self) -> Iterator[Bools]:
        """Yields the sets of marked rows that stand only at the table's start or end."""
        for column in self._name_columns:
            if not column.is_mostly_filled_in(self._was_shown):
                continue
            for marked in (column.has_closing_label, column.gaps):
                is_at_ends = (_at_ends(marked | self._known) >= marked).all()
                if is_at_ends and marked.sum() <= _MOST_CLOSING_ROWS:
                    yield marked
        yield self._is_largest_at_end

    # Totals that equal a sum

    def _judge(self, suspects: Bools) -> Finding:
        """Judges whether the suspects add up the other rows."""
        parts = ~(suspects | self._known)
        shown_parts = parts & self._was_shown
        shown_suspects = suspects & self._was_shown
        if not 0 < shown_suspects.sum() <= _MOST_TOTALS_FOR_A_PART * shown_parts.sum():
            return self._nothing
        stands_apart = self._no_rows
        for column in self._table.columns:
            if column.is_mostly_filled_in(shown_parts):
                stands_apart = stands_apart | column.foreign_to(shown_parts)
        if not stands_apart[shown_suspects].all():
            return self._nothing

        has_gap = self._has_gap(shown_parts)[shown_suspects].all()
        # Shape (rows, 3): each part's counts and a 1, and zeros for every other row.
        terms = np.column_stack([self._counts, self._was_shown]) * parts[:, None]
        ways_to_add = [self._sums_by_name(terms, shown_parts, suspects)]
        # A lone row that names one device, say, cannot be the total of all devices.
        if has_gap or suspects.sum() > 1 or not self._names_one_of_many(suspects, shown_parts):
            ways_to_add += [self._sums_of_runs(terms, parts, step) for step in (1, -1)]
        findings = [self._compare(suspects, sums, bool(has_gap)) for sums in ways_to_add]
        return max(findings, key=lambda finding: finding.evidence)

    def _compare(self, suspects: Bools, sums: Floats, has_gap: bool) -> Finding:
        """Compares each suspect with its row of `sums`, which has the shape (rows, 3)."""
        errors = np.abs(sums[:, :TERMS] - self._counts)
        errors[np.isnan(self._table.cells[:, CLICKS]), CLICKS] = 0
        matches = suspects & (errors <= TOLERANCE * self._counts).all(axis=1)
        # That a row equals one other row proves nothing.
        adds_up = matches & (sums[:, TERMS] > 1)
        is_exact = adds_up & ~errors.any(axis=1)
        is_closing = self._closing_totals(suspects, is_exact)
        is_empty = suspects & ~self._counts.any(axis=1)
        totals = matches | is_closing | is_empty
        unexplained = suspects & ~totals & self._was_shown
        sums_found = adds_up.sum()
        if sums_found == 0 or 2 * unexplained.sum() > sums_found:
            return self._nothing

        additions = sums[is_exact, TERMS] - 1
        evidence = _evidence(self._counts[is_exact], additions, sums_found, suspects.sum())
        parts = ~(suspects | self._known)
        impressions_of_parts = self._impressions[parts].sum()
        impressions_covered = sums[matches, IMPRESSIONS].sum()
        covers_most = 2 * impressions_covered >= impressions_of_parts
        if evidence < _evidence_needed(has_gap, covers_most):
            return self._nothing

        has_many_additions = max(additions.sum(), sums_found) >= _MANY_ADDITIONS
        if has_gap or is_closing.any() or has_many_additions:
            share_explained = sums_found / (adds_up | unexplained).sum()
            return Finding(totals, doubtful=unexplained, evidence=evidence * share_explained)
        # A short sum with no other sign is only in doubt, and only at an end of the table.
        adds_up_all = is_exact & (sums[:, IMPRESSIONS] == impressions_of_parts)
        if additions.sum() > 1 and adds_up_all.any():
            at_ends = _at_ends(suspects | self._known) & suspects
            return Finding(self._no_rows, doubtful=at_ends, evidence=evidence)
        return self._nothing

    def _closing_totals(self, suspects: Bools, is_exact: Bools) -> Bools:
        """Returns the suspects that stand in one run with an exact sum, and share its label.

        Google follows the sum with totals, under the same label, of rows that it does not list.
        """
        run_of_row = np.cumsum(~suspects)
        runs_with_sum = run_of_row[is_exact & self._has_closing_label]
        is_beside_sum = np.isin(run_of_row, runs_with_sum)
        return np.asarray(suspects & self._has_closing_label & is_beside_sum)

    def _sums_of_runs(self, terms: Floats, parts: Bools, step: int) -> Floats:
        """Returns for each row the sum of the parts above it, or below it if `step` is -1.

        The sum runs back to whichever other total, or end, brings it nearest the row's impressions.
        """
        running = np.cumsum(terms[::step], axis=0)
        starts = np.vstack([np.zeros(3), running[~parts[::step]]])
        ideal_start = running[:, IMPRESSIONS] - self._impressions[::step]
        between_starts = (starts[1:, IMPRESSIONS] + starts[:-1, IMPRESSIONS]) / 2
        nearest_start = starts[np.searchsorted(between_starts, ideal_start)]
        return np.asarray(running - nearest_start)[::step]

    def _sums_by_name(self, terms: Floats, parts: Bools, suspects: Bools) -> Floats:
        """Returns for each suspect the sum of all the parts that share its names."""
        columns = self._filled_name_columns(parts)
        rows = np.flatnonzero(suspects)
        # Shape (suspects, columns): whether the suspect has there a name that some part has too.
        shares_name = np.zeros((len(rows), len(columns)), dtype=bool)
        for place, column in enumerate(columns):
            shares_name[:, place] = ~(column.foreign_to(parts) | column.gaps)[rows]
        groupings = np.unique(shares_name, axis=0)
        sums = np.zeros_like(terms)
        if len(groupings) > _MOST_GROUPINGS:
            return sums
        for grouping in groupings:
            keys = [columns[place].codes for place in np.flatnonzero(grouping)]
            one_group = np.zeros(len(terms), dtype=np.intp)
            by_group = pd.DataFrame(terms).groupby(keys or [one_group]).transform("sum")
            alike = rows[(shares_name == grouping).all(axis=1)]
            sums[alike] = by_group.to_numpy()[alike]
        return sums

    # Totals that equal no sum

    def _judge_wider_total(self, end: Bools, parts: Bools) -> Finding:
        """Judges the rows at an `end`, if one of them is as large as all the parts together.

        An account's total also counts the rows that a filter hid. So it equals no sum, and only
        its cells can tell it from a very large ad.
        """
        shown_parts = parts & self._was_shown
        if not end.any() or shown_parts.sum() < 2:
            return self._nothing
        whole = self._counts[parts].sum(axis=0)
        is_as_large = self._impressions >= (1 - TOLERANCE) * whole[IMPRESSIONS]
        has_few_clicks = 2 * self._table.cells[:, CLICKS] < whole[CLICKS]
        outweighs = end & is_as_large & ~has_few_clicks
        if not outweighs.any():
            return self._nothing

        most_impressions = self._impressions[outweighs].max()
        largest = outweighs & (self._impressions == most_impressions)
        columns = self._filled_name_columns(shown_parts)
        has_gap = self._has_gap(shown_parts, columns)
        a_part_has_label = self._has_closing_label[parts].any()
        has_label = end & self._has_closing_label & ~a_part_has_label
        has_own_name = any(column.foreign_to(shown_parts)[largest].all() for column in columns)
        is_near_sum = outweighs & self._is_near(whole) & has_own_name
        names_a_part = self._names_one_of_many(largest, shown_parts)
        # An export's first column that varies says what each row is about.
        subjects = [column for column in columns if column.varies_in(shown_parts)][:1]
        is_nameless = outweighs & self._has_gap(shown_parts, subjects) & (not names_a_part)

        if shown_parts.sum() <= _MANY_ADDITIONS:
            # One of so few rows often outweighs the others, so it takes two signs even to doubt it.
            is_only_sum = is_near_sum & (outweighs.sum() == 1)
            has_two_signs = outweighs & has_gap & (has_label | is_only_sum)
            doubtful = end & self._was_shown & has_two_signs.any()
            return Finding(self._no_rows, doubtful)

        totals = is_nameless | (is_near_sum & has_gap)
        proves_label = has_label & outweighs & (has_gap | is_near_sum)
        if proves_label.any():
            totals = totals | has_label
        has_a_sign = (outweighs & (has_gap | has_label | is_near_sum)).any()
        is_in_doubt = totals.any() or (has_a_sign and not names_a_part)
        doubtful = end & self._was_shown & is_in_doubt
        return Finding(totals, doubtful)

    def _is_near(self, whole: Floats) -> Bools:
        """Returns which rows may equal the `whole`, a sum that lacks any bad cell's count."""
        lacks_term = np.isnan(self._table.cells[self._table.unreadable]).any(axis=0)
        is_close = np.isclose(self._counts, whole, rtol=TOLERANCE)
        return np.asarray((is_close | (lacks_term & (self._counts > whole))).all(axis=1))

    # What sets a row apart

    def _filled_name_columns(self, rows: Bools) -> list[CodedColumn]:
        return [column for column in self._name_columns if column.is_mostly_filled_in(rows)]

    def _has_gap(self, parts: Bools, columns: list[CodedColumn] | None = None) -> Bools:
        """Returns which rows have a gap in a column that every part fills."""
        has_gap = self._no_rows
        for column in self._table.columns if columns is None else columns:
            if not column.gaps[parts].any():
                has_gap = has_gap | column.gaps
        return has_gap

    def _names_one_of_many(self, rows: Bools, parts: Bools) -> bool:
        """Tells whether the first of the `rows` names a thing that only some parts name."""
        row = rows.argmax()
        for column in self._name_columns:
            if column.is_word[row] and column.is_mostly_filled_in(parts):
                is_same = column.codes[parts] == column.codes[row]
                if is_same.any() and not is_same.all():
                    return True
        return False


def _evidence(exact_counts: Floats, additions: Floats, sums: int, suspects: int) -> float:
    """Returns roughly -log2 of the chance that ordinary rows would match these `sums`.

    A count of n equals a given sum about once in n + 1 times, so each distinct exact match gives
    log2(impressions + 1) + log2(clicks + 1) bits. A long sum gives a bit for each addition, since
    few rows are that large. Each further suspect is one more try, which costs log2(suspects).
    """
    of_counts = np.log2(np.unique(exact_counts, axis=0) + 1).sum()
    of_longest_sum = min(additions.max(initial=0), _MOST_BITS_OF_LONG_SUM)
    of_near_sums = _BITS_OF_NEAR_SUM * (sums - len(exact_counts))
    return float(of_counts + of_longest_sum + of_near_sums - np.log2(suspects))


def _evidence_needed(has_gap: bool, covers_most: bool) -> float:
    """Returns the bits that totals need. With 14, chance would do in about one of 2**14 tables.

    Real totals nearly always add up most of a table's impressions, and coincidences seldom do.
    """
    if covers_most:
        return 9 if has_gap else 14
    return 20 if has_gap else np.inf


def _at_ends(rows: Bools) -> Bools:
    """Returns those of the `rows` that form an unbroken run at the table's start or end."""
    return np.logical_and.accumulate(rows) | np.logical_and.accumulate(rows[::-1])[::-1]
