"""Testing a saved model on a labelled table."""

from pydantic import Field

from adclick.evaluation.metrics import Evaluation
from adclick.ingest.header import Wanted
from adclick.ingest.sampling import Budget, on_sample
from adclick.ingest.source import Progress, Table, no_progress
from adclick.ingest.table import read_table
from adclick.model.scorer import Scorer
from adclick.options import TableOptions
from adclick.registry.card import Card
from adclick.text import quoted


class TableEvaluation(Evaluation):
    """A model's figures on a table, with notes on how the table was read."""

    notes: list[str] = Field(exclude=True)
    skipped: int = Field(exclude=True)


def evaluate_table(
    table: Table,
    card: Card,
    impressions: str | None,
    options: TableOptions,
    progress: Progress = no_progress,
) -> TableEvaluation:
    """Returns the model's figures on the table, which is read as its training table was."""
    if not impressions and (as_trained := card.training.impressions_column):
        wanted = [Wanted(f.column, f.name) for f in card.features] + [Wanted(card.target.column)]
        impressions = as_trained if Wanted(as_trained).places(table.open(wanted).header) else None
    rows = read_table(
        table,
        card.features,
        card.target,
        Budget.of(card.features, options.max_rows, plain=True),
        impressions=impressions,
        likely_group=card.training.group_column,
        find_spend=False,
        skip_bad_rows=options.skip_bad_rows,
        progress=progress,
    )
    probabilities, _ = Scorer(card.features, card.parameters).score_columns(rows.features)
    evaluation = card.evaluate(
        rows.for_all_visitors().scored(probabilities), card.threshold, "file"
    )
    notes = [*rows.notes, on_sample(rows)] if rows.sampled_from else list(rows.notes)
    if rows.group_column:
        notes.append(f"In the intervals, rows with one {quoted(rows.group_column)} count as one.")
    if card.data.sha256 and table.checksum() == card.data.sha256:
        notes.append(f"{card.version} was trained on this very file, so these figures flatter it.")
    return TableEvaluation(**dict(evaluation), notes=notes, skipped=rows.skipped)
