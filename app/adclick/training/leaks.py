"""Columns that give the outcome away, as those do that are filled in after the click."""

import numpy as np
import pandas as pd

from adclick.model.arrays import Bools, Floats

_MOST_ROWS = 200_000
# Chance must have given this many exceptions to a rule, for their absence to be one in a million.
_FEWEST_EXPECTED = 14
# The share of those that a leak may still have, from slips in the tracking.
_SLIPS = 0.02


def how_it_leaks(values: pd.Series, clicked: Bools) -> str | None:
    thinned = slice(None, None, len(values) // _MOST_ROWS + 1)
    values, clicked = values.iloc[thinned], clicked[thinned]
    rarer = min(clicked.sum(), (~clicked).sum())
    if rarer < _FEWEST_EXPECTED:
        return None
    filled = values.notna().to_numpy()
    if _only(clicked, filled):
        return "is filled only where there was a click"
    if _only(~clicked, filled):
        return "is filled only where there was no click"
    if values.dtype.kind == "f":
        if _only(clicked, filled & (values != 0).to_numpy()):
            return "is zero except where there was a click"
        if parts_the_outcomes(values.to_numpy(), clicked):
            return "parts clicks from non-clicks with no exception"
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    rows, clicks = np.bincount(codes), np.bincount(codes, clicked)
    # Among many values, each would match its few rows by chance.
    few_values = len(distinct) <= max(2, min(20, rarer / 10))
    if few_values and np.minimum(clicks, rows - clicks).sum() <= _SLIPS * rarer:
        return "is the outcome under another name"
    return None


def parts_the_outcomes(values: Floats, clicked: Bools) -> bool:
    """Whether one cut has every click on one side and every non-click on the other."""
    clicks, others = values[clicked], values[~clicked]
    return bool(clicks.min() > others.max() or others.min() > clicks.max())


def _only(outcome: Bools, among: Bools) -> bool:
    expected = among.sum() * (1 - outcome.mean())
    return bool(expected >= _FEWEST_EXPECTED and (among & ~outcome).sum() <= _SLIPS * expected)
