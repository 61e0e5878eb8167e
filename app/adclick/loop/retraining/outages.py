"""The search for outages: stretches of the feedback in which clicks were lost.

The impressions are cut into blocks that each have one steady rate of clicks, by Bayesian Blocks
(Scargle et al., 2013). Night, a burst and a real fall then make blocks of their own. A block is an
outage only where it has next to none of the clicks that the other blocks lead one to expect.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from adclick.model.arrays import Bools, Codes, Floats

# An outage has under this share of its usual clicks, even with so many more as chance may have
# withheld. That is the rule of three: where none came, up to 3 could be expected.
_LOST_SHARE = 0.1
_CLICKS_BY_CHANCE = 3
# A burst raises the usual rate to at most this many times the model's.
_HIGHEST_USUAL = 2
# Even a lasting fall leaves this share of a rate that earlier feedback has shown.
_LOWEST_USUAL = 0.25
# A block must add this to the log-likelihood, on top of the logarithm of the count of clicks.
_BLOCK_PENALTY = 8
# Blocks may end at so many of the longest gaps between clicks, and at as many clicks besides.
_MOST_GAPS = 500


@dataclass(frozen=True)
class Outage:
    """The impressions from `start` up to, but not including, `end`."""

    start: int
    end: int


def find_outages(clicked: Bools, probabilities: Floats, knows_the_rate: bool) -> list[Outage]:
    """Returns the outages among impressions in order of time, given a model's probabilities.

    `knows_the_rate` tells whether the model has its click rate from earlier feedback. Then even
    all the impressions can be one outage.
    """
    if not clicked.any():
        return []
    lowest_usual = _LOWEST_USUAL if knows_the_rate else 0
    expected = probabilities.clip(1e-9)
    is_lost = _lacks_clicks(clicked, expected, lowest_usual)
    # A model that misjudges some ads must not make their turn an outage, so the plain count of
    # clicks has to agree.
    evenly_expected = np.full(len(clicked), expected.mean())
    is_lost &= _lacks_clicks(clicked, evenly_expected, lowest_usual)
    changes = np.diff(is_lost, prepend=False, append=False)
    # The shape is (outages, 2), since each outage begins at one change and ends at the next.
    bounds = np.flatnonzero(changes).reshape(-1, 2)
    return [Outage(start, end) for start, end in bounds.tolist()]


def _lacks_clicks(clicked: Bools, expected: Floats, lowest_usual: float) -> Bools:
    """Tells for each impression whether its block has next to none of its usual clicks."""
    edges = _block_edges(clicked, expected)
    starts = edges[:-1]
    # These arrays have the shape (blocks,). The exposure is the clicks that the model expects.
    clicks = np.add.reduceat(clicked.astype(float), starts)
    exposure = np.add.reduceat(expected, starts)
    other_clicks = clicks.sum() - clicks
    other_exposure = (exposure.sum() - exposure).clip(1e-9)
    usual_rate = np.clip(other_clicks / other_exposure, lowest_usual, _HIGHEST_USUAL)
    usual_clicks = exposure * usual_rate
    is_lost = clicks + _CLICKS_BY_CHANCE < _LOST_SHARE * usual_clicks
    return np.repeat(is_lost, np.diff(edges))


def _block_edges(clicked: Bools, expected: Floats) -> Codes:
    """Returns the first impression of each block, and then the count of impressions.

    A block with N clicks, where T are expected, has the Poisson log-likelihood N log(N / T), up to
    a constant. Dynamic programming finds the blocks with the highest sum, less a penalty for each.
    """
    edges = _possible_edges(clicked, expected)
    clicks_before = _sums_before(clicked)[edges]
    exposure_before = _sums_before(expected)[edges]
    penalty = _BLOCK_PENALTY + np.log(clicked.sum())
    # For the impressions before each edge: the best sum, and where its last block starts.
    best = np.zeros(len(edges))
    last_start = np.zeros(len(edges), np.intp)
    for end in range(1, len(edges)):
        clicks = clicks_before[end] - clicks_before[:end]
        exposure = (exposure_before[end] - exposure_before[:end]).clip(1e-9)
        sums = best[:end] + xlogy(clicks, clicks / exposure) - penalty
        last_start[end] = sums.argmax()
        best[end] = sums.max()

    # The best blocks are traced back from the last edge to the first.
    edge = len(edges) - 1
    chosen = [edge]
    while edge > 0:
        edge = int(last_start[edge])
        chosen.append(edge)
    chosen.reverse()
    return edges[chosen]


def _possible_edges(clicked: Bools, expected: Floats) -> Codes:
    """Returns a bounded number of places where a block may start or end, in order."""
    click_rows = np.flatnonzero(clicked)
    gap_starts = np.append(0, click_rows + 1)
    gap_ends = np.append(click_rows, len(clicked))
    exposure_before = _sums_before(expected)
    gap_lengths = exposure_before[gap_ends] - exposure_before[gap_starts]
    longest = np.argsort(gap_lengths)[-_MOST_GAPS:]
    stride = 1 + len(click_rows) // _MOST_GAPS
    spread_clicks = click_rows[::stride]
    ends = [0, len(clicked)]
    edges = np.concatenate([ends, gap_starts[longest], gap_ends[longest], spread_clicks])
    return np.unique(edges)


def _sums_before(values: Floats | Bools) -> Floats:
    """Returns the sum of the values before each place, and then the sum of all."""
    return np.append(0, values.cumsum())
