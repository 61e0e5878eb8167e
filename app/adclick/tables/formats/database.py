"""A table or a query in a database, by its SQLAlchemy URL."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
import sqlglot
from sqlalchemy.exc import ArgumentError, NoSuchModuleError, SQLAlchemyError
from sqlglot import Dialect, TokenType

from adclick.errors import DataError, option
from adclick.files import no_such_file
from adclick.tables.formats.engine import Batch, Engine
from adclick.tables.sampling import MOST_OUTCOMES, is_drawn
from adclick.text import has_stray_password

_BATCH_CELLS = 500_000
_DRIVERS = {
    "duckdb": "duckdb-engine",
    "bigquery": "sqlalchemy-bigquery",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino",
}
# These statements bar writing. DuckDB's file is opened read-only, and PostgreSQL has an option.
_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
}
# These are sqlglot's names for the engines that SQLAlchemy calls otherwise.
_SQLGLOT_NAMES = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql"}


class DatabaseTable(Engine):
    """A database's table or query as a source. It only reads, and never commits."""

    def __init__(self, address: str, table: str | None, query: str | None) -> None:
        self._url = _parsed(address)
        self._engine = _engine(self._url)
        self.description = f"{'a query' if query else 'a table'} of {self._engine.name}"
        if query:
            self._rows = _subquery(_one_statement(query, self._url.get_backend_name()))
        else:
            self._rows = _named_table(str(table))
        with self._run(self._select_all().where(sa.false())) as found:
            self.header = list(found.keys())

    def count(self, outcome: int | None) -> Mapping[Any, int]:
        value = sa.null() if outcome is None else sa.column(self.header[outcome])
        rows = sa.func.count()
        counts = sa.select(value, rows).select_from(self._rows)
        if outcome is not None:
            counts = counts.group_by(value).order_by(rows.desc()).limit(MOST_OUTCOMES)
        with self._run(counts) as found:
            return dict(found.all())

    def batches(
        self, places: Sequence[int], outcome: int | None, shares: Mapping[Any, float], seed: int
    ) -> Iterator[Batch]:
        query = self._select_numbered(places)
        if shares:
            rows = query.subquery("numbered")
            share = _share_to_draw(rows, outcome, shares)
            query = sa.select(rows).where(is_drawn(rows.c.n, seed, share))
        batch_rows = _BATCH_CELLS // (len(places) + 1) + 1
        with self._run(query) as found:
            for batch in found.partitions(batch_rows):
                lines, *columns = zip(*batch, strict=True)
                yield Batch(np.array(lines, np.int64), [_typed(column) for column in columns])

    def first_rows(self, count: int) -> "DatabaseTable":
        first = copy(self)
        first._rows = self._select_all().limit(count).subquery("head")
        return first

    def _select_all(self) -> Any:
        return sa.select(sa.text("*")).select_from(self._rows)

    def _select_numbered(self, places: Sequence[int]) -> Any:
        """Returns a query for each row's number as n, and its columns as c0, c1 and so on."""
        # Snowflake wants an order, which any other engine would take the time to sort by.
        order = sa.text("NULL") if self._engine.name == "snowflake" else None
        number = sa.func.row_number(type_=sa.BigInteger).over(order_by=order)
        columns: Any = [sa.column(self.header[place]).label(f"c{place}") for place in places]
        return sa.select(number.label("n"), *columns).select_from(self._rows)

    @contextmanager
    def _run(self, query: Any) -> Iterator[Any]:
        try:
            with self._engine.connect() as connection:
                _bar_writing(connection, self._url.get_backend_name())
                with connection.execution_options(stream_results=True).execute(query) as found:
                    yield found
        except SQLAlchemyError as error:
            cause = _cause_without_secrets(error, self._url)
            raise DataError(f"The database cannot be read: {cause}.") from None


def _bar_writing(connection: sa.Connection, kind: str) -> None:
    """Makes the connection read-only, where the engine can. A rollback does not undo everything."""
    if kind in ("postgresql", "redshift"):
        connection.execution_options(postgresql_readonly=True)
    elif kind in _READ_ONLY:
        connection.exec_driver_sql(_READ_ONLY[kind])


def _one_statement(query: str, kind: str) -> str:
    """Returns the query without its last semicolon, if it cannot leave a subquery's brackets.

    Outside them, it could write a file or end the read-only transaction.
    """
    refusal = DataError(f"{option('query')} takes one SELECT, with its brackets and quotes paired.")
    try:
        tokens = sqlglot.tokenize(query, Dialect.get(_SQLGLOT_NAMES.get(kind, kind)))
    except sqlglot.TokenError:
        raise refusal from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        query = query[: tokens.pop().start]
    depth = 0
    for token in tokens:
        depth += token.token_type == TokenType.L_PAREN
        depth -= token.token_type == TokenType.R_PAREN
        if depth < 0 or token.token_type == TokenType.SEMICOLON:
            raise refusal
    return query


def _subquery(query: str) -> Any:
    # SQLAlchemy would take :name for a parameter.
    query = re.sub(r"(?<![:\w\\]):(?=\w)", r"\\:", query)
    # The line break ends any comment that the query ends in.
    return sa.text(f"{query}\n").columns().subquery("source")


def _named_table(table: str) -> Any:
    schema, _, name = table.rpartition(".")
    return sa.table(name, schema=schema or None)


def _share_to_draw(rows: Any, outcome: int | None, shares: Mapping[Any, float]) -> Any:
    """Returns SQL for each row's chance to be drawn, which depends on its outcome."""
    if outcome is None:
        return sa.literal(shares.get(None))
    column = rows.c[f"c{outcome}"]
    cases = [(column == value, share) for value, share in shares.items()]
    return sa.case(*cases, else_=1.0)


def _parsed(address: str) -> sa.URL:
    """Returns the address as a checked URL. No message quotes it, since it may hold a password."""
    try:
        url = sa.make_url(re.sub("^postgres:", "postgresql:", address))
    except (ArgumentError, ValueError):
        url = None
    if url is None or has_stray_password(address):
        raise DataError(
            "A database's URL must read like postgresql://USER:PASSWORD@HOST/DATABASE or "
            "sqlite:///FILE, with any @ in the password as %40."
        )
    # These engines would make a new, empty file. A name such as md:sales is not a file's.
    path = url.database or ":memory:"
    is_a_file = url.get_backend_name() in ("sqlite", "duckdb") and ":" not in path[2:]
    if is_a_file and not Path(path).is_file():
        raise DataError(no_such_file(Path(path)))
    return url


def _engine(url: sa.URL) -> sa.Engine:
    kind = url.get_backend_name()
    is_duckdb_file = kind == "duckdb" and Path(str(url.database)).is_file()
    # Without this, DuckDB would lock the file against every other reader.
    options = {"read_only": True} if is_duckdb_file else {}
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
    except (NoSuchModuleError, ImportError):
        driver = f": pip install {_DRIVERS[kind]}" if kind in _DRIVERS else ""
        raise DataError(
            f"No SQLAlchemy driver for {url.drivername}:// is installed. For a database, install "
            f"one beside adclick{driver}. For a file, copy it to a disk first."
        ) from None
    except (ArgumentError, ValueError):
        raise DataError(f"The driver for {kind} does not take a URL of that form.") from None


def _cause_without_secrets(error: SQLAlchemyError, url: sa.URL) -> str:
    message = str(getattr(error, "orig", error)).strip()
    # The driver's later lines quote the query, which may hold a secret too.
    cause = message.partition("\n")[0].rstrip(".")
    secrets = [url.password]
    for key, values in url.normalized_query.items():
        if re.search("pass|pwd|secret|token|key", key, re.IGNORECASE):
            secrets.extend(values)
    for secret in filter(None, secrets):
        cause = cause.replace(secret, "…")
    return cause


def _typed(values: Sequence[Any]) -> Any:
    """Returns an Arrow array, or a list where the values have no one type."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # SQLite lets one column mix numbers and text.
        return list(values)
