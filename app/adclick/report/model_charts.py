"""Charts of the fit: its boundary, its odds ratios and its loss."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

from adclick.evaluation.wording import term_label
from adclick.model.inputs import Feature, Numeric
from adclick.model.scorer import Scorer
from adclick.registry.card import Card, Effect
from adclick.report.chart import BLUE, GREY, Bar, Bars, Chart, new_axes, plot
from adclick.report.data_charts import outcome_keys, scatter
from adclick.report.sample import Points
from adclick.text import figure


def model_charts(
    card: Card, scorer: Scorer, effects: Sequence[Effect], train: Points, test: Points
) -> Iterator[Chart]:
    numbers = [feature for feature in card.features if isinstance(feature, Numeric)]
    if len(numbers) == 2:
        for name, points in (("training", train), ("test", test)):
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
    grid = expit(card.parameters.intercept + held + sum(parts.values()))
    if grid.max() >= card.threshold:
        axes.contourf(x, y, grid, [card.threshold, 1.01], colors=["#fbe8db"])
    if grid.min() < card.threshold < grid.max():
        axes.contour(x, y, grid, [card.threshold], colors=[GREY], linewidths=1)
    caption = f"the model predicts {card.target.outcome}, at threshold {figure(card.threshold)}."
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
