"""Charts of how well the model did on rows that it had not seen."""

from collections.abc import Iterator

import numpy as np

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Floats
from adclick.report.chart import BLUE, GREY, PERCENTS, Chart, new_axes, plot
from adclick.text import percent

_CURVE_POINTS = 400


def quality_charts(scores: Scores) -> Iterator[Chart]:
    if not (scores.clicks and scores.non_clicks):
        return
    ranking = scores.ranking
    kept = np.unique(np.linspace(1, len(ranking.clicks) - 1, _CURVE_POINTS).round().astype(int))
    clicks, non_clicks = ranking.clicks[kept], ranking.non_clicks[kept]
    recall, rate = clicks / clicks[-1], scores.clicks / scores.total_weight

    yield _against(
        ([0, 1], [0, 1], "Chance"),
        (np.r_[0, non_clicks / non_clicks[-1]], np.r_[0, recall], "-"),
        "ROC curve",
        "The nearer to the top left, the better the ranking.",
        across="Non-clickers shown the ad",
        up="Clickers reached",
    )
    yield _against(
        ([0, 1], [rate, rate], "Chance"),
        (recall, clicks / (clicks + non_clicks), "-"),
        "Precision and recall",
        "Reaching more clickers wastes more impressions.",
        across="Clickers reached (recall)",
        up="Shown who click (precision)",
    )
    predicted, observed = _calibration(scores)
    top = max(predicted.max(), observed.max())
    yield _against(
        ([0, top], [0, top], "Perfect"),
        (predicted, observed, "o-"),
        "Calibration",
        "Visitors in equal groups. On the dashed line, a probability is true.",
        across="Predicted click rate",
        up="Real click rate",
    )
    shares = np.linspace(0, 1, 101)
    gains = scores.gains(shares)
    yield _against(
        ([0, 1], [0, 1], "Chance"),
        (shares, gains, "-"),
        "Gains",
        f"The likeliest 20% of visitors bring {percent(gains[20])} of the clicks.",
        across="Visitors shown the ad, likeliest first",
        up="Clicks won",
    )


def _against(
    reference: tuple[list[float], list[float], str],
    model: tuple[Floats, Floats, str],
    title: str,
    caption: str,
    across: str,
    up: str,
) -> Chart:
    """The reference's line with its name, and the model's with its style."""
    axes = new_axes()
    axes.plot(reference[0], reference[1], "--", color=GREY)
    axes.plot(*model, color=BLUE, lw=2, ms=4)
    axes.set_ylim(bottom=-0.02 * axes.get_ylim()[1])
    axes.xaxis.set_major_formatter(PERCENTS)
    axes.yaxis.set_major_formatter(PERCENTS)
    return plot(axes, title, caption, across, up, [("no", "This model"), ("line", reference[2])])


def _calibration(scores: Scores) -> tuple[Floats, Floats]:
    count, ranking = min(10, max(2, scores.table_rows // 20)), scores.ranking
    cuts = np.arange(count - 1, 0, -1) / count * scores.total_weight
    edges = ranking.thresholds[(ranking.clicks + ranking.non_clicks).searchsorted(cuts, "right")]
    groups = np.searchsorted(edges, scores.probabilities)
    weight, predicted, observed = (
        np.bincount(groups, scores.weights * values)
        for values in (1, scores.probabilities, scores.clicked)
    )
    filled = weight > 0
    return predicted[filled] / weight[filled], observed[filled] / weight[filled]
