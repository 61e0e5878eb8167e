"""Open rows: impressions that may yet be clicked, and the clicks that have come for them.

A row is learned for good, or *settled*, once its impression is mature. Until then it is learned
anew on a copy of the weights, with the exposure that it has by then.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from adclick.loop.policy.delays import Delays
from adclick.loop.policy.hashing import Singles
from adclick.loop.policy.rows import Rows
from adclick.model.arrays import Codes, Floats

# A caller may send its non-clicks in one list, and its clicks up to this many seconds apart.
SAME_REPORT_SECONDS = 5
# These bound the memory, and the time that it takes to learn the open rows anew.
_MOST_ROWS = 20_000
_MOST_WEIGHTS = 500_000
# Longer delays may come than any seen so far, so no impression is taken to be quite done.
_UNSEEN_SHARE = 0.1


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
        is_straggler = (reports["impressions"] == 0) & (reports["shown_at"] <= self.settled_until)
        reports["stragglers"] = is_straggler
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
        if not mature["clicks"].any() or seconds_waited < SAME_REPORT_SECONDS:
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
        reports = self.rows.reports
        reports["clicks"] = 0
        reports["stragglers"] = 0
        reports["is_partly_settled"] = True
        reports["settled_at"] = self.delays.last_click
        reports["impressions"][reports["shown_at"] < moment.overdue_before] = 0
        self.rows = self._sample(room // 2, shares_to_come=1 - exposures + _UNSEEN_SHARE)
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
        impressions = reports["impressions"] * shares.clip(0)
        teaches = (impressions > 0) | (reports["clicks"] > 0)
        counted = rows[teaches]
        counted.reports["impressions"] = impressions[teaches]
        return counted

    def _sample(self, size: int, shares_to_come: Floats) -> Rows:
        """Returns rows that stand for all exposure to come, by priority sampling.

        A row's priority is its weight over a uniform random number. Those with the highest stay,
        and each then weighs at least the highest priority that left (Duffield et al., 2007).
        """
        weights = self.rows.reports["impressions"] * shares_to_come
        priorities = weights / (1 - self._generator.random(len(weights)))
        threshold = np.sort(priorities)[-size - 1]
        stays = priorities > threshold
        sample = self.rows[stays]
        sample.reports["impressions"] *= np.maximum(1, threshold / weights[stays])
        return sample


_KIND_BITS = 18
# A run of clicks with no non-click marks a broken caller once its negative log-likelihood passes
# this, even at four times the expected odds.
_UNLIKELY_RUN = 10
_MISJUDGED = np.log(4)
# Such clicks wait this long for a non-click to clear them, and are then dropped.
_WAIT_SECONDS = 60
_MOST_HELD = 20_000


@dataclass
class Suspects:
    held: Rows = field(default_factory=Rows.none)
    # By kind of visitor: the surprise of its clicks since its last non-click, and when that came.
    runs: Singles = field(default_factory=lambda: np.zeros(2**_KIND_BITS, np.float32))
    _last_non_click: Floats = field(default_factory=lambda: np.full(2**_KIND_BITS, -np.inf))

    def note(self, bare_clicks: Rows, log_odds: Floats, non_clicks: Rows, now: float) -> None:
        """Holds the clicks, to which the weights gave `log_odds`, and updates each kind's run."""
        kinds = _kinds(bare_clicks)
        surprises = np.logaddexp(0, -(log_odds + _MISJUDGED))
        is_alone = now - self._last_non_click[kinds] > SAME_REPORT_SECONDS
        np.add.at(self.runs, kinds, surprises[:, None] * is_alone)
        self.held = Rows.joined(self.held, bare_clicks)

        sound = _kinds(non_clicks)
        self.runs[sound] = 0
        self._last_non_click[sound] = now

    def take_cleared(self, now: float) -> Rows:
        """Removes the clicks that are not suspect, and returns them. Drops those that stay so."""
        is_suspect = (self.runs[_kinds(self.held)] > _UNLIKELY_RUN).any(axis=1)
        cleared = self.held[~is_suspect]
        may_wait = now - self.held.reports["shown_at"] < _WAIT_SECONDS
        self.held = self.held[np.flatnonzero(is_suspect & may_wait)[-_MOST_HELD:]]
        return cleared


def _kinds(rows: Rows) -> Codes:
    """Returns hashes of each row's kinds of visitor: all visitors, each value, and each pair."""
    inputs = [one for one in rows.cells if not one.is_candidates and one.form != "slope"]
    # An input that a row lacks has the hash 0. As 1, it stands for no feature.
    hashes = rows.side(inputs).hashes | np.uint64(1)
    first, second = np.triu_indices(hashes.shape[1])
    pairs = hashes[:, first] * hashes[:, second]
    return (pairs >> np.uint64(64 - _KIND_BITS)).astype(np.intp)
