import json
import re
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from adclick.loop.store.schema import metadata
from tests import support
from tests.support import REAL_SERVE, VISITOR, eventually

pytestmark = pytest.mark.usefixtures("models")


def new_id(server):
    return server.answer("/predict", VISITOR)["id"]


def test_a_prediction_is_stored_and_a_click_wins_in_any_order(serve, sql):
    server = serve("--record")
    answer = server.answer("/predict", {**VISITOR, "threshold": 0.3})
    [row] = sql("SELECT * FROM adclick_predictions")
    assert (row.id, row.version, row.threshold, row.clicked) == (answer["id"], "v1", 0.3, None)
    assert (json.loads(row.features), row.probability) == (VISITOR, answer["probability"])
    assert row.predicted_at == pytest.approx(time.time(), abs=600)

    orders = [[False], [True], [False, True], [True, False], [True, True], [False, False]]
    ids = server.answer("/predict/batch", {"instances": [VISITOR] * 12})["ids"]
    for one_by_one, together, order in zip(ids[:6], ids[6:], orders, strict=True):
        for clicked in order:
            server.answer("/feedback", {"id": one_by_one, "clicked": clicked})
        server.answer("/feedback", [{"id": together, "clicked": clicked} for clicked in order])
    stored = dict(sql("SELECT id, clicked FROM adclick_predictions"))
    assert [stored[id_] for id_ in ids] == [any(order) for order in orders] * 2
    live = server.answer("/metrics")["live"]
    counts = [live[key] for key in ("predictions", "shown", "clicked", "pending", "evaluation")]
    assert counts == [13, 12, 8, 12, None]


def test_unknown_ids(serve, database):
    server = serve("--record")
    strangers = ["0" * 44, "'; DROP TABLE adclick_predictions; --", "\0"]
    for id_ in strangers:
        assert server.post("/feedback", json={"id": id_, "clicked": True}).status_code == 404
    items = [{"id": id_, "clicked": False} for id_ in (new_id(server), *strangers)]
    assert server.answer("/feedback", items) == {"stored": 1, "unknown": strangers}
    assert server.post("/feedback", json={"id": "a", "clicked": "yes"}).status_code == 422


@pytest.mark.slow
def test_all_that_was_acknowledged_outlives_kill_9(serve, sql):
    server, predicted, clicked = serve("--record"), [], []

    def call():
        with suppress(httpx.TransportError):
            while True:
                if id_ := new_id(server):
                    predicted.append(id_)
                    server.answer("/feedback", {"id": id_, "clicked": True})
                    clicked.append(id_)

    with ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(call) for _ in range(8)]
        try:
            eventually(lambda: len(clicked) > 300)
        finally:
            server.process.kill()
    assert [caller.result() for caller in callers] == [None] * 8
    stored = dict(sql("SELECT id, clicked FROM adclick_predictions"))
    assert set(predicted) <= set(stored)
    assert all(stored[id_] for id_ in clicked)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipped unsupported reflection of .* adclick_sums")
def test_replicas_start_together_and_share_their_predictions(stopping, tmp_path, database, sql):
    replicas = [stopping(support.serving(tmp_path, "--record"), wait=False) for _ in range(3)]
    first, second, _ = (replica.ready() for replica in replicas)
    second.answer("/feedback", {"id": new_id(first), "clicked": True})
    assert sql("SELECT clicked FROM adclick_predictions") == [(True,)]
    assert {line["level"] for replica in replicas for line in replica.lines()} == {"info"}
    with database.connect() as connection:
        options = {"version_table": "adclick_schema_version"}
        assert (
            compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        )


@pytest.mark.slow
def test_a_slow_database_costs_ids_and_no_prediction(serve, database):
    server = serve("--record", command=REAL_SERVE)
    with database.begin() as connection:
        lock = "BEGIN IMMEDIATE" if database.name == "sqlite" else "LOCK adclick_predictions"
        connection.exec_driver_sql(lock)
        assert [new_id(server) for _ in range(3)] == [None] * 3
        assert server.answer("/predict/batch", {"instances": [VISITOR] * 2})["ids"] == [None] * 2
        assert server.answer("/health")["status"] == "degraded"
        assert server.answer("/metrics")["service"]["unrecorded"] == 5
    eventually(lambda: new_id(server) and server.answer("/health")["status"] == "ok")


def test_postgresql_stops_and_starts_under_load(postgresql, serve):
    url = postgresql.new_database()
    server, ids, calling = serve("--record", command=REAL_SERVE, database_url=url), [], True

    def call():
        while calling:
            ids.append(new_id(server))

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(2)]
        try:
            early = eventually(lambda: ids and ids[-1])
            postgresql.stop()
            try:
                eventually(lambda: ids[-1] is None)
                assert (
                    server.post("/feedback", json={"id": early, "clicked": True}).status_code == 503
                )
                assert server.answer("/metrics")["live"] is None
                assert "adclick_recording_up 0.0" in server.get("/metrics?format=prometheus").text
                latecomer = serve("--record", database_url=url)
                eventually(lambda: latecomer.answer("/health")["status"] == "degraded")
            finally:
                postgresql.start()
            eventually(lambda: ids[-1])
        finally:
            calling = False
    assert [caller.result() for caller in callers] == [None] * 2
    eventually(lambda: latecomer.answer("/health")["status"] == "ok")
    assert latecomer.answer("/feedback", {"id": early, "clicked": True})["stored"] == 1


@pytest.mark.slow
def test_a_full_disk_costs_ids_and_no_prediction(serve):
    limited = [support.program("prlimit"), "--fsize=300000:unlimited", *REAL_SERVE]
    server = serve("--record", command=limited)
    eventually(lambda: new_id(server) is None)
    assert server.answer("/health")["status"] == "degraded"
    support.run("prlimit", "--pid", server.process.pid, "--fsize=unlimited")
    assert eventually(lambda: new_id(server))


def test_sqlite_is_private_and_kept_out_of_git(serve):
    new_id(serve("--record"))
    folder = Path("adclick-data")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.glob("feedback*")]}
    assert modes == {0o700, 0o600}
    assert (folder / ".gitignore").read_text() == "*\n"


def test_a_database_of_a_newer_release_is_left_alone(cli, serve, sql):
    serve("--record").stop()
    sql("UPDATE adclick_schema_version SET version_num = '9999'")
    assert "newer adclick" in cli.refusal("prune", "--older-than=0")


@pytest.mark.slow
def test_a_level_is_stored_no_longer_than_it_was_sent(cli, serve, sql):
    cli("promote", "v3")
    levels = ["\ufdfa" * 55, 3, 10**30]
    instances = [{"age": 1, "visits": 1, "device": level} for level in levels]
    ids = serve("--record").answer("/predict/batch", {"instances": instances})["ids"]
    stored = dict(sql("SELECT id, features FROM adclick_predictions"))
    assert [json.loads(stored[id_])["device"] for id_ in ids] == list(map(str, levels))


@pytest.mark.slow
@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_rows_of_earlier_schemas_still_count(cli, serve, database, sql, release):
    stored = support.ROOT / "tests/registry/stored" / release
    shutil.rmtree("models")
    shutil.copytree(stored / "models", "models")
    Path("adclick-data").mkdir()
    dump = (stored / "feedback.sql").read_text().replace("DOUBLE", "DOUBLE PRECISION")
    # PostgreSQL takes no number for a boolean. `clicked` is the field after the threshold.
    for statement in re.sub(r"(?<=,0\.5,)([01])\b", r"'\1'", dump).split(";")[1:-2]:
        sql(statement.replace(":", r"\:"))
    before = sql("SELECT * FROM adclick_predictions ORDER BY id")
    server = serve("--record")
    after = sql("SELECT * FROM adclick_predictions ORDER BY id")
    assert [row[: len(before[0])] for row in after] == before
    assert {(row.candidate, row.value, row.batch) for row in after} == {(None, None, None)}
    old = sql("SELECT id FROM adclick_predictions WHERE clicked IS NULL")[0].id
    assert server.answer("/feedback", {"id": old, "clicked": False})["stored"] == 1
    ranking = {"visitor": {"age": 1, "visits": 1}, "candidates": [{"device": "phone"}]}
    assert server.answer("/rank", ranking)["id"]
    assert sql("SELECT count(*), count(candidate) FROM adclick_predictions") == [(5, 1)]
    assert "Wrote 3 settled rows" in cli("export", "rows.csv").out
