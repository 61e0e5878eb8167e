"""Charts of the table itself."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from adclick.model.arrays import Floats, are_alike, spread_over
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.registry.card import Card
from adclick.report.chart import OUTCOMES, PERCENTS, Bar, Bars, Chart, Keys, Points, new_axes, plot
from adclick.text import percent

MOST_LEVELS = 10
_MOST_BOX_ROWS = 100_000


def data_charts(card: Card, features: Sequence[Feature], table: Points) -> Iterator[Chart]:
    keys = outcome_keys(card)
    yield _balance(card, keys)
    numbers = [feature for feature in features if isinstance(feature, Numeric)]
    if len(numbers) >= 2:
        across, up = numbers[:2]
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
    words = card.target.words
    return [("no", words.no), ("yes", words.yes)]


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


def _distribution(feature: Numeric, table: Points, keys: Keys) -> Chart:
    axes = new_axes()
    # The bins span the sample, since the table's farthest value could squeeze all into one bar.
    drawn = table.sample.features[feature.name].dropna()
    low, high = (drawn.min(), drawn.max()) if len(drawn) else (0, 1)
    margin = max(abs(low) / 100, 0.5) if are_alike(low, high) else 0
    edges = np.linspace(low - margin, high + margin, 21)
    values, shares, boxes = table.features[feature.name].to_numpy(), [], []
    for outcome, _, _ in OUTCOMES:
        of_outcome = table.clicked == outcome
        rows = of_outcome & ~np.isnan(values)
        group, weights = values[rows].clip(edges[0], edges[-1]), table.weights[rows]
        counts, _ = np.histogram(group, 20, (edges[0], edges[-1]), weights=weights)
        shares.append(counts / (table.weights @ of_outcome))
        boxes.append(_percentiles(group, weights))
    top = np.max(shares) or 1
    for (outcome, colour, _), box, heights in zip(OUTCOMES, boxes, shares, strict=True):
        axes.stairs(heights, edges, color=colour, lw=1.5, ls="-" if outcome else "--")
        axes.stairs(heights, edges, color=colour, fill=True, alpha=0.15)
        line = {"color": colour}
        axes.boxplot(
            box,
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
    caption = (
        "Histograms, whose outer bars take in the few rows beyond. A box above spans the middle "
        "half of the rows."
    )
    return plot(axes, title, caption, feature.column, "Share of the outcome's rows", keys)


def _percentiles(values: Floats, weights: Floats) -> Floats:
    """Returns weighted percentiles, to stand in for the rows: a box plot takes no weights."""
    if not len(values):
        return values
    some, shares = spread_over(len(values), _MOST_BOX_ROWS), np.linspace(0, 1, 101)
    return np.quantile(values[some], shares, weights=weights[some], method="inverted_cdf")


def _level_shares(feature: Categorical, table: Points, keys: Keys) -> Chart:
    levels, shares = feature.levels[:MOST_LEVELS], {}
    codes, _ = feature.read_all(table.features[feature.name])
    for (kind, _), of_kind in zip(keys, (~table.clicked, table.clicked), strict=True):
        impressions = np.bincount(codes[of_kind], table.weights[of_kind], len(levels))
        shares[kind] = impressions[: len(levels)] / impressions.sum()
    top = max(of_kind.max() for of_kind in shares.values()) or 1
    rows = [
        (level, [Bar(0, of[code] / top, percent(of[code]), kind) for kind, of in shares.items()])
        for code, level in enumerate(levels)
    ]
    caption = "The commonest levels, with their share of each outcome's rows."
    return Bars(f"{feature.column}, by outcome", caption, keys, rows)
