"""The evaluation in plain words and small tables, for the terminal and the report alike."""

from collections.abc import Callable, Sequence

from adclick.evaluation.metrics import Evaluation
from adclick.model.inputs import FeatureSpec, OutcomeWords
from adclick.text import counted, figure, listed, percent, quoted

Rows = list[list[str]]

WHY_EFFECTS_DIFFER = (
    "These effects are the straight-line summary: an unpenalised fit with no curves or pairs. The "
    "served model is penalised, so its weights lie nearer zero, and much nearer where rows are few."
)
_UNBALANCED = 1 / 3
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
    return _ROWS[evaluation.method].format(counted(evaluation.rows, "row"))


def ratio_interval(low: float | None, high: float | None) -> str:
    """Returns an odds ratio's interval, without an end that is too far out to mean anything."""
    has_low = low is not None and 1 / _FARTHEST_RATIO <= low <= _FARTHEST_RATIO
    has_high = high is not None and 1 / _FARTHEST_RATIO <= high <= _FARTHEST_RATIO
    if has_low and has_high:
        return f"{figure(low, 3)} to {figure(high, 3)}"
    if has_low:
        return f"over {figure(low, 3)}"
    if has_high:
        return f"under {figure(high, 3)}"
    return f"over {_FARTHEST_RATIO:,}" if (low or 0) > 1 else "too wide to tell"


def term_label(term: str, features: Sequence[FeatureSpec]) -> str:
    """Returns an effect's `term`, such as "day=weekday", in words that use its column's name."""
    name, _, level = term.partition("=")
    column = next(feature.column for feature in features if feature.name == name)
    return f"{column} is {level}" if level else column


def verdict(evaluation: Evaluation, words: OutcomeWords) -> list[str]:
    """Returns the headline, then the few sentences that back it."""
    sentences = [_VERDICTS[evaluation.verdict.result].format(words.rate) + "."]
    if suspects := evaluation.verdict.suspects:
        return [
            f"{listed(list(suspects))} {'gives' if len(suspects) == 1 else 'give'} the outcome "
            f"away. {sentences[0]}",
            *(f"{quoted(column)} {how}." for column, how in suspects.items()),
            "A column that is filled in after the outcome is unknown when the ad is chosen. "
            "Train again without it.",
        ]
    if not evaluation.rows:
        return [*sentences, f"The table has too few {words.many} or {words.others} to test on."]
    rate, tenths = evaluation.baseline.click_rate, evaluation.lift_by_decile
    repeated = evaluation.cross_validation
    if tenths and (evaluation.counts_impressions or not _UNBALANCED < rate < 1 - _UNBALANCED):
        # Accuracy would mislead: the commoner outcome alone is right most of the time.
        fifth = (tenths[0] + tenths[1]) / 10
        gain = (
            f"The likeliest fifth of visitors holds {percent(fifth)} of all {words.many}, where a "
            "random fifth would hold 20%."
        )
        sentences.insert(0 if evaluation.verdict.result == "better" else 1, gain)
        sentences.append(f"That is measured on {tested_on(evaluation)}.")
        area = repeated.roc_auc if repeated else None
        spread = f"ROC AUC is {area.mean:.2f} ± {area.std:.2f}" if area else ""
    elif evaluation.counts_impressions:
        sentences.append(f"That is measured on {tested_on(evaluation)}.")
        spread = ""
    else:
        common = words.answer_yes if rate >= 0.5 else words.answer_no
        sentences.append(
            f"On {tested_on(evaluation)}, it was right {percent(evaluation.accuracy)} of the time; "
            f'answering "{common}" every time is right {percent(evaluation.baseline.accuracy)}.'
        )
        right = repeated.accuracy if repeated else None
        spread = f"accuracy is {right.mean:.0%} ± {100 * right.std:.0f}" if right else ""
    if evaluation.recall is not None:
        sentences.append(
            f"At threshold {figure(evaluation.threshold)} it shows the ad to "
            f"{percent(evaluation.share_targeted)} of visitors, and reaches "
            f"{percent(evaluation.recall)} of {words.those}."
        )
    if repeated and spread:
        sentences.append(
            f"One split of a small table can be lucky or unlucky: over "
            f"{repeated.folds * repeated.repeats} cross-validation splits, {spread}."
        )
    if profit := evaluation.profit:
        sentences.append(
            f"Profit per 1,000 visitors is {profit.with_model:,.2f} with the model, and "
            f"{profit.showing_everyone:,.2f} when everyone is shown the ad."
        )
    if evaluation.verdict.result != "better":
        sentences.append("Before you rely on it, try more rows or other features.")
    return sentences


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
    def row(title: str, key: str, show: Callable[[float | None], str], meaning: str) -> list[str]:
        interval = " to ".join(map(show, evaluation.intervals.get(key) or ()))
        return [title, show(getattr(evaluation, key)), interval, meaning]

    baseline, verdict = evaluation.baseline, evaluation.verdict
    top_lift = evaluation.lift_by_decile[0] if evaluation.lift_by_decile else None
    gain_interval = " to ".join(figure(end, 2) for end in verdict.interval or ())
    accuracy = row("Accuracy", "accuracy", percent, f"{percent(baseline.accuracy)} with no model")
    return [
        ["", "Value", "95% interval", "Compare with"],
        *([] if evaluation.counts_impressions else [accuracy]),
        row("ROC AUC", "roc_auc", figure, "0.5 by chance, 1 at best"),
        row("Average precision", "average_precision", figure, f"the {words.rate} by chance"),
        row("Log loss", "log_loss", figure, f"{figure(baseline.log_loss)} with no model"),
        [_GAIN, figure(verdict.gain), gain_interval, "0 with no model"],
        row("Normalized entropy", "normalized_entropy", figure, "1 with no model, 0 at best"),
        row("Brier score", "brier_score", figure, "0 at best"),
        row(f"Expected / real {words.many}", "calibration", figure, "1 at best"),
        ["Lift of the top tenth", figure(top_lift, 3), "", "1 by chance"],
    ]


def comparison_table(by_version: dict[str, Evaluation], words: OutcomeWords) -> Rows:
    tables = [figure_table(evaluation, words) for evaluation in by_version.values()]
    _, *lines = zip(*tables, strict=True)
    rows = [[line[0][0], *(value for _, value, *_ in line)] for line in lines]
    return [["", *by_version], *(row for row in rows if row[0] != _GAIN)]
