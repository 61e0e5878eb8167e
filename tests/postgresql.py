"""A PostgreSQL server on loopback."""

import getpass
import os
import secrets
import shutil
from pathlib import Path

import psycopg

from tests import support


class PostgreSql:
    def __init__(self, folder):
        debian = map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))
        self._control = support.program("pg_ctl", os.pathsep.join([os.environ["PATH"], *debian]))
        self._folder, self._port = folder, support.free_port()
        self._as_user = {"user": "postgres"} if getpass.getuser() == "root" else {}
        if self._as_user:
            shutil.chown(folder, "postgres")
        self._run("initdb", "-o", "--username=adclick --auth=trust --no-sync --encoding=UTF8")

    def start(self):
        self._run("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k ''")

    def stop(self):
        self._run("stop", "-m", "immediate")

    def new_database(self, encoding="UTF8"):
        server, name = f"postgresql://adclick@127.0.0.1:{self._port}", f"d{secrets.token_hex(4)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(
                f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
            )
        return f"{server}/{name}"

    def _run(self, *arguments):
        support.run(self._control, "-D", "data", *arguments, cwd=self._folder, **self._as_user)
