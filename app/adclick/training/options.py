"""What the user asked of a training run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationError

from adclick.errors import AdclickError, option
from adclick.evaluation.metrics import Costs
from adclick.model.inputs import FeatureSpec, Target
from adclick.model.pipeline import Solver
from adclick.model.terms.line import Scaler
from adclick.registry.card import Definition
from adclick.text import quoted

# A number, a break-even point, a rule, or None to leave it to the click rate.
ThresholdChoice = float | Costs | Literal["f1"] | None


@dataclass(frozen=True)
class TrainingOptions:
    # With none, training takes the default pair, or else chooses among all but `exclude`.
    features: list[FeatureSpec] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    target: Target = field(default_factory=Target)
    names_target: bool = False
    time_column: str | None = None
    group: str | None = None
    impressions: str | None = None
    spend: str | None = None
    test_size: float = 0.2
    seed: int = 0
    max_rows: int | None = None
    threshold: ThresholdChoice = None
    negative_sample_rate: float = 1
    baselines: dict[str, str] = field(default_factory=dict)
    scaler: Scaler = "standard"
    solver: Solver = "lbfgs"
    plain: bool = False
    # Features that go on accepting null though the table has no gap in them, for callers' sake.
    keep_nullable: list[str] = field(default_factory=list)

    @property
    def is_plain(self) -> bool:
        return self.plain or self.solver == "sgd"

    def for_the_callers_of(self, model: Definition) -> Self:
        """These options, for a model that takes every request that an earlier one does."""
        optional = {feature.name for feature in model.features if feature.optional}
        features = [spec.replacing(optional=spec.name in optional) for spec in self.features]
        return replace(self, features=features, keep_nullable=self.keep_nullable + model.nullable)

    def __post_init__(self) -> None:
        if not 0 <= self.test_size < 1:
            raise AdclickError(
                f"{option('test_size')} is a share, from 0 to below 1: 0.2 tests on a fifth."
            )
        if not 0 <= self.seed < 2**32:
            raise AdclickError(f"{option('seed')} must be from 0 to {2**32 - 1}.")
        if not 1e-6 <= self.negative_sample_rate <= 1:
            raise AdclickError(
                f"{option('negative_sample_rate')} is the share of non-clicks that the table "
                "kept: from 0.000001 to 1."
            )
        if self.features and self.exclude:
            raise AdclickError(
                f"{option('exclude')} is for when adclick chooses the columns. Where you name "
                "them, just leave one out."
            )
        categories = [feature.name for feature in self.features if feature.kind == "categorical"]
        for name in self.baselines.keys() - categories if self.features else ():
            raise AdclickError(
                f"{option('baseline')} names {quoted(name)}, which is not a categorical feature "
                f"({', '.join(categories) or 'there is none'})."
            )


_adapter = cache(TypeAdapter)


def checked(keyword: str, value: object, kind: Any) -> Any:
    """The value as that type. A caller in Python may pass anything."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise AdclickError(f"{option(keyword)}: {error.errors()[0]['msg']}.") from None


def parse_threshold(
    threshold: float | str | None, click_value: float | None, impression_cost: float | None
) -> ThresholdChoice:
    if click_value is None and impression_cost is None:
        if threshold is None:
            return None
        if str(threshold).lower() == "f1":
            return "f1"
        try:
            number = float(threshold)
        except (TypeError, ValueError):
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
    click_value = float(checked("click_value", click_value, float))
    impression_cost = float(checked("impression_cost", impression_cost, float))
    if not 0 <= impression_cost < click_value < 1e15:
        raise AdclickError(
            f"{cost} must be at least 0 and below {value}, or no ad can pay. "
            "It is the cost of one impression, not of a thousand."
        )
    return Costs(click_value=click_value, impression_cost=impression_cost)


def parse_baselines(pairs: Sequence[str]) -> dict[str, str]:
    if any("=" not in pair for pair in pairs):
        raise AdclickError(f"{option('baseline')} takes NAME=LEVEL, as in day=weekend.")
    return dict(pair.split("=", 1) for pair in pairs)
