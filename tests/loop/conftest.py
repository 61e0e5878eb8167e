import getpass
import os
import random
import subprocess
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import create_engine, make_url, text

from adclick.loop.store import writes
from adclick.loop.store.database import Database
from adclick.settings import Settings
from tests import support


@pytest.fixture(autouse=True)
def seeded_ids(monkeypatch):
    """Fixes the ids that this process makes, since rows of one time are learned in their order."""
    generator = random.Random(0)
    monkeypatch.setattr(writes, "new_id", lambda now: generator.randbytes(22).hex())


@pytest.fixture
def pgbouncer(postgresql, tmp_path):
    """The URL of a new database, behind a pool that changes backend with each transaction."""
    program = support.program("pgbouncer", f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    direct, port = make_url(postgresql.new_database()), support.free_port()
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={direct.port} user=adclick\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
    )
    as_user = ["--user=postgres"] if getpass.getuser() == "root" else []
    with subprocess.Popen([program, *as_user, tmp_path / "pgbouncer.ini"]) as process:
        try:
            support.eventually(lambda: support.listens(port))
            yield str(direct.set(port=port))
        finally:
            process.terminate()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, monkeypatch, tmp_path):
    """Points adclick at an empty database. The test gets an engine of its own for it."""
    url = f"sqlite:///{tmp_path}/adclick-data/feedback.sqlite"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgresql").new_database()
        monkeypatch.setenv("ADCLICK_DATABASE_URL", url)
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    yield engine
    engine.dispose()


@pytest.fixture
def sql(database):
    def execute(statement):
        with database.begin() as connection:
            result = connection.execute(text(statement))
            return result.all() if result.returns_rows else None

    return execute


@pytest.fixture
def replica(database):
    """Opens that database as one more process of adclick would."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Database(Settings())))


@pytest.fixture
def store(replica):
    return replica()
