"""What one outcome cost in each level of a feature, and where it is cheap or dear."""

import math
from collections.abc import Sequence
from datetime import date
from typing import Literal, NamedTuple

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
        _, high = self.interval
        if high is None or self.cost is None or high > _WIDEST_INTERVAL * self.cost:
            return math.inf
        return high

    @property
    def cost_in_words(self) -> str:
        if self.cost is None:
            return f"{money(self.spend)} for none"
        return money(self.cost)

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
        """Returns what these rows count, quoted: their kind of result, or else `outcome`."""
        return quoted(self.kind or outcome)

    def comparisons(self) -> list[str]:
        """Returns sentences on the features in which the cost differs most."""
        on_ended = self._on_ended_levels()
        columns = self.comparable_columns()
        if self.total.ended or not columns or not self.total.outcomes:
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
        paid_for = [level for level in self.by_column[column] if level.spend > 0]
        levels = [level for level in paid_for if not level.outcomes]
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
        for level in sorted(shown, key=_by_cost):
            rows.append(_table_row(level))
        return rows

    def spend_table(self, column: str) -> list[list[str]]:
        rows = [[column, "Spend", "Impressions"]]
        for level in self.by_column[column]:
            rows.append([level.label, money(level.spend), f"{level.impressions:,}"])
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
            headline = f"{self._average(costing, outcome)}{source}."
            if costing.total.ended:
                headline += f" That ended on {costing.total.ended}."
            sentences.append(headline)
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
    decimals = 2 - math.floor(math.log10(size))
    return f"{amount:.{decimals}f}"


def average_while_running(levels: Sequence[LevelCost]) -> float | None:
    """Returns the cost of one outcome in the levels that have not ended."""
    running = [level for level in levels if not level.ended]
    outcomes = sum(level.outcomes for level in running)
    spend = sum(level.spend for level in running)
    return spend / outcomes if outcomes else None


def _table_row(level: LevelCost) -> list[str]:
    return [
        level.label,
        "n/a" if level.cost is None else money(level.cost),
        level.interval_in_words,
        f"{level.outcomes:,.2f}".removesuffix(".00"),
        money(level.spend),
        f"{level.impressions:,}",
    ]


def _on_standings(column: str, levels: Sequence[LevelCost]) -> list[str]:
    """Returns a sentence on a column's cheap and dear levels, if it has any."""
    cheap = [level for level in levels if level.standing == "cheap"]
    dear = [level for level in levels if level.standing == "dear"]
    cheap.sort(key=_cheapness)
    dear.sort(key=_dearness)
    clauses = []
    if cheap:
        clauses.append(f"cheap for {_with_costs(cheap)}")
    if dear:
        clauses.append(f"dear for {_with_costs(dear)}")
    if not clauses:
        return []
    # A list within a clause has its own "and".
    has_a_list = len(cheap) > 1 or len(dear) > 1
    joint = "; it is " if has_a_list else " and "
    against = ""
    if any(level.ended for level in levels):
        average = average_while_running(levels) or 0
        against = f", against {money(average)} in what still runs"
    return [f"By {column}, it is {joint.join(clauses)}{against}."]


def _with_costs(levels: Sequence[LevelCost]) -> str:
    names = [f"{shortened(level.level)} ({level.cost_in_words})" for level in levels]
    return _first_few(names)


def _first_few(names: Sequence[str]) -> str:
    """Returns a list in words, such as "a, b, c and 4 more"."""
    few = list(names[:_LEVELS_IN_WORDS])
    left_out = len(names) - len(few)
    if left_out:
        few.append(f"{left_out:,} more")
    *others, last = few
    return f"{', '.join(others)} and {last}" if others else last


class _SortKey(NamedTuple):
    """Levels sort by their amount, except that those with `goes_last` follow all the others."""

    goes_last: bool
    amount: float


def _by_cost(level: LevelCost) -> _SortKey:
    """Sorts by cost, then the levels that brought nothing by their spend."""
    return _SortKey(goes_last=level.cost is None, amount=level.cost or level.spend)


def _cheapness(level: LevelCost) -> _SortKey:
    """Sorts the clearly cheap by cost, then the others by the most that they may cost.

    So one lucky outcome does not make a level the cheapest.
    """
    if level.standing == "cheap":
        return _SortKey(goes_last=False, amount=level.cost or 0)
    return _SortKey(goes_last=True, amount=level.highest)


def _dearness(level: LevelCost) -> _SortKey:
    """Sorts the clearly dear by cost, then the others by the least that they may cost."""
    if level.standing == "dear":
        return _SortKey(goes_last=False, amount=-(level.cost or level.spend))
    return _SortKey(goes_last=True, amount=-level.lowest)


def _cheapest_and_dearest(levels: Sequence[LevelCost], most: int) -> list[LevelCost]:
    """Returns `most` levels, half from each end. Named levels that still run go first."""
    if len(levels) <= most:
        return list(levels)

    def is_second_choice(level: LevelCost) -> bool:
        return bool(level.ended) or level.level == POOLED_LEVEL or level.spend <= 0

    half = most // 2
    by_cheapness = sorted(levels, key=lambda level: (is_second_choice(level), _cheapness(level)))
    others = by_cheapness[half:]
    by_dearness = sorted(others, key=lambda level: (is_second_choice(level), _dearness(level)))
    return by_cheapness[:half] + by_dearness[: most - half]
