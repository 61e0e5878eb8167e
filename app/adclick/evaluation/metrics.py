"""A model's metrics, computed in one place for the card, the service, the report and files."""

from typing import Literal, Self

import numpy as np

from adclick.evaluation.scores import ConfusionMatrix, Scores
from adclick.evaluation.uncertainty import (
    Comparison,
    Interval,
    auc_interval,
    compare,
    mean_interval,
    share_interval,
)
from adclick.model.record import Record

Method = Literal["random_split", "time_split", "cross_validation", "file", "live"]


class Costs(Record):
    click_value: float
    impression_cost: float

    def per_thousand(self, clicks: int, shown: int, visitors: int) -> float:
        """Returns the profit for each 1,000 visitors, of whom `shown` saw the ad."""
        profit = clicks * self.click_value - shown * self.impression_cost
        return 1000 * profit / visitors


class Profit(Record):
    """The profit for each 1,000 visitors."""

    with_model: float
    showing_everyone: float


class ClassFigures(Record):
    precision: float | None
    recall: float | None
    f1: float | None
    rows: int


class Baseline(Record):
    """The figures of always answering the training click rate, or the commoner outcome."""

    click_rate: float
    accuracy: float | None
    log_loss: float | None


class Spread(Record):
    mean: float
    std: float


class CrossValidation(Record):
    folds: int
    repeats: int
    threshold: float
    accuracy: Spread
    roc_auc: Spread
    log_loss: Spread


class Evaluation(Record):
    method: Method
    rows: int
    threshold: float
    confusion_matrix: ConfusionMatrix
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    per_class: dict[Literal["no_click", "click"], ClassFigures]
    share_targeted: float | None
    profit: Profit | None
    click_rate: float | None
    roc_auc: float | None
    average_precision: float | None
    log_loss: float | None
    brier_score: float | None
    calibration: float | None
    normalized_entropy: float | None
    lift_by_decile: list[float] | None
    intervals: dict[str, Interval | None]
    baseline: Baseline
    verdict: Comparison
    cross_validation: CrossValidation | None = None

    @property
    def counts_impressions(self) -> bool:
        """Tells whether a row stands for many impressions, in which case accuracy says nothing."""
        return self.confusion_matrix.total > 2 * self.rows

    def suspecting(self, suspects: dict[str, str]) -> Self:
        """Returns these figures with the verdict "suspect", if any column leaks the outcome."""
        if not suspects:
            return self
        verdict = self.verdict.model_copy(update={"result": "suspect", "suspects": suspects})
        return self.model_copy(update={"verdict": verdict})


def evaluate(
    scores: Scores, threshold: float, method: Method, training_rate: float, costs: Costs | None
) -> Evaluation:
    """Returns every metric of these rows. The baseline always answers `training_rate`."""
    matrix = scores.confusion_matrix(threshold)
    click = _class_figures(found=matrix.tp, mistaken_for=matrix.fp, missed=matrix.fn)
    no_click = _class_figures(found=matrix.tn, mistaken_for=matrix.fn, missed=matrix.fp)
    click_rate = scores.mean(scores.clicked)
    log_loss = scores.mean(scores.losses)
    auc = roc_auc(scores)

    constant = scores.answering(training_rate)
    commoner_outcome = training_rate >= 0.5
    baseline = Baseline(
        click_rate=training_rate,
        accuracy=scores.mean(scores.clicked == commoner_outcome),
        log_loss=constant.mean(constant.losses),
    )
    return Evaluation(
        method=method,
        rows=scores.table_rows,
        threshold=threshold,
        confusion_matrix=matrix,
        accuracy=_ratio(matrix.tn + matrix.tp, matrix.total),
        precision=click.precision,
        recall=click.recall,
        f1=click.f1,
        per_class={"no_click": no_click, "click": click},
        share_targeted=_ratio(matrix.tp + matrix.fp, matrix.total),
        profit=_profit(matrix, costs),
        click_rate=click_rate,
        roc_auc=auc,
        average_precision=_average_precision(scores),
        log_loss=log_loss,
        brier_score=scores.mean((scores.probabilities - scores.clicked) ** 2),
        calibration=_ratio(scores.mean(scores.probabilities), click_rate),
        normalized_entropy=_ratio(log_loss, baseline.log_loss),
        lift_by_decile=_lift_by_decile(scores),
        intervals=_intervals(scores, threshold, auc),
        baseline=baseline,
        verdict=compare(scores, constant),
    )


def roc_auc(scores: Scores) -> float | None:
    """Returns the area under the ROC curve, by the trapezoid rule. It needs both outcomes."""
    if not (scores.clicks and scores.non_clicks):
        return None
    ranking = scores.ranking
    area = np.trapezoid(ranking.clicks, ranking.non_clicks)
    return float(area / (ranking.clicks[-1] * ranking.non_clicks[-1]))


def _profit(matrix: ConfusionMatrix, costs: Costs | None) -> Profit | None:
    visitors = matrix.total
    if costs is None or not visitors:
        return None
    targeted = matrix.tp + matrix.fp
    all_clicks = matrix.tp + matrix.fn
    return Profit(
        with_model=costs.per_thousand(matrix.tp, targeted, visitors),
        showing_everyone=costs.per_thousand(all_clicks, visitors, visitors),
    )


def _average_precision(scores: Scores) -> float | None:
    """Returns the mean of each threshold's precision, weighted by the clicks that it adds."""
    if not scores.clicks:
        return None
    ranking = scores.ranking
    # The first threshold selects nobody, and so has no precision.
    precisions = ranking.clicks[1:] / ranking.selected[1:]
    added_clicks = np.diff(ranking.clicks)
    return float(added_clicks @ precisions / scores.clicks)


def _lift_by_decile(scores: Scores) -> list[float] | None:
    """Returns each tenth's click rate over that of all rows, the likeliest tenth first."""
    if not scores.clicks or len(scores.clicked) < 10:
        return None
    cumulative_gains = scores.gains(np.linspace(0, 1, 11))
    shares_of_clicks = np.diff(cumulative_gains)
    return [float(10 * share) for share in shares_of_clicks]


def _intervals(scores: Scores, threshold: float, auc: float | None) -> dict[str, Interval | None]:
    selected = scores.probabilities >= threshold
    clicked = scores.clicked
    log_loss = mean_interval(scores, scores.losses)
    if log_loss:
        low, high = log_loss
        log_loss = max(0.0, low), high
    return {
        "accuracy": share_interval(scores, hits=selected == clicked, among=slice(None)),
        "precision": share_interval(scores, hits=clicked, among=selected),
        "recall": share_interval(scores, hits=selected, among=clicked),
        "roc_auc": auc_interval(auc, scores),
        "log_loss": log_loss,
    }


def _class_figures(found: int, mistaken_for: int, missed: int) -> ClassFigures:
    """Returns one outcome's figures from its true positives, false positives and misses."""
    return ClassFigures(
        precision=_ratio(found, found + mistaken_for),
        recall=_ratio(found, found + missed),
        f1=_ratio(2 * found, 2 * found + mistaken_for + missed),
        rows=found + missed,
    )


def _ratio(part: float | None, whole: float | None) -> float | None:
    if part is None or not whole:
        return None
    return part / whole
