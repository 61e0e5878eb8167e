"""Charts of how well the model did on rows that it had not seen."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Floats
from adclick.report.chart import BLUE, GREY, PERCENTS, Chart, finish, new_axes
from adclick.text import percent

_CURVE_POINTS = 400


def quality_charts(scores: Scores) -> Iterator[Chart]:
    if not (scores.clicks and scores.non_clicks):
        return
    ranking = scores.ranking
    kept = np.unique(np.linspace(1, len(ranking.clicks) - 1, _CURVE_POINTS).round().astype(int))
    clicks, non_clicks = ranking.clicks[kept], ranking.non_clicks[kept]
    recall, rate = clicks / clicks[-1], scores.clicks / scores.total_weight

    axes = _axes("Non-clickers shown the ad", "Clickers reached", [0, 1], [0, 1], "Chance")
    _draw(axes, np.r_[0, non_clicks / non_clicks[-1]], np.r_[0, recall])
    yield finish(axes, "ROC curve", "The nearer to the top left, the better the ranking.")

    axes = _axes(
        "Clickers reached (recall)", "Shown who click (precision)", [0, 1], [rate] * 2, "Chance"
    )
    _draw(axes, recall, clicks / (clicks + non_clicks))
    yield finish(axes, "Precision and recall", "Reaching more clickers wastes more impressions.")

    predicted, observed = _calibration(scores)
    top = max(predicted.max(), observed.max())
    axes = _axes("Predicted click rate", "Real click rate", [0, top], [0, top], "Perfect")
    _draw(axes, predicted, observed, "o-")
    yield finish(
        axes, "Calibration", "Visitors in equal groups. On the dashed line, a probability is true."
    )

    shares = np.linspace(0, 1, 101)
    gains = scores.gains(shares)
    axes = _axes("Visitors shown the ad, likeliest first", "Clicks won", [0, 1], [0, 1], "Chance")
    _draw(axes, shares, gains)
    yield finish(
        axes, "Gains", f"The likeliest 20% of visitors bring {percent(gains[20])} of the clicks."
    )


def _axes(x_label: str, y_label: str, x: list[float], y: list[float], reference: str) -> Axes:
    axes = new_axes(x_label, y_label)
    axes.plot(x, y, "--", color=GREY, label=reference)
    axes.xaxis.set_major_formatter(PERCENTS)
    axes.yaxis.set_major_formatter(PERCENTS)
    return axes


def _draw(axes: Axes, x: Floats, y: Floats, style: str = "-") -> None:
    axes.plot(x, y, style, color=BLUE, lw=2, ms=4, label="This model")
    axes.set_ylim(bottom=-0.02 * axes.get_ylim()[1])
    axes.legend(loc="best")


def _calibration(scores: Scores) -> tuple[Floats, Floats]:
    count = min(10, max(2, len(scores.clicked) // 20))
    shares = np.arange(1, count) / count
    edges = np.quantile(scores.probabilities, shares, weights=scores.weights, method="inverted_cdf")
    groups = np.searchsorted(edges, scores.probabilities)
    weight, predicted, observed = (
        np.bincount(groups, scores.weights * values)
        for values in (1, scores.probabilities, scores.clicked)
    )
    filled = weight > 0
    return predicted[filled] / weight[filled], observed[filled] / weight[filled]
