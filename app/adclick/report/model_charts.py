"""Charts of the model: what its features do, its boundary, its odds ratios and its loss."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from adclick.evaluation.wording import term_label
from adclick.model.arrays import Floats
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.model.scorer import Parameters, Scorer, probabilities_of
from adclick.model.terms import Curve, Pair
from adclick.model.terms.pair import Side
from adclick.registry.card import Card, Effect
from adclick.report.chart import (
    BLUE,
    GREY,
    PERCENTS,
    Bar,
    Bars,
    Chart,
    Grid,
    Points,
    new_axes,
    plot,
)
from adclick.report.data_charts import MOST_LEVELS, outcome_keys, scatter
from adclick.text import figure, percent

_MOST_PAIRS, _MOST_GRID_COLUMNS = 4, 4
_HOW = "The average answer, had every visitor this value."


class FeatureCharts:
    """Partial dependence plots (Friedman, 2001) of features and of pairs, over sampled `points`."""

    def __init__(self, card: Card, scorer: Scorer, points: Points) -> None:
        self._card, self._points, self._log_odds = card, points, scorer.log_odds(points.features)
        # The points are sampled from each outcome on its own. These weights undo that.
        rate, clicked = card.evaluation.baseline.click_rate, points.clicked
        self._weights = (
            np.where(clicked, rate, 1 - rate) / np.bincount(clicked)[clicked.astype(int)]
        )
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
        """Returns the points' mean probability, given the values in each row of `varied`."""
        rows, count = self._points.features, len(next(iter(varied.values())))
        # Only the terms of the varied features differ from one of those rows to the next.
        terms = [t for t in self._card.parameters.terms if not varied.keys().isdisjoint(t.inputs)]
        names = {name for term in terms for name in term.inputs}
        features = [feature for feature in self._card.features if feature.name in names]
        varying = Scorer(features, Parameters(intercept=0, terms=terms))
        columns = dict(rows[list(names)].iloc[np.tile(np.arange(len(rows)), count)].items())
        columns |= {name: np.repeat(values, len(rows)) for name, values in varied.items()}
        rest = np.tile(self._log_odds - varying.log_odds(rows), count)
        probabilities = probabilities_of(rest + varying.log_odds(columns))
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
        up = f"Probability of {self._card.target.words.one}"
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
            f"Probability of {self._card.target.words.one}, with {across.column} across. What one "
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
        """Returns values to show, by label: the commonest levels, or each range's median."""
        if isinstance(feature, Categorical):
            return {level: level for level in feature.levels[:MOST_LEVELS]}
        values, names = self._points.features[feature.name].dropna(), side.names(feature)
        medians = values.groupby(side.places({feature.name: values})).median()
        return {names[place].removeprefix("is "): value for place, value in medians.items()}


def _which_levels(feature: Feature, shown: int) -> str:
    """Returns a sentence to end a caption with, where its chart leaves levels out."""
    if isinstance(feature, Numeric) or shown == len(feature.levels):
        return ""
    count = len(feature.levels)
    return f" It shows the {shown} commonest of the {count:,} levels of {feature.column}."


def model_charts(
    card: Card, scorer: Scorer, effects: Sequence[Effect], train: Points, test: Points
) -> Iterator[Chart]:
    numbers = [feature for feature in card.features if isinstance(feature, Numeric)]
    if len(numbers) == 2:
        for name, points in (("training", train.sample), ("test", test.sample)):
            if len(points.clicked):
                yield _boundary(card, scorer, numbers, points, name)
    if estimated := [effect for effect in effects if all(effect.per_step())]:
        yield _odds_ratios(estimated, card.features)
    if losses := card.training.loss_by_epoch:
        axes = new_axes()
        axes.plot(losses, ".-", color=BLUE)
        caption = (
            "Gradient descent ran while its epochs gained. The last point is the minimum, which "
            "L-BFGS reached from there."
        )
        yield plot(axes, "Loss curve", caption, "Epoch", "Penalised log loss on the training rows")


def _boundary(
    card: Card, scorer: Scorer, numbers: Sequence[Numeric], points: Points, name: str
) -> Chart:
    across, up = numbers
    axes = scatter(across, up, points)
    x, y = np.meshgrid(np.linspace(*axes.get_xlim(), 80), np.linspace(*axes.get_ylim(), 80))
    parts = scorer.parts({across.name: x, up.name: y})
    held = sum(part for other, part in card.average_parts.items() if other not in parts)
    grid = probabilities_of(np.asarray(card.parameters.intercept + held + sum(parts.values())))
    if grid.max() >= card.threshold:
        axes.contourf(x, y, grid, [card.threshold, 1.01], colors=["#fbe8db"])
    if grid.min() < card.threshold < grid.max():
        axes.contour(x, y, grid, [card.threshold], colors=[GREY], linewidths=1)
    caption = f"the model predicts {card.target.words.one}, at threshold {figure(card.threshold)}."
    if len(card.features) == 2:
        caption = f"In the shaded area {caption}"
    else:
        caption = (
            f"For an otherwise average visitor, the shaded area is where {caption} A row's own "
            "categories move its boundary, so some marks get the other prediction."
        )
    title = f"Decision boundary over {name} rows"
    return plot(axes, title, caption, across.column, up.column, outcome_keys(card))


def _odds_ratios(effects: Sequence[Effect], features: Sequence[Feature]) -> Chart:
    ratios = np.array([effect.per_step() for effect in effects], float)
    logarithms = np.log(ratios.clip(1e-6, 1e6))
    low, high = min(logarithms.min(), 0), max(logarithms.max(), 0)
    rows = [
        (
            term_label(effect.term, features)
            + (f", against {effect.baseline}" if effect.baseline else f" +{figure(effect.step)}"),
            [Bar(start, end, figure(ratio, 3))],
        )
        for effect, (ratio, _, _), (_, start, end) in zip(
            effects, ratios, (logarithms - low) / (high - low), strict=True
        )
    ]
    caption = "Right of 1 raises the odds. A bar that crosses 1 may be noise."
    keys = [("line", "1: no effect")]
    return Bars("Odds ratios, with 95% intervals", caption, keys, rows, -low / (high - low))
