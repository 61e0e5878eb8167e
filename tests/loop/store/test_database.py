"""Databases that are deleted, emptied, hung, pooled or on another system."""

import asyncio
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

from adclick.api.recorder import Recorder
from adclick.errors import AdclickError, DatabaseError
from adclick.loop.store.database import Database
from adclick.loop.store.writes import commit
from adclick.settings import Settings
from tests import support
from tests.support import REAL_SERVE, VISITOR, eventually

pytestmark = pytest.mark.usefixtures("models")
FILE = Path("adclick-data/feedback.sqlite")
IDS = "SELECT id FROM adclick_predictions"
OTHER_BACKENDS = (
    "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND backend_type = 'client backend'"
)


def new_id(server):
    return eventually(lambda: server.answer("/predict", VISITOR)["id"])


@pytest.mark.slow
def test_recording_goes_on_in_a_new_file_when_sqlite_is_deleted(serve):
    replicas = serve("--record"), serve("--record")
    # The folder is moved first, or a replica could fill it again while it is being deleted.
    for delete in (FILE.unlink, lambda: shutil.rmtree(FILE.parent.rename("deleted"))):
        earlier = [new_id(replica) for replica in replicas]
        delete()
        later = {new_id(replica) for replica in replicas * 2}
        for replica, id_ in zip(replicas, earlier, strict=True):
            assert replica.post("/feedback", json={"id": id_, "clicked": True}).status_code == 404
        with closing(sqlite3.connect(FILE)) as connection:
            assert {id_ for (id_,) in connection.execute(IDS)} == later
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert FILE.stat().st_mode & 0o077 == 0
    assert "was deleted" in replicas[0].log()


def test_a_commit_to_a_file_deleted_meanwhile_fails():
    with (
        closing(Database(Settings())) as database,
        pytest.raises(DatabaseError, match="was deleted"),
        database.transaction(writing=True),
    ):
        FILE.unlink()


def test_recording_resumes_when_postgresql_comes_back_empty(postgresql, serve):
    url = postgresql.new_database()
    server, (host, _, name) = serve("--record", database_url=url), url.rpartition("/")
    new_id(server)
    with psycopg.connect(f"{host}/postgres", autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
        connection.execute(f"CREATE DATABASE {name}")
    id_ = new_id(server)
    with psycopg.connect(url) as connection:
        assert connection.execute(IDS).fetchall() == [(id_,)]


def test_recording_resumes_when_its_backends_hang(postgresql, serve):
    url = postgresql.new_database()
    # A learner could take the hung connection first, and leave the recorder a new one.
    server = serve("--record", "--no-learn", command=REAL_SERVE, database_url=url)
    new_id(server)
    with psycopg.connect(url) as connection:
        backends = [pid for (pid,) in connection.execute(f"SELECT pid {OTHER_BACKENDS}")]
    try:
        for pid in backends:
            os.kill(pid, signal.SIGSTOP)
        assert server.answer("/predict", VISITOR)["id"] is None
        assert new_id(server)
    finally:
        for pid in backends:
            os.kill(pid, signal.SIGCONT)


def test_a_sql_ascii_database_keeps_any_text(cli, postgresql, serve, monkeypatch):
    monkeypatch.setenv("ADCLICK_DATABASE_URL", postgresql.new_database("SQL_ASCII"))
    cli("promote", "v3")
    server, visitor = serve("--record"), {"age": 1, "visits": 1, "device": "手机 é"}
    assert server.answer("/predict", {**visitor, "request_id": "Ж-1"})["id"] == "Ж-1"
    server.answer("/feedback", {"id": "Ж-1", "clicked": True})
    assert eventually(lambda: server.answer("/metrics")["live"])["clicked"] == 1
    cli("export", "rows.csv", "--click-window=0")
    assert {"手机 é", "Ж-1"} < set(Path("rows.csv").read_text("utf-8").split("\n")[1].split(","))


def test_a_latin1_database_is_refused_for_recording_alone(cli, postgresql, monkeypatch):
    url = postgresql.new_database("LATIN1")
    monkeypatch.setenv("ADCLICK_DATABASE_URL", url)
    with closing(Database(Settings())) as database:
        for record in (database.check, lambda: commit(database, [], [("a", True)], [])):
            with pytest.raises(AdclickError, match="has the encoding LATIN1"):
                record()
    command = [*support.ADCLICK, "serve", "--record", f"--port={support.free_port()}"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (refused.returncode, "pg_dump" in refused.stderr) == (2, True)
    with psycopg.connect(url) as connection:
        assert not connection.execute("SELECT FROM pg_tables WHERE tablename ~ 'adclick'").rowcount
    assert "Deleted 0 rows" in cli("prune", "--older-than=0").out


def test_every_commit_passes_pgbouncer_in_transaction_mode(pgbouncer):
    with psycopg.connect(pgbouncer) as one, psycopg.connect(pgbouncer) as other:
        one.execute("SELECT 1")
        other.execute("SELECT 1")  # the pool now has two backends
    backends = set()
    with (
        closing(Database(Settings(database_url=pgbouncer))) as database,
        psycopg.connect(pgbouncer, autocommit=True, prepare_threshold=None) as other,
    ):
        for turn in range(30):
            if turn % 3 == 0:
                other.execute("SELECT 1")  # shifts whose turn it is among the backends
            with database.transaction(writing=True) as connection:
                backends.add(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar())
    assert len(backends) == 2


@pytest.mark.parametrize("password", ["", ":a,b/c%40"])
def test_a_url_may_name_several_hosts(postgresql, password):
    url = make_url(postgresql.new_database())
    hosts = f"127.0.0.1:{support.free_port()},127.0.0.1:{url.port}"
    several = f"postgres://adclick{password}@{hosts}/{url.database}?target_session_attrs=read-write"
    with (
        closing(Database(Settings(database_url=several))) as database,
        database.transaction() as connection,
    ):
        assert connection.exec_driver_sql("SELECT current_database()").scalar() == url.database


@pytest.mark.parametrize(
    "rest",
    [
        "a@secret@127.0.0.1/db",
        "a@secret/b@127.0.0.1/db",
        "a@secret?b@127.0.0.1/db",
        "a@secret@127.0.0.1:1,127.0.0.1:2/db",
        "secret,127.0.0.1/db",
        "secret%,127.0.0.1/db",
    ],
)
def test_a_mistyped_url_is_refused_without_its_password(rest):
    with pytest.raises(AdclickError, match="must read") as refusal:
        Database(Settings(database_url=f"postgresql://user:{rest}"))
    assert "secret" not in str(refusal.value)
    assert refusal.value.__context__ is None


@pytest.mark.slow
def test_rows_that_got_no_id_do_not_stay_stored(serve, database, sql):
    server = serve("--record", command=REAL_SERVE)
    first = new_id(server)
    before = server.answer("/metrics")["service"]["unrecorded"]
    with database.begin() as connection:
        # Reads pass this lock, so it is the batch's own commit that waits.
        lock = "LOCK adclick_predictions IN SHARE MODE"
        connection.exec_driver_sql("BEGIN IMMEDIATE" if database.name == "sqlite" else lock)
        assert server.answer("/predict/batch", {"instances": [VISITOR] * 9})["ids"] == [None] * 9
        assert server.answer("/metrics")["service"]["unrecorded"] == before + 9
    last = new_id(server)
    assert sorted(sql(IDS)) == [(first,), (last,)]


def test_rows_in_a_hung_commit_count_as_waiting(monkeypatch):
    monkeypatch.setattr("adclick.api.recorder._MOST_WAITING_ROWS", 10)

    async def send(other_writer):
        recorder = Recorder(Settings())
        with other_writer.transaction(writing=True):
            first = asyncio.create_task(
                recorder.label("", [(str(id_), True) for id_ in range(11)], {})
            )
            running = asyncio.create_task(recorder.run())
            await asyncio.sleep(0.1)
            with pytest.raises(DatabaseError):
                await recorder.label("", [("one more", True)], {})
            assert not first.done()  # so the refusal did not wait for a deadline
        assert await first == set()
        assert await recorder.label("", [("one more", True)], {}) == set()
        running.cancel()

    with closing(Database(Settings())) as other_writer:
        asyncio.run(send(other_writer))


@pytest.mark.slow
def test_prune_leaves_no_value_on_disk_beside_a_running_service(cli, serve, monkeypatch):
    def on_disk():
        return any(b"97646.22035" in file.read_bytes() for file in FILE.parent.iterdir())

    server = serve("--record")
    server.answer("/predict/batch", {"instances": [{**VISITOR, "salary": 97646.22035}] * 3000})
    assert on_disk()
    with closing(sqlite3.connect(FILE)) as reader:
        reader.execute("BEGIN")
        reader.execute(IDS).fetchall()
        monkeypatch.setattr("adclick.loop.store.database._ERASE_ATTEMPTS", 2)
        assert "Prune again" in cli.refusal("prune", "--older-than=0")
    cli("prune", "--older-than=0")
    assert not on_disk()
    assert new_id(server)


def test_sqlite_asks_macos_for_a_full_sync():
    with closing(Database(Settings())) as database, database.transaction() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


def test_sqlite_opens_without_fcntl_as_on_windows():
    script = """
import sys, filelock
sys.modules["fcntl"] = None
from adclick.loop.store.database import Database
from adclick.settings import Settings
with Database(Settings()).transaction(writing=True) as connection:
    print(connection.exec_driver_sql("SELECT count(*) FROM adclick_predictions").scalar())
"""
    assert support.run(sys.executable, "-c", script) == "0\n"
