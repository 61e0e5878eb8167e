"""The rows that wait before they are learned for good, which is to be *settled*.

*Open* rows are impressions that may yet be clicked, and the clicks that have come for them. A row
settles once its impression is mature. Until then it is learned anew on a copy of the weights, with
the exposure that it has by then.

*Suspects* are clicks that are not even open yet, since their caller may be broken.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from adclick.loop.policy.delays import Delays
from adclick.loop.policy.hashing import Singles
from adclick.loop.policy.rows import Rows
from adclick.model.arrays import Codes, Floats

# A caller may send its non-clicks in one list, and its clicks up to this many seconds apart.
_SAME_REPORT_SECONDS = 5
# These bound the memory, and the time that it takes to learn the open rows anew.
_MOST_ROWS = 20_000
_MOST_WEIGHTS = 500_000
# Longer delays may come than any seen so far, so no impression is taken to be quite done.
_UNSEEN_SHARE = 0.1

_SEGMENT_BITS = 18
_SEGMENTS = 2**_SEGMENT_BITS
# A run of clicks with no non-click marks a broken caller once its negative log-likelihood passes
# this, even at four times the expected odds.
_UNLIKELY_RUN = 10
_BENEFIT_OF_DOUBT = np.log(4)
# Such clicks wait this long for a non-click to clear them, and are then dropped.
_WAIT_SECONDS = 60
_MOST_HELD = 20_000


class Moment(NamedTuple):
    now: float
    # An impression from before this time is overdue: it counts in full, even if no click comes.
    overdue_before: float


class OpenRows:
    def __init__(self, delays: Delays, rows: Rows, settled_until: float = -np.inf) -> None:
        self.delays = delays
        self.rows = rows
        # The newest impression that has settled in full.
        self.settled_until = settled_until
        self._generator = np.random.default_rng(0)

    def add(self, rows: Rows) -> None:
        reports = rows.reports
        is_late_click = reports["impressions"] == 0
        has_settled = reports["shown_at"] <= self.settled_until
        reports["stragglers"] = is_late_click & has_settled
        self.rows = Rows.joined(self.rows, rows)

    def exposed(self, moment: Moment) -> Rows:
        """Returns what the open rows have to teach at this time."""
        return self._counted_up_to(self.rows, self._exposures(moment))

    def take_mature(self, moment: Moment) -> Rows:
        """Removes the mature rows, and returns them.

        Clicks that settled apart from their non-clicks would swing the weights to and fro. So rows
        settle together, once they hold a click and a whole report has had time to arrive.
        """
        reports = self.rows.reports
        is_overdue = reports["shown_at"] < moment.overdue_before
        is_mature = is_overdue | self.delays.are_mature(reports["shown_at"])
        mature = reports[is_mature]
        seconds_waited = moment.now - mature["shown_at"].min(initial=moment.now)
        if not mature["clicks"].any() or seconds_waited < _SAME_REPORT_SECONDS:
            return Rows.none()
        self.settled_until = max(self.settled_until, float(mature["shown_at"].max()))
        taken = self.rows[is_mature]
        self.rows = self.rows[~is_mature]
        return self._counted_up_to(taken, np.ones(len(taken)))

    def take_surplus(self, moment: Moment) -> Rows:
        """Makes room where too many rows are open. Returns what they have had to teach so far.

        Every click and all exposure up to now are returned, so none is lost. Only the exposure that
        is still to come is left to a sample of the impressions.
        """
        room = min(_MOST_ROWS, _MOST_WEIGHTS // self.rows.weights_in_a_row())
        if len(self.rows) <= room:
            return Rows.none()
        exposures = self._exposures(moment)
        taken = self._counted_up_to(self.rows, exposures)

        # What was taken must not be learned again.
        reports = self.rows.reports
        reports["clicks"] = 0
        reports["stragglers"] = 0
        reports["is_partly_settled"] = True
        reports["settled_at"] = self.delays.last_click
        is_overdue = reports["shown_at"] < moment.overdue_before
        reports["impressions"][is_overdue] = 0

        shares_to_come = 1 - exposures + _UNSEEN_SHARE
        self.rows = self._sample(room // 2, shares_to_come)
        return taken

    def _exposures(self, moment: Moment) -> Floats:
        reports = self.rows.reports
        shown_at = reports["shown_at"]
        exposures = self.delays.exposures(shown_at, reports["ad"], at=self.delays.last_click)
        return np.where(shown_at < moment.overdue_before, 1, exposures)

    def _counted_up_to(self, rows: Rows, exposures: Floats) -> Rows:
        """Returns the rows with that share of their impressions, less the share that has settled.

        Both shares are by the latest estimate of the delays, so that their difference matches the
        clicks that have come in between.
        """
        reports = rows.reports
        settled = self.delays.exposures(reports["shown_at"], reports["ad"], reports["settled_at"])
        shares = exposures - settled * reports["is_partly_settled"]
        impressions = reports["impressions"] * shares.clip(min=0)
        is_informative = (impressions > 0) | (reports["clicks"] > 0)
        counted = rows[is_informative]
        counted.reports["impressions"] = impressions[is_informative]
        return counted

    def _sample(self, size: int, shares_to_come: Floats) -> Rows:
        """Returns rows that stand for all exposure to come, by priority sampling.

        A row's priority is its weight over a uniform random number. Those with the highest stay,
        and each then weighs at least the highest priority that left (Duffield et al., 2007).
        """
        weights = self.rows.reports["impressions"] * shares_to_come
        uniforms = 1 - self._generator.random(len(weights))  # None of them is 0.
        priorities = weights / uniforms
        threshold = np.sort(priorities)[-size - 1]
        is_kept = priorities > threshold
        sample = self.rows[is_kept]
        sample.reports["impressions"] *= np.maximum(1, threshold / weights[is_kept])
        return sample


@dataclass
class Suspects:
    """A guard against a caller that reports its clicks, and never the impressions that got none.

    Such a caller's clicks are *bare*: each is the first report of its impression. A sound caller
    may send bare clicks too, but not long runs of them. A broken one may serve only some visitors,
    so runs are followed in each *segment*: all visitors, those with one value, or those with two.
    """

    held: Rows = field(default_factory=Rows.none)
    # By segment: the negative log-likelihood of the bare clicks since its last non-click.
    runs: Singles = field(default_factory=lambda: np.zeros(_SEGMENTS, np.float32))
    # By segment: when that non-click came.
    _last_non_click: Floats = field(default_factory=lambda: np.full(_SEGMENTS, -np.inf))

    def note(self, bare_clicks: Rows, log_odds: Floats, non_clicks: Rows, now: float) -> None:
        """Holds the clicks, to which the weights gave `log_odds`, and updates the runs."""
        segments = _segments(bare_clicks)
        # A click's loss is -log(its chance), which is log(1 + 1 / odds).
        losses = np.logaddexp(0, -(log_odds + _BENEFIT_OF_DOUBT))
        is_alone = now - self._last_non_click[segments] > _SAME_REPORT_SECONDS
        np.add.at(self.runs, segments, losses[:, None] * is_alone)
        self.held = Rows.joined(self.held, bare_clicks)

        sound_segments = _segments(non_clicks)
        self.runs[sound_segments] = 0
        self._last_non_click[sound_segments] = now

    def take_cleared(self, now: float) -> Rows:
        """Removes the clicks that are not suspect, and returns them. Drops those that stay so."""
        runs = self.runs[_segments(self.held)]
        is_suspect = (runs > _UNLIKELY_RUN).any(axis=1)
        cleared = self.held[~is_suspect]
        may_wait = now - self.held.reports["shown_at"] < _WAIT_SECONDS
        waiting = np.flatnonzero(is_suspect & may_wait)
        self.held = self.held[waiting[-_MOST_HELD:]]
        return cleared


def _segments(rows: Rows) -> Codes:
    """Returns the hashes of the segments that each row lies in, as (rows, pairs of inputs)."""
    inputs = [one for one in rows.cells if not one.is_candidates and one.form != "slope"]
    # An input that a row lacks has the hash 0. As 1, it stands for no feature.
    hashes = rows.side(inputs).hashes | np.uint64(1)
    # The first column is no feature too, so the pairs include each single value, and all visitors.
    first, second = np.triu_indices(hashes.shape[1])
    pairs = hashes[:, first] * hashes[:, second]
    high_bits = pairs >> np.uint64(64 - _SEGMENT_BITS)
    return high_bits.astype(np.intp)
