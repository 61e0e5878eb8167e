"""The cost of one outcome in each level of the main features, counted on the whole table."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from adclick.evaluation.spending import (
    Costing,
    LevelCost,
    Spending,
    Standing,
    average_while_running,
)
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Feature
from adclick.model.names import POOLED_LEVEL
from adclick.model.terms.pair import Side
from adclick.registry.card import Period
from adclick.tables.dataset import Dataset
from adclick.text import printable

_MOST_FEATURES = 12
# With fewer rows, a level's own scatter is too unsure to go by alone.
_ENOUGH_ROWS = 30
_TAIL = 0.025
# A level has ended if it misses more than the table's last week. An ad may rest on some weekdays.
_LONGEST_PAUSE_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class _Bounds:
    """The least and the most that one outcome may cost, for each level."""

    low: Floats
    high: Floats

    def interval(self, at: int) -> tuple[float, float | None]:
        """Returns one level's bounds. With no outcome, it has no upper one."""
        high = self.high[at]
        return self.low[at], high if np.isfinite(high) else None

    def standing(self, at: int, usual: float) -> Standing | None:
        """Tells on which side of the usual cost a level's bounds lie, unless they take it in."""
        if self.high[at] < usual:
            return "cheap"
        if self.low[at] > usual:
            return "dear"
        return None


def period_of(data: Dataset) -> Period | None:
    first = data.from_context("first_day")
    last = data.from_context("last_day")
    if first is None or last is None or first.isna().all() or last.isna().all():
        return None
    return Period(first=_day(first.min()), last=_day(last.max()))


def mixes_results(data: Dataset) -> bool:
    """Tells whether the target counts different things in different rows, or nothing in some."""
    kinds = data.from_context("result_kind")
    return kinds is not None and kinds.nunique(dropna=False) > 1


def count_spending(features: Sequence[Feature], data: Dataset) -> Spending | None:
    """Returns the costs, or None if the table has no spend. Pass the strongest features first."""
    if data.spend is None or data.spend_column is None:
        return None
    data = data.for_all_visitors()
    features = features[:_MOST_FEATURES]
    ran_until = data.from_context("ran_until")
    table_end = np.nan if ran_until is None else ran_until.max()

    def costing_of(kind: str | None, rows: pd.Series) -> Costing:
        return _costing(kind, features, data.take(rows.to_numpy()), table_end)

    kinds = data.from_context("result_kind")
    costings = []
    without_kind = None
    if kinds is None or kinds.isna().all():
        costings.append(_costing(None, features, data, table_end))
    else:
        if kinds.hasnans:
            without_kind = costing_of(None, kinds.isna())
        for kind in kinds.dropna().unique():
            costings.append(costing_of(printable(kind), kinds == kind))
    # The leading kind is the one with most spend, of those that still run.
    costings.sort(key=lambda costing: (bool(costing.total.ended), -costing.total.spend))
    return Spending(
        **dict(costings[0]),
        column=data.spend_column,
        currency=data.currency,
        other_kinds=costings[1:],
        without_kind=without_kind,
    )


def _costing(
    kind: str | None, features: Sequence[Feature], data: Dataset, table_end: float
) -> Costing:
    """Returns the costs of one kind of result: in all, and by each feature's levels or ranges."""
    one_level = np.zeros(len(data), np.intp)
    (total,) = _costs(one_level, ["all"], data, table_end)
    by_column = {}
    for feature in features:
        by_column[feature.column] = _costs_by_level(feature, data, table_end)
    clearest_first = sorted(by_column, key=lambda column: -_misplaced(by_column[column]))
    by_column = {column: by_column[column] for column in clearest_first}
    return Costing(kind=kind, total=total, by_column=by_column)


def _costs_by_level(feature: Feature, data: Dataset, table_end: float) -> list[LevelCost]:
    """Returns the figures of a category's levels or a number's ranges, by falling spend."""
    values, _ = feature.read_all(data.features[feature.name])
    side = Side.of(feature, values, data.weights)
    codes = side.places({feature.name: values})
    names = [name.removeprefix("is ") for name in side.names(feature)]
    levels = _costs(codes, [*names, POOLED_LEVEL], data, table_end)
    return sorted(levels, key=lambda level: -level.spend)


def _misplaced(levels: Sequence[LevelCost]) -> float:
    """Returns the spend that clearly cheap levels saved plus what clearly dear ones wasted."""
    usual = average_while_running(levels) or 0
    return sum(abs(level.spend - level.outcomes * usual) for level in levels if level.standing)


def _costs(codes: Codes, names: list[str], data: Dataset, table_end: float) -> list[LevelCost]:
    """Returns the figures of each code, with its standing among the codes that still run."""
    units = _units(codes, data)
    levels = _by_level(units).sum()
    impressions = levels["impressions"].to_numpy()
    outcomes = levels["outcomes"].to_numpy()
    spend = levels["spend"].to_numpy()
    ended = _last_days(codes, data, table_end)

    dispersion = _Dispersion(units, levels)
    bounds = _garwood(levels, dispersion.as_observed(), _TAIL)
    costs = []
    for at, code in enumerate(levels.index):
        cost = LevelCost(
            level=printable(names[code]),
            impressions=round(impressions[at]),
            outcomes=outcomes[at],
            spend=spend[at],
            cost=spend[at] / outcomes[at] if outcomes[at] else None,
            interval=bounds.interval(at),
            ended=ended.get(code),
        )
        costs.append(cost)
    return _with_standings(costs, levels, dispersion)


def _units(codes: Codes, data: Dataset) -> pd.DataFrame:
    """Returns the sums by level and unit. A group's rows are one unit, as in every interval."""
    rows = pd.DataFrame(
        {
            "impressions": data.weights,
            "outcomes": data.weights * data.clicked,
            "spend": data.spend,
        }
    )
    unit_of_row = rows.index if data.groups is None else data.groups
    return rows.groupby([codes, unit_of_row]).sum()


def _by_level(of_units: pd.DataFrame | pd.Series) -> Any:
    """Groups figures that are indexed by level and unit."""
    return of_units.groupby(level=0)


def _with_standings(
    costs: list[LevelCost], levels: pd.DataFrame, dispersion: "_Dispersion"
) -> list[LevelCost]:
    """Returns the costs, with those that are clearly cheap or dear marked so."""
    usual = average_while_running(costs)
    if not usual or usual < 0:
        return costs
    # Bonferroni's correction allows for the number of levels that could stand out by chance.
    tail = _TAIL / len(levels)
    sure = _garwood(levels, dispersion.at_cost(usual), tail)
    judged = []
    for at, level in enumerate(costs):
        is_exempt = level.ended or level.spend <= 0 or level.level == POOLED_LEVEL
        standing = None if is_exempt else sure.standing(at, usual)
        judged.append(level.replacing(standing=standing))
    return judged


def _last_days(codes: Codes, data: Dataset, table_end: float) -> dict[int, date]:
    """Returns the last day of each code that has ended. One with an undated row may still run."""
    ran_until = data.from_context("ran_until")
    if ran_until is None:
        return {}
    last = ran_until.fillna(table_end).groupby(codes).max()
    ended = last[last < table_end - _LONGEST_PAUSE_SECONDS]
    return dict(zip(ended.index, map(_day, ended), strict=True))


def _day(seconds: float) -> date:
    return datetime.fromtimestamp(seconds, UTC).date()


def _garwood(levels: pd.DataFrame, dispersion: Floats, tail: float) -> _Bounds:
    """Returns the costs' bounds by Garwood's exact Poisson interval, widened for overdispersion.

    With k = outcomes / dispersion, the expected count lies between the `tail` quantile of Gamma(k)
    and the 1 - `tail` quantile of Gamma(k + 1). Each array has a value for each level.
    """
    spend = levels["spend"].to_numpy()
    count = levels["outcomes"].to_numpy() / dispersion
    most = gammaincinv(count + 1, 1 - tail) * dispersion
    fewest = gammaincinv(count, tail) * dispersion
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return _Bounds(low=spend / most, high=spend / fewest)


class _Dispersion:
    """Each level's variance of outcomes for a given spend, over a Poisson count's.

    A level with many units shows its own. One with few gets at least that of the negative binomial
    model, in which a unit that expects m outcomes has the variance m + alpha m². Alpha is pooled
    over the levels, so a small level does not inherit the scatter of one a thousand times its size.

    `units` is indexed by level and unit, and `levels` by level.
    """

    def __init__(self, units: pd.DataFrame, levels: pd.DataFrame) -> None:
        # Each attribute but alpha has a value for each level.
        spend = levels["spend"]
        paid_spend = spend.where(spend > 0)
        self._spend = paid_spend.fillna(0)
        self._outcomes = levels["outcomes"]
        self._unit_count = _by_level(units).size()

        # This is each unit's share of its level's spend.
        shares = units["spend"].div(paid_spend, level=0).fillna(0)
        # This is 1 / n for n units of equal spend, so that the sum of m² is it times outcomes².
        self._concentration = _by_level(shares**2).sum()
        self._own = self._own_dispersion(units["outcomes"], shares)
        self._alpha = self._pooled_alpha()

    def _own_dispersion(self, unit_outcomes: pd.Series, shares: pd.Series) -> pd.Series:
        """Returns the dispersion that each level's n units show, or 0 where it has no outcome.

        A unit expects its share of the level's outcomes:

            dispersion = sum((unit's outcomes - expected)²) * n / (n - 1) / level's outcomes
        """
        expected = shares.mul(self._outcomes, level=0)
        residuals = unit_outcomes - expected
        squares = _by_level(residuals**2).sum()
        degrees = (self._unit_count - 1).clip(lower=1)
        variance = squares * self._unit_count / degrees
        dispersion: pd.Series = variance / self._outcomes
        return dispersion.where(self._outcomes > 0, 0)

    def _pooled_alpha(self) -> float:
        """Returns the moment estimate, in which a level counts by its degrees of freedom.

        It solves: own dispersion = 1 + alpha * concentration * outcomes.
        """
        degrees = self._unit_count - 1
        shows_scatter = (degrees > 0) & (self._outcomes > 0) & (self._spend > 0)
        degrees = degrees[shows_scatter]
        excess = ((self._own - 1) * degrees).sum()
        exposure = (self._concentration * self._outcomes * degrees).sum()
        if not exposure:
            return 0
        return float(max(excess / exposure, 0))

    def as_observed(self) -> Floats:
        return self._expecting(self._outcomes)

    def at_cost(self, usual: float) -> Floats:
        """Returns the dispersion for a test. Bad luck must not make a level look steady."""
        at_usual_cost = self._spend / usual
        return self._expecting(self._outcomes.clip(lower=at_usual_cost))

    def _expecting(self, outcomes: pd.Series) -> Floats:
        modelled = 1 + self._alpha * self._concentration * outcomes
        at_least_modelled = self._own.clip(lower=modelled)
        is_sure = (self._unit_count >= _ENOUGH_ROWS) & (self._own > 0)
        return np.asarray(self._own.where(is_sure, at_least_modelled))
