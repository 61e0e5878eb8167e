"""An A/B trial: its two saved models and its two arms compared, and the result in words.

The arms are compared by what each won per visitor. They can tie though one model is bad, since
`/rank` corrects both by the feedback. `/predict` does not, so the two saved models also meet in a
duel: a comparison of their log losses on the same rows.

People look at a running trial again and again, so each interval holds over all looks together.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from adclick.evaluation.metrics import Costs
from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import NEGLIGIBLE_GAIN, Interval, anytime_margin
from adclick.evaluation.wording import Rows
from adclick.loop.results.strata import Strata, told_the_placements
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import OutcomeWords
from adclick.model.record import Record
from adclick.text import counted, figure, percent

Result = Literal["better", "not_shown", "worse"]
Measure = Literal["clicks", "value", "profit"]


class Gain(Record):
    result: Result
    gain: float = Field(description="The current model's log loss less the tried one's.")
    interval: Interval = Field(description="Of the gain, at 95% over all looks together.")


class Duel(Record):
    rows: int = Field(description="The trial's first impressions, of both arms.")
    result: Result = Field(description="Of the tried model: worse where either gain says so.")
    log_loss: Gain
    ranking: Gain = Field(description="The same, with both models set to these rows' click rate.")


def compare_models(tried: Scores, current: Scores, strata: Strata | None = None) -> Duel | None:
    """Compares two models' scores of the same rows. It takes a click and a non-click."""
    if not (tried.clicks and tried.non_clicks):
        return None
    if strata:
        tried = told_the_placements(tried, strata)
        current = told_the_placements(current, strata)
    log_loss = _gain(tried, current)
    # A model that is nearer to the overall rate can win in log loss with every taste inverted.
    ranking = _gain(tried.at_the_true_rate(), current.at_the_true_rate())
    result = "worse" if ranking.result == "worse" else log_loss.result
    return Duel(rows=len(tried.clicked), result=result, log_loss=log_loss, ranking=ranking)


def _gain(tried: Scores, current: Scores) -> Gain:
    """Returns the mean of the paired differences in log loss."""
    gains = current.losses - tried.losses
    gain = float(gains.mean())

    people = np.arange(len(gains)) if tried.groups is None else tried.groups
    # While clicks are few, the differences may vary less than they will. So the largest counts.
    variance = max(
        gains.var(),
        _expected_variance(tried, current),
        _cluster_robust_variance(gains - gain, people),
    )
    standard_error = math.sqrt(variance / len(gains))
    clickers = len(np.unique(people[tried.clicked]))
    others = len(np.unique(people[~tried.clicked]))
    margin = anytime_margin(standard_error, events=min(clickers, others))

    negligible = NEGLIGIBLE_GAIN * current.losses.mean()
    result: Result = "not_shown"
    if abs(gain) - margin > negligible:
        result = "better" if gain > 0 else "worse"
    return Gain(result=result, gain=gain, interval=(gain - margin, gain + margin))


def _expected_variance(tried: Scores, current: Scores) -> float:
    """Returns the variance that the models themselves expect of a difference in log loss.

    It is the mean of p (1 - p) d², for their mean probability p and log-odds that are d apart.
    """
    probabilities = (tried.probabilities + current.probabilities) / 2
    distances = tried.log_odds - current.log_odds
    return float(np.mean(probabilities * (1 - probabilities) * distances**2))


def _cluster_robust_variance(residuals: Floats, people: Codes) -> float:
    """Returns the variance for each row, once the residuals of each person are summed."""
    by_person = np.bincount(people, residuals)
    return float(by_person @ by_person / len(residuals))


class Units(NamedTuple):
    """An arm's independent units: its people, and its requests that name no person.

    A batch or a row of slots is one request. Units with equal sums share an entry, and each
    array has the shape (entries,).
    """

    # How many units the entry stands for.
    repeats: Floats
    visitors: Floats
    shown: Floats
    clicks: Floats
    # The total value of the unit's clicks, as the trial counts it.
    value: Floats
    # The sum of the values in its feedback, with no cap.
    revenue: Floats

    @classmethod
    def joined(cls, arms: Sequence["Units"]) -> "Units":
        fields = zip(*arms, strict=True)
        return cls(*map(np.concatenate, fields))

    def total(self, per_unit: Floats) -> float:
        """Returns the sum of a figure over all the units."""
        return float(self.repeats @ per_unit)

    def won(self, impression_cost: float) -> Floats:
        """Returns each unit's value, less the cost of its impressions."""
        return self.value - impression_cost * self.shown

    def residuals(self, impression_cost: float) -> Floats:
        """Returns what each unit won beyond the average for as many visitors."""
        won = self.won(impression_cost)
        per_visitor = self.total(won) / self.total(self.visitors)
        return won - per_visitor * self.visitors


class Arm(Record):
    version: str
    visitors: int = Field(description="The recorded predictions whose click window has passed.")
    impressions: int = Field(description="Those of them with feedback: the ads shown.")
    clicks: int
    value: float = Field(description="The sum of the values in their feedback, with no cap.")
    click_rate: float | None = Field(description="For each ad shown, so it decides nothing.")
    shown_per_visitor: float | None
    clicks_per_visitor: float | None
    won_per_visitor: float | None = Field(description="In the trial's measure.")


class Arms(Record):
    arms: tuple[Arm, Arm] = Field(description="The current version, then the one on trial.")
    measure: Measure = Field(description="Profit where costs are known, or value where given.")
    difference: float | None = Field(description="The second won_per_visitor less the first.")
    interval: Interval | None = Field(description="Of the difference, at 95% over all looks.")
    value_cap: float | None = Field(
        None, description="Where the feedback's values decide: the most that one counts for."
    )
    until: datetime | None = Field(None, description="The figures cover predictions up to then.")
    models: Duel | None = Field(None, description="The two saved models on the same rows.")


def compare_arms(units: Mapping[str, Units], costs: Costs | None, has_values: bool) -> Arms:
    """Compares two versions' units. The current version comes first."""
    cost = costs.impression_cost if costs else 0
    current, tried = (_arm(version, arm, cost) for version, arm in units.items())
    difference = None
    interval = None
    if current.won_per_visitor is not None and tried.won_per_visitor is not None:
        difference = tried.won_per_visitor - current.won_per_visitor
        margin = _margin(list(units.values()), cost)
        if margin:
            interval = (difference - margin, difference + margin)
    return Arms(
        arms=(current, tried),
        measure=_measure(costs, has_values),
        difference=difference,
        interval=interval,
    )


def _measure(costs: Costs | None, has_values: bool) -> Measure:
    if costs:
        return "profit"
    return "value" if has_values else "clicks"


def _arm(version: str, units: Units, impression_cost: float) -> Arm:
    visitors = int(units.total(units.visitors))
    shown = int(units.total(units.shown))
    clicks = int(units.total(units.clicks))
    won = units.total(units.won(impression_cost))
    return Arm(
        version=version,
        visitors=visitors,
        impressions=shown,
        clicks=clicks,
        value=units.total(units.revenue),
        click_rate=clicks / shown if shown else None,
        shown_per_visitor=shown / visitors if visitors else None,
        clicks_per_visitor=clicks / visitors if visitors else None,
        won_per_visitor=won / visitors if visitors else None,
    )


def _margin(arms: list[Units], impression_cost: float) -> float | None:
    """Returns half the interval's width, or None before a click and two units in each arm.

    It takes the larger of two cluster-robust variances, with each unit as a cluster. With e for
    a unit's residual, n for an arm's visitors and N for those of both, each arm adds

        pooled:    (Σ e² over both arms / N) / n
        unpooled:  (Σ e² over this arm) / n²

    The pooled one is right for equal arms, however few units one has had. The unpooled one is
    right where one arm varies more than the other.
    """
    if any(arm.repeats.sum() < 2 for arm in arms):
        return None
    both = Units.joined(arms)
    if not both.total(both.value):
        return None
    squares = both.residuals(impression_cost) ** 2
    if not squares.any():
        return None

    variance_per_visitor = both.total(squares) / both.total(both.visitors)
    usual_click_value = both.total(both.value) / both.total(both.clicks)
    pooled = 0.0
    unpooled = 0.0
    for arm in arms:
        visitors = arm.total(arm.visitors)
        pooled += variance_per_visitor / visitors
        sum_of_squares = arm.total(arm.residuals(impression_cost) ** 2)
        # One more click is added, since an arm that has had none would otherwise look certain.
        sum_of_squares += usual_click_value**2
        unpooled += sum_of_squares / visitors**2
    standard_error = math.sqrt(max(pooled, unpooled))
    return anytime_margin(standard_error, events=_effective_units(both, squares))


def _effective_units(units: Units, squared_residuals: Floats) -> float:
    """Counts the units that the variance comes from, by Kish's formula (Σ e²)² / Σ e⁴.

    They are about the clicks of single visitors, or else the largest batches.
    """
    scaled = squared_residuals / squared_residuals.max()
    return units.total(scaled) ** 2 / units.total(scaled**2)


def trial_findings(arms: Arms, words: OutcomeWords) -> list[str]:
    """Returns what a trial shows. A saved model that is worse comes first."""
    of_arms = _arm_findings(arms, words)
    if arms.models is None:
        return of_arms
    current, tried = (arm.version for arm in arms.arms)
    of_models = _model_finding(arms.models, tried, current, words)
    if arms.models.result == "worse":
        return [of_models, *of_arms]
    return [*of_arms, of_models]


def _model_finding(duel: Duel, tried: str, current: str, words: OutcomeWords) -> str:
    claim = {
        "better": f"predicts {words.many} better than",
        "not_shown": "is not shown to differ from",
        "worse": f"predicts {words.many} worse than",
    }[duel.result]
    gain = duel.log_loss
    condition = ""
    if gain.result != duel.result:
        gain = duel.ranking
        condition = f", with both set to their {words.rate}"
    interval = " to ".join(figure(end, 2) for end in gain.interval)
    finding = (
        f"{tried}'s saved model {claim} {current}'s. On the same {counted(duel.rows, 'impression')}"
        f"{condition}, its gain in log loss is {figure(gain.gain, 2)} (95%: {interval})."
    )
    if duel.result == "worse":
        finding += " /rank can learn its way around that, but /predict and scored files cannot."
    return finding


def _arm_findings(arms: Arms, words: OutcomeWords) -> list[str]:
    if arms.difference is None or not arms.interval:
        return [f"There are too few requests or {words.many} yet to compare them."]
    low, high = arms.interval
    if low > 0:
        finding = "better"
    elif high < 0:
        finding = "worse"
    else:
        finding = "not shown to differ"
    difference = _signed_per_hundred(arms.difference)
    lowest = _signed_per_hundred(low)
    highest = _signed_per_hundred(high)
    unit = words.many if arms.measure == "clicks" else f"in {arms.measure}"
    _, tried = arms.arms
    findings = [
        f"{tried.version} is {finding}: the difference is {difference} {unit} for each 100 "
        f"visitors (95%: {lowest} to {highest})."
    ]
    if arms.value_cap is not None:
        findings += [
            f"The values are those in the feedback. Each counts for {figure(arms.value_cap)} at "
            "most, so that no huge order decides."
        ]
    if arms.measure != "profit":
        findings += ["Showing an ad counts as free, since neither version was trained with costs."]
    return findings


def trial_table(arms: Arms, words: OutcomeWords) -> Rows:
    in_money = arms.measure != "clicks"
    header = ["Version", "Visitors", "Shown an ad", words.yes]
    if in_money:
        header.append(f"{arms.measure.capitalize()} for each 100")
    has_revenue = arms.value_cap is not None
    if has_revenue:
        header.append("All revenue")
    rows = [header]
    for arm in arms.arms:
        row = [
            arm.version,
            f"{arm.visitors:,}",
            percent(arm.shown_per_visitor),
            percent(arm.clicks_per_visitor),
        ]
        if in_money:
            won = arm.won_per_visitor
            row.append(figure(None if won is None else 100 * won))
        if has_revenue:
            row.append(f"{arm.value:,.2f}")
        rows.append(row)
    return rows


def _signed_per_hundred(per_visitor: float) -> str:
    sign = "+" if per_visitor >= 0 else ""
    return sign + figure(100 * per_visitor, 3)
