"""One visitor's probability, with a chart of what each feature adds to it."""

from collections.abc import Mapping
from dataclasses import dataclass

from adclick.model.names import Value
from adclick.registry.version import Version
from adclick.report.chart import Bar, Bars


@dataclass(frozen=True)
class Explanation:
    probability: float
    # The columns whose values lie outside what training saw.
    out_of_range: list[str]
    chart: Bars


def explain(version: Version, visitor: Mapping[str, Value]) -> Explanation:
    card, parts = version.card, version.explained(visitor)["contributions"]
    probability, outside = version.scorer.score_row(visitor)
    added = {feature.column: parts[feature.name] for feature in card.features}
    # The bars start in the middle. Slight effects must not fill the chart.
    width = 2 * max(1, *map(abs, added.values()))
    rows = []
    for column, part in sorted(added.items(), key=lambda item: -abs(item[1])):
        start, end = sorted([0.5, 0.5 + part / width])
        rows.append((column, [Bar(start, end, f"{part:+.2f}", "yes" if part > 0 else "plain")]))
    caption = "In log-odds, against the average visitor. Bars to the right raise the probability."
    return Explanation(
        probability,
        [feature.column for feature in card.features if feature.name in outside],
        Bars("What each feature adds", caption, (), rows, line=0.5),
    )
