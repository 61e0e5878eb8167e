"""Transactions on the feedback database: SQLite's file, or a PostgreSQL server."""

import logging
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Text, cast, create_engine, event, func, select
from sqlalchemy.exc import SQLAlchemyError

from adclick.errors import AdclickError, DatabaseError
from adclick.loop.store.clocks import FeedbackClock, database_time
from adclick.loop.store.postgresql import Server, limit_locks
from adclick.loop.store.schema import VERSION_TABLE, predictions
from adclick.model.arrays import Floats
from adclick.settings import Settings

try:
    from fcntl import LOCK_EX, flock
except ImportError:  # Windows
    flock = None  # type: ignore[assignment]

log = logging.getLogger("adclick")

SQLITE_FILE = "feedback.sqlite"
# The seconds to wait for work that should take a moment, and for a search of many rows.
PATIENCE = 5.0
LONG_PATIENCE = 60.0
_ERASE_ATTEMPTS = 60
# The number by which replicas know PostgreSQL's advisory lock on migrations.
_MIGRATION_LOCK = zlib.crc32(b"adclick")


class Database:
    """The feedback database. It has a `file` with SQLite, and none with PostgreSQL."""

    def __init__(self, settings: Settings) -> None:
        url = settings.database_url
        sqlite_file = settings.data_dir / SQLITE_FILE
        self.file = None if url else sqlite_file
        self._lock = str(sqlite_file.with_suffix(".lock"))
        self._server = Server(url.get_secret_value()) if url else None
        self._engine = self._server.engine if self._server else _sqlite(settings)
        self.clock = FeedbackClock()
        self._migrated = False
        # The identity of SQLite's file when it was opened, which shows if it is replaced.
        self._opened: os.stat_result | None = None

    @contextmanager
    def transaction(
        self, writing: bool = False, patience: float = 0, recording: bool = False
    ) -> Iterator[Connection]:
        """Opens a transaction, after migrating the database where that is needed.

        With `patience`, a server that takes more seconds than that counts as hung. For `recording`,
        a database that cannot hold every text is refused, and left as it is.
        """
        server = self._server if patience else None
        try:
            with server.watched(patience) if server else nullcontext():
                if recording and self._server:
                    self._server.require_unicode()
                # Any transaction may migrate, since the service can start with the database down.
                if not self._migrated or self._is_gone(self._opened):
                    self._migrate()
                opened = self._opened  # Another thread may move on to a new file.
                turn = _turn_at(self._lock) if writing and self.file else nullcontext()
                with turn, self._engine.begin() as connection:
                    if self._server:
                        limit_locks(connection, patience, writing)
                    yield connection
            if self._is_gone(opened):
                raise FileNotFoundError(f"{self.file} was deleted")
        except (SQLAlchemyError, OSError) as error:
            self._migrated = False  # The database may come back empty.
            # The driver's later lines may quote a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise DatabaseError(f"The feedback database cannot be used: {cause}") from None

    def check(self) -> None:
        with self.transaction(patience=PATIENCE, recording=True) as connection:
            connection.execute(select(predictions.c.id).limit(0))

    def now(self) -> float:
        """Returns the database's time, with which any `predicted_at` is to be compared."""
        with self.transaction(patience=PATIENCE) as connection:
            return database_time(connection)

    def erase_deleted(self) -> None:
        """Erases deleted rows from SQLite's file, by a checkpoint that also empties its log."""
        if self.file is None:
            return
        for _ in range(_ERASE_ATTEMPTS):
            with self.transaction(writing=True) as connection:
                # Predictions wait while this waits for readers.
                connection.exec_driver_sql("PRAGMA busy_timeout = 200")
                checkpoint = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
                if not checkpoint.busy:
                    return
            time.sleep(0.3)
        raise DatabaseError(
            f"The rows are deleted, but their values stay in {self.file} while another program "
            "reads it. Prune again once that has finished."
        )

    def close(self) -> None:
        self._engine.dispose()

    def _is_gone(self, opened: os.stat_result | None) -> bool:
        """Tells whether the file was deleted or replaced. SQLite would go on committing to it."""
        if not (self.file and opened):
            return False
        try:
            return not os.path.samestat(self.file.stat(), opened)
        except (FileNotFoundError, NotADirectoryError):
            return True

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "adclick.loop.store:migrations")
        newest = ScriptDirectory.from_config(config).get_current_head()
        with self._alone() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            if context.get_current_revision() != newest:
                self._upgrade(config, connection)
        self._migrated = True

    def _upgrade(self, config: Config, connection: Connection) -> None:
        config.attributes["connection"] = connection
        try:
            # An index over a year of rows takes longer than any caller's patience.
            with self._server.sparing(connection) if self._server else nullcontext():
                command.upgrade(config, "head")
        except CommandError as error:
            raise AdclickError(
                "A newer adclick has written the feedback database. Upgrade this one."
            ) from error

    @contextmanager
    def _alone(self) -> Iterator[Connection]:
        """Opens a transaction for which other replicas and workers wait."""
        if self.file is None:
            with self._engine.begin() as connection:
                limit_locks(connection, PATIENCE, writing=True)
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                yield connection
            return
        _create_private_folder(self.file.parent)
        with _turn_at(self._lock):
            if self._is_gone(self._opened):
                log.error("%s was deleted or replaced, and its rows with it.", self.file)
                self._engine.dispose()
            _create_private_file(self.file)
            self._opened = self.file.stat()
            with self._engine.begin() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                # Python's driver begins no transaction of its own for a change of schema.
                connection.exec_driver_sql("BEGIN")
                yield connection


@contextmanager
def opened(models: str, click_window: float | None) -> Iterator[tuple[Database, float]]:
    """Opens the database with the service's settings, and yields it with the click window."""
    settings = Settings.from_options(models=models, click_window=click_window)
    database = Database(settings)
    if database.file and not database.file.exists():
        raise AdclickError(
            f"Nothing is recorded in {settings.data_dir}. Run `adclick serve --record` first, or "
            "set ADCLICK_DATA_DIR or ADCLICK_DATABASE_URL as the service has it."
        )
    with closing(database):
        yield database, settings.click_window


def joined(column: Any) -> Any:
    """Joins a column into one string, as fetching row by row would take the GIL from requests."""
    return func.aggregate_strings(cast(column, Text), ",")


def floats(joined_column: str | None) -> Floats:
    """Parses what `joined` gave, which is None where there were no rows."""
    return np.fromstring(joined_column or "", sep=",")


def _sqlite(settings: Settings) -> Engine:
    if settings.data_dir.resolve().is_relative_to(Path(settings.models).resolve()):
        raise AdclickError(
            f"{settings.data_dir} is inside the model folder, which gets copied and shared. "
            "Keep recorded data elsewhere: set ADCLICK_DATA_DIR."
        )
    url = URL.create("sqlite", database=str(settings.data_dir / SQLITE_FILE))
    engine = create_engine(url, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, record: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")  # A commit must outlast a power cut.
        connection.execute("PRAGMA fullfsync = ON")  # macOS needs this for the same end.
        connection.execute("PRAGMA secure_delete = ON")  # A pruned row must be overwritten.

    return engine


@contextmanager
def _turn_at(lock: str) -> Iterator[None]:
    """Holds the writers' lock. SQLite and filelock would poll for it, and some would starve."""
    if flock is None:
        with FileLock(lock).acquire(poll_interval=0.001):
            yield
        return
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        flock(descriptor, LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _create_private_folder(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def _create_private_file(file: Path) -> None:
    if not file.exists():
        # Other workers may still hold a deleted file's journals, and would corrupt the new one.
        for journal in ("-wal", "-shm"):
            Path(f"{file}{journal}").unlink(missing_ok=True)
        file.touch(0o600)  # SQLite gives its journal files the same mode.
