"""Placements as strata: each has a click rate of its own, which says nothing of an ad or a model.

A placement's shift is what it adds to the log-odds of a click. Multiplying the weight of its
non-clicks by exp(shift) takes that away, and leaves every odds ratio within the placement as it is.
This is the prior correction of case-control studies, run in reverse.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

import numpy as np

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Bools, Codes, Floats
from adclick.model.scorer import probabilities_of

_NEWTON_STEPS = 15
# The shifts have a wide normal prior, so that a placement with no click has a finite one.
SHIFT_VARIANCE = 4


@dataclass(frozen=True)
class Strata:
    """Each row's placement, as a place in `names`. None stands for the rows that name none."""

    codes: Codes
    names: list[str | None]

    @classmethod
    def of(cls, placements: Sequence[str | None]) -> "Strata":
        code_of = {name: code for code, name in enumerate(dict.fromkeys(placements))}
        codes = np.fromiter(map(code_of.get, placements), np.intp, len(placements))
        return cls(codes, list(code_of))

    @property
    def are_several(self) -> bool:
        return bool((self.codes != self.codes[:1]).any())

    def take(self, rows: Codes | Bools) -> "Strata":
        return Strata(self.codes[rows], self.names)

    def each(self) -> Iterator[tuple[str | None, Codes]]:
        """Yields the name and the row numbers of each placement that has any rows."""
        for code in np.unique(self.codes).tolist():
            yield self.names[code], np.flatnonzero(self.codes == code)


def parsed_strata(joined_column: str | None) -> Strata:
    """Parses what `joined_placements` gave, which is None where there were no rows."""
    found = Strata.of(joined_column.split(",") if joined_column else [])
    names = [unquote(str(name).removeprefix("in ")) or None for name in found.names]
    return Strata(found.codes, names)


def shifts_beside(scores: Scores, strata: Strata) -> Floats:
    """Returns each row's shift: how far its placement lies from the model, beyond the overall gap.

    Newton's method finds the shifts at which each placement expects as many clicks as it had.
    With the weights w, outcomes y, expected clicks p and the prior's variance V, a step is

        (Σ w (y - p) - shift / V) / (Σ w p (1 - p) + 1 / V)
    """
    log_odds = scores.at_the_true_rate().log_odds
    count = len(strata.names)
    by_placement = partial(np.bincount, strata.codes, minlength=count)
    shifts = np.zeros(count)
    for _ in range(_NEWTON_STEPS):
        expected = probabilities_of(log_odds + shifts[strata.codes])
        surplus = by_placement(scores.weights * (scores.clicked - expected))
        information = by_placement(scores.weights * expected * (1 - expected))
        step = (surplus - shifts / SHIFT_VARIANCE) / (information + 1 / SHIFT_VARIANCE)
        # A full step can overshoot, far from the answer.
        shifts += step.clip(-1, 1)
    return shifts[strata.codes]


def levelled_weights(weights: Floats, clicked: Bools, shifts: Floats) -> Floats:
    """Returns weights that take the rows' shifts away, and keep the overall click rate."""
    if clicked.all():
        return weights
    raised = weights * np.exp(shifts)
    scale = weights[~clicked].sum() / raised[~clicked].sum()
    return np.where(clicked, weights, scale * raised)


def levelled(scores: Scores, strata: Strata) -> Scores:
    """Returns the scores as if no placement were clicked more than another for its own sake."""
    if not strata.are_several:
        return scores
    weights = levelled_weights(scores.weights, scores.clicked, shifts_beside(scores, strata))
    return Scores(scores.probabilities, scores.clicked, weights, scores.groups)


def told_the_placements(scores: Scores, strata: Strata) -> Scores:
    """Returns the scores of the model, had it known each placement's shift."""
    if not strata.are_several:
        return scores
    log_odds = scores.log_odds + shifts_beside(scores, strata)
    return scores.answering(probabilities_of(log_odds))
