"""The decision threshold, which is chosen apart from the fit and never on the test rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from adclick.errors import AdclickError, DataError, option
from adclick.evaluation.metrics import Costs
from adclick.evaluation.scores import Scores
from adclick.model.inputs import OutcomeWords
from adclick.options import TrainingOptions
from adclick.registry.card import Card, ThresholdSource
from adclick.text import figure, percent

# A choice is a number, costs to break even on, the F1 rule, or None to go by the click rate.
ThresholdChoice = float | Costs | Literal["f1"] | None

_RARE_CLICKS = 0.05
_FEWEST_REACHED = 0.2


@dataclass(frozen=True)
class Threshold:
    value: float
    source: ThresholdSource
    reason: str
    costs: Costs | None = None


def threshold_choice(options: TrainingOptions) -> ThresholdChoice:
    threshold = options.threshold
    click_value, impression_cost = options.click_value, options.impression_cost
    if click_value is None and impression_cost is None:
        if threshold is None:
            return None
        if threshold.lower() == "f1":
            return "f1"
        try:
            number = float(threshold)
        except ValueError:
            number = math.nan
        if not 0 <= number <= 1:
            raise AdclickError(f"{option('threshold')} takes a number from 0 to 1, or f1.")
        return number
    value, cost = option("click_value"), option("impression_cost")
    if click_value is None or impression_cost is None:
        raise AdclickError(f"{value} and {cost} go together: give both.")
    if threshold is not None:
        raise AdclickError(
            f"The costs set the threshold: give them or {option('threshold')}, not both."
        )
    if not 0 <= impression_cost < click_value < 1e15:
        raise AdclickError(
            f"{cost} must be at least 0 and below {value}, or no ad can pay. "
            "It is the cost of one impression, not of a thousand."
        )
    return Costs(click_value=click_value, impression_cost=impression_cost)


def choose_threshold(
    choice: ThresholdChoice,
    click_rate: float,
    of_clicks: Scores,
    out_of_fold: Callable[[], Scores],
    words: OutcomeWords,
) -> Threshold:
    """Returns the threshold and its reason. `of_clicks` scores the clicks that were trained on."""
    if isinstance(choice, Costs):
        return Threshold(
            choice.impression_cost / choice.click_value,
            "cost",
            f"where an impression that costs {figure(choice.impression_cost)} breaks even on "
            f"{words.one} worth {figure(choice.click_value)}",
            choice,
        )
    if choice == "f1":
        return Threshold(
            _best_f1(out_of_fold()), "f1", "the best F1 in cross-validation of the training rows"
        )
    if choice is not None:
        return Threshold(choice, "given", "as chosen")
    if click_rate < _RARE_CLICKS:
        return Threshold(
            click_rate,
            "click_rate",
            f"the {words.rate}: where that is only {percent(click_rate)}, 0.5 would select next "
            "to nobody",
        )
    reached = of_clicks.mean(of_clicks.probabilities >= 0.5) or 0
    if reached < _FEWEST_REACHED and click_rate < 0.5:
        reason = f"the {words.rate}: 0.5 would reach only {percent(reached)} of {words.those}"
        return Threshold(click_rate, "click_rate", reason)
    return Threshold(0.5, "default", "the default")


def chosen_by_user(card: Card) -> float | Costs | None:
    return card.threshold if card.threshold_source == "given" else card.costs


def _best_f1(scores: Scores) -> float:
    if not scores.clicks:
        raise DataError(
            f"{option('threshold')} f1 needs two clicks and two non-clicks to train on."
        )
    ranking = scores.ranking
    f1 = 2 * ranking.clicks / (ranking.clicks + ranking.non_clicks + scores.clicks)
    return float(ranking.thresholds[np.argmax(f1)])
