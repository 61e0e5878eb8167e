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
        return 1000 * (clicks * self.click_value - shown * self.impression_cost) / visitors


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
        return sum(count for _, count in self.confusion_matrix) > 2 * self.rows

    def suspecting(self, suspects: dict[str, str]) -> Self:
        changes = {"result": "suspect", "suspects": suspects} if suspects else {}
        return self.model_copy(update={"verdict": self.verdict.model_copy(update=changes)})


def evaluate(
    scores: Scores, threshold: float, method: Method, training_rate: float, costs: Costs | None
) -> Evaluation:
    matrix = scores.confusion_matrix(threshold)
    tn, fp, fn, tp = matrix.tn, matrix.fp, matrix.fn, matrix.tp
    visitors = tn + fp + fn + tp
    click = _class_figures(tp, fp, fn)
    constant = scores.answering(training_rate)
    click_rate, log_loss = scores.mean(scores.clicked), scores.mean(scores.losses)
    constant_loss = constant.mean(constant.losses)
    auc = roc_auc(scores)
    return Evaluation(
        method=method,
        rows=scores.table_rows,
        threshold=threshold,
        confusion_matrix=matrix,
        accuracy=_ratio(tn + tp, visitors),
        precision=click.precision,
        recall=click.recall,
        f1=click.f1,
        per_class={"no_click": _class_figures(tn, fn, fp), "click": click},
        share_targeted=_ratio(tp + fp, visitors),
        profit=Profit(
            with_model=costs.per_thousand(tp, tp + fp, visitors),
            showing_everyone=costs.per_thousand(tp + fn, visitors, visitors),
        )
        if costs and visitors
        else None,
        click_rate=click_rate,
        roc_auc=auc,
        average_precision=_average_precision(scores),
        log_loss=log_loss,
        brier_score=scores.mean((scores.probabilities - scores.clicked) ** 2),
        calibration=_ratio(scores.mean(scores.probabilities), click_rate),
        normalized_entropy=_ratio(log_loss, constant_loss),
        lift_by_decile=_lift_by_decile(scores),
        intervals=_intervals(scores, threshold, auc),
        baseline=Baseline(
            click_rate=training_rate,
            accuracy=scores.mean(scores.clicked == (training_rate >= 0.5)),
            log_loss=constant_loss,
        ),
        verdict=compare(scores, constant),
    )


def roc_auc(scores: Scores) -> float | None:
    if not (scores.clicks and scores.non_clicks):
        return None
    ranking = scores.ranking
    area = np.trapezoid(ranking.clicks, ranking.non_clicks)
    return float(area / (ranking.clicks[-1] * ranking.non_clicks[-1]))


def _average_precision(scores: Scores) -> float | None:
    if not scores.clicks:
        return None
    clicks, non_clicks = scores.ranking.clicks, scores.ranking.non_clicks
    return float(np.diff(clicks) @ (clicks[1:] / (clicks + non_clicks)[1:]) / scores.clicks)


def _lift_by_decile(scores: Scores) -> list[float] | None:
    if not scores.clicks or len(scores.clicked) < 10:
        return None
    return [float(10 * gain) for gain in np.diff(scores.gains(np.linspace(0, 1, 11)))]


def _intervals(scores: Scores, threshold: float, auc: float | None) -> dict[str, Interval | None]:
    selected, clicked = scores.probabilities >= threshold, scores.clicked
    log_loss = mean_interval(scores, scores.losses)
    return {
        "accuracy": share_interval(scores, selected == clicked, slice(None)),
        "precision": share_interval(scores, clicked, selected),
        "recall": share_interval(scores, selected, clicked),
        "roc_auc": auc_interval(auc, scores),
        "log_loss": (max(0.0, log_loss[0]), log_loss[1]) if log_loss else None,
    }


def _class_figures(found: int, mistaken_for: int, missed: int) -> ClassFigures:
    return ClassFigures(
        precision=_ratio(found, found + mistaken_for),
        recall=_ratio(found, found + missed),
        f1=_ratio(2 * found, 2 * found + mistaken_for + missed),
        rows=found + missed,
    )


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
