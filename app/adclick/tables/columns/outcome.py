"""The outcome column, read as click or no click."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adclick.errors import DataError, option
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import Target
from adclick.model.names import level_of
from adclick.tables.blocks import Block, Faults, Lines
from adclick.tables.columns import known_names
from adclick.tables.columns.categories import LevelReader
from adclick.text import counted, listed, quoted

_WORDS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "pass"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "fail"], False),
}
_TICKS = ("x", "✓", "✔")
_NUMBER = re.compile(r"[-+\d.,]+")
# Stray numbers may be this share of the rarer outcome, or a single one beside so many of that.
_STRAY_NUMBERS = 0.02
_FEWEST_BESIDE_A_NUMBER = 10


@dataclass(frozen=True)
class Outcomes:
    """What happened in each row. A row with no impression is neither labelled nor blank."""

    clicked: Bools
    labelled: Bools
    blank: Bools
    # The clicks and the impressions, where the table counts them.
    counts: tuple[Floats, Floats] | None = None
    # How the table writes a click.
    click_word: str | None = None


def choose_target(column: str, positive: str | None) -> Target:
    """Returns the target, which keeps the word for a click unless that is a usual word for yes."""
    key = None if positive is None else (level_of(positive) or positive).casefold()
    return Target(column=column, positive=None if _WORDS.get(key or "") else key)


def meaning_of(cell: str | None) -> bool | str | None:
    """Returns a value that is the same for all spellings of one outcome, and None for a blank."""
    word = (level_of(cell) or "").casefold()
    return _WORDS.get(word, word or None)


def opposite_of(positive: str) -> str:
    return "yes" if positive in _WORDS else f"not {positive}"


class OutcomeColumn:
    """Reads a column in which each row is one click, or none."""

    def __init__(self, target: Target, place: int, header: Sequence[str], faults: Faults) -> None:
        self._faults = faults
        others = [name.strip() for at, name in enumerate(header) if at != place]
        self._likely_impressions = known_names.likeliest(known_names.counts_impressions, others)
        self._target, self._place, self._reader = target, place, LevelReader(target.column)
        # The lines whose outcome cannot be trusted: misshapen rows, and uncalculated formulas.
        self._untrusted: list[int] = []

    def add(self, block: Block) -> None:
        cells = block.columns[self._place]
        self._reader.add(cells)
        self._untrusted += [*block.misshapen, *block.lines[cells.uncalculated()]]

    def read(self, lines: Lines, notes: list[str]) -> Outcomes:
        """Returns the outcomes of all the rows that were added, which stand on these `lines`."""
        labels, column, faults = self._reader.levels(), quoted(self._target.column), self._faults
        # A bad row's outcome may be another column's cell, or a second header. It counts only
        # where the good rows alone do not show both outcomes.
        bad = faults.among(lines)
        if bad.any() and (labels[~bad].value_counts() > 0).sum() > 1:
            labels[bad] = np.nan
        labels[np.isin(lines, self._untrusted)] = np.nan
        labelled = ~labels.isna()
        if (tick := _sole_tick(labels, self._target)) and (blanks := int((~labelled & ~bad).sum())):
            notes.append(
                f"{column} holds only {quoted(tick)}: read {counted(blanks, 'blank')} as no click."
            )
            return Outcomes(clicked=labelled, labelled=labelled | ~bad, blank=~labelled & bad)
        advice = _counts_advice(self._likely_impressions)
        clicked, strays = _read_labels(
            labels, self._target, lambda row: faults.locate(lines[row]), advice
        )
        click_word = labels[clicked.argmax()] if clicked.any() else None

        def why(row: int) -> str:
            fault = f"{quoted(labels[row])} in {column} is not a yes-or-no outcome"
            may_count = self._likely_impressions and labels[row].isdigit()
            return f"{fault}. {advice}" if may_count else fault

        faults.add(lines, strays, why)
        return Outcomes(clicked, labelled, ~labelled, click_word=click_word)


def _counts_advice(likely: str | None) -> str:
    return (
        f"If it counts clicks, name the column that counts impressions with {option('impressions')}"
        + (f": probably {quoted(likely)}." if likely else ".")
    )


def _sole_tick(labels: pd.Categorical, target: Target) -> str | None:
    """Returns the word for a click if the column holds no other. Its blanks then mean no click."""
    rows = labels.value_counts()
    if (rows > 0).sum() != 1:
        return None
    word = str(rows.idxmax())
    key = word.casefold()
    is_tick = key == target.positive if target.positive else _WORDS.get(key, key in _TICKS)
    return word if is_tick else None


def _are_slips(rows: pd.Series, meanings: Mapping[str, bool | None]) -> bool:
    """Tells whether the values that mean neither yes nor no are few enough to be bad rows."""
    yes = rows[[value for value in meanings if meanings[value] is True]].sum()
    no = rows[[value for value in meanings if meanings[value] is False]].sum()
    strays = [value for value in meanings if meanings[value] is None]
    rarer = min(yes, no)
    if not rarer or rows[strays].sum() > max(2, rows.sum() / 20):
        return False
    # A 2 or a 3 may count clicks. It is a slip only where skipping it hardly moves the click rate.
    numbers = rows[list(filter(_NUMBER.fullmatch, strays))].sum()
    is_lone = numbers == 1 and rarer >= _FEWEST_BESIDE_A_NUMBER
    return bool(is_lone or numbers <= _STRAY_NUMBERS * rarer)


def _read_labels(
    labels: pd.Categorical, target: Target, locate: Callable[[int], str], counts_advice: str
) -> tuple[Bools, Bools]:
    """Returns which rows are clicks, and which hold a stray word in a column of yes and no."""
    rows = labels.value_counts().sort_values(ascending=False)
    rows = rows[rows > 0]
    values: list[str] = rows.index.tolist()
    meanings = {value: _WORDS.get(value.casefold()) for value in values}
    strays = [value for value in values if meanings[value] is None]
    standard = target.positive is None or target.positive in _WORDS
    if not values or (standard and (not strays or _are_slips(rows, meanings))):
        clicks = [value for value in values if meanings[value] is (target.positive is None)]
        return labels.isin(clicks), labels.isin(strays)

    column = quoted(target.column)
    clicks = [value for value in values if value.casefold() == target.positive]
    if len(values) > 2 and clicks and not all(map(str.isdigit, values)):
        others = listed([value for value in values if value not in clicks], 6)
        raise DataError(
            f"Besides {quoted(clicks[0])}, {column} holds {others}. Write one word for all that "
            "mean no, and leave the cell empty where the outcome is still open: such rows are "
            "skipped."
        )
    if len(values) > 2:
        odd = strays[0] if standard and len(strays) < len(values) else values[2]
        raise DataError(
            f"{column} holds {len(values):,} different values ({listed(values, 6)}), such as "
            f"{quoted(odd)} on {locate(int(np.argmax(labels == odd)))}. One row must be "
            f"one yes-or-no outcome: one visitor or impression.\n{counts_advice}"
        )
    if not clicks:
        raise DataError(
            f"{column} holds {listed(values)}, and never {quoted(target.positive)}."
            if target.positive
            else f"{column} holds {listed(values)}. Say which means a click, with "
            f"{option('positive')} when training, or write the column as 1 and 0."
            + (f"\n{counts_advice}" if all(map(str.isdigit, values)) else "")
        )
    return labels.isin(clicks), np.zeros(len(labels), dtype=bool)
