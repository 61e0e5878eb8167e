"""A model and its evaluation, as the terminal shows them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from adclick.cli.spelling import command_line
from adclick.cli.terminal import err, out, print_json
from adclick.evaluation import wording
from adclick.evaluation.metrics import Evaluation
from adclick.model.inputs import OutcomeWords
from adclick.registry.card import Card
from adclick.registry.store import open_store
from adclick.registry.version import REPORT
from adclick.report.summary import (
    clearest_effects,
    clicks_are_not_sales,
    cost_tables,
    findings,
    row_summary,
    rows_left_out,
    segment_table,
)
from adclick.text import counted, figure, listed, percent

if TYPE_CHECKING:
    from adclick.library import Model
    from adclick.training.testing import Rival

# A model with up to this many features has room on one screen for all its figures.
_NARROW = 3
_MOST_COST_TABLES = 3
_MOST_LEVELS = 8


def show_evaluation(evaluation: Evaluation, words: OutcomeWords) -> None:
    _show_verdict(evaluation, words)
    _show_figures(evaluation, words, in_full=True)


def show_both(
    version: str,
    evaluation: Evaluation,
    rival: "Rival",
    words: OutcomeWords,
    new_to_both: bool = True,
) -> None:
    """Prints two versions' figures on the same rows, and says which is better."""
    rows = counted(evaluation.rows, "row")
    if new_to_both:
        out.heading(f"Both models on the latest {rows}, new to both")
    else:
        out.heading(f"Both models on the {rows} that tested {version}")
        out.say(f"If {rival.version} was trained on any of them, its figures flatter it.")
    by_version = {rival.version: rival.evaluation, version: evaluation}
    out.table(wording.comparison_table(by_version, words))
    found = rival.comparison
    finding = {"better": "better", "worse": "worse"}.get(found.result, "not shown to be better")
    interval = " to ".join(figure(end, 2) for end in found.interval or ())
    out.say(
        f"\n{version} is {finding} than {rival.version}. "
        f"The gain in log loss is {figure(found.gain, 2)} (95%: {interval})."
    )


def evaluation_as_json(version: str, evaluation: Evaluation, skipped: int) -> dict[str, Any]:
    return {
        "model_version": version,
        "rows": {"read": evaluation.rows + skipped, "skipped": skipped},
        "evaluation": evaluation.model_dump(mode="json"),
    }


def rival_as_json(rival: "Rival | None", key: str) -> dict[str, Any]:
    if rival is None:
        return {}
    figures = {"version": rival.version, "evaluation": rival.evaluation.model_dump(mode="json")}
    return {key: figures, "comparison": rival.comparison.model_dump()}


def show_model(card: Card, notes: list[str], command_for: Callable[[str], str]) -> None:
    """Prints a model's summary in the report's order. A wide model's is cut to fit a screen.

    `command_for` gives the command that trains on another target.
    """
    is_narrow = len(card.features) <= _NARROW and not card.evaluation.counts_impressions
    left_out = rows_left_out(card)
    if left_out:
        out.say(*left_out, "")
    _show_budget(card, command_for)
    words = card.target.words
    _show_verdict(card.evaluation, words)
    out.say(card.target.meaning)
    _show_segments(card)
    _show_effects(card, most=8 if is_narrow else 2)
    out.heading("Where to cut")
    out.say(card.threshold_note)
    _show_figures(card.evaluation, words, is_narrow)
    out.heading("The data")
    out.say(row_summary(card), *card.notes, *notes)


def _show_segments(card: Card) -> None:
    """Prints two segments that click more than the average, and two that do not."""
    if not card.segments:
        return
    out.heading(f"{card.target.words.who}, against {percent(card.click_rate)} of all")
    above = [segment for segment in card.segments if segment.click_rate > card.click_rate]
    below = card.segments[len(above) :]
    out.table(segment_table(card, above[:2] + below[:2]))


def _show_effects(card: Card, most: int) -> None:
    columns = [feature.column for feature in card.by_sway()]
    out.heading(f"What matters, most first: {listed(columns, 4)}")
    effects = clearest_effects(card, most)
    if effects:
        out.say("As straight lines, with the other features held equal:")
    for effect in effects:
        label = wording.term_label(effect.term, card.features)
        out.say(effect.sentence or f"{label}: {effect.note}")


def _show_budget(card: Card, command_for: Callable[[str], str]) -> None:
    sentences = findings(card) + clicks_are_not_sales(card, command_for)
    if card.spending:
        out.say(sentences.pop(0), style="bold")
    if sentences:
        out.say(*sentences, "")
    tables = [table for table in cost_tables(card, _MOST_LEVELS) if table.compares]
    for table in tables[:_MOST_COST_TABLES]:
        out.say(table.title, style="bold")
        out.table(table.extremes)
        out.say(*table.notes)
        if table.every_level:
            out.say("The report has every level.")
        out.say("")


def _show_verdict(evaluation: Evaluation, words: OutcomeWords) -> None:
    headline, *reasons = wording.verdict(evaluation, words)
    out.say(headline, style="bold")
    out.say(*reasons)


def _show_figures(evaluation: Evaluation, words: OutcomeWords, in_full: bool) -> None:
    if not evaluation.rows:
        return
    counts = " / ".join(str(count) for _, count in evaluation.confusion_matrix)
    tables = [wording.figure_table]
    if not evaluation.counts_impressions:
        out.say(f"At threshold {figure(evaluation.threshold)}, tn / fp / fn / tp is {counts}.")
        tables = [wording.confusion_table, wording.class_table, *tables]
    if not in_full:
        area = figure(evaluation.roc_auc)
        loss = figure(evaluation.log_loss)
        out.say(f"ROC AUC is {area}, and log loss {loss}. The report has every figure.")
        return
    for table in tables:
        out.say("")
        out.table(table(evaluation, words))


def print_as_json(model: "Model", models: str) -> None:
    err.say(*rows_left_out(model.card), *model.notes)
    err.say(*where_saved(model, models), next_step(model, models))
    outcome = {"promoted": model.objection is None, **rival_as_json(model.previous, "previous")}
    print_json(model.card.model_dump(mode="json") | outcome)


def where_saved(model: "Model", models: str) -> list[str]:
    """Returns lines that say where the model and its report went."""
    version = model.card.version
    store = open_store(models)
    path = store.place(version)
    if model.objection:
        outcome = f"Saved {version} in {path}, but did not promote it: {model.objection}."
    else:
        outcome = f"Saved {version} in {path}. It is now the current model."
    return [outcome, f"Report: {store.place(version, REPORT)}"]


def next_step(model: "Model", models: str) -> str:
    if model.objection:
        return f"To serve it anyway: {command_line(f'promote {model.card.version}', models)}"
    return f"Next: {command_line('serve', models)}"
