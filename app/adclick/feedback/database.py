"""Opening the feedback database. All that differs between SQLite and PostgreSQL is here."""

import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from adclick.errors import AdclickError, DatabaseError
from adclick.settings import Settings

SQLITE_FILE = "feedback.sqlite"
# Without these, a server that vanishes would be waited for during many minutes.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}


class Database:
    def __init__(self, settings: Settings) -> None:
        url = settings.database_url
        self.file = None if url else settings.data_dir / SQLITE_FILE
        self._engine = _postgresql(url.get_secret_value()) if url else _sqlite(settings)
        self._migrated = False

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[Connection]:
        try:
            # Not at the start alone: the service also starts while the database is down.
            if not self._migrated:
                self._migrate()
            turn = _turn_at(self.file) if writing and self.file else nullcontext()
            with turn, self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            # The driver's later lines may quote a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise DatabaseError(f"The feedback database cannot be used: {cause}") from None

    def check(self) -> None:
        with self.transaction() as connection:
            connection.execute(select(1))

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        with self._alone() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "adclick.feedback:migrations")
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise AdclickError(
                    "A newer adclick has written the feedback database. Upgrade this one."
                ) from error
        self._migrated = True

    @contextmanager
    def _alone(self) -> Iterator[Connection]:
        """A transaction for which other replicas and workers wait."""
        if self.file is None:
            with self._engine.begin() as connection:
                connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(b"adclick"))))
                yield connection
            return
        _create_private(self.file)
        with _turn_at(self.file), self._engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            # Python's driver begins no transaction of its own for a change of schema.
            connection.exec_driver_sql("BEGIN")
            yield connection


def _postgresql(address: str) -> Engine:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = None
    # An @ in the host is the end of a password, and would reach the log.
    if not url or url.get_backend_name() not in ("postgresql", "postgres") or "@" in str(url.host):
        raise AdclickError(
            "ADCLICK_DATABASE_URL must read postgresql://USER:PASSWORD@HOST/DATABASE, with any @ "
            "in the password as %40. For SQLite, unset it; ADCLICK_DATA_DIR names its folder."
        )
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_TIMEOUTS, **url.query})
    return create_engine(url, hide_parameters=True, pool_pre_ping=True)


def _sqlite(settings: Settings) -> Engine:
    if settings.data_dir.resolve().is_relative_to(settings.models.resolve()):
        raise AdclickError(
            f"{settings.data_dir} is inside the model folder, which gets copied and shared. "
            "Keep recorded data elsewhere: set ADCLICK_DATA_DIR."
        )
    url = URL.create("sqlite", database=str(settings.data_dir / SQLITE_FILE))
    engine = create_engine(url, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, record: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")  # a commit outlasts a power cut
        connection.execute("PRAGMA secure_delete = ON")  # a pruned row is overwritten

    return engine


@contextmanager
def _turn_at(file: Path) -> Iterator[None]:
    """Writers queue here. SQLite and filelock would have them poll, and some would starve."""
    descriptor = os.open(file.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _create_private(file: Path) -> None:
    if not file.parent.exists():
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        (file.parent / ".gitignore").write_text("*\n")
    if not file.exists():
        file.touch(0o600)  # SQLite gives its journal files the same mode
