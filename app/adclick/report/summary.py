"""What a card says in words, for the terminal, the library, the console and the report alike."""

from collections.abc import Callable, Sequence

from adclick.registry.card import Card, Effect, Segment
from adclick.text import counted, percent, quoted


def row_summary(card: Card) -> str:
    data, rows = card.data, card.rows
    total, table = data.clicks + data.non_clicks, counted(rows.read - rows.skipped, "row")
    if card.training.builds_on:
        table += " with feedback"
    elif card.training.impressions_column:
        table = f"{counted(total, 'impression')} in {table}"
    return (
        f"Of {table}, {data.clicks:,} clicked ({percent(data.clicks / total)}) and "
        f"{data.non_clicks:,} did not. {counted(rows.train, 'row')} trained the model and "
        f"{rows.test:,} were held out."
    )


def clicks_are_not_sales(card: Card, command: Callable[[str], str]) -> list[str]:
    """Returns a warning, and the `command` for each column, if the table counts conversions too."""
    if not (columns := card.data.conversion_columns):
        return []
    warning = (
        "Clicks are not sales: those who click most, or most cheaply, may buy least. Before "
        f"you move money, train on {' or '.join(map(quoted, columns[:3]))}:"
    )
    return [warning, *map(command, columns[:3])]


def segment_table(card: Card, segments: Sequence[Segment]) -> list[list[str]]:
    rate = f"Rate of {word}" if (word := card.target.own_word) else "Click rate"
    is_export = card.training.impressions_column is not None
    rows = [["Segment", "Impressions" if is_export else "Rows", rate, "95% interval"]]
    for one in sorted(segments, key=lambda one: -one.click_rate):
        figures = f"{one.impressions if is_export else one.rows:,}", percent(one.click_rate)
        rows.append([one.name, *figures, " to ".join(map(percent, one.interval))])
    return rows


def clearest_effects(card: Card, most: int) -> list[Effect]:
    """Returns all effects if they are few, or else the `most` clearest of those with p < 0.05."""
    if len(card.effects) <= most:
        return card.effects
    clear = [e for e in card.effects if e.p_value is not None and e.p_value < 0.05]
    return sorted(clear, key=lambda e: -abs((e.coefficient or 0) / (e.std_error or 1)))[:most]
