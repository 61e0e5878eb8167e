"""The recipe for a model, which comes from a user's options or from an earlier model."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from adclick.errors import AdclickError, option
from adclick.evaluation.metrics import Costs
from adclick.model.inputs import FeatureSpec, Target
from adclick.model.names import snake_case
from adclick.options import TrainingOptions
from adclick.registry.card import Card, Training
from adclick.tables.columns.outcome import choose_target
from adclick.text import quoted

# The decision threshold, which is chosen apart from the fit and never on the test rows.

# A choice is a number, costs to break even on, the F1 rule, or None to go by the click rate.
ThresholdChoice = float | Costs | Literal["f1"] | None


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


def chosen_by_user(card: Card) -> float | Costs | None:
    return card.threshold if card.threshold_source == "given" else card.costs


@dataclass(frozen=True)
class Recipe:
    features: Sequence[FeatureSpec]
    # This says how the model is fitted and tested, and goes on its card.
    training: Training
    # These features accept null, since the rows have gaps there or callers count on it.
    nullable: Collection[str] = ()
    target: Target = field(default_factory=Target)
    threshold: ThresholdChoice = None
    # For each category's name, the level that its effects are compared with.
    baselines: Mapping[str, str] = field(default_factory=dict)


def training_of(options: TrainingOptions, **facts: Any) -> Training:
    """Returns what a card keeps of the options, with these further `facts` of the run."""
    same = {name: value for name, value in vars(options).items() if name in Training.model_fields}
    renamed = {"plain": options.is_plain, "impressions_column": options.impressions}
    return Training(**same | renamed | facts)


def target_of(options: TrainingOptions) -> Target:
    return choose_target(options.target or Target().column, options.positive)


def baselines_of(options: TrainingOptions, features: Sequence[FeatureSpec]) -> dict[str, str]:
    """Reads each NAME=LEVEL, in which a category's column may stand for its name."""
    categories, baselines = [f for f in features if f.kind == "categorical"], {}
    names = {snake_case(f.column): f.name for f in categories}
    names |= {snake_case(f.name): f.name for f in categories}
    for pair in options.baseline or ():
        given, sign, level = pair.partition("=")
        if not sign:
            raise AdclickError(f"{option('baseline')} takes NAME=LEVEL, as in day=weekend.")
        if snake_case(given) not in names:
            raise AdclickError(
                f"{option('baseline')} names {quoted(given)}, which is not a categorical feature "
                f"({', '.join(f.name for f in categories) or 'there is none'})."
            )
        baselines[names[snake_case(given)]] = level
    return baselines
