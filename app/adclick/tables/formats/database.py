"""A table or a query in a database, by its SQLAlchemy URL."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import sqlalchemy as sa
import sqlglot
from psycopg.adapt import Loader
from sqlalchemy.exc import ArgumentError, NoSuchModuleError
from sqlglot import Dialect, TokenType

from adclick.errors import DataError, option
from adclick.files import no_such_file
from adclick.tables.formats.engine import Batch, Engine
from adclick.tables.sampling import MOST_OUTCOMES, is_drawn
from adclick.text import has_stray_password

_BATCH_CELLS = 500_000
# A single Redshift node refuses a larger fetch. A nearby PostgreSQL is no quicker with one.
_FETCH_ROWS = 1_000
_DRIVERS = {
    "duckdb": "duckdb-engine",
    "bigquery": "sqlalchemy-bigquery",
    "redshift": "sqlalchemy-redshift psycopg2-binary",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino",
}
# These statements bar writing. DuckDB's file is opened read-only, and PostgreSQL has an option.
_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
    "redshift": "START TRANSACTION READ ONLY",
}
# These engines number rows only in some order, so they get a constant. Others might sort by it.
_CONSTANT_ORDER = {
    "databricks": "NULL",
    "mssql": "(SELECT NULL)",
    "oracle": "NULL",
    "snowflake": "NULL",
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
            self._rows = _named_table(str(table), self._engine.dialect)
        with self._run(self._select_all().where(sa.false())) as found:
            self.header = list(found.keys())

    def count(self, outcome: int | None) -> Mapping[Any, int]:
        value = sa.null() if outcome is None else sa.column(self.header[outcome])
        rows = sa.func.count()
        counts = sa.select(value, rows).select_from(self._rows)
        if outcome is not None:
            counts = counts.group_by(value).order_by(rows.desc()).limit(MOST_OUTCOMES)
        with self._run(counts) as found:
            # `found.all()` would send FETCH ALL, which a single Redshift node refuses.
            return dict(iter(found))

    def batches(
        self, places: Sequence[int], outcome: int | None, shares: Mapping[Any, float], seed: int
    ) -> Iterator[Batch]:
        query = self._select(places)
        if shares:
            query = self._sample_of(query, outcome, shares, seed)
        batch_rows = _BATCH_CELLS // (len(places) + 1) + 1
        next_line = 1
        for rows in self._fetch(query, batch_rows):
            columns = list(zip(*rows, strict=True))
            if shares:
                lines = np.array(columns.pop(), np.int64)
            else:
                # To number its rows, a warehouse takes them all through one machine. So we do it.
                lines = next_line + np.arange(len(rows))
                next_line += len(rows)
            yield Batch(lines, [_typed(column) for column in columns])

    def first_rows(self, count: int) -> "DatabaseTable":
        first = copy(self)
        first._rows = self._select_all().limit(count).subquery("head")
        return first

    def _select_all(self) -> Any:
        return sa.select(sa.text("*")).select_from(self._rows)

    def _select(self, places: Sequence[int]) -> Any:
        """Returns a query for these columns, each under the name of its place."""
        columns: Any = [sa.column(self.header[place]).label(_name_of(place)) for place in places]
        return sa.select(*columns).select_from(self._rows)

    def _sample_of(
        self, query: Any, outcome: int | None, shares: Mapping[Any, float], seed: int
    ) -> Any:
        """Returns a query for the rows that are drawn, with each one's number as a last column."""
        number = self._row_number().label("n")
        rows = query.add_columns(number).subquery("numbered")
        share = _share_to_draw(rows, outcome, shares)
        return sa.select(rows).where(is_drawn(rows.c.n, seed, share))

    def _row_number(self) -> Any:
        constant = _CONSTANT_ORDER.get(self._url.get_backend_name())
        order = sa.text(constant) if constant else None
        number = sa.func.row_number().over(order_by=order)
        # Databricks numbers rows in 32 bits, which the hash in `is_drawn` would overflow.
        return sa.cast(number, sa.BigInteger)

    def _fetch(self, query: Any, batch_rows: int) -> Iterator[list[Any]]:
        """Yields the query's rows in lists of `batch_rows`, each of which may take many fetches."""
        with self._run(query) as found:
            rows = iter(found)
            yield from iter(lambda: list(islice(rows, batch_rows)), [])

    @contextmanager
    def _run(self, query: Any) -> Iterator[Any]:
        try:
            with self._engine.connect() as connection:
                _bar_writing(connection, self._url.get_backend_name())
                _accept_any_date(connection)
                with connection.execution_options(yield_per=_FETCH_ROWS).execute(query) as found:
                    yield found
        except Exception as error:  # SQLAlchemy wraps only some of a driver's errors.
            raise _unreadable(error, self._url) from None


def _bar_writing(connection: sa.Connection, kind: str) -> None:
    """Makes the connection read-only, where the engine can. A rollback does not undo everything."""
    # Of Redshift's drivers, psycopg2 takes PostgreSQL's option, and Amazon's own does not.
    if kind == "postgresql" or connection.dialect.driver == "psycopg2":
        connection.execution_options(postgresql_readonly=True)
    elif kind in _READ_ONLY:
        connection.exec_driver_sql(_READ_ONLY[kind])


class _DateOrText(Loader):
    """Reads a PostgreSQL date. One that Python cannot hold, such as `infinity`, stays text."""

    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        usual_loader: Any = psycopg.adapters.get_loader(oid, self.format)
        self._usual = usual_loader(oid, context)

    def load(self, data: Any) -> Any:
        try:
            return self._usual.load(data)
        except psycopg.DataError:
            return bytes(data).decode()


def _accept_any_date(connection: sa.Connection) -> None:
    driver = connection.connection.driver_connection
    if isinstance(driver, psycopg.Connection):
        for kind in ("date", "timestamp", "timestamptz"):
            driver.adapters.register_loader(kind, _DateOrText)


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


def _named_table(table: str, dialect: sa.Dialect) -> Any:
    """Returns the table NAME, SCHEMA.NAME or CATALOG.SCHEMA.NAME."""
    parts = table.split(".")
    if not all(parts):
        raise DataError(f"{option('table')} takes NAME, SCHEMA.NAME or CATALOG.SCHEMA.NAME.")
    # SQLAlchemy knows no catalogs, and would quote CATALOG.SCHEMA as one name.
    path = ".".join(map(dialect.identifier_preparer.quote, parts))
    return sa.table(sa.quoted_name(path, quote=False))


def _name_of(place: int) -> str:
    return f"c{place}"


def _share_to_draw(rows: Any, outcome: int | None, shares: Mapping[Any, float]) -> Any:
    """Returns SQL for each row's chance to be drawn, which depends on its outcome."""
    if outcome is None:
        return sa.literal(shares.get(None))
    column = rows.c[_name_of(outcome)]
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
    except Exception as error:  # BigQuery's driver, for one, already looks for credentials here.
        raise _unreadable(error, url) from None


def _unreadable(error: Exception, url: sa.URL) -> DataError:
    """Returns a driver's error as ours, without the URL's secrets."""
    message = str(getattr(error, "orig", error)).strip() or type(error).__name__
    # The driver's later lines quote the query, which may hold a secret too.
    cause = message.partition("\n")[0].rstrip(".")
    secrets = [url.password]
    for key, values in url.normalized_query.items():
        if re.search("pass|pwd|secret|token|key|base64", key, re.IGNORECASE):
            secrets.extend(values)
    for secret in filter(None, secrets):
        cause = cause.replace(secret, "…")
    return DataError(f"The database cannot be read: {cause}.")


def _typed(values: Sequence[Any]) -> Any:
    """Returns an Arrow array, or a list where the values have no one type."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # SQLite lets one column mix numbers and text.
        has_dates = any(isinstance(value, date) for value in values)
        return _dates_as_text(values) if has_dates else list(values)


def _dates_as_text(values: Sequence[Any]) -> list[Any]:
    """Spells the dates among other values as Arrow does in a batch that holds only dates."""
    dates = pa.array([value if isinstance(value, date) else None for value in values])
    texts = dates.cast(pa.string()).to_pylist()
    return [text or value for text, value in zip(texts, values, strict=True)]
