"""The evaluation in plain words and small tables, for the terminal and the report alike."""

from collections.abc import Callable, Sequence
from typing import Literal

from adclick.evaluation.metrics import Evaluation
from adclick.model.inputs import FeatureSpec, OutcomeWords
from adclick.text import counted, figure, listed, percent, quoted

# A table of text, whose first row holds the headings.
Rows = list[list[str]]

WHY_EFFECTS_DIFFER = (
    "These effects are the straight-line summary: an unpenalised fit with no curves or pairs. The "
    "served model is penalised, so its weights lie nearer zero, and much nearer where rows are few."
)
# Where an outcome has no more than this share of the rows, accuracy would mislead.
_UNBALANCED = 1 / 3
# An odds ratio above this, or below its inverse, means nothing.
_FARTHEST_RATIO = 10_000
_GAIN = "Gain in log loss"
_ROWS = {
    "random_split": "{} held out from training",
    "time_split": "the latest {}, held out from training",
    "cross_validation": "{}, each scored by cross-validation",
    "file": "{} of this table",
    "live": "{} with feedback",
}
_VERDICTS = {
    "better": "The model is better than always answering the average {}",
    "not_shown": "The model is not shown to be better than always answering the average {}",
    "worse": "The model is worse than always answering the average {}",
    "suspect": "The model is suspect, and its figures mean nothing",
}


def tested_on(evaluation: Evaluation) -> str:
    """Returns the rows behind the figures, as in "80 rows held out from training"."""
    return _ROWS[evaluation.method].format(counted(evaluation.rows, "row"))


def ratio_interval(low: float | None, high: float | None) -> str:
    """Returns an odds ratio's interval, without an end that is too far out to mean anything."""
    has_low = _is_meaningful(low)
    has_high = _is_meaningful(high)
    if has_low and has_high:
        return f"{figure(low, 3)} to {figure(high, 3)}"
    if has_low:
        return f"over {figure(low, 3)}"
    if has_high:
        return f"under {figure(high, 3)}"
    if low is not None and low > 1:
        return f"over {_FARTHEST_RATIO:,}"
    return "too wide to tell"


def _is_meaningful(ratio: float | None) -> bool:
    return ratio is not None and 1 / _FARTHEST_RATIO <= ratio <= _FARTHEST_RATIO


def term_label(term: str, features: Sequence[FeatureSpec]) -> str:
    """Returns an effect's `term`, such as "day=weekday", in words that use its column's name."""
    name, _, level = term.partition("=")
    column = next(feature.column for feature in features if feature.name == name)
    return f"{column} is {level}" if level else column


def verdict(evaluation: Evaluation, words: OutcomeWords) -> list[str]:
    """Returns the headline, then the few sentences that back it."""
    headline = _VERDICTS[evaluation.verdict.result].format(words.rate) + "."
    if evaluation.verdict.suspects:
        return _on_suspects(evaluation.verdict.suspects, headline)
    if not evaluation.rows:
        return [headline, f"The table has too few {words.many} or {words.others} to test on."]

    is_balanced = _UNBALANCED < evaluation.baseline.click_rate < 1 - _UNBALANCED
    accuracy_misleads = evaluation.counts_impressions or not is_balanced
    if accuracy_misleads and evaluation.lift_by_decile:
        sentences = _by_lift(evaluation, words, headline, evaluation.lift_by_decile)
        on_splits = _on_splits(evaluation, "roc_auc")
    elif evaluation.counts_impressions:
        sentences = [headline, f"That is measured on {tested_on(evaluation)}."]
        on_splits = []
    else:
        sentences = [headline, _on_accuracy(evaluation, words)]
        on_splits = _on_splits(evaluation, "accuracy")

    if evaluation.recall is not None:
        sentences.append(
            f"At threshold {figure(evaluation.threshold)} it shows the ad to "
            f"{percent(evaluation.share_targeted)} of visitors, and reaches "
            f"{percent(evaluation.recall)} of {words.those}."
        )
    sentences += on_splits
    profit = evaluation.profit
    if profit:
        sentences.append(
            f"Profit per 1,000 visitors is {profit.with_model:,.2f} with the model, and "
            f"{profit.showing_everyone:,.2f} when everyone is shown the ad."
        )
    if evaluation.verdict.result != "better":
        sentences.append("Before you rely on it, try more rows or other features.")
    return sentences


def _on_suspects(suspects: dict[str, str], headline: str) -> list[str]:
    verb = "gives" if len(suspects) == 1 else "give"
    reasons = [f"{quoted(column)} {how}." for column, how in suspects.items()]
    return [
        f"{listed(list(suspects))} {verb} the outcome away. {headline}",
        *reasons,
        "A column that is filled in after the outcome is unknown when the ad is chosen. "
        "Train again without it.",
    ]


def _by_lift(
    evaluation: Evaluation, words: OutcomeWords, headline: str, lifts: list[float]
) -> list[str]:
    """Returns the headline with what the top fifth holds, which leads if the model is good."""
    top_fifth = (lifts[0] + lifts[1]) / 10
    gain = (
        f"The likeliest fifth of visitors holds {percent(top_fifth)} of all {words.many}, where a "
        "random fifth would hold 20%."
    )
    source = f"That is measured on {tested_on(evaluation)}."
    if evaluation.verdict.result == "better":
        return [gain, headline, source]
    return [headline, gain, source]


def _on_accuracy(evaluation: Evaluation, words: OutcomeWords) -> str:
    baseline = evaluation.baseline
    commoner = words.answer_yes if baseline.click_rate >= 0.5 else words.answer_no
    return (
        f"On {tested_on(evaluation)}, it was right {percent(evaluation.accuracy)} of the time; "
        f'answering "{commoner}" every time is right {percent(baseline.accuracy)}.'
    )


def _on_splits(evaluation: Evaluation, metric: Literal["roc_auc", "accuracy"]) -> list[str]:
    """Returns a sentence on how a metric varies in cross-validation, if there was any."""
    splits = evaluation.cross_validation
    if splits is None:
        return []
    if metric == "roc_auc":
        spread = f"ROC AUC is {splits.roc_auc.mean:.2f} ± {splits.roc_auc.std:.2f}"
    else:
        spread = f"accuracy is {splits.accuracy.mean:.0%} ± {100 * splits.accuracy.std:.0f}"
    return [
        "One split of a small table can be lucky or unlucky: over "
        f"{splits.folds * splits.repeats} cross-validation splits, {spread}."
    ]


def confusion_table(evaluation: Evaluation, words: OutcomeWords) -> Rows:
    matrix = evaluation.confusion_matrix
    return [
        ["", f"Predicted {words.answer_no}", f"Predicted {words.answer_yes}"],
        [words.no, f"{matrix.tn:,}", f"{matrix.fp:,}"],
        [words.yes, f"{matrix.fn:,}", f"{matrix.tp:,}"],
    ]


def class_table(evaluation: Evaluation, words: OutcomeWords) -> Rows:
    answers = {"no_click": words.answer_no, "click": words.answer_yes}
    rows = [["", "Precision", "Recall", "F1", "Count"]]
    for name, figures in evaluation.per_class.items():
        shares = map(percent, (figures.precision, figures.recall, figures.f1))
        rows.append([answers[name].capitalize(), *shares, f"{figures.rows:,}"])
    return rows


def figure_table(evaluation: Evaluation, words: OutcomeWords) -> Rows:
    """Returns a row for each metric: its title, value and interval, and what to compare it with."""

    def row(title: str, key: str, show: Callable[[float | None], str], meaning: str) -> list[str]:
        value = getattr(evaluation, key)
        ends = evaluation.intervals.get(key) or ()
        return [title, show(value), " to ".join(map(show, ends)), meaning]

    baseline = evaluation.baseline
    rows = [["", "Value", "95% interval", "Compare with"]]
    if not evaluation.counts_impressions:
        with_no_model = f"{percent(baseline.accuracy)} with no model"
        rows.append(row("Accuracy", "accuracy", percent, with_no_model))
    rows += [
        row("ROC AUC", "roc_auc", figure, "0.5 by chance, 1 at best"),
        row("Average precision", "average_precision", figure, f"the {words.rate} by chance"),
        row("Log loss", "log_loss", figure, f"{figure(baseline.log_loss)} with no model"),
        _gain_row(evaluation),
        row("Normalized entropy", "normalized_entropy", figure, "1 with no model, 0 at best"),
        row("Brier score", "brier_score", figure, "0 at best"),
        row(f"Expected / real {words.many}", "calibration", figure, "1 at best"),
        _lift_row(evaluation),
    ]
    return rows


def _gain_row(evaluation: Evaluation) -> list[str]:
    comparison = evaluation.verdict
    ends = [figure(end, 2) for end in comparison.interval or ()]
    return [_GAIN, figure(comparison.gain), " to ".join(ends), "0 with no model"]


def _lift_row(evaluation: Evaluation) -> list[str]:
    lifts = evaluation.lift_by_decile
    top_lift = lifts[0] if lifts else None
    return ["Lift of the top tenth", figure(top_lift, 3), "", "1 by chance"]


def comparison_table(by_version: dict[str, Evaluation], words: OutcomeWords) -> Rows:
    """Returns the values of `figure_table`, with a column for each version."""
    tables = [figure_table(evaluation, words)[1:] for evaluation in by_version.values()]
    rows = [["", *by_version]]
    for same_metric in zip(*tables, strict=True):
        title = same_metric[0][0]
        values = [value for _title, value, _interval, _meaning in same_metric]
        if title != _GAIN:
            rows.append([title, *values])
    return rows
