"""Writing SQL in a dialect, so that users' text stays text.

A query is put together as standard SQL that holds only placeholders for names and levels. sqlglot
parses that, fills them in, and writes the dialect.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from adclick.errors import AdclickError, option
from adclick.model.terms.term import double
from adclick.text import quoted

DIALECTS = "duckdb", "postgres", "sqlite", "spark", "bigquery", "snowflake", "trino"
# In these, GREATEST and LEAST skip nulls. Ours never meet one, so each dialect keeps its own rule.
_SKIP_NULLS = "duckdb", "postgres", "spark"
# These are written as CHR(code): a control code would act on a terminal, and Spark fills in
# ${name} even inside quotes.
_BY_CODE = re.compile(r"([\x00-\x1f\x7f-\xa0]|\$(?=\{))")
# The characters that a query may have. Trino's is the default of its setting query.max-length.
_LONGEST_QUERY = {"bigquery": 1_048_576, "trino": 1_000_000}
_BIGQUERY_TYPES = {str: "STRING", int: "INT64", float: "FLOAT64"}
_TRINO_TYPES = {str: "VARCHAR", int: "INTEGER", float: "DOUBLE"}
# Each dialect's way to read from an array of doubles, at an offset that starts at 0.
_ELEMENT = {
    "duckdb": "[{values}][{offset} + 1]",
    "postgres": "(CAST(ARRAY[{values}] AS DOUBLE PRECISION[]))[{offset} + 1]",
    "spark": "ARRAY({values})[{offset}]",
    "bigquery": "[{values}][OFFSET({offset})]",
    "snowflake": "CAST(GET(ARRAY_CONSTRUCT({values}), {offset}) AS DOUBLE)",
    "trino": "(ARRAY[{values}])[{offset} + 1]",
}
# An array spells out its zeros, and stands in the query once for each added column.
_LONGEST_ARRAY = 1_000
# Trino takes no more values in one ARRAY[...], so longer ones are concatenated.
_LONGEST_TRINO_ARRAY = 254
# Trino plans each cell of a VALUES by itself. JSON is far quicker, but costs one of its 150 stages.
_MOST_TRINO_VALUES = 300
# SQLite has no arrays, and compares a row with each code in turn.
_MOST_SQLITE_COMPARISONS = 500
_MOST_SQLITE_JOINS = 63

# Weights by the codes that select them, such as one level's, or a level's and a range's.
Weights = Mapping[tuple[int, ...], float]
Rows = Sequence[Sequence[str | int | float]]


class Axis(NamedTuple):
    """One side of a pair's weights: the SQL of a code, and how many values it takes from 0 on."""

    code: str
    size: int


class Writer:
    """Writes one query. Its parts are placeholders, which `select` fills."""

    def __init__(self, dialect: str) -> None:
        if dialect not in DIALECTS:
            raise AdclickError(f"{option('dialect')} takes one of {', '.join(DIALECTS)}.")
        self.dialect = dialect
        self._generator = sqlglot.Dialect.get_or_raise(dialect).generator()
        self._held: dict[str, exp.Expr] = {}

    def text(self, text: str) -> str:
        return self._hold(_constant(text))

    def column(self, name: str) -> str:
        """Returns a placeholder for a column of the user's table."""
        return self._hold(exp.column(self._name(name), "t"))

    def rows(self, rows: Rows) -> str:
        """Returns a placeholder for a table of constants, with columns column1, column2, etc."""
        names = [f"column{place + 1}" for place in range(len(rows[0]))]
        if self.dialect == "trino" and len(rows) * len(names) > _MOST_TRINO_VALUES:
            table = self._rows_as_json(rows, names)
        elif self.dialect == "bigquery":
            table = self._rows_as_array(rows, names)
        elif self.dialect == "sqlite":  # It has those names by itself, and takes no others.
            table = f"(VALUES {self._listed(rows)}) AS v"
        else:
            table = f"(VALUES {self._listed(rows)}) AS v({', '.join(names)})"
        # As finished text, the rows stay on one line, where indents would double their length.
        return self._hold_sql(table)

    def is_small(self, first: Axis, second: Axis) -> bool:
        """Tells whether weights with these axes are few enough for `element`."""
        if self.dialect == "sqlite":
            return first.size + second.size <= _MOST_SQLITE_COMPARISONS
        return first.size * second.size <= _LONGEST_ARRAY

    def element(self, weights: Weights, first: Axis, second: Axis) -> str:
        """Returns a placeholder for the weight at a row's two codes, which takes no join."""
        if self.dialect == "sqlite":
            return self._hold_sql(_nested_cases(weights, first, second))
        cells = product(range(first.size), range(second.size))
        values = [double(weights.get(cell, 0)) for cell in cells]
        listed = _for_trino(values) if self.dialect == "trino" else ",".join(values)
        offset = f"{first.code} * {second.size} + {second.code}"
        element = _ELEMENT[self.dialect].format(values=listed, offset=offset)
        return self._hold_sql(element)

    def select(self, added: dict[str, str], table: str, joins: Iterable[str]) -> str:
        """Returns the query for all of the table's columns, and these `added` ones."""
        source = self._table(table)
        query = sqlglot.parse_one(f"SELECT t.* FROM t {' '.join(joins)}", into=exp.Select)
        if self.dialect == "sqlite":
            _check_sqlite_joins(len(query.args.get("joins", ())))
        query.from_(exp.alias_(source, "t", table=True), copy=False)
        for name, sql in added.items():
            query.select(exp.alias_(sql, name), copy=False)
        for placeholder in list(query.find_all(exp.Placeholder)):
            held = self._held[placeholder.name]
            placeholder.replace(held.copy())
        for extreme in query.find_all(exp.Greatest, exp.Least):
            extreme.set("ignore_nulls", self.dialect in _SKIP_NULLS)
        return self._within_limit(query.sql(self.dialect, pretty=True, copy=False))

    def _listed(self, rows: Rows) -> str:
        """Returns the rows in the dialect, as in ('a', 1),('b', 2)."""
        tuples = []
        for row in rows:
            constants = [_constant(value) for value in row]
            tuples.append(exp.Tuple(expressions=constants))
        return self._generator.expressions(exp.Values(expressions=tuples), flat=True, sep=",")

    def _rows_as_array(self, rows: Rows, names: Sequence[str]) -> str:
        """Returns a table of constants for BigQuery, which has no VALUES."""
        listed = self._listed(rows)
        if len(names) == 1:  # One value in brackets is no STRUCT.
            return f"UNNEST([{listed}]) AS column1"
        # A typed array names the columns once, and not in every row.
        fields = []
        for name, value in zip(names, rows[0], strict=True):
            fields.append(f"{name} {_BIGQUERY_TYPES[type(value)]}")
        return f"UNNEST(ARRAY<STRUCT<{', '.join(fields)}>>[{listed}])"

    def _rows_as_json(self, rows: Rows, names: Sequence[str]) -> str:
        """Returns a table of constants for Trino, as one text that it unpacks."""
        text = json.dumps(rows, ensure_ascii=False, separators=(",", ":"))
        # JSON's own escapes keep it one constant, where thousands of CHR would nest too deep.
        escaped = _BY_CODE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        constant = self._generator.sql(exp.Literal.string(escaped))
        types = ", ".join(_TRINO_TYPES[type(value)] for value in rows[0])
        array = f"CAST(JSON_PARSE({constant}) AS ARRAY(ROW({types})))"
        return f"UNNEST({array}) AS v({', '.join(names)})"

    def _within_limit(self, query: str) -> str:
        longest = _LONGEST_QUERY.get(self.dialect)
        if longest and len(query) > longest:
            raise AdclickError(
                f"The query has {len(query):,} characters, and {self.dialect} takes at most "
                f"{longest:,}. Train on fewer levels, or score a file with `adclick predict`."
            )
        return query

    def _hold(self, expression: exp.Expr) -> str:
        name = f"p{len(self._held)}"
        self._held[name] = expression
        return f":{name}"

    def _hold_sql(self, sql: str) -> str:
        """Returns a placeholder for SQL that is in the dialect already, and is written as it is."""
        return self._hold(exp.Var(this=sql))

    def _table(self, table: str) -> exp.Table:
        if not re.fullmatch(r"([^.]+\.){0,2}[^.]+", table):
            forms = "NAME, SCHEMA.NAME or CATALOG.SCHEMA.NAME"
            raise AdclickError(f"{option('table')} takes {forms}, not {quoted(table)}.")
        # These are sqlglot's words for the parts of CATALOG.SCHEMA.NAME, from the last.
        roles = ("this", "db", "catalog")
        names = map(self._name, reversed(table.split(".")))
        return exp.Table(**dict(zip(roles, names, strict=False)))

    def _name(self, name: str) -> exp.Identifier:
        if self.dialect == "spark" and "${" in name:
            raise AdclickError(f"Spark would read {quoted(name)} as a variable. Rename it.")
        if self.dialect == "snowflake" and re.fullmatch('"[^"]+"', name):
            return exp.to_identifier(name.strip('"'), quoted=True)
        # Snowflake keeps in capitals the names that were given without quotes.
        is_plain = self.dialect == "snowflake" and re.fullmatch("[a-z_][a-z0-9_]*", name)
        return exp.to_identifier(name.upper() if is_plain else name, quoted=True)


def _nested_cases(weights: Weights, first: Axis, second: Axis) -> str:
    """Returns a CASE on the first code, in which each branch is a CASE on the second."""
    inner_cases: dict[int, list[str]] = {}
    for (first_code, second_code), weight in weights.items():
        inner_cases.setdefault(first_code, []).append(f"WHEN {second_code} THEN {double(weight)}")
    cases = []
    for first_code, inner in inner_cases.items():
        cases.append(f"WHEN {first_code} THEN CASE {second.code} {' '.join(inner)} END")
    return f"COALESCE(CASE {first.code} {' '.join(cases)} END, 0e0)"


def _for_trino(values: Sequence[str]) -> str:
    """Lists an array's values, and starts another array wherever one is full."""
    starts = range(0, len(values), _LONGEST_TRINO_ARRAY)
    arrays = [",".join(values[start : start + _LONGEST_TRINO_ARRAY]) for start in starts]
    return "] || ARRAY[".join(arrays)


def _check_sqlite_joins(joins: int) -> None:
    if joins > _MOST_SQLITE_JOINS:
        raise AdclickError(
            f"The query has {joins} joins, and sqlite takes at most {_MOST_SQLITE_JOINS}. "
            "Train on fewer features, or score a file with `adclick predict`."
        )


def _constant(value: str | int | float) -> exp.Expr:
    if not isinstance(value, str):
        digits = double(value) if isinstance(value, float) else str(value)
        return exp.Literal(this=digits, is_string=False)
    if not value:
        return exp.Literal.string("")
    parts: list[exp.Expr] = []
    # The split gives plain text and single characters in turn.
    for place, part in enumerate(_BY_CODE.split(value)):
        if place % 2:
            parts.append(exp.func("CHR", exp.convert(ord(part))))
        elif part:
            parts.append(exp.Literal.string(part))
    return reduce(lambda before, part: exp.DPipe(this=before, expression=part), parts)
