"""Charts of the table itself."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.registry.card import Card
from adclick.report.chart import BLUE, ORANGE, OUTCOMES, PERCENTS, Chart, finish, new_axes
from adclick.report.sample import Points
from adclick.text import percent, shortened

MOST_LEVELS = 12


def data_charts(card: Card, features: Sequence[Feature], points: Points) -> Iterator[Chart]:
    yield _balance(card)
    numbers = [feature for feature in features if isinstance(feature, Numeric)]
    if len(numbers) >= 2:
        yield finish(
            scatter(numbers[0], numbers[1], points),
            "Who clicked",
            "Each mark is a training row. The less the two kinds overlap, the easier the task.",
        )
    for feature in features:
        if isinstance(feature, Numeric):
            yield _distribution(feature, points)
        elif feature.levels:
            yield _level_shares(feature, points)


def scatter(across: Numeric, up: Numeric, points: Points) -> Axes:
    axes = new_axes(shortened(across.column, 45), shortened(up.column, 35))
    for outcome, label, colour, marker in OUTCOMES:
        rows = points.features[points.clicked == outcome]
        axes.plot(
            rows[across.name], rows[up.name], marker, color=colour, label=label, ms=3.5, alpha=0.6
        )
    axes.legend(loc="upper left")
    return axes


def _balance(card: Card) -> Chart:
    counts = card.data.non_clicks, card.data.clicks
    axes = new_axes(y_label="Impressions")
    bars = axes.bar([0, 1], counts, 0.6, color=[BLUE, ORANGE])
    axes.set_xticks([0, 1], [label for _, label, _, _ in OUTCOMES])
    axes.bar_label(bars, [f"{count:,} ({percent(count / sum(counts))})" for count in counts])
    axes.margins(y=0.1)
    return finish(axes, "Class balance", "How many impressions have each outcome.")


def _distribution(feature: Numeric, points: Points) -> Chart:
    axes = new_axes(shortened(feature.column, 45), "Share of the outcome's rows")
    values = points.features[feature.name].to_numpy()
    present = ~np.isnan(values)
    edges = np.histogram_bin_edges(values[present], 20)
    boxes = axes.twinx()
    for outcome, label, colour, _ in OUTCOMES:
        group = values[present & (points.clicked == outcome)]
        if len(group):
            shares = np.histogram(group, edges)[0] / len(group)
            axes.stairs(
                shares, edges, color=colour, label=label, lw=1.5, ls="-" if outcome else "--"
            )
            axes.stairs(shares, edges, color=colour, fill=True, alpha=0.15)
            line = {"color": colour}
            boxes.boxplot(
                group,
                positions=[0.86 + 0.08 * outcome],
                widths=0.05,
                orientation="horizontal",
                manage_ticks=False,
                showfliers=False,
                boxprops=line,
                whiskerprops=line,
                capprops=line,
                medianprops=line,
            )
    boxes.set(ylim=(0, 1))
    boxes.set_axis_off()
    axes.set_ylim(0, axes.get_ylim()[1] * 1.3)
    axes.yaxis.set_major_formatter(PERCENTS)
    axes.legend(loc="center right")
    return finish(
        axes,
        f"{shortened(feature.column)}, by outcome",
        "Histograms, with box plots above. A box spans the middle half of the rows.",
    )


def _level_shares(feature: Categorical, points: Points) -> Chart:
    levels = feature.levels[:MOST_LEVELS]
    axes = level_axes(levels, "Share of the outcome's rows")
    for outcome, label, colour, _ in OUTCOMES:
        shares = points.features[feature.name][points.clicked == outcome].value_counts(
            normalize=True
        )
        places = np.arange(len(levels)) + (0.2 if outcome else -0.2)
        axes.barh(places, shares[levels], 0.4, color=colour, label=label, hatch="//" * outcome)
    axes.legend(loc="lower right")
    return finish(axes, f"{shortened(feature.column)}, by outcome", "The commonest levels.")


def level_axes(levels: Sequence[str], x_label: str) -> Axes:
    axes = new_axes(x_label, left=0.3)
    axes.set_yticks(range(len(levels)), [shortened(level, 18) for level in levels])
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PERCENTS)
    return axes
