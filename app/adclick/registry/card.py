"""The model card: all that is known of a version, and enough to score without its pipeline."""

import hashlib
import json
import math
from collections.abc import Sequence
from datetime import date, datetime
from functools import cached_property
from typing import Literal, NamedTuple, Self

from pydantic import Field

from adclick.evaluation.drift import Histogram
from adclick.evaluation.metrics import Costs, Evaluation, Method, evaluate
from adclick.evaluation.scores import Scores
from adclick.evaluation.spending import Spending
from adclick.evaluation.uncertainty import Interval
from adclick.model.inputs import Feature, FeatureSpec, Target
from adclick.model.names import column_key
from adclick.model.record import Record
from adclick.model.scorer import Parameters, odds
from adclick.model.terms.line import Scaler
from adclick.registry.pipeline import Solver

# The card's file, in a version's folder.
CARD = "model.json"
FORMAT = 4
DEMO_VERSION = "demo"
DEMO_FILE = "generated-visitors.csv"
# `/rank` starts from a click rate of about 5%, until the first few reports of feedback replace it.
BLANK_LOG_ODDS = -3.0

ThresholdSource = Literal["default", "click_rate", "given", "cost", "f1"]


class Coverage(Record):
    """The counts in an export's rows, where they fall short of the export's own total."""

    impressions: float
    clicks: float
    total_impressions: float
    total_clicks: float


class RowCounts(Record):
    # Totals are neither read nor skipped.
    read: int
    skipped: int
    train: int
    test: int
    # The skipped rows and the totals, by a reason that can follow their number: "with no outcome".
    left_out: dict[str, int] = Field(default_factory=dict)
    coverage: Coverage | None = None


class Period(Record):
    first: date
    last: date


class DataSource(Record):
    name: str
    sha256: str | None
    clicks: int
    non_clicks: int
    empty_cells: dict[str, int]
    # The table's header for each feature, where that is not the feature's `column`.
    columns: dict[str, str] = Field(default_factory=dict)
    # By category: the table's other spellings of its levels and of an empty cell, which SQL needs.
    spellings: dict[str, list[str]] = Field(default_factory=dict)
    # Where the target counts clicks: the table's columns that count conversions.
    conversion_columns: list[str] = Field(default_factory=list)
    # The days that an export's rows are dated.
    period: Period | None = None
    # Whether the target counts different things in different rows, as Meta's "Results" may.
    mixes_results: bool = False
    # Whether it may do so unseen, since the table does not say what each row counts.
    lacks_result_kinds: bool = False


class Training(Record):
    test_size: float
    seed: int
    time_column: str | None
    group_column: str | None = None
    impressions_column: str | None = None
    plain: bool = False
    # Whether the saved model was fitted again with the test rows, after its test.
    refitted: bool = False
    # `retrain` sets these: the version that it updated, the end of the feedback that it has learned
    # from, and the time at which tastes changed within that feedback, if they did.
    builds_on: str | None = None
    learned_until: datetime | None = None
    since: datetime | None = None
    # Whether `retrain` took no more than the overall click rate from the feedback.
    rate_only: bool = False
    # Whether the version in `builds_on` was blank.
    from_blank: bool = False
    scaler: Scaler
    solver: Solver
    negative_sample_rate: float
    loss_by_epoch: list[float] = Field(default_factory=list)

    @property
    def is_plain(self) -> bool:
        """Tells whether the model is plain. SGD implies that, though format 1 does not say so."""
        return self.plain or self.solver == "sgd"


class OddsRatio(NamedTuple):
    """An odds ratio with its 95% interval. A figure that is unknown, or too large, is None."""

    ratio: float | None
    low: float | None
    high: float | None


class Effect(Record):
    """One term of the unpenalised fit. `ci_low` and `ci_high` bound the odds ratio."""

    term: str
    baseline: str | None = None
    # The change in the user's units that `sentence` speaks of.
    step: float = 1
    coefficient: float | None = None
    std_error: float | None = None
    p_value: float | None = None
    odds_ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    sentence: str | None = None
    note: str | None = None

    def per_step(self) -> OddsRatio:
        """Returns the odds ratio and its interval for a change of `step`, rather than of 1."""

        def raised(ratio: float | None) -> float | None:
            return odds(math.log(ratio) * self.step) if ratio else None

        return OddsRatio(raised(self.odds_ratio), raised(self.ci_low), raised(self.ci_high))

    def as_worded(self) -> OddsRatio:
        """Returns `per_step`, inverted where `sentence` is, so that the ratio is at least 1."""
        found = self.per_step()
        lowers_odds = self.coefficient is not None and self.coefficient < 0
        if not lowers_odds:
            return found

        def inverse(ratio: float | None) -> float | None:
            return 1 / ratio if ratio else None

        return OddsRatio(inverse(found.ratio), low=inverse(found.high), high=inverse(found.low))


class Segment(Record):
    """Rows of the table that share a level, a range, or a pair of those."""

    name: str
    rows: int
    impressions: int
    click_rate: float
    interval: Interval


class Definition(Record):
    """All that it takes to score: what a model takes, what it adds up, and where it cuts.

    A blank version has no more than this.
    """

    format: int = FORMAT
    version: str
    created_at: datetime
    features: list[Feature]
    target: Target
    parameters: Parameters
    threshold: float
    costs: Costs | None = None
    # The lineage of the earlier version, where this one descends from it by `declare`.
    inherited_key: str | None = None
    # The `ModelFolder.namespace` of the folder that holds this version. No card stores it.
    namespace: str = Field(default="", exclude=True)

    @cached_property
    def feedback_key(self) -> str:
        """Returns the key that recorded rows carry. Each version that has it learns from them."""
        return self.namespace + self.lineage

    @property
    def lineage(self) -> str:
        """Returns what the versions of one folder have in common where they share their rows."""
        return self.inherited_key or self.contract

    @cached_property
    def contract(self) -> str:
        return contract(self.features, self.target)

    @property
    def is_generated(self) -> bool:
        """Tells whether the model learned from the demo's generated visitors alone."""
        return False

    @property
    def nullable(self) -> list[str]:
        """Returns the names of the features that accept an empty cell."""
        return [feature.name for feature in self.features if feature.accepts_null]


class Card(Definition):
    """A model with the record of its training."""

    threshold_source: ThresholdSource
    threshold_note: str
    data: DataSource
    rows: RowCounts
    training: Training
    evaluation: Evaluation
    effects: list[Effect]
    notes: list[str]
    # What each feature adds to the log-odds, averaged over the training rows.
    average_parts: dict[str, float]
    # The standard deviation of each of those parts. Format 1 has neither this nor the segments.
    sway: dict[str, float] = Field(default_factory=dict)
    segments: list[Segment] = Field(default_factory=list)
    spending: Spending | None = None
    histograms: dict[str, Histogram]
    libraries: dict[str, str]
    checksums: dict[str, str]

    @property
    def known_until(self) -> datetime:
        """Returns the time from which feedback is new. A table may have held any older row."""
        return self.training.learned_until or self.created_at

    @property
    def is_generated(self) -> bool:
        return self.data.name == DEMO_FILE

    @property
    def is_demo(self) -> bool:
        return self.version == DEMO_VERSION and self.is_generated

    @property
    def click_rate(self) -> float:
        """Returns the click rate among all visitors, even where the rows were only some of them."""
        if self.training.builds_on:
            return self.evaluation.baseline.click_rate
        non_clicks = self.data.non_clicks / self.training.negative_sample_rate
        return self.data.clicks / (self.data.clicks + non_clicks)

    def by_sway(self) -> list[Feature]:
        """Returns the features, with those that move the log-odds most first."""
        return sorted(self.features, key=lambda feature: -self.sway.get(feature.name, 0))

    def rounded(self) -> Self:
        """Returns a card for callers: the same probabilities, but no visitor's exact value."""
        terms = []
        parts = dict(self.average_parts)
        intercept = self.parameters.intercept
        for term in self.parameters.terms:
            # What a rounded term no longer adds moves to the intercept.
            shown, shift = term.rounded()
            terms.append(shown)
            parts[term.inputs[0]] -= shift
            intercept += shift
        changes = {
            "features": [feature.rounded() for feature in self.features],
            "parameters": Parameters(intercept=intercept, terms=terms),
            "average_parts": parts,
            # A segment in which all click, or none does, would reveal each member's outcome.
            "segments": [],
            "spending": None,
            "histograms": {name: bins.rounded() for name, bins in self.histograms.items()},
        }
        return self.model_copy(update=changes)

    def evaluate(self, scores: Scores, threshold: float, method: Method) -> Evaluation:
        """Measures scored rows against this model's baseline, and with its costs."""
        training_rate = self.evaluation.baseline.click_rate
        evaluation = evaluate(scores, threshold, method, training_rate, self.costs)
        if method == "live":  # Such a prediction precedes its outcome, so nothing gives that away.
            return evaluation
        return evaluation.suspecting(self.evaluation.verdict.suspects)


def contract(features: Sequence[FeatureSpec], target: Target) -> str:
    """Returns a hash that is equal for models that take the same requests and have the same target.

    Recorded predictions store it, so a change here needs a migration.
    """
    inputs = sorted((feature.name, feature.kind) for feature in features)
    outcome = column_key(target.column), target.positive
    text = json.dumps([inputs, outcome])
    return hashlib.sha256(text.encode()).hexdigest()[:16]
