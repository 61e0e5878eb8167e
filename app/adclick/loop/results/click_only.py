"""A search for kinds of visitor whose caller reports clicks, but never a non-click.

Their feedback then says that everybody clicks. The sign is a run of clicks, with no non-click
between them, that is far too long for the model's probabilities, while other predictions for the
same kind got no feedback at all.

A run's surprise is minus the logarithm of its chance, -Σ log p over its clicks. A run may start at
any row, in any grouping of the rows, so by the Bonferroni correction it is too long where

    surprise > log(rows * groupings / chance of a false alarm)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from pydantic import Field

from adclick.loop.results.strata import Strata
from adclick.model.arrays import Bools, Codes, Column, Floats
from adclick.model.inputs import Categorical, Feature, Numeric, OutcomeWords
from adclick.model.names import level_of
from adclick.model.record import Record
from adclick.registry.card import Definition
from adclick.text import figure, quoted, ranges_between

# The chance of accusing sound feedback, if true odds are up to `_MISJUDGED` times the model's.
_FALSE_ALARMS = 1e-4
_MISJUDGED = 4
_LOWEST_PROBABILITY = 1e-3
_SHORTEST_RUN = 5
# A click-only caller leaves a row without feedback for at least every so many with it.
_MOST_LABELLED_PER_UNLABELLED = 10
# A kind is a value of one feature or of two. Only the features with the fewest values are paired.
_MOST_PAIRED = 6
_MOST_KINDS = 20


class ClickOnly(Record):
    visitors: str = Field(description="The kind of visitor, in words.")
    clicks: int = Field(description="Its clicks that came with no non-click between them.")
    message: str

    @classmethod
    def of(cls, visitors: str, clicks: int, words: OutcomeWords) -> "ClickOnly":
        message = (
            f"Feedback for {visitors} holds only {words.many} ({words.counted(clicks)}), so "
            'nothing is learned from it. Their caller must send "clicked": false whenever an ad '
            "is shown."
        )
        return cls(visitors=visitors, clicks=clicks, message=message)


class Findings(NamedTuple):
    kinds: list[ClickOnly]
    # Whether each row is from one of those kinds, at a time when it sent only clicks.
    is_untrusted: Bools


@dataclass(frozen=True)
class _Grouping:
    """A division of the rows into kinds of visitor: each row's code, and each code in words."""

    codes: Codes
    names: Sequence[str]


@dataclass(frozen=True)
class _Evidence:
    """What a round of the search looks at. Each array has the shape (rows,), in order of time."""

    clicked: Bools
    # The rows with feedback, and those without. A row that an earlier round found is in neither.
    labelled: Bools
    unlabelled: Bools
    # The surprise of a click on each row, and that above which a run is too long.
    surprises: Floats
    critical_surprise: float


@dataclass(frozen=True)
class _Suspect:
    """A kind of visitor, with its rows from its first unlikely run of clicks to its last."""

    name: str
    surprise: float
    rows: Bools


def find_click_only(
    card: Definition,
    columns: Mapping[str, Column],
    probabilities: Floats,
    clicked: Bools,
    has_feedback: Bools,
    strata: Strata,
) -> Findings:
    """Finds the click-only kinds among predictions in order of time, in each placement apart."""
    if not any(strata.names):
        return _find_in_one_placement(card, columns, probabilities, clicked, has_feedback)
    kinds = []
    is_untrusted = np.zeros(len(clicked), bool)
    arrays = {feature.name: np.asarray(columns[feature.name]) for feature in card.features}
    for placement, rows in strata.each():
        # A placement may be clicked far more than the model expects. Rows without feedback count
        # as no click here, so a click-only caller cannot raise this.
        expected_clicks = probabilities[rows].sum().clip(1e-9)
        excess = max(1, clicked[rows].sum() / expected_clicks)
        found = _find_in_one_placement(
            card,
            columns={name: cells[rows] for name, cells in arrays.items()},
            probabilities=(excess * probabilities[rows]).clip(max=1),
            clicked=clicked[rows],
            has_feedback=has_feedback[rows],
        )
        is_untrusted[rows] = found.is_untrusted
        where = f" in the placement {quoted(placement)}" if placement else " with no placement"
        for kind in found.kinds:
            kinds.append(ClickOnly.of(kind.visitors + where, kind.clicks, card.target.words))
    return Findings(kinds, is_untrusted)


def _find_in_one_placement(
    card: Definition,
    columns: Mapping[str, Column],
    probabilities: Floats,
    clicked: Bools,
    has_feedback: Bools,
) -> Findings:
    """Returns the most surprising kind first."""
    kinds: list[ClickOnly] = []
    is_untrusted = np.zeros(len(clicked), bool)
    if has_feedback.all() or clicked.sum() < _SHORTEST_RUN:
        return Findings(kinds, is_untrusted)

    surprises = _surprises(probabilities)
    groupings = list(_groupings(card.features, columns, len(clicked)))
    possible_runs = has_feedback.sum() * len(groupings)
    critical_surprise = np.log(possible_runs / _FALSE_ALARMS)
    while len(kinds) < _MOST_KINDS:
        evidence = _Evidence(
            clicked=clicked,
            labelled=has_feedback & ~is_untrusted,
            unlabelled=~has_feedback & ~is_untrusted,
            surprises=surprises,
            critical_surprise=critical_surprise,
        )
        worst = _worst_suspect(groupings, evidence)
        if worst is None:
            break
        clicks = worst.rows & evidence.labelled & clicked
        kinds.append(ClickOnly.of(worst.name, int(clicks.sum()), card.target.words))
        is_untrusted |= worst.rows
    return Findings(kinds, is_untrusted)


def _surprises(probabilities: Floats) -> Floats:
    """Returns -log p for each row, once its odds are raised by the factor `_MISJUDGED`."""
    raised = _MISJUDGED * probabilities / (1 + (_MISJUDGED - 1) * probabilities)
    surprises: Floats = -np.log(raised.clip(_LOWEST_PROBABILITY))
    return surprises


def _worst_suspect(groupings: Sequence[_Grouping], evidence: _Evidence) -> _Suspect | None:
    suspects = (_suspect_in(grouping, evidence) for grouping in groupings)
    # Of two kinds that hold the same clicks, `max` takes the first, which is the simpler.
    return max(
        filter(None, suspects),
        key=lambda suspect: round(suspect.surprise, 6),
        default=None,
    )


def _suspect_in(grouping: _Grouping, evidence: _Evidence) -> _Suspect | None:
    """Returns the most surprising kind that also has enough rows without feedback, if any."""
    clicks = _clicks_in_unlikely_runs(grouping, evidence)
    surprise_by_kind = np.bincount(
        grouping.codes[clicks],
        weights=evidence.surprises[clicks],
        minlength=len(grouping.names),
    )
    worst_first = np.argsort(-surprise_by_kind)
    kinds_with_runs = np.count_nonzero(surprise_by_kind)
    for code in worst_first[:kinds_with_runs].tolist():
        rows = _faulty_stretch(grouping.codes == code, clicks, evidence)
        labelled = np.count_nonzero(rows & evidence.labelled)
        unlabelled = np.count_nonzero(rows & evidence.unlabelled)
        if labelled <= _MOST_LABELLED_PER_UNLABELLED * unlabelled:
            return _Suspect(grouping.names[code], surprise_by_kind[code], rows)
    return None


def _clicks_in_unlikely_runs(grouping: _Grouping, evidence: _Evidence) -> Codes:
    """Returns the row numbers of the clicks in runs that are too long, of any kind of visitor."""
    # The labelled rows are put in order of kind, and within a kind they stay in order of time.
    rows = np.flatnonzero(evidence.labelled)
    by_kind = np.argsort(grouping.codes[rows], kind="stable")
    rows = rows[by_kind]
    clicked = evidence.clicked[rows]

    starts_a_kind = np.diff(grouping.codes[rows], prepend=-1) != 0
    run_of_row = np.cumsum(~clicked | starts_a_kind)
    # These arrays have the shape (runs,).
    lengths = np.bincount(run_of_row, weights=clicked)
    surprises = np.bincount(run_of_row, weights=clicked * evidence.surprises[rows])
    is_unlikely = surprises > evidence.critical_surprise
    is_unlikely &= lengths >= _SHORTEST_RUN
    unlikely_clicks: Codes = rows[clicked & is_unlikely[run_of_row]]
    return unlikely_clicks


def _faulty_stretch(is_of_kind: Bools, unlikely_clicks: Codes, evidence: _Evidence) -> Bools:
    """Marks a kind's rows between its last non-click before the runs and its first after them."""
    clicks = unlikely_clicks[is_of_kind[unlikely_clicks]]
    non_clicks = np.flatnonzero(is_of_kind & evidence.labelled & ~evidence.clicked)
    before = non_clicks[non_clicks < clicks.min()]
    after = non_clicks[non_clicks > clicks.max()]
    start = before.max(initial=-1) + 1
    end = after.min(initial=len(is_of_kind))
    stretch = np.zeros_like(is_of_kind)
    stretch[start:end] = is_of_kind[start:end]
    return stretch


def _groupings(
    features: Sequence[Feature], columns: Mapping[str, Column], rows: int
) -> Iterator[_Grouping]:
    """Yields the groupings, the simplest first: by nothing, by one feature, and by two."""
    yield _Grouping(np.zeros(rows, np.intp), ["all visitors"])
    singles = [_by_feature(feature, columns[feature.name]) for feature in features]
    singles.sort(key=lambda grouping: len(grouping.names))
    for single in singles:
        yield _prefixed(single, "visitors whose")
    for first, second in combinations(singles[:_MOST_PAIRED], 2):
        yield _prefixed(_crossed(first, second), "visitors whose")


def _prefixed(grouping: _Grouping, prefix: str) -> _Grouping:
    names = [f"{prefix} {name}" for name in grouping.names]
    return _Grouping(grouping.codes, names)


def _crossed(first: _Grouping, second: _Grouping) -> _Grouping:
    """Groups the rows by each pair of kinds that occurs."""
    width = len(second.names)
    pair_of_row = first.codes * width + second.codes
    pairs, codes = np.unique(pair_of_row, return_inverse=True)
    names = []
    for pair in pairs.tolist():
        first_code, second_code = divmod(pair, width)
        names.append(f"{first.names[first_code]} and {second.names[second_code]}")
    return _Grouping(codes, names)


def _by_feature(feature: Feature, column: Column) -> _Grouping:
    if isinstance(feature, Categorical):
        grouping = _by_level(column)
    else:
        grouping = _by_decile(feature, column)
    return _prefixed(grouping, f"{feature.name} is")


def _by_level(column: Column) -> _Grouping:
    """Groups the rows by level, even those that the model lacks. Case is ignored."""
    cells = [cell if isinstance(cell, str) else None for cell in column]
    distinct_cells = dict.fromkeys(cells)
    names: list[str] = []
    code_of_level: dict[str | None, int] = {}
    code_of_cell = {}
    # The cells are taken in reverse, so that each level ends up with its first spelling.
    for cell in reversed(distinct_cells):
        level = level_of(cell)
        folded = level and level.casefold()
        if folded not in code_of_level:
            code_of_level[folded] = len(names)
            names.append("")
        code = code_of_level[folded]
        code_of_cell[cell] = code
        names[code] = quoted(level) if level else "empty"
    codes = np.fromiter(map(code_of_cell.get, cells), np.intp, len(cells))
    return _Grouping(codes, names)


def _by_decile(feature: Numeric, column: Column) -> _Grouping:
    numbers = np.asarray(column, float)
    # The median keeps this from being empty.
    present = np.append(numbers[~np.isnan(numbers)], feature.median)
    tenths = np.arange(1, 10) / 10
    deciles = np.quantile(present, tenths, method="lower")
    edges = sorted({feature.shown(decile) for decile in deciles})
    # NaN sorts after infinity, so the empty cells get the last code.
    codes = np.digitize(numbers, [*edges, np.inf], right=True)
    names = ranges_between([figure(edge) for edge in edges])
    return _Grouping(codes, [*names, "empty"])
