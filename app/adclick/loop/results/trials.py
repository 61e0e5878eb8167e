"""An A/B trial: its two saved models and its two arms compared, and the result in words."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from adclick.evaluation.metrics import Costs
from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import NEGLIGIBLE_GAIN, Interval, anytime_margin
from adclick.evaluation.wording import Rows
from adclick.model.arrays import Floats
from adclick.model.record import Record
from adclick.text import counted, figure, percent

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


Measure = Literal["clicks", "value", "profit"]


class Requests(NamedTuple):
    """An arm's requests. Those with equal counts share an entry, and a batch is one request."""

    repeats: Floats
    visitors: Floats
    shown: Floats
    clicks: Floats
    # The total value of the request's clicks.
    value: Floats


class Arm(Record):
    version: str
    visitors: int = Field(description="The recorded predictions whose click window has passed.")
    impressions: int = Field(description="Those of them with feedback: the ads shown.")
    clicks: int
    click_rate: float | None = Field(description="For each ad shown, so it decides nothing.")
    shown_per_visitor: float | None
    clicks_per_visitor: float | None
    won_per_visitor: float | None = Field(description="In the trial's measure.")


class Arms(Record):
    arms: tuple[Arm, Arm] = Field(description="The current version, then the one on trial.")
    measure: Measure = Field(description="Profit where costs are known, or value where given.")
    difference: float | None = Field(description="The second won_per_visitor less the first.")
    interval: Interval | None = Field(description="Of the difference, at 95% over all looks.")
    models: Duel | None = Field(None, description="The two saved models on the same rows.")


def compare_arms(requests: Mapping[str, Requests], costs: Costs | None, has_values: bool) -> Arms:
    """Compares the current version with the second."""
    cost = costs.impression_cost if costs else 0
    won = [arm.value - cost * arm.shown for arm in requests.values()]
    old, new = map(_arm, requests, requests.values(), won)
    difference = interval = None
    if old.won_per_visitor is not None and new.won_per_visitor is not None:
        difference = new.won_per_visitor - old.won_per_visitor
        margin = _margin(list(requests.values()), won)
        if margin:
            interval = difference - margin, difference + margin
    measure: Measure = "profit" if costs else "value" if has_values else "clicks"
    return Arms(arms=(old, new), measure=measure, difference=difference, interval=interval)


def _arm(version: str, requests: Requests, won: Floats) -> Arm:
    visitors, shown, clicks = (
        int(requests.repeats @ counts)
        for counts in (requests.visitors, requests.shown, requests.clicks)
    )
    return Arm(
        version=version,
        visitors=visitors,
        impressions=shown,
        clicks=clicks,
        click_rate=clicks / shown if shown else None,
        shown_per_visitor=shown / visitors if visitors else None,
        clicks_per_visitor=clicks / visitors if visitors else None,
        won_per_visitor=requests.repeats @ won / visitors if visitors else None,
    )


def _margin(arms: list[Requests], won: list[Floats]) -> float | None:
    """Returns half the interval's width, or None before a click and two requests in each arm.

    It takes the larger of two cluster-robust variances. The pooled one is right for equal arms,
    however few requests one has had. The arms' own is right where one varies more than the other.
    """
    both = Requests(*map(np.concatenate, zip(*arms, strict=True)))
    if min(arm.repeats.sum() for arm in arms) < 2 or not both.repeats @ both.value:
        return None
    squares = _surplus(both, np.concatenate(won)) ** 2
    if not squares.any():
        return None
    pooled_per_visitor = float(both.repeats @ squares / (both.repeats @ both.visitors))
    usual_click = float(both.repeats @ both.value / (both.repeats @ both.clicks))
    pooled_variance = own_variance = 0.0
    for arm, arm_won in zip(arms, won, strict=True):
        visitors = float(arm.repeats @ arm.visitors)
        pooled_variance += pooled_per_visitor / visitors
        # One more click is added, since an arm that has had none would otherwise look certain.
        own_squares = float(arm.repeats @ _surplus(arm, arm_won) ** 2) + usual_click**2
        own_variance += own_squares / visitors**2
    # Kish's formula counts the requests that the variance comes from: about the clicks of single
    # visitors, or else the largest batches.
    parts = squares / squares.max()
    events = (both.repeats @ parts) ** 2 / (both.repeats @ parts**2)
    return anytime_margin(math.sqrt(max(pooled_variance, own_variance)), float(events))


def _surplus(requests: Requests, won: Floats) -> Floats:
    """Returns what each request won beyond the average for as many visitors."""
    average = requests.repeats @ won / (requests.repeats @ requests.visitors)
    return np.asarray(won - average * requests.visitors)


def trial_findings(arms: Arms) -> list[str]:
    """Returns what a trial shows. A saved model that is worse comes first."""
    of_arms = _arm_findings(arms)
    if arms.models is None:
        return of_arms
    current, tried = (arm.version for arm in arms.arms)
    of_models = _model_finding(arms.models, tried, current)
    return [of_models, *of_arms] if arms.models.result == "worse" else [*of_arms, of_models]


def _model_finding(duel: Duel, tried: str, current: str) -> str:
    claim = {
        "better": "predicts clicks better than",
        "not_shown": "is not shown to differ from",
        "worse": "predicts clicks worse than",
    }[duel.result]
    gain = duel.log_loss
    condition = ""
    if gain.result != duel.result:
        gain = duel.ranking
        condition = ", with both set to their click rate"
    interval = " to ".join(figure(end, 2) for end in gain.interval)
    finding = (
        f"{tried}'s saved model {claim} {current}'s. On the same {counted(duel.rows, 'impression')}"
        f"{condition}, its gain in log loss is {figure(gain.gain, 2)} (95%: {interval})."
    )
    if duel.result == "worse":
        finding += " /rank can learn its way around that, but /predict and scored files cannot."
    return finding


def _arm_findings(arms: Arms) -> list[str]:
    if arms.difference is None or not arms.interval:
        return ["There are too few requests or clicks yet to compare them."]
    low, high = arms.interval
    finding = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
    difference, lowest, highest = map(_signed_per_hundred, (arms.difference, low, high))
    unit = "clicks" if arms.measure == "clicks" else f"in {arms.measure}"
    findings = [
        f"{arms.arms[1].version} is {finding}: the difference is {difference} {unit} for each 100 "
        f"visitors (95%: {lowest} to {highest})."
    ]
    if arms.measure != "profit":
        findings += ["Showing an ad counts as free, since neither version was trained with costs."]
    return findings


def trial_table(arms: Arms) -> Rows:
    in_money = arms.measure != "clicks"
    rows = [["Version", "Visitors", "Shown an ad", "Clicked"]]
    if in_money:
        rows[0].append(f"{arms.measure.capitalize()} for each 100")
    for arm in arms.arms:
        shares = percent(arm.shown_per_visitor), percent(arm.clicks_per_visitor)
        rows.append([arm.version, f"{arm.visitors:,}", *shares])
        if in_money:
            rows[-1].append(figure(arm.won_per_visitor and 100 * arm.won_per_visitor))
    return rows


def _signed_per_hundred(per_visitor: float) -> str:
    return f"{'+' if per_visitor >= 0 else ''}{figure(100 * per_visitor, 3)}"
