"""The learned weights: a bank of Bayesian logistic regressions that differ in their assumptions.

Each filter holds a Gaussian for every weight, which Newton's method moves after each few
hundred impressions (a diagonal Laplace update; Chapelle and Li, 2011). The filters differ in how
much they expect ads and tastes to differ, and in how fast they forget. Each is trusted by how well
it foretold the latest clicks, as in dynamic model averaging (Raftery et al., 2010). So nothing has
to be tuned to a site.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from adclick.learning.slots import CANDIDATE, SLOTS, kinds_of
from adclick.model.arrays import Bools, Codes, Floats

# The prior deviations of a candidate's weight and of a pair's. The first trusts the saved model.
_DEVIATIONS = (0.03, 0.02), (0.4, 0.03), (0.35, 0.2), (0.3, 0.45)
# The number of clicks over which a filter forgets toward its prior.
_MEMORIES = np.inf, 3000, 700
_FILTERS = list(product(_DEVIATIONS, _MEMORIES))
# These are indexed by kind of weight, and then by filter.
_PRIOR_PRECISIONS = np.array([(2, 0.3, *pair) for pair, _ in _FILTERS], np.float32).T ** -2
_FORGETTING = 1 / np.array([(np.inf, *[memory] * 3) for _, memory in _FILTERS], np.float32).T
# The overall weight is never surer than this many clicks make it, so it can follow day and night.
# If it forgot instead, clicks that come in bursts would leave a surplus with the ads shown most.
_MOST_EVIDENCE = np.array(
    [(2000 if memory == np.inf else 80, *[np.inf] * 3) for _, memory in _FILTERS], np.float32
).T
_IS_THE_CANDIDATES = (np.arange(4) >= CANDIDATE).astype(np.float32)
_IS_OPEN_MINDED = np.array([pair != _DEVIATIONS[0] for pair, _ in _FILTERS])
# Trust follows the log loss over this many clicks, and falls by a factor of e for each unit of it.
_JUDGED_CLICKS = 3000
_LARGEST_STEP, _MOST_STEPS = 1.5, 6
# Log-odds beyond this make no difference to a probability.
CERTAIN = 30


@dataclass(frozen=True)
class Examples:
    """Rows to learn from. An impression and its late click are two rows."""

    slots: Codes
    # The saved model's log-odds, to which the learned weights add.
    offsets: Floats
    shown: Bools
    clicked: Bools

    def take(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


class Filters:
    def __init__(self) -> None:
        # For each slot and filter: the precision that rows have added, and the mean times the whole
        # precision. Both fade alike, so a slot is brought up to date only when it is read. The
        # pages of slots that are never used take no memory.
        self._evidence = np.zeros((SLOTS, 2, len(_FILTERS)), np.float32)
        self._as_of = np.zeros(SLOTS)
        self._clicks = 0
        # What each provisional step overwrote: its slots, their values, and the losses.
        self._journal: list[tuple[Codes, Any, Floats, Floats]] = []
        self._judge(np.zeros(len(_FILTERS)))

    def estimate(self, slots: Codes, is_new: Bools) -> tuple[Floats, Floats]:
        """Returns what the weights add to each row's log-odds, and a standard deviation.

        That is the deviation of the candidate's part. Where a candidate `is_new` to the saved
        model, no filter that trusts that model has a say.
        """
        kinds = kinds_of(slots[0])
        means, variances, _ = self._read(slots, kinds)
        trust = self._trust.take(is_new.view(np.int8), axis=0)
        variance = np.vecdot(_IS_THE_CANDIDATES[kinds] @ variances, trust)
        return np.vecdot(means.sum(axis=1), trust), np.sqrt(variance)

    def learn(self, examples: Examples, provisionally: bool) -> None:
        """Moves the weights. Provisional examples hold no click, and `undo` can take them back."""
        design = _Design(examples.slots)
        if provisionally:
            slots = design.slots
            self._journal.append((slots, self._evidence[slots], self._as_of[slots], self._losses))
        means, variances, evidence = self._read(design.slots, design.kinds)
        shown, clicked = examples.shown[:, None], examples.clicked[:, None]
        log_odds = _log_odds(examples, design, means)
        clicks = int(clicked.sum())
        losses = (shown * np.logaddexp(0, log_odds) - clicked * log_odds).sum(axis=0)
        self._judge(self._losses * np.exp(-clicks / _JUDGED_CLICKS) + losses)

        moves = np.zeros_like(means)
        # Late clicks bring no curvature, so without enough impressions one bounded step must do.
        for _ in range(_MOST_STEPS if shown.sum() >= clicks else 1):
            chances = _expit(log_odds)
            gradient = design.transposed_times(clicked - shown * chances) - moves / variances
            step = design.solve(shown * chances * (1 - chances), gradient, 1 / variances, 5)
            moved = design.times(step)
            # Far from the truth, as on the first day, a whole step would overshoot.
            share = _LARGEST_STEP / (sizes := np.abs(moved).max(axis=0)).clip(_LARGEST_STEP)
            moves, log_odds = moves + share * step, log_odds + share * moved
            if sizes.max() < _LARGEST_STEP / 2:
                break
        chances = _expit(log_odds)
        evidence += design.transposed_times(shown * chances * (1 - chances))
        self._write(design, means + moves, evidence.clip(max=_MOST_EVIDENCE[design.kinds]))
        self._clicks += clicks

    def undo(self) -> None:
        while self._journal:
            slots, self._evidence[slots], self._as_of[slots], losses = self._journal.pop()
            self._judge(losses)

    def keep(self) -> None:
        """Makes the provisional steps final."""
        self._journal.clear()

    def log_odds(self, examples: Examples) -> Any:
        """Returns each row's log-odds by each filter."""
        design = _Design(examples.slots)
        means, _, _ = self._read(design.slots, design.kinds)
        return _log_odds(examples, design, means)

    def rebase(self, examples: Examples, wanted: Any) -> None:
        """Moves the weights so that recent rows get the `wanted` log-odds under a new model.

        A retrained model knows much of what the weights do, and that must not count twice. One with
        fewer features uses fewer weights, which must then take over what the others knew.
        """
        design, chances = _Design(examples.slots), _expit(wanted)
        means, _, evidence = self._read(design.slots, design.kinds)
        curvatures = chances * (1 - chances)
        shortfall = wanted - _log_odds(examples, design, means)
        gradient = design.transposed_times(curvatures * shortfall)
        step = design.solve(curvatures, gradient, _PRIOR_PRECISIONS[design.kinds], iterations=20)
        self._write(design, means + step, evidence)

    def as_arrays(self) -> dict[str, Any]:
        used = np.flatnonzero(self._as_of)
        return {
            "used": used,
            "evidence": self._evidence[used],
            "as_of": self._as_of[used],
            "clicks": self._clicks,
            "losses": self._losses,
        }

    @classmethod
    def from_arrays(cls, arrays: Any) -> Self:
        filters, used = cls(), arrays["used"]
        filters._evidence[used], filters._as_of[used] = arrays["evidence"], arrays["as_of"]
        filters._clicks = int(arrays["clicks"])
        filters._judge(arrays["losses"])
        return filters

    def _read(self, slots: Codes, kinds: Codes) -> tuple[Any, Any, Any]:
        """Returns, by slot and filter, the mean, the variance and the precision that rows added."""
        # `take` is several times as quick as indexing, and this runs for every request.
        since = (self._as_of.take(slots) - (self._clicks + 1)).astype(np.float32)
        stored = self._evidence.take(slots, axis=0)
        stored *= np.exp(since[..., None] * _FORGETTING.take(kinds, axis=0))[..., None, :]
        variances = 1 / (stored[..., 0, :] + _PRIOR_PRECISIONS.take(kinds, axis=0))
        return stored[..., 1, :] * variances, variances, stored[..., 0, :]

    def _write(self, design: "_Design", means: Any, evidence: Any) -> None:
        weighted_means = means * (evidence + _PRIOR_PRECISIONS[design.kinds])
        self._evidence[design.slots] = np.stack([evidence, weighted_means], axis=1)
        self._as_of[design.slots] = self._clicks + 1  # 0 marks a slot that was never used.

    def _judge(self, losses: Floats) -> None:
        """Sets the trust in each filter: for candidates that the saved model knows, and for new."""
        self._losses = losses
        eligible = np.array([losses, np.where(_IS_OPEN_MINDED, losses, np.inf)])
        trust = np.exp(eligible.min(axis=1, keepdims=True) - eligible)
        self._trust = (trust / trust.sum(axis=1, keepdims=True)).astype(np.float32)


class _Design:
    """A sparse design matrix of ones, with a column for each slot that the rows use.

    The service does without SciPy. Each product is for all filters at once.
    """

    def __init__(self, slots: Codes) -> None:
        self.slots, columns, counts = np.unique(slots, return_inverse=True, return_counts=True)
        self.kinds, self._columns = kinds_of(self.slots), columns.reshape(slots.shape).T.copy()
        self._rows_by_column = columns.ravel().argsort(kind="stable") // slots.shape[1]
        self._column_starts = counts.cumsum() - counts

    def times(self, by_column: Any) -> Any:
        return by_column.take(self._columns, axis=0).sum(axis=0)

    def transposed_times(self, by_row: Any) -> Any:
        return np.add.reduceat(by_row.take(self._rows_by_column, axis=0), self._column_starts)

    def solve(self, curvatures: Any, gradient: Any, precisions: Any, iterations: int) -> Any:
        """Returns Newton's step, by conjugate gradients with a diagonal (Jacobi) preconditioner."""
        scaling = 1 / (precisions + self.transposed_times(curvatures))
        remainder = gradient.copy()
        step, direction = np.zeros_like(remainder), scaling * remainder
        size = (remainder * direction).sum(axis=0) + 1e-20
        for _ in range(iterations):
            image = self.transposed_times(curvatures * self.times(direction))
            image += precisions * direction
            length = size / ((direction * image).sum(axis=0) + 1e-20)
            step += length * direction
            remainder -= length * image
            size, before = (scaling * remainder**2).sum(axis=0) + 1e-20, size
            direction = scaling * remainder + size / before * direction
        return step


def _log_odds(examples: Examples, design: _Design, means: Any) -> Any:
    return examples.offsets[:, None].astype(np.float32) + design.times(means)


def _expit(log_odds: Any) -> Any:
    return 1 / (1 + np.exp(-log_odds.clip(-CERTAIN, CERTAIN)))
