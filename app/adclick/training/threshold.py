"""Where to cut: chosen apart from the fit, and never on the test rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from adclick.errors import DataError
from adclick.evaluation.metrics import Costs
from adclick.evaluation.scores import Scores
from adclick.model.arrays import Floats
from adclick.registry.card import Card, ThresholdSource
from adclick.text import figure, percent
from adclick.training.options import ThresholdChoice

RARE_CLICKS = 0.05
FEWEST_REACHED = 0.2


@dataclass(frozen=True)
class Threshold:
    value: float
    source: ThresholdSource
    reason: str


def choose_threshold(
    choice: ThresholdChoice, click_rate: float, of_clicks: Floats, out_of_fold: Callable[[], Scores]
) -> Threshold:
    """`of_clicks` holds the probabilities that the model gives the clicks that it learned from."""
    if isinstance(choice, Costs):
        return Threshold(
            choice.impression_cost / choice.click_value,
            "cost",
            f"where an impression that costs {figure(choice.impression_cost)} breaks even on a "
            f"click worth {figure(choice.click_value)}",
        )
    if choice == "f1":
        return Threshold(
            _best_f1(out_of_fold()), "f1", "the best F1 in cross-validation of the training rows"
        )
    if choice is not None:
        return Threshold(choice, "given", "as chosen")
    if click_rate < RARE_CLICKS:
        return Threshold(
            click_rate,
            "click_rate",
            f"the click rate: where only {percent(click_rate)} click, 0.5 would select next to "
            "nobody",
        )
    if (reached := float(np.mean(of_clicks >= 0.5))) < FEWEST_REACHED and click_rate < 0.5:
        reason = f"the click rate: 0.5 would reach only {percent(reached)} of those who click"
        return Threshold(click_rate, "click_rate", reason)
    return Threshold(0.5, "default", "the default")


def chosen_by_user(card: Card) -> float | Costs | None:
    return card.threshold if card.threshold_source == "given" else card.costs


def _best_f1(scores: Scores) -> float:
    if not scores.clicks:
        raise DataError("--threshold f1 needs at least two clicks and two non-clicks to train on.")
    ranking = scores.ranking
    f1 = 2 * ranking.clicks / (ranking.clicks + ranking.non_clicks + scores.clicks)
    return float(ranking.thresholds[np.argmax(f1)])
