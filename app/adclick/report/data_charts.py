"""Charts of the table itself."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.registry.card import Card
from adclick.report.chart import OUTCOMES, PERCENTS, Bar, Bars, Chart, Keys, new_axes, plot
from adclick.report.sample import Points
from adclick.text import percent

MOST_LEVELS = 10


def data_charts(card: Card, features: Sequence[Feature], points: Points) -> Iterator[Chart]:
    keys = outcome_keys(card)
    yield _balance(card, keys)
    numbers = [feature for feature in features if isinstance(feature, Numeric)]
    if len(numbers) >= 2:
        across, up = numbers[:2]
        caption = (
            "Each mark is a training row. The less the two kinds overlap, the easier the task."
        )
        axes = scatter(across, up, points)
        yield plot(axes, "Who clicked", caption, across.column, up.column, keys)
    for feature in features:
        if isinstance(feature, Numeric):
            yield _distribution(feature, points, keys)
        elif feature.levels:
            yield _level_shares(feature, points, keys)


def outcome_keys(card: Card) -> Keys:
    word = card.target.own_word
    return [("no", f"Not {word}" if word else "Did not click"), ("yes", word or "Clicked")]


def scatter(across: Numeric, up: Numeric, points: Points) -> Axes:
    axes = new_axes()
    for outcome, colour, marker in OUTCOMES:
        rows = points.features[points.clicked == outcome]
        axes.plot(rows[across.name], rows[up.name], marker, color=colour, ms=3, alpha=0.6)
    return axes


def _balance(card: Card, keys: Keys) -> Chart:
    counts = np.array([card.data.non_clicks, card.data.clicks])
    rows = [
        (
            words,
            [Bar(0, count / counts.max(), f"{count:,} ({percent(count / counts.sum())})", kind)],
        )
        for (kind, words), count in zip(keys, counts, strict=True)
    ]
    return Bars("Class balance", "How many impressions have each outcome.", (), rows)


def _distribution(feature: Numeric, points: Points, keys: Keys) -> Chart:
    axes, values = new_axes(), points.features[feature.name].to_numpy()
    present = ~np.isnan(values)
    edges = np.histogram_bin_edges(values[present], 20)
    groups = [values[present & (points.clicked == outcome)] for outcome, _, _ in OUTCOMES]
    shares = [np.histogram(group, edges)[0] / max(len(group), 1) for group in groups]
    top = np.max(shares) or 1
    for (outcome, colour, _), group, heights in zip(OUTCOMES, groups, shares, strict=True):
        axes.stairs(heights, edges, color=colour, lw=1.5, ls="-" if outcome else "--")
        axes.stairs(heights, edges, color=colour, fill=True, alpha=0.15)
        line = {"color": colour}
        axes.boxplot(
            group,
            positions=[top * (1.1 + 0.1 * outcome)],
            widths=0.06 * top,
            orientation="horizontal",
            manage_ticks=False,
            showfliers=False,
            boxprops=line,
            whiskerprops=line,
            capprops=line,
            medianprops=line,
        )
    axes.set_ylim(0, 1.28 * top)
    axes.yaxis.set_major_formatter(PERCENTS)
    title = f"{feature.column}, by outcome"
    caption = "Histograms, with box plots above. A box spans the middle half of the rows."
    return plot(axes, title, caption, feature.column, "Share of the outcome's rows", keys)


def _level_shares(feature: Categorical, points: Points, keys: Keys) -> Chart:
    levels, column = feature.levels[:MOST_LEVELS], points.features[feature.name]
    shares = {
        kind: column[points.clicked == outcome].value_counts(normalize=True)[levels].fillna(0)
        for (kind, _), outcome in zip(keys, (False, True), strict=True)
    }
    top = max(of_kind.max() for of_kind in shares.values()) or 1
    rows = [
        (level, [Bar(0, of[level] / top, percent(of[level]), kind) for kind, of in shares.items()])
        for level in levels
    ]
    caption = "The commonest levels, with their share of each outcome's rows."
    return Bars(f"{feature.column}, by outcome", caption, keys, rows)
