"""The outcome: a click or none in each row, or so many clicks in so many impressions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from adclick.errors import DataError, option
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import Target
from adclick.model.names import EMPTY_LEVEL, level_of
from adclick.tables.blocks import Block, Faults, Lines
from adclick.tables.columns import known_names
from adclick.tables.columns.categories import LevelReader
from adclick.tables.columns.numbers import NumberColumn
from adclick.text import counted, listed, quoted

# The usual words for an outcome, and whether each means yes.
_WORDS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "pass"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "fail"], False),
}
_TICKS = ("x", "✓", "✔")
_NUMBER = re.compile(r"[-+\d.,]+")
# Stray numbers may be this share of the rarer outcome, or a single one beside so many of that.
_STRAY_NUMBERS = 0.02
_FEWEST_BESIDE_A_NUMBER = 10
# Up to here, a float holds every whole number.
_LARGEST_COUNT = 2**53
# The share of rows that may have more clicks than impressions.
_FEW_ROWS = 0.1
# So many clicks may come a day after their impressions, and thus stand in a row with none.
_LATE_CLICKS = 3


class Counts(NamedTuple):
    clicks: Floats
    impressions: Floats


@dataclass(frozen=True)
class Outcomes:
    """What happened in each row. A row with no impression is neither labelled nor blank."""

    clicked: Bools
    labelled: Bools
    blank: Bools
    # This is set only where the table counts impressions.
    counts: Counts | None = None
    # How the table writes a click.
    click_word: str | None = None


def choose_target(column: str, positive: str | None) -> Target:
    """Returns the target, which keeps the word for a click unless that is a usual word for yes."""
    if positive is None:
        return Target(column=column, positive=None)
    word = (level_of(positive) or positive).casefold()
    means_yes = _WORDS.get(word)
    return Target(column=column, positive=None if means_yes else word)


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
        self._target = target
        self._place = place
        self._reader = LevelReader(target.column)
        # The lines whose outcome cannot be trusted: misshapen rows, and uncalculated formulas.
        self._untrusted: list[int] = []

    def add(self, block: Block) -> None:
        cells = block.columns[self._place]
        self._reader.add(cells)
        self._untrusted += [*block.misshapen, *block.lines[cells.uncalculated()]]

    def read(self, lines: Lines, notes: list[str]) -> Outcomes:
        """Returns the outcomes of all the rows that were added, which stand on these `lines`."""
        column = quoted(self._target.column)
        labels = self._reader.levels()
        # A bad row's outcome may be another column's cell, or a second header. It counts only
        # where the good rows alone do not show both outcomes.
        bad = self._faults.among(lines)
        if bad.any() and len(_rows_by_value(labels[~bad])) > 1:
            labels[bad] = np.nan
        labels[np.isin(lines, self._untrusted)] = np.nan
        labelled = ~labels.isna()

        tick = _sole_tick(labels, self._target)
        blanks = int((~labelled & ~bad).sum())
        if tick and blanks:
            notes.append(
                f"{column} holds only {quoted(tick)}: read {counted(blanks, 'blank')} as no click."
            )
            return Outcomes(clicked=labelled, labelled=labelled | ~bad, blank=~labelled & bad)

        def locate(row: int) -> str:
            return self._faults.locate(lines[row])

        advice = _counts_advice(self._likely_impressions)
        values = _interpret(labels, self._target, locate, advice)
        clicked = labels.isin(values.clicks)
        click_word = labels[clicked.argmax()] if clicked.any() else None

        def why(row: int) -> str:
            fault = f"{quoted(labels[row])} in {column} is not a yes-or-no outcome"
            may_count = self._likely_impressions and labels[row].isdigit()
            return f"{fault}. {advice}" if may_count else fault

        self._faults.add(lines, labels.isin(values.strays), why)
        return Outcomes(clicked, labelled, blank=~labelled, click_word=click_word)


class _Interpretation(NamedTuple):
    """What the values of an outcome column mean. All that are not listed mean no click."""

    clicks: list[str]
    # The few other words in a column of yes and no, whose rows are bad.
    strays: list[str]


def _counts_advice(likely: str | None) -> str:
    advice = (
        f"If it counts clicks, name the column that counts impressions with {option('impressions')}"
    )
    return f"{advice}: probably {quoted(likely)}." if likely else f"{advice}."


def _rows_by_value(labels: pd.Categorical) -> pd.Series:
    """Returns the number of rows of each value that has any, the commonest first."""
    rows = labels.value_counts().sort_values(ascending=False)
    return rows[rows > 0]


def _sole_tick(labels: pd.Categorical, target: Target) -> str | None:
    """Returns the word for a click if the column holds no other. Its blanks then mean no click."""
    rows = _rows_by_value(labels)
    if len(rows) != 1:
        return None
    word = str(rows.index[0])
    key = word.casefold()
    is_tick = key == target.positive if target.positive else _WORDS.get(key, key in _TICKS)
    return word if is_tick else None


def _are_slips(rows: pd.Series, yes: list[str], no: list[str], strays: list[str]) -> bool:
    """Tells whether the values that mean neither yes nor no are few enough to be bad rows."""
    rarer = min(rows[yes].sum(), rows[no].sum())
    if not rarer or rows[strays].sum() > max(2, rows.sum() / 20):
        return False
    # A 2 or a 3 may count clicks. It is a slip only where skipping it hardly moves the click rate.
    numbers = rows[[value for value in strays if _NUMBER.fullmatch(value)]].sum()
    is_lone = numbers == 1 and rarer >= _FEWEST_BESIDE_A_NUMBER
    return bool(is_lone or numbers <= _STRAY_NUMBERS * rarer)


def _interpret(
    labels: pd.Categorical, target: Target, locate: Callable[[int], str], counts_advice: str
) -> _Interpretation:
    """Returns what the column's values mean, or raises if they are not one yes and one no."""
    rows = _rows_by_value(labels)
    values: list[str] = rows.index.tolist()
    yes = [value for value in values if _WORDS.get(value.casefold()) is True]
    no = [value for value in values if _WORDS.get(value.casefold()) is False]
    strays = [value for value in values if value.casefold() not in _WORDS]
    expects_usual_words = target.positive is None or target.positive in _WORDS
    has_usual_words = not strays or _are_slips(rows, yes, no, strays)
    if not values or (expects_usual_words and has_usual_words):
        # A target keeps a usual word only if that means no.
        clicks = yes if target.positive is None else no
        return _Interpretation(clicks, strays)

    column = quoted(target.column)
    clicks = [value for value in values if value.casefold() == target.positive]
    may_be_counts = all(value.isdigit() for value in values)
    if len(values) > 2 and clicks and not may_be_counts:
        others = listed([value for value in values if value not in clicks], 6)
        raise DataError(
            f"Besides {quoted(clicks[0])}, {column} holds {others}. Write one word for all that "
            "mean no, and leave the cell empty where the outcome is still open: such rows are "
            "skipped."
        )
    if len(values) > 2:
        odd = strays[0] if expects_usual_words and (yes or no) else values[2]
        raise DataError(
            f"{column} holds {len(values):,} different values ({listed(values, 6)}), such as "
            f"{quoted(odd)} on {locate(int(np.argmax(labels == odd)))}. One row must be "
            f"one yes-or-no outcome: one visitor or impression.\n{counts_advice}"
        )
    if clicks:
        return _Interpretation(clicks, strays=[])
    if target.positive:
        raise DataError(f"{column} holds {listed(values)}, and never {quoted(target.positive)}.")
    message = (
        f"{column} holds {listed(values)}. Say which means a click, with "
        f"{option('positive')} when training, or write the column as 1 and 0."
    )
    raise DataError(f"{message}\n{counts_advice}" if may_be_counts else message)


def read_counts(
    block: Block, place: int, name: str, decimal: str, faults: Faults | None = None
) -> Floats:
    """Returns a block's counts in one column, with NaN for an empty or a bad cell."""
    column = NumberColumn(name, decimal, never_negative=True)
    complain = partial(faults.add, block.lines) if faults else None
    column.add(block.columns[place], complain)
    return column.take()


class CountColumns:
    """Reads and checks two columns: the clicks, and then the impressions."""

    def __init__(
        self, names: Sequence[str], places: Sequence[int], decimal: str, faults: Faults
    ) -> None:
        self._names = names
        self._clicks_name, self._shown_name = map(quoted, names)
        self._places = places
        self._decimal = decimal
        self._faults = faults
        self._blocks: list[list[Floats]] = []
        # `read` sets this: the rows of each channel that counts no impressions, by their reason.
        self.unmeasured: dict[str, Bools] = {}

    def add(self, block: Block) -> None:
        self._blocks.append(
            [
                read_counts(block, place, name, self._decimal, self._faults)
                for place, name in zip(self._places, self._names, strict=True)
            ]
        )

    def read(self, lines: Lines, notes: list[str], categories: Mapping[str, pd.Series]) -> Outcomes:
        """Returns the outcomes of all the rows that were added, which stand on these `lines`.

        `categories` has the rows' levels, by their column.
        """
        clicks, shown = np.hstack(self._blocks)
        self._blocks.clear()
        # Google shares the credit for one conversion among several ads, so those may be fractions.
        may_be_fractions = known_names.counts_conversions(self._names[0])
        self._check(lines, clicks, self._clicks_name, must_be_whole=not may_be_fractions)
        self._check(lines, shown, self._shown_name, must_be_whole=True)
        shown = np.nan_to_num(shown)
        self._leave_out_unmeasured(clicks, shown, self._faults.among(lines), categories)
        shown = self._raised_to_clicks(clicks, shown, lines, notes)
        was_shown = shown > 0
        # Meta leaves a count of 0 blank.
        blank = was_shown & np.isnan(clicks) & ~self._faults.among(lines)
        holds_a_zero = (clicks[was_shown] == 0).any()
        if blank.any() and (clicks > 0).any() and not holds_a_zero:
            clicks[blank] = 0
            blanks = counted(blank.sum(), "blank")
            notes.append(f"{self._clicks_name} holds no 0: read {blanks} as 0.")
        is_blank = np.isnan(clicks)
        return Outcomes(
            clicked=clicks > 0,
            labelled=was_shown & ~is_blank,
            blank=was_shown & is_blank,
            counts=Counts(clicks, shown),
        )

    def _check(self, lines: Lines, counts: Floats, name: str, must_be_whole: bool) -> None:
        no_count = counts > _LARGEST_COUNT
        if must_be_whole:
            no_count |= counts % 1 > 0
        cause = "is not a count: it must be a whole number, not a rate"
        self._faults.add(lines, no_count, lambda row: f"{counts[row]:.15g} in {name} {cause}")

    def _leave_out_unmeasured(
        self, clicks: Floats, shown: Floats, is_bad: Bools, categories: Mapping[str, pd.Series]
    ) -> None:
        """Finds the levels that have clicks but no impression at all, and sets their clicks to 0.

        Such a channel has no click rate, and to raise its impressions would make one up.
        """
        if not clicks[shown == 0].any():
            return
        # A bad cell may hide impressions.
        may_be_shown = pd.Series((shown > 0) | is_bad)
        for column, levels in categories.items():
            level_is_shown = may_be_shown.groupby(levels.cat.codes).transform("any")
            clicks_of_level = pd.Series(clicks).groupby(levels.cat.codes).transform("sum")
            rows = (~level_is_shown & (clicks_of_level > _LATE_CLICKS)).to_numpy()
            if not rows.any():
                continue
            names = levels[rows].astype(object).fillna(EMPTY_LEVEL).unique().tolist()
            reason = (
                f"whose {quoted(column)} is {listed(names, 5)}, with "
                f"{np.nansum(clicks[rows]):,.0f} in {self._clicks_name} but no {self._shown_name}"
            )
            self.unmeasured[reason] = rows
            clicks[rows] = 0

    def _raised_to_clicks(
        self, clicks: Floats, shown: Floats, lines: Lines, notes: list[str]
    ) -> Floats:
        """Returns the impressions, raised to the clicks in the few rows that have slightly more.

        An ad may be clicked twice, or a day after it was shown. Any other excess is a fault.
        """
        slightly_over = (clicks > shown) & (clicks <= 2 * shown + _LATE_CLICKS)
        # More clicks suggest a channel with no impressions, named in a column that is not read.
        if (clicks[shown == 0] > _LATE_CLICKS).any():
            slightly_over &= shown > 0
        rows_with_counts = (np.fmax(clicks, shown) > 0).sum()
        many_are_over = (clicks > shown).sum() > _FEW_ROWS * rows_with_counts
        if slightly_over.any() and not many_are_over:
            shown = np.where(slightly_over, clicks, shown)
            first = self._faults.locate(lines[slightly_over.argmax()])
            notes.append(
                f"Raised the impressions to the clicks in {counted(slightly_over.sum(), 'row')} "
                f"with more clicks, from {first} on."
            )

        def why(row: int) -> str:
            fault = (
                f"{clicks[row]:,.0f} in {self._clicks_name} is more than the "
                f"{shown[row]:,.0f} in {self._shown_name}"
            )
            return f"{fault}; the columns may be swapped" if many_are_over else fault

        self._faults.add(lines, clicks > shown, why)
        return shown
