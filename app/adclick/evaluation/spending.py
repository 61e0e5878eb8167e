"""What one outcome cost in each level of a feature, and where it is cheap or dear."""

import math
from collections.abc import Sequence
from datetime import date
from typing import Literal

from pydantic import Field

from adclick.model.names import POOLED_LEVEL
from adclick.model.record import Record
from adclick.text import counted, percent, quoted, shortened

Standing = Literal["cheap", "dear"]

_COLUMNS_IN_WORDS = 3
_LEVELS_IN_WORDS = 3
# An interval that reaches so many times the cost has no upper end that is worth reading.
_WIDEST_INTERVAL = 100


class LevelCost(Record):
    level: str
    impressions: int
    outcomes: float
    spend: float
    # The cost of one outcome, and its 95% interval. With no outcome, only the lower end is known.
    cost: float | None
    interval: tuple[float, float | None]
    # This is set where the cost differs beyond chance from that of the levels that still run.
    standing: Standing | None = None
    # The last day of a level that stopped running before the table's period did.
    ended: date | None = None

    @property
    def label(self) -> str:
        return f"{self.level} (ended {self.ended})" if self.ended else self.level

    @property
    def lowest(self) -> float:
        return self.interval[0]

    @property
    def highest(self) -> float:
        """Returns the interval's upper end, which is infinite where the outcomes are too few."""
        high = self.interval[1]
        if high is None or self.cost is None or high > _WIDEST_INTERVAL * self.cost:
            return math.inf
        return high

    @property
    def cost_in_words(self) -> str:
        return f"{money(self.spend)} for none" if self.cost is None else money(self.cost)

    @property
    def interval_in_words(self) -> str:
        if not self.spend:
            return ""
        if self.highest == math.inf:
            return f"over {money(self.lowest)}"
        return f"{money(self.lowest)} to {money(self.highest)}"


class Costing(Record):
    """The costs in rows that count the same kind of outcome, and so can be compared."""

    # The kind of result, where the table names one.
    kind: str | None = None
    total: LevelCost
    # Each feature column's levels, by falling spend. Columns with the clearest differences lead.
    by_column: dict[str, list[LevelCost]]

    def name(self, outcome: str) -> str:
        return quoted(self.kind or outcome)

    def comparisons(self) -> list[str]:
        """Returns sentences on the features in which the cost differs most."""
        on_ended = self._on_ended_levels()
        columns = self.comparable_columns()
        if self.total.ended or not (columns and self.total.outcomes):
            return on_ended
        sentences = []
        for column in columns[:_COLUMNS_IN_WORDS]:
            sentences += _on_standings(column, self.by_column[column])
        if not sentences and not on_ended:
            return ["No level is clearly cheaper or dearer than that."]
        if not sentences:
            sentences = ["Among the levels that still run, none is clearly cheap or dear."]
        return sentences + on_ended

    def comparable_columns(self) -> list[str]:
        return [column for column, levels in self.by_column.items() if len(levels) > 1]

    def unrewarded(self, column: str) -> str | None:
        """Returns a sentence on the spend in those levels of a column that brought nothing."""
        levels = [one for one in self.by_column[column] if one.spend > 0 and not one.outcomes]
        if not levels or self.total.spend <= 0:
            return None
        spend = sum(level.spend for level in levels)
        return (
            f"By {column}, {counted(len(levels), 'level')} brought nothing, for {money(spend)}: "
            f"{percent(spend / self.total.spend)} of the spend."
        )

    def table(self, column: str, most: int | None = None) -> list[list[str]]:
        """Returns a table of all levels or of the `most` cheapest and dearest, cheapest first."""
        levels = self.by_column[column]
        shown = levels if most is None else _cheapest_and_dearest(levels, most)
        rows = [[column, "Each", "95% interval", "Outcomes", "Spend", "Impressions"]]
        for one in sorted(shown, key=lambda one: (one.cost is None, one.cost or one.spend)):
            cost = "n/a" if one.cost is None else money(one.cost)
            outcomes = f"{one.outcomes:,.2f}".removesuffix(".00")
            counts = [outcomes, money(one.spend), f"{one.impressions:,}"]
            rows.append([one.label, cost, one.interval_in_words, *counts])
        return rows

    def spend_table(self, column: str) -> list[list[str]]:
        rows = [[column, "Spend", "Impressions"]]
        for one in self.by_column[column]:
            rows.append([one.label, money(one.spend), f"{one.impressions:,}"])
        return rows

    def _on_ended_levels(self) -> list[str]:
        """Returns a sentence for each of the leading features in which levels no longer run."""
        if self.total.ended:
            return []
        sentences = []
        for column in self.comparable_columns():
            ended = [level for level in self.by_column[column] if level.ended]
            names = [f"{shortened(level.level)} on {level.ended}" for level in ended]
            if names:
                sentences.append(f"By {column}, what has ended is not judged: {_first_few(names)}.")
        return sentences[:_COLUMNS_IN_WORDS]


class Spending(Costing):
    """The table's costs. Where it mixes kinds of result, its own are the kind's with most spend."""

    column: str
    currency: str | None
    other_kinds: list[Costing] = Field(default_factory=list)
    # The rows that aim at no kind of result. Their spend is in no cost.
    without_kind: Costing | None = None

    @property
    def costings(self) -> list[Costing]:
        return [self, *self.other_kinds]

    def findings(self, outcome: str) -> list[str]:
        """Returns the headline, then how the levels compare within each kind of result."""
        sentences = []
        for costing in self.costings:
            source = f", by {quoted(self.column)}" if costing is self else ""
            sentences.append(f"{self._average(costing, outcome)}{source}.")
            if costing.total.ended:
                sentences[-1] += f" That ended on {costing.total.ended}."
            sentences += costing.comparisons()
        if self.without_kind:
            sentences.append(
                f"Another {self._amount(self.without_kind.total.spend)} went to rows with no kind "
                "of result, which are not compared."
            )
        return sentences

    def _average(self, costing: Costing, outcome: str) -> str:
        total = costing.total
        if total.cost is None:
            return f"{self._amount(total.spend)} brought none of {costing.name(outcome)}"
        return f"One of {costing.name(outcome)} cost {self._amount(total.cost)} on average"

    def _amount(self, amount: float) -> str:
        return f"{money(amount)} {self.currency}" if self.currency else money(amount)


def money(amount: float) -> str:
    """Formats an amount with no exponent. One under 0.1 keeps three significant digits."""
    size = abs(amount)
    if size >= 1000:
        return f"{amount:,.0f}"
    if size >= 0.1 or size < 1e-7:
        return f"{amount:,.2f}"
    return f"{amount:.{2 - math.floor(math.log10(size))}f}"


def average_while_running(levels: Sequence[LevelCost]) -> float | None:
    """Returns the cost of one outcome in the levels that have not ended."""
    running = [level for level in levels if not level.ended]
    outcomes = sum(level.outcomes for level in running)
    return sum(level.spend for level in running) / outcomes if outcomes else None


def _on_standings(column: str, levels: Sequence[LevelCost]) -> list[str]:
    clauses = []
    for standing, order in (("cheap", _cheapness), ("dear", _dearness)):
        found = sorted((level for level in levels if level.standing == standing), key=order)
        names = [f"{shortened(level.level)} ({level.cost_in_words})" for level in found]
        if names:
            clauses.append(f"{standing} for {_first_few(names)}")
    if not clauses:
        return []
    # A list within a clause has its own "and".
    joint = " and " if sum(bool(level.standing) for level in levels) == len(clauses) else "; it is "
    against = ""
    if any(level.ended for level in levels):
        against = f", against {money(average_while_running(levels) or 0)} in what still runs"
    return [f"By {column}, it is {joint.join(clauses)}{against}."]


def _first_few(names: Sequence[str]) -> str:
    few = list(names[:_LEVELS_IN_WORDS])
    if len(names) > len(few):
        few.append(f"{len(names) - len(few):,} more")
    return few[0] if len(few) == 1 else f"{', '.join(few[:-1])} and {few[-1]}"


def _cheapness(level: LevelCost) -> tuple[bool, float]:
    """Sorts the clearly cheap by cost, then the others by the most that they may cost.

    So one lucky outcome does not make a level the cheapest.
    """
    if level.standing == "cheap":
        return False, level.cost or 0
    return True, level.highest


def _dearness(level: LevelCost) -> tuple[bool, float]:
    """Sorts the clearly dear by cost, then the others by the least that they may cost."""
    if level.standing == "dear":
        return False, -(level.cost or level.spend)
    return True, -level.lowest


def _cheapest_and_dearest(levels: Sequence[LevelCost], most: int) -> list[LevelCost]:
    """Returns `most` levels, half from each end. Named levels that still run go first."""
    if len(levels) <= most:
        return list(levels)

    def is_second_choice(level: LevelCost) -> bool:
        return bool(level.ended) or level.level == POOLED_LEVEL or level.spend <= 0

    by_cheapness = sorted(levels, key=lambda one: (is_second_choice(one), _cheapness(one)))
    cheapest = by_cheapness[: most // 2]
    others = by_cheapness[most // 2 :]
    dearest = sorted(others, key=lambda one: (is_second_choice(one), _dearness(one)))
    return cheapest + dearest[: most - len(cheapest)]
