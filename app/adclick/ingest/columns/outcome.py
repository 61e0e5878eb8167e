"""The outcome column, read as click or no click."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adclick.errors import DataError, option
from adclick.ingest.blocks import Block, Faults, Lines
from adclick.ingest.columns import known_names
from adclick.ingest.columns.categories import LevelReader
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import Target
from adclick.model.names import level_of
from adclick.text import counted, listed, quoted

_WORDS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "pass"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "fail"], False),
}
_TICKS = ("x", "✓", "✔")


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
        self._advice = _counts_advice(
            [name.strip() for at, name in enumerate(header) if at != place]
        )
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
        clicked, strays = _read_labels(
            labels, self._target, lambda row: faults.locate(lines[row]), self._advice
        )
        click_word = labels[clicked.argmax()] if clicked.any() else None
        fault = f"in {column} is not a yes-or-no outcome"
        faults.add(lines, strays, lambda row: f"{quoted(labels[row])} {fault}")
        return Outcomes(clicked, labelled, ~labelled, click_word=click_word)


def _counts_advice(columns: list[str]) -> str:
    likely = known_names.likeliest(known_names.counts_impressions, columns)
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
    # A stray 2 or 3 is a count of clicks: skipping such rows would bias the model.
    typos = (
        {True, False} <= set(meanings.values())
        and rows[strays].sum() <= max(2, len(labels) / 20)
        and not any(re.fullmatch(r"[-+\d.,]+", value) for value in strays)
    )
    if not values or (standard and (typos or not strays)):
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
