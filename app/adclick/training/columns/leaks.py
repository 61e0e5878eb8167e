"""Target leakage: columns that give the outcome away, such as those filled in after the click.

Each rule looks for something that chance would not allow, however good an ad is. So a column's
values are never accused merely for telling high rates from low ones. Its gaps may be.
"""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from scipy.special import chdtr

from adclick.model.arrays import Bools, Floats, spread_over
from adclick.tables.columns import known_names
from adclick.text import percent

_MOST_ROWS = 200_000
# Chance must have given this many exceptions to a rule, for their absence to be one in a million.
_FEWEST_EXPECTED = 14
# The share of those exceptions that a leak may still have, from slips in the tracking.
_SLIPS = 0.02
_MOST_LABELS = 10
# The ROC AUC that makes gaps suspect: those of one column, and those of several together.
_GAPS_ALONE = 0.875
_GAPS_TOGETHER = 0.95
# A column counts among those several where its own gaps reach this.
_GAPS_THAT_HELP = 0.7


def find_leaks(
    columns: Mapping[str, pd.Series], clicks: Floats, impressions: Floats | None
) -> dict[str, str]:
    """Maps each column that gives the outcome away to a phrase that says how.

    Without `impressions`, each row is a single impression.
    """
    some = spread_over(len(clicks), _MOST_ROWS)
    columns = {name: values.iloc[some] for name, values in columns.items()}
    clicks = clicks[some]
    shown = np.ones(len(clicks)) if impressions is None else impressions[some]
    can_tell = min(clicks.sum(), (shown - clicks).sum()) >= _FEWEST_EXPECTED
    leaks = {}
    for name, values in columns.items():
        how = _follows_the_outcome(values, clicks, shown) if can_tell else None
        if not how and impressions is not None:
            others = {other: columns[other] for other in columns if other != name}
            how = _follows_the_counts(name, values, others, clicks, shown)
        if how:
            leaks[name] = how
    # In an export, one kind of ad may well have a column to itself, and most of the clicks too.
    if can_tell and impressions is None:
        others = {name: values for name, values in columns.items() if name not in leaks}
        leaks |= _with_telling_gaps(others, clicks > 0)
    return leaks


def _with_telling_gaps(columns: Mapping[str, pd.Series], clicked: Bools) -> dict[str, str]:
    """Returns the columns whose being filled all but gives the outcome, whatever the cells hold.

    People fill in such a column, like the reason that a deal was lost, once they know the outcome.
    They do so with too many slips for the other rules.
    """
    # For each column: whether a row is filled, or empty, as the rows with a click more often are.
    like_a_click = {}
    areas = {}
    for name, values in columns.items():
        filled = np.asarray(values.notna())
        lead = filled[clicked].mean() - filled[~clicked].mean()
        like_a_click[name] = filled if lead > 0 else ~filled
        areas[name] = (1 + abs(lead)) / 2  # This is the ROC AUC of a score with two values.

    telling = [name for name in columns if areas[name] >= _GAPS_ALONE]
    helping = [name for name in columns if _GAPS_THAT_HELP <= areas[name] < _GAPS_ALONE]
    if len(helping) > 1:
        votes = np.sum([like_a_click[name] for name in helping], axis=0)
        if _roc_auc(votes, clicked) >= _GAPS_TOGETHER:
            telling += helping
    return {name: _on_gaps(np.asarray(columns[name].notna()), clicked) for name in telling}


def _roc_auc(scores: Floats, clicked: Bools) -> float:
    """Returns the Mann-Whitney form: (the clicks' mean rank - (clicks + 1) / 2) / non-clicks."""
    ranks = pd.Series(scores).rank().to_numpy()
    return float((ranks[clicked].mean() - (clicked.sum() + 1) / 2) / (~clicked).sum())


def _on_gaps(filled: Bools, clicked: Bools) -> str:
    return (
        f"is filled for {percent(filled[clicked].mean())} of the rows with the outcome, and "
        f"{percent(filled[~clicked].mean())} of the others"
    )


def parts_the_outcomes(values: Floats, clicked: Bools) -> bool:
    """Tells whether one cut has every click on one side and every non-click on the other."""
    clicks, others = values[clicked], values[~clicked]
    return bool(clicks.min() > others.max() or others.min() > clicks.max())


def _follows_the_outcome(values: pd.Series, clicks: Floats, shown: Floats) -> str | None:
    """Returns how the column gives the outcome away, if it does, by the rules for any table."""
    for words, among in ("filled only", values.notna()), ("zero except", _is_set(values)):
        if outcome := _sole_outcome(np.asarray(among), clicks, shown):
            return f"is {words} where there was {outcome}"
    is_unmixed = ((clicks == 0) | (clicks == shown)).all()
    if (
        values.dtype.kind == "f"
        and is_unmixed
        and parts_the_outcomes(values.to_numpy(), clicks > 0)
    ):
        return "parts the two outcomes with no exception"
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    hits, misses = np.bincount(codes, clicks), np.bincount(codes, shown - clicks)
    rarer = min(hits.sum(), misses.sum())
    # Among many values, each would match its few rows by chance.
    few_values = len(distinct) <= max(2, min(20, rarer / 10))
    if few_values and np.minimum(hits, misses).sum() <= _SLIPS * rarer:
        return "is the outcome under another name"
    return None


def _is_set(values: pd.Series) -> Bools:
    return np.asarray(values.notna() & ~values.isin([0, "0", "false", "no", "No"]))


def _sole_outcome(among: Bools, clicks: Floats, shown: Floats) -> str | None:
    """Returns the outcome that nearly all these rows have, if chance would give many the other."""
    clicked, rate = clicks > 0, clicks.sum() / shown.sum()
    # A good ad seldom goes without a click either. Its clicks past a row's first show how seldom.
    own_rate = ((clicks - clicked)[among].sum() + rate) / ((shown - clicked)[among].sum() + 1)
    for outcome, is_exception, chances in [
        ("a yes", ~clicked, (1 - own_rate) ** shown[among]),
        ("a no", clicked, 1 - (1 - rate) ** shown[among]),
    ]:
        # An export may list only the rows that have a click.
        expected = min(chances.sum(), among.sum() * is_exception.mean())
        if expected >= _FEWEST_EXPECTED and is_exception[among].sum() <= _SLIPS * expected:
            return outcome
    return None


def _follows_the_counts(
    name: str, values: pd.Series, others: Mapping[str, pd.Series], clicks: Floats, shown: Floats
) -> str | None:
    """Returns how the column gives the outcome away, if it does, by the rules for counts."""
    if known_names.is_result(name):  # In a short export, only the name can show that.
        return "is worked out after the ad was shown"
    if values.nunique() > _MOST_LABELS:
        is_copy = values.dtype.kind == "f" and rises_with(values, [clicks, clicks / shown], 0.995)
        return "is the outcome, or its rate, under another name" if is_copy else None
    is_set = _is_set(values)
    if values.dtype.kind != "f" and min(is_set.sum(), (~is_set).sum()) >= 3:
        for other, counts in others.items():
            is_count = counts.dtype.kind == "f" and counts.nunique() > 2 and not (counts % 1).any()
            if is_count and np.array_equal(is_set, _is_set(counts)):
                return f'is filled just where "{other}" is'
    if _sorts_the_luck(values, clicks, shown) or _marks_winners(values, others, clicks, shown):
        return "marks the rows that turned out best"
    return None


def rises_with(values: pd.Series, counts: Collection[Floats], correlation: float) -> bool:
    """Tells whether the values' Spearman correlation with any of the counts is over the limit."""
    ranks = pd.DataFrame(np.column_stack([values, *counts])).corr("spearman")
    return bool((ranks.iloc[0, 1:] > correlation).any())


def _sorts_the_luck(values: pd.Series, clicks: Floats, shown: Floats) -> bool:
    """Tells whether the rows differ by chance alone, yet by less than that within each value.

    Both are measured by Pearson's chi-squared statistic.
    """
    rate = clicks.sum() / shown.sum()
    large = shown * min(rate, 1 - rate) >= 2
    if large.sum() < 2 * _FEWEST_EXPECTED:
        return False
    codes, distinct = pd.factorize(values[large], use_na_sentinel=False)
    clicks, shown = clicks[large], shown[large]
    own_rates = (np.bincount(codes, clicks) / np.bincount(codes, shown))[codes]
    overall, within = (
        ((clicks - shown * rates) ** 2 / (shown * rate * (1 - rate))).sum()
        for rates in (rate, own_rates)
    )
    is_chance = 0.8 < overall / len(codes) < 1.25
    is_less = within < 0.85 * overall and chdtr(len(codes) - len(distinct), within) < 1e-5
    return bool(is_chance and is_less)


def _marks_winners(
    values: pd.Series, others: Mapping[str, pd.Series], clicks: Floats, shown: Floats
) -> bool:
    """Tells whether the rarer of two values wins its group even where the race is close.

    An ad that is really better either wins by far, or loses some of the close races.
    """
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) != 2:
        return False
    marked = codes == np.bincount(codes).argmin()
    # On the arcsine scale, a rate has a standard error of one over the root of its impressions.
    scores = 2 * np.arcsin(np.sqrt(clicks / shown))
    rows = pd.DataFrame({"score": scores, "variance": 1 / shown, "marked": marked})
    for other in others.values():
        if other.dtype.kind == "f" or other.nunique() < 2 * _FEWEST_EXPECTED:
            continue
        ranked = rows.assign(group=pd.factorize(other)[0]).sort_values("score")
        best = ranked.groupby(["group", "marked"]).last().unstack().dropna()
        leads = best["score"].diff(axis=1).iloc[:, -1] / np.sqrt(best["variance"].sum(axis=1))
        close_wins, losses = leads.between(0, 1, "neither").sum(), (leads < 0).sum()
        if close_wins >= max(2 * _FEWEST_EXPECTED, len(leads) / 3) and losses <= close_wins / 30:
            return True
    return False
