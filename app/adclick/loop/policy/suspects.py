"""A guard against a caller that reports its clicks, and never the impressions that got none.

Such a caller's clicks are *bare*: each is the first report of its impression. A sound caller may
send bare clicks too, but not long runs of them.
"""

from dataclasses import dataclass, field

import numpy as np

from adclick.loop.policy.encoding import Singles
from adclick.loop.policy.rows import Rows
from adclick.loop.policy.waiting import SAME_REPORT_SECONDS
from adclick.model.arrays import Codes, Floats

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
