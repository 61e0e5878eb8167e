"""Four engines, each of which loads an Arrow table and runs a query with its own client."""

import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import pyarrow.parquet

_TYPES = {"double": "DOUBLE PRECISION", "int64": "BIGINT", "bool": "BOOLEAN"}


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _through(cursor, marker, name, table, query):
    columns = (f"{_quoted(c.name)} {_TYPES.get(str(c.type), 'TEXT')}" for c in table.schema)
    cursor.execute(f"CREATE TEMPORARY TABLE {_quoted(name)} ({', '.join(columns)})")
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    markers = ", ".join([marker] * table.num_columns)
    cursor.executemany(f"INSERT INTO {_quoted(name)} VALUES ({markers})", rows)
    return pd.DataFrame(
        cursor.execute(query).fetchall(), columns=[d[0] for d in cursor.description]
    )


def on_sqlite(name, table, query):
    with closing(sqlite3.connect(":memory:")) as connection:
        return _through(connection.cursor(), "?", name, table, query)


def on_postgres(url, name, table, query):
    with psycopg.connect(url) as connection:
        return _through(connection.cursor(), "%s", name, table, query)


def on_duckdb(name, table, query):
    with duckdb.connect() as connection:
        connection.register(name, table)
        return connection.execute(query).df()


def on_spark(session, name, table, query):
    pyarrow.parquet.write_table(table, "rows.parquet")
    frame = session.read.parquet(str(Path("rows.parquet").absolute()))
    frame.createOrReplaceTempView(f"`{name}`")
    found = session.sql(query)
    return pd.DataFrame(found.collect(), columns=found.columns)
