"""What one outcome cost in each level of a feature, and where it is cheap or dear."""

from typing import Literal

from adclick.model.record import Record
from adclick.text import figure, quoted


class LevelCost(Record):
    level: str
    impressions: int
    outcomes: float
    spend: float
    # The cost of one outcome, and its 95% interval. With no outcome, only the lower end is known.
    cost: float | None
    interval: tuple[float, float | None]
    # This is set where the cost differs from the table's beyond chance, given so many levels.
    standing: Literal["cheap", "dear"] | None = None

    @property
    def cost_in_words(self) -> str:
        return f"over {_money(self.interval[0])}" if self.cost is None else _money(self.cost)


class Spending(Record):
    column: str
    currency: str | None
    total: LevelCost
    # Each feature column's levels, by falling spend. Columns with the clearest differences lead.
    by_column: dict[str, list[LevelCost]]

    def findings(self, outcome: str) -> list[str]:
        """Returns the headline, and a sentence for each feature in which the cost differs most."""
        currency = f" {self.currency}" if self.currency else ""
        sentences = [
            f"One of {quoted(outcome)} cost {self.total.cost_in_words}{currency} on average, by "
            f"{quoted(self.column)}."
        ]
        for column, levels in list(self.by_column.items())[:3]:
            cheap = [level for level in levels if level.standing == "cheap"]
            dear = [level for level in levels if level.standing == "dear"]
            ends = {
                "cheap": min(cheap, key=lambda level: level.interval[1] or 0, default=None),
                "dear": max(dear, key=lambda level: level.interval[0], default=None),
            }
            clauses = [
                f"{word} for {level.level} ({level.cost_in_words})"
                for word, level in ends.items()
                if level
            ]
            if clauses:
                sentences.append(f"By {column}, it is {' and '.join(clauses)}.")
        if len(sentences) == 1:
            sentences.append("No level is clearly cheaper or dearer than that.")
        return sentences

    def table(self, column: str, most: int) -> list[list[str]]:
        """Returns a table of the levels with the most spend, the cheapest first."""
        rows = [[column, "Impressions", "Outcomes", "Spend", "Each", "95% interval"]]
        levels = self.by_column[column]
        for one in sorted(levels[:most], key=lambda one: (one.cost is None, one.cost)):
            low, high = one.interval
            counts = f"{one.impressions:,}", figure(one.outcomes), _money(one.spend)
            cost = "n/a" if one.cost is None else _money(one.cost)
            interval = f"{_money(low)} to {_money(high)}" if high is not None else one.cost_in_words
            rows.append([one.level, *counts, cost, interval])
        if len(levels) > most:
            rows.append([f"and {len(levels) - most:,} more", *[""] * 5])
        return rows


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if 0.1 <= abs(amount) < 1000 else figure(amount, 3)
