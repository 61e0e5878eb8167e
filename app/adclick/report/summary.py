"""What a card says in words, for the terminal, the library, the console and the report alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from adclick.evaluation.wording import Rows
from adclick.registry.card import Card, Coverage, Effect, Segment
from adclick.text import counted, figure, percent, quoted

_MOST_CONVERSION_COLUMNS = 3
_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class CostTable:
    """What one outcome cost in each level of a feature."""

    title: str
    # The cheapest and the dearest levels.
    extremes: Rows
    # The whole table, where `extremes` leaves some levels out.
    every_level: Rows | None
    notes: list[str]
    # Whether it has several levels.
    compares: bool


def rows_left_out(card: Card) -> list[str]:
    """Returns sentences on what the figures do not count, or none if they count everything."""
    return on_rows_left_out(card.rows.left_out, card.rows.coverage)


def on_rows_left_out(left_out: Mapping[str, int], coverage: Coverage | None) -> list[str]:
    """Returns those sentences for any table. `left_out` counts its rows by the reason."""
    sentences = []
    if left_out:
        sentences.append(_on_reasons(left_out))
    if coverage:
        sentences.append(_on_coverage(coverage))
    return sentences


def _on_reasons(left_out: Mapping[str, int]) -> str:
    total = sum(left_out.values())
    if len(left_out) == 1:
        [reason] = left_out
        return f"Left out {counted(total, 'row')} {reason}."
    reasons = [f"{rows:,} {reason}" for reason, rows in left_out.items()]
    return f"Left out {total:,} rows: {'; '.join(reasons)}."


def _on_coverage(coverage: Coverage) -> str:
    share = percent(coverage.impressions / coverage.total_impressions)
    covered = (
        f"{coverage.impressions:,.0f} of its {coverage.total_impressions:,.0f} impressions "
        f"({share})"
    )
    if coverage.total_clicks:
        covered += f", and {coverage.clicks:,.0f} of its {coverage.total_clicks:,.0f} outcomes"
    return (
        f"The rows cover only part of the table's own total: {covered}. These figures say "
        "nothing of the rest."
    )


def row_summary(card: Card) -> str:
    """Returns two sentences: how many clicked, and how the rows were split."""
    data = card.data
    rows = card.rows
    total = data.clicks + data.non_clicks
    table = counted(rows.read - rows.skipped, "row")
    if card.training.builds_on:
        table += " with feedback"
    elif card.training.impressions_column:
        table = f"{counted(total, 'impression')} in {table}"
    words = card.target.words
    verb = "clicked" if words.are_clicks else f"had {words.one}"
    return (
        f"Of {table}, {data.clicks:,} {verb} ({percent(data.clicks / total)}) and "
        f"{data.non_clicks:,} did not. {counted(rows.train, 'row')} trained the model and "
        f"{rows.test:,} were held out."
    )


def findings(card: Card) -> list[str]:
    """Returns what an export's outcomes cost, then the period, and what cannot be compared."""
    outcome = card.target.column
    sentences = card.spending.findings(outcome) if card.spending else []
    period = card.data.period
    if period:
        days = period.first if period.first == period.last else f"{period.first} to {period.last}"
        sentences.append(f"The rows are dated {days}.")
    if card.data.mixes_results:
        costs = "Costs are compared within each kind. " if card.spending else ""
        sentences.append(
            f"{quoted(outcome)} does not count the same kind of result in every row. {costs}The "
            "model mixes the kinds, so do not rank ads by it: train on a column that counts one "
            "thing, such as link clicks or purchases."
        )
    elif card.spending and card.data.lacks_result_kinds:
        sentences.append(
            f"The table does not say which kind of result {quoted(outcome)} counts. Compare only "
            'campaigns that have the same goal, or export the column "Result type" too.'
        )
    return sentences


def cost_tables(card: Card, most_levels: int) -> list[CostTable]:
    """Returns a table for each kind of result and each feature."""
    if not card.spending:
        return []
    tables = []
    for costing in card.spending.costings:
        for column in costing.by_column:
            levels = len(costing.by_column[column])
            notes = []
            if levels > most_levels:
                notes.append(f"These are the cheapest and the dearest of {levels:,} levels.")
            unrewarded = costing.unrewarded(column)
            if unrewarded:
                notes.append(unrewarded)
            table = CostTable(
                title=f"The cost of {costing.name(card.target.column)} by {column}",
                extremes=costing.table(column, most_levels),
                every_level=costing.table(column) if levels > most_levels else None,
                notes=notes,
                compares=levels > 1,
            )
            tables.append(table)
    return tables


def clicks_are_not_sales(card: Card, command: Callable[[str], str]) -> list[str]:
    """Returns a warning, and the `command` for each column, if the table counts conversions too."""
    columns = card.data.conversion_columns[:_MOST_CONVERSION_COLUMNS]
    if not columns:
        return []
    choices = " or ".join(quoted(column) for column in columns)
    warning = (
        "Clicks are not sales: those who click most, or most cheaply, may buy least. Before "
        f"you move money, train on {choices}:"
    )
    commands = [command(column) for column in columns]
    return [warning, *commands]


def segment_table(card: Card, segments: Sequence[Segment]) -> list[list[str]]:
    """Returns a header, and a row for each segment, the highest click rate first."""
    is_export = card.training.impressions_column is not None
    size_heading = "Impressions" if is_export else "Rows"
    rate_heading = "Click rate" if card.target.words.are_clicks else "Rate"
    rows = [["Segment", size_heading, rate_heading, "95% interval"]]
    for segment in sorted(segments, key=lambda segment: -segment.click_rate):
        size = segment.impressions if is_export else segment.rows
        low, high = segment.interval
        interval = f"{percent(low)} to {percent(high)}"
        rows.append([segment.name, f"{size:,}", percent(segment.click_rate), interval])
    return rows


def threshold_comparison(now: Card, proposed: Card) -> Rows:
    """Returns what one model does at two thresholds, side by side."""
    cards = now, proposed
    results = [card.evaluation for card in cards]
    many = now.target.words.many
    rows = [
        ["", now.version, "New"],
        ["Threshold", *(figure(card.threshold) for card in cards)],
        ["Visitors shown the ad", *(percent(result.share_targeted) for result in results)],
        [f"Share of {many} reached", *(percent(result.recall) for result in results)],
    ]
    costs = proposed.costs or now.costs
    if costs and now.evaluation.rows:
        # Both are valued at the same costs, so that only the threshold differs.
        profits = []
        for result in results:
            matrix = result.confusion_matrix
            profit = costs.per_thousand(matrix.tp, matrix.tp + matrix.fp, matrix.total)
            profits.append(f"{profit:,.2f}")
        rows.append(["Profit per 1,000 visitors", *profits])
    return rows


def clearest_effects(card: Card, most: int) -> list[Effect]:
    """Returns all effects if they are few, or else the `most` clearest of the significant ones."""
    if card.data.mixes_results:  # An effect would compare one kind of result with another.
        return []
    if len(card.effects) <= most:
        return card.effects
    significant = [effect for effect in card.effects if _is_significant(effect)]
    significant.sort(key=_wald_statistic, reverse=True)
    return significant[:most]


def _is_significant(effect: Effect) -> bool:
    return effect.p_value is not None and effect.p_value < _SIGNIFICANCE


def _wald_statistic(effect: Effect) -> float:
    """Returns |z|: how many standard errors the coefficient lies from zero."""
    coefficient = effect.coefficient or 0
    std_error = effect.std_error or 1
    return abs(coefficient / std_error)
