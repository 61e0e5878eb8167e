"""What each feature, and each pair, does to the served model's answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from adclick.model.arrays import Floats
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.model.scorer import Scorer
from adclick.model.terms import Curve, Pair
from adclick.model.terms.pair import Side
from adclick.registry.card import Card
from adclick.report.chart import BLUE, GREY, PERCENTS, Bar, Bars, Chart, Grid, new_axes, plot
from adclick.report.data_charts import MOST_LEVELS
from adclick.report.sample import Points
from adclick.text import figure, percent

_MOST_PAIRS, _MOST_GRID_COLUMNS = 4, 4
_HOW = "The average answer, had every visitor this value."


class FeatureCharts:
    def __init__(self, card: Card, scorer: Scorer, points: Points) -> None:
        self._card, self._scorer, self._points = card, scorer, points
        # The points hold as many of each outcome. These weights undo that.
        rate, clicked = card.evaluation.baseline.click_rate, points.clicked
        self._weights = np.where(clicked, rate / clicked.sum(), (1 - rate) / (~clicked).sum())
        self._keys = [("line", f"Threshold {figure(card.threshold)}")]

    def of(self, features: Sequence[Feature]) -> Iterator[Chart]:
        for feature in features:
            if isinstance(feature, Numeric):
                yield self._curve(feature)
            elif feature.levels:
                yield self._levels(feature)
        pairs = [term for term in self._card.parameters.terms if isinstance(term, Pair)]
        yield from filter(None, map(self._grid, pairs[:_MOST_PAIRS]))

    def _averages(self, varied: Mapping[str, Any]) -> Floats:
        """For each row of `varied`: the mean probability of the points, given those values."""
        rows, count = self._points.features, len(next(iter(varied.values())))
        columns = dict(rows.iloc[np.tile(np.arange(len(rows)), count)].items())
        columns |= {name: np.repeat(values, len(rows)) for name, values in varied.items()}
        probabilities, _ = self._scorer.score_columns(columns)
        return np.asarray(probabilities.reshape(count, -1) @ self._weights)

    def _curve(self, feature: Numeric) -> Chart:
        values, axes = np.linspace(feature.minimum, feature.maximum, 50), new_axes()
        for term in self._card.parameters.terms:
            if isinstance(term, Curve) and feature.name in term.inputs:
                values = np.union1d(values, term.knots)
        axes.plot(values, self._averages({feature.name: values}), color=BLUE, lw=2)
        axes.axhline(self._card.threshold, color=GREY, ls="--")
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PERCENTS)
        up = f"Probability of {self._card.target.outcome}"
        return plot(axes, f"Probability by {feature.column}", _HOW, feature.column, up, self._keys)

    def _levels(self, feature: Categorical) -> Chart:
        levels = feature.levels[:MOST_LEVELS]
        heights = self._averages({feature.name: np.array(levels, object)})
        top = max(heights.max(), self._card.threshold)
        rows = [
            (levels[place], [Bar(0, heights[place] / top, percent(heights[place]))])
            for place in np.argsort(-heights)
        ]
        caption = _HOW + _which_levels(feature, len(levels))
        title = f"Probability by {feature.column}"
        return Bars(title, caption, self._keys, rows, self._card.threshold / top)

    def _grid(self, pair: Pair) -> Chart | None:
        features = {feature.name: feature for feature in self._card.features}
        sides = [(features[s.input], self._examples(s, features[s.input])) for s in pair.sides]
        (across, columns), (down, rows) = sorted(sides, key=lambda side: len(side[1]))
        if len(columns) > _MOST_GRID_COLUMNS + 1:
            columns = dict(list(columns.items())[:_MOST_GRID_COLUMNS])
        if not columns:
            return None
        x, y = np.meshgrid(*(np.array(list(side.values()), object) for side in (columns, rows)))
        cells = self._averages({across.name: x.ravel(), down.name: y.ravel()}).reshape(x.shape)
        return Grid(
            f"{down.column} together with {across.column}",
            f"Probability of {self._card.target.outcome}, with {across.column} across. What one "
            "of them does depends on the other."
            + _which_levels(down, len(rows))
            + _which_levels(across, len(columns)),
            down.column,
            list(columns),
            [
                (name, [(percent(float(f"{cell:.2g}")), cell / cells.max()) for cell in line])
                for name, line in zip(rows, cells, strict=True)
            ],
        )

    def _examples(self, side: Side, feature: Feature) -> dict[str, Any]:
        """By their names: the commonest levels, or a usual value in each range."""
        if isinstance(feature, Categorical):
            return {level: level for level in feature.levels[:MOST_LEVELS]}
        values, names = self._points.features[feature.name].dropna(), side.names(feature)
        medians = values.groupby(side.places({feature.name: values})).median()
        return {names[place].removeprefix("is "): value for place, value in medians.items()}


def _which_levels(feature: Feature, shown: int) -> str:
    """A sentence to end a caption with, where its chart leaves levels out."""
    if isinstance(feature, Numeric) or shown == len(feature.levels):
        return ""
    count = len(feature.levels)
    return f" It shows the {shown} commonest of the {count:,} levels of {feature.column}."
