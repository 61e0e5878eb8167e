"""A search for kinds of visitor whose caller reports clicks, but never a non-click.

Their feedback then says that everybody clicks. The sign is a run of clicks, with no non-click
between them, that is far too long for the model's probabilities, while other predictions for the
same kind got no feedback at all.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from pydantic import Field, computed_field

from adclick.model.arrays import Bools, Codes, Column, Floats
from adclick.model.inputs import Categorical, Feature
from adclick.model.names import level_of
from adclick.model.record import Record
from adclick.text import counted, figure, quoted

# The chance of accusing sound feedback, if true odds are up to `_MISJUDGED` times the model's.
_FALSE_ALARMS, _MISJUDGED = 1e-4, 4
_SHORTEST_RUN = 5
# A kind is a value of one feature or of two. Only the features with the fewest values are paired.
_MOST_PAIRED, _MOST_KINDS = 6, 20


class ClickOnly(Record):
    visitors: str = Field(description="The kind of visitor, in words.")
    clicks: int = Field(description="Its clicks that came with no non-click between them.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        return (
            f"Feedback for {self.visitors} holds only clicks ({counted(self.clicks, 'click')}), so "
            'nothing is learned from it. Their caller must send "clicked": false whenever an ad '
            "is shown."
        )


@dataclass(frozen=True)
class _Grouping:
    """A division of the rows into kinds of visitor: each row's code, and each code in words."""

    codes: Codes
    words: Sequence[str]


@dataclass(frozen=True)
class _Runs:
    """The rows of one kind of visitor, from its first unlikely run of clicks to its last."""

    surprise: float
    words: str
    rows: Bools


def find_click_only(
    features: Sequence[Feature],
    columns: Mapping[str, Column],
    probabilities: Floats,
    clicked: Bools,
    has_feedback: Bools,
) -> tuple[list[ClickOnly], Bools]:
    """Returns the click-only kinds and a mask of their rows, given predictions in time order."""
    found: list[ClickOnly] = []
    untrusted = np.zeros(len(clicked), bool)
    if has_feedback.all() or clicked.sum() < _SHORTEST_RUN:
        return found, untrusted
    generous = _MISJUDGED * probabilities / (1 + (_MISJUDGED - 1) * probabilities)
    surprises = -np.log(generous.clip(1e-3))
    groupings = list(_groupings(features, columns, len(clicked)))
    needed = np.log(has_feedback.sum() * len(groupings) / _FALSE_ALARMS)
    while len(found) < _MOST_KINDS:
        labelled, unlabelled = has_feedback & ~untrusted, ~has_feedback & ~untrusted
        runs = (_runs(g, surprises, needed, clicked, labelled, unlabelled) for g in groupings)
        # Of two kinds that hold the same clicks, `max` takes the first, which is the simpler.
        worst = max(filter(None, runs), key=lambda one: round(one.surprise, 6), default=None)
        if worst is None:
            break
        found.append(
            ClickOnly(visitors=worst.words, clicks=(worst.rows & labelled & clicked).sum())
        )
        untrusted |= worst.rows
    return found, untrusted


def _groupings(
    features: Sequence[Feature], columns: Mapping[str, Column], rows: int
) -> Iterator[_Grouping]:
    yield _Grouping(np.zeros(rows, np.intp), ["all visitors"])
    singles = [_by_feature(feature, columns[feature.name]) for feature in features]
    singles.sort(key=lambda grouping: len(grouping.words))
    for one in singles:
        yield _Grouping(one.codes, [f"visitors whose {words}" for words in one.words])
    for first, second in combinations(singles[:_MOST_PAIRED], 2):
        cells, codes = np.unique(
            first.codes * len(second.words) + second.codes, return_inverse=True
        )
        places = (divmod(cell, len(second.words)) for cell in cells.tolist())
        words = [f"visitors whose {first.words[a]} and {second.words[b]}" for a, b in places]
        yield _Grouping(codes, words)


def _by_feature(feature: Feature, column: Column) -> _Grouping:
    """Groups the rows by a category's levels, even those the model lacks, or a number's deciles."""
    if isinstance(feature, Categorical):
        cells = [cell if isinstance(cell, str) else None for cell in column]
        levels = {cell: level_of(cell) for cell in dict.fromkeys(cells)}
        spelled = {level and level.casefold(): level for level in reversed(levels.values())}
        places = {key: place for place, key in enumerate(spelled)}
        code_of = {cell: places[level and level.casefold()] for cell, level in levels.items()}
        codes = np.fromiter(map(code_of.get, cells), np.intp, len(cells))
        values = [quoted(level) if level else "empty" for level in spelled.values()]
    else:
        numbers = np.asarray(column, float)
        present = np.append(numbers[~np.isnan(numbers)], feature.median)
        tenths = np.quantile(present, np.arange(1, 10) / 10, method="lower")
        edges = sorted(set(map(feature.shown, tenths)))
        codes = np.digitize(numbers, [*edges, np.inf], right=True)
        ends = list(map(figure, edges))
        between = (f"over {low}, up to {high}" for low, high in pairwise(ends))
        values = [f"up to {ends[0]}", *between, f"over {ends[-1]}", "empty"]
    return _Grouping(codes, [f"{feature.name} is {value}" for value in values])


def _runs(
    grouping: _Grouping,
    surprises: Floats,
    needed: float,
    clicked: Bools,
    labelled: Bools,
    unlabelled: Bools,
) -> _Runs | None:
    """Returns the runs of the most surprising kind with enough rows that lack feedback, if any."""
    rows = np.flatnonzero(labelled)
    rows = rows[np.argsort(grouping.codes[rows], kind="stable")]
    codes, clicks = grouping.codes[rows], clicked[rows]
    run = np.cumsum(~clicks | (np.diff(codes, prepend=-1) != 0))
    is_unlikely = np.bincount(run, clicks * surprises[rows]) > needed
    is_unlikely &= np.bincount(run, clicks) >= _SHORTEST_RUN
    suspects = rows[clicks & is_unlikely[run]]
    by_kind = np.bincount(grouping.codes[suspects], surprises[suspects], len(grouping.words))
    for code in np.argsort(-by_kind)[: np.count_nonzero(by_kind)].tolist():
        of_kind = grouping.codes == code
        first, last = np.sort(suspects[of_kind[suspects]])[[0, -1]]
        # The fault may have begun right after the kind's last non-click before the runs.
        sound = np.flatnonzero(of_kind & labelled & ~clicked)
        of_kind[: sound[sound < first].max(initial=-1) + 1] = False
        of_kind[sound[sound > last].min(initial=len(of_kind)) :] = False
        if 10 * (of_kind & unlabelled).sum() >= (of_kind & labelled).sum():
            return _Runs(by_kind[code], grouping.words[code], of_kind)
    return None
