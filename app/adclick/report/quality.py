"""How well the model did on rows that it had not seen, at every threshold.

The charts show that as curves. `cuts` gives it as numbers, for the page's slider and budget.
"""

from collections.abc import Iterator
from decimal import ROUND_FLOOR, Context
from typing import Any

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
_BUDGETS = np.r_[0:50, 50:1001:5] / 1000
_RARE_CLICKS = 0.1


def quality_charts(scores: Scores, words: OutcomeWords) -> Iterator[Chart]:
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
        across=f"Share of {words.others} shown the ad",
        up=f"Share of {words.many} reached",
    )
    yield _against(
        ([0, 1], [rate, rate], "Chance"),
        (recall, clicks / (clicks + non_clicks), "-"),
        "Precision and recall",
        f"Reaching more {words.many} wastes more impressions.",
        across=f"Share of {words.many} reached (recall)",
        up=f"{words.rate_heading} where shown (precision)",
    )
    predicted, observed = _calibration(scores)
    top = max(predicted.max(), observed.max())
    yield _against(
        ([0, top], [0, top], "Perfect"),
        (predicted, observed, "o-"),
        "Calibration",
        "Visitors in equal groups. On the dashed line, a probability is true.",
        across=f"Predicted {words.rate}",
        up=f"Real {words.rate}",
    )
    shares = np.linspace(0, 1, 101)
    gains = scores.gains(shares)
    yield _against(
        ([0, 1], [0, 1], "Chance"),
        (shares, gains, "-"),
        "Gains",
        f"The likeliest 20% of visitors bring {percent(gains[20])} of the {words.many}.",
        across="Visitors shown the ad, likeliest first",
        up=f"Share of {words.many} won",
    )


def _against(
    reference: tuple[list[float], list[float], str],
    model: tuple[Floats, Floats, str],
    title: str,
    caption: str,
    across: str,
    up: str,
) -> Chart:
    """Draws the model's line, given with its style, beside a named line of reference."""
    axes = new_axes()
    axes.plot(reference[0], reference[1], "--", color=GREY)
    axes.plot(*model, color=BLUE, lw=2, ms=4)
    axes.set_ylim(bottom=-0.02 * axes.get_ylim()[1])
    axes.xaxis.set_major_formatter(PERCENTS)
    axes.yaxis.set_major_formatter(PERCENTS)
    return plot(axes, title, caption, across, up, [("no", "This model"), ("line", reference[2])])


def _calibration(scores: Scores) -> tuple[Floats, Floats]:
    """Returns the predicted and the real click rate in up to ten groups of equal weight."""
    count, ranking = min(10, max(2, scores.table_rows // 20)), scores.ranking
    bounds = np.arange(count - 1, 0, -1) / count * scores.total_weight
    edges = ranking.thresholds[(ranking.clicks + ranking.non_clicks).searchsorted(bounds, "right")]
    groups = np.searchsorted(edges, scores.probabilities)
    weight, predicted, observed = (
        np.bincount(groups, scores.weights * values)
        for values in (1, scores.probabilities, scores.clicked)
    )
    filled = weight > 0
    return predicted[filled] / weight[filled], observed[filled] / weight[filled]


def cuts(card: Card, scorer: Scorer, holdout: Scores, train: Points) -> dict[str, Any]:
    """Returns the slider's stops, a cut for each budget, and whether the model was refitted.

    A threshold is always one of the saved model's, since `predict` will apply it to that model.
    """
    refitted = card.training.refitted or card.evaluation.method == "cross_validation"
    served = holdout
    if refitted:
        served = Scores(scorer.score_columns(train.features)[0], train.clicked, train.weights)
    # The scores fall, from one that selects nobody to a last one that no score reaches down to.
    scores = np.r_[served.ranking.thresholds.clip(0, 1), -1]
    shares = (served.ranking.clicks + served.ranking.non_clicks) / served.total_weight
    places = np.unique(shares.searchsorted(_BUDGETS + 1e-9) - 1)
    budgets = {_roundest(scores[place], scores[place + 1]) for place in places}
    # Where clicks are rare, even steps would jump over all the scores at once.
    is_rare = card.evaluation.baseline.click_rate < _RARE_CLICKS
    stops = budgets if is_rare else (np.arange(101) / 100).tolist()
    held_out = holdout.ranking
    held_out_shares = (held_out.clicks + held_out.non_clicks) / holdout.total_weight

    rising = np.ascontiguousarray(served.ranking.thresholds[::-1])
    held_out_counts = [np.ascontiguousarray(c) for c in (held_out.clicks, held_out.non_clicks)]

    def cut(threshold: float) -> dict[str, float]:
        """Returns a threshold's figures, from the same share of the likeliest held-out rows."""
        place = len(shares) - 1 - int(rising.searchsorted(threshold))
        tp, fp = (
            float(np.interp(shares[place], held_out_shares, counts)) for counts in held_out_counts
        )
        return {
            "threshold": threshold,
            "share": float(shares[place]),
            "next_share": float(shares[min(place + 1, len(shares) - 1)]),
            "tn": round(holdout.non_clicks - fp, 3),
            "fp": round(fp, 3),
            "fn": round(holdout.clicks - tp, 3),
            "tp": round(tp, 3),
        }

    return {
        "stops": list(map(cut, sorted({0, *stops, card.threshold}))),
        "budgets": list(map(cut, sorted(budgets))),
        "refitted": refitted,
    }


def _roundest(score: float, next_lower: float) -> float:
    """Returns a threshold that takes in `score` but not the next, in 4 digits if those do."""
    floors = (float(Context(n, ROUND_FLOOR).create_decimal(float(score))) for n in range(4, 17))
    return next((floor for floor in floors if floor > next_lower), float(score))
