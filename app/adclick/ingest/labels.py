"""The outcome column, read as click or no click."""

import re

import numpy as np
import pandas as pd

from adclick.errors import DataError
from adclick.model.arrays import Bools
from adclick.model.inputs import Target
from adclick.model.names import level_of
from adclick.text import listed, quoted

_WORDS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "pass"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "fail"], False),
}
_TICKS = ("x", "✓", "✔")


def choose_target(column: str, positive: str | None) -> Target:
    key = None if positive is None else (level_of(positive) or positive).casefold()
    return Target(column=column, positive=None if _WORDS.get(key or "") else key)


def opposite_of(positive: str) -> str:
    return "yes" if positive in _WORDS else f"not {positive}"


def sole_tick(labels: pd.Categorical, target: Target) -> str | None:
    """The word for a click, where the column holds no other: its blanks then mean no click."""
    rows = labels.value_counts()
    if (rows > 0).sum() != 1:
        return None
    word = str(rows.idxmax())
    key = word.casefold()
    is_tick = key == target.positive if target.positive else _WORDS.get(key, key in _TICKS)
    return word if is_tick else None


def read_labels(
    labels: pd.Categorical, target: Target, lines: np.ndarray, line_word: str
) -> tuple[Bools, Bools]:
    """Which rows are clicks, and which hold a stray word in a column of yes and no."""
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
    if len(values) > 2:
        odd = strays[0] if standard and len(strays) < len(values) else values[2]
        raise DataError(
            f"{column} holds {len(values):,} different values ({listed(values, 6)}), such as "
            f"{quoted(odd)} on {line_word} {lines[np.argmax(labels == odd)]:,}. One row must be "
            "one yes-or-no outcome: one visitor or impression, not a count of clicks."
        )
    clicks = [value for value in values if value.casefold() == target.positive]
    if not clicks:
        raise DataError(
            f"{column} holds {listed(values)}, and never {quoted(target.positive)}."
            if target.positive
            else f"{column} holds {listed(values)}. Say which means a click, with --positive VALUE "
            "when training, or write the column as 1 and 0."
        )
    return labels.isin(clicks), np.zeros(len(labels), dtype=bool)
