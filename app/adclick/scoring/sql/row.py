"""A row of the user's table, as the terms see it.

Its weights come from small tables that are joined to it, so it costs the same in any size of model.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Self

from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.model.terms.term import Key, double
from adclick.scoring.sql.spellings import matching_key, spellings_of
from adclick.scoring.sql.writer import Writer

Weights = Mapping[tuple[int, ...], float]


class Lookup:
    """Columns of weights, which a row finds by the values of some `keys`."""

    def __init__(self, alias: str, keys: Sequence[str]) -> None:
        self.alias, self.keys = alias, tuple(keys)
        self._columns: list[Weights] = []
        # The entry whose weights a row gets when the join finds no match for it.
        self._otherwise: tuple[int, ...] = ()

    def add(self, weights: Weights) -> str:
        """Adds a column of weights, and returns the SQL for the row's weight in it."""
        self._columns.append(weights)
        unmatched = double(weights.get(self._otherwise, 0))
        return f"COALESCE({self.alias}.w{len(self._columns)}, {unmatched})"

    def join(self, writer: Writer) -> str:
        entries = sorted({entry for weights in self._columns for entry in weights})
        rows = writer.rows([(*entry, *self._weights_at(entry)) for entry in entries])
        keys = {f"column{number}": key for number, key in enumerate(self.keys, 1)}
        selected = [*keys, *(f"{weight} AS {name}" for name, weight in self._after(len(keys)))]
        equal = " AND ".join(f"{self.alias}.{name} = {key}" for name, key in keys.items())
        return f"LEFT JOIN (SELECT {', '.join(selected)} FROM {rows}) AS {self.alias} ON {equal}"

    def _weights_at(self, entry: tuple[int, ...]) -> list[float]:
        return [float(weights.get(entry, 0)) for weights in self._columns]

    def _after(self, others: int) -> list[tuple[str, str]]:
        """Returns the name and the SQL of each column of weights, after `others` other columns."""
        numbers = range(1, len(self._columns) + 1)
        return [(f"w{n}", f"CAST(column{others + n} AS DOUBLE)") for n in numbers]


class LevelLookup(Lookup):
    """A category's weights. A row finds them by its cell's spelling, and with them its code."""

    def __init__(self, alias: str, category: Categorical, cell: str) -> None:
        unseen = len(category.levels) + 1
        super().__init__(alias, [f"COALESCE({alias}.code, {unseen})"])
        self._category, self._cell, self._otherwise = category, cell, (unseen,)

    def join(self, writer: Writer) -> str:
        spellings = spellings_of(self._category, writer.dialect).items()
        rows = writer.rows([(text, code, *self._weights_at((code,))) for text, code in spellings])
        # The engine's own LOWER may merge two spellings, and a row must match only once.
        selected = ["LOWER(column1) AS spelling", "MIN(column2) AS code"]
        selected += [f"MIN({weight}) AS {name}" for name, weight in self._after(2)]
        return (
            f"LEFT JOIN (SELECT {', '.join(selected)} FROM {rows} GROUP BY 1) AS {self.alias} "
            f"ON {self.alias}.spelling = {matching_key(self._category, self._cell, writer)}"
        )


class Row:
    """A row in SQL, with the lookups that its terms ask for. Those with equal keys share a join."""

    def __init__(self, features: Sequence[Feature], columns: Mapping[str, str], writer: Writer):
        # A feature that was only declared adds nothing, so the table need not have it.
        self._features = {feature.name: feature for feature in features if not feature.untrained}
        self._codes: dict[str, Key] = {f.name: 0 for f in features if f.untrained}
        self._cells = {name: writer.column(columns[name]) for name in self._features}
        self._writer = writer
        self._lookups: dict[tuple[str, ...], Lookup] = {}
        for name, feature in self._features.items():
            if isinstance(feature, Categorical):
                levels = LevelLookup(f"l{len(self._lookups)}", feature, self._cells[name])
                self._codes[name], self._lookups[levels.keys] = levels.keys[0], levels

    def having(self, category: Categorical, code: int) -> Self:
        """Returns a copy of the row that has this level in place of the category's cell."""
        row = copy(self)
        row._codes = self._codes | {category.name: code}
        return row

    def number(self, name: str) -> str:
        return f"CAST({self._cells.get(name, 'NULL')} AS DOUBLE)"

    def has_number(self, name: str) -> str:
        feature = self._features.get(name)
        if not isinstance(feature, Numeric):
            return "FALSE"
        number = self.number(name)
        lowest = max(feature.lowest, feature.plausible.low)
        # The range leaves out NaN too, which some engines hold to be equal to itself.
        in_range = f"{number} BETWEEN {double(lowest)} AND {double(feature.plausible.high)}"
        if feature.unknown_codes:
            in_range += f" AND NOT {self._has_unknown_code(feature)}"
        if self._writer.dialect == "sqlite":  # SQLite casts any text to a number.
            return f"{in_range} AND {number} = {self._cells[name]}"
        return in_range

    def _has_unknown_code(self, feature: Numeric) -> str:
        codes = ", ".join(map(double, feature.unknown_codes))
        return f"({self.number(feature.name)} IN ({codes}))"

    def code(self, name: str) -> Key:
        return self._codes[name]

    def look_up(self, table: Weights, *keys: Key) -> str:
        for at, key in reversed(list(enumerate(keys))):
            if isinstance(key, int):
                table = {k[:at] + k[at + 1 :]: w for k, w in table.items() if k[at] == key}
        if not (table and (by_row := tuple(key for key in keys if isinstance(key, str)))):
            return double(table.get((), 0))
        return self._lookups.setdefault(by_row, Lookup(f"l{len(self._lookups)}", by_row)).add(table)

    def checks(self) -> Iterator[str]:
        """Yields the SQL conditions under which `predict` would score the row."""
        for name, feature in self._features.items():
            if isinstance(feature, Categorical):
                if not feature.accepts_null:
                    yield f"{self.code(name)} <> {len(feature.levels)}"
            elif feature.accepts_null:
                text = f"COALESCE(LOWER(CAST({self._cells[name]} AS TEXT)), '')"
                ways = [self.has_number(name), f"{text} IN ('', 'nan')"]
                if feature.unknown_codes:
                    ways.append(self._has_unknown_code(feature))
                yield f"({' OR '.join(ways)})"
            else:
                yield self.has_number(name)

    def joins(self) -> list[str]:
        return [lookup.join(self._writer) for lookup in self._lookups.values()]
