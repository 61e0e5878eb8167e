"""Charts of the model: what its features do, its boundary, its odds ratios and its loss."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from adclick.evaluation.wording import term_label
from adclick.model.arrays import Floats
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.model.scorer import Parameters, Scorer, probabilities_of
from adclick.model.terms import AnyTerm, Curve, Pair
from adclick.model.terms.pair import Side
from adclick.registry.card import Card, Effect
from adclick.report.chart import (
    BLUE,
    GREY,
    PERCENTS,
    Bar,
    BarRow,
    Bars,
    Cell,
    Chart,
    Grid,
    GridRow,
    Points,
    new_axes,
    plot,
)
from adclick.report.data_charts import MOST_LEVELS, outcome_keys, scatter
from adclick.text import figure, percent

_MOST_PAIRS = 4
_MOST_GRID_COLUMNS = 5
_CURVE_POINTS = 50
_BOUNDARY_POINTS = 80
_PALE_ORANGE = "#fbe8db"
_DEPENDENCE_CAPTION = "The average answer, had every visitor this value."


class _GridAxis(NamedTuple):
    """One feature of a pair, with the values at which a heat map shows it."""

    feature: Feature
    labels: list[str]
    values: list[Any]

    def narrowed(self) -> "_GridAxis":
        """Returns what fits across: the commonest levels, or ranges from lowest to highest."""
        count = len(self.values)
        if count <= _MOST_GRID_COLUMNS:
            return self
        if isinstance(self.feature, Numeric):
            kept = np.linspace(0, count - 1, _MOST_GRID_COLUMNS).round().astype(int)
        else:
            kept = np.arange(_MOST_GRID_COLUMNS - 1)  # Levels' names need more room.
        labels = [self.labels[place] for place in kept]
        values = [self.values[place] for place in kept]
        return _GridAxis(self.feature, labels, values)


class FeatureCharts:
    """Partial dependence plots (Friedman, 2001) of features and of pairs, over sampled `points`.

    The partial dependence at a value is the points' mean probability, had each of them that value:

        dependence(value) = Σ weight_i · probability(point_i, with the feature set to value)
    """

    def __init__(self, card: Card, scorer: Scorer, points: Points) -> None:
        self._card = card
        self._points = points
        self._log_odds = scorer.log_odds(points.features)
        self._weights = _population_weights(points, card.evaluation.baseline.click_rate)
        self._keys = [("line", f"Threshold {figure(card.threshold)}")]
        self._probability_label = f"Probability of {card.target.words.one}"

    def of(self, features: Sequence[Feature]) -> Iterator[Chart]:
        """Yields a chart for each of the features, and then for the first, strongest pairs."""
        for feature in features:
            if isinstance(feature, Numeric):
                yield self._curve(feature)
            elif feature.levels:
                yield self._level_bars(feature)
        for pair in _pairs_of(self._card)[:_MOST_PAIRS]:
            heat_map = self._heat_map(pair)
            if heat_map:
                yield heat_map

    def _dependence(self, varied: Mapping[str, Any]) -> Floats:
        """Returns the partial dependence at each of several settings, with shape (settings,).

        `varied` holds an array of that shape for each feature that is set.
        """
        rows = self._points.features
        setting_count = len(next(iter(varied.values())))

        # Only the terms of the varied features differ from one setting to the next.
        terms = self._terms_of(varied.keys())
        inputs: set[str] = set()
        for term in terms:
            inputs.update(term.inputs)
        scorer = self._scorer_of(terms, inputs)
        fixed_log_odds = self._log_odds - scorer.log_odds(rows)

        # Each column has shape (settings · rows,): all rows under one setting, then the next.
        repeated_rows = np.tile(np.arange(len(rows)), setting_count)
        columns: dict[str, Any] = {}
        for name in inputs:
            columns[name] = rows[name].iloc[repeated_rows]
        for name, values in varied.items():
            columns[name] = np.repeat(values, len(rows))

        log_odds = np.tile(fixed_log_odds, setting_count) + scorer.log_odds(columns)
        probabilities = probabilities_of(log_odds).reshape(setting_count, len(rows))
        return np.asarray(probabilities @ self._weights)

    def _terms_of(self, names: Set[str]) -> list[AnyTerm]:
        """Returns the terms that take any of these features."""
        terms = self._card.parameters.terms
        return [term for term in terms if not names.isdisjoint(term.inputs)]

    def _scorer_of(self, terms: list[AnyTerm], inputs: Set[str]) -> Scorer:
        """Returns a scorer of what these terms add, which reads only their `inputs`."""
        features = [feature for feature in self._card.features if feature.name in inputs]
        return Scorer(features, Parameters(intercept=0, terms=terms))

    def _curve(self, feature: Numeric) -> Chart:
        values = np.linspace(feature.minimum, feature.maximum, _CURVE_POINTS)
        # A curve bends at its knots, so the line must pass through them.
        for term in self._card.parameters.terms:
            if isinstance(term, Curve) and feature.name in term.inputs:
                values = np.union1d(values, term.knots)
        probabilities = self._dependence({feature.name: values})

        axes = new_axes()
        axes.plot(values, probabilities, color=BLUE, linewidth=2)
        axes.axhline(self._card.threshold, color=GREY, linestyle="--")
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PERCENTS)
        return plot(
            axes,
            title=f"Probability by {feature.column}",
            caption=_DEPENDENCE_CAPTION,
            across=feature.column,
            up=self._probability_label,
            keys=self._keys,
        )

    def _level_bars(self, feature: Categorical) -> Chart:
        levels = feature.levels[:MOST_LEVELS]
        probabilities = self._dependence({feature.name: np.array(levels, object)})
        longest = max(probabilities.max(), self._card.threshold)
        rows = []
        for place in np.argsort(-probabilities):
            probability = probabilities[place]
            bar = Bar(0, probability / longest, percent(probability))
            rows.append(BarRow(levels[place], [bar]))
        return Bars(
            title=f"Probability by {feature.column}",
            caption=_DEPENDENCE_CAPTION + _note_on_levels(feature, len(levels)),
            keys=self._keys,
            rows=rows,
            line=self._card.threshold / longest,
        )

    def _heat_map(self, pair: Pair) -> Grid | None:
        """Draws a pair, with the feature that has fewer values across. None if that has none."""
        sides = [self._grid_axis(side) for side in pair.sides]
        shorter, down = sorted(sides, key=lambda side: len(side.values))
        across = shorter.narrowed()
        if not across.values:
            return None

        probabilities = self._joint_dependence(across, down)
        highest = probabilities.max()
        rows = []
        for label, row in zip(down.labels, probabilities, strict=True):
            cells = [_shaded_cell(probability, highest) for probability in row]
            rows.append(GridRow(label, cells))
        caption = (
            f"{self._probability_label}, with {across.feature.column} across. What one "
            "of them does depends on the other."
        )
        caption += _note_on_levels(down.feature, len(down.values))
        caption += _note_on_levels(across.feature, len(across.values))
        caption += _note_on_ranges(shorter, len(across.values))
        return Grid(
            title=f"{down.feature.column} together with {across.feature.column}",
            caption=caption,
            corner=down.feature.column,
            columns=across.labels,
            rows=rows,
        )

    def _joint_dependence(self, across: _GridAxis, down: _GridAxis) -> Floats:
        """Returns the partial dependence at each cell of a grid, with shape (down, across)."""
        x_values = np.array(across.values, object)
        y_values = np.array(down.values, object)
        x, y = np.meshgrid(x_values, y_values)
        varied = {across.feature.name: x.ravel(), down.feature.name: y.ravel()}
        return self._dependence(varied).reshape(x.shape)

    def _grid_axis(self, side: Side) -> _GridAxis:
        """Returns a category's commonest levels, or the median of each range of a number."""
        feature = next(one for one in self._card.features if one.name == side.input)
        if isinstance(feature, Categorical):
            levels = list(feature.levels[:MOST_LEVELS])
            return _GridAxis(feature, labels=levels, values=levels)
        values = self._points.features[feature.name].dropna()
        ranges = side.places({feature.name: values})
        names = side.names(feature)
        medians = {}
        for place, median in values.groupby(ranges).median().items():
            label = names[place].removeprefix("is ")
            medians[label] = median
        return _GridAxis(feature, labels=list(medians), values=list(medians.values()))


def _population_weights(points: Points, click_rate: float) -> Floats:
    """Returns weights that sum to 1, and undo the sampling of each outcome on its own."""
    outcomes = points.clicked.astype(int)
    share_of_population = np.where(points.clicked, click_rate, 1 - click_rate)
    count_in_sample = np.bincount(outcomes)[outcomes]
    return np.asarray(share_of_population / count_in_sample)


def _shaded_cell(probability: float, highest: float) -> Cell:
    two_digits = float(f"{probability:.2g}")
    return Cell(percent(two_digits), shade=probability / highest)


def _note_on_levels(feature: Feature, shown: int) -> str:
    """Returns a sentence to end a caption with, where its chart leaves levels out."""
    if isinstance(feature, Numeric) or shown == len(feature.levels):
        return ""
    count = len(feature.levels)
    return f" It shows the {shown} commonest of the {count:,} levels of {feature.column}."


def _note_on_ranges(axis: _GridAxis, shown: int) -> str:
    """Returns a sentence to end a caption with, where its chart leaves ranges out."""
    count = len(axis.values)
    if isinstance(axis.feature, Categorical) or shown == count:
        return ""
    return f" It shows {shown} of the {count} ranges of {axis.feature.column}."


def note_on_pairs(card: Card) -> str:
    """Returns what to say of the pairs that have no chart, if there are any."""
    count = len(_pairs_of(card))
    if count <= _MOST_PAIRS:
        return ""
    return (
        f"The model has {count} pairs of features that act together, and the tables show the "
        f"{_MOST_PAIRS} strongest. All of them count in the sways and the charts above."
    )


def _pairs_of(card: Card) -> list[Pair]:
    return [term for term in card.parameters.terms if isinstance(term, Pair)]


def model_charts(
    card: Card, scorer: Scorer, effects: Sequence[Effect], train: Points, test: Points
) -> Iterator[Chart]:
    """Yields the decision boundaries, the odds ratios and the loss curve, where each applies."""
    numbers = [feature for feature in card.features if isinstance(feature, Numeric)]
    if len(numbers) == 2:
        samples = {"training": train.sample, "test": test.sample}
        for name, points in samples.items():
            if len(points.clicked):
                yield _decision_boundary(card, scorer, numbers, points, name)
    estimated = [effect for effect in effects if all(effect.per_step())]
    if estimated:
        yield _odds_ratios(estimated, card.features)
    if card.training.loss_by_epoch:
        yield _loss_curve(card.training.loss_by_epoch)


def _decision_boundary(
    card: Card, scorer: Scorer, numbers: Sequence[Numeric], points: Points, name: str
) -> Chart:
    """Shades where the model predicts a click, in the plane of its two numbers."""
    across, up = numbers
    axes = scatter(across, up, points)
    x_steps = np.linspace(*axes.get_xlim(), _BOUNDARY_POINTS)
    y_steps = np.linspace(*axes.get_ylim(), _BOUNDARY_POINTS)
    x, y = np.meshgrid(x_steps, y_steps)
    probabilities = _otherwise_average(card, scorer, {across.name: x, up.name: y})

    threshold = card.threshold
    if probabilities.max() >= threshold:
        axes.contourf(x, y, probabilities, [threshold, 1.01], colors=[_PALE_ORANGE])
    if probabilities.min() < threshold < probabilities.max():
        axes.contour(x, y, probabilities, [threshold], colors=[GREY], linewidths=1)

    title = f"Decision boundary over {name} rows"
    caption = _boundary_caption(card)
    return plot(axes, title, caption, across.column, up.column, outcome_keys(card))


def _otherwise_average(card: Card, scorer: Scorer, columns: Mapping[str, Floats]) -> Floats:
    """Returns the probabilities at these values, with every other feature's part at its average."""
    parts = scorer.parts(columns)
    other_parts = [part for name, part in card.average_parts.items() if name not in parts]
    log_odds = card.parameters.intercept + sum(other_parts) + sum(parts.values())
    return probabilities_of(np.asarray(log_odds))


def _boundary_caption(card: Card) -> str:
    threshold = figure(card.threshold)
    prediction = f"the model predicts {card.target.words.one}, at threshold {threshold}."
    if len(card.features) == 2:
        return f"In the shaded area {prediction}"
    return (
        f"For an otherwise average visitor, the shaded area is where {prediction} A row's own "
        "categories move its boundary, so some marks get the other prediction."
    )


def _odds_ratios(effects: Sequence[Effect], features: Sequence[Feature]) -> Chart:
    """Draws a forest plot: each effect's interval, on a logarithmic scale that takes in 1."""
    # The shape is (effects, 3): the odds ratio, and the two ends of its interval.
    ratios = np.array([effect.per_step() for effect in effects], float)
    logarithms = np.log(ratios.clip(1e-6, 1e6))
    left = min(logarithms.min(), 0)
    right = max(logarithms.max(), 0)
    span = right - left
    intervals = (logarithms[:, 1:] - left) / span

    rows = []
    for effect, ratio, (start, end) in zip(effects, ratios[:, 0], intervals, strict=True):
        label = term_label(effect.term, features)
        if effect.baseline:
            label += f", against {effect.baseline}"
        else:
            label += f" +{figure(effect.step)}"
        rows.append(BarRow(label, [Bar(start, end, figure(ratio, 3))]))
    return Bars(
        title="Odds ratios, with 95% intervals",
        caption="Right of 1 raises the odds. A bar that crosses 1 may be noise.",
        keys=[("line", "1: no effect")],
        rows=rows,
        line=-left / span,
    )


def _loss_curve(loss_by_epoch: Sequence[float]) -> Chart:
    axes = new_axes()
    axes.plot(loss_by_epoch, ".-", color=BLUE)
    caption = (
        "Gradient descent ran while its epochs gained. The last point is the minimum, which "
        "L-BFGS reached from there."
    )
    return plot(axes, "Loss curve", caption, "Epoch", "Penalised log loss on the training rows")
