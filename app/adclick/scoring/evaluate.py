"""Testing a saved model on a labelled table."""

from pydantic import Field

from adclick.errors import DataError, option
from adclick.evaluation.metrics import Evaluation
from adclick.model.scorer import Scorer
from adclick.options import TableOptions
from adclick.registry.card import Card
from adclick.report.summary import on_rows_left_out
from adclick.tables.columns import known_names
from adclick.tables.features import renamed
from adclick.tables.header import Wanted, places_of
from adclick.tables.sampling import Budget, on_sample
from adclick.tables.source import Progress, Table, no_progress
from adclick.tables.table import read_table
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
    impressions = impressions or _impressions_as_trained(table, card)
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
    scored = rows.for_all_visitors().scored(probabilities)
    evaluation = card.evaluate(scored, card.threshold, "file")
    notes = [*on_rows_left_out(rows.left_out, rows.coverage), *rows.notes]
    if rows.sampled_from:
        notes.append(on_sample(rows))
    if rows.group_column:
        notes.append(f"In the intervals, rows with one {quoted(rows.group_column)} count as one.")
    if card.data.sha256 and table.checksum() == card.data.sha256:
        notes.append(f"{card.version} was trained on this very file, so these figures flatter it.")
    if card.training.impressions_column and not impressions:
        column = quoted(card.training.impressions_column)
        notes.append(f"The table has no {column}, so each row counts as one impression.")
    return TableEvaluation(**dict(evaluation), notes=notes, skipped=rows.skipped)


def _impressions_as_trained(table: Table, card: Card) -> str | None:
    """Returns the column that counted impressions in training, where this table has it too."""
    column = card.training.impressions_column
    if not column:
        return None
    wanted = [Wanted(feature.column, feature.name) for feature in card.features]
    wanted.append(Wanted(card.target.column))
    header = table.open(wanted).header
    wanted = renamed(wanted, table.renamed)
    if Wanted(column).places(header):
        return column
    used: set[int] = set()
    for places in places_of(wanted, header):
        used.update(places)
    others = [name for place, name in enumerate(header) if place not in used]
    # Rare outcomes are counts of 0 and 1, which would pass for single impressions.
    alike = known_names.likeliest(known_names.counts_impressions, others)
    if alike:
        raise DataError(
            f"{card.version} was trained on the counts in {quoted(column)}, which this table "
            f"lacks. If {quoted(alike)} holds them, name it with {option('impressions')}. If each "
            "row is one impression, remove or rename that column."
        )
    return None
