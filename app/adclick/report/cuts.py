"""The thresholds that the slider and a budget choose among, with what each of them selects."""

from decimal import ROUND_FLOOR, Context
from typing import Any

import numpy as np

from adclick.evaluation.scores import Scores
from adclick.model.scorer import Scorer
from adclick.registry.card import Card
from adclick.report.sample import Points

# Shares of the visitors: each tenth of a percent up to 5%, and each half from there.
_BUDGETS = np.r_[0:50, 50:1001:5] / 1000
_RARE_CLICKS = 0.1


def cuts(card: Card, scorer: Scorer, holdout: Scores, train: Points) -> dict[str, Any]:
    """The slider's stops, a cut for each budget, and whether the saved model was fitted anew.

    A threshold is always one of the saved model's, since `predict` will apply it to that model.
    """
    refitted = card.training.refitted or card.evaluation.method == "cross_validation"
    served = holdout
    if refitted:
        rows = train.table
        served = Scores(scorer.score_columns(rows.features)[0], rows.clicked, rows.weights)
    # Highest first, after one that selects nobody, and before one that no score reaches down to.
    scores = np.r_[served.ranking.thresholds.clip(0, 1), -1]
    shares = (served.ranking.clicks + served.ranking.non_clicks) / served.total_weight
    places = np.unique(shares.searchsorted(_BUDGETS + 1e-9) - 1)
    budgets = {_roundest(scores[place], scores[place + 1]) for place in places}
    # Where clicks are rare, even steps would jump over all the scores at once.
    is_rare = card.evaluation.baseline.click_rate < _RARE_CLICKS
    stops = budgets if is_rare else (np.arange(101) / 100).tolist()
    held_out = holdout.ranking
    held_out_shares = (held_out.clicks + held_out.non_clicks) / holdout.total_weight

    def cut(threshold: float) -> dict[str, float]:
        """The outcomes are those of the same share of the held-out rows, the likeliest first."""
        place = len(shares) - 1 - int(served.ranking.thresholds[::-1].searchsorted(threshold))
        tp, fp = (
            float(np.interp(shares[place], held_out_shares, counts))
            for counts in (held_out.clicks, held_out.non_clicks)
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
    """A threshold that takes in `score` but not the next, in four digits or as few more as do."""
    floors = (float(Context(n, ROUND_FLOOR).create_decimal(float(score))) for n in range(4, 17))
    return next((floor for floor in floors if floor > next_lower), float(score))
