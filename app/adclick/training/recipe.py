"""The recipe for a model, which comes from a user's options or from an earlier model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from adclick.errors import AdclickError, option
from adclick.model.inputs import FeatureSpec, Target
from adclick.model.names import snake_case
from adclick.options import TrainingOptions
from adclick.registry.card import Training
from adclick.tables.columns.outcome import choose_target
from adclick.text import quoted
from adclick.training.threshold import ThresholdChoice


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
