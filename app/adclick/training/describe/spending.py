"""The cost of one outcome in each level of the main features, counted on the whole table."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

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

    kinds = data.from_context("result_kind")
    without_kind = None
    if kinds is None or kinds.isna().all():
        costings = [_costing(None, features, data, table_end)]
    else:
        if kinds.hasnans:
            without_kind = _costing(None, features, data.take(kinds.isna().to_numpy()), table_end)
        costings = [
            _costing(printable(kind), features, data.take((kinds == kind).to_numpy()), table_end)
            for kind in kinds.dropna().unique()
        ]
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
        values = feature.read_all(data.features[feature.name])[0]
        side = Side.of(feature, values, data.weights)
        names = [name.removeprefix("is ") for name in side.names(feature)] + [POOLED_LEVEL]
        levels = _costs(side.places({feature.name: values}), names, data, table_end)
        by_column[feature.column] = sorted(levels, key=lambda level: -level.spend)
    clearest_first = sorted(by_column.items(), key=lambda item: -_misplaced(item[1]))
    return Costing(kind=kind, total=total, by_column=dict(clearest_first))


def _misplaced(levels: Sequence[LevelCost]) -> float:
    """Returns the spend that clearly cheap levels saved plus what clearly dear ones wasted."""
    usual = average_while_running(levels) or 0
    return sum(abs(level.spend - level.outcomes * usual) for level in levels if level.standing)


def _costs(codes: Codes, names: list[str], data: Dataset, table_end: float) -> list[LevelCost]:
    """Returns the figures of each code, with its standing among the codes that still run."""
    rows = pd.DataFrame(
        {"impressions": data.weights, "outcomes": data.weights * data.clicked, "spend": data.spend}
    )
    # The rows of a group are one unit, as in every other interval.
    unit_of_row = rows.index if data.groups is None else data.groups
    units = rows.groupby([codes, unit_of_row]).sum()
    levels = units.groupby(level=0).sum()
    impressions = levels["impressions"].to_numpy()
    outcomes = levels["outcomes"].to_numpy()
    spend = levels["spend"].to_numpy()
    ended = _last_days(codes, data, table_end)

    dispersion = _Dispersion(units, levels)
    bounds = _garwood(levels, dispersion.as_observed(), _TAIL)
    costs = [
        LevelCost(
            level=printable(names[code]),
            impressions=round(impressions[at]),
            outcomes=outcomes[at],
            spend=spend[at],
            cost=spend[at] / outcomes[at] if outcomes[at] else None,
            interval=(bounds.low[at], bounds.high[at] if np.isfinite(bounds.high[at]) else None),
            ended=ended.get(code),
        )
        for at, code in enumerate(levels.index)
    ]

    usual = average_while_running(costs)
    if not usual or usual < 0:
        return costs
    # Bonferroni's correction allows for the number of levels that could stand out by chance.
    sure = _garwood(levels, dispersion.at_cost(usual), _TAIL / len(levels))

    def standing(at: int, level: LevelCost) -> Standing | None:
        if level.ended or level.spend <= 0 or level.level == POOLED_LEVEL:
            return None
        if sure.high[at] < usual:
            return "cheap"
        return "dear" if sure.low[at] > usual else None

    return [level.replacing(standing=standing(at, level)) for at, level in enumerate(costs)]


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
        spend = levels["spend"].where(levels["spend"] > 0)
        outcomes = levels["outcomes"]
        shares = units["spend"].div(spend, level=0).fillna(0)
        residuals = units["outcomes"] - shares.mul(outcomes, level=0)
        count = units.groupby(level=0).size()
        scatter = (residuals**2).groupby(level=0).sum() * count / (count - 1).clip(lower=1)

        self._spend = spend.fillna(0)
        self._outcomes = outcomes
        # This is 1 / n for n units of equal spend, so that the sum of m² is it times outcomes².
        self._concentration = (shares**2).groupby(level=0).sum()
        self._own = (scatter / outcomes).where(outcomes > 0, 0)
        self._is_sure = (count >= _ENOUGH_ROWS) & (self._own > 0)

        # The moment estimate, from: own dispersion = 1 + alpha * concentration * outcomes.
        shows_scatter = (count > 1) & (outcomes > 0) & spend.notna()
        degrees = (count - 1)[shows_scatter]
        excess = ((self._own - 1) * degrees).sum()
        exposure = (self._concentration * outcomes * degrees).sum()
        self._alpha = max(excess / exposure, 0) if exposure else 0

    def as_observed(self) -> Floats:
        return self._expecting(self._outcomes)

    def at_cost(self, usual: float) -> Floats:
        """Returns the dispersion for a test. Bad luck must not make a level look steady."""
        return self._expecting(self._outcomes.clip(lower=self._spend / usual))

    def _expecting(self, outcomes: pd.Series) -> Floats:
        modelled = 1 + self._alpha * self._concentration * outcomes
        return np.asarray(self._own.where(self._is_sure, self._own.clip(lower=modelled)))
