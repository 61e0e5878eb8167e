"""A model and its evaluation, as the terminal shows them."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from adclick.cli.options import DEFAULT_MODELS
from adclick.cli.terminal import out
from adclick.evaluation import wording
from adclick.evaluation.metrics import Evaluation
from adclick.registry.card import Card
from adclick.text import counted, figure

if TYPE_CHECKING:
    from adclick.training.recorded import Rival

_MOST_EFFECTS = 12


def command(words: str, models: Path) -> str:
    folder = "" if models == DEFAULT_MODELS else f" --models {shlex.quote(str(models))}"
    return f"adclick {words}{folder}"


def show_evaluation(evaluation: Evaluation) -> None:
    headline, *reasons = wording.verdict(evaluation)
    out.heading(headline)
    out.say(*reasons)
    if not evaluation.rows:
        return
    counts = " / ".join(str(count) for _, count in evaluation.confusion_matrix)
    out.heading(f"At threshold {figure(evaluation.threshold)}, tn / fp / fn / tp is {counts}")
    for table in (wording.confusion_table, wording.class_table, wording.figure_table):
        out.say("")
        out.table(table(evaluation))


def show_both(version: str, evaluation: Evaluation, rival: "Rival") -> None:
    out.heading(f"Both models on the latest {counted(evaluation.rows, 'row')}, new to both")
    out.table(wording.comparison_table({rival.version: rival.evaluation, version: evaluation}))
    found = rival.comparison
    finding = {"better": "better", "worse": "worse"}.get(found.result, "not shown to be better")
    interval = " to ".join(figure(end, 2) for end in found.interval or ())
    out.say(
        f"\n{version} is {finding} than {rival.version}. "
        f"The gain in log loss is {figure(found.gain, 2)} (95%: {interval})."
    )


def show_model(card: Card, notes: list[str]) -> None:
    out.say(card.row_summary(), *notes, *card.notes, card.threshold_note)
    show_evaluation(card.evaluation)
    if card.effects:
        out.heading("Effects, with the other features held equal")
        out.say(*(e.sentence or f"{e.term}: {e.note}" for e in card.effects[:_MOST_EFFECTS]))
        if len(card.effects) > _MOST_EFFECTS:
            out.say(f"The report has {len(card.effects) - _MOST_EFFECTS:,} more.")
        out.say(wording.WHY_EFFECTS_DIFFER)


def saved(card: Card, objection: str | None, models: Path) -> list[str]:
    """Where the model went, and what to run next."""
    path = models / card.version
    if objection:
        outcome = f"Saved {card.version} in {path}, but did not promote it: {objection}."
        step = f"To serve it anyway: {command(f'promote {card.version}', models)}"
    else:
        outcome = f"Saved {card.version} in {path}. It is now the current model."
        step = f"Next: {command('serve', models)}"
    return [outcome, f"Report: {path / 'report.html'}", step]
