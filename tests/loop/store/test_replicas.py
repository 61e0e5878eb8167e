"""Replicas that share PostgreSQL: one is lost, all write at once, or one migrates for long."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from alembic import command
from sqlalchemy import event

from adclick.errors import DatabaseError
from adclick.loop.store.database import Database
from adclick.settings import Settings
from tests.loop.ranked import click, declared, show


def opened(url):
    return closing(Database(Settings(database_url=url)))


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, postgresql):
    is_direct = request.param == "direct"
    return postgresql.new_database() if is_direct else request.getfixturevalue("pgbouncer")


def test_the_server_takes_the_clock_from_a_replica_that_is_lost(url):
    model = declared()
    with opened(url) as lost, opened(url) as healthy:
        ids = show(healthy, model, 1)
        # This transaction has no patience, so nothing on the replica's side would end it.
        with pytest.raises(DatabaseError), lost.transaction(writing=True) as connection:  # noqa: PT012
            lost.clock.tick(connection)
            click(healthy, ids)
            ids.clear()
        assert ids == []


def test_no_commit_uses_a_pipeline_which_no_timeout_of_the_server_covers(postgresql):
    model = declared()
    is_many = []
    with opened(postgresql.new_database()) as database:
        database.check()
        event.listen(database._engine, "before_cursor_execute", lambda *of: is_many.append(of[-1]))
        click(database, show(database, model, 10))
    assert set(is_many) == {False}


def test_every_commit_passes_where_the_default_is_repeatable_read(postgresql, url):
    with psycopg.connect(url, autocommit=True) as connection:
        name = connection.info.dbname
        connection.execute(
            f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'"
        )
        # A backend that the pool kept would have the earlier default.
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    model = declared()

    def serve(_):
        with opened(url) as database:
            for _ in range(15):
                click(database, show(database, model, 1))

    serve(0)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, range(3)))
    with psycopg.connect(url) as connection:
        assert connection.execute("SHOW transaction_isolation").fetchone() == ("repeatable read",)
        times = "SELECT count(DISTINCT clicked_at) FROM adclick_predictions"
        assert connection.execute(times).fetchone() == (60,)


def test_a_migration_may_take_longer_than_a_commit_may(postgresql, monkeypatch):
    upgrade = command.upgrade

    def slowly(config, revision):
        config.attributes["connection"].exec_driver_sql("SELECT pg_sleep(2)")
        upgrade(config, revision)

    monkeypatch.setattr(command, "upgrade", slowly)
    with opened(postgresql.new_database()) as database:
        with database.transaction(patience=1.5) as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM adclick_clock").scalar() == 1
        assert database.now() == pytest.approx(time.time(), abs=600)
