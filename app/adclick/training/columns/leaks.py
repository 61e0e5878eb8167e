"""Target leakage: columns that give the outcome away, such as those filled in after the click.

Each rule looks for something that chance would not allow, however good an ad is. So a column's
values are never accused merely for telling high rates from low ones. Its gaps may be.

`clicks` and `shown` have a value for each row: its clicks, and its impressions.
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
    non_clicks = shown - clicks
    can_tell = min(clicks.sum(), non_clicks.sum()) >= _FEWEST_EXPECTED
    leaks = {}
    for name, values in columns.items():
        how = _follows_the_outcome(values, clicks, shown) if can_tell else None
        if not how and impressions is not None:
            others = _without(columns, [name])
            how = _follows_the_counts(name, values, others, clicks, shown)
        if how:
            leaks[name] = how
    # In an export, one kind of ad may well have a column to itself, and most of the clicks too.
    if can_tell and impressions is None:
        leaks |= _with_telling_gaps(_without(columns, leaks), clicks > 0)
    return leaks


def _without(columns: Mapping[str, pd.Series], names: Collection[str]) -> dict[str, pd.Series]:
    return {name: values for name, values in columns.items() if name not in names}


def _is_filled(values: pd.Series) -> Bools:
    return np.asarray(values.notna())


def _with_telling_gaps(columns: Mapping[str, pd.Series], clicked: Bools) -> dict[str, str]:
    """Returns the columns whose being filled all but gives the outcome, whatever the cells hold.

    People fill in such a column, like the reason that a deal was lost, once they know the outcome.
    They do so with too many slips for the other rules.
    """
    # For each helping column: whether a row is filled, or empty, as those with a click tend to be.
    like_a_click = []
    telling = []
    helping = []
    for name, values in columns.items():
        filled = _is_filled(values)
        lead = filled[clicked].mean() - filled[~clicked].mean()
        area = (1 + abs(lead)) / 2  # This is the ROC AUC of a score with two values.
        if area >= _GAPS_ALONE:
            telling.append(name)
        elif area >= _GAPS_THAT_HELP:
            helping.append(name)
            like_a_click.append(filled if lead > 0 else ~filled)

    if len(helping) > 1:
        votes = np.sum(like_a_click, axis=0)
        if _roc_auc(votes, clicked) >= _GAPS_TOGETHER:
            telling += helping
    return {name: _on_gaps(columns[name], clicked) for name in telling}


def _roc_auc(scores: Floats, clicked: Bools) -> float:
    """Returns the Mann-Whitney form: (the clicks' mean rank - (clicks + 1) / 2) / non-clicks."""
    ranks = pd.Series(scores).rank().to_numpy()
    clicks = clicked.sum()
    non_clicks = len(clicked) - clicks
    mean_rank = ranks[clicked].mean()
    return float((mean_rank - (clicks + 1) / 2) / non_clicks)


def _on_gaps(values: pd.Series, clicked: Bools) -> str:
    filled = _is_filled(values)
    return (
        f"is filled for {percent(filled[clicked].mean())} of the rows with the outcome, and "
        f"{percent(filled[~clicked].mean())} of the others"
    )


def parts_the_outcomes(values: Floats, clicked: Bools) -> bool:
    """Tells whether one cut has every click on one side and every non-click on the other."""
    clicks = values[clicked]
    others = values[~clicked]
    return bool(clicks.min() > others.max() or others.min() > clicks.max())


def _follows_the_outcome(values: pd.Series, clicks: Floats, shown: Floats) -> str | None:
    """Returns how the column gives the outcome away, if it does, by the rules for any table."""
    outcome = _sole_outcome(_is_filled(values), clicks, shown)
    if outcome:
        return f"is filled only where there was {outcome}"
    outcome = _sole_outcome(_is_set(values), clicks, shown)
    if outcome:
        return f"is zero except where there was {outcome}"

    is_unmixed = ((clicks == 0) | (clicks == shown)).all()
    if _is_numeric(values) and is_unmixed and parts_the_outcomes(values.to_numpy(), clicks > 0):
        return "parts the two outcomes with no exception"
    if _spells_the_outcome(values, clicks, shown):
        return "is the outcome under another name"
    return None


def _spells_the_outcome(values: pd.Series, clicks: Floats, shown: Floats) -> bool:
    """Tells whether each of a few values goes with one outcome, but for slips."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    clicks_by_value = np.bincount(codes, clicks)
    non_clicks_by_value = np.bincount(codes, shown - clicks)
    rarer = min(clicks_by_value.sum(), non_clicks_by_value.sum())
    exceptions = np.minimum(clicks_by_value, non_clicks_by_value).sum()
    # Among many values, each would match its few rows by chance.
    most_values = max(2, min(20, rarer / 10))
    return bool(len(distinct) <= most_values and exceptions <= _SLIPS * rarer)


def _is_numeric(values: pd.Series) -> bool:
    return bool(values.dtype.kind == "f")


def _is_count(values: pd.Series) -> bool:
    return _is_numeric(values) and values.nunique() > 2 and not (values % 1).any()


def _is_set(values: pd.Series) -> Bools:
    """Marks the cells that are neither empty, nor zero, nor a no."""
    return np.asarray(values.notna() & ~values.isin([0, "0", "false", "no", "No"]))


def _sole_outcome(among: Bools, clicks: Floats, shown: Floats) -> str | None:
    """Returns the outcome that nearly all these rows have, if chance would give many the other.

    At the rate p, a row of n impressions goes without a click with the chance (1 - p)^n.
    """
    has_click = clicks > 0
    rate = clicks.sum() / shown.sum()
    # A good ad seldom goes without a click either. Its clicks past a row's first show how seldom.
    further_clicks = (clicks - has_click)[among].sum()
    further_impressions = (shown - has_click)[among].sum()
    own_rate = (further_clicks + rate) / (further_impressions + 1)

    def are_missing(is_exception: Bools, chances: Floats) -> bool:
        # An export may list only the rows that have a click.
        expected = min(chances.sum(), among.sum() * is_exception.mean())
        found = is_exception[among].sum()
        return bool(expected >= _FEWEST_EXPECTED and found <= _SLIPS * expected)

    if are_missing(~has_click, chances=(1 - own_rate) ** shown[among]):
        return "a yes"
    if are_missing(has_click, chances=1 - (1 - rate) ** shown[among]):
        return "a no"
    return None


def _follows_the_counts(
    name: str, values: pd.Series, others: Mapping[str, pd.Series], clicks: Floats, shown: Floats
) -> str | None:
    """Returns how the column gives the outcome away, if it does, by the rules for counts."""
    if known_names.is_result(name):  # In a short export, only the name can show that.
        return "is worked out after the ad was shown"
    if values.nunique() > _MOST_LABELS:
        is_copy = _is_numeric(values) and rises_with(values, [clicks, clicks / shown], 0.995)
        return "is the outcome, or its rate, under another name" if is_copy else None
    count = _count_set_alike(values, others)
    if count is not None:
        return f'is filled just where "{count}" is'
    if _sorts_by_luck(values, clicks, shown) or _marks_winners(values, others, clicks, shown):
        return "marks the rows that turned out best"
    return None


def _count_set_alike(values: pd.Series, others: Mapping[str, pd.Series]) -> str | None:
    """Returns the name of a column of counts that is set in just the rows where a label is."""
    is_set = _is_set(values)
    if _is_numeric(values) or min(is_set.sum(), (~is_set).sum()) < 3:
        return None
    for name, other in others.items():
        if _is_count(other) and np.array_equal(is_set, _is_set(other)):
            return name
    return None


def rises_with(values: pd.Series, counts: Collection[Floats], correlation: float) -> bool:
    """Tells whether the values' Spearman correlation with any of the counts is over the limit."""
    matrix = pd.DataFrame(np.column_stack([values, *counts])).corr("spearman")
    with_each_count = matrix.iloc[0, 1:]
    return bool((with_each_count > correlation).any())


def _sorts_by_luck(values: pd.Series, clicks: Floats, shown: Floats) -> bool:
    """Tells whether the rows differ by chance alone, yet by less than that within each value.

    Only a label that was given after the fact can do that. Both spreads are measured by Pearson's
    chi-square, sum((clicks - expected)² / variance), which chance puts near the count of rows.
    """
    rate = clicks.sum() / shown.sum()
    is_large = shown * min(rate, 1 - rate) >= 2
    if is_large.sum() < 2 * _FEWEST_EXPECTED:
        return False
    codes, distinct = pd.factorize(values[is_large], use_na_sentinel=False)
    clicks = clicks[is_large]
    shown = shown[is_large]
    rate_by_value = np.bincount(codes, clicks) / np.bincount(codes, shown)
    variances = shown * rate * (1 - rate)

    def chi_square(rates: Floats) -> float:
        residuals = clicks - shown * rates
        return float((residuals**2 / variances).sum())

    overall = chi_square(rate)
    within = chi_square(rate_by_value[codes])
    rows = len(codes)
    is_chance = 0.8 < overall / rows < 1.25
    degrees_of_freedom = rows - len(distinct)
    lower_tail = chdtr(degrees_of_freedom, within)
    is_less = within < 0.85 * overall and lower_tail < 1e-5
    return bool(is_chance and is_less)


def _leads(rows: pd.DataFrame) -> pd.Series:
    """Returns the z-score by which each group's best marked row leads its best unmarked one."""
    best = rows.sort_values("score").groupby(["group", "marked"]).last()
    # This has a row for each group with both kinds, and columns for the unmarked and the marked.
    races = best.unstack().dropna()
    differences = races["score"].diff(axis=1).iloc[:, -1]
    return differences / np.sqrt(races["variance"].sum(axis=1))


def _marks_winners(
    values: pd.Series, others: Mapping[str, pd.Series], clicks: Floats, shown: Floats
) -> bool:
    """Tells whether the rarer of two values wins its group even where the race is close.

    An ad that is really better either wins by far, or loses some of the close races. Each other
    category with many levels is tried as the groups.
    """
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) != 2:
        return False
    marked = codes == np.bincount(codes).argmin()
    # On the arcsine scale, a rate has a standard error of one over the root of its impressions.
    scores = 2 * np.arcsin(np.sqrt(clicks / shown))
    rows = pd.DataFrame({"score": scores, "variance": 1 / shown, "marked": marked})
    for other in others.values():
        if _is_numeric(other) or other.nunique() < 2 * _FEWEST_EXPECTED:
            continue
        groups, _ = pd.factorize(other)
        if _wins_close_races(_leads(rows.assign(group=groups))):
            return True
    return False


def _wins_close_races(leads: pd.Series) -> bool:
    """Tells whether many races are won by under a standard error, and next to none is lost."""
    close_wins = leads.between(0, 1, "neither").sum()
    losses = (leads < 0).sum()
    wins_needed = max(2 * _FEWEST_EXPECTED, len(leads) / 3)
    return bool(close_wins >= wins_needed and losses <= close_wins / 30)
