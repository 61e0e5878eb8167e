"""One visitor's probability, with a chart of what each feature adds to it."""

from collections.abc import Mapping
from dataclasses import dataclass

from adclick.model.names import Value
from adclick.registry.version import Version
from adclick.report.chart import Bar, BarRow, Bars

# The bars start here, and reach to either side.
_MIDDLE = 0.5


@dataclass(frozen=True)
class Explanation:
    probability: float
    # The columns whose values lie outside what training saw.
    out_of_range: list[str]
    chart: Bars


def explain(version: Version, visitor: Mapping[str, Value]) -> Explanation:
    features = version.card.features
    contributions = version.explained(visitor)["contributions"]
    by_column = {feature.column: contributions[feature.name] for feature in features}
    probability, out_of_range = version.scorer.score_row(visitor)
    columns = []
    for feature in features:
        # Where every level was pooled, the model cannot tell which of them training saw.
        is_all_pooled = feature.kind == "categorical" and not feature.levels
        if feature.name in out_of_range and not is_all_pooled:
            columns.append(feature.column)
    return Explanation(probability, columns, _contribution_bars(by_column))


def _contribution_bars(contributions: Mapping[str, float]) -> Bars:
    """Draws what each column adds to the log-odds, the largest first."""
    sizes = {column: abs(added) for column, added in contributions.items()}
    # Each half of the chart spans at least 1, so that slight effects do not fill it.
    width = 2 * max(1, *sizes.values())
    rows = []
    for column in sorted(sizes, key=lambda column: -sizes[column]):
        bar = _bar(contributions[column], width)
        rows.append(BarRow(column, [bar]))
    caption = "In log-odds, against the average visitor. Bars to the right raise the probability."
    return Bars("What each feature adds", caption, keys=(), rows=rows, line=_MIDDLE)


def _bar(added: float, width: float) -> Bar:
    """Returns a bar from the middle of a chart that spans `width` in log-odds."""
    tip = _MIDDLE + added / width
    return Bar(
        start=min(_MIDDLE, tip),
        end=max(_MIDDLE, tip),
        text=f"{added:+z.2f}",
        kind="yes" if added > 0 else "plain",
    )
