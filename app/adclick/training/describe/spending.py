"""The cost of one outcome in each level of the main features, counted on the whole table."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from adclick.evaluation.spending import LevelCost, Spending
from adclick.ingest.dataset import Dataset
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Feature
from adclick.model.names import POOLED_LEVEL
from adclick.model.terms.pair import Side
from adclick.text import printable

_MOST_FEATURES, _MOST_LEVELS = 6, 100
# With fewer rows, a level's own scatter is too unsure to go by alone.
_ENOUGH_ROWS = 30


def count_spending(features: Sequence[Feature], data: Dataset) -> Spending | None:
    """Returns the costs, or None if the table has no spend. Pass the strongest features first."""
    if data.spend is None or data.spend_column is None:
        return None
    data = data.for_all_visitors()
    (total,) = _costs(np.zeros(len(data), np.intp), ["all"], data, None)
    by_column = {}
    for feature in features[:_MOST_FEATURES]:
        values = feature.read_all(data.features[feature.name])[0]
        side = Side.of(feature, values, data.weights)
        names = [name.removeprefix("is ") for name in side.names(feature)] + [POOLED_LEVEL]
        levels = _costs(side.places({feature.name: values}), names, data, total.cost)
        by_column[feature.column] = sorted(levels, key=lambda level: -level.spend)[:_MOST_LEVELS]

    def misplaced(column: str) -> float:
        """Returns the spend that clearly cheap levels saved plus what clearly dear ones wasted."""
        clear = (level for level in by_column[column] if level.standing)
        return sum(abs(level.spend - level.outcomes * (total.cost or 0)) for level in clear)

    clearest_first = {
        name: by_column[name] for name in sorted(by_column, key=misplaced, reverse=True)
    }
    return Spending(
        column=data.spend_column, currency=data.currency, total=total, by_column=clearest_first
    )


def _costs(codes: Codes, names: list[str], data: Dataset, usual: float | None) -> list[LevelCost]:
    """Returns the figures of each code, with its standing against the `usual` cost."""
    rows = pd.DataFrame(
        {"impressions": data.weights, "outcomes": data.weights * data.clicked, "spend": data.spend}
    )
    # The rows of a group are one unit, as in every other interval.
    units = rows.groupby([codes, rows.index if data.groups is None else data.groups]).sum()
    levels = units.groupby(level=0).sum()
    spend, outcomes = levels["spend"].to_numpy(), levels["outcomes"].to_numpy()
    dispersion = _dispersion(units, levels)

    def interval(tail: float) -> tuple[Floats, Floats]:
        """Returns the costs' bounds by Garwood's Poisson interval, allowing for the dispersion."""
        count = outcomes / dispersion
        with np.errstate(divide="ignore", invalid="ignore"):
            most, fewest = gammaincinv(count + 1, 1 - tail), gammaincinv(count, tail)
            return spend / (most * dispersion), spend / (fewest * dispersion)

    low, high = interval(0.025)
    surely_above, surely_below = interval(0.025 / len(levels))

    def standing(at: int) -> Literal["cheap", "dear"] | None:
        if usual is None or spend[at] <= 0:
            return None
        return "cheap" if surely_below[at] < usual else "dear" if surely_above[at] > usual else None

    return [
        LevelCost(
            level=printable(names[code]),
            impressions=round(levels["impressions"].iloc[at]),
            outcomes=outcomes[at],
            spend=spend[at],
            cost=spend[at] / outcomes[at] if outcomes[at] else None,
            interval=(low[at], high[at] if np.isfinite(high[at]) else None),
            standing=standing(at),
        )
        for at, code in enumerate(levels.index)
    ]


def _dispersion(units: pd.DataFrame, levels: pd.DataFrame) -> Floats:
    """Returns each level's variance of outcomes for a given spend, over a Poisson count's."""
    per_spend = (levels["outcomes"] / levels["spend"]).where(levels["spend"] > 0, 0)
    misses = units["outcomes"] - units["spend"].mul(per_spend, level=0)
    count = units.groupby(level=0).size()
    scatter = (misses**2).groupby(level=0).sum() * count / (count - 1).clip(lower=1)
    pooled = scatter.sum() / max(levels["outcomes"][count > 1].sum(), 1)
    own = (scatter / levels["outcomes"]).where(levels["outcomes"] > 0, 0)
    is_sure = (count >= _ENOUGH_ROWS) & (own > 0)
    return np.asarray(own.where(is_sure, own.clip(lower=max(pooled, 1))))
