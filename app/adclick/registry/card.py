"""The model card: all that is known of a version, and enough to score without its pipeline."""

import hashlib
import json
import math
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Literal, Self

from adclick.evaluation.drift import Histogram
from adclick.evaluation.metrics import Costs, Evaluation, Method, evaluate
from adclick.evaluation.scores import Scores
from adclick.model.inputs import Feature, FeatureSpec, Target
from adclick.model.names import column_key
from adclick.model.pipeline import Solver
from adclick.model.record import Record
from adclick.model.scorer import Parameters, odds
from adclick.model.terms.line import Scaler
from adclick.text import counted, percent

FORMAT = 2
DEMO_VERSION, DEMO_FILE = "demo", "generated-visitors.csv"

ThresholdSource = Literal["default", "click_rate", "given", "cost", "f1"]


class RowCounts(Record):
    read: int
    skipped: int
    train: int
    test: int


class DataSource(Record):
    name: str
    sha256: str | None
    clicks: int
    non_clicks: int
    empty_cells: dict[str, int]


class Training(Record):
    test_size: float
    seed: int
    time_column: str | None
    group_column: str | None = None
    impressions_column: str | None = None
    plain: bool = False
    # From `retrain`: earlier feedback was left out, since tastes had changed.
    since: datetime | None = None
    scaler: Scaler
    solver: Solver
    negative_sample_rate: float
    loss_by_epoch: list[float]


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

    def per_step(self) -> list[float | None]:
        """The odds ratio and its interval for a change of `step`, rather than of 1."""
        ratios = self.odds_ratio, self.ci_low, self.ci_high
        return [odds(math.log(ratio) * self.step) if ratio else None for ratio in ratios]


class Card(Record):
    format: int = FORMAT
    version: str
    created_at: datetime
    threshold: float
    threshold_source: ThresholdSource
    threshold_note: str
    costs: Costs | None
    features: list[Feature]
    target: Target
    data: DataSource
    rows: RowCounts
    training: Training
    evaluation: Evaluation
    effects: list[Effect]
    notes: list[str]
    parameters: Parameters
    # What each feature adds to the log-odds, averaged over the training rows.
    average_parts: dict[str, float]
    histograms: dict[str, Histogram]
    libraries: dict[str, str]
    checksums: dict[str, str]

    @cached_property
    def contract(self) -> str:
        return contract(self.features, self.target)

    @property
    def nullable(self) -> list[str]:
        return [feature.name for feature in self.features if feature.accepts_null]

    @property
    def is_demo(self) -> bool:
        return (self.version, self.data.name) == (DEMO_VERSION, DEMO_FILE)

    def rounded(self) -> Self:
        """For callers: it holds no visitor's exact value, and gives the same probabilities."""
        terms, parts, intercept = [], dict(self.average_parts), self.parameters.intercept
        for term in self.parameters.terms:
            shown, shift = term.rounded()
            terms.append(shown)
            parts[term.inputs[0]] -= shift
            intercept += shift
        changes = {
            "features": [feature.rounded() for feature in self.features],
            "parameters": Parameters(intercept=intercept, terms=terms),
            "average_parts": parts,
            "histograms": {name: bins.rounded() for name, bins in self.histograms.items()},
        }
        return self.model_copy(update=changes)

    def row_summary(self) -> str:
        data, rows = self.data, self.rows
        total, table = data.clicks + data.non_clicks, counted(rows.read - rows.skipped, "row")
        if self.training.impressions_column:
            table = f"{counted(total, 'impression')} in {table}"
        return (
            f"Of {table}, {data.clicks:,} clicked ({percent(data.clicks / total)}) and "
            f"{data.non_clicks:,} did not. {counted(rows.train, 'row')} trained the model and "
            f"{rows.test:,} were held out."
        )

    def evaluate(self, scores: Scores, threshold: float, method: Method) -> Evaluation:
        found = evaluate(scores, threshold, method, self.evaluation.baseline.click_rate, self.costs)
        # A live prediction is made before its outcome, so nothing can give that away.
        return found if method == "live" else found.suspecting(self.evaluation.verdict.suspects)


def contract(features: Sequence[FeatureSpec], target: Target) -> str:
    """Equal for models that take the same requests and predict the same outcome.

    Recorded predictions store it, so a change here needs a migration.
    """
    inputs = sorted((feature.name, feature.kind) for feature in features)
    outcome = column_key(target.column), target.positive
    return hashlib.sha256(json.dumps([inputs, outcome]).encode()).hexdigest()[:16]
