"""Connecting to PostgreSQL, and the limits that keep a hung server or replica from the rest."""

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from adclick.errors import AdclickError
from adclick.text import has_stray_password

# Without these, a server that vanishes would be waited for during many minutes.
_TIMEOUTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}
# With these, the server ends the transaction of a replica that is lost, and so frees its locks. The
# first covers the time between statements. The others cover a statement or an answer that is only
# half sent. Each is set for one transaction, which is all that PgBouncer can keep.
_LIMITS_FOR_A_WRITER = {
    "idle_in_transaction_session_timeout": "3s",
    "tcp_user_timeout": "3s",
    "tcp_keepalives_idle": "1s",
    "tcp_keepalives_interval": "1s",
}
# This matches "one:5432,two:5432" in postgresql://user@one:5432,two:5432/database.
_SEVERAL_HOSTS = re.compile(r"(?:(?<=://)|(?<=@))[^/?@]*,[^/?@]*(?=[/?][^@]*$|$)")


class Server:
    """A PostgreSQL server, and the open connections on which we hang up if it stops answering."""

    def __init__(self, address: str) -> None:
        self.engine = _engine(address)
        self._connections: set[Any] = set()
        self._holds_unicode = False
        event.listen(self.engine, "connect", lambda new, _: self._connections.add(new), insert=True)
        event.listen(self.engine, "close", lambda old, _: self._connections.discard(old))

    def require_unicode(self) -> None:
        """Refuses a narrow encoding, where one caller's text would fail a whole group's commit."""
        if self._holds_unicode:
            return
        with self.engine.connect() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        # SQL_ASCII keeps whatever bytes it is sent.
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise AdclickError(
                f"The feedback database has the encoding {encoding}, which cannot hold every id "
                "and level. Create one with `createdb --encoding=UTF8 --locale=C "
                "--template=template0 NEW`, copy any rows with `pg_dump OLD | psql NEW`, and name "
                "it in ADCLICK_DATABASE_URL."
            )
        self._holds_unicode = True

    @contextmanager
    def watched(self, seconds: float) -> Iterator[None]:
        """Hangs up on the server if the block takes longer than `seconds`.

        A hung backend's kernel still answers keepalives, so no timeout of libpq ends the wait.
        """
        done = threading.Event()

        def watch() -> None:
            while not done.wait(seconds):
                self._hang_up()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    @contextmanager
    def sparing(self, connection: Connection) -> Iterator[None]:
        """Lets this connection's work in the block take as long as it needs."""
        spared = connection.connection.dbapi_connection
        self._connections.discard(spared)
        try:
            yield
        finally:
            self._connections.add(spared)

    def _hang_up(self) -> None:
        for connection in self._connections.copy():
            with (
                suppress(OSError, connection.Error),
                socket.socket(fileno=socket.dup(connection.fileno())) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)


def limit_locks(connection: Connection, patience: float, writing: bool) -> None:
    """Bounds how long this transaction waits for locks, and how long it holds them if we vanish."""
    limits = dict(_LIMITS_FOR_A_WRITER) if writing else {}
    if patience:
        # Without this, each backend that we hung up on would stay in a lock's queue.
        limits["lock_timeout"] = f"{patience - 1}s"
    if limits:
        statements = (f"SET LOCAL {name} = '{value}'" for name, value in limits.items())
        connection.exec_driver_sql("; ".join(statements))


def _engine(address: str) -> Engine:
    from psycopg import ProgrammingError  # SQLite's users need not load it.

    # These errors may quote the password.
    with suppress(ArgumentError, ProgrammingError, ValueError):
        url = _url(address)
        is_postgresql = url.get_backend_name() in ("postgresql", "postgres")
        if is_postgresql and not has_stray_password(address):
            return create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args={
                    # Behind PgBouncer, a transaction may meet a backend that prepared nothing.
                    "prepare_threshold": None,
                    # Otherwise psycopg gives the text of a SQL_ASCII database as bytes.
                    "client_encoding": "utf8",
                },
                # A commit that waited for the clock must then see the commit before it.
                isolation_level="READ COMMITTED",
                hide_parameters=True,
                pool_pre_ping=True,
            )
    raise AdclickError(
        "ADCLICK_DATABASE_URL must read postgresql://USER:PASSWORD@HOST/DATABASE, with any @ "
        "in the password as %40. For SQLite, unset it; ADCLICK_DATA_DIR names its folder."
    )


def _url(address: str) -> URL:
    """Parses the address, and adds our timeouts where it sets none of its own."""
    from psycopg import conninfo

    query: dict[str, Any] = dict(_TIMEOUTS)
    # SQLAlchemy reads a list of hosts only from the query.
    hosts = _SEVERAL_HOSTS.search(address)
    if hosts:
        query.update(conninfo.conninfo_to_dict(f"postgresql://{hosts[0]}"))
    url = make_url(_SEVERAL_HOSTS.sub("", address))
    query.update(url.query)
    return url.set(query=query)
