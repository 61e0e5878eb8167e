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
from typing import NamedTuple

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools, Codes, Floats
from adclick.tables.coded import CLICKS, IMPRESSIONS, CodedColumn, CountedTable, gaps_unlike

# Beside its impressions and clicks, a sum has a third column: the number of rows that it adds up.
TERMS = 2
# Platforms' own totals can be this far from the sum of their rows.
TOLERANCE = 0.01

# A pivot repeats a lone row as a total at each of its levels, and has no more levels than this.
_MOST_TOTALS_FOR_A_PART = 8
_MOST_CLOSING_ROWS = 100
_MOST_GROUPINGS = 32
# Among round figures, one row is often the sum of two or three others.
_MANY_ADDITIONS = 4
# Subtotals that share a word hold about half of the impressions, or more.
_SHARE_OF_SUBTOTALS = 0.4
# The steps of a slice that reads the rows in either direction.
_DOWNWARDS = 1
_UPWARDS = -1

# `_evidence` explains these.
_BITS_OF_NEAR_SUM = 4
_MOST_BITS_OF_LONG_SUM = 8


@dataclass(frozen=True)
class Finding:
    """The rows that are totals, those that are in doubt, and the evidence in bits."""

    totals: Bools
    doubtful: Bools
    evidence: float = 0


class _Matches(NamedTuple):
    """How the suspects compare with their sums. Each mask lies within the one before it."""

    # Shape (rows, 3): the sum that each row is compared with.
    sums: Floats
    # The counts are within the tolerance of the sum.
    near: Bools
    # The sum has several terms. That a row equals one other row proves nothing.
    adds_up: Bools
    # The counts are exactly the sum.
    exact: Bools

    @property
    def additions(self) -> Floats:
        """Returns how many additions each exact sum takes."""
        return self.sums[self.exact, TERMS] - 1

    @property
    def are_many(self) -> bool:
        """Tells whether the sums are too long or too many for round figures to explain."""
        return bool(max(self.additions.sum(), self.adds_up.sum()) >= _MANY_ADDITIONS)


class _Signs(NamedTuple):
    """The signs of a total that the rows which outweigh the parts show."""

    # The row is as large as all the parts together. The other masks lie within this one.
    outweighs: Bools
    # The row has a gap where every part has a name.
    gap: Bools
    # The row has the label of the table's last one, and no part has.
    label: Bools
    # The row's counts are near the sum of all the parts, and it has a name that none of them has.
    near_sum: Bools
    # The row has a gap in the column that says what each part is about.
    nameless: Bools
    # This speaks against a total: the largest row names one device, say, of the parts' several.
    names_a_part: bool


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
        self._no_rows = np.zeros_like(known)
        self._nothing = Finding(self._no_rows, self._no_rows)

        self._has_closing_label = self._closing_labels()

        most_impressions = self._impressions[~known].max(initial=0)
        self._is_largest = (self._impressions == most_impressions) & ~known
        self._is_largest_at_end = self._at_ends_beside_known(self._is_largest)

    def run(self) -> Finding:
        findings = [self._judge(suspects) for suspects in self._suspects()]
        best = max([self._nothing, *findings], key=lambda finding: finding.evidence)
        totals = self._known | best.totals
        doubtful = best.doubtful
        for end in self._ends():
            wider = self._judge_wider_total(end & ~totals, parts=~(end | totals))
            totals = totals | wider.totals
            doubtful = doubtful | wider.doubtful
        doubtful = doubtful | self._figures_below(totals)
        return Finding(totals, doubtful & ~totals, best.evidence)

    def _figures_below(self, totals: Bools) -> Bools:
        """Returns the rows below a total of all the others, if each has a gap that none above has.

        They are worked out from that total, as an average or a target is.
        """
        if not totals.any():
            return self._no_rows
        last_total = np.flatnonzero(totals)[-1]
        is_below = np.arange(len(totals)) > last_total
        parts = self._was_shown & ~totals & ~is_below
        if not parts.any() or not self._is_near_sum_of(parts)[last_total]:
            return self._no_rows
        figures: Bools = self._was_shown & is_below
        has_gap = gaps_unlike(parts, self._table.name_columns)
        return figures if has_gap[figures].all() else self._no_rows

    # Which rows to suspect

    def _closing_labels(self) -> Bools:
        """Returns the rows with the last one's label, in a column where not all rows have it."""
        rows = self._no_rows
        for column in self._table.name_columns_filled_in(self._was_shown):
            if not column.has_closing_label[self._was_shown].all():
                rows = rows | column.has_closing_label
        return rows

    def _at_ends_beside_known(self, rows: Bools) -> Bools:
        """Returns those of the `rows` that only known totals part from the table's start or end."""
        return rows & _at_ends(rows | self._known)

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
        yield self._table.says_total
        yield self._running_totals(_DOWNWARDS)
        yield self._running_totals(_UPWARDS)
        for column in self._table.columns:
            yield column.gaps
            yield column.has_closing_label
            for code in self._weighty_words(column):
                has_word = column.codes == code
                yield has_word
                yield has_word | column.gaps

    def _weighty_words(self, column: CodedColumn) -> Codes:
        """Returns the codes of the words that have impressions enough to mark subtotals."""
        is_left_aside = self._known | self._is_largest_at_end | column.gaps
        impressions = np.where(is_left_aside, 0, self._impressions)
        of_words = np.where(column.is_number, 0, impressions)
        # A gap has no impressions here, so it may join any code.
        by_word = np.bincount(column.codes.clip(0), of_words)
        return np.flatnonzero(by_word > _SHARE_OF_SUBTOTALS * impressions.sum())

    def _running_totals(self, step: int) -> Bools:
        """Returns the rows that equal the sum since the start, or since an earlier such row.

        This finds subtotals that each have a name of their own.
        """
        totals = self._no_rows.copy()
        impressions_so_far = 0.0
        clicks_so_far = 0.0
        since_last_total = 0.0
        # A sum may start wherever the running counts had one of these values.
        starts = {(0.0, 0.0)}
        # A grand total that is read first would be taken for a term of every sum. No part is larger
        # than its subtotal, so a row that is larger than all others is none.
        is_grand = self._is_largest_at_end & (self._is_largest.sum() == 1)
        rows = np.flatnonzero(~self._known & ~is_grand)
        largest = self._impressions[rows].max(initial=0)
        for row in rows[::step].tolist():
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
        for column in self._table.name_columns_filled_in(self._was_shown):
            for marked in (column.has_closing_label, column.gaps):
                is_at_ends = np.array_equal(marked, self._at_ends_beside_known(marked))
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
        stands_apart = self._table.stands_apart_from(shown_parts)
        if not stands_apart[shown_suspects].all():
            return self._nothing

        gaps = gaps_unlike(shown_parts, self._table.columns)
        has_gap = bool(gaps[shown_suspects].all())
        # Shape (rows, 3): each part's counts and a 1, and zeros for every other row.
        terms = np.column_stack([self._counts, self._was_shown])
        terms[~parts] = 0
        ways_to_add = [self._sums_by_name(terms, shown_parts, suspects)]
        # A lone row that names one device, say, cannot be the total of all devices.
        is_lone = suspects.sum() == 1 and not has_gap
        if not (is_lone and self._table.names_one_of_many(suspects, shown_parts)):
            ways_to_add.append(self._sums_of_runs(terms, parts, _DOWNWARDS))
            ways_to_add.append(self._sums_of_runs(terms, parts, _UPWARDS))
        findings = [self._judge_sums(suspects, sums, has_gap) for sums in ways_to_add]
        return max(findings, key=lambda finding: finding.evidence)

    def _judge_sums(self, suspects: Bools, sums: Floats, has_gap: bool) -> Finding:
        """Judges the suspects by their rows of `sums`, which has the shape (rows, 3)."""
        matches = self._matches(suspects, sums)
        is_closing = self._closing_totals(suspects, matches.exact)
        is_empty = suspects & ~self._counts.any(axis=1)
        totals = matches.near | is_closing | is_empty
        unexplained = suspects & ~totals & self._was_shown
        if not _are_mostly_sums(matches, unexplained):
            return self._nothing
        evidence = _evidence(self._counts, matches, suspects)
        say_so = bool(self._table.says_total[suspects].all())
        if evidence < _evidence_needed(say_so, has_gap, self._cover_most(matches, suspects)):
            return self._nothing

        if say_so or has_gap or is_closing.any() or matches.are_many:
            share_explained = matches.adds_up.sum() / (matches.adds_up | unexplained).sum()
            return Finding(totals, doubtful=unexplained, evidence=evidence * share_explained)
        # A short sum with no other sign is only in doubt, and only at an end of the table.
        if self._add_up_all(matches, suspects):
            at_ends = self._at_ends_beside_known(suspects)
            return Finding(self._no_rows, doubtful=at_ends, evidence=evidence)
        return self._nothing

    def _impressions_of_parts(self, suspects: Bools) -> float:
        parts = ~(suspects | self._known)
        return float(self._impressions[parts].sum())

    def _cover_most(self, matches: _Matches, suspects: Bools) -> bool:
        """Tells whether the matched sums hold half of the parts' impressions, or more."""
        covered = matches.sums[matches.near, IMPRESSIONS].sum()
        return bool(2 * covered >= self._impressions_of_parts(suspects))

    def _add_up_all(self, matches: _Matches, suspects: Bools) -> bool:
        """Tells whether an exact sum holds every part, and more than one addition was made."""
        exact_sums = matches.sums[matches.exact, IMPRESSIONS]
        holds_every_part = exact_sums == self._impressions_of_parts(suspects)
        return bool(holds_every_part.any() and matches.additions.sum() > 1)

    def _matches(self, suspects: Bools, sums: Floats) -> _Matches:
        # Shape (rows, 2): how far the impressions and the clicks are from their sums.
        errors = np.abs(sums[:, :TERMS] - self._counts)
        lacks_clicks = np.isnan(self._table.cells[:, CLICKS])
        errors[lacks_clicks, CLICKS] = 0
        is_tolerable = errors <= TOLERANCE * self._counts

        near = suspects & is_tolerable.all(axis=1)
        adds_up = near & (sums[:, TERMS] > 1)
        exact = adds_up & ~errors.any(axis=1)
        return _Matches(sums, near, adds_up, exact)

    def _closing_totals(self, suspects: Bools, is_exact: Bools) -> Bools:
        """Returns the suspects that stand in one run with an exact sum, and share its label.

        Google follows the sum with totals, under the same label, of rows that it does not list.
        """
        run_of_row = np.cumsum(~suspects)
        runs_with_sum = run_of_row[is_exact & self._has_closing_label]
        is_beside_sum = np.isin(run_of_row, runs_with_sum)
        return np.asarray(suspects & self._has_closing_label & is_beside_sum)

    def _sums_of_runs(self, terms: Floats, parts: Bools, step: int) -> Floats:
        """Returns for each row the sum of the parts before it, in the direction of `step`.

        The sum runs back to whichever other total, or end, brings it nearest the row's impressions.
        """
        is_part = parts[::step]
        impressions = self._impressions[::step]
        # Shape (rows, 3). A run's sum is this at its end, less this at its start.
        running = np.cumsum(terms[::step], axis=0)
        starts = np.vstack([np.zeros(3), running[~is_part]])

        # The starts ascend, so a search among their midpoints finds the nearest.
        ideal_start = running[:, IMPRESSIONS] - impressions
        start_impressions = starts[:, IMPRESSIONS]
        midpoints = (start_impressions[1:] + start_impressions[:-1]) / 2
        nearest = np.searchsorted(midpoints, ideal_start)
        sums: Floats = running - starts[nearest]
        return sums[::step]

    def _sums_by_name(self, terms: Floats, parts: Bools, suspects: Bools) -> Floats:
        """Returns for each suspect the sum of all the parts that share its names."""
        columns = self._table.name_columns_filled_in(parts)
        rows = np.flatnonzero(suspects)
        # Shape (suspects, columns): whether the suspect has there a name that some part has too.
        shares_name = np.zeros((len(rows), len(columns)), dtype=bool)
        for place, column in enumerate(columns):
            has_no_such_name = column.foreign_to(parts) | column.gaps
            shares_name[:, place] = ~has_no_such_name[rows]
        # A grouping is a choice of the columns by which some suspects add up the parts.
        groupings = np.unique(shares_name, axis=0)
        sums = np.zeros_like(terms)
        if len(groupings) > _MOST_GROUPINGS:
            return sums
        for grouping in groupings:
            keys = [columns[place].codes for place in np.flatnonzero(grouping)]
            is_so_grouped = (shares_name == grouping).all(axis=1)
            alike = rows[is_so_grouped]
            sums[alike] = _sums_of_groups(terms, keys)[alike]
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
        outweighs = end & self._outweigh(parts)
        if not outweighs.any():
            return self._nothing
        signs = self._signs(outweighs, parts)
        if shown_parts.sum() <= _MANY_ADDITIONS:
            return self._judge_beside_few_parts(end, signs)
        return self._judge_beside_many_parts(end, signs)

    def _outweigh(self, parts: Bools) -> Bools:
        """Returns which rows have as many impressions as all the parts, and half their clicks."""
        whole = self._counts[parts].sum(axis=0)
        is_as_large = self._impressions >= (1 - TOLERANCE) * whole[IMPRESSIONS]
        has_few_clicks = 2 * self._table.cells[:, CLICKS] < whole[CLICKS]
        return np.asarray(is_as_large & ~has_few_clicks)

    def _judge_beside_few_parts(self, end: Bools, signs: _Signs) -> Finding:
        """One of so few rows often outweighs the others, so it takes two signs even to doubt it."""
        is_only_sum = signs.near_sum & (signs.outweighs.sum() == 1)
        has_two_signs = signs.gap & (signs.label | is_only_sum)
        if not has_two_signs.any():
            return self._nothing
        return Finding(self._no_rows, doubtful=end & self._was_shown)

    def _judge_beside_many_parts(self, end: Bools, signs: _Signs) -> Finding:
        """Two signs prove a total, and so does the lack of a name. One other sign gives doubt."""
        totals = signs.near_sum & signs.gap
        if not signs.names_a_part:
            totals |= signs.nameless
        # A second sign proves the label, also for the smaller rows that bear it.
        proves_label = signs.label & (signs.gap | signs.near_sum)
        if proves_label.any():
            totals |= end & self._has_closing_label

        has_a_sign = signs.gap | signs.label | signs.near_sum
        may_be_total = has_a_sign.any() and not signs.names_a_part
        if not totals.any() and not may_be_total:
            return self._nothing
        return Finding(totals, doubtful=end & self._was_shown)

    def _signs(self, outweighs: Bools, parts: Bools) -> _Signs:
        """Returns the signs in the rows that outweigh the parts."""
        shown_parts = parts & self._was_shown
        most_impressions = self._impressions[outweighs].max()
        largest = outweighs & (self._impressions == most_impressions)
        columns = self._table.name_columns_filled_in(shown_parts)
        a_part_has_label = self._has_closing_label[parts].any()
        has_own_name = any(column.foreign_to(shown_parts)[largest].all() for column in columns)
        # An export's first column that varies says what each row is about.
        varying = [column for column in columns if column.varies_in(shown_parts)]
        return _Signs(
            outweighs=outweighs,
            gap=outweighs & gaps_unlike(shown_parts, columns),
            label=outweighs & self._has_closing_label & ~a_part_has_label,
            near_sum=outweighs & self._is_near_sum_of(parts) & has_own_name,
            nameless=outweighs & gaps_unlike(shown_parts, varying[:1]),
            names_a_part=self._table.names_one_of_many(largest, shown_parts),
        )

    def _is_near_sum_of(self, parts: Bools) -> Bools:
        """Returns which rows may equal the sum of the parts, which lacks any bad cell's count."""
        # Shape (2,): the impressions and the clicks.
        whole = self._counts[parts].sum(axis=0)
        bad_rows = self._table.cells[self._table.unreadable]
        lacks_term = np.isnan(bad_rows).any(axis=0)
        # Shape (rows, 2).
        may_equal = np.isclose(self._counts, whole, rtol=TOLERANCE)
        may_equal |= lacks_term & (self._counts > whole)
        return np.asarray(may_equal.all(axis=1))


def _sums_of_groups(terms: Floats, keys: list[Codes]) -> Floats:
    """Returns for each row the sum of all the rows with its keys. No key makes one group."""
    one_group = np.zeros(len(terms), dtype=np.intp)
    groups = pd.DataFrame(terms).groupby(keys or [one_group])
    return np.asarray(groups.transform("sum"))


def _are_mostly_sums(matches: _Matches, unexplained: Bools) -> bool:
    """Tells whether at least two suspects equal a sum for each that does not."""
    sums_found = matches.adds_up.sum()
    return bool(sums_found > 0 and sums_found >= 2 * unexplained.sum())


def _evidence(counts: Floats, matches: _Matches, suspects: Bools) -> float:
    """Returns roughly -log2 of the chance that ordinary rows would match these sums.

    A count of n equals a given sum about once in n + 1 times, so each distinct exact match gives
    log2(impressions + 1) + log2(clicks + 1) bits. A long sum gives a bit for each addition, since
    few rows are that large. Each further suspect is one more try, which costs log2(suspects).
    """
    distinct_counts = np.unique(counts[matches.exact], axis=0)
    of_counts = np.log2(distinct_counts + 1).sum()
    of_longest_sum = min(matches.additions.max(initial=0), _MOST_BITS_OF_LONG_SUM)
    is_only_near = matches.adds_up & ~matches.exact
    of_near_sums = _BITS_OF_NEAR_SUM * is_only_near.sum()
    cost_of_tries = np.log2(suspects.sum())
    return float(of_counts + of_longest_sum + of_near_sums - cost_of_tries)


def _evidence_needed(say_so: bool, has_gap: bool, covers_most: bool) -> float:
    """Returns the bits that totals need. With 14, chance would do in about one of 2**14 tables.

    Real totals nearly always add up most of a table's impressions, and coincidences seldom do.
    Suspects that `say_so`, by a name such as "Subtotal", may add up any part of the table.
    """
    if say_so:
        return 9
    if covers_most:
        return 9 if has_gap else 14
    return 20 if has_gap else np.inf


def _at_ends(rows: Bools) -> Bools:
    """Returns those of the `rows` that form an unbroken run at the table's start or end."""
    from_start = np.logical_and.accumulate(rows)
    from_end = np.logical_and.accumulate(rows[::-1])
    return from_start | from_end[::-1]
