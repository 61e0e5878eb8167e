"""The bad rows of a table."""

from collections.abc import Callable

import numpy as np

from adclick.ingest.blocks import Lines
from adclick.model.arrays import Bools
from adclick.text import counted

_SHOWN = 10

# Says what is wrong with a row.
Why = Callable[[int], str]
# Told which rows are at fault.
Complain = Callable[[Bools, Why], None]


class Faults:
    """Remembers every bad line, but words the reasons for the first few only."""

    def __init__(self, locate: Callable[[int], str]) -> None:
        self.locate = locate
        self._lines: list[Lines] = [np.empty(0, dtype=np.int64)]
        self._reasons: dict[int, str] = {}

    def add(self, lines: Lines, at_fault: Bools, why: Why) -> None:
        rows = np.flatnonzero(at_fault)
        self._lines.append(lines[rows])
        for row in rows[:_SHOWN].tolist():
            self._reasons.setdefault(int(lines[row]), why(row))

    def among(self, lines: Lines) -> Bools:
        return np.isin(lines, np.concatenate(self._lines))

    def describe(self) -> str:
        count = len(np.unique(np.concatenate(self._lines)))
        shown = [
            f"  {self.locate(line)}: {reason}"
            for line, reason in sorted(self._reasons.items())[:_SHOWN]
        ]
        more = [f"  and {counted(count - _SHOWN, 'more row')}"] if count > _SHOWN else []
        return "\n".join([f"{counted(count, 'bad row')}:", *shown, *more])
