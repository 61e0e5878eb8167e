"""Training and testing on a database's rows, and on Spark's."""

import json
import subprocess
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import pytest
from sqlalchemy import URL, Engine, NullPool, create_engine, event
from sqlalchemy.dialects import mssql
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

import adclick
from adclick.tables.formats.database import DatabaseTable
from tests.support import ADCLICK, ROOT, free_port, mixed, saved, shaped, visitors
from tests.warehouse.test_sampling import assert_true_for, rare_clicks

SAME = "features", "parameters", "threshold", "evaluation", "rows", "effects", "segments", "notes"


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgresql", marks=pytest.mark.slow)])
def loaded(request):
    """Takes a table, and gives the URL of a database that has it as `visitors`."""

    def load(table):
        if request.param == "duckdb":
            with duckdb.connect("ads.duckdb") as connection:
                connection.from_df(table).create("visitors")
            return "duckdb:///ads.duckdb"
        is_file = request.param == "sqlite"
        url = (
            "sqlite:///ads.db" if is_file else request.getfixturevalue("postgresql").new_database()
        )
        table.to_sql("visitors", create_engine(url, poolclass=NullPool), index=False)
        return url

    return load


def model_of(card):
    return {key: card[key] for key in SAME}


def test_a_table_gives_the_model_of_its_file(cli, loaded):
    table = shaped(2000).rename(columns={"Age": 'A:ge % "x"'}).assign(visitor_id=range(2000))
    url = loaded(table)
    card = cli.json("train", url, "--table=visitors")
    assert model_of(card) == model_of(cli.train(table, "--models=other"))
    assert card["data"]["name"] == "visitors"
    assert cli.json("evaluate", url, "--table=visitors") == cli.json("evaluate", saved(table))


@pytest.mark.slow
def test_a_query_may_total_a_log_and_hold_colons_percents_and_a_comment(cli, loaded):
    table = mixed(3000).dropna().set_axis(["age", "visits", "device", "clicked"], axis=1)
    query = """SELECT device, visits, SUM(clicked) AS clicks, COUNT(*) AS shown FROM visitors
        WHERE device NOT LIKE 'a :b%' GROUP BY device, visits ORDER BY 1, 2 -- by kind"""
    options = "--target=clicks", "--impressions=shown", "--categorical=device", "--test-size=0"
    card = cli.json("train", loaded(table), "--query", query, *options)
    totals = table.groupby(["device", "visits"])["clicked"].agg(clicks="sum", shown="size")
    assert model_of(card) == model_of(cli.train(totals.reset_index(), "--models=other", *options))


@pytest.mark.slow
def test_totals_in_a_loaded_export_are_left_out(cli, loaded):
    export = pd.read_csv(ROOT / "examples/export.csv")
    total = export[["Clicks", "Impressions"]].sum().to_frame().T
    url = loaded(pd.concat([export, total], ignore_index=True))
    options = "--table=visitors", "--target=Clicks", "--impressions=Impressions"
    assert cli.json("train", url, *options)["data"]["clicks"] == export["Clicks"].sum()


@pytest.mark.slow
def test_the_engine_draws_the_sample_that_a_file_gives(cli, loaded):
    table, options = rare_clicks(30_000), ["--max-rows=3000", "--plain", "--seed=4"]
    card = cli.json("train", loaded(table), "--table=visitors", *options)
    assert card["rows"]["train"] + card["rows"]["test"] <= 3000
    assert model_of(card) == model_of(cli.train(table, "--models=other", *options))


@pytest.mark.slow
def test_an_engine_samples_rows_of_counts_and_blank_outcomes_as_a_file_does(cli, loaded):
    table = rare_clicks(6000).assign(shown=3, tick=lambda t: t["Clicked"].map({1: "x", 0: None}))
    url = loaded(table)
    for option in ("--impressions=shown", "--target=tick"):
        options = option, "--max-rows=1000", "--plain"
        card = cli.json("train", url, "--table=visitors", *options)
        assert card["rows"]["train"] <= 1000
        assert model_of(card) == model_of(cli.train(table, "--models=other", *options))


def test_a_bad_cell_is_named_by_its_row(cli, loaded):
    table = visitors().astype({"Salary": str})
    table.loc[6, "Salary"] = "plenty"
    message = cli.refusal("train", loaded(table), "--table=visitors")
    assert 'row 7: "plenty" in "Salary" is not a usable number' in message


def test_a_missing_or_empty_table_is_named(cli, loaded):
    url = loaded(visitors())
    assert "visitrs" in cli.refusal("train", url, "--table=visitrs")
    assert "no rows" in cli.refusal("train", url, "--query=SELECT * FROM visitors WHERE 1 = 0;")
    cli.refusal("train", url, '--table=visitors"; DROP TABLE visitors; --')
    assert cli.json("train", url, "--table=visitors")["rows"]["read"] == 400


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train postgresql://me:sesame@127.0.0.1:{closed}/ads --table=t", "Connection refused"),
        ("train postgresql://me:open@sesame@127.0.0.1/ads --table=t", "as %40"),
        ("train postgresql://me:sesame/ads --table=t", "must read like"),
        ("train postgresql://127.0.0.1:{closed}/ads?password=sesame", "either --table or --query"),
        ("train trino://me:sesame@127.0.0.1:{closed}/ads --table=t", "pip install trino"),
        ("train sqlite:///missing.db --table=t", "no file missing.db"),
        ("train table.csv --table=t", "needs a database's URL"),
        ("predict postgresql://me:sesame@127.0.0.1:{closed}/ads", "`adclick sql` scores"),
    ],
)
def test_refusals_show_no_password(cli, models, arguments, words):
    message = cli.refusal(*arguments.format(closed=free_port()).split())
    assert (words in message, "sesame" in message) == (True, False), message
    assert list(Path().iterdir()) == [Path("models")]


@pytest.mark.parametrize(
    "address",
    [
        " postgresql://me:sesame@127.0.0.1:1/ads",
        "postgresql//me:sesame@127.0.0.1:1/ads",
        "me:sesame@127.0.0.1:1/ads",
        "host=127.0.0.1 port=1 password=sesame",
        "Server=127.0.0.1;Pwd=sesame",
        "postgresql://127.0.0.1:1/ads?sslmode=require?password=sesame",
        "sqlite:///me:sesame@ads",
    ],
)
def test_a_malformed_address_is_never_shown(cli, models, monkeypatch, address):
    messages = [
        cli.refusal("train", address),
        cli.refusal("train", address, "--table=t"),
        cli.refusal("evaluate", address),
        cli.refusal("predict", address),
        cli.refusal("versions", "--models", address),
        cli.refusal("versions", address),
        cli.refusal(address),
    ]
    monkeypatch.setenv("ADCLICK_DATABASE_URL", address)
    messages.append(cli.refusal("results"))
    assert [message for message in messages if "sesame" in message] == []


def test_a_query_is_one_statement(cli, loaded):
    url = loaded(visitors())
    query = "SELECT 1) AS a; COPY visitors TO 'copy.csv'; SELECT * FROM (SELECT 1"
    assert "takes one SELECT" in cli.refusal("train", url, "--query", query)
    assert not Path("copy.csv").exists()
    query = "SELECT * FROM visitors WHERE ';)' = ''; -- none"
    assert "no rows" in cli.refusal("train", url, "--query", query)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgresql", "redshift"])
def test_a_query_cannot_move_a_sequence(cli, postgresql, monkeypatch, kind):
    url = postgresql.new_database()
    if kind == "redshift":
        # The dialect for Amazon's own driver inherits this method, which only raises.
        monkeypatch.setattr(PGDialect_psycopg, "set_readonly", PGDialect.set_readonly)
        monkeypatch.setattr(URL, "get_backend_name", lambda _: kind)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE SEQUENCE ids")
        query = "--query=SELECT setval('ids', 99) AS age, 1 AS clicked"
        assert "read-only" in cli.refusal("train", url, query)
        assert connection.execute("SELECT last_value FROM ids").fetchone() == (1,)


def test_a_table_may_be_named_with_its_catalog(cli):
    with duckdb.connect("My ads.duckdb") as connection:
        connection.register("rows", visitors())
        connection.execute('CREATE SCHEMA "a:b"; CREATE TABLE "a:b"."5% off" AS FROM rows')
    card = cli.json("train", "duckdb:///My ads.duckdb", "--table=My ads.a:b.5% off")
    assert card["rows"]["read"] == 400


def test_the_engine_numbers_rows_only_for_a_sample(cli):
    visitors().to_sql("ads", create_engine("sqlite:///ads.db", poolclass=NullPool), index=False)
    sent = []

    def note(connection, cursor, statement, *_):
        sent.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    try:
        cli.json("train", "sqlite:///ads.db", "--table=ads")
        assert "row_number" not in str(sent)
        cli.json("train", "sqlite:///ads.db", "--table=ads", "--max-rows=200")
        assert "row_number" in str(sent)
    finally:
        event.remove(Engine, "before_cursor_execute", note)


def drawn_as_if_in(kind, monkeypatch):
    """Samples 400 rows in SQLite under another engine's name. Returns the query and its rows."""
    table = pd.DataFrame({"clicked": [0, 1] * 200})
    table.to_sql("ads", create_engine("sqlite:///ads.db", poolclass=NullPool), index=False)
    monkeypatch.setattr(URL, "get_backend_name", lambda _: kind)
    source = DatabaseTable("sqlite:///ads.db", "ads", None)
    sent = []
    event.listen(source._engine, "before_execute", lambda _, query, *__: sent.append(query))
    [batch] = source.batches([0], outcome=0, shares={0: 0.25}, seed=3)
    return sent[-1], batch.lines.tolist()


def test_sql_server_gets_the_order_that_it_demands(monkeypatch):
    query, _ = drawn_as_if_in("mssql", monkeypatch)
    text = str(query.compile(dialect=mssql.dialect()))
    assert "row_number() OVER (ORDER BY (SELECT NULL))" in text


def test_spark_runs_the_sample_that_databricks_is_sent(spark, monkeypatch):
    query, lines = drawn_as_if_in("databricks", monkeypatch)
    spark.sql("SELECT id % 2 AS clicked FROM range(0, 400, 1, 1)").createOrReplaceTempView("ads")
    text = str(query.compile(compile_kwargs={"literal_binds": True}))
    assert [row.n for row in spark.sql(text).collect()] == lines
    assert len(lines) == pytest.approx(200 + 200 * 0.25, abs=3)


@pytest.mark.slow
def test_no_fetch_is_larger_than_a_single_redshift_node_allows(cli, postgresql, monkeypatch):
    url = postgresql.new_database()
    shaped(2500).to_sql("ads", create_engine(url, poolclass=NullPool), index=False)
    fetchmany = psycopg.ServerCursor.fetchmany

    def limited(cursor, size):
        assert size <= 1000
        return fetchmany(cursor, size)

    monkeypatch.setattr(psycopg.ServerCursor, "fetchmany", limited)
    monkeypatch.setattr(psycopg.ServerCursor, "fetchall", None)
    assert cli.json("train", url, "--table=ads")["rows"]["read"] == 2500


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_a_date_of_infinity_reads_as_in_a_file(cli, postgresql, kind):
    url = postgresql.new_database()
    days = pd.date_range("2026-01-01", periods=400).astype(str)
    table = visitors().assign(seen=days, ends=["infinity", *days[1:]])
    table.to_sql("ads", create_engine(url, poolclass=NullPool), index=False)
    with psycopg.connect(url) as connection:
        for column in ("seen", "ends"):
            connection.execute(f"ALTER TABLE ads ALTER {column} TYPE {kind} USING {column}::{kind}")
    card = cli.json("train", url, "--table=ads", "--time-column=seen")
    from_file = cli.train(table, "--models=other", "--time-column=seen")
    assert card["parameters"] == from_file["parameters"]
    message = cli.refusal("train", url, "--table=ads", "--time-column=ends")
    assert '"infinity" in "ends" is not a date' in message


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_duckdb_gives_infinity_as_the_last_day_and_its_negative_as_the_first(kind):
    query = f"SELECT unnest(['infinity', '-infinity', '2026-01-01']::{kind}[]) AS ends"
    [block] = DatabaseTable("duckdb:///:memory:", None, query).blocks([0])
    days = [text[:10] for text in block.columns[0].text.to_pylist()]
    assert days == ["9999-12-31", "0001-01-01", "2026-01-01"]


@pytest.mark.parametrize("step", ["create_connect_args", "connect"])
def test_any_error_of_a_driver_is_a_refusal(cli, monkeypatch, step):
    def fail(*_, **__):
        raise RuntimeError("No credentials were found.")

    monkeypatch.setattr(f"sqlalchemy.dialects.sqlite.pysqlite.dialect.{step}", fail)
    Path("ads.db").touch()
    assert "No credentials were found." in cli.refusal("train", "sqlite:///ads.db", "--table=t")


def test_a_password_reaches_no_card_report_or_output(postgresql):
    url = postgresql.new_database()
    export = pd.read_csv(ROOT / "examples/export.csv")
    export.to_sql("ads", create_engine(url, poolclass=NullPool), index=False)
    url, printed = url.replace("adclick@", "adclick:sesame@"), b""
    for command in ("train --target=Clicks --impressions=Impressions", "evaluate"):
        arguments = [*ADCLICK, *command.split(), url, "--table=public.ads"]
        printed += subprocess.check_output(arguments, stderr=subprocess.STDOUT)
    assert b"adclick train URL --target Conversions --table public.ads" in printed
    stored = [file.read_bytes() for file in Path("models").rglob("*") if file.is_file()]
    assert not any(b"sesame" in content for content in [printed, *stored])


def test_a_spark_frame_gives_the_model_of_its_file(cli, spark):
    table = shaped(2000).rename(columns={"Age": "Visitor.Age"})
    table.to_parquet("rows.parquet")
    frame = spark.read.parquet(str(Path("rows.parquet").absolute()))
    model = adclick.train(frame)
    assert model_of(json.loads(model.card.model_dump_json())) == model_of(cli.train(table))
    assert model.evaluate(frame).log_loss == model.evaluate(table).log_loss


def test_spark_samples_by_the_same_rule(spark):
    (table := rare_clicks(100_000)).to_parquet("rows.parquet")
    frame = spark.read.parquet(str(Path("rows.parquet").absolute())).repartition(3)
    assert_true_for(adclick.train(frame, max_rows=20_000, plain=True), table, 20_000)
