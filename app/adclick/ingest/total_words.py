"""Rows that call themselves a total or an average. A list of visitors has no counts to tell by."""

import re
from collections.abc import Sequence
from itertools import takewhile

import pyarrow as pa
import pyarrow.compute as pc

# Google Analytics puts the word beyond the last column, where it joins the last cell.
_TOTAL = re.compile(
    r"(.*[,;\t|])?(grand )?(totals?|totale|totaal|sum|summe|gesamt(ergebnis|summe)?|average)"
    r"\s*(?P<of>:.*|\(.*\))?",
    re.IGNORECASE,
)


def leading_totals(columns: Sequence[pa.Array]) -> int:
    """How many rows are totals, from the first on. The columns hold text."""

    def label(row: int) -> tuple[int, re.Match[str]] | None:
        words = (_TOTAL.fullmatch(column[row].as_py().strip()) for column in columns)
        return next(((place, word) for place, word in enumerate(words) if word), None)

    labels = [found for found in takewhile(bool, map(label, range(len(columns[0])))) if found]
    if len(labels) in (0, len(columns[0])):
        return 0
    lengths = [pc.min_max(pc.utf8_length(column[len(labels) :])).as_py() for column in columns]
    for row, (at, word) in enumerate(labels):
        # A brand called Total comes again, or stands in a row like any other. A total has a
        # gap where the others have none, or a sum that is longer than any of its terms.
        again = not word["of"] and pc.sum(pc.equal(columns[at], columns[at][row])).as_py() > 1
        unlike = any(
            not usual["min"] <= len(column[row].as_py()) <= usual["max"]
            for place, (column, usual) in enumerate(zip(columns, lengths, strict=True))
            if place != at
        )
        if again or not unlike:
            return row
    return len(labels)
