"""A row of the user's table, as the terms see it."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Self

from adclick.export.sql.lookup import LevelLookup, Lookup, Weights
from adclick.export.sql.writer import Writer
from adclick.model.inputs import LARGEST_NUMBER, Categorical, Feature
from adclick.model.terms.term import Key, double


class Row:
    """It gathers the lookups that the terms ask for. Those with the same keys share a join."""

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
        """The same row, with this level in place of a cell."""
        row = copy(self)
        row._codes = self._codes | {category.name: code}
        return row

    def number(self, name: str) -> str:
        return f"CAST({self._cells.get(name, 'NULL')} AS DOUBLE)"

    def has_number(self, name: str) -> str:
        if name not in self._features:
            return "FALSE"
        number, lowest = self.number(name), self._features[name].lowest
        # That leaves out NaN too, which some engines hold to be equal to itself.
        in_range = f"{number} BETWEEN {double(lowest)} AND {double(LARGEST_NUMBER)}"
        if self._writer.dialect == "sqlite":  # It casts any text to a number.
            return f"{in_range} AND {number} = {self._cells[name]}"
        return in_range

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
        """The conditions under which `predict` would take the row."""
        for name, feature in self._features.items():
            if isinstance(feature, Categorical):
                if not feature.accepts_null:
                    yield f"{self.code(name)} <> {len(feature.levels)}"
            elif feature.accepts_null:
                text = f"COALESCE(LOWER(CAST({self._cells[name]} AS TEXT)), '')"
                yield f"({self.has_number(name)} OR {text} IN ('', 'nan'))"
            else:
                yield self.has_number(name)

    def joins(self) -> list[str]:
        return [lookup.join(self._writer) for lookup in self._lookups.values()]
