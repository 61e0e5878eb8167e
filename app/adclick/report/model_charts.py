"""Charts of what the model learned."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import NullFormatter
from scipy.special import expit

from adclick.model.arrays import Column, Floats
from adclick.model.inputs import Feature, Numeric
from adclick.model.scorer import Scorer
from adclick.registry.card import Card, Effect
from adclick.report.chart import BLUE, FIGURES, GREY, PERCENTS, Chart, finish, new_axes
from adclick.report.data_charts import MOST_LEVELS, level_axes, scatter
from adclick.report.sample import Points
from adclick.text import figure, shortened

_MOST_TERMS = 20


def model_charts(
    card: Card, scorer: Scorer, features: Sequence[Feature], train: Points, test: Points
) -> Iterator[Chart]:
    for feature in features:
        if isinstance(feature, Numeric) or feature.levels:
            yield _curve(card, scorer, feature)
    numbers = [feature for feature in card.features if isinstance(feature, Numeric)]
    if len(numbers) == 2:
        for name, points in (("training", train), ("test", test)):
            if len(points.clicked):
                yield _boundary(card, scorer, numbers, points, name)
    if estimated := [effect for effect in card.effects if all(effect.per_step())]:
        yield _odds_ratios(estimated)
    if losses := card.training.loss_by_epoch:
        axes = new_axes("Epoch", "Log loss on the training rows")
        axes.plot(range(1, len(losses) + 1), losses, ".-", color=BLUE)
        yield finish(axes, "Loss curve", "Gradient descent stopped when the loss no longer fell.")


def _probabilities(card: Card, scorer: Scorer, varied: dict[str, Column]) -> Floats:
    """With the other features held at their training average."""
    held = sum(part for name, part in card.average_parts.items() if name not in varied)
    parts = sum(scorer.parts(varied).values())
    return np.asarray(expit(card.parameters.intercept + held + parts))


def _curve(card: Card, scorer: Scorer, feature: Feature) -> Chart:
    threshold = f"Threshold {figure(card.threshold)}"
    if isinstance(feature, Numeric):
        values = np.linspace(feature.minimum, feature.maximum, 100)
        axes = new_axes(shortened(feature.column, 45), "Probability of a click")
        axes.plot(values, _probabilities(card, scorer, {feature.name: values}), color=BLUE, lw=2)
        axes.axhline(card.threshold, color=GREY, ls="--", label=threshold)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PERCENTS)
    else:
        levels = feature.levels[:MOST_LEVELS]
        axes = level_axes(levels, "Probability of a click")
        heights = _probabilities(card, scorer, {feature.name: levels})
        axes.barh(range(len(levels)), heights, 0.6, color=BLUE)
        axes.axvline(card.threshold, color=GREY, ls="--", label=threshold)
    axes.legend(loc="best")
    return finish(
        axes, f"Probability by {shortened(feature.column)}", "For an otherwise average visitor."
    )


def _boundary(
    card: Card, scorer: Scorer, numbers: Sequence[Numeric], points: Points, name: str
) -> Chart:
    across, up = numbers
    axes = scatter(across, up, points)
    x, y = np.meshgrid(np.linspace(*axes.get_xlim(), 80), np.linspace(*axes.get_ylim(), 80))
    grid = _probabilities(card, scorer, {across.name: x, up.name: y})
    if grid.max() >= card.threshold:
        axes.contourf(x, y, grid, [card.threshold, 1.01], colors=["#fbe8db"])
    if grid.min() < card.threshold < grid.max():
        axes.contour(x, y, grid, [card.threshold], colors=[GREY], linewidths=1)
    return finish(
        axes,
        f"Decision boundary over {name} rows",
        f"In the shaded area the model predicts a click, at threshold {figure(card.threshold)}.",
    )


def _odds_ratios(effects: list[Effect]) -> Chart:
    known = sorted(effects, key=lambda effect: effect.p_value or 0)[:_MOST_TERMS]
    axes = new_axes("Odds ratio", height=max(3.2, 0.22 * len(known) + 0.6), left=0.42)
    axes.set_xscale("log")
    for place, effect in enumerate(known):
        ratio, low, high = np.array(effect.per_step()).clip(1e-6, 1e6)
        axes.plot([low, high], [place, place], color=BLUE)
        axes.plot(ratio, place, "o", color=BLUE)
    names = [
        shortened(effect.term, 26)
        if effect.baseline
        else f"{shortened(effect.term, 17)} +{figure(effect.step)}"
        for effect in known
    ]
    axes.set_yticks(range(len(known)), names)
    axes.set_ylim(len(known) - 0.5, -0.5)
    axes.axvline(1, color=GREY, ls="--")
    ticks = {1.0, *(float(f"{tick:.2g}") for tick in np.geomspace(*axes.get_xlim(), 7)[1:-1:2])}
    span = np.ptp(np.log(axes.get_xlim()))
    axes.set_xticks([tick for tick in ticks if tick == 1 or abs(np.log(tick)) > span / 7])
    axes.xaxis.set_major_formatter(FIGURES)
    axes.xaxis.set_minor_formatter(NullFormatter())
    return finish(
        axes,
        "Odds ratios, with 95% intervals",
        "Right of 1 raises the odds of a click. A bar that crosses 1 may be noise. "
        f"The clearest come first, up to {_MOST_TERMS}.",
    )
