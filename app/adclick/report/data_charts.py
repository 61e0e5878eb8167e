"""Charts of the table itself."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from adclick.model.arrays import Codes, Floats, are_alike, spread_over
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.registry.card import Card
from adclick.report.chart import (
    OUTCOME_STYLES,
    PERCENTS,
    Bar,
    BarRow,
    Bars,
    Chart,
    Keys,
    OutcomeStyle,
    Points,
    new_axes,
    plot,
)
from adclick.text import percent

MOST_LEVELS = 10
_MOST_BOX_ROWS = 100_000
_HISTOGRAM_BINS = 20


def data_charts(card: Card, features: Sequence[Feature], table: Points) -> Iterator[Chart]:
    """Yields the class balance, a scatter plot of two numbers, and each feature by outcome."""
    keys = outcome_keys(card)
    yield _class_balance(card, keys)
    numbers = [feature for feature in features if isinstance(feature, Numeric)]
    if len(numbers) >= 2:
        across = numbers[0]
        up = numbers[1]
        caption = (
            "Each mark is a training row. The less the two kinds overlap, the easier the task."
        )
        axes = scatter(across, up, table.sample)
        yield plot(axes, card.target.words.who, caption, across.column, up.column, keys)
    for feature in features:
        if isinstance(feature, Numeric):
            yield _distribution(feature, table, keys)
        elif feature.levels:
            yield _level_shares(feature, table, keys)


def outcome_keys(card: Card) -> Keys:
    """Returns the legend of a chart by outcome, with the non-clicks first."""
    words = card.target.words
    return [("no", words.no), ("yes", words.yes)]


def scatter(across: Numeric, up: Numeric, points: Points) -> Axes:
    axes = new_axes()
    for style in OUTCOME_STYLES:
        rows = points.features[points.clicked == style.clicked]
        x = rows[across.name]
        y = rows[up.name]
        axes.plot(x, y, style.marker, color=style.colour, markersize=3, alpha=0.6)
    return axes


def _class_balance(card: Card, keys: Keys) -> Chart:
    counts = np.array([card.data.non_clicks, card.data.clicks])
    rows = []
    for (kind, label), count in zip(keys, counts, strict=True):
        share = percent(count / counts.sum())
        bar = Bar(0, count / counts.max(), f"{count:,} ({share})", kind)
        rows.append(BarRow(label, [bar]))
    return Bars("Class balance", "How many impressions have each outcome.", (), rows)


def _distribution(feature: Numeric, table: Points, keys: Keys) -> Chart:
    """Draws a histogram for each outcome, with its box plot above."""
    edges = _bin_edges(feature, table.sample)
    column = table.features[feature.name].to_numpy()
    spreads = [_spread(column, table, style.clicked, edges) for style in OUTCOME_STYLES]

    axes = new_axes()
    tallest = max(spread.heights.max() for spread in spreads) or 1
    for style, spread in zip(OUTCOME_STYLES, spreads, strict=True):
        axes.stairs(spread.heights, edges, color=style.colour, linewidth=1.5, linestyle=style.line)
        axes.stairs(spread.heights, edges, color=style.colour, fill=True, alpha=0.15)
        _draw_box(axes, spread.percentiles, style, above=tallest)
    axes.set_ylim(0, 1.28 * tallest)
    axes.yaxis.set_major_formatter(PERCENTS)
    title = f"{feature.column}, by outcome"
    caption = (
        "Histograms, whose outer bars take in the few rows beyond. A box above spans the middle "
        "half of the rows."
    )
    return plot(axes, title, caption, feature.column, "Share of the outcome's rows", keys)


class _Spread(NamedTuple):
    """A number's values in the rows of one outcome."""

    # Each bin's share of that outcome's impressions.
    heights: Floats
    percentiles: Floats


def _spread(column: Floats, table: Points, clicked: bool, edges: Floats) -> _Spread:
    span = (edges[0], edges[-1])
    has_outcome = table.clicked == clicked
    is_drawn = has_outcome & ~np.isnan(column)
    values = column[is_drawn].clip(*span)
    weights = table.weights[is_drawn]
    counts, _ = np.histogram(values, _HISTOGRAM_BINS, span, weights=weights)
    impressions = table.weights @ has_outcome
    return _Spread(counts / impressions, _percentiles(values, weights))


def _bin_edges(feature: Numeric, sample: Points) -> Floats:
    """Returns even bins over the sample. The table's farthest value could squeeze all into one."""
    values = sample.features[feature.name].dropna()
    low = values.min() if len(values) else 0
    high = values.max() if len(values) else 1
    margin = max(abs(low) / 100, 0.5) if are_alike(low, high) else 0
    return np.linspace(low - margin, high + margin, _HISTOGRAM_BINS + 1)


def _percentiles(values: Floats, weights: Floats) -> Floats:
    """Returns weighted percentiles, to stand in for the rows: a box plot takes no weights."""
    if not len(values):
        return values
    rows = spread_over(len(values), _MOST_BOX_ROWS)
    shares = np.linspace(0, 1, 101)
    return np.quantile(values[rows], shares, weights=weights[rows], method="inverted_cdf")


def _draw_box(axes: Axes, values: Floats, style: OutcomeStyle, above: float) -> None:
    """Draws a horizontal box plot over the height `above`. That of the clicks lies higher."""
    height = above * (1.1 + 0.1 * style.clicked)
    line = {"color": style.colour}
    axes.boxplot(
        values,
        positions=[height],
        widths=0.06 * above,
        orientation="horizontal",
        manage_ticks=False,
        showfliers=False,
        boxprops=line,
        whiskerprops=line,
        capprops=line,
        medianprops=line,
    )


def _level_shares(feature: Categorical, table: Points, keys: Keys) -> Chart:
    """Draws each common level's share of the non-clicks, and of the clicks."""
    levels = feature.levels[:MOST_LEVELS]
    codes, _ = feature.read_all(table.features[feature.name])
    shares_by_kind = {}
    for (kind, _), style in zip(keys, OUTCOME_STYLES, strict=True):
        shares_by_kind[kind] = _shares_of_outcome(codes, table, style.clicked, len(levels))

    longest = max(shares.max() for shares in shares_by_kind.values()) or 1
    rows = []
    for code, level in enumerate(levels):
        bars = []
        for kind, shares in shares_by_kind.items():
            share = shares[code]
            bars.append(Bar(0, share / longest, percent(share), kind))
        rows.append(BarRow(level, bars))
    caption = "The commonest levels, with their share of each outcome's rows."
    return Bars(f"{feature.column}, by outcome", caption, keys, rows)


def _shares_of_outcome(codes: Codes, table: Points, clicked: bool, levels: int) -> Floats:
    """Returns the share of one outcome's impressions that each of the first `levels` codes has."""
    has_outcome = table.clicked == clicked
    weights = table.weights[has_outcome]
    impressions = np.bincount(codes[has_outcome], weights, minlength=levels)
    return np.asarray(impressions[:levels] / impressions.sum())
