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

# A choice is a number, costs to break even on, the F1 rule, or None to go by the click rate.
ThresholdChoice = float | Costs | Literal["f1"] | None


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
    renamed = {"impressions_column": options.impressions}
    training = Training(**same | renamed | facts)
    # The card says "plain" even where only the solver implies it.
    return training.replacing(plain=training.is_plain)


def target_of(options: TrainingOptions) -> Target:
    return choose_target(options.target or Target().column, options.positive)


def baselines_of(options: TrainingOptions, features: Sequence[FeatureSpec]) -> dict[str, str]:
    """Reads each NAME=LEVEL, in which a category's column may stand for its name."""
    categories = [feature for feature in features if feature.kind == "categorical"]
    names = {snake_case(category.column): category.name for category in categories}
    names |= {snake_case(category.name): category.name for category in categories}
    baselines = {}
    for pair in options.baseline or ():
        given, sign, level = pair.partition("=")
        if not sign:
            raise AdclickError(f"{option('baseline')} takes NAME=LEVEL, as in day=weekend.")
        name = names.get(snake_case(given))
        if name is None:
            known = ", ".join(category.name for category in categories)
            raise AdclickError(
                f"{option('baseline')} names {quoted(given)}, which is not a categorical feature "
                f"({known or 'there is none'})."
            )
        baselines[name] = level
    return baselines


def threshold_choice(options: TrainingOptions) -> ThresholdChoice:
    """Returns how the options set the threshold, and refuses those that contradict each other."""
    if options.click_value is not None or options.impression_cost is not None:
        return _costs(options)
    if options.threshold is None:
        return None
    if options.threshold.lower() == "f1":
        return "f1"
    try:
        number = float(options.threshold)
    except ValueError:
        number = math.nan
    if not 0 <= number <= 1:
        raise AdclickError(f"{option('threshold')} takes a number from 0 to 1, or f1.")
    return number


def _costs(options: TrainingOptions) -> Costs:
    value_option = option("click_value")
    cost_option = option("impression_cost")
    if options.click_value is None or options.impression_cost is None:
        raise AdclickError(f"{value_option} and {cost_option} go together: give both.")
    if options.threshold is not None:
        raise AdclickError(
            f"The costs set the threshold: give them or {option('threshold')}, not both."
        )
    if not 0 <= options.impression_cost < options.click_value < 1e15:
        raise AdclickError(
            f"{cost_option} must be at least 0 and below {value_option}, or no ad can pay. "
            "It is the cost of one impression, not of a thousand."
        )
    return Costs(click_value=options.click_value, impression_cost=options.impression_cost)


def chosen_by_user(card: Card) -> float | Costs | None:
    """Returns the threshold or the costs that a user gave this model, which its successors keep."""
    return card.threshold if card.threshold_source == "given" else card.costs
