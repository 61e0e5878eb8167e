"""How well the model did on rows that it had not seen, at every threshold.

The charts show that as curves. `slider_data` gives it as numbers, for the slider and the budget.
"""

from collections.abc import Iterator
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple, TypedDict

import numpy as np

from adclick.evaluation.scores import Scores
from adclick.model.arrays import Floats
from adclick.model.inputs import OutcomeWords
from adclick.model.scorer import Scorer
from adclick.registry.card import Card
from adclick.report.chart import BLUE, GREY, PERCENTS, Chart, Points, new_axes, plot
from adclick.text import percent

_CURVE_POINTS = 400
# Shares of the visitors: each tenth of a percent up to 5%, and each half from there.
_BUDGETS = np.concatenate([np.arange(0, 50), np.arange(50, 1001, 5)]) / 1000
_RARE_CLICK_RATE = 0.1


class _Line(NamedTuple):
    x: Floats
    y: Floats
    # A format string of Matplotlib's.
    style: str = "-"


class _Reference(NamedTuple):
    """A straight line to compare the model with, by its two ends."""

    name: str
    x: tuple[float, float]
    y: tuple[float, float]


_CHANCE = _Reference("Chance", x=(0, 1), y=(0, 1))


def quality_charts(scores: Scores, words: OutcomeWords) -> Iterator[Chart]:
    """Yields the ROC, precision-recall, calibration and gains curves, given both outcomes."""
    if not (scores.clicks and scores.non_clicks):
        return
    ranking = scores.ranking
    # The ranking's first threshold selects nobody, and so has no precision.
    steps = np.linspace(1, len(ranking.clicks) - 1, _CURVE_POINTS)
    drawn = np.unique(steps.round().astype(int))
    clicks = ranking.clicks[drawn]
    non_clicks = ranking.non_clicks[drawn]
    recall = clicks / clicks[-1]
    precision = clicks / (clicks + non_clicks)
    false_positive_rate = non_clicks / non_clicks[-1]

    yield _comparison(
        _Line(x=np.append(0, false_positive_rate), y=np.append(0, recall)),
        _CHANCE,
        title="ROC curve",
        caption="The nearer to the top left, the better the ranking.",
        across=f"Share of {words.others} shown the ad",
        up=f"Share of {words.many} reached",
    )
    click_rate = scores.clicks / scores.total_weight
    yield _comparison(
        _Line(x=recall, y=precision),
        _Reference("Chance", x=(0, 1), y=(click_rate, click_rate)),
        title="Precision and recall",
        caption=f"Reaching more {words.many} wastes more impressions.",
        across=f"Share of {words.many} reached (recall)",
        up=f"{words.rate_heading} where shown (precision)",
    )
    calibration = _calibration_curve(scores)
    highest = max(calibration.x.max(), calibration.y.max())
    yield _comparison(
        calibration,
        _Reference("Perfect", x=(0, highest), y=(0, highest)),
        title="Calibration",
        caption="Visitors in equal groups. On the dashed line, a probability is true.",
        across=f"Predicted {words.rate}",
        up=f"Real {words.rate}",
    )
    shares = np.linspace(0, 1, 101)
    gains = scores.gains(shares)
    yield _comparison(
        _Line(x=shares, y=gains),
        _CHANCE,
        title="Gains",
        caption=f"The likeliest 20% of visitors bring {percent(gains[20])} of the {words.many}.",
        across="Visitors shown the ad, likeliest first",
        up=f"Share of {words.many} won",
    )


def _comparison(
    model: _Line, reference: _Reference, *, title: str, caption: str, across: str, up: str
) -> Chart:
    """Draws the model's line beside a dashed line of reference."""
    axes = new_axes()
    axes.plot(reference.x, reference.y, "--", color=GREY)
    axes.plot(model.x, model.y, model.style, color=BLUE, linewidth=2, markersize=4)
    _, top = axes.get_ylim()
    axes.set_ylim(bottom=-0.02 * top)
    axes.xaxis.set_major_formatter(PERCENTS)
    axes.yaxis.set_major_formatter(PERCENTS)
    keys = [("no", "This model"), ("line", reference.name)]
    return plot(axes, title, caption, across, up, keys)


def _calibration_curve(scores: Scores) -> _Line:
    """Returns the real click rate over the predicted one, in up to ten groups of equal weight."""
    group_count = min(10, max(2, scores.table_rows // 20))
    ranking = scores.ranking
    # The ranking falls, so falling shares of it give rising edges.
    shares_above = np.arange(group_count - 1, 0, -1) / group_count
    places = ranking.selected.searchsorted(shares_above * scores.total_weight, "right")
    edges = ranking.thresholds[places]
    groups = np.searchsorted(edges, scores.probabilities)

    impressions = np.bincount(groups, scores.weights)
    expected_clicks = np.bincount(groups, scores.weights * scores.probabilities)
    real_clicks = np.bincount(groups, scores.weights * scores.clicked)
    # Equal probabilities share a group, which can leave another one empty.
    filled = impressions > 0
    return _Line(
        x=expected_clicks[filled] / impressions[filled],
        y=real_clicks[filled] / impressions[filled],
        style="o-",
    )


class _Cut(TypedDict):
    """A threshold and its figures, as slider.js reads them."""

    threshold: float
    # The share of the visitors that it selects, and the next larger share that any threshold does.
    share: float
    next_share: float
    # The confusion matrix of the held-out rows.
    tn: float
    fp: float
    fn: float
    tp: float


class _Cuts:
    """Gives the saved model's thresholds their figures.

    `served` holds that model's own scores, which say what share of the visitors a threshold
    selects. The confusion matrix is that of an equal share of the likeliest held-out rows.
    """

    def __init__(self, served: Scores, holdout: Scores) -> None:
        self._holdout = holdout
        self._falling_scores = served.ranking.thresholds
        self._shares = served.selected_shares()
        self._holdout_shares = holdout.selected_shares()
        self._rising_scores = np.ascontiguousarray(self._falling_scores[::-1])
        # np.interp would copy an array that is not contiguous at each call.
        self._holdout_clicks = np.ascontiguousarray(holdout.ranking.clicks)
        self._holdout_non_clicks = np.ascontiguousarray(holdout.ranking.non_clicks)

    def budget_thresholds(self) -> set[float]:
        """Returns, for each budget, the threshold that selects the most visitors within it."""
        # The lowest score needs a next one too, so -1 follows it.
        scores = np.append(self._falling_scores.clip(0, 1), -1)
        places = self._shares.searchsorted(_BUDGETS + 1e-9) - 1
        return {_roundest(scores[place], scores[place + 1]) for place in np.unique(places)}

    def at(self, threshold: float) -> _Cut:
        last = len(self._shares) - 1
        scores_below = int(self._rising_scores.searchsorted(threshold))
        place = last - scores_below
        share = self._shares[place]
        next_share = self._shares[min(place + 1, last)]
        true_positives = float(np.interp(share, self._holdout_shares, self._holdout_clicks))
        false_positives = float(np.interp(share, self._holdout_shares, self._holdout_non_clicks))
        return _Cut(
            threshold=threshold,
            share=float(share),
            next_share=float(next_share),
            tn=round(self._holdout.non_clicks - false_positives, 3),
            fp=round(false_positives, 3),
            fn=round(self._holdout.clicks - true_positives, 3),
            tp=round(true_positives, 3),
        )


def slider_data(card: Card, scorer: Scorer, holdout: Scores, train: Points) -> dict[str, Any]:
    """Returns the slider's stops, a cut for each budget, and whether the model was refitted.

    A threshold is always one of the saved model's, since `predict` will apply it to that model.
    """
    refitted = card.training.refitted or card.evaluation.method == "cross_validation"
    if refitted:
        # Other fits scored the held-out rows, so the saved model's scores come from training's.
        probabilities, _ = scorer.score_columns(train.features)
        served = Scores(probabilities, train.clicked, train.weights)
    else:
        served = holdout
    cuts = _Cuts(served, holdout)

    budgets = cuts.budget_thresholds()
    if card.evaluation.baseline.click_rate < _RARE_CLICK_RATE:
        # Even steps would jump over all the scores at once.
        steps = budgets
    else:
        steps = {hundredths / 100 for hundredths in range(101)}
    stops = {0, *steps, card.threshold}
    return {
        "stops": [cuts.at(threshold) for threshold in sorted(stops)],
        "budgets": [cuts.at(threshold) for threshold in sorted(budgets)],
        "refitted": refitted,
    }


def _roundest(score: float, next_lower: float) -> float:
    """Returns a threshold that takes in `score` but not the next, in 4 digits if those do."""
    for digits in range(4, 17):
        context = Context(prec=digits, rounding=ROUND_FLOOR)
        rounded_down = float(context.create_decimal(float(score)))
        if rounded_down > next_lower:
            return rounded_down
    return float(score)
