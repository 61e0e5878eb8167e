"""A trial's two saved models, scored on the same rows.

The arms of a trial can tie though one model is bad, since `/rank` corrects both by the feedback.
`/predict` does not, so the models are also compared by their paired log loss.
"""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import NEGLIGIBLE_GAIN, Interval, anytime_margin
from adclick.model.record import Record

Result = Literal["better", "not_shown", "worse"]


class Gain(Record):
    result: Result
    gain: float = Field(description="The current model's log loss less the tried one's.")
    interval: Interval = Field(description="Of the gain, at 95% over all looks together.")


class Duel(Record):
    rows: int = Field(description="The trial's first impressions, of both arms.")
    result: Result = Field(description="Of the tried model: worse where either gain says so.")
    log_loss: Gain
    ranking: Gain = Field(description="The same, with both models set to these rows' click rate.")


def compare_models(tried: Scores, current: Scores) -> Duel | None:
    """Compares two models' scores of the same rows. It takes a click and a non-click."""
    if not (tried.clicks and tried.non_clicks):
        return None
    log_loss = _gain(tried, current)
    # A model that is nearer to the overall rate can win in log loss with every taste inverted.
    ranking = _gain(tried.at_the_true_rate(), current.at_the_true_rate())
    result = "worse" if ranking.result == "worse" else log_loss.result
    return Duel(rows=len(tried.clicked), result=result, log_loss=log_loss, ranking=ranking)


def _gain(tried: Scores, current: Scores) -> Gain:
    gains = current.losses - tried.losses
    gain = float(gains.mean())
    # While clicks are few, the gains may vary less than they will. So the variance is at least what
    # the models expect: p (1 - p) d² for a row with the mean probability p, and log-odds d apart.
    chances = (tried.probabilities + current.probabilities) / 2
    apart = tried.log_odds - current.log_odds
    variance = max(gains.var(), np.mean(chances * (1 - chances) * apart**2))
    standard_error = math.sqrt(variance / len(gains))
    margin = anytime_margin(standard_error, events=min(tried.clicks, tried.non_clicks))
    result: Result = "not_shown"
    if abs(gain) - margin > NEGLIGIBLE_GAIN * current.losses.mean():
        result = "better" if gain > 0 else "worse"
    return Gain(result=result, gain=gain, interval=(gain - margin, gain + margin))
