"""A model as one SELECT, which scores a table inside its database.

    SELECT t.*, 1 / (1 + EXP(-(intercept + each term's SQL))) AS probability, ...
    FROM t LEFT JOIN each input's table of codes and weights

Since a row finds its levels by joins, it costs the same with any number of them. Engines limit
joins, so a pair reads its weight from an array, by the two codes. Only a large pair is joined.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from adclick.errors import AdclickError
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.model.names import EMPTY_WORDS, level_of, places_by_spelling
from adclick.model.terms import AnyTerm
from adclick.model.terms.term import Key, double
from adclick.registry.card import Card
from adclick.scoring.sql_writer import Axis, Weights, Writer

# Each level to choose among is an expression of its own.
_MOST_CHOICES = 100
# SQLite refuses a sum of over 1,000 terms, unless they are in brackets.
_TERMS_IN_A_BRACKET = 100
# Trino gets its sum in parts of so many terms.
_TERMS_IN_A_METHOD = 5
# What counts as a space, besides the space itself.
_SPACES = "\t\n\r\xa0\u3000"
_WHOLE = re.compile(r"-?[0-9]+")
# `_without_zero_fraction` shortens these, though one such as 1-2.0 is no number.
_ZERO_FRACTION = re.compile(r"[-0-9]*(\.0+|,00?)")
# From so many digits on, these engines write a float with an exponent: 12000000 as 1.2E7.
_DIGITS_WITH_EXPONENT = {"spark": 8, "trino": 1}
_MOST_EXACT_DIGITS = 15


def scoring_query(
    model: Card,
    dialect: str,
    table: str,
    columns: Mapping[str, str],
    threshold: float,
    chosen: Categorical | None = None,
) -> str:
    """Returns a SELECT of the table with `probability`, `prediction` and any best `chosen` level.

    `columns` has the table's column for each feature's name.
    """
    writer = Writer(dialect)
    given = [feature for feature in model.features if feature is not chosen]
    row = Row(given, columns, model.data.spellings, writer)

    addends = [double(model.parameters.intercept)]
    terms_of_choice = []
    for term in model.parameters.terms:
        if chosen and chosen.name in term.inputs:
            terms_of_choice.append(term)
        else:
            addends.append(term.sql(row))
    choice = {}
    if chosen:
        best = _best_level(row, chosen, terms_of_choice, writer)
        addends.append(best.log_odds)
        choice[f"best_{chosen.name}"] = best.name

    # PostgreSQL fails where EXP overflows or underflows.
    log_odds = f"LEAST(GREATEST({_sum(addends, dialect)}, -7e2), 7e2)"
    probability = f"1e0 / (1e0 + EXP(-{log_odds}))"
    # The expression is repeated, since its name could be that of one of the table's columns.
    prediction = f"CASE WHEN {probability} >= {double(threshold)} THEN 1 ELSE 0 END"
    added = {"probability": probability, "prediction": prediction} | choice
    checks = list(row.checks())
    if checks:
        can_score = _chain(checks, "AND")
        added = {name: f"CASE WHEN {can_score} THEN {sql} END" for name, sql in added.items()}
    return writer.select(added, table, row.joins())


class _BestLevel(NamedTuple):
    """The SQL for what a row's best level adds to the log-odds, and for that level's name."""

    log_odds: str
    name: str


def _best_level(
    row: "Row", category: Categorical, terms: Sequence[AnyTerm], writer: Writer
) -> _BestLevel:
    """Scores the row with each level in turn. Of levels that tie, the first is the best."""
    if len(category.levels) > _MOST_CHOICES:
        raise AdclickError(
            f"{category.name} has {len(category.levels):,} levels, and SQL chooses among at most "
            f"{_MOST_CHOICES}. `adclick predict` has no such limit."
        )
    scores = []
    cases = []
    for code, level in enumerate(category.levels):
        with_level = row.having(category, code)
        score = " + ".join(term.sql(with_level) for term in terms)
        scores.append(score)
        cases.append(f"WHEN {score} THEN {writer.text(level)}")
    best = f"GREATEST({', '.join(scores)})" if len(scores) > 1 else f"({scores[0]})"
    return _BestLevel(log_odds=best, name=f"CASE {best} {' '.join(cases)} END")


def _sum(addends: Sequence[str], dialect: str) -> str:
    """Returns the sum. Trino compiles it to one Java method, which may not pass 64 KB."""
    if dialect != "trino":
        return _chain(addends, "+")
    # Each TRY becomes a method of its own. It hides no bad cell, since the checks read them first.
    parts = []
    for start in range(0, len(addends), _TERMS_IN_A_METHOD):
        group = addends[start : start + _TERMS_IN_A_METHOD]
        parts.append(f"TRY({' + '.join(group)})")
    return _chain(parts, "+")


def _chain(parts: Sequence[str], operator: str) -> str:
    """Joins the parts with an operator, in brackets where there are many."""
    separator = f" {operator} "
    if len(parts) <= _TERMS_IN_A_BRACKET:
        return separator.join(parts)
    brackets = []
    for start in range(0, len(parts), _TERMS_IN_A_BRACKET):
        group = parts[start : start + _TERMS_IN_A_BRACKET]
        brackets.append(f"({separator.join(group)})")
    return separator.join(brackets)


class Row:
    """A row of the user's table in SQL, with the lookups that the terms ask for.

    Lookups with equal keys share a join.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        columns: Mapping[str, str],
        spellings: Mapping[str, Sequence[str]],
        writer: Writer,
    ):
        self._writer = writer
        # These three are keyed by the feature's name.
        self._features: dict[str, Feature] = {}
        self._cells: dict[str, str] = {}
        self._codes: dict[str, Key] = {}
        self._lookups: dict[tuple[str, ...], Lookup] = {}
        # By the SQL of a code: how many values it takes, from 0 on.
        self._counts: dict[str, int] = {}
        # By the SQL of a number's range: the code that stands for it.
        self._range_codes: dict[str, str] = {}
        for feature in features:
            name = feature.name
            if feature.untrained:
                # A feature that was only declared adds nothing, so the table need not have it.
                self._codes[name] = 0
                continue
            self._features[name] = feature
            self._cells[name] = writer.column(columns[name])
            if isinstance(feature, Categorical):
                seen = spellings.get(name, ())
                levels = LevelLookup(self._next_alias(), feature, self._cells[name], seen)
                self._codes[name] = levels.code
                self._counts[levels.code] = levels.count
                self._lookups[levels.keys] = levels

    def having(self, category: Categorical, code: int) -> Self:
        """Returns a copy of the row that has this level in place of the category's cell."""
        row = copy(self)
        row._codes = self._codes | {category.name: code}
        return row

    def number(self, name: str) -> str:
        return f"CAST({self._cells.get(name, 'NULL')} AS DOUBLE)"

    def has_number(self, name: str) -> str:
        """Returns the condition that the feature's cell is a plausible measurement."""
        feature = self._features.get(name)
        if not isinstance(feature, Numeric):
            return "FALSE"
        number = self.number(name)
        lowest = max(feature.lowest, feature.plausible.low)
        # The range leaves out NaN too, which some engines hold to be equal to itself.
        conditions = [f"{number} BETWEEN {double(lowest)} AND {double(feature.plausible.high)}"]
        if feature.unknown_codes:
            conditions.append(f"NOT {self._has_unknown_code(feature)}")
        if self._writer.dialect == "sqlite":  # SQLite casts any text to a number.
            conditions.append(f"{number} = {self._cells[name]}")
        return " AND ".join(conditions)

    def code(self, name: str) -> Key:
        return self._codes[name]

    def as_code(self, place: str, count: int) -> str:
        """Returns the place as a joined column, so that all of its pairs share one computation."""
        if place not in self._range_codes:
            ranges = RangeLookup(self._next_alias(), place, count)
            self._range_codes[place] = ranges.code
            self._counts[ranges.code] = count
            self._lookups[(ranges.code,)] = ranges
        return self._range_codes[place]

    def look_up(self, table: Weights, *keys: Key) -> str:
        """Returns the SQL for the row's weight. A key is SQL, or a code that all rows share."""
        for place in reversed(range(len(keys))):
            key = keys[place]
            if isinstance(key, int):
                table = _with_code_fixed(table, place, key)
        sql_keys = tuple(key for key in keys if isinstance(key, str))
        if not table or not sql_keys:
            return double(table.get((), 0))
        if sql_keys not in self._lookups:
            # Each code has its own lookup, so these are a pair's two.
            first, second = (Axis(key, self._counts[key]) for key in sql_keys)
            if self._writer.is_small(first, second):
                return self._writer.element(table, first, second)
            self._lookups[sql_keys] = Lookup(self._next_alias(), sql_keys)
        return self._lookups[sql_keys].add(table)

    def checks(self) -> Iterator[str]:
        """Yields the SQL conditions under which `predict` would score the row."""
        for name, feature in self._features.items():
            if isinstance(feature, Categorical):
                empty_code = len(feature.levels)
                if not feature.accepts_null:
                    yield f"{self.code(name)} <> {empty_code}"
            elif feature.accepts_null:
                yield self._has_number_or_is_empty(feature)
            else:
                yield self.has_number(name)

    def joins(self) -> list[str]:
        return [lookup.join(self._writer) for lookup in self._lookups.values()]

    def _has_number_or_is_empty(self, feature: Numeric) -> str:
        text = f"COALESCE(LOWER(CAST({self._cells[feature.name]} AS TEXT)), '')"
        ways = [self.has_number(feature.name), f"{text} IN ('', 'nan')"]
        if feature.unknown_codes:
            ways.append(self._has_unknown_code(feature))
        return f"({' OR '.join(ways)})"

    def _has_unknown_code(self, feature: Numeric) -> str:
        codes = ", ".join(map(double, feature.unknown_codes))
        return f"({self.number(feature.name)} IN ({codes}))"

    def _next_alias(self) -> str:
        return f"l{len(self._lookups)}"


def _with_code_fixed(table: Weights, place: int, code: int) -> Weights:
    """Returns the weights whose entries have this code at this place, keyed by the other codes."""
    rest = {}
    for entry, weight in table.items():
        if entry[place] == code:
            rest[entry[:place] + entry[place + 1 :]] = weight
    return rest


class Lookup:
    """A joined table with columns of weights w1, w2, etc. A row finds them by its `keys`."""

    def __init__(self, alias: str, keys: Sequence[str]) -> None:
        self.alias = alias
        self.keys = tuple(keys)
        self._columns: list[Weights] = []
        # The entry whose weights a row gets when the join finds no match for it.
        self._otherwise: tuple[int, ...] = ()

    def add(self, weights: Weights) -> str:
        """Adds a column of weights, and returns the SQL for the row's weight in it."""
        self._columns.append(weights)
        unmatched = double(weights.get(self._otherwise, 0))
        return f"COALESCE({self.alias}.w{len(self._columns)}, {unmatched})"

    def join(self, writer: Writer) -> str:
        rows = writer.rows([(*entry, *self._weights_at(entry)) for entry in self._entries()])
        selected = []
        matches = []
        for number, key in enumerate(self.keys, 1):
            selected.append(f"column{number}")
            matches.append(f"{self.alias}.column{number} = {key}")
        for name, weight in self._weight_columns(after=len(self.keys)).items():
            selected.append(f"{weight} AS {name}")
        return (
            f"LEFT JOIN (SELECT {', '.join(selected)} FROM {rows}) AS {self.alias} "
            f"ON {' AND '.join(matches)}"
        )

    def _entries(self) -> list[tuple[int, ...]]:
        return sorted(set().union(*self._columns))

    def _weights_at(self, entry: tuple[int, ...]) -> list[float]:
        return [float(weights.get(entry, 0)) for weights in self._columns]

    def _weight_columns(self, after: int) -> dict[str, str]:
        """Returns the SQL of each column of weights by its name. They stand `after` so many."""
        numbers = range(1, len(self._columns) + 1)
        return {f"w{number}": f"CAST(column{after + number} AS DOUBLE)" for number in numbers}


class RangeLookup(Lookup):
    """A number's ranges. Every row finds one, and with it the range's code."""

    def __init__(self, alias: str, place: str, count: int) -> None:
        super().__init__(alias, [place])
        self.code = f"{alias}.column1"
        self._count = count

    def _entries(self) -> list[tuple[int, ...]]:
        return [(code,) for code in range(self._count)]


class LevelLookup(Lookup):
    """A category's weights. A row finds them by its cell's spelling, and with them its code.

    This does in SQL what `level_of` does in Python. It uses only functions that all dialects share,
    and only those that the levels call for, since they run for every row. The rest is done by
    listing more spellings. Those that training saw and that these functions may miss, such as
    Acme™ for AcmeTM, are first looked up just as they are, in a join of their own.
    """

    def __init__(self, alias: str, category: Categorical, cell: str, seen: Sequence[str]) -> None:
        unseen_code = len(category.levels) + 1
        self.code = f"COALESCE({alias}.code, {unseen_code})"
        self.count = unseen_code + 1
        super().__init__(alias, [self.code])
        self._category = category
        self._cell = cell
        self._seen = seen
        self._otherwise = (unseen_code,)

    def join(self, writer: Writer) -> str:
        codes = _codes_by_spelling(self._category, writer.dialect)
        exact_codes = _exact_codes(self._category, self._seen, codes, writer.dialect)
        cell_spelling = _spelling_of_cell(self._category, self._cell, writer)
        exact_join = ""
        if exact_codes:
            codes = {text: code for text, code in codes.items() if not _clashes(text, codes)}
            # An exact match leads to a key that starts with a space, as no trimmed cell does.
            codes |= {f" {code}": code for code in exact_codes.values()}
            keys = writer.rows([(text, f" {code}") for text, code in exact_codes.items()])
            exact = f"{self.alias}_exact"
            exact_join = (
                f"LEFT JOIN (SELECT column1, column2 FROM {keys}) AS {exact} "
                f"ON {exact}.column1 = CAST({self._cell} AS TEXT) "
            )
            cell_spelling = f"COALESCE({exact}.column2, {cell_spelling})"
        rows = writer.rows(
            [(spelling, code, *self._weights_at((code,))) for spelling, code in codes.items()]
        )
        # The engine's own LOWER may merge two spellings, and a row must match only once.
        selected = ["LOWER(column1) AS spelling", "MIN(column2) AS code"]
        for name, weight in self._weight_columns(after=2).items():
            selected.append(f"MIN({weight}) AS {name}")
        return (
            f"{exact_join}"
            f"LEFT JOIN (SELECT {', '.join(selected)} FROM {rows} GROUP BY 1) AS {self.alias} "
            f"ON {self.alias}.spelling = {cell_spelling}"
        )


def _exact_codes(
    category: Categorical, seen: Sequence[str], codes: Mapping[str, int], dialect: str
) -> dict[str, int]:
    """Returns the code of each text from training that may not find its own among `codes`."""
    exact = {}
    for text in [*category.levels, *seen]:
        if "\0" in text and dialect == "postgres":  # It cannot hold that character.
            continue
        code, _ = category.read(level_of(text))
        # Every engine trims spaces, and lowers the case of ASCII.
        spelling = text.strip(" ").lower() if text.isascii() else text
        is_found = codes.get(spelling) == code and not _clashes(spelling, codes)
        if not is_found or _ZERO_FRACTION.fullmatch(spelling):
            exact[text] = code
    return exact


def _clashes(spelling: str, codes: Mapping[str, int]) -> bool:
    """Tells whether LOWER may make it another level: some engines drop the dot of a Turkish İ."""
    without_dot = spelling.replace("İ", "i").lower()
    return "İ" in spelling and codes.get(without_dot, codes[spelling]) != codes[spelling]


def _codes_by_spelling(category: Categorical, dialect: str) -> dict[str, int]:
    """Returns each text that `_spelling_of_cell` may give, before lower-casing, with its code."""
    empty_code = len(category.levels)
    codes = dict.fromkeys(sorted(EMPTY_WORDS), empty_code)
    for level, code in places_by_spelling(category.levels).items():
        if isinstance(level, str) and "\0" not in level:  # Some engines cannot hold that character.
            for spelling in _spellings(level, dialect):
                codes.setdefault(spelling, code)
    return codes


def _spellings(level: str, dialect: str) -> Iterator[str]:
    # Some engines change the case of ASCII letters alone.
    cases = [level.lower()]
    if not level.isascii():
        cases += [level, level.title(), level.capitalize(), level.upper()]
    for spelling in cases:
        if spelling.casefold() == level.casefold():
            yield spelling
            if spelling[0] in "-+=@":  # A CSV file guards it from running as a formula.
                yield f"'{spelling}"

    if dialect in _DIGITS_WITH_EXPONENT and _WHOLE.fullmatch(level):
        digits = len(level.lstrip("-"))
        if _DIGITS_WITH_EXPONENT[dialect] <= digits <= _MOST_EXACT_DIGITS:
            with_exponent = np.format_float_scientific(float(level), trim="0", exp_digits=1)
            yield with_exponent.replace("+", "")


def _spelling_of_cell(category: Categorical, cell: str, writer: Writer) -> str:
    """Returns the SQL for a cell's text in lower case, with single spaces and no padding."""
    text = f"COALESCE(CAST({cell} AS TEXT), '')"
    if any(" " in level for level in category.levels):
        for space in map(writer.text, _SPACES):
            text = f"REPLACE({text}, {space}, ' ')"
        for _ in range(3):  # Each pass halves a run of spaces.
            text = f"REPLACE({text}, '  ', ' ')"
    text = f"LOWER(TRIM({text}, {writer.text(' ' + _SPACES)}))"
    if any(_WHOLE.fullmatch(str(level)) for level in places_by_spelling(category.levels)):
        return _without_zero_fraction(text, cell)
    return text


def _without_zero_fraction(text: str, cell: str) -> str:
    """Returns SQL that makes 12.0 into 12, for a code that is stored as a float or a decimal."""
    ending = f"LTRIM({text}, '-0123456789')"
    is_padded = f"RTRIM({ending}, '0') = '.' AND {ending} <> '.' OR {ending} IN (',0', ',00')"
    whole = f"SUBSTRING({text}, 1, LENGTH({text}) - LENGTH({ending}))"
    # The first test is cheap, and spares most cells the others.
    has_zeros = f"CAST({cell} AS TEXT) LIKE '%.0%' OR CAST({cell} AS TEXT) LIKE '%,0%'"
    unpadded = f"CASE WHEN {is_padded} THEN {whole} ELSE {text} END"
    return f"CASE WHEN {has_zeros} THEN {unpadded} ELSE {text} END"
