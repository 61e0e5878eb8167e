"""Small tables that are joined to the user's, so that a row costs the same at any size of model."""

from collections.abc import Mapping, Sequence

from adclick.export.sql.spellings import matching_key, spellings_of
from adclick.export.sql.writer import Writer
from adclick.model.inputs import Categorical
from adclick.model.terms.term import double

Weights = Mapping[tuple[int, ...], float]


class Lookup:
    """Columns of weights, which a row finds by the values of some `keys`."""

    def __init__(self, alias: str, keys: Sequence[str]) -> None:
        self.alias, self.keys = alias, tuple(keys)
        self._columns: list[Weights] = []
        # The entry of a row that matches none.
        self._otherwise: tuple[int, ...] = ()

    def add(self, weights: Weights) -> str:
        """The SQL of the row's weight."""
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
        """The name and the SQL of each column of weights, which follow so many others."""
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
