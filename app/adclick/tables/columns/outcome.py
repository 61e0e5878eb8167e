"""The outcome: a click or none in each row, or so many clicks in so many impressions."""

import re
from collections.abc import Mapping, Sequence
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
# Stray values may fill two rows, or else one row in so many.
_FEW_STRAYS = 2
_ROWS_PER_STRAY = 20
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


def _rows_by_value(labels: pd.Categorical) -> pd.Series:
    """Returns the number of rows of each value that has any, the commonest first."""
    rows = labels.value_counts().sort_values(ascending=False)
    return rows[rows > 0]


class _Values:
    """An outcome column's distinct values, sorted by meaning. Each list has the commonest first."""

    def __init__(self, labels: pd.Categorical) -> None:
        self.labels = labels
        self._rows = _rows_by_value(labels)
        self.words: list[str] = self._rows.index.tolist()
        self.yes: list[str] = []
        self.no: list[str] = []
        # The values that are no usual word for either.
        self.strays: list[str] = []
        for word in self.words:
            means_yes = _WORDS.get(word.casefold())
            if means_yes is None:
                self.strays.append(word)
            elif means_yes:
                self.yes.append(word)
            else:
                self.no.append(word)

    @property
    def may_be_counts(self) -> bool:
        return all(word.isdigit() for word in self.words)

    def spelling(self, key: str | None) -> list[str]:
        """Returns the values that are `key` in any case."""
        return [word for word in self.words if word.casefold() == key]

    def sole_tick(self, target: Target) -> str | None:
        """Returns the word for a click if the column holds no other, so that blanks mean no."""
        if len(self.words) != 1:
            return None
        word = self.words[0]
        if target.positive:
            is_tick = word.casefold() == target.positive
        else:
            is_tick = word in self.yes or word.casefold() in _TICKS
        return word if is_tick else None

    def are_usual_words(self) -> bool:
        """Tells whether the values mean yes or no, but for so few that those are bad rows."""
        if not self.strays:
            return True
        rarer = min(self._rows_with(self.yes), self._rows_with(self.no))
        most_strays = max(_FEW_STRAYS, self._rows.sum() / _ROWS_PER_STRAY)
        if not rarer or self._rows_with(self.strays) > most_strays:
            return False
        # A 2 or a 3 may count clicks. It is a slip only where skipping it hardly moves the rate.
        stray_numbers = [word for word in self.strays if _NUMBER.fullmatch(word)]
        with_number = self._rows_with(stray_numbers)
        is_lone = with_number == 1 and rarer >= _FEWEST_BESIDE_A_NUMBER
        return is_lone or with_number <= _STRAY_NUMBERS * rarer

    def _rows_with(self, words: list[str]) -> int:
        return int(self._rows[words].sum())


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
        self._untrusted.extend(block.misshapen)
        self._untrusted.extend(block.lines[cells.uncalculated()])

    def read(self, lines: Lines, notes: list[str]) -> Outcomes:
        """Returns the outcomes of all the rows that were added, which stand on these `lines`."""
        column = quoted(self._target.column)
        bad = self._faults.among(lines)
        labels = self._trusted_labels(lines, bad)
        labelled = ~labels.isna()
        values = _Values(labels)

        tick = values.sole_tick(self._target)
        blanks = int((~labelled & ~bad).sum())
        if tick and blanks:
            notes.append(
                f"{column} holds only {quoted(tick)}: read {counted(blanks, 'blank')} as no click."
            )
            return Outcomes(clicked=labelled, labelled=labelled | ~bad, blank=~labelled & bad)

        if self._expects_usual_words and values.are_usual_words():
            # A target keeps a usual word only if that means no.
            click_words = values.yes if self._target.positive is None else values.no
            is_stray = labels.isin(values.strays)
            self._faults.add(lines, is_stray, lambda row: self._why_stray(labels[row]))
        else:
            click_words = values.spelling(self._target.positive)
            self._check_own_words(values, click_words, lines)
        clicked = labels.isin(click_words)
        click_word = labels[clicked.argmax()] if clicked.any() else None
        return Outcomes(clicked, labelled, blank=~labelled, click_word=click_word)

    @property
    def _expects_usual_words(self) -> bool:
        return self._target.positive is None or self._target.positive in _WORDS

    def _trusted_labels(self, lines: Lines, bad: Bools) -> pd.Categorical:
        """Returns each row's outcome as the table writes it, or NaN where it is not to be used."""
        labels = self._reader.levels()
        # A bad row's outcome may be another column's cell, or a second header. It counts only
        # where the good rows alone do not show both outcomes.
        if bad.any() and len(_rows_by_value(labels[~bad])) > 1:
            labels[bad] = np.nan
        is_untrusted = np.isin(lines, self._untrusted)
        labels[is_untrusted] = np.nan
        return labels

    def _check_own_words(self, values: _Values, click_words: list[str], lines: Lines) -> None:
        """Refuses the column unless it holds the word for a click, and one other at most."""
        if len(values.words) > 2:
            raise DataError(self._on_too_many(values, click_words, lines))
        if click_words or not values.words:
            return
        holds = f"{quoted(self._target.column)} holds {listed(values.words)}"
        if self._target.positive:
            raise DataError(f"{holds}, and never {quoted(self._target.positive)}.")
        message = (
            f"{holds}. Say which means a click, with {option('positive')} when training, or write "
            "the column as 1 and 0."
        )
        if values.may_be_counts:
            message += f"\n{self._counts_advice()}"
        raise DataError(message)

    def _on_too_many(self, values: _Values, click_words: list[str], lines: Lines) -> str:
        column = quoted(self._target.column)
        words = values.words
        if click_words and not values.may_be_counts:
            others = [word for word in words if word not in click_words]
            return (
                f"Besides {quoted(click_words[0])}, {column} holds {listed(others, 6)}. Write one "
                "word for all that mean no, and leave the cell empty where the outcome is still "
                "open: such rows are skipped."
            )
        # The example is the commonest value besides the two that seem to be the outcomes.
        if self._expects_usual_words and (values.yes or values.no):
            example = values.strays[0]
        else:
            example = words[2]
        first_row = np.argmax(values.labels == example)
        where = self._faults.locate(lines[first_row])
        return (
            f"{column} holds {len(words):,} different values ({listed(words, 6)}), such as "
            f"{quoted(example)} on {where}. One row must be one yes-or-no outcome: one visitor or "
            f"impression.\n{self._counts_advice()}"
        )

    def _why_stray(self, word: str) -> str:
        fault = f"{quoted(word)} in {quoted(self._target.column)} is not a yes-or-no outcome"
        if self._likely_impressions and word.isdigit():
            return f"{fault}. {self._counts_advice()}"
        return fault

    def _counts_advice(self) -> str:
        advice = (
            "If it counts clicks, name the column that counts impressions with "
            f"{option('impressions')}"
        )
        if self._likely_impressions:
            return f"{advice}: probably {quoted(self._likely_impressions)}."
        return f"{advice}."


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
        counts = []
        for place, name in zip(self._places, self._names, strict=True):
            counts.append(read_counts(block, place, name, self._decimal, self._faults))
        self._blocks.append(counts)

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
        self._read_blanks_as_zero(clicks, was_shown, lines, notes)
        is_blank = np.isnan(clicks)
        return Outcomes(
            clicked=clicks > 0,
            labelled=was_shown & ~is_blank,
            blank=was_shown & is_blank,
            counts=Counts(clicks, shown),
        )

    def _read_blanks_as_zero(
        self, clicks: Floats, was_shown: Bools, lines: Lines, notes: list[str]
    ) -> None:
        """Sets blank clicks to 0 if the column never writes a 0, as in Meta's exports."""
        blank = was_shown & np.isnan(clicks) & ~self._faults.among(lines)
        holds_a_click = (clicks > 0).any()
        holds_a_zero = (clicks[was_shown] == 0).any()
        if blank.any() and holds_a_click and not holds_a_zero:
            clicks[blank] = 0
            blanks = counted(blank.sum(), "blank")
            notes.append(f"{self._clicks_name} holds no 0: read {blanks} as 0.")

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
        may_be_shown = (shown > 0) | is_bad
        for column, levels in categories.items():
            rows = _clicked_but_never_shown(levels, clicks, may_be_shown)
            if not rows.any():
                continue
            their_levels = levels[rows].astype(object).fillna(EMPTY_LEVEL)
            names = their_levels.unique().tolist()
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
        is_over = clicks > shown
        slightly_over = is_over & (clicks <= 2 * shown + _LATE_CLICKS)
        # More clicks suggest a channel with no impressions, named in a column that is not read.
        if (clicks[shown == 0] > _LATE_CLICKS).any():
            slightly_over &= shown > 0
        rows_with_counts = (np.fmax(clicks, shown) > 0).sum()
        many_are_over = is_over.sum() > _FEW_ROWS * rows_with_counts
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


def _clicked_but_never_shown(levels: pd.Series, clicks: Floats, may_be_shown: Bools) -> Bools:
    """Returns the rows of the levels that have no impression, and more clicks than come late."""
    codes = levels.cat.codes
    level_is_shown = pd.Series(may_be_shown).groupby(codes).transform("any")
    clicks_of_level = pd.Series(clicks).groupby(codes).transform("sum")
    return np.asarray(~level_is_shown & (clicks_of_level > _LATE_CLICKS))
