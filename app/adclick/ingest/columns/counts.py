"""The outcome of rows that count impressions: so many clicks in so many impressions."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from adclick.ingest.blocks import Block, Lines
from adclick.ingest.columns.numbers import NumberColumn
from adclick.ingest.faults import Faults
from adclick.model.arrays import Floats
from adclick.model.inputs import FeatureSpec
from adclick.model.names import snake_case
from adclick.text import counted, quoted

# Up to here, a float holds every whole number.
_LARGEST_COUNT = 2**53
# The share of rows that may have more clicks than impressions.
_FEW_ROWS = 0.1
_CLICKS = re.compile(r"clic|klic|klik|cliq|tıkla|клик|クリック|点击|點擊|클릭")  # noqa: RUF001
_CONVERSIONS = re.compile(
    r"(?<![a-z])(conversions?|conv|purchases|orders|leads|installs|conversiones|conversões"
    r"|conversioni|conversies|compras|achats|käufe|konwersje)$"
    r"|^(конверсии|покупки|コンバージョン数?|購入|转化次数|전환수)$"
)
_NO_COUNT = re.compile(
    r"(?<![a-z])(cost|costs|coste|costo|custo|coût|kosten|value|per|por|par|pro)_"
)


class CountColumns:
    """`columns` has the name and the place of the clicks, and then of the impressions."""

    def __init__(self, columns: list[tuple[str, int]], decimal: str, faults: Faults) -> None:
        self._faults, self._names = faults, [quoted(name) for name, _ in columns]
        # Google shares the credit for one conversion among several ads.
        self._counts_conversions = counts_conversions(columns[0][0])
        self._columns = {
            place: NumberColumn(
                FeatureSpec(name=name, column=name, kind="numeric", never_negative=True), decimal
            )
            for name, place in columns
        }

    def add(self, block: Block) -> None:
        for place, column in self._columns.items():
            column.add(block.columns[place], partial(self._faults.add, block.lines))

    def read(self, lines: Lines, notes: list[str]) -> tuple[Floats, Floats]:
        """Each row's clicks, or NaN; and its impressions, which are 0 in a row to leave out."""
        clicks, shown = (column.take() for column in self._columns.values())
        whole = not self._counts_conversions, True
        for name, counts, is_whole in zip(self._names, (clicks, shown), whole, strict=True):
            no_count = ((counts % 1 > 0) & is_whole) | (counts > _LARGEST_COUNT)
            self._faults.add(lines, no_count, partial(_why_no_count, name, counts))
        shown = self._with_room_for(clicks, shown, lines, notes)
        good = ~self._faults.among(lines)
        if unseen := int((good & (shown == 0)).sum()):
            notes.append(f"Skipped {counted(unseen, 'row')} with no impression.")
        # Meta leaves a count of 0 blank.
        blank = good & (shown > 0) & np.isnan(clicks)
        if blank.any() and (clicks > 0).any() and not (clicks[shown > 0] == 0).any():
            clicks[blank] = 0
            notes.append(f"{self._names[0]} holds no 0: read {counted(blank.sum(), 'blank')} as 0.")
        return clicks, shown

    def _with_room_for(
        self, clicks: Floats, shown: Floats, lines: Lines, notes: list[str]
    ) -> Floats:
        """The impressions, raised where an ad was clicked twice, or a day after it was shown."""
        slightly_over = (clicks > shown) & (clicks <= 2 * shown + 3)
        shown = np.nan_to_num(shown)
        many = (clicks > shown).sum() > _FEW_ROWS * (np.fmax(clicks, shown) > 0).sum()
        if slightly_over.any() and not many:
            shown = np.where(slightly_over, clicks, shown)
            notes.append(
                f"Raised the impressions to the clicks in {counted(slightly_over.sum(), 'row')} "
                f"with more clicks, from {self._faults.locate(lines[slightly_over.argmax()])} on."
            )
        self._faults.add(
            lines,
            clicks > shown,
            lambda row: (
                f"{clicks[row]:,.0f} in {self._names[0]} is more than the {shown[row]:,.0f} in "
                f"{self._names[1]}{'; the columns may be swapped' if many else ''}"
            ),
        )
        return shown


def _why_no_count(column: str, counts: Floats, row: int) -> str:
    return f"{counts[row]:.15g} in {column} is not a count: it must be a whole number, not a rate"


def counts_conversions(column: str) -> bool:
    name = snake_case(column)
    return bool(_CONVERSIONS.search(name) and not _NO_COUNT.search(name) and "/" not in column)


def conversions_beside(target: str, header: Sequence[str]) -> list[str]:
    """The columns that count conversions, where the target counts clicks."""
    if not _CLICKS.search(target.casefold()) or counts_conversions(target):
        return []
    return [column for column in dict.fromkeys(header) if counts_conversions(column)]
